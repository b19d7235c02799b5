//! What the fake model answers, and how each wire format writes it.

use axum::body::Bytes;
use serde_json::{Value, json};

use super::Format;

#[derive(Clone)]
pub struct Turn {
    text: String,
    calls: Vec<(String, String)>,
    usage: (u64, u64),
    raw: Option<Vec<Bytes>>,
    pub(super) status: u16,
    pub(super) headers: Vec<(String, String)>,
    pub(super) is_cut: bool,
    pub(super) is_held: bool,
}

impl Turn {
    pub fn say(text: impl Into<String>) -> Self {
        let (calls, headers) = (Vec::new(), Vec::new());
        Self {
            text: text.into(),
            calls,
            usage: (100, 10),
            raw: None,
            status: 200,
            headers,
            is_cut: false,
            is_held: false,
        }
    }

    pub fn python(code: &str) -> Self {
        Self::call("execute_python_code", json!({"python_code": code}))
    }

    pub fn bash(code: &str) -> Self {
        Self::call("execute_bash_code", json!({"bash_code": code}))
    }

    /// A `&str` is sent as it is, so it can be broken JSON.
    pub fn call(name: &str, arguments: impl ToString) -> Self {
        Self::say("").and_call(name, arguments)
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self::raw(status, [json!({"error": {"message": message}}).to_string()])
    }

    /// These very bytes, each piece in an HTTP chunk of its own.
    pub fn raw(status: u16, pieces: impl IntoIterator<Item = impl Into<Bytes>>) -> Self {
        Self { status, raw: Some(pieces.into_iter().map(Into::into).collect()), ..Self::say("") }
    }

    pub fn events(payloads: impl IntoIterator<Item = Value>) -> Self {
        Self::raw(200, payloads.into_iter().map(event))
    }

    pub fn and_call(mut self, name: &str, arguments: impl ToString) -> Self {
        self.calls.push((name.into(), arguments.to_string()));
        self
    }

    pub fn usage(self, input_tokens: u64, output_tokens: u64) -> Self {
        Self { usage: (input_tokens, output_tokens), ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The connection breaks in place of the last piece.
    pub fn cut(self) -> Self {
        Self { is_cut: true, ..self }
    }

    /// The last piece waits for `FakeModel::release`.
    pub fn held(self) -> Self {
        Self { is_held: true, ..self }
    }

    pub(super) fn chunks(&self, format: Format, request: usize) -> Vec<Bytes> {
        let calls = self
            .calls
            .iter()
            .enumerate()
            .map(|(n, (name, arguments))| (format!("call_{request}_{n}"), name, arguments));
        let text = Some(&self.text).filter(|text| !text.is_empty());
        let (input, output) = self.usage;
        let mut events = Vec::new();
        match format {
            Format::Responses => {
                let done = |item: Value| json!({"type": "response.output_item.done", "item": item});
                events.push(json!({"type": "response.created"}));
                events.extend(text.map(|text| json!({"type": "response.output_text.delta", "delta": text})));
                events.extend(
                    text.map(|text| {
                        done(json!({"type": "message", "content": [{"type": "output_text", "text": text}]}))
                    }),
                );
                events.extend(calls.map(|(id, name, arguments)| {
                    done(json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}))
                }));
                let usage = json!({"input_tokens": input, "output_tokens": output});
                events.push(json!({"type": "response.completed", "response": {"status": "completed", "usage": usage}}));
            }
            Format::Chat => {
                let delta = |delta: Value| json!({"choices": [{"delta": delta}]});
                events.push(delta(json!({"role": "assistant", "content": text})));
                events.extend(calls.enumerate().map(|(index, (id, name, arguments))| {
                    delta(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}))
                }));
                let usage = json!({"prompt_tokens": input, "completion_tokens": output});
                events.push(json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage}));
            }
            Format::Anthropic => {
                let text = text.map(|text| (json!({"type": "text"}), json!({"type": "text_delta", "text": text})));
                let calls = calls.map(|(id, name, arguments)| {
                    (
                        json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
                        json!({"type": "input_json_delta", "partial_json": arguments}),
                    )
                });
                events.push(json!({"type": "message_start", "message": {"usage": {"input_tokens": input, "output_tokens": output}}}));
                for (index, (block, delta)) in text.into_iter().chain(calls).enumerate() {
                    events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
                    events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
                }
                events.push(json!({"type": "message_stop"}));
            }
        }
        self.raw.clone().unwrap_or_else(|| events.into_iter().map(event).collect())
    }
}

/// A string is sent bare, as `[DONE]` is.
fn event(payload: Value) -> Bytes {
    format!("data: {}\n\n", payload.as_str().map_or(payload.to_string(), str::to_owned)).into()
}
