//! Sandboxes as pods.

use std::sync::Arc;

use super::Launcher;
use crate::config::Settings;
use crate::error::{Check, Error, Result};
use crate::event::Reporter;

pub async fn connect(_settings: &Settings, _reporter: &Reporter) -> Result<Arc<dyn Launcher>> {
    Err(Error::setup("this build has no Kubernetes backend"))
}

pub async fn clean(_settings: &Settings) -> Result<Vec<String>> {
    Ok(Vec::new())
}

pub async fn doctor(_settings: &Settings) -> Vec<Check> {
    Vec::new()
}
