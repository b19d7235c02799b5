//! The three wire formats. Each writes a request from borrowed history, and reads a reply piece by piece.
//!
//! Replies are read as loose JSON, since servers leave out fields, add others and send null for any of them.

mod anthropic;
mod chat;
mod responses;

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::Request;
use super::concessions::{Concessions, Feature};
use super::failure::Failure;
use super::history::{Call, ModelTurn, Turn};
use crate::config::Llm;
use crate::conversation::{Image, Reply, ToolSpec, Usage};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wire {
    Responses,
    Chat,
    Anthropic,
}

impl Wire {
    pub fn route(self) -> &'static str {
        match self {
            Self::Responses => "/responses",
            Self::Chat => "/chat/completions",
            Self::Anthropic => "/messages",
        }
    }

    pub fn encode(self, prompt: &Prompt) -> serde_json::Result<Vec<u8>> {
        match self {
            Self::Responses => responses::encode(prompt),
            Self::Chat => chat::encode(prompt),
            Self::Anthropic => anthropic::encode(prompt),
        }
    }

    pub fn decoder(self) -> Box<dyn Decoder> {
        match self {
            Self::Responses => Box::<responses::Reader>::default(),
            Self::Chat => Box::<chat::Reader>::default(),
            Self::Anthropic => Box::<anthropic::Reader>::default(),
        }
    }
}

pub struct Prompt<'a> {
    pub llm: &'a Llm,
    pub request: Request<'a>,
    pub turns: &'a [Turn<'a>],
    pub concessions: &'a Concessions,
}

impl Prompt<'_> {
    fn allows(&self, feature: Feature) -> bool {
        self.concessions.allows(feature)
    }

    fn forbids_calls(&self) -> bool {
        self.request.answer_now && !self.request.tools.is_empty() && self.allows(Feature::ToolChoice)
    }
}

pub trait Decoder: Send {
    /// Takes an event of a stream, or a whole reply. Returns the text that it adds to what the model says.
    fn read<'a>(&mut self, payload: &'a Value) -> Result<Option<&'a str>, Failure>;

    fn progress(&self) -> Progress;

    /// Whether `data: [DONE]` marks the end of a good reply.
    fn ends_with_done(&self) -> bool {
        false
    }

    fn finish(self: Box<Self>) -> Decoded;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Partial,
    /// The reply is all there, though its usage may follow.
    Whole,
    Ended,
}

#[derive(Default)]
pub struct Decoded {
    pub reply: Reply,
    pub native: Option<Value>,
    pub bill: Option<Bill>,
}

pub struct Bill {
    pub usage: Usage,
    /// The input tokens that are charged extra for being cached.
    pub cache_writes: u64,
}

impl Bill {
    /// OpenAI's two formats differ only in what they call the `input` and the `output`.
    fn of_openai(usage: &Value, input: &str, output: &str) -> Option<Self> {
        let (input_tokens, details) = (number(&usage[input]), &usage[format!("{input}_details")]);
        // With the user's own key at the provider, OpenRouter's `cost` is only its fee.
        let upstream = if usage["is_byok"] == true {
            usage["cost_details"]["upstream_inference_cost"].as_f64()
        } else {
            Some(0.0)
        };
        let counts = Usage {
            input_tokens,
            cached_tokens: number(&details["cached_tokens"]),
            // Gemini counts its thinking only in the total, and charges it as output.
            output_tokens: number(&usage[output]).max(number(&usage["total_tokens"]).saturating_sub(input_tokens)),
            cost_usd: usage["cost"].as_f64().zip(upstream).map(|(fee, upstream)| fee + upstream),
            ..Usage::default()
        };
        usage.is_object().then(|| Self { usage: counts, cache_writes: number(&details["cache_write_tokens"]) })
    }
}

/// A request's settings, which are small, and then its history, which is not copied.
#[derive(Serialize)]
struct Body<T> {
    #[serde(flatten)]
    settings: Value,
    #[serde(flatten)]
    conversation: T,
}

#[derive(Serialize)]
struct Conversation<Tool, Message> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool>,
    messages: Vec<Message>,
}

/// Settings that are null are left out.
fn body(mut settings: Value, conversation: impl Serialize) -> serde_json::Result<Vec<u8>> {
    if let Some(settings) = settings.as_object_mut() {
        settings.retain(|_, value| !value.is_null());
    }
    serde_json::to_vec(&Body { settings, conversation })
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
}

impl<'a> From<&'a ToolSpec> for Function<'a> {
    fn from(tool: &'a ToolSpec) -> Self {
        Self { name: &tool.name, description: &tool.description, parameters: &tool.parameters }
    }
}

/// Plain text, which every server takes, or else a list of parts.
#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a, Part> {
    Text(&'a str),
    Parts(Vec<Part>),
}

impl<'a, Part> Content<'a, Part> {
    fn of_result(call: &'a Call, text: impl Fn(&'a str) -> Part, image: impl Fn(&'a Image) -> Part) -> Self {
        if call.images.is_empty() {
            return Self::Text(&call.output);
        }
        Self::Parts([text(&call.output)].into_iter().chain(call.images.iter().copied().map(image)).collect())
    }
}

struct DataUrl<'a>(&'a Image);

impl Serialize for DataUrl<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("data:{};base64,{}", self.0.media_type, self.0.base64))
    }
}

/// The parts of a turn in the order that the model wrote them, each part of type `call_type` with its call.
///
/// Calls are taken from the history rather than from `native`, since their ids and arguments may have been repaired.
fn native_parts<'a>(turn: &'a ModelTurn, call_type: &str) -> Option<Vec<(&'a Value, Option<&'a Call<'a>>)>> {
    let mut calls = turn.calls.iter();
    let parts = turn.native?.as_array()?.iter();
    let parts = parts.map(|part| Some((part, if part["type"] == call_type { Some(calls.next()?) } else { None })));
    parts.collect::<Option<_>>().filter(|_| calls.next().is_none())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// Arguments should be JSON in a string, but some servers send the JSON itself.
fn arguments(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

fn add_paragraph(text: &mut String, paragraph: &str) {
    if !text.is_empty() && !paragraph.is_empty() {
        text.push_str("\n\n");
    }
    text.push_str(paragraph);
}

/// Extends a field that arrives in pieces.
fn append(object: &mut serde_json::Map<String, Value>, field: &str, piece: &str) {
    match object.get_mut(field) {
        Some(Value::String(text)) => text.push_str(piece),
        _ => drop(object.insert(field.into(), piece.into())),
    }
}
