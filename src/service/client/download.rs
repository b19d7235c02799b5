//! Bringing a run folder down. It is as untrusted as one from a stranger.

use std::path::{Path, PathBuf};

use futures::StreamExt;
use reqwest::Method;

use super::Server;
use super::connection::{Found, SILENCE};
use crate::config::Location;
use crate::error::{Context, Error, Result};
use crate::event::Reporter;
use crate::record::{Identity, RunFolder};
use crate::run::Finished;
use crate::service::archive;
use crate::util::blocking;
use crate::workspace::{CHANGED_FILES, Changes, Entry, Kind, OUTPUTS, Origin};

/// Room for the most outputs and changes that a run can have.
const LARGEST_RUN: u64 = 160 * bytesize::GIB;

/// Where a run goes.
#[derive(Clone)]
pub(super) struct Destination {
    pub root: PathBuf,
    /// By default the folder is named like that of a local run.
    pub name: Option<String>,
    pub origin: Option<Origin>,
}

impl Server {
    /// `None` if the query has left no finished run. The folder appears whole or not at all.
    pub(super) async fn download(&self, name: &str, to: Destination, notices: &Reporter) -> Result<Option<Finished>> {
        let unwritable = || format!("cannot write in {}", to.root.display());
        std::fs::create_dir_all(&to.root).with_context(unwritable)?;
        let fetch = || async {
            let request = self.request(Method::GET, &["queries", name, "archive"]).await?;
            let Found::Yes(response) = self.send(request).await? else { return Ok(None) };
            let draft = tempfile::Builder::new().prefix(".download").tempdir_in(&to.root).with_context(unwritable)?;
            let pieces = futures::stream::unfold(response.bytes_stream(), async |mut body| {
                let piece =
                    tokio::time::timeout(SILENCE, body.next()).await.map_err(std::io::Error::from).transpose()?;
                Some((piece.and_then(|piece| piece.map_err(std::io::Error::other)), body))
            });
            archive::receive(pieces, draft.path(), LARGEST_RUN, belongs_in_a_run).await?;
            Ok(Some(draft))
        };
        let Some(draft) = self.patiently(notices, fetch).await? else { return Ok(None) };
        blocking(move || settle(draft.path(), to)).await
    }
}

/// Faraday reads and writes the record by its paths, so no link may be part of it, nor lead out of a run's files.
fn belongs_in_a_run(entry: &Entry) -> bool {
    let within = |folder| entry.path.strip_prefix(folder).ok().filter(|path| path.file_name().is_some());
    let in_workspace = within(CHANGED_FILES).or(within(OUTPUTS).map(|_| &*entry.path));
    match (&entry.kind, in_workspace) {
        (Kind::Link { .. }, Some(path)) => !Entry { path: path.into(), ..entry.clone() }.leads_out(),
        (Kind::Link { .. }, None) => false,
        _ => [OUTPUTS, CHANGED_FILES, "run_artifacts"].iter().any(|folder| entry.path.starts_with(folder)),
    }
}

/// Gives the run its place, and makes it speak of this machine's folders, so that `diff`, `apply` and `replay` work.
fn settle(draft: &Path, Destination { root, name, origin }: Destination) -> Result<Option<Finished>> {
    let received = RunFolder::create(draft.into())?;
    let Some(mut result) = received.result() else { return Ok(None) };
    let mut metadata =
        received.metadata().map_err(|error| Error::failed(format!("the service's run is damaged: {error}")))?;
    // Sealed settings would be put into force by `resume`.
    metadata.settings.seal = None;
    if let Some(outputs) = metadata.settings.config.pointer_mut("/outputs/root") {
        *outputs = root.to_string_lossy().into();
    }
    if let Some(origin) = origin {
        Changes::relocate(draft, &origin.source)?;
        (metadata.workspace_source_root, metadata.added_files) = (origin.source.clone(), origin.added_files.clone());
        metadata.workspace = origin;
    }
    let folder = place(&root, name, &metadata.identity())?;
    result.trajectory_path = result.trajectory_path.map(|_| folder.trajectory().display().to_string());
    received.write_metadata(&metadata)?;
    received.write_result(&result)?;
    std::fs::remove_dir_all(folder.path())
        .and_then(|()| std::fs::rename(draft, folder.path()))
        .with_context(|| format!("cannot write {}", folder.path().display()))?;
    Ok(Some(Finished { location: Location::Folder(folder.path().into()), folder, result, upload_error: None }))
}

/// A new, empty run folder.
fn place(root: &Path, name: Option<String>, identity: &Identity) -> Result<RunFolder> {
    name.map_or_else(|| RunFolder::create_in(root, identity), |name| RunFolder::create(root.join(name)))
}
