//! OpenAI's Responses API, used statelessly.

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Bill, Content, DataUrl, Decoded, Decoder, Function, Progress, Prompt, add_paragraph, arguments, body, list,
    native_parts, text,
};
use crate::conversation::{Reply, Stop, ToolCall};
use crate::model::concessions::Feature;
use crate::model::failure::Failure;
use crate::model::history::{Call, ModelTurn, Turn};

const LONGEST_CACHE_KEY: usize = 64;

#[derive(Serialize)]
struct Conversation<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    instructions: &'a str,
    input: Vec<Item<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    #[serde(flatten)]
    function: Function<'a>,
    /// Left out, it is taken as true, which makes optional arguments required.
    strict: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item<'a> {
    Message {
        role: &'static str,
        content: &'a str,
    },
    FunctionCall {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a str>,
        call_id: &'a str,
        name: &'a str,
        arguments: &'a str,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: Content<'a, Part<'a>>,
    },
    #[serde(untagged)]
    Native(&'a Value),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    InputText { text: &'a str },
    InputImage { image_url: DataUrl<'a> },
}

pub fn encode(prompt: &Prompt) -> serde_json::Result<Vec<u8>> {
    let Prompt { llm, request, .. } = prompt;
    let cache_key = match request.cache_key {
        key if key.len() > LONGEST_CACHE_KEY => blake3::hash(key.as_bytes()).to_string(),
        key => key.into(),
    };
    let settings = json!({
        "model": llm.model_name(),
        "stream": true,
        "store": false,
        "include": prompt.allows(Feature::EncryptedReasoning).then_some(["reasoning.encrypted_content"]),
        "prompt_cache_key": Some(cache_key).filter(|key| !key.is_empty() && prompt.allows(Feature::CacheHints)),
        "max_output_tokens": llm.max_output_tokens,
        "reasoning": reasoning(prompt),
        "tool_choice": prompt.forbids_calls().then_some("none"),
    });
    let mut input = Vec::new();
    for turn in prompt.turns {
        match turn {
            Turn::User(content) => input.push(Item::Message { role: "user", content }),
            Turn::Model(turn) => add_model_turn(&mut input, turn),
        }
    }
    let tools = request.tools.iter().map(|tool| Tool { function: tool.into(), strict: false }).collect();
    body(settings, Conversation { tools, instructions: request.system, input })
}

/// A model that does not reason refuses to be asked for a summary.
fn reasoning(prompt: &Prompt) -> Option<Value> {
    let effort = prompt.llm.reasoning_effort.as_ref();
    let reasons =
        effort.is_some() || ["gpt-5", "o3", "o4"].iter().any(|family| prompt.llm.model_name().starts_with(family));
    match (effort, reasons && prompt.allows(Feature::ReasoningSummary)) {
        (Some(effort), true) => Some(json!({"effort": effort, "summary": "auto"})),
        (Some(effort), false) => Some(json!({"effort": effort})),
        (None, true) => Some(json!({"summary": "auto"})),
        (None, false) => None,
    }
}

fn add_model_turn<'a>(input: &mut Vec<Item<'a>>, turn: &'a ModelTurn) {
    let item = |call: &'a Call, id| Item::FunctionCall {
        id,
        call_id: &call.id,
        name: &call.name,
        arguments: call.arguments.get(),
    };
    if let Some(parts) = native_parts(turn, "function_call") {
        input.extend(
            parts
                .into_iter()
                .map(|(part, call)| call.map_or(Item::Native(part), |call| item(call, part["id"].as_str()))),
        );
    } else {
        input.extend(turn.text.map(|content| Item::Message { role: "assistant", content }));
        input.extend(turn.calls.iter().map(|call| item(call, None)));
    }
    input.extend(turn.calls.iter().map(|call| {
        let output = Content::of_result(
            call,
            |text| Part::InputText { text },
            |image| Part::InputImage { image_url: DataUrl(image) },
        );
        Item::FunctionCallOutput { call_id: &call.id, output }
    }));
}

#[derive(Default)]
pub struct Reader {
    items: Vec<Value>,
    streamed_text: String,
    stop: Stop,
    bill: Option<Bill>,
    progress: Progress,
}

