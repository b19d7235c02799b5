//! Writing a run's changes to the source: all of them or none.
//!
//! Everything new is first made in a staging folder inside the source. What is left to do is a list of renames,
//! which can be undone. Wherever a kill cuts it short, applying again does the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::changes::{Change, Changes, notable};
use super::entry::{Digest, Entry, Item, Kind, nanoseconds, parents, same, shown};
use super::exclusions::{IGNORE_FILE, is_credential};
use super::manifest::Manifest;
use super::tree::Tree;
use crate::config::RUNTIME_DIR;
use crate::error::{Context, Error, Result, describe};
use crate::util::name_some;

/// Programs on this machine obey these without being asked, so a sandbox must not get to write them.
const OBEYED: &[&str] = &[".git", ".hg", ".faraday", RUNTIME_DIR, IGNORE_FILE, "faraday.yaml", "faraday.yml"];

#[derive(Debug, Default)]
pub struct Applied {
    pub written: Vec<Change>,
    /// Changes that `apply` never makes, each with the reason.
    pub withheld: Vec<(Change, &'static str)>,
}

/// What the earlier turns of a chat left at each path. The user may have applied any of them.
#[derive(Default)]
pub struct EarlierTurns(BTreeMap<PathBuf, Vec<Option<Item>>>);

impl EarlierTurns {
    pub fn add(&mut self, turn: Changes) {
        for change in turn.list {
            if !self.left(change.path(), change.after.as_ref()) {
                self.0.entry(change.path().into()).or_default().push(change.after);
            }
        }
    }

    fn left(&self, path: &Path, state: Option<&Item>) -> bool {
        self.0.get(path).into_iter().flatten().any(|left| same(left.as_ref(), state))
    }
}

struct Rename {
    from: PathBuf,
    to: PathBuf,
    /// Where the file or link that this replaces is kept.
    spare: Option<PathBuf>,
}

impl Rename {
    fn make(&self, tree: &Tree) -> io::Result<()> {
        tree.dir.rename(&self.from, &tree.dir, &self.to)
    }

    fn undo(&self, tree: &Tree) -> io::Result<()> {
        match &self.spare {
            Some(spare) => tree.dir.rename(spare, &tree.dir, &self.to),
            None => tree.dir.rename(&self.to, &tree.dir, &self.from),
        }
    }
}

impl Changes {
    /// Fails, with nothing written, if the user has changed `target` since at any path that the run changed.
    pub fn apply(&self, target: &Path, earlier: &EarlierTurns) -> Result<Applied> {
        let tree = Tree::open(target)?;
        let (mut applied, mut due, mut conflicts) = (Applied::default(), Vec::new(), Vec::new());
        // What is about to give way, and so stands in the way of nothing.
        let mut leaving = BTreeSet::new();
        let stranded = self.stranded();
        for change in &self.list {
            let is_stranded = stranded.contains(change.path());
            let reason = is_stranded.then_some("the run moved it, and its new place is not applied");
            if let Some(reason) = self.reason_to_withhold(change).or(reason) {
                applied.withheld.extend((!change.is_only_a_folder()).then(|| (change.clone(), reason)));
                continue;
            }
            let path = change.path();
            let obstacle = tree.missing_parents(path).next();
            let now = if obstacle.is_some() { None } else { state(&tree, path)? };
            let is_blocked = obstacle.is_some_and(|parent| tree.entry(parent).is_some() && !leaving.contains(parent));
            if same(now.as_ref(), change.after.as_ref()) {
                continue;
            }
            let is_half_done = now.is_none() && change.after.is_some() && takes_two_renames(change);
            let is_expected = same(now.as_ref(), change.before.as_ref()) || earlier.left(path, now.as_ref());
            if is_blocked || !(is_expected || is_half_done) {
                conflicts.push(shown(path));
                continue;
            }
            leaving.extend(now.is_some().then_some(path));
            due.push(Change { before: now, after: change.after.clone() });
        }
        // A folder that holds files which the run never saw stays, and cannot give way to a file.
        due.retain(|change| {
            let stays = change.before.iter().any(|now| now.is_folder())
                && tree.walk(change.path()).iter().any(|entry| !leaving.contains(entry.path.as_path()));
            conflicts.extend((stays && change.after.is_some()).then(|| shown(change.path())));
            !stays
        });
        if !conflicts.is_empty() {
            let names = name_some(&conflicts, 20);
            return Err(Error::failed(format!("nothing was written, since these have changed since the run: {names}"))
                .hint("`faraday diff` shows the run's version, which is in the run folder's workspace_changes/"));
        }
        let undone = self.undone(&tree, earlier)?.into_iter();
        applied.withheld.extend(undone.map(|change| (change, "it undoes what you applied from an earlier turn")));
        if !due.is_empty() {
            self.write(&tree, &due)?;
        }
        Ok(Applied { written: notable(due.iter()), ..applied })
    }

