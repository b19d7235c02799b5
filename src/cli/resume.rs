//! `faraday resume`.

use super::display::Format;
use super::run::{Watched, watch};
use super::{Exit, Invocation, batch};
use crate::config::Overrides;
use crate::error::Result;
use crate::record::RunFolder;
use crate::record::find::locate;
use crate::record::store::check_out;
use crate::run::{Chat, Query};

#[derive(clap::Args)]
pub struct Args {
    /// A run or batch folder, a query id, or `last`
    #[arg(value_name = "DIR")]
    target: String,
    #[command(flatten)]
    format: Format,
}

pub async fn run(Args { target, format }: Args, invocation: &Invocation) -> Result<Exit> {
    let env = &invocation.env;
    // A folder needs no config, and the one here may have nothing to do with it.
    let path = match env.path(&target) {
        folder if folder.is_dir() => folder,
        _ => check_out(&locate(&target, &invocation.settings(Overrides::default())?).await?, env).await?,
    };
    // A run of a batch is resumed with its batch, which has the snapshot and the summary.
    if let Some(batch) = path.ancestors().take(2).find(|folder| batch::is_batch(folder)) {
        return batch::resume(batch, format, invocation).await;
    }
    let folder = RunFolder::at(path);
    let metadata = folder.metadata()?;
    let settings = metadata.settings.recall(invocation.config_source(), env.clone())?;
    let verifier = metadata.verifier.clone().filter(|_| metadata.settings.is_own(env));
    let query = Query { folder: Some(folder.path().into()), verifier, ..Query::default() };
    let watched = Watched { query, identity: metadata.identity(), format, trajectory_path: None };
    watch(watched, settings, async |_, _| Ok(Chat::default())).await
}
