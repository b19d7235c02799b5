//! `faraday resume`.

use super::display::Format;
use super::run::{Watched, watch};
use super::{Exit, Invocation, batch};
use crate::config::Overrides;
use crate::error::Result;
use crate::record::RunFolder;
use crate::record::find::find_run;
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
    let path = invocation.env.path(&target);
    if batch::is_batch(&path) {
        return batch::resume(&path, format, invocation).await;
    }
    let folder = match path.is_dir() {
        true => RunFolder::at(path),
        false => find_run(&target, &invocation.settings(Overrides::default())?).await?,
    };
    let metadata = folder.metadata()?;
    let settings = metadata.settings.recall(invocation.config_source(), invocation.env.clone())?;
    let query = Query { folder: Some(folder.path().into()), ..Query::default() };
    let watched = Watched { query, identity: metadata.identity(), format, trajectory_path: None };
    watch(watched, settings, async |_, _| Ok(Chat::default())).await
}
