//! Reading a Chat Completions reply, which no two servers write alike.

use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use crate::conversation::{Reply, Stop, ToolCall};
use crate::model::failure::{Cause, Failure};
use crate::model::wire::{Bill, Decoded, Decoder, Progress, append, arguments, list, text};

/// Finding a piece's call is a search, which this keeps short.
const MOST_CALLS: usize = 1000;

#[derive(Default)]
pub struct Reader {
    reply: Reply,
    calls: Vec<Draft>,
    /// Fields that go back on the message as they came.
    native: Map<String, Value>,
    reasoning_details: Vec<Map<String, Value>>,
    bill: Option<Bill>,
    progress: Progress,
}

struct Draft {
    index: Option<u64>,
    call: ToolCall,
    extra_content: Value,
}

impl Reader {
    fn add_reasoning(&mut self, delta: &Value) {
        // Some servers fill both fields with the same text.
        let fields = [text(&delta["reasoning_content"]), text(&delta["reasoning"])];
        self.reply.reasoning += fields.into_iter().find(|piece| !piece.is_empty()).unwrap_or_default();
        delta["reasoning_content"].as_str().inspect(|piece| append(&mut self.native, "reasoning_content", piece));
        if delta["extra_content"].is_object() {
            json_patch::merge(self.native.entry("extra_content").or_insert(Value::Null), &delta["extra_content"]);
        }
        for piece in list(&delta["reasoning_details"]).iter().filter_map(Value::as_object) {
            let continues = |detail: &&mut Map<String, Value>| {
                !piece.contains_key("data") && ["type", "index"].iter().all(|key| detail.get(*key) == piece.get(*key))
            };
            let Some(detail) = self.reasoning_details.last_mut().filter(continues) else {
                self.reasoning_details.push(piece.clone());
                continue;
            };
            for (field, value) in piece.iter().filter(|(_, value)| !value.is_null() && *value != "") {
                match field.as_str() {
                    "text" | "summary" => append(detail, field, text(value)),
                    _ => drop(detail.insert(field.clone(), value.clone())),
                }
            }
        }
    }

    fn add_call_piece(&mut self, piece: &Value) {
        let index = piece["index"].as_u64();
        let function = &piece["function"];
        let new = ToolCall {
            id: text(&piece["id"]).into(),
            name: text(&function["name"]).into(),
            arguments: arguments(&function["arguments"]),
        };
        // Indexes may be absent or all 0, and ids empty or all alike. Whichever differs tells two calls apart.
        let named =
            self.calls.iter().rposition(|draft| !new.id.is_empty() && draft.call.id == new.id && draft.index == index);
        let position = named.or_else(|| self.calls.iter().rposition(|draft| index.is_none() || draft.index == index));
        match position.map(|position| &mut self.calls[position]).filter(|draft| !starts_another(&draft.call, &new)) {
            Some(Draft { call, extra_content, .. }) => {
                for (field, value) in [(&mut call.id, new.id), (&mut call.name, new.name)] {
                    if field.is_empty() {
                        *field = value;
                    }
                }
                // Some servers send the finished call once more.
                if call.arguments != new.arguments || !is_json(&call.arguments) {
                    call.arguments += &new.arguments;
                }
                if piece["extra_content"].is_object() {
                    json_patch::merge(extra_content, &piece["extra_content"]);
                }
            }
            None => self.calls.push(Draft { index, call: new, extra_content: piece["extra_content"].clone() }),
        }
    }
}

fn starts_another(call: &ToolCall, piece: &ToolCall) -> bool {
    if piece.name.is_empty() || call.name.is_empty() || !piece.id.is_empty() && piece == call {
        return false;
    }
    let has_own_id = !piece.id.is_empty() && !call.id.is_empty() && piece.id != call.id;
    has_own_id || piece.name != call.name || piece.arguments.starts_with('{') && is_json(&call.arguments)
}

/// A server without a reasoning parser leaves the model's thinking in its text. The opening tag may be in the prompt.
fn split_thinking(text: &str, has_reasoning: bool) -> Option<(&str, &str)> {
    match text.trim_start().strip_prefix("<think>") {
        Some(rest) => rest.split_once("</think>").or(Some((rest, ""))),
        None if has_reasoning => None,
        None => text.split_once("\n</think>\n").filter(|(thinking, _)| !thinking.contains("<think>")),
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

impl Decoder for Reader {
    fn read<'a>(&mut self, payload: &'a Value) -> Result<Option<&'a str>, Failure> {
        let choice = &payload["choices"][0];
        let delta = if choice["delta"].is_object() { &choice["delta"] } else { &choice["message"] };
        self.bill = Bill::of_openai(&payload["usage"], "prompt_tokens", "completion_tokens").or(self.bill.take());
        self.add_reasoning(delta);
        for piece in list(&delta["tool_calls"]) {
            self.add_call_piece(piece);
            if self.calls.len() > MOST_CALLS {
                return Err(Failure::new(Cause::Oversized, format!("its reply has more than {MOST_CALLS} calls")));
            }
        }
        self.reply.text.extend([text(&delta["content"]), text(&delta["refusal"])]);
        self.reply.text.extend(list(&delta["content"]).iter().map(|part| text(&part["text"])));
        let finish_reason = text(&choice["finish_reason"]);
        match finish_reason {
            "error" => return Err(Failure::passing("it failed and gave no reason")),
            "length" => self.reply.stop = Stop::Truncated,
            _ if finish_reason == "content_filter" || !text(&delta["refusal"]).is_empty() => {
                self.reply.stop = Stop::Refused
            }
            _ => {}
        }
        if !finish_reason.is_empty() || !choice["delta"].is_object() && delta.is_object() {
            self.progress = Progress::Whole;
        }
        Ok(delta["content"].as_str())
    }

    fn progress(&self) -> Progress {
        self.progress
    }

    fn ends_with_done(&self) -> bool {
        true
    }

    fn finish(self: Box<Self>) -> Decoded {
        let Self { mut reply, calls, mut native, reasoning_details, bill, .. } = *self;
        if let Some((thinking, said)) =
            split_thinking(&reply.text, !reply.reasoning.is_empty() || !reasoning_details.is_empty())
        {
            reply.reasoning += thinking.trim();
            reply.text = said.trim_start().into();
        }
        if !reasoning_details.is_empty() {
            native.insert("reasoning_details".into(), reasoning_details.into());
        }
        let extras: Vec<Value>;
        (reply.calls, extras) = calls.into_iter().map(|draft| (draft.call, draft.extra_content)).unzip();
        // Reasoning is wanted back only where it led to calls.
        let is_needed = !extras.is_empty() && !native.is_empty() || extras.iter().any(Value::is_object);
        Decoded { reply, native: is_needed.then(|| json!({"message": native, "calls": extras})), bill }
    }
}
