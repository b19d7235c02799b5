//! A run's outputs and workspace changes, kept in its run folder as the sandbox reports them.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytesize::ByteSize;

use super::changes::{Change, Changes, EARLIER_BYTES, INDEX, notable};
use super::entry::{Entry, Item, is_plain, parents, same, shown};
use super::snapshot::Snapshot;
use super::tree::{Draft, Tree};
use super::{ARTIFACTS, CHANGED_FILES, Manifest, OUTPUTS};
use crate::error::{Context, Error, Result};
use crate::util::write_json;

/// For a run's outputs, and again for its other changes, so that neither crowds the other out.
const MOST_ENTRIES: usize = 200_000;
const MOST_BYTES: u64 = 50 * bytesize::GIB;

/// Its calls block, and all that they are given is untrusted.
#[derive(Clone)]
pub struct Mirror {
    run: Arc<Tree>,
    pub(super) snapshot: Arc<Snapshot>,
    held: Arc<Mutex<Held>>,
}

/// What brings a fresh sandbox to the mirrored state: first the removals, then the writes in order.
#[derive(Debug, Default)]
pub struct Restore {
    pub remove: Vec<PathBuf>,
    /// Each entry and, if it is a file, where its bytes are.
    pub write: Vec<(Entry, PathBuf)>,
}

#[derive(Default)]
struct Held {
    outputs: Ledger,
    changes: Ledger,
    index_is_stale: bool,
}

impl Held {
    fn ledger(&mut self, path: &Path) -> &mut Ledger {
        if is_output(path) { &mut self.outputs } else { &mut self.changes }
    }
}

/// The paths that differ from the snapshot.
#[derive(Default)]
struct Ledger {
    changes: BTreeMap<PathBuf, Change>,
    bytes: u64,
}

impl Ledger {
    fn set(&mut self, path: &Path, change: Option<Change>) {
        let size = |change: &Option<Change>| change.iter().flat_map(|c| &c.after).map(|item| item.size()).sum::<u64>();
        self.bytes = self.bytes.saturating_add(size(&change));
        let replaced = match change {
            Some(change) => self.changes.insert(path.into(), change),
            None => self.changes.remove(path),
        };
        self.bytes = self.bytes.saturating_sub(size(&replaced));
    }

    fn current<'a>(&'a self, path: &Path, manifest: &'a Manifest) -> Option<&'a Item> {
        self.changes.get(path).map_or_else(|| manifest.get(path), |change| change.after.as_ref())
    }
}

impl Mirror {
    /// Picks up what the run folder holds already.
    pub fn open(run_dir: &Path, snapshot: Arc<Snapshot>) -> Result<Self> {
        let failed = || format!("cannot write in {}", run_dir.display());
        std::fs::create_dir_all(run_dir).with_context(failed)?;
        let (run, mut held) = (Tree::open(run_dir)?, Held::default());
        [OUTPUTS, ARTIFACTS].iter().try_for_each(|name| run.create_folder(Path::new(name))).with_context(failed)?;
        run.remove_drafts(Path::new(ARTIFACTS));
        let outputs = run.walk(Path::new(OUTPUTS)).into_iter();
        let outputs = outputs.map(|entry| Change { before: None, after: Some(entry.into()) });
        for change in outputs.chain(Changes::read(run_dir)?.list) {
            let path = change.path().to_owned();
            held.ledger(&path).set(&path, Some(change));
        }
        Ok(Self { run: Arc::new(run), snapshot, held: Arc::new(Mutex::new(held)) })
    }

