//! The models that Faraday can ask, behind one trait.

mod concessions;
mod endpoint;
mod failure;
mod history;
mod remote;
mod script;
mod transport;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;

use crate::config::{Env, Llm, Price, Provider};
use crate::conversation::{Message, Reply, ToolSpec, Usage};
use crate::error::{Error, Result};
use crate::event::Reporter;
pub use failure::retry_after;
pub use history::plain_name;

#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub system: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [ToolSpec],
    /// Forbids tool calls. The tools stay in the request, so that its prefix is still cached.
    pub answer_now: bool,
    /// The same for requests that start alike, so that the provider routes them to one cache.
    pub cache_key: &'a str,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ModelError {
    /// A shorter history may succeed. Holds the provider's own words.
    #[error("the conversation is too long for the model: {0}")]
    ContextTooLong(String),
    #[error(transparent)]
    Other(#[from] Error),
}

/// One model, shared by all the runs that use it.
#[async_trait]
pub trait Model: Send + Sync {
    /// The model's next turn. Text is reported as `Delta` events while it arrives, and each retry as a warning.
    ///
    /// Dropping the future cancels the request.
    async fn reply(&self, request: Request<'_>, reporter: &Reporter) -> Result<Reply, ModelError>;

    /// Whether replies will carry a cost, without which a budget in dollars cannot hold.
    fn knows_cost(&self) -> bool;
}

/// Checks the settings and finds the key, without touching the network.
pub fn connect(llm: &Llm, env: &Env) -> Result<Arc<dyn Model>> {
    match llm.provider {
        Provider::Script => Ok(Arc::new(script::Script::load(llm, env)?)),
        _ => Ok(Arc::new(remote::Remote::new(llm, env)?)),
    }
}

/// In US dollars. Anthropic and OpenAI charge a quarter more for the input that they report as written to a cache.
fn cost(price: &Price, usage: &Usage, cache_writes: u64) -> f64 {
    let fresh = usage.input_tokens.saturating_sub(usage.cached_tokens) as f64 + cache_writes as f64 / 4.0;
    let cached = usage.cached_tokens as f64 * price.cached_input.unwrap_or(price.input);
    (fresh * price.input + cached + usage.output_tokens as f64 * price.output) / 1e6
}
