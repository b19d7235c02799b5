//! Keeping keys out of what is shown, stored and sent to a model.

use serde_json::Value;

use super::{Config, Env, TextOr};
use crate::conversation::Reply;

const REDACTED: &str = "[redacted]";
/// The settings whose entries the user names, and which may therefore hold anything.
const OPEN_SETTINGS: &[&str] = &["env", "headers", "default_headers", "default_query"];

/// The secret values that this process knows.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub(super) fn new(config: &Config, env: &Env) -> Self {
        let models = config.batch.models.iter().filter_map(|model| match model {
            TextOr::Section(llm) => Some(llm),
            TextOr::Text(_) => None,
        });
        let keys = models.chain([&config.llm]).filter_map(|llm| env.get(llm.api_key_env.as_ref()?));
        let named =
            |is_it: fn(&str) -> bool| env.variables().filter(move |(name, _)| is_it(name)).map(|(_, value)| value);
        let mut values: Vec<String> =
            keys.chain(named(|name| name.ends_with("API_KEY"))).map(|key| key.trim().into()).collect();
        values.extend(named(names_a_secret).filter(|value| looks_generated(value)).map(String::from));
        values.extend(env.variables().flat_map(|(_, value)| url_secrets(value)));
        visit_secrets(&mut to_json(config), false, &mut |setting| {
            // A variable's value gets the same doubt here as under its own name.
            let expanded = env.expand(setting).ok().filter(|value| value == setting || looks_generated(value));
            let secret = expanded.unwrap_or_default();
            values.extend(secret.rsplit(' ').next().map(str::to_owned));
            values.extend(assigned_secret(&secret).map(str::to_owned));
            values.extend(url_secrets(&secret));
        });
        values.retain(|value| !is_a_word(value));
        // A secret that contains another must go first.
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self(values)
    }

    pub fn scrub(&self, text: &mut String) {
        for secret in &self.0 {
            if text.contains(secret) {
                *text = text.replace(secret, REDACTED);
            }
        }
    }

    pub fn scrub_reply(&self, reply: &mut Reply) {
        let arguments = reply.calls.iter_mut().map(|call| &mut call.arguments);
        for text in arguments.chain([&mut reply.text, &mut reply.reasoning]) {
            if self.0.iter().any(|secret| text.contains(secret)) {
                self.scrub(text);
                // It repeats the text, under a signature.
                reply.native = None;
            }
        }
    }
}

impl Config {
    /// The config as it is recorded.
    pub fn without_secrets(&self) -> Value {
        let mut json = to_json(self);
        visit_secrets(&mut json, false, &mut |secret| {
            // `${NAME}` only points at a secret.
            if !secret.contains("${") {
                *secret = REDACTED.into();
            }
        });
        json
    }

    /// A recorded config, with its secrets taken from this one. Those that this one lacks are left out.
    pub fn lend_secrets(&self, mut recorded: Value) -> serde_json::Result<Self> {
        restore(&mut recorded, &to_json(self));
        serde_json::from_value(recorded)
    }
}

fn to_json(config: &Config) -> Value {
    // Only a path that is not UTF-8 can fail, and a config is then recorded as empty.
    serde_json::to_value(config).unwrap_or_default()
}

fn names_a_secret(name: &str) -> bool {
    const WORDS: &[&str] =
        &["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "CREDENTIALS", "AUTHORIZATION", "COOKIE", "SIG"];
    name.to_uppercase().split(['_', '-']).any(|word| WORDS.contains(&word) || word.ends_with("APIKEY"))
}

/// Placeholders such as `EMPTY` or `anything` guard nothing, and hiding them would garble ordinary text.
fn is_a_word(value: &str) -> bool {
    value.len() < 8 || (value.len() < 16 && value.chars().all(char::is_alphabetic))
}

/// Tells a token from `SORT_KEY=molecular_weight` or a key's path.
fn looks_generated(value: &str) -> bool {
    let shortest = if value.contains(|c: char| c.is_ascii_digit()) { 12 } else { 24 };
    value.len() >= shortest && !value.starts_with(['/', '~'])
}

/// An address's password, and the values of parameters such as `?apiKey=`.
fn url_secrets(text: &str) -> Vec<String> {
    let Some(url) = text.contains("://").then(|| url::Url::parse(text).ok()).flatten() else { return Vec::new() };
    let parameters = url.query().into_iter().flat_map(|query| query.split('&'));
    url.password().into_iter().chain(parameters.filter_map(assigned_secret)).map(str::to_owned).collect()
}

/// The value in `api_key=value` or `--token=value`.
fn assigned_secret(text: &str) -> Option<&str> {
    let (name, value) = text.split_once('=')?;
    (names_a_secret(name) && !name.contains(char::is_whitespace) && !is_a_word(value)).then_some(value)
}

/// A command's arguments give a secret as `--token value`, `--token=value` or `Authorization: value`.
fn visit_arguments(arguments: &mut [Value], visit: &mut impl FnMut(&mut String)) {
    let mut is_announced = false;
    for argument in arguments {
        let Value::String(text) = argument else { continue };
        let is_header = text.split_once(':').is_some_and(|(name, _)| names_a_secret(name));
        let is_secret = (is_announced && !text.starts_with('-')) || is_header || assigned_secret(text).is_some();
        is_announced = !is_secret && text.starts_with('-') && !text.contains('=') && names_a_secret(text);
        if (is_secret && !text.starts_with(['/', '~'])) || !url_secrets(text).is_empty() {
            visit(text);
        }
    }
}

fn visit_secrets(json: &mut Value, is_open: bool, visit: &mut impl FnMut(&mut String)) {
    match json {
        Value::Object(entries) => {
            for (name, value) in entries {
                match value {
                    Value::String(text) if is_open && names_a_secret(name) => visit(text),
                    // A question is the user's words, even one such as `Task: see https://…?key=…` that parses as a URL.
                    Value::String(_) if name == "query" && !is_open => {}
                    Value::Array(_) if name == "prompts" => {}
                    Value::Array(arguments) if name == "args" => visit_arguments(arguments, visit),
                    _ => visit_secrets(value, OPEN_SETTINGS.contains(&name.as_str()), visit),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| visit_secrets(item, false, visit)),
        Value::String(text) if !url_secrets(text).is_empty() => visit(text),
        _ => {}
    }
}

fn restore(recorded: &mut Value, current: &Value) {
    match recorded {
        Value::Object(entries) => entries.retain(|name, value| {
            restore(value, &current[name]);
            value != REDACTED
        }),
        Value::Array(items) => items.iter_mut().enumerate().for_each(|(index, item)| restore(item, &current[index])),
        _ if recorded == REDACTED && current.is_string() => *recorded = current.clone(),
        _ => {}
    }
}
