//! Reading a file of prompts, in each of its formats.

use std::path::Path;

use serde_json::Value;

use super::table;
use crate::config::{BatchItem, TextOr, parse_yaml};
use crate::error::{Error, Result};
use crate::util::read_text;

const LARGEST_FILE: u64 = 64 * bytesize::MIB;

/// A prompt, and where it was written: `prompts.csv, line 7`.
pub(super) struct Located {
    pub place: String,
    pub item: BatchItem,
}

impl Located {
    pub fn new(place: String, item: TextOr<BatchItem>) -> Self {
        match item {
            TextOr::Text(prompt) => Self { place, item: BatchItem { prompt, ..BatchItem::default() } },
            TextOr::Section(item) => Self { place, item },
        }
    }
}

/// Errors call the file `name`.
pub(super) fn read(path: &Path, name: &str) -> Result<Vec<Located>> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let parse = match extension.as_str() {
        "" | "txt" => plain,
        "json" => json,
        "jsonl" | "ndjson" => json_lines,
        "yaml" | "yml" => yaml,
        "csv" | "tsv" => table::read,
        _ => {
            return Err(Error::usage(format!("{name}: prompts cannot be read from a .{extension} file"))
                .hint("save them as .txt (one a line), .csv, .tsv, .json, .jsonl or .yaml"));
        }
    };
    parse(&read_text(path, LARGEST_FILE)?.replace("\r\n", "\n").replace('\r', "\n"), name)
}

/// The lines that are neither blank nor comments, each with its place.
fn lines<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = (String, &'a str)> {
    let numbered = (1..).zip(text.lines().map(str::trim));
    let filled = numbered.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    filled.map(move |(number, line)| (format!("{name}, line {number}"), line))
}

fn plain(text: &str, name: &str) -> Result<Vec<Located>> {
    Ok(lines(text, name).map(|(place, line)| Located::new(place, TextOr::Text(line.into()))).collect())
}

fn json_lines(text: &str, name: &str) -> Result<Vec<Located>> {
    let parse = |(place, line): (String, &str)| match serde_json::from_str(line) {
        Ok(value) => item(place, value),
        Err(error) => Err(Error::usage(format!("{place}: this is not valid JSON, at column {}", error.column()))
            .hint(r#"write each prompt on one line, like {"prompt": "…"}"#)),
    };
    lines(text, name).map(parse).collect()
}

fn json(text: &str, name: &str) -> Result<Vec<Located>> {
    let invalid = |error| Error::usage(format!("{name} is not valid JSON: {error}"));
    list(serde_json::from_str(text).map_err(invalid)?, name)
}

fn yaml(text: &str, name: &str) -> Result<Vec<Located>> {
    list(parse_yaml(text, name, |_| {})?, name)
}

/// A list, bare or under `prompts`.
fn list(mut document: Value, name: &str) -> Result<Vec<Located>> {
    if let Some(keys) = document.as_object_mut().filter(|keys| keys.len() == 1) {
        document = keys.remove("prompts").or_else(|| keys.remove("queries")).unwrap_or(true.into());
    }
    match document {
        Value::Null => Ok(Vec::new()),
        Value::Array(values) => (1..).zip(values).map(|(n, value)| item(format!("{name}, item {n}"), value)).collect(),
        _ => Err(Error::usage(format!("{name} is not a list of prompts"))
            .hint("make it a list, bare or under the one key `prompts`; other settings go in faraday.yaml")),
    }
}

fn item(place: String, value: Value) -> Result<Located> {
    let value = match value {
        Value::Object(fields) => {
            let names: Vec<_> = fields.keys().map(String::as_str).collect();
            let meanings =
                table::meanings(&names).map_err(|error| Error { message: format!("{place}: {error}"), ..error })?;
            let known = meanings.into_iter().zip(fields).filter_map(|(field, (_, value))| Some((field?.into(), value)));
            Value::Object(known.collect())
        }
        other => other,
    };
    match serde_path_to_error::deserialize(value) {
        Ok(item) => Ok(Located::new(place, item)),
        Err(error) => Err(Error::usage(format!("{place}: {}", error.to_string().trim_start_matches(".: ")))
            .hint("write text, in quotes if it holds `: `, or a mapping with `prompt`")),
    }
}
