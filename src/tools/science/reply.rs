//! Reading a service's reply. Any field may be missing, but a missing list is a fault and never "no results".

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::tools::extract::clip;

const LONGEST_FIELD: usize = 4000;

pub(super) struct Reply {
    pub title: &'static str,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
}

/// The records of one page, and the reply around them.
pub(super) struct Page {
    pub records: Vec<Value>,
    pub whole: Value,
}

impl Reply {
    /// Whether this is the service's own way to say that nothing matches, rather than a wrong address.
    pub fn is_not_found(&self, marker: &str) -> bool {
        self.status == StatusCode::NOT_FOUND && self.body.contains(marker)
    }

    pub fn text(&self) -> Result<&str> {
        match self.status.as_u16() {
            200..=299 => Ok(&self.body),
            429 | 503 => Err(self.fault(&format!("is busy or throttling requests ({})", self.status))),
            _ => Err(self.fault(&format!("answered {}", self.status))),
        }
    }

    /// `list` is a JSON pointer.
    pub fn page(&self, list: &str) -> Result<Page> {
        let mut whole: Value = serde_json::from_str(self.text()?).unwrap_or_default();
        match whole.pointer_mut(list).map(Value::take) {
            Some(Value::Array(records)) => Ok(Page { records, whole }),
            _ => Err(self.fault("sent an unexpected reply")),
        }
    }

    fn fault(&self, what: &str) -> Error {
        Error::failed(format!("{} {what}: {}", self.title, clip(&self.body, 200)))
    }
}

/// Fields by JSON pointer, as text on one line.
pub(super) trait Record {
    fn list(&self, pointer: &str) -> &[Value];

    /// A string, a number or a list of those; `None` if it is absent, null or empty.
    fn field(&self, pointer: &str) -> Option<String>;

    /// Those of the fields that are there, each after its label.
    fn facts(&self, labelled: &[(&str, &str)]) -> String {
        let facts = labelled.iter().filter_map(|(label, pointer)| Some(format!("{label}{}", self.field(pointer)?)));
        facts.collect::<Vec<_>>().join(" | ")
    }
}

impl Record for Value {
    fn list(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    fn field(&self, pointer: &str) -> Option<String> {
        let text = match self.pointer(pointer)? {
            Value::String(text) => text.clone(),
            Value::Number(number) => number.to_string(),
            Value::Array(items) => items.iter().filter_map(|item| item.field("")).collect::<Vec<_>>().join(", "),
            _ => return None,
        };
        Some(clip(&text, LONGEST_FIELD)).filter(|text| !text.is_empty())
    }
}

/// The lines that are not empty, indented under the first.
pub(super) fn entry(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n   ")
}

/// Numbered entries, under a line that says how many of all the matches they are.
pub(super) fn listing(entries: impl IntoIterator<Item = String>, total: Option<String>) -> String {
    let numbered: Vec<_> = entries.into_iter().zip(1..).map(|(entry, number)| format!("{number}. {entry}")).collect();
    match (numbered.len(), total) {
        (0, _) => "No results.".into(),
        (shown, Some(total)) => format!("Showing {shown} of {total}.\n{}", numbered.join("\n")),
        (_, None) => numbered.join("\n"),
    }
}
