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
        /// Stands in where the server insists on the field, and `native` lacks it.
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_content: Option<&'a str>,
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
    let system = (!request.system.is_empty()).then_some(Message::System { content: request.system });
    let mut chat = Chat { prompt, unsigned: unsigned.as_ref(), messages: Vec::from_iter(system) };
    for turn in prompt.turns {
        match turn {
            Turn::User(text) => chat.add_user(Content::Text(text)),
            Turn::Model(turn) => chat.add_model_turn(turn),
        }
    }
    let tools = request.tools.iter().map(|tool| Tool { function: tool.into() }).collect();
    body(settings, Conversation { tools, messages: chat.messages })
}

struct Chat<'a> {
    prompt: &'a Prompt<'a>,
    /// The `extra_content` of another model's calls.
    unsigned: Option<&'a Value>,
    messages: Vec<Message<'a>>,
}

impl<'a> Chat<'a> {
    fn add_user(&mut self, content: Content<'a, Part<'a>>) {
        if matches!(self.messages.last(), Some(Message::Tool { .. })) && !self.prompt.allows(Feature::UserAfterTool) {
            self.add_assistant(Some("Noted."), Vec::new(), None);
        }
        self.messages.push(Message::User { content });
    }

    fn add_assistant(&mut self, content: Option<&'a str>, tool_calls: Vec<ToolCall<'a>>, native: Option<&'a Value>) {
        let native = native.and_then(|native| native["message"].as_object());
        let is_complete = self.prompt.allows(Feature::RepliesWithoutReasoning)
            || native.is_some_and(|fields| fields.contains_key("reasoning_content"));
        // An empty text counts as missing.
        let reasoning_content = (!is_complete).then_some(" ");
        self.messages.push(Message::Assistant { content, tool_calls, native, reasoning_content });
    }

    fn add_model_turn(&mut self, turn: &'a ModelTurn) {
        let tool_calls = turn.calls.iter().enumerate().map(|(position, call)| ToolCall {
            id: &call.id,
            function: Invocation { name: &call.name, arguments: call.arguments.get() },
            extra_content: turn
                .native
                .map_or(self.unsigned, |native| Some(&native["calls"][position]).filter(|extra| !extra.is_null())),
        });
        self.add_assistant(turn.text, tool_calls.collect(), turn.native);
        let results = turn.calls.iter().map(|call| Message::Tool { tool_call_id: &call.id, content: &call.output });
        self.messages.extend(results);
        // A tool's message can hold only text, so its images follow as the user's.
        let mut parts = Vec::new();
        for call in turn.calls.iter().filter(|call| !call.images.is_empty()) {
            parts.push(Part::Text { text: format!("From the call {} to {}:", call.id, call.name).into() });
            parts
                .extend(call.images.iter().map(|image| Part::ImageUrl { image_url: ImageUrl { url: DataUrl(image) } }));
        }
        if !parts.is_empty() {
            self.add_user(Content::Parts(parts));
        }
    }
}
