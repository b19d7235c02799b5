//! The one error type: what failed, what to do about it, and whether trying again can help.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// The remedy, as an instruction to the user.
    pub hint: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The command, the config or an input file is wrong.
    Usage,
    /// Every run would meet it: a refused key, a spent quota, a missing image, a stopped engine.
    Setup,
    /// The infrastructure failed, and another attempt may succeed.
    Transient,
    /// This run failed, and would again.
    Failed,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: None }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn setup(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Setup, message)
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// The message and its hint, for places that hold a single text.
    pub fn with_remedy(&self) -> String {
        match &self.hint {
            Some(hint) => format!("{}\nhint: {hint}", self.message),
            None => self.message.clone(),
        }
    }
}

/// An error and its causes on one line, leaving out the causes that a message already quotes.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(error.source(), |cause| cause.source()).fold(error.to_string(), |text, cause| {
        let cause = cause.to_string();
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

/// Says what was being done when an error occurred. One of ours keeps its kind and hint; any other is `Failed`.
pub trait Context<T>: Sized {
    fn with_context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T>;

    fn context(self, what: impl Display) -> Result<T> {
        self.with_context(|| what)
    }
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn with_context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| {
            let cause: &(dyn std::error::Error + 'static) = &cause;
            let message = format!("{}: {}", what(), describe(cause));
            match cause.downcast_ref::<Error>() {
                Some(ours) => Error { message, ..ours.clone() },
                None => Error::failed(message),
            }
        })
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    // Jaro's measure sees little likeness between short words that are one slip apart.
    let score = |other| if strsim::osa_distance(&word, other) <= 1 { 1.0 } else { strsim::jaro(&word, other) };
    let scored = candidates.into_iter().map(|candidate| (score(candidate), candidate));
    scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

/// One line of `faraday doctor`: what was looked at, and what was found or what is wrong.
#[derive(Debug, Clone)]
pub struct Check {
    pub subject: String,
    pub finding: Result<String>,
}

impl Check {
    pub fn new(subject: impl Into<String>, finding: Result<String>) -> Self {
        Self { subject: subject.into(), finding }
    }
}
