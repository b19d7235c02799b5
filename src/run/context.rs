//! What a conversation starts from.

use super::Engine;
use crate::config::{Env, Location};
use crate::conversation::Message;
use crate::error::Result;
use crate::event::Reporter;
pub use crate::record::import::Earlier;
use crate::record::import::read;
use crate::record::store::fetch;
use crate::util::{blocking, count};

/// The stored turns of `chat_id`, and then whatever `persistence.previous_context` adds. Every call has its result.
pub async fn recall(engine: &Engine, chat_id: Option<&str>, reporter: &Reporter) -> Result<Earlier> {
    let stored = match engine.history.as_ref().zip(chat_id) {
        Some((history, chat_id)) => history.restore(chat_id).await?,
        None => Earlier::default(),
    };
    let imported = match &engine.settings.config.persistence.previous_context {
        Some(location) => import(location, engine.settings.env.clone()).await?,
        None => Earlier::default(),
    };
    let earlier = stored.followed_by(imported);
    let turns = earlier.messages.iter().filter(|message| matches!(message, Message::User { .. })).count();
    if turns > 0 {
        reporter.update(format!("Going on from {}.", count(turns, "earlier turn")));
    }
    Ok(earlier)
}

async fn import(location: &Location, env: Env) -> Result<Earlier> {
    let path = fetch(location, &env).await?;
    blocking(move || read(&path, &env)).await
}