impl Reader {
    fn end(&mut self, response: &Value) {
        // Some servers send their items only here.
        if list(&response["output"]).len() > self.items.len() {
            self.items = list(&response["output"]).into();
        }
        self.stop = match text(&response["incomplete_details"]["reason"]) {
            "content_filter" => Stop::Refused,
            "" if response["status"] != "incomplete" => Stop::Complete,
            _ => Stop::Truncated,
        };
        self.bill = Bill::of_openai(&response["usage"], "input_tokens", "output_tokens");
        self.progress = Progress::Ended;
    }
}

impl Decoder for Reader {
    fn read<'a>(&mut self, payload: &'a Value) -> Result<Option<&'a str>, Failure> {
        match text(&payload["type"]) {
            "response.output_text.delta" => {
                self.streamed_text += text(&payload["delta"]);
                return Ok(payload["delta"].as_str());
            }
            "response.output_item.done" => self.items.push(payload["item"].clone()),
            "response.completed" | "response.incomplete" => self.end(&payload["response"]),
            "response.failed" => return Err(Failure::passing("it failed and gave no reason")),
            "" if payload["output"].is_array() => self.end(payload),
            _ => {}
        }
        Ok(None)
    }

    fn progress(&self) -> Progress {
        self.progress
    }

    fn finish(self: Box<Self>) -> Decoded {
        let mut reply = Reply { stop: self.stop, ..Reply::default() };
        let mut commentary = String::new();
        for item in &self.items {
            match text(&item["type"]) {
                "reasoning" => list(&item["summary"])
                    .iter()
                    .chain(list(&item["content"]))
                    .for_each(|part| add_paragraph(&mut reply.reasoning, text(&part["text"]))),
                "message" if item["phase"] == "commentary" => add_paragraph(&mut commentary, &words(item)),
                "message" => add_paragraph(&mut reply.text, &words(item)),
                "function_call" => reply.calls.push(ToolCall {
                    id: text(&item["call_id"]).into(),
                    name: text(&item["name"]).into(),
                    arguments: arguments(&item["arguments"]),
                }),
                _ => {}
            }
            if list(&item["content"]).iter().any(|part| part["type"] == "refusal") {
                reply.stop = Stop::Refused;
            }
        }
        match (reply.text.is_empty(), commentary.is_empty()) {
            (true, true) => reply.text = self.streamed_text,
            (true, false) => (reply.text, reply.commentary) = (commentary, true),
            (false, _) => add_paragraph(&mut reply.reasoning, &commentary),
        }
        Decoded { reply, native: native(&self.items), bill: self.bill }
    }
}

fn words(message: &Value) -> String {
    list(&message["content"]).iter().flat_map(|part| [text(&part["text"]), text(&part["refusal"])]).collect()
}

/// The items as they must be sent back, if they hold more than a `Reply` does.
fn native(items: &[Value]) -> Option<Value> {
    let is_reasoning = |item: &Value| item["type"] == "reasoning";
    let is_blank = |item: &Value| item["type"] == "message" && words(item).trim().is_empty();
    let items: Vec<_> = items.iter().filter(|item| !is_blank(item)).collect();
    // Reasoning is refused without the item that followed it.
    let items = &items[..=items.iter().rposition(|item| !is_reasoning(item))?];
    // Nothing is stored, so the server cannot look up bare reasoning, nor the items whose ids are tied to it.
    let is_whole = items.iter().all(|item| !is_reasoning(item) || !text(&item["encrypted_content"]).is_empty());
    let kept = items.iter().filter_map(|&item| match text(&item["type"]) {
        "reasoning" if is_whole => Some(json!({
            "type": "reasoning", "id": item["id"], "summary": list(&item["summary"]), "encrypted_content": item["encrypted_content"],
        })),
        "message" if is_whole => Some(item.clone()),
        "message" => Some(json!({"type": "message", "role": "assistant", "content": words(item), "phase": item["phase"]})),
        "function_call" => Some(json!({"type": "function_call", "id": is_whole.then_some(&item["id"])})),
        _ => None,
    });
    items.iter().any(|item| is_whole && is_reasoning(item) || item["phase"].is_string()).then(|| kept.collect())
}
