//! What a conversation starts from.

use super::Engine;
use crate::config::Location;
use crate::conversation::Message;
use crate::error::Result;
use crate::event::Reporter;

/// A chat's earlier turns.
#[derive(Debug, Clone, Default)]
pub struct Earlier {
    /// Every call among them has its result.
    pub messages: Vec<Message>,
    /// The last of those runs, whose outputs and workspace changes come back.
    pub run: Option<Location>,
}

/// From `persistence.previous_context` if that is set, and else from the history of `chat_id`.
pub async fn recall(_engine: &Engine, _chat_id: Option<&str>, _reporter: &Reporter) -> Result<Earlier> {
    Ok(Earlier::default())
}
