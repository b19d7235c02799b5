//! A chat at the terminal.

use super::{Exit, run};
use crate::config::Settings;
use crate::error::{Error, Result};

pub async fn run(_args: run::Args, _settings: Settings) -> Result<Exit> {
    Err(Error::usage("not available yet"))
}
