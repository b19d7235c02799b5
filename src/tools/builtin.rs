//! The built-in tools that a config calls for, beside the two that run code.

use std::sync::Arc;

use super::Tool;
use crate::config::Settings;
use crate::error::Result;

pub fn tools(_settings: &Settings) -> Result<Vec<Arc<dyn Tool>>> {
    Ok(Vec::new())
}
