//! Why a request failed, read from whichever status, code or wording the provider chose.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use reqwest::header::HeaderMap;
use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// An overloaded server, a broken stream, silence.
    Passing,
    RateLimit,
    Unreachable,
    TooLong,
    Key,
    Quota,
    NotFound,
    /// What answered is a web page, or a redirect.
    NotAnApi,
    NoTools,
    /// The provider will not take this request.
    Rejected,
    /// The reply was more than we accept.
    Oversized,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
    /// How long the provider asks us to wait.
    pub wait: Option<Duration>,
    /// Whether the provider asks us to try again, or not to.
    pub should_retry: Option<bool>,
}

const QUOTA: &[&str] = &[
    "insufficient_quota",
    "spend_limit",
    "api usage limits",
    "credit balance",
    "billing_error",
    "billing_hard_limit",
    "billing_not_active",
];
const RATE_LIMIT: &[&str] = &["rate_limit", "ratelimit", "rate limit"];
const TOO_LONG: &[&str] = &[
    "context_length",
    "context length",
    "context_size",
    "context size",
    "context_window",
    "context window",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "input too long",
    "maximum prompt length",
    "maximum model length",
    "max_model_len",
    "model token limit",
    "too many tokens",
    "too many input tokens",
    "input token count",
    "input tokens exceed",
    "reduce the length",
    "request_too_large",
    "string_above_max_length",
];
const KEY: &[&str] = &["invalid_api_key", "authentication_error", "api key not valid", "valid api key"];
const MODERATION: &[&str] = &["moderation", "flagged", "content_filter", "policy"];
const NO_TOOLS: &[&str] = &["--jinja", "--enable-auto-tool-choice", "does not support tools", "support tool use"];
const NO_MODEL: &[&str] = &["model_not_found", "not a valid model", "invalid model", "deploymentnotfound"];
const INVALID: &[&str] = &["invalid_request", "invalid_prompt"];

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into(), wait: None, should_retry: None }
    }

    pub fn passing(message: impl Into<String>) -> Self {
        Self::new(Cause::Passing, message)
    }

    /// A reply with an error status.
    pub fn from_response(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let payload = serde_json::from_str(body).unwrap_or_else(|_| Value::from(body));
        let mut failure = Self::read(Some(status), error_in(&payload).unwrap_or(&payload));
        failure.wait = retry_after(headers).or(failure.wait);
        failure.should_retry = header(headers, "x-should-retry").and_then(|text| text.parse().ok());
        failure
    }

    /// The error in a payload that came under a good status, if it holds one.
    pub fn in_payload(payload: &Value) -> Option<Self> {
        error_in(payload).map(|error| Self::read(None, error))
    }

    pub fn mentions(&self, words: &[&str]) -> bool {
        let message = self.message.to_lowercase();
        words.iter().any(|word| message.contains(word))
    }

    fn read(status: Option<u16>, error: &Value) -> Self {
        let said = [&error["message"], &error["metadata"]["raw"]].map(Value::as_str);
        let words = match (said, error) {
            ([None, None], Value::String(text)) => text.clone(),
            ([None, None], other) => other.to_string(),
            _ => said.into_iter().flatten().collect::<Vec<_>>().join(": "),
        };
        let numeric_code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        let code = status.or(numeric_code.and_then(|code| u16::try_from(code).ok()));
        let cause = classify(code, &error.to_string().to_lowercase());
        let message = match status {
            Some(status) if words.trim().is_empty() => format!("HTTP {status}"),
            Some(status) => format!("{} (HTTP {status})", words.trim()),
            None => words,
        };
        Self { wait: wait_in_words(&message), ..Self::new(cause, message) }
    }
}

fn error_in(payload: &Value) -> Option<&Value> {
    // Gemini wraps its errors in a list.
    let payload = payload.get(0).unwrap_or(payload);
    let nested = [&payload["error"], &payload["response"]["error"], &payload["choices"][0]["error"]];
    let is_error = payload["type"] == "error" || payload["object"] == "error";
    let says_something = |error: &&Value| error.is_object() || error.as_str().is_some_and(|text| !text.is_empty());
    nested.into_iter().find(says_something).or(is_error.then_some(payload))
}

/// Wording comes before status: llama.cpp answers a wrong set-up with 500, and OpenAI a spent quota with 429.
fn classify(status: Option<u16>, error: &str) -> Cause {
    let says = |words: &[&str]| words.iter().any(|word| error.contains(word));
    match status {
        _ if status == Some(402) || says(QUOTA) => Cause::Quota,
        // More than a whole minute's allowance, which no wait cures.
        _ if status == Some(413) || says(&["request too large"]) => Cause::TooLong,
        _ if status == Some(429) || says(RATE_LIMIT) => Cause::RateLimit,
        // Groq's word for a call that the model wrote badly, and may write well next time.
        _ if says(&["tool_use_failed"]) => Cause::Passing,
        _ if says(TOO_LONG) => Cause::TooLong,
        _ if says(NO_TOOLS) => Cause::NoTools,
        _ if says(NO_MODEL) => Cause::NotFound,
        _ if says(KEY) => Cause::Key,
        // A chat template's complaint, which llama.cpp passes on with 500.
        _ if says(&["roles must alternate"]) => Cause::Rejected,
        None | Some(403) if says(MODERATION) => Cause::Rejected,
        None if says(INVALID) => Cause::Rejected,
        Some(401 | 403 | 407) => Cause::Key,
        Some(404 | 405) => Cause::NotFound,
        None | Some(408 | 409 | 500..) => Cause::Passing,
        Some(_) => Cause::Rejected,
    }
}

/// How long a reply's headers ask the client to wait.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let milliseconds = header(headers, "retry-after-ms").and_then(|text| seconds(text.parse::<f64>().ok()? / 1e3));
    milliseconds.or_else(|| header(headers, "retry-after").and_then(seconds_or_date))
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

fn seconds(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok()
}

fn seconds_or_date(text: &str) -> Option<Duration> {
    match text.parse() {
        Ok(number) => seconds(number),
        Err(_) => {
            let date = jiff::fmt::rfc2822::parse(text).ok()?;
            date.timestamp().duration_since(jiff::Timestamp::now()).try_into().ok()
        }
    }
}

/// An error inside a stream has no headers, and says "try again in 2.512s".
fn wait_in_words(message: &str) -> Option<Duration> {
    static WAIT: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(?:again in|retry in|retry after) ((?:[0-9.]+ ?(?:ms|h|m|s))+)").ok());
    let wait: jiff::SignedDuration = WAIT.as_ref()?.captures(message)?[1].replace(' ', "").parse().ok()?;
    wait.try_into().ok()
}