    /// Files that the run has put back as they were, so that it lists no change, while `tree` has an earlier turn's.
    fn undone(&self, tree: &Tree, earlier: &EarlierTurns) -> Result<Vec<Change>> {
        let is_listed = |path: &Path| self.list.binary_search_by(|change| change.path().cmp(path)).is_ok();
        let paths: Vec<_> = earlier.0.keys().filter(|path| !is_listed(path)).collect();
        let manifest = if paths.is_empty() { None } else { Manifest::read(&self.run_dir)? };
        let (Some(manifest), mut undone) = (manifest, Vec::new()) else { return Ok(Vec::new()) };
        for path in paths {
            let change = Change { before: state(tree, path)?, after: manifest.get(path).cloned() };
            let (now, meant) = (change.before.as_ref(), change.after.as_ref());
            if !same(now, meant) && earlier.left(path, now) && !change.is_only_a_folder() {
                undone.push(change);
            }
        }
        Ok(undone)
    }

    /// The old paths of files and links that were moved to where they are withheld. Removing them would lose them.
    fn stranded(&self) -> BTreeSet<&Path> {
        fn likeness(item: &Item) -> Option<(u64, Option<&Path>)> {
            match &item.kind {
                Kind::Link { target } => Some((0, Some(target))),
                _ => (item.size() > 0).then_some((item.size(), None)),
            }
        }
        let mut withheld = BTreeMap::<_, Vec<_>>::new();
        let refused = self.list.iter().filter(|change| self.reason_to_withhold(change).is_some());
        for (key, item) in refused.flat_map(|change| &change.after).filter_map(|item| Some((likeness(item)?, item))) {
            withheld.entry(key).or_default().push(item);
        }
        let removed = self.list.iter().filter(|change| change.after.is_none()).flat_map(|change| &change.before);
        let alike = |old| likeness(old).and_then(|key| withheld.get(&key)).into_iter().flatten();
        removed.filter(|old| alike(old).any(|new| new.same_as(old))).map(|old| old.path.as_path()).collect()
    }

    fn reason_to_withhold(&self, change: &Change) -> Option<&'static str> {
        let path = change.path();
        let lowercase = PathBuf::from(path.to_string_lossy().to_lowercase());
        let is_secret = is_credential(&lowercase, change.is_only_a_folder())
            || parents(&lowercase).any(|folder| is_credential(folder, true));
        if is_secret || lowercase.iter().any(|name| OBEYED.iter().any(|obeyed| name == *obeyed)) {
            Some("programs on this machine would obey it")
        } else if self.added.iter().any(|name| path.starts_with(name)) {
            Some("it was added with --file, and is no part of the source")
        } else if change.after.as_ref().is_some_and(|item| item.leads_out()) {
            Some("it is a link that leads out of the workspace")
        } else {
            None
        }
    }

    fn write(&self, tree: &Tree, due: &[Change]) -> Result<()> {
        let staging = PathBuf::from(format!(".faraday-apply-{}", uuid::Uuid::new_v4().simple()));
        tree.create_folder(&staging).map_err(|error| not_written(&tree.path, &error))?;
        let renames = self.stage(tree, &staging, due).inspect_err(|_| drop(tree.remove(&staging)))?;
        let failure = renames.iter().enumerate().find_map(|(done, rename)| Some((done, rename.make(tree).err()?)));
        if let Some((done, _)) = &failure {
            let undone = renames[..*done].iter().rev().try_for_each(|rename| rename.undo(tree));
            undone.with_context(|| {
                format!("cannot undo a part: the originals are in {}", tree.path.join(&staging).display())
            })?;
        }
        let _ = tree.remove(&staging);
        failure.map_or(Ok(()), |(done, error)| {
            let Rename { from, to, .. } = &renames[done];
            let path = if from.starts_with(&staging) { to } else { from };
            Err(not_written(path, &error))
        })
    }

