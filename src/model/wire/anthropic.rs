//! Anthropic's Messages API.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::{
    Bill, Content, Conversation, Decoded, Decoder, Progress, Prompt, add_paragraph, append, arguments, body, list,
    native_parts, number, text,
};
use crate::conversation::{Image, Reply, Stop, ToolCall, Usage};
use crate::model::concessions::Feature;
use crate::model::failure::Failure;
use crate::model::history::{Call, ModelTurn, Turn};

/// `max_tokens` is required. Current models allow the first, and all allow the second.
const LONG_REPLY: u64 = 32_000;
const SHORT_REPLY: u64 = 4096;
const LEAST_THINKING: u64 = 1024;

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a Value,
}

#[derive(Serialize)]
struct Message<'a> {
    role: &'static str,
    content: Vec<Block<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text {
        text: &'a str,
    },
    Image {
        source: Source<'a>,
    },
    ToolUse {
        id: &'a str,
        name: &'a str,
        input: &'a RawValue,
    },
    ToolResult {
        tool_use_id: &'a str,
        content: Content<'a, Block<'a>>,
        is_error: bool,
    },
    #[serde(untagged)]
    Native(&'a Value),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
struct Source<'a> {
    media_type: &'a str,
    data: &'a str,
}

pub fn encode(prompt: &Prompt) -> serde_json::Result<Vec<u8>> {
    let Prompt { llm, request, .. } = prompt;
    let usual_limit = if prompt.allows(Feature::LongReplies) { LONG_REPLY } else { SHORT_REPLY };
    let max_tokens = llm.max_output_tokens.map_or(usual_limit, u64::from);
    let effort = llm.reasoning_effort.as_deref().filter(|effort| *effort != "none");
    let is_adaptive = prompt.allows(Feature::AdaptiveThinking);
    // One marker ends the part that runs share. The one at top level follows the conversation as it grows.
    let cache = prompt.allows(Feature::CacheHints).then(|| json!({"type": "ephemeral"}));
    let system = match &cache {
        Some(cache) => json!([{"type": "text", "text": request.system, "cache_control": cache}]),
        None => request.system.into(),
    };
    let settings = json!({
        "model": llm.model_name(),
        "stream": true,
        "max_tokens": max_tokens,
        "system": (!request.system.trim().is_empty()).then_some(system),
        "cache_control": cache,
        "thinking": effort.map(|effort| if is_adaptive { json!({"type": "adaptive"}) } else { fixed_thinking(effort, max_tokens) }),
        "output_config": effort.filter(|_| is_adaptive).map(|effort| json!({"effort": effort})),
        "tool_choice": prompt.forbids_calls().then(|| json!({"type": "none"})),
    });
    let tools = request.tools.iter().map(|tool| Tool {
        name: &tool.name,
        description: &tool.description,
        input_schema: &tool.parameters,
    });
    body(settings, Conversation { tools: tools.collect(), messages: messages(prompt.turns) })
}

fn fixed_thinking(effort: &str, max_tokens: u64) -> Value {
    let share = match effort {
        "minimal" | "low" => 8,
        "medium" => 4,
        _ => 2,
    };
    json!({"type": "enabled", "budget_tokens": (max_tokens / share).max(LEAST_THINKING)})
}

fn messages<'a>(turns: &'a [Turn]) -> Vec<Message<'a>> {
    let mut messages: Vec<Message> = Vec::new();
    let mut add = |role, block| match messages.last_mut() {
        Some(last) if last.role == role => last.content.push(block),
        _ => messages.push(Message { role, content: vec![block] }),
    };
    for turn in turns {
        match turn {
            Turn::User(text) => add("user", Block::Text { text }),
            Turn::Model(turn) => {
                model_blocks(turn).into_iter().for_each(|block| add("assistant", block));
                turn.calls.iter().for_each(|call| add("user", result_block(call)));
            }
        }
    }
    messages
}

fn model_blocks<'a>(turn: &'a ModelTurn) -> Vec<Block<'a>> {
    let tool_use = |call: &'a Call| Block::ToolUse { id: &call.id, name: &call.name, input: &call.arguments };
    match native_parts(turn, "tool_use") {
        Some(parts) => parts.into_iter().map(|(part, call)| call.map_or(Block::Native(part), tool_use)).collect(),
        None => turn.text.map(|text| Block::Text { text }).into_iter().chain(turn.calls.iter().map(tool_use)).collect(),
    }
}

