//! The layout of a run folder, and reading one back.

use std::fs::{File, TryLockError};
use std::io::ErrorKind::{AlreadyExists, NotFound};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::lines::{parse_lines, whole_lines};
use super::{Identity, Metadata, RunResult, Transcript};
use crate::config::{Env, seal};
use crate::error::{Context, Error, Result};
use crate::event::Event;
use crate::util::{compact_now, write_json};
use crate::workspace::{OUTPUTS, Tree};

/// The version of the files in `run_artifacts`. Every earlier version must stay readable.
pub const FORMAT: u32 = 1;
/// At the top of a batch's folder, beside its runs.
pub const BATCH_SUMMARY: &str = "batch_summary.json";

const ARTIFACTS: &str = "run_artifacts";
pub(super) const METADATA: &str = "metadata.json";
pub(super) const RESULT: &str = "result.json";
const TRAJECTORY: &str = "trajectory.json";
pub(super) const EVENTS: &str = "events.jsonl";
pub(super) const JOURNAL: &str = "journal.jsonl";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunFolder(PathBuf);

impl RunFolder {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Makes a folder under `root` that no other run has.
    pub fn create_in(root: &Path, identity: &Identity) -> Result<Self> {
        let name = format!("run_{}_{}_{}", compact_now(), file_name(&identity.chat_id), file_name(&identity.query_id));
        let unwritable = || format!("cannot make a run folder in {}", root.display());
        let remedy =
            |error: Error| Error::setup(error.message).hint("set outputs.root to a folder that you can write to");
        std::fs::create_dir_all(root).with_context(unwritable).map_err(remedy)?;
        let mut path = root.join(&name);
        for number in 2.. {
            match std::fs::create_dir(&path) {
                Err(error) if error.kind() == AlreadyExists => path = root.join(format!("{name}_{number}")),
                made => {
                    made.with_context(unwritable).map_err(remedy)?;
                    break;
                }
            }
        }
        Self::create(path)
    }

    pub fn create(path: PathBuf) -> Result<Self> {
        let made = [ARTIFACTS, OUTPUTS].iter().try_for_each(|part| std::fs::create_dir_all(path.join(part)));
        made.with_context(|| format!("cannot make {}", path.display()))?;
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn outputs(&self) -> PathBuf {
        self.0.join(OUTPUTS)
    }

    pub fn artifact(&self, name: &str) -> PathBuf {
        self.0.join(ARTIFACTS).join(name)
    }

    pub fn trajectory(&self) -> PathBuf {
        self.artifact(TRAJECTORY)
    }

    /// Whether a run was started here.
    pub fn exists(&self) -> bool {
        self.artifact(METADATA).is_file()
    }

    /// Whether a process is at work on this run.
    pub fn is_live(&self) -> bool {
        File::open(&self.0).is_ok_and(|folder| matches!(folder.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn metadata(&self) -> Result<Metadata> {
        #[derive(Deserialize)]
        struct Versioned {
            format: Option<u32>,
        }

        let path = self.artifact(METADATA);
        let bytes = self.read_artifact(METADATA).map_err(|error| {
            Error::usage(format!("{} is not a run folder: {ARTIFACTS}/{METADATA}: {error}", self.0.display()))
                .hint("`faraday runs` lists the runs")
        })?;
        let damaged = || format!("{} is damaged", path.display());
        match serde_json::from_slice::<Versioned>(&bytes).with_context(damaged)?.format {
            Some(..=FORMAT) => serde_json::from_slice(&bytes).with_context(damaged),
            Some(_) => Err(Error::usage(format!("a newer Faraday wrote {}", self.0.display())).hint("upgrade Faraday")),
            None => Err(Error::usage(format!("{} has no journal: the original Faraday wrote it", self.0.display()))
                .hint("--previous-context can go on from it")),
        }
    }

    /// `None` while the run is unfinished. A file that a crash left half written counts as none.
    pub fn result(&self) -> Option<RunResult> {
        serde_json::from_slice(&self.read_artifact(RESULT).ok()?).ok()
    }

    pub fn transcript(&self) -> Result<Transcript> {
        self.read_lines(JOURNAL, Transcript::parse)
    }

    pub fn events(&self) -> Result<Vec<Event>> {
        self.read_lines(EVENTS, parse_lines)
    }

    /// The folder may be a stranger's, so links out of it are not followed, and only plain files are read.
    pub fn read_artifact(&self, name: &str) -> std::io::Result<Vec<u8>> {
        let tree = Tree::open(&self.0).map_err(|error| std::io::Error::new(NotFound, error.message))?;
        let mut bytes = Vec::new();
        tree.read(&Path::new(ARTIFACTS).join(name))?.read_to_end(&mut bytes).map(|_| bytes)
    }

    /// Whether this user's Faraday made the run and saw it end, and nobody has edited its settings or code since.
    pub fn is_own(&self, env: &Env) -> bool {
        self.result().and_then(|result| result.seal).is_some_and(|sealed| Some(sealed) == self.seal(env))
    }

    pub fn seal(&self, env: &Env) -> Option<String> {
        seal(&[self.read_artifact(METADATA).ok()?, self.read_artifact(JOURNAL).ok()?].join(&0), env)
    }

    pub fn write_metadata(&self, metadata: &Metadata) -> Result<()> {
        write_json(&self.artifact(METADATA), metadata)
    }

    /// Marks the run as ended, so it comes after everything else.
    pub fn write_result(&self, result: &RunResult) -> Result<()> {
        write_json(&self.artifact(RESULT), result)
    }

    /// Marks the run as under way again.
    pub fn remove_result(&self) -> Result<()> {
        match std::fs::remove_file(self.artifact(RESULT)) {
            Err(error) if error.kind() == NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot write in {}", self.0.display())),
        }
    }

    pub(super) fn read_lines<T>(&self, name: &str, parse: impl Fn(&[u8]) -> serde_json::Result<T>) -> Result<T> {
        let path = self.artifact(name);
        let lines = match self.read_artifact(name).map(whole_lines) {
            Err(error) if error.kind() == NotFound => Vec::new(),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        parse(&lines).with_context(|| format!("{} is damaged", path.display()))
    }
}

/// Claims a run or batch folder until the returned file is dropped, or the process ends.
pub async fn lock_folder(path: &Path) -> Result<File> {
    let folder = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    // A reader that asks whether the run is live holds the lock for an instant.
    for _ in 0..10 {
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) => tokio::time::sleep(std::time::Duration::from_millis(20)).await,
            // Some network file systems have no locks, and runs must work there too.
            Ok(()) | Err(TryLockError::Error(_)) => return Ok(folder),
        }
    }
    Err(Error::failed(format!("another process is running {}", path.display())).hint("wait for it to end, or stop it"))
}

/// An id is the user's text; in a path it must stay one short name.
fn file_name(id: &str) -> String {
    id.chars().take(80).map(|c| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '-' }).collect()
}
