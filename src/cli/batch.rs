//! Batches at the terminal.

use std::path::Path;

use super::display::Format;
use super::{Exit, Invocation, run};
use crate::config::Settings;
use crate::error::{Error, Result};

pub async fn run(_args: run::Args, _settings: Settings) -> Result<Exit> {
    Err(Error::usage("not available yet"))
}

pub fn is_batch(_folder: &Path) -> bool {
    false
}

pub async fn resume(_folder: &Path, _format: Format, _invocation: &Invocation) -> Result<Exit> {
    Err(Error::usage("not available yet"))
}
