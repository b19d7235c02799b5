//! Uploaded folders, each named by the hash of its archive, so that the same files go up only once.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use axum::body::Body;

use super::archive;
use crate::error::{Context, Error, Result};
use crate::util::{blocking, free_bytes};
use crate::workspace::{Entry, IGNORE_FILE, Kind, Tree, remove_tree};

/// From its last use.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

pub struct Uploads {
    root: PathBuf,
    limit: u64,
}

impl Uploads {
    pub fn open(root: PathBuf, limit: u64) -> Result<Self> {
        fs::create_dir_all(&root).with_context(|| format!("cannot make {}", root.display()))?;
        Ok(Self { root, limit })
    }

    /// The folder of an upload. This counts as a use.
    pub fn find(&self, id: &str) -> Result<PathBuf> {
        let folder = blake3::Hash::from_hex(id).ok().map(|hash| self.root.join(hash.to_string()));
        let touch = |folder: &PathBuf| File::open(folder).and_then(|folder| folder.set_modified(SystemTime::now()));
        folder.filter(|folder| touch(folder).is_ok()).ok_or_else(|| {
            Error::usage(format!("there is no upload {id}")).hint("upload it again: one that is unused for a day goes")
        })
    }

    /// The most bytes that an upload may have now.
    pub fn limit(&self) -> u64 {
        // A run copies its workspace once more, and its record needs room too.
        (free_bytes(&self.root) / 3).min(self.limit)
    }

    /// Returns the upload's id.
    pub async fn receive(&self, body: Body) -> Result<String> {
        // Of a workspace's links, only this one would be followed here, to a file of the controller's.
        let is_wanted = |entry: &Entry| entry.is_file() || !entry.path.ends_with(IGNORE_FILE);
        let draft = tempfile::tempdir_in(&self.root).context("cannot store the upload")?;
        let hash = archive::receive(body.into_data_stream(), draft.path(), self.limit(), is_wanted).await;

        let root = self.root.clone();
        blocking(move || {
            let id = hash?.to_string();
            match fs::rename(draft.path(), root.join(&id)) {
                Err(_) if root.join(&id).is_dir() => Ok(id),
                moved => moved.map(|()| id).context("cannot store the upload"),
            }
        })
        .await
    }

    /// Removes what has long been unused, and is not `needed`. It blocks.
    pub fn sweep(&self, needed: &HashSet<String>) {
        for upload in self.root.read_dir().into_iter().flatten().flatten() {
            let idle = upload.metadata().and_then(|facts| facts.modified()).ok().and_then(|time| time.elapsed().ok());
            if idle.is_some_and(|idle| idle > KEPT_FOR) && !needed.contains(&*upload.file_name().to_string_lossy()) {
                // Half of an upload must never be found under its name.
                let doomed = upload.path().with_extension("old");
                let _ = fs::rename(upload.path(), &doomed);
                remove_tree(&doomed);
            }
        }
    }
}

/// The links among a verifier's files are followed here, so each must lead to a file of the same upload. It blocks.
pub fn check_links(upload: &Path) -> Result<()> {
    let tree = Tree::open(upload)?;
    let is_astray = |entry: &Entry| matches!(entry.kind, Kind::Link { .. }) && tree.read(&entry.path).is_err();
    tree.walk(".".as_ref()).into_iter().find(is_astray).map_or(Ok(()), |link| {
        Err(Error::usage(format!("the verifier's {:?} is a link that leads to none of its files", link.path))
            .hint("put a copy in its place"))
    })
}
