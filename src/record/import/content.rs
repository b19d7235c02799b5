//! What ATIF and OpenAI's messages have in common: content in parts, and arguments as text or as an object.

use serde::Deserialize;
use serde_json::Value;

const MEDIA: &[&str] = &["image", "image_url", "input_image", "audio", "input_audio", "file", "input_file"];

/// A message's content as text.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Content(pub String);

impl TryFrom<Value> for Content {
    type Error = String;

    fn try_from(content: Value) -> Result<Self, String> {
        match content {
            Value::Null => Ok(Self::default()),
            Value::String(text) => Ok(Self(text)),
            Value::Array(parts) => Ok(Self(parts.iter().map(part_text).collect::<Result<Vec<_>, _>>()?.join("\n"))),
            _ => Err("expected text or a list of parts".into()),
        }
    }
}

fn part_text(part: &Value) -> Result<String, String> {
    match ([part, &part["text"], &part["refusal"]].into_iter().find_map(Value::as_str), part["type"].as_str()) {
        (Some(text), _) => Ok(text.into()),
        (None, Some(kind)) if MEDIA.contains(&kind) => Ok(format!("[An attachment ({kind}) is left out here.]")),
        (None, kind) => Err(format!("a part of type `{}` has no `text`", kind.unwrap_or("none"))),
    }
}

pub fn arguments_text(arguments: Value) -> String {
    match arguments {
        Value::Null => "{}".into(),
        Value::String(text) => text,
        object => object.to_string(),
    }
}