    /// Whether [`Self::put`] needs the bytes of `entry`; an error if it would refuse it.
    pub fn wants(&self, entry: &Entry) -> Result<bool> {
        let path = &entry.path;
        let refuse = |why: &str| Err(Error::failed(format!("{} was not saved: {why}", shown(path))));
        if !is_plain(path) || path == Path::new(OUTPUTS) && !entry.is_folder() {
            return refuse("that is no path for a file in the workspace");
        }
        if is_output(path) && !can_be_stored(entry) {
            return refuse(&format!("it is a link that leads out of {OUTPUTS}, so copy the file there instead"));
        }
        if !self.stores(path) {
            return Ok(false);
        }
        let mut held = self.held();
        let ledger = held.ledger(path);
        let replaced = ledger.changes.get(path).map(|change| change.after.as_ref().map_or(0, |item| item.size()));
        let bytes = ledger.bytes.saturating_sub(replaced.unwrap_or(0)).saturating_add(entry.size());
        if bytes > MOST_BYTES || replaced.is_none() && ledger.changes.len() >= MOST_ENTRIES {
            return refuse(&format!("a run may leave {MOST_ENTRIES} files and {} at most", ByteSize(MOST_BYTES)));
        }
        Ok(entry.is_file())
    }

    /// Stores `entry` whole or not at all, and tells whether it differs from what was held.
    pub fn put(&self, entry: &Entry, bytes: impl Read) -> Result<bool> {
        let manifest = self.snapshot.manifest()?;
        let failed = || format!("{} was not saved", shown(&entry.path));
        // Whatever its mode in the sandbox, the user can read and replace the file, and nobody else can write to it.
        let receive = || self.run.receive(Path::new(ARTIFACTS), entry, entry.mode & 0o755 | 0o600, bytes);
        let draft = self.wants(entry)?.then(receive).transpose().with_context(failed)?;
        let entry = Entry { path: entry.path.iter().collect(), mode: entry.mode & 0o777, ..entry.clone() };
        let item = Item { entry, hash: draft.as_ref().map(|draft| draft.hash) };

        let mut held = self.held();
        let ledger = held.ledger(&item.path);
        let is_missing = |folder: &&Path| ledger.current(folder, manifest).is_none_or(|found| !found.is_folder());
        let mut missing: Vec<_> = parents(&item.path).rev().take_while(is_missing).collect();
        while let Some(parent) = missing.pop() {
            self.set(&mut held, manifest, parent, Some(Entry::folder(parent).into()), None).with_context(failed)?;
        }
        if !item.is_folder() {
            self.remove_below(&mut held, manifest, &item.path).with_context(failed)?;
        }
        self.set(&mut held, manifest, &item.path.clone(), Some(item), draft).with_context(failed)
    }

    /// Notes that `path` has gone, with all below it.
    pub fn remove(&self, path: &Path) -> Result<()> {
        if !is_plain(path) {
            return Err(Error::failed(format!("{} is no path in the workspace", shown(path))));
        }
        let (manifest, mut held) = (self.snapshot.manifest()?, self.held());
        let removed = self.remove_below(&mut held, manifest, path);
        let removed = removed.and_then(|()| self.set(&mut held, manifest, path, None, None));
        removed.map(drop).with_context(|| format!("cannot note the removal of {}", shown(path)))
    }

    /// Writes the index of changes, and the manifest that they refer to.
    pub fn commit(&self) -> Result<()> {
        self.snapshot.record_now(&self.run.path)?;
        let mut held = self.held();
        if held.index_is_stale {
            let list = held.changes.changes.values().cloned().collect();
            write_json(&self.run.path.join(INDEX), &Changes::new(self.snapshot.origin(), list))?;
            held.index_is_stale = false;
        }
        Ok(())
    }

    pub fn saved(&self) -> Result<Restore> {
        // A sandbox asks this as it starts, so no code runs on a workspace that is not on record.
        self.snapshot.record_now(&self.run.path)?;
        let (held, mut restore) = (self.held(), Restore::default());
        let changes = held.changes.changes.iter().chain(&held.outputs.changes);
        for (path, Change { before, after }) in changes.filter(|(path, _)| self.stores(path)) {
            let is_overwritten =
                |before: &Item| after.as_ref().is_some_and(|after| before.is_file() && after.is_file());
            let went_with_parent = restore.remove.last().is_some_and(|parent| path.starts_with(parent));
            if before.as_ref().is_some_and(|before| !is_overwritten(before)) && !went_with_parent {
                restore.remove.push(path.clone());
            }
            let Some(mut entry) = after.as_ref().map(|item| item.entry.clone()) else { continue };
            if entry.is_file() {
                // After a crash, or the user's edit, the stored file is newer than its record.
                let Some(stored) = self.run.entry(&place_of(path)).filter(Entry::is_file) else { continue };
                entry.kind = stored.kind;
            }
            restore.write.push((entry, self.run.path.join(place_of(path))));
        }
        Ok(restore)
    }

