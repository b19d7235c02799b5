//! A request as the provider sees it, whatever its wire format.

use std::collections::HashSet;
use std::time::Instant;

use axum::http::{HeaderMap, Uri};
use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    Responses,
    Chat,
    Anthropic,
}

#[derive(Debug, Clone)]
pub struct Received {
    /// Counts from 0.
    pub number: usize,
    pub time: Instant,
    pub format: Format,
    pub uri: Uri,
    pub headers: HeaderMap,
    /// The body as it was sent.
    pub text: String,
    pub body: Value,
}

enum Entry {
    User(String),
    Said(String),
    Call { id: String, name: String, arguments: Value },
    Result { id: String, text: String },
}

impl Received {
    pub(super) fn new(number: usize, uri: Uri, headers: HeaderMap, body: &[u8]) -> Self {
        let format = match uri.path().rsplit('/').next() {
            Some("responses") => Format::Responses,
            Some("messages") => Format::Anthropic,
            _ => Format::Chat,
        };
        let text = String::from_utf8(body.into()).unwrap();
        Self { number, time: Instant::now(), format, uri, headers, body: serde_json::from_str(&text).unwrap(), text }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The `input` or the `messages`.
    pub fn history(&self) -> &[Value] {
        list(self.body.get("input").unwrap_or(&self.body["messages"]))
    }

    pub fn system(&self) -> String {
        words(match self.format {
            Format::Responses => &self.body["instructions"],
            Format::Chat => &self.body["messages"][0]["content"],
            Format::Anthropic => &self.body["system"],
        })
    }

    pub fn tool_names(&self) -> Vec<String> {
        list(&self.body["tools"]).iter().map(|tool| words(&tool.get("function").unwrap_or(tool)["name"])).collect()
    }

    /// Faraday's notes are among them. Messages in a row arrive as one.
    pub fn user_texts(&self) -> Vec<String> {
        self.entries()
            .into_iter()
            .filter_map(|entry| if let Entry::User(text) = entry { Some(text) } else { None })
            .collect()
    }

    pub fn assistant_texts(&self) -> Vec<String> {
        self.entries()
            .into_iter()
            .filter_map(|entry| if let Entry::Said(text) = entry { Some(text) } else { None })
            .collect()
    }

    /// The text of each tool result, oldest first.
    pub fn results(&self) -> Vec<String> {
        self.entries()
            .into_iter()
            .filter_map(|entry| if let Entry::Result { text, .. } = entry { Some(text) } else { None })
            .collect()
    }

    pub fn forbids_calls(&self) -> bool {
        self.body["tool_choice"] == "none" || self.body["tool_choice"]["type"] == "none"
    }

    /// Every call is well formed and has one result, before anything else is said.
    pub(super) fn check(&self) -> Result<(), String> {
        let is_plain =
            |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        // OpenRouter's own ids for Gemini are longer than OpenAI allows.
        let details = self.history().iter().flat_map(|message| list(&message["reasoning_details"]));
        let is_short = |id: &str| id.len() <= 40 || details.clone().any(|detail| detail["id"] == id);
        let (mut seen, mut open) = (HashSet::new(), HashSet::new());
        let entries = self.entries();
        for entry in &entries {
            let fault = match entry {
                Entry::Call { id, .. } if !is_plain(id) || !is_short(id) => format!("the id {id:?} is not allowed"),
                Entry::Call { id, .. } if !seen.insert(id) || !open.insert(id) => format!("{id} is used twice"),
                Entry::Call { name, .. } if !is_plain(name) => format!("the name {name:?} is not allowed"),
                Entry::Call { id, arguments, .. } if !arguments.is_object() => format!("{id} has bad arguments"),
                Entry::Result { id, .. } if !open.remove(id) => format!("the result {id} has no call"),
                Entry::User(_) if !open.is_empty() => format!("the user speaks before the results of {open:?}"),
                Entry::User(text) | Entry::Said(text) if text.trim().is_empty() => "a text is empty".into(),
                _ => continue,
            };
            return Err(fault);
        }
        match (entries.first(), entries.last()) {
            _ if !open.is_empty() => Err(format!("{open:?} have no result")),
            (Some(Entry::User(_)), Some(Entry::User(_) | Entry::Result { .. })) => Ok(()),
            _ => Err("the model has the first or the last word".into()),
        }
    }

    fn entries(&self) -> Vec<Entry> {
        let call = |id: &Value, function: &Value| Entry::Call {
            id: words(id),
            name: words(&function["name"]),
            arguments: function
                .get("input")
                .cloned()
                .or(serde_json::from_str(&words(&function["arguments"])).ok())
                .into(),
        };
        let result = |id: &Value, content: &Value| Entry::Result { id: words(id), text: words(content) };
        let mut entries = Vec::new();
        for message in self.history() {
            let parts = if self.format == Format::Anthropic {
                list(&message["content"])
            } else {
                std::slice::from_ref(message)
            };
            for part in parts {
                let content = part.get("text").unwrap_or(&part["content"]);
                entries.extend(match (part["type"].as_str(), message["role"].as_str()) {
                    (Some("function_call"), _) => Some(call(&part["call_id"], part)),
                    (Some("tool_use"), _) => Some(call(&part["id"], part)),
                    (Some("function_call_output"), _) => Some(result(&part["call_id"], &part["output"])),
                    (Some("tool_result"), _) => Some(result(&part["tool_use_id"], content)),
                    (_, Some("tool")) => Some(result(&part["tool_call_id"], content)),
                    (_, Some("user")) => Some(Entry::User(words(content))),
                    (_, Some("assistant")) if !content.is_null() => Some(Entry::Said(words(content))),
                    _ => None,
                });
                entries.extend(list(&part["tool_calls"]).iter().map(|piece| call(&piece["id"], &piece["function"])));
            }
        }
        entries
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// A string, or the texts in a list of parts.
fn words(content: &Value) -> String {
    content.as_str().into_iter().chain(list(content).iter().filter_map(|part| part["text"].as_str())).collect()
}
