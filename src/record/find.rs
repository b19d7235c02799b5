//! Finding runs.

use super::RunFolder;
use super::store::fetch;
use crate::config::Settings;
use crate::error::{Error, Result};

/// The run that the user means by a folder, an object store address, a query id or `last`.
pub async fn find_run(name: &str, settings: &Settings) -> Result<RunFolder> {
    let path = fetch(&name.parse().map_err(Error::usage)?, &settings.env).await?;
    Ok(RunFolder::at(settings.env.path(path)))
}