    /// The changes outside `agent_outputs` that are worth naming.
    pub fn changes(&self) -> Vec<Change> {
        notable(self.held().changes.changes.values())
    }

    /// The output files, relative to the run folder.
    pub fn outputs(&self) -> Vec<String> {
        let held = self.held();
        let files = held.outputs.changes.values().filter(|change| !change.is_only_a_folder());
        files.map(|change| change.path().to_string_lossy().into_owned()).collect()
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// In bind mode, changes are in the source already and are only listed.
    fn stores(&self, path: &Path) -> bool {
        is_output(path) || !self.snapshot.is_bound()
    }

    fn remove_below(&self, held: &mut Held, manifest: &Manifest, folder: &Path) -> io::Result<()> {
        let later = held.ledger(folder).changes.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        let changed = later.map(|(path, _)| path).take_while(|path| path.starts_with(folder));
        let below: Vec<_> = changed.chain(manifest.within(folder).skip(1).map(|item| &item.path)).cloned().collect();
        below.iter().try_for_each(|path| self.set(held, manifest, path, None, None).map(drop))
    }

    /// Makes `after` the state of one path, on disk and in its ledger, and tells whether that is news.
    fn set(
        &self,
        held: &mut Held,
        manifest: &Manifest,
        path: &Path,
        after: Option<Item>,
        draft: Option<Draft>,
    ) -> io::Result<bool> {
        if path == Path::new(OUTPUTS) || same(held.ledger(path).current(path, manifest), after.as_ref()) {
            return Ok(false);
        }
        let before = manifest.get(path);
        let change = (!same(before, after.as_ref())).then(|| Change { before: before.cloned(), after });
        if self.stores(path) {
            let place = place_of(path);
            change.iter().flat_map(|change| &change.before).try_for_each(|before| self.keep_earlier(before))?;
            match (change.as_ref().and_then(|change| change.after.as_ref()), draft) {
                (Some(_), Some(draft)) => draft.place(&place)?,
                (Some(item), None) if can_be_stored(item) => self.run.create(&place, &item.kind)?,
                _ => self.run.remove(&place)?,
            }
        }
        held.ledger(path).set(path, change);
        held.index_is_stale |= !is_output(path);
        Ok(true)
    }

    fn keep_earlier(&self, before: &Item) -> io::Result<()> {
        let Some(place) = before.hash.map(|hash| Path::new(EARLIER_BYTES).join(hash.to_string())) else {
            return Ok(());
        };
        if self.run.dir.exists(&place) {
            return Ok(());
        }
        self.run.create_folder(Path::new(EARLIER_BYTES))?;
        // A snapshot's files never change, so the runs of a batch can share one.
        let original = self.snapshot.root().join(&before.path);
        std::fs::hard_link(&original, self.run.path.join(&place)).or_else(|_| {
            let bytes = std::fs::File::open(&original)?;
            self.run.receive(Path::new(ARTIFACTS), before, before.mode | 0o400, bytes)?.place(&place)
        })
    }
}

fn is_output(path: &Path) -> bool {
    path.starts_with(OUTPUTS)
}

/// Where a path of the workspace is kept in the run folder.
fn place_of(path: &Path) -> PathBuf {
    if is_output(path) { path.into() } else { Path::new(CHANGED_FILES).join(path) }
}

/// A link is stored as one only if it cannot lead a later reader out of the tree that it is stored in.
fn can_be_stored(entry: &Entry) -> bool {
    let path = entry.path.strip_prefix(OUTPUTS).unwrap_or(&entry.path).into();
    !Entry { path, ..entry.clone() }.leads_out()
}