fn result_block<'a>(call: &'a Call) -> Block<'a> {
    let image =
        |image: &'a Image| Block::Image { source: Source { media_type: &image.media_type, data: &image.base64 } };
    let content = Content::of_result(call, |text| Block::Text { text }, image);
    Block::ToolResult { tool_use_id: &call.id, content, is_error: call.is_error }
}

#[derive(Default)]
pub struct Reader {
    blocks: BTreeMap<u64, Map<String, Value>>,
    usage: Map<String, Value>,
    stop_reason: String,
    progress: Progress,
}

impl Reader {
    /// Counts are running totals, so a later one replaces an earlier.
    fn note(&mut self, message: &Value, usage: &Value) -> Result<(), Failure> {
        let counts = usage.as_object().into_iter().flatten().filter(|(_, count)| count.is_u64());
        self.usage.extend(counts.map(|(name, count)| (name.clone(), count.clone())));
        self.blocks.extend((0..).zip(list(&message["content"]).iter().filter_map(Value::as_object).cloned()));
        match message["stop_reason"].as_str() {
            Some("schema_enforcement_failed") => return Err(Failure::passing("its tool call did not fit the schema")),
            Some(reason) => (self.stop_reason, self.progress) = (reason.into(), Progress::Whole),
            None => {}
        }
        Ok(())
    }
}

impl Decoder for Reader {
    fn read<'a>(&mut self, payload: &'a Value) -> Result<Option<&'a str>, Failure> {
        let (index, delta) = (number(&payload["index"]), &payload["delta"]);
        match text(&payload["type"]) {
            "message" => self.note(payload, &payload["usage"])?,
            "message_start" => self.note(&payload["message"], &payload["message"]["usage"])?,
            "message_delta" => self.note(delta, &payload["usage"])?,
            "message_stop" => self.progress = Progress::Ended,
            "content_block_start" => {
                self.blocks.insert(index, payload["content_block"].as_object().cloned().unwrap_or_default());
            }
            "content_block_delta" => {
                let block =
                    self.blocks.get_mut(&index).ok_or_else(|| Failure::passing("a part of its reply is missing"))?;
                for field in ["text", "partial_json", "thinking", "signature"] {
                    delta[field].as_str().inspect(|piece| append(block, field, piece));
                }
                return Ok(delta["text"].as_str());
            }
            _ => {}
        }
        Ok(None)
    }

    fn progress(&self) -> Progress {
        self.progress
    }

    fn finish(self: Box<Self>) -> Decoded {
        let stop = match self.stop_reason.as_str() {
            "max_tokens" | "model_context_window_exceeded" => Stop::Truncated,
            "refusal" => Stop::Refused,
            _ => Stop::Complete,
        };
        let mut reply = Reply { stop, commentary: self.stop_reason == "pause_turn", ..Reply::default() };
        let mut native = Vec::new();
        for block in self.blocks.into_values().map(Value::Object) {
            match text(&block["type"]) {
                "text" => {
                    reply.text += text(&block["text"]);
                    native.extend((!text(&block["text"]).trim().is_empty()).then_some(block));
                }
                "thinking" => {
                    add_paragraph(&mut reply.reasoning, text(&block["thinking"]));
                    // Thinking that was cut off has no signature, and is refused.
                    native.extend((!text(&block["signature"]).is_empty()).then_some(block));
                }
                "redacted_thinking" => native.push(block),
                "tool_use" => {
                    let input = block.get("partial_json").filter(|json| *json != "").unwrap_or(&block["input"]);
                    let (id, name) = (text(&block["id"]).into(), text(&block["name"]).into());
                    reply.calls.push(ToolCall { id, name, arguments: arguments(input) });
                    native.push(json!({"type": "tool_use"}));
                }
                _ => {}
            }
        }
        let is_thinking = |block: &Value| text(&block["type"]).ends_with("thinking");
        // A message may not end in thinking.
        while native.pop_if(|block| is_thinking(block)).is_some() {}
        let count = |name: &str| self.usage.get(name).map_or(0, number);
        let (cached_tokens, cache_writes) = (count("cache_read_input_tokens"), count("cache_creation_input_tokens"));
        let usage = Usage {
            input_tokens: count("input_tokens").saturating_add(cached_tokens).saturating_add(cache_writes),
            cached_tokens,
            output_tokens: count("output_tokens"),
            ..Usage::default()
        };
        let bill = (!self.usage.is_empty()).then_some(Bill { usage, cache_writes });
        Decoded { reply, native: native.iter().any(is_thinking).then(|| native.into()), bill }
    }
}
