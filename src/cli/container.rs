//! `runtime.backend: docker`.

use super::{Exit, run};
use crate::config::Settings;
use crate::error::Result;

pub async fn hand_over(_job: &run::Job, _args: &run::Args, _settings: &Settings) -> Result<Option<Exit>> {
    Ok(None)
}
