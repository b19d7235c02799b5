//! Joining conversations, and restoring the rules that a journal keeps.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::conversation::{Message, Reply, ToolCall, ToolResult};

const NO_RESULT: &str = "Interrupted, or not recorded: this call has no result, and may have done part of its work.";

/// Gives every call an id of its own and a result right after its reply. A result of no call becomes a note.
pub fn mend(messages: Vec<Message>) -> Vec<Message> {
    let mut mender = Mender::default();
    for message in messages {
        match message {
            Message::Assistant(reply) => mender.add_reply(reply),
            Message::Tool(result) => mender.add_result(result),
            other => {
                mender.open.clear();
                mender.mended.push(other);
            }
        }
    }
    mender.mended
}

#[derive(Default)]
struct Mender {
    mended: Vec<Message>,
    ids: HashSet<String>,
    /// Where the stand-ins for missing results are, by the id that their call came with.
    awaited: HashMap<String, VecDeque<usize>>,
    /// The ids that the latest reply's calls came with, for results that name no call.
    open: VecDeque<String>,
}

impl Mender {
    fn add_reply(&mut self, mut reply: Reply) {
        self.open = reply.calls.iter().map(|call| call.id.clone()).collect();
        // Some servers number the calls of each reply from zero.
        self.open.iter().for_each(|id| drop(self.awaited.remove(id)));
        for (index, call) in reply.calls.iter_mut().enumerate() {
            self.awaited.entry(call.id.clone()).or_default().push_back(self.mended.len() + 1 + index);
            let id = self.claim_id(&call.id);
            if id != call.id {
                // What the provider signed names the old id.
                reply.native = None;
            }
            call.id = id;
        }
        let stand_in = |call: &ToolCall| Message::Tool(ToolResult::failure(call, NO_RESULT));
        let stand_ins: Vec<_> = reply.calls.iter().map(stand_in).collect();
        self.mended.push(Message::Assistant(reply));
        self.mended.extend(stand_ins);
    }

    fn add_result(&mut self, result: ToolResult) {
        let mut answer = |id: &String| self.awaited.get_mut(id)?.pop_front();
        let place = match result.call_id.is_empty() {
            true => std::iter::from_fn(|| self.open.pop_front()).find_map(|id| answer(&id)),
            false => answer(&result.call_id),
        };
        match place.and_then(|place| self.mended.get_mut(place)) {
            Some(Message::Tool(slot)) => *slot = ToolResult { call_id: std::mem::take(&mut slot.call_id), ..result },
            _ if result.text.trim().is_empty() => {}
            _ => self.mended.push(Message::Note { text: format!("Observed:\n{}", result.text) }),
        }
    }

    fn claim_id(&mut self, wanted: &str) -> String {
        let made_up = (self.ids.len()..).map(|number| format!("call_earlier_{number}"));
        let mut candidates = (!wanted.is_empty()).then(|| wanted.to_owned()).into_iter().chain(made_up);
        candidates.find(|id| self.ids.insert(id.clone())).unwrap_or_default()
    }
}

/// The turns of `messages` that are not among `known`. A turn is recognised by its question and its last reply,
/// which survive a trip through a trajectory or an application's own store.
pub fn without_repeats(known: &[Message], messages: Vec<Message>) -> Vec<Message> {
    let mut unmatched: HashMap<_, usize> = HashMap::new();
    turns(known).for_each(|turn| *unmatched.entry(gist(turn)).or_default() += 1);
    let is_new: Vec<_> = turns(&messages)
        .flat_map(|turn| {
            let twin = unmatched.get_mut(&gist(turn)).filter(|left| **left > 0);
            std::iter::repeat_n(twin.map(|left| *left -= 1).is_none(), turn.len())
        })
        .collect();
    messages.into_iter().zip(is_new).filter_map(|(message, is_new)| is_new.then_some(message)).collect()
}

/// A turn starts at a question, or at the notes right before it.
fn turns(messages: &[Message]) -> impl Iterator<Item = &[Message]> {
    let notes_before =
        |end: usize| messages[..end].iter().rev().take_while(|message| matches!(message, Message::Note { .. })).count();
    let questions = (0..messages.len()).filter(|index| matches!(messages[*index], Message::User { .. }));
    let starts = questions.map(move |index| index - notes_before(index));
    let turns =
        starts.chain([messages.len()]).scan(0, |start, end| Some(&messages[std::mem::replace(start, end)..end]));
    turns.filter(|turn| !turn.is_empty())
}

fn gist(turn: &[Message]) -> (Option<&str>, Option<&str>) {
    let question = turn.iter().find_map(|message| match message {
        Message::User { text } => Some(text.trim()),
        _ => None,
    });
    let last_words = turn.iter().rev().find_map(|message| match message {
        Message::Assistant(reply) => Some(reply.text.trim()).filter(|text| !text.is_empty()),
        _ => None,
    });
    (question, last_words)
}
