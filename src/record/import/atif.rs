//! Reading the Agent Trajectory Interchange Format, of which only `steps` is needed.

use serde::Deserialize;
use serde_json::Value;

use super::content::{Content, arguments_text};
use crate::conversation::{Message, Reply, ToolCall, ToolResult};
use crate::error::{Error, Result};

#[derive(Deserialize)]
#[serde(expecting = "an object with `steps`")]
struct Trajectory {
    #[serde(default)]
    agent: Value,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(expecting = "a step")]
struct Step {
    source: Source,
    #[serde(default)]
    message: Content,
    reasoning_content: Option<String>,
    tool_calls: Option<Vec<Call>>,
    observation: Option<Observation>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Source {
    System,
    User,
    #[serde(alias = "assistant")]
    Agent,
}

#[derive(Deserialize)]
struct Call {
    tool_call_id: Option<String>,
    function_name: String,
    #[serde(default)]
    arguments: Value,
    #[serde(default)]
    extra: Value,
}

#[derive(Deserialize)]
struct Observation {
    results: Option<Vec<Observed>>,
}

#[derive(Deserialize)]
struct Observed {
    source_call_id: Option<String>,
    #[serde(default)]
    content: Content,
    #[serde(default)]
    extra: Value,
}

pub fn parse(text: &str) -> Result<Vec<Message>> {
    let mut reader = serde_json::Deserializer::from_str(text);
    let Trajectory { agent, steps } =
        serde_path_to_error::deserialize(&mut reader).map_err(|error| Error::usage(error.to_string()))?;
    reader.end().map_err(|error| Error::usage(error.to_string()))?;
    // Ours keep the system prompt out of the steps. That of another agent speaks of tools that are not here.
    let keeps_prompt_apart = agent["extra"]["system_prompt"].is_string();
    let mut messages = Vec::new();
    for step in steps {
        let is_their_prompt = messages.is_empty() && !keeps_prompt_apart;
        messages.extend(step.into_messages(is_their_prompt));
    }
    Ok(messages)
}

impl Step {
    fn into_messages(self, is_their_prompt: bool) -> impl Iterator<Item = Message> {
        let Content(text) = self.message;
        let calls: Vec<_> = self.tool_calls.into_iter().flatten().map(ToolCall::from).collect();
        let is_blank = text.trim().is_empty() && calls.is_empty();
        let message = match self.source {
            Source::System if is_their_prompt => Message::Note {
                text: format!("The agent of the earlier turns had these instructions, which are not yours:\n{text}"),
            },
            Source::System => Message::Note { text },
            Source::User => Message::User { text },
            Source::Agent => {
                // The original Faraday writes a thought in both places.
                let reasoning = self.reasoning_content.filter(|reasoning| *reasoning != text).unwrap_or_default();
                Message::Assistant(Reply { text, reasoning, calls, ..Reply::default() })
            }
        };
        let results = self.observation.and_then(|observation| observation.results).into_iter().flatten();
        (!is_blank).then_some(message).into_iter().chain(results.map(|result| Message::Tool(result.into())))
    }
}

impl From<Call> for ToolCall {
    fn from(Call { tool_call_id, function_name, arguments, extra }: Call) -> Self {
        let arguments = extra["raw_arguments"].as_str().map_or_else(|| arguments_text(arguments), str::to_owned);
        Self { id: tool_call_id.unwrap_or_default(), name: function_name, arguments }
    }
}

impl From<Observed> for ToolResult {
    fn from(Observed { source_call_id, content, extra }: Observed) -> Self {
        Self {
            call_id: source_call_id.unwrap_or_default(),
            text: content.0,
            is_error: extra["has_error"] == true,
            files: Vec::deserialize(&extra["added_files"]).unwrap_or_default(),
            images: Vec::new(),
        }
    }
}
