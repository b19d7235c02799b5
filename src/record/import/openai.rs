//! The SDK's `conversation_history`: messages of OpenAI's Chat Completions, or items of its Responses API.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::content::{Content, arguments_text};
use crate::conversation::{Message, Reply, ToolCall, ToolResult};
use crate::error::{Context, Error, Result};

const EXAMPLE: &str = r#"a message looks like {"role": "user", "content": "…"}"#;

#[derive(Deserialize)]
#[serde(tag = "role", rename_all = "lowercase", expecting = "a dict with `role` and `content`")]
enum Spoken {
    #[serde(alias = "developer")]
    System {
        content: Content,
    },
    User {
        content: Content,
    },
    Assistant {
        content: Option<Content>,
        tool_calls: Option<Vec<Call>>,
    },
    Tool {
        tool_call_id: String,
        content: Value,
    },
}

#[derive(Deserialize)]
struct Call {
    id: String,
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    #[serde(default)]
    arguments: Value,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item {
    FunctionCall {
        call_id: String,
        #[serde(flatten)]
        function: Function,
    },
    FunctionCallOutput {
        call_id: String,
        output: Value,
    },
    Reasoning,
}

pub fn from_openai(history: Vec<Value>) -> Result<Vec<Message>> {
    let (mut messages, mut unanswered) = (Vec::new(), HashSet::new());
    for (index, entry) in history.into_iter().enumerate() {
        let place = || format!("conversation_history[{index}]");
        let message =
            parse(entry).map_err(|error| Error::usage(error.to_string()).hint(EXAMPLE)).with_context(place)?;
        match &message {
            Some(Message::Assistant(reply)) => unanswered.extend(reply.calls.iter().map(|call| call.id.clone())),
            Some(Message::Tool(result)) if !unanswered.remove(&result.call_id) => {
                return Err(Error::usage(format!("{}: no call `{}` awaits this result", place(), result.call_id)));
            }
            Some(Message::User { text }) if text.trim().is_empty() => {
                return Err(Error::usage(format!("{}: the user's `content` is empty", place())).hint(EXAMPLE));
            }
            _ => {}
        }
        messages.extend(message);
    }
    Ok(messages)
}

/// `None` for what says nothing, since providers refuse an empty message.
fn parse(entry: Value) -> serde_json::Result<Option<Message>> {
    if entry.get("role").is_none() && entry.get("type").is_some() {
        return Ok(match serde_json::from_value(entry)? {
            Item::FunctionCall { call_id, function } => reply(String::new(), vec![Call { id: call_id, function }]),
            Item::FunctionCallOutput { call_id, output } => Some(result(call_id, output)),
            Item::Reasoning => None,
        });
    }
    Ok(match serde_json::from_value(entry)? {
        Spoken::System { content: Content(text) } => (!text.trim().is_empty()).then_some(Message::Note { text }),
        Spoken::User { content: Content(text) } => Some(Message::User { text }),
        Spoken::Assistant { content, tool_calls } => {
            reply(content.unwrap_or_default().0, tool_calls.unwrap_or_default())
        }
        Spoken::Tool { tool_call_id, content } => Some(result(tool_call_id, content)),
    })
}

fn reply(text: String, calls: Vec<Call>) -> Option<Message> {
    let call =
        |Call { id, function }| ToolCall { id, name: function.name, arguments: arguments_text(function.arguments) };
    let reply = Reply { text, calls: calls.into_iter().map(call).collect(), ..Reply::default() };
    (!reply.text.trim().is_empty() || !reply.calls.is_empty()).then_some(Message::Assistant(reply))
}

/// Applications often store what their tool returned, and not its text.
fn result(call_id: String, output: Value) -> Message {
    let text = Content::try_from(output.clone()).map_or_else(|_| output.to_string(), |Content(text)| text);
    Message::Tool(ToolResult { call_id, text, ..ToolResult::default() })
}
