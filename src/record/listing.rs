//! The runs under a folder, read from their two small files so that ten thousand are listed at once.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};

use super::folder::{METADATA, RESULT};
use super::store::{fetch_only, staged};
use super::{RunFolder, Status, Verdict};
use crate::config::{Env, Location};
use crate::conversation::Usage;
use crate::error::Result;
use crate::util::blocking;
use crate::workspace::Tree;

const LARGEST_SUMMARY: u64 = 256 * bytesize::MIB;

/// Where a run stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Ended(Status),
    Running,
    /// Its process died, and `resume` can go on with it.
    Unfinished,
    Damaged,
}

impl State {
    /// `status` is that of the folder's result, if it has one.
    pub fn of(folder: &RunFolder, status: Option<Status>) -> Self {
        match status {
            Some(status) => Self::Ended(status),
            None if folder.is_live() => Self::Running,
            // It may have ended since `status` was read.
            None => folder.result().map_or(Self::Unfinished, |result| Self::Ended(result.status)),
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ended(status) => status.as_str(),
            Self::Running => "running",
            Self::Unfinished => "unfinished",
            Self::Damaged => "damaged",
        }
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// One line of `faraday runs`.
#[derive(Debug, Clone, Serialize)]
pub struct Listed {
    pub query_id: String,
    pub chat_id: String,
    pub query: String,
    pub name: Option<String>,
    pub model: String,
    pub status: State,
    pub solution: Option<String>,
    pub passed: Option<bool>,
    pub started_at: Option<Timestamp>,
    pub duration_seconds: Option<f64>,
    pub usage: Option<Usage>,
    /// The name of the batch's folder.
    pub batch: Option<String>,
    pub run_name: Option<String>,
    #[serde(rename = "run_dir")]
    pub location: Location,
    /// Its path below the folder that was listed.
    #[serde(skip)]
    pub place: String,
}

impl Listed {
    pub fn newest_first(&self, other: &Self) -> Ordering {
        (other.started_at, &other.place).cmp(&(self.started_at, &self.place))
    }
}

/// The part of `metadata.json` that every version has, the original Faraday included.
#[derive(Default, Deserialize)]
struct Asked {
    query_id: String,
    chat_id: String,
    query: String,
    name: Option<String>,
    model: String,
    run_name: Option<String>,
    started_at: Option<Timestamp>,
}

/// The same, of `result.json`.
#[derive(Deserialize)]
struct Ended {
    status: Status,
    solution: Option<String>,
    duration_seconds: Option<f64>,
    usage: Option<Usage>,
    verdict: Option<Verdict>,
}

/// The runs in `root` and in its batches, newest first. If `root` is itself a run, that one.
pub async fn list_runs(root: &Location, env: &Env) -> Result<Vec<Listed>> {
    let (root, folders) = (root.clone(), fetch_summaries(root, env).await?);
    blocking(move || {
        let mut runs: Vec<Listed> = Vec::new();
        for folder in folders {
            let mut found = Shelf { root: &root, tree: Tree::open(&folder)? }.runs_at("", 2);
            let known: HashSet<_> = runs.iter().map(|run| &run.place).collect();
            found.retain(|run| !known.contains(&run.place));
            runs.append(&mut found);
        }
        runs.par_sort_by(Listed::newest_first);
        Ok(runs)
    })
    .await
}

/// Local folders with enough of `location` to list its runs and show its batches. What is yet to be uploaded
/// comes first, since it is newer.
pub async fn fetch_summaries(location: &Location, env: &Env) -> Result<Vec<PathBuf>> {
    let is_summary = |key: &str| [METADATA, RESULT, super::BATCH_SUMMARY].iter().any(|name| key.ends_with(name));
    let mut folders = vec![fetch_only(location, env, is_summary).await?];
    if let Location::Bucket(address) = location {
        folders.insert(0, staged(address, env)?);
    }
    folders.retain(|folder| folder.exists());
    Ok(folders)
}

/// Where a folder below `root` is.
pub fn location_below(root: &Location, place: &str) -> Location {
    let names = place.split('/').filter(|name| !name.is_empty());
    let mut location = root.clone();
    match &mut location {
        Location::Folder(path) => path.extend(names),
        Location::Bucket(url) => {
            if let Ok(mut path) = url.path_segments_mut() {
                path.pop_if_empty().extend(names);
            }
        }
    }
    location
}

struct Shelf<'a> {
    root: &'a Location,
    /// What `root` holds, on this machine. It may be a stranger's, so no link leads out of it.
    tree: Tree,
}

impl Shelf<'_> {
    fn runs_at(&self, place: &str, depth: u8) -> Vec<Listed> {
        match self.read(place, METADATA) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => {}
            asked => return vec![self.describe(place, asked.ok())],
        }
        let children = if depth == 0 { Vec::new() } else { subfolders(&self.tree.path.join(place)) };
        let below = |name: &String| if place.is_empty() { name.clone() } else { format!("{place}/{name}") };
        children.par_iter().flat_map_iter(|name| self.runs_at(&below(name), depth - 1)).collect()
    }

    fn read<T: DeserializeOwned>(&self, place: &str, artifact: &str) -> io::Result<T> {
        let file = self.tree.read(RunFolder::at(place).artifact(artifact).as_path())?;
        // Room for most such files, which saves asking for their size.
        let mut text = String::with_capacity(8192);
        file.take(LARGEST_SUMMARY).read_to_string(&mut text)?;
        Ok(serde_json::from_str(&text)?)
    }

    fn describe(&self, place: &str, asked: Option<Asked>) -> Listed {
        let (folder, ended) = (&RunFolder::at(self.tree.path.join(place)), self.read::<Ended>(place, RESULT).ok());
        let status = match asked {
            Some(_) => State::of(folder, ended.as_ref().map(|ended| ended.status)),
            None => State::Damaged,
        };
        let Asked { query_id, chat_id, query, name, model, run_name, started_at } = asked.unwrap_or_default();
        let changed_at = || Timestamp::try_from(folder.path().metadata().ok()?.modified().ok()?).ok();
        Listed {
            query_id,
            chat_id,
            query,
            name,
            model,
            status,
            solution: ended.as_ref().and_then(|ended| ended.solution.clone()),
            passed: ended.as_ref().and_then(|ended| Some(ended.verdict.as_ref()?.passed)),
            started_at: started_at.or_else(changed_at),
            duration_seconds: ended.as_ref().and_then(|ended| ended.duration_seconds),
            usage: ended.and_then(|ended| ended.usage),
            batch: place.split_once('/').filter(|_| run_name.is_some()).map(|(batch, _)| batch.into()),
            run_name,
            location: location_below(self.root, place),
            place: place.into(),
        }
    }
}

fn subfolders(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| !name.starts_with('.')).collect()
}
