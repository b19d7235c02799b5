//! Telling the user how to take a run further.

use std::borrow::Cow;
use std::path::Path;

use crate::agent::Limit;
use crate::config::{Config, Env};

pub fn resume_command(folder: &Path, env: &Env) -> String {
    format!("faraday resume {}", shell_word(&env.show(folder)))
}

/// A run that stopped at a budget has had its say, so `resume` only prints it. This is in exports too, so it has no path.
pub(super) fn after_budget(limit: Limit, chat_id: &str, config: &Config) -> String {
    let way = match config.persistence.db_messages {
        true => format!("--chat-id {}", shell_word(chat_id)),
        false => "--previous-context with this run's folder".into(),
    };
    format!("to go on, ask a follow-up ({way}); it gets a new budget, which {} sets", limit.setting())
}

/// One word of a command that the user may paste into a shell.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=@".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")).into() }
}
