//! The part of the conversation that the model is sent.
//!
//! It only grows between cuts, and each cut is deep, so that prompt caches keep hitting.

use std::num::NonZeroU64;

use crate::conversation::Message;
use crate::error::{Error, Result};
use crate::record::Transcript;
use crate::util::head_and_tail;

const DROPPED_RESULT: &str = "[This result was dropped to fit the context. Run the call again if you need it.]";
const DROPPED_STEPS: &str = "[Earlier steps were dropped to fit the context. What they did is not undone.]";
/// On the low side, as it is for code.
const BYTES_PER_TOKEN: usize = 3;
/// Images are charged by their area, about this much each, and not by their bytes.
const IMAGE_BYTES: usize = 1_500 * BYTES_PER_TOKEN;
const SHORTEST_CUT: usize = 400;

pub struct Window {
    messages: Vec<Message>,
    /// Where this run's question is. It is never dropped.
    task: usize,
    /// The size of `messages`, in bytes of ordinary text.
    size: usize,
    /// The size at which to cut, once one is known.
    capacity: Option<usize>,
}

impl Window {
    pub fn new(transcript: &Transcript, context_tokens: Option<NonZeroU64>) -> Self {
        let messages: Vec<_> = transcript.messages().cloned().collect();
        let task = messages.iter().rposition(|message| matches!(message, Message::User { .. })).unwrap_or(0);
        let header = &transcript.header;
        let tools = header.tools.iter().map(|tool| tool.description.len() + tool.parameters.to_string().len());
        let fixed = header.system_prompt.len() + tools.sum::<usize>();
        // A fifth of the context is left for the reply.
        let capacity = context_tokens.map(|tokens| (tokens.get() as usize / 5).saturating_mul(4 * BYTES_PER_TOKEN));
        let capacity = capacity.map(|bytes| bytes.saturating_sub(fixed));
        Self { size: messages.iter().map(size).sum(), messages, task, capacity }
    }

    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    pub fn push(&mut self, message: Message) {
        self.size += size(&message);
        self.messages.push(message);
    }

    /// Tells whether anything was cut.
    pub fn make_room(&mut self) -> bool {
        let before = self.size;
        if let Some(capacity) = self.capacity.filter(|capacity| before > *capacity) {
            self.halve(capacity);
        }
        self.size < before
    }

    /// The provider found the conversation too long. Fails if there is nothing left to drop.
    pub fn shrink_after_refusal(&mut self, complaint: &str) -> Result<()> {
        let refused = self.size;
        self.capacity = Some(refused / 10 * 9);
        self.halve(refused);
        if self.size < refused {
            return Ok(());
        }
        Err(Error::failed(format!("the task does not fit the model's context: {complaint}"))
            .hint("put long data in a file of the workspace, or use a model with a larger context"))
    }

    /// Cuts to half of the room that the task leaves in `whole`, so that a long task does not cost all the steps.
    fn halve(&mut self, whole: usize) {
        let task = self.messages.get(self.task).map_or(0, size);
        let room = whole.saturating_sub(task) / 2;
        let target = task + room;
        let last_step = self.messages.iter().rposition(|message| matches!(message, Message::Assistant(_)));
        let last_step = last_step.filter(|step| *step > self.task).unwrap_or(self.messages.len());
        let last_step_length = self.messages.len() - last_step;
        self.cut_results(..last_step, target, |_| DROPPED_RESULT.into());
        self.drop_steps(0, self.task, target);
        self.drop_steps(self.task + 1, self.messages.len() - last_step_length, target);
        let share = (room / last_step_length.max(1)).max(SHORTEST_CUT);
        let fit = |text: &str| head_and_tail(text, share.saturating_mul(text.len()) / weight(text).max(1)).into();
        self.cut_results(..self.messages.len(), target, fit);
    }

    /// Oldest first, until the target is met.
    fn cut_results(&mut self, range: std::ops::RangeTo<usize>, target: usize, cut: impl Fn(&str) -> String) {
        for message in &mut self.messages[range] {
            let before = size(message);
            if let (true, Message::Tool(result)) = (self.size > target, &mut *message) {
                let shorter = cut(&result.text);
                if weight(&shorter) < weight(&result.text) {
                    result.text = shorter;
                }
                result.images.clear();
                self.size -= before - size(message);
            }
        }
    }

    /// Replaces the oldest of `start..end` with a note. A call and its results go together.
    fn drop_steps(&mut self, start: usize, end: usize, target: usize) {
        let (mut stop, mut freed) = (start, 0);
        while stop < end && (self.size - freed > target || matches!(self.messages[stop], Message::Tool(_))) {
            freed += size(&self.messages[stop]);
            stop += 1;
        }
        if freed > DROPPED_STEPS.len() {
            self.messages.splice(start..stop, [Message::Note { text: DROPPED_STEPS.into() }]);
            self.size -= freed - DROPPED_STEPS.len();
            if start < self.task {
                self.task -= stop - start - 1;
            }
        }
    }
}

fn size(message: &Message) -> usize {
    match message {
        Message::User { text } | Message::Note { text } => weight(text),
        Message::Tool(result) => weight(&result.text) + result.images.len() * IMAGE_BYTES,
        Message::Assistant(reply) => {
            let calls = reply.calls.iter().map(|call| call.name.len() + weight(&call.arguments));
            weight(&reply.text) + weight(&reply.reasoning) + calls.sum::<usize>()
        }
    }
}

/// Many models spend a whole token on each digit, and a server that is sent too many may cut them without a word.
fn weight(text: &str) -> usize {
    text.len() + text.bytes().filter(u8::is_ascii_digit).count() * (BYTES_PER_TOKEN - 1)
}
