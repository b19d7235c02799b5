//! `faraday run --server`.

use super::{Exit, run};
use crate::config::Settings;
use crate::error::{Error, Result};

#[derive(Debug, Clone, clap::Args)]
#[group(id = "RemoteArgs")]
pub struct Args {
    /// Run on a Faraday service, with the token in FARADAY_TOKEN
    #[arg(long, value_name = "URL", help_heading = "Cluster")]
    pub server: Option<String>,
}

pub async fn run(_job: run::Job, _args: run::Args, _settings: Settings) -> Result<Exit> {
    Err(Error::usage("not available yet"))
}
