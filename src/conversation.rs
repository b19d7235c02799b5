//! A conversation in no provider's wire format: what models read and write, and what the journal stores.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    User {
        text: String,
    },
    /// Faraday speaking to the model: a budget is spent, variables are gone. Providers send it as the user.
    Note {
        text: String,
    },
    Assistant(Reply),
    Tool(ToolResult),
}

/// One turn of the model.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub text: String,
    /// The provider marked all of `text` as commentary, so it is not the answer.
    pub commentary: bool,
    /// Reasoning in readable form, where the provider shows any.
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    pub stop: Stop,
    pub usage: Usage,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub native: Option<Native>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    #[default]
    Complete,
    /// Cut off by the limit on output tokens.
    Truncated,
    /// Declined by the model or withheld by a content filter.
    Refused,
}

/// Signed or encrypted parts of a reply, which go back unchanged to the model that wrote them, and to no other.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Native {
    /// `provider:model`.
    pub author: String,
    pub data: Value,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// Not empty, and unique in its conversation.
    pub id: String,
    pub name: String,
    /// As the model wrote them, which need not be valid JSON.
    pub arguments: String,
}

impl ToolCall {
    pub fn parse_arguments(&self) -> serde_json::Result<Map<String, Value>> {
        if self.arguments.trim().is_empty() { Ok(Map::new()) } else { serde_json::from_str(&self.arguments) }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolResult {
    pub call_id: String,
    pub text: String,
    pub is_error: bool,
    /// Outputs that the call added or changed, relative to the run folder.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// Pictures for the model to look at.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

impl ToolResult {
    /// Stands for the result of a call that never finished.
    pub fn interrupted(call: &ToolCall) -> Self {
        Self::failure(call, "Interrupted: this call did not finish, and may have done part of its work.")
    }

    pub fn failure(call: &ToolCall, text: &str) -> Self {
        Self { call_id: call.id.clone(), text: text.into(), is_error: true, ..Self::default() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    pub base64: String,
}

/// A tool as the model sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub requests: u64,
    /// Includes `cached_tokens`.
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    /// `None` is unknown, not free.
    pub cost_usd: Option<f64>,
}

impl Usage {
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        // One request of unknown cost makes the total unknown.
        self.cost_usd = match (self.requests, other.requests) {
            (_, 0) => self.cost_usd,
            (0, _) => other.cost_usd,
            _ => self.cost_usd.zip(other.cost_usd).map(|(ours, theirs)| ours + theirs),
        };
        self.requests += other.requests;
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total += part);
        total
    }
}

/// The calls of the last reply that have no result yet.
pub fn unanswered_calls<'a>(
    messages: impl IntoIterator<Item = &'a Message, IntoIter: DoubleEndedIterator>,
) -> Vec<ToolCall> {
    let mut answered = Vec::new();
    for message in messages.into_iter().rev() {
        match message {
            Message::Tool(result) => answered.push(&result.call_id),
            Message::Assistant(reply) => {
                return reply.calls.iter().filter(|call| !answered.contains(&&call.id)).cloned().collect();
            }
            Message::User { .. } | Message::Note { .. } => break,
        }
    }
    Vec::new()
}
