//! The record beside the replay. Whatever cannot be shown to be the same counts as different.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::redirect::A_COPY;
use crate::conversation::ToolResult;
use crate::error::Result;
use crate::record::RunFolder;
use crate::workspace::{Changes, Entry, Manifest, OUTPUTS, Tree};

pub struct Findings {
    /// Every output of the run or of the replay.
    pub files: BTreeMap<PathBuf, Outcome>,
    /// The other files that the run wrote, and that came out differently.
    pub workspace_files: Vec<PathBuf>,
    pub divergence: Option<Divergence>,
}

impl Findings {
    /// How many outputs the replay had to make.
    pub fn compared(&self) -> usize {
        self.files.values().filter(|outcome| **outcome != Outcome::Inherited).count()
    }

    pub fn mismatches(&self) -> usize {
        self.files.values().filter(|outcome| !matches!(outcome, Outcome::Same | Outcome::Inherited)).count()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Same,
    /// An earlier turn made it, and the replay started with it.
    Inherited,
    Different,
    /// The replay did not make it.
    Missing,
    /// The run folder does not have it.
    Extra,
}

/// A call whose output was not the recorded one, and the first line that shows it.
pub struct Divergence {
    pub step: String,
    pub recorded: String,
    pub replayed: String,
}

impl Divergence {
    pub(super) fn between(step: &str, recorded: &ToolResult, replayed: &ToolResult) -> Option<Self> {
        // An object's address in Python, and the folders of a sandbox on the host.
        static CHANCE: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(&format!(r" at 0x[0-9a-f]+(>)|/\S*/faraday-[0-9a-f]{{16}}(/)|{A_COPY}")).ok());
        let lines = |result: &ToolResult| -> Vec<String> {
            let text = CHANCE.iter().fold(result.text.clone(), |text, found| found.replace_all(&text, "$1$2").into());
            let ending = if result.is_error { "(the call failed)" } else { "(the end of the output)" };
            text.lines().chain([ending]).map(str::to_owned).collect()
        };
        let (recorded, replayed) = std::iter::zip(lines(recorded), lines(replayed)).find(|(then, now)| then != now)?;
        Some(Self { step: step.into(), recorded, replayed })
    }
}

/// `written` is given if the replay started with an earlier turn's outputs.
pub(super) fn outputs(
    run: &RunFolder,
    replay: &Path,
    written: Option<&HashSet<PathBuf>>,
) -> Result<BTreeMap<PathBuf, Outcome>> {
    let (recorded, replayed) = (Tree::open(run.path())?, Tree::open(replay)?);
    let found = [&recorded, &replayed].into_iter().flat_map(|tree| tree.walk(Path::new(OUTPUTS)));
    let mut paths: BTreeSet<_> = found.filter(|entry| !entry.is_folder()).map(|entry| entry.path).collect();
    // A file that was deleted from the run folder is still owed.
    let known: HashSet<_> = paths.iter().map(|path| path.to_string_lossy().into_owned()).collect();
    let listed = run.result().into_iter().flat_map(|result| result.outputs);
    paths.extend(listed.filter(|path| !known.contains(path)).map(PathBuf::from));

    let hash = |tree: &Tree, file: &Entry| {
        blake3::Hasher::new().update_reader(tree.read(&file.path).ok()?).ok().map(|hasher| hasher.finalize())
    };
    let is_same = |then: &Entry, now: &Entry| {
        then.kind == now.kind
            && (!then.is_file() || hash(&recorded, then).is_some_and(|it| Some(it) == hash(&replayed, now)))
    };
    let judge = |path: &PathBuf| match (recorded.entry(path), replayed.entry(path)) {
        (_, None) => Outcome::Missing,
        (None, _) => Outcome::Extra,
        (Some(then), Some(now)) if !is_same(&then, &now) => Outcome::Different,
        _ if written.is_some_and(|written| !written.contains(path)) => Outcome::Inherited,
        _ => Outcome::Same,
    };
    Ok(paths.iter().map(|path| (path.clone(), judge(path))).collect())
}

/// `source` is what the replay's changes are relative to. A `bind` run has no hashes, so it has nothing to compare.
pub(super) fn workspace_files(run: &RunFolder, replay: &Path, source: &Manifest) -> Result<Vec<PathBuf>> {
    let replayed = Changes::read(replay)?.list;
    let now = |path: &Path| match replayed.binary_search_by(|change| change.path().cmp(path)) {
        Ok(index) => replayed[index].after.as_ref(),
        Err(_) => source.get(path),
    };
    let written = Changes::read(run.path())?.list.into_iter().filter_map(|change| change.after);
    let differing = written.filter(|item| item.hash.is_some() && item.hash != now(&item.path).and_then(|now| now.hash));
    Ok(differing.map(|item| item.entry.path).collect())
}
