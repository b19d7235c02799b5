//! `faraday serve`.

use super::{Exit, Invocation};
use crate::error::{Error, Result};

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_args: Args, _invocation: &Invocation) -> Result<Exit> {
    Err(Error::usage("not available yet"))
}
