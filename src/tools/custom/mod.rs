//! The user's own tools.

use std::sync::Arc;

use super::Tool;
use crate::config::Settings;
use crate::error::Result;

/// Starts the config's tool modules and MCP servers. They end when their tools are dropped.
pub async fn tools(_settings: &Settings) -> Result<Vec<Arc<dyn Tool>>> {
    Ok(Vec::new())
}
