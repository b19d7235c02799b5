//! `faraday diff` and `apply`.

use super::{Exit, Invocation};
use crate::error::{Error, Result};

#[derive(clap::Args)]
pub struct DiffArgs {}

pub async fn diff(_args: DiffArgs, _invocation: &Invocation) -> Result<Exit> {
    Err(Error::usage("not available yet"))
}

#[derive(clap::Args)]
pub struct ApplyArgs {}

pub async fn apply(_args: ApplyArgs, _invocation: &Invocation) -> Result<Exit> {
    Err(Error::usage("not available yet"))
}
