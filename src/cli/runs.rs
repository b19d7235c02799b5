//! `faraday runs` and `show`.

use super::{Exit, Invocation};
use crate::error::{Error, Result};

#[derive(clap::Args)]
pub struct ListArgs {}

pub async fn list(_args: ListArgs, _invocation: &Invocation) -> Result<Exit> {
    Err(Error::usage("not available yet"))
}

#[derive(clap::Args)]
pub struct ShowArgs {}

pub async fn show(_args: ShowArgs, _invocation: &Invocation) -> Result<Exit> {
    Err(Error::usage("not available yet"))
}
