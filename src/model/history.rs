//! Any conversation, whoever wrote it, in the shape that every provider accepts.
//!
//! It starts with the user and does not end with the model. No text is empty. Every call has a plain name, an id of
//! its own, an object as arguments, and its result straight after it. A turn depends only on what came before it,
//! so a longer conversation starts with the same bytes.

use std::borrow::Cow;
use std::collections::HashSet;

use serde_json::Value;
use serde_json::value::RawValue;

use super::concessions::{Concessions, Feature};
use crate::conversation::{Image, Message, Reply, ToolCall, ToolResult};

/// OpenAI's limits, which are the strictest.
const LONGEST_ID: usize = 40;
const LONGEST_NAME: usize = 64;
/// Signed reasoning may name a call by its id, so its author gets that back as it was. Gemini's hold the tool's name.
const LONGEST_SIGNED_ID: usize = 128;
const MISTRAL_ID: usize = 9;

pub enum Turn<'a> {
    User(Cow<'a, str>),
    Model(ModelTurn<'a>),
}

pub struct ModelTurn<'a> {
    pub text: Option<&'a str>,
    /// Present only if this model wrote it.
    pub native: Option<&'a Value>,
    pub calls: Vec<Call<'a>>,
}

pub struct Call<'a> {
    pub id: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub arguments: Cow<'a, RawValue>,
    pub output: Cow<'a, str>,
    pub is_error: bool,
    pub images: Vec<&'a Image>,
}

pub fn turns<'a>(messages: &'a [Message], author: &str, concessions: &Concessions) -> Vec<Turn<'a>> {
    let mut turns = Vec::new();
    let mut ids = HashSet::new();
    for stretch in messages.chunk_by(|_, next| !matches!(next, Message::Assistant(_))) {
        let mut rest: Vec<&Message> = stretch.iter().collect();
        if let Some(Message::Assistant(reply)) = stretch.first() {
            let native =
                reply.native.as_ref().filter(|native| native.author == author && concessions.allows_native(native));
            let calls = reply.calls.iter().map(|call| {
                let id = unique_id(&call.id, &mut ids, |id| is_accepted(id, native.is_some(), concessions));
                Call::new(call, id, take_result(&mut rest, &call.id), concessions)
            });
            let turn = ModelTurn {
                text: visible(&reply.text),
                native: native.map(|native| &native.data),
                calls: calls.collect(),
            };
            if turn.text.is_some() || !turn.calls.is_empty() {
                give_the_floor(&mut turns);
                turns.push(Turn::Model(turn));
            }
        }
        for message in rest {
            match message {
                Message::User { text } | Message::Note { text } => say(&mut turns, text),
                // Its call is not there, as in some imported histories.
                Message::Tool(result) => say(&mut turns, &result.text),
                Message::Assistant(_) => {}
            }
        }
    }
    give_the_floor(&mut turns);
    turns
}

/// Replaces the ids that are empty, odd, or already used in the conversation.
pub fn settle_ids(reply: &mut Reply, messages: &[Message]) {
    let earlier = messages.iter().flat_map(|message| match message {
        Message::Assistant(reply) => reply.calls.as_slice(),
        _ => &[],
    });
    let mut taken: HashSet<_> = earlier.map(|call| call.id.as_str()).collect();
    for call in &mut reply.calls {
        if !is_plain(&call.id, LONGEST_SIGNED_ID) || taken.contains(call.id.as_str()) {
            call.id = new_call_id();
        }
        taken.insert(&call.id);
    }
}

/// Nine letters and digits, the only form that Mistral's models take.
pub fn new_call_id() -> String {
    let random = uuid::Uuid::new_v4().as_u128();
    (0..MISTRAL_ID as u32).filter_map(|place| char::from_digit((random / 36u128.pow(place) % 36) as u32, 36)).collect()
}

impl<'a> Call<'a> {
    fn new(call: &'a ToolCall, id: Cow<'a, str>, result: Option<&'a ToolResult>, concessions: &Concessions) -> Self {
        let arguments = call.parse_arguments().and_then(|_| serde_json::from_str(&call.arguments)).map(Cow::Borrowed);
        let no_arguments = |_| Cow::Owned(RawValue::from_string("{}".into()).unwrap_or_default());
        let offered = result.map(|result| result.images.as_slice()).unwrap_or_default();
        let images: Vec<_> = offered.iter().filter(|image| concessions.allows_image(image)).collect();
        let mut output = Cow::from(match result {
            Some(result) => visible(&result.text).unwrap_or("(no output)"),
            None => "This call was interrupted, and left no result.",
        });
        if images.len() < offered.len() {
            output += "\n[The image could not be shown to you. Work from the data behind it.]";
        }
        let is_error = result.is_none_or(|result| result.is_error);
        Self {
            id,
            name: plain_name(&call.name),
            arguments: arguments.unwrap_or_else(no_arguments),
            output,
            is_error,
            images,
        }
    }
}

fn take_result<'a>(messages: &mut Vec<&'a Message>, id: &str) -> Option<&'a ToolResult> {
    let (position, result) = messages.iter().enumerate().find_map(|(position, message)| match message {
        Message::Tool(result) if result.call_id == id => Some((position, result)),
        _ => None,
    })?;
    messages.remove(position);
    Some(result)
}

/// Many chat templates refuse two user messages in a row.
fn say<'a>(turns: &mut Vec<Turn<'a>>, text: &'a str) {
    match (turns.last_mut(), visible(text)) {
        (_, None) => {}
        (Some(Turn::User(earlier)), Some(text)) => earlier.to_mut().extend(["\n\n", text]),
        (_, Some(text)) => turns.push(Turn::User(text.into())),
    }
}

/// The model speaks only after the user or a tool.
fn give_the_floor(turns: &mut Vec<Turn>) {
    if turns.last().is_none_or(|last| matches!(last, Turn::Model(turn) if turn.calls.is_empty())) {
        turns.push(Turn::User("Go on.".into()));
    }
}

fn visible(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.trim_start().is_empty())
}

fn is_accepted(id: &str, is_signed: bool, concessions: &Concessions) -> bool {
    match concessions.allows(Feature::FreeIds) {
        true => is_plain(id, if is_signed { LONGEST_SIGNED_ID } else { LONGEST_ID }),
        false => id.len() == MISTRAL_ID && id.chars().all(|c| c.is_ascii_alphanumeric()),
    }
}

fn unique_id<'a>(id: &'a str, taken: &mut HashSet<Cow<'a, str>>, is_accepted: impl Fn(&str) -> bool) -> Cow<'a, str> {
    let mut candidate = Cow::from(id);
    let mut number = taken.len();
    while !is_accepted(&candidate) || !taken.insert(candidate.clone()) {
        candidate = format!("c{number:08}").into();
        number += 1;
    }
    candidate
}

/// A model can make up a name that its own provider then refuses to be sent.
pub fn plain_name(name: &str) -> Cow<'_, str> {
    match name {
        _ if is_plain(name, LONGEST_NAME) => name.into(),
        "" => "unnamed".into(),
        _ => name.chars().take(LONGEST_NAME).map(|c| if is_plain_char(c) { c } else { '_' }).collect(),
    }
}

fn is_plain(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len()) && text.chars().all(is_plain_char)
}

fn is_plain_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