    /// Returns the renames: the old out, innermost first, and then the new in, over any file or link that it replaces.
    fn stage(&self, tree: &Tree, staging: &Path, due: &[Change]) -> Result<Vec<Rename>> {
        let slot = |number: usize| staging.join(number.to_string());
        let old = due.iter().rev().filter(|change| change.after.is_none() || takes_two_renames(change));
        let out = |(number, change): (_, &Change)| Rename { from: change.path().into(), to: slot(number), spare: None };
        let mut renames: Vec<_> = old.enumerate().map(out).collect();
        let mut made = BTreeSet::new();
        for (change, item) in due.iter().filter_map(|change| Some((change, change.after.as_ref()?))) {
            let missing = tree.missing_parents(&item.path).filter(|parent| !made.contains(*parent));
            let missing: Vec<Item> = missing.map(|parent| Entry::folder(parent).into()).collect();
            for item in missing.iter().chain([item]).filter(|item| made.insert(item.path.clone())) {
                let staged = slot(renames.len());
                let failed = |error| not_written(&item.path, &error);
                if item.is_file() {
                    self.stage_file(tree, item, change.before.as_ref(), &staged).map_err(failed)?;
                } else {
                    tree.create(&staged, &item.kind).map_err(failed)?;
                }
                let replaced = change.before.as_ref().filter(|_| !takes_two_renames(change));
                let spare = replaced.map(|old| keep_spare(tree, old, staged.with_extension("old")));
                let spare = spare.transpose().map_err(failed)?;
                renames.push(Rename { from: staged, to: item.path.clone(), spare });
            }
        }
        Ok(renames)
    }

    fn stage_file(&self, tree: &Tree, item: &Item, replaced: Option<&Item>, staged: &Path) -> io::Result<()> {
        // Who may read a file is the user's choice, and only whether it is executable is the run's.
        let mode = replaced.filter(|old| old.is_file()).map_or(item.mode & 0o644 | 0o600, |old| old.mode & 0o666);
        let mode = if item.is_executable() { mode | (mode & 0o444) >> 2 } else { mode };
        let now = Timestamp::now();
        let entry = Entry { mtime: nanoseconds(now.as_second(), now.subsec_nanosecond().into()), ..item.entry.clone() };
        let bytes = self.open_after(item).map_err(io::Error::other)?;
        let draft = tree.receive(staged.parent().unwrap_or(staged), &entry, mode, bytes)?;
        if Some(draft.hash) != item.hash {
            return Err(io::Error::other("its copy in the run folder has been altered"));
        }
        draft.place(staged)
    }
}

/// A folder cannot be renamed over a file or link, nor one of those over a folder.
fn takes_two_renames(change: &Change) -> bool {
    change.sides().any(|item| item.is_folder()) && !change.is_only_a_folder()
}

fn keep_spare(tree: &Tree, old: &Item, spare: PathBuf) -> io::Result<PathBuf> {
    if !old.is_file() {
        tree.create(&spare, &old.kind)?;
    } else if tree.dir.hard_link(&old.path, &tree.dir, &spare).is_err() {
        // Not every file system has hard links.
        tree.receive(spare.parent().unwrap_or(&spare), old, old.mode, tree.read(&old.path)?)?.place(&spare)?;
    }
    Ok(spare)
}

fn not_written(path: &Path, error: &io::Error) -> Error {
    let failure = Error::failed(format!("nothing was applied: cannot write {}: {}", shown(path), describe(error)));
    match error.kind() {
        io::ErrorKind::PermissionDenied => failure.hint("make the folder writable, and apply again"),
        _ => failure,
    }
}

fn state(tree: &Tree, path: &Path) -> Result<Option<Item>> {
    let Some(entry) = tree.entry(path) else { return Ok(None) };
    let hash = || io::Result::Ok(Digest(blake3::Hasher::new().update_reader(tree.read(path)?)?.finalize()));
    let hash = entry.is_file().then(hash).transpose().with_context(|| format!("cannot read {}", shown(path)))?;
    Ok(Some(Item { entry, hash }))
}
