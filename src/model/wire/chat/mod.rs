//! Chat Completions, as OpenRouter, Ollama, vLLM, llama.cpp and Gemini serve it.

mod reader;

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Content, Conversation, DataUrl, Function, Prompt, body};
use crate::config::Provider;
use crate::model::concessions::Feature;
use crate::model::history::{ModelTurn, Turn};
pub use reader::Reader;

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: Function<'a>,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Message<'a> {
    System {
        content: &'a str,
    },
    User {
        content: Content<'a, Part<'a>>,
    },
    Assistant {
        content: Option<&'a str>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<ToolCall<'a>>,
        #[serde(flatten)]
        native: Option<&'a Map<String, Value>>,
    },
    Tool {
        tool_call_id: &'a str,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    Text { text: Cow<'a, str> },
    ImageUrl { image_url: ImageUrl<'a> },
}

#[derive(Serialize)]
struct ImageUrl<'a> {
    url: DataUrl<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ToolCall<'a> {
    id: &'a str,
    function: Invocation<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a Value>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    arguments: &'a str,
}

pub fn encode(prompt: &Prompt) -> serde_json::Result<Vec<u8>> {
    let Prompt { llm, request, .. } = prompt;
    let (model, effort) = (llm.model_name(), llm.reasoning_effort.as_ref());
    let is_router = llm.provider == Provider::OpenRouter;
    let limit = if prompt.allows(Feature::MaxTokens) { "max_tokens" } else { "max_completion_tokens" };
    let asks_for_cache = is_router && model.starts_with("anthropic/") && prompt.allows(Feature::CacheHints);
    let settings = json!({
        "model": model,
        "stream": true,
        "stream_options": prompt.allows(Feature::StreamedUsage).then(|| json!({"include_usage": true})),
        limit: llm.max_output_tokens,
        "reasoning": effort.filter(|_| is_router).map(|effort| json!({"effort": effort})),
        "reasoning_effort": effort.filter(|_| !is_router),
        "cache_control": asks_for_cache.then(|| json!({"type": "ephemeral"})),
        "tool_choice": prompt.forbids_calls().then_some("none"),
    });
    // Gemini refuses a call that it did not sign, unless it carries this.
    let unsigned = (model.starts_with("gemini-") && !is_router)
        .then(|| json!({"google": {"thought_signature": "skip_thought_signature_validator"}}));
    let mut messages =
        Vec::from_iter((!request.system.is_empty()).then_some(Message::System { content: request.system }));
    for turn in prompt.turns {
        match turn {
            Turn::User(text) => messages.push(Message::User { content: Content::Text(text) }),
            Turn::Model(turn) => add_model_turn(&mut messages, turn, unsigned.as_ref()),
        }
    }
    let tools = request.tools.iter().map(|tool| Tool { function: tool.into() }).collect();
    body(settings, Conversation { tools, messages })
}

fn add_model_turn<'a>(messages: &mut Vec<Message<'a>>, turn: &'a ModelTurn, unsigned: Option<&'a Value>) {
    let tool_calls = turn.calls.iter().enumerate().map(|(position, call)| ToolCall {
        id: &call.id,
        function: Invocation { name: &call.name, arguments: call.arguments.get() },
        extra_content: turn
            .native
            .map_or(unsigned, |native| Some(&native["calls"][position]).filter(|extra| !extra.is_null())),
    });
    let native = turn.native.and_then(|native| native["message"].as_object());
    messages.push(Message::Assistant { content: turn.text, tool_calls: tool_calls.collect(), native });
    messages.extend(turn.calls.iter().map(|call| Message::Tool { tool_call_id: &call.id, content: &call.output }));
    // A tool's message can hold only text, so its images follow as the user's.
    let mut parts = Vec::new();
    for call in turn.calls.iter().filter(|call| !call.images.is_empty()) {
        parts.push(Part::Text { text: format!("From the call {} to {}:", call.id, call.name).into() });
        parts.extend(call.images.iter().map(|image| Part::ImageUrl { image_url: ImageUrl { url: DataUrl(image) } }));
    }
    if !parts.is_empty() {
        messages.push(Message::User { content: Content::Parts(parts) });
    }
}
