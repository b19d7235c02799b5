//! Finds what code has changed, and brings it to the mirror.
//!
//! The guest only lists what is there. No file is looked at at the start: it is as we placed it if its ctime is from
//! before the workspace was complete.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::executor::block_on;
use tokio::sync::Mutex;

use super::channel::{Channel, garbled};
use super::frame::unpack;
use super::suspects::{touched_outputs, written_to_layer};
use super::transfer::{Download, Found, Record, Stamp, bytes_of};
use crate::error::{Error, Result};
use crate::util::blocking;
use crate::workspace::{Entry, Item, Mirror, OUTPUTS, Restore, Snapshot};

/// Folders that tools make for themselves. They are no one's work.
pub const CACHES: &[&str] = &["__pycache__", ".ipynb_checkpoints", ".pytest_cache", ".mypy_cache", ".ruff_cache"];
const MOST_LISTED: usize = 20_000_000;
/// Above what a mirror takes. The rest are not looked at.
const MOST_CHANGED: usize = 250_000;
const FETCHED_AT_ONCE: usize = 400;
/// Up to this many outputs are listed sooner than the guest can start to watch them.
const FEW_OUTPUTS: usize = 100;

/// The two have a tracker each, so that a call never waits for the whole workspace to be listed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Outputs,
    Rest,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Look {
    /// May go by the system's notices, which miss a write to mapped memory, or through a hard link from elsewhere.
    Quick,
    Thorough,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Known {
    Placed { size: u64, mtime: i64 },
    Seen(Stamp),
    Gone,
}

impl Known {
    fn placed(entry: &Entry) -> Self {
        Self::Placed { size: entry.size(), mtime: entry.mtime }
    }
}

pub struct Tracker {
    scope: Scope,
    snapshot: Arc<Snapshot>,
    /// When the workspace was complete, by the guest's clock.
    began: i64,
    upper_layer: Option<PathBuf>,
    /// What we know beyond the manifest, each with the survey that last found it.
    known: BTreeMap<PathBuf, (Known, u64)>,
    survey: u64,
    /// Whether the last sync has saved all that it found. The guest gives each notice only once.
    is_caught_up: bool,
}

#[derive(Default)]
struct Differences {
    removed: Vec<PathBuf>,
    changed: Vec<Record>,
}

#[derive(Default)]
pub struct Synced {
    /// The files that are new or different.
    pub files: Vec<String>,
    /// What could not be saved, and why.
    pub problems: Vec<String>,
}

impl Tracker {
    pub fn new(scope: Scope, snapshot: Arc<Snapshot>, began: i64, upper: Option<PathBuf>, restored: &Restore) -> Self {
        let gone = restored.remove.iter().map(|path| (path, Known::Gone));
        let placed = restored.write.iter().map(|(entry, _)| (&entry.path, Known::placed(entry)));
        let ours = gone.chain(placed).filter(|(path, _)| path.starts_with(OUTPUTS) == (scope == Scope::Outputs));
        let known = ours.map(|(path, known)| (path.clone(), (known, 0))).collect();
        Self { scope, snapshot, began, upper_layer: upper, known, survey: 0, is_caught_up: false }
    }

    /// In bind mode, what earlier runs have left in the source's outputs is not this run's work.
    pub async fn disown_present(&mut self, channel: &Channel) -> Result<()> {
        let present = self.compare(channel, Look::Thorough).await?.changed;
        self.known.extend(present.into_iter().map(|record| (record.path, (Known::Seen(record.stamp), 0))));
        Ok(())
    }

    /// If it is dropped, what it has begun to save is still saved.
    pub async fn sync(this: &Arc<Mutex<Self>>, channel: &Arc<Channel>, mirror: Mirror, look: Look) -> Result<Synced> {
        let mut tracker = this.clone().lock_owned().await;
        let look = if std::mem::take(&mut tracker.is_caught_up) { look } else { Look::Thorough };
        let differences = tracker.compare(channel, look).await?;
        if differences.removed.is_empty() && differences.changed.is_empty() {
            tracker.is_caught_up = true;
            return Ok(Synced::default());
        }
        let channel = channel.clone();
        blocking(move || {
            let applied = tracker.apply(differences, &channel, &mirror);
            let synced = mirror.commit().and(applied)?;
            tracker.is_caught_up = synced.problems.is_empty();
            Ok(synced)
        })
        .await
    }

    /// Paths, none within another, outside which nothing has changed, if they are known.
    async fn suspects(&self, channel: &Channel, look: Look) -> Result<Option<BTreeSet<PathBuf>>> {
        match (self.scope, &self.upper_layer) {
            (Scope::Outputs, _) if look == Look::Quick && self.known.len() > FEW_OUTPUTS => {
                touched_outputs(channel).await.map(Some)
            }
            (Scope::Outputs, _) => Ok(Some([OUTPUTS.into()].into())),
            (Scope::Rest, None) => Ok(None),
            (Scope::Rest, Some(upper)) => {
                written_to_layer(upper, &self.snapshot, self.known.keys().cloned().collect(), channel).await
            }
        }
    }

    async fn compare(&mut self, channel: &Channel, look: Look) -> Result<Differences> {
        let (snapshot, suspects) = (self.snapshot.clone(), self.suspects(channel, look).await?);
        let items: &[Item] = if self.scope == Scope::Rest { snapshot.ready().await?.items() } else { &[] };
        let mut stream = match &suspects {
            Some(paths) if paths.is_empty() => return Ok(Differences::default()),
            Some(paths) => {
                channel.request([&b"survey"[..], b"only"].into_iter().chain(paths.iter().map(|path| bytes_of(path))))
            }
            None => channel.request(["survey", "except", OUTPUTS]),
        };
        self.survey += 1;
        let (mut differences, mut is_present) = (Differences::default(), vec![false; items.len()]);
        let (mut unexplored, mut listed) = (BTreeSet::new(), 0);
        while let Some(message) = stream.receiver.next().await? {
            for field in unpack(message) {
                let record = Record::parse(&field).ok_or_else(garbled)?;
                listed += 1;
                if listed > MOST_LISTED || unexplored.len() > MOST_CHANGED {
                    return Err(Error::failed(format!("the workspace holds more than {MOST_LISTED} files")));
                }
                let index = items.binary_search_by(|item| item.path.cmp(&record.path)).ok();
                index.iter().for_each(|&index| is_present[index] = true);
                let known = self.known.get_mut(&record.path).map(|(known, survey)| {
                    *survey = self.survey;
                    *known
                });
                let known = known.or(index.map(|index| Known::placed(&items[index])));
                if matches!(record.found, Found::Skipped | Found::Unreadable) {
                    unexplored.insert(record.path.clone());
                }
                if self.has_changed(&record, known) && differences.changed.len() < MOST_CHANGED {
                    differences.changed.push(record);
                }
            }
        }

        let placed = items.iter().zip(is_present).filter(|(_, is_present)| !is_present).map(|(item, _)| &item.path);
        let placed = placed.filter(|path| !self.known.contains_key(*path));
        let known = self.known.iter().filter(|(_, (known, survey))| *known != Known::Gone && *survey != self.survey);
        let was_sought = |path: &&PathBuf| {
            suspects.as_ref().is_none_or(|paths| path.ancestors().any(|folder| paths.contains(folder)))
                && !path.ancestors().any(|folder| unexplored.contains(folder))
                && !is_cached(path)
        };
        differences.removed = placed.chain(known.map(|(path, _)| path)).filter(was_sought).cloned().collect();
        Ok(differences)
    }

    fn has_changed(&self, Record { found, stamp, path }: &Record, known: Option<Known>) -> bool {
        let is_untouched = stamp.ctime <= self.began;
        match (found, known) {
            (Found::Skipped, _) => false,
            _ if path.parent().is_some_and(is_cached) => false,
            (_, Some(Known::Seen(seen))) => seen != *stamp,
            (Found::File, Some(Known::Placed { size, mtime })) => {
                // Some file systems keep a time only to the second or two.
                !is_untouched || size != stamp.size || mtime.abs_diff(stamp.mtime) > 2_000_000_000
            }
            (_, Some(Known::Placed { .. })) => !is_untouched,
            // The source itself also has the files that a manifest leaves out.
            (_, None) if self.scope == Scope::Rest && self.snapshot.is_bound() => !is_untouched,
            (_, None | Some(Known::Gone)) => true,
        }
    }

    fn note(&mut self, path: &Path, known: Known) {
        self.known.insert(path.into(), (known, self.survey));
    }

    fn apply(&mut self, differences: Differences, channel: &Channel, mirror: &Mirror) -> Result<Synced> {
        let mut synced = Synced::default();
        let mut last_removed: Option<&Path> = None;
        for path in &differences.removed {
            if !last_removed.is_some_and(|folder| path.starts_with(folder)) {
                synced.problems.extend(mirror.remove(path).err().map(|error| error.message));
                last_removed = Some(path);
            }
            self.note(path, Known::Gone);
        }
        let mut wanted = Vec::new();
        for record in differences.changed {
            let entry = record.entry(b"");
            if record.found == Found::Link || entry.as_ref().is_some_and(|entry| mirror.wants(entry) == Ok(true)) {
                wanted.push(record.path);
            } else {
                self.store(&record, entry, io::empty(), mirror, &mut synced);
            }
        }
        for paths in wanted.chunks(FETCHED_AT_ONCE) {
            let mut stream =
                channel.request([&b"fetch"[..]].into_iter().chain(paths.iter().map(|path| bytes_of(path))));
            for _ in paths {
                let (record, mut download) = block_on(Download::start(&mut stream.receiver))?;
                self.store(&record, record.entry(&download.chunk), &mut download, mirror, &mut synced);
                while block_on(download.advance()) == Ok(true) {}
            }
        }
        // A file that the connection cut short is to be fetched again.
        if channel.closed().is_cancelled() { Err(super::channel::disconnected()) } else { Ok(synced) }
    }

    fn store(
        &mut self,
        record: &Record,
        entry: Option<Entry>,
        bytes: impl io::Read,
        mirror: &Mirror,
        out: &mut Synced,
    ) {
        let name = record.path.to_string_lossy();
        let refusal = match (&entry, record.found) {
            (Some(entry), _) => mirror.wants(entry).err().map(|error| error.message),
            (None, Found::Special) => Some(format!("{name:?} was not saved: it is a FIFO, a socket or a device")),
            (None, Found::Unreadable) => Some(format!("{name:?} was not saved: it cannot be read")),
            // It has just gone, which the next survey finds.
            (None, _) => return,
        };
        if let Some(entry) = entry.filter(|_| refusal.is_none()) {
            match mirror.put(&entry, bytes) {
                Ok(differs) => out.files.extend((differs && !entry.is_folder()).then(|| name.into_owned())),
                // It stays unknown, and so is tried again.
                Err(error) => return out.problems.push(error.message),
            }
        }
        if refusal.is_some() && self.scope == Scope::Outputs && record.found != Found::Unreadable {
            // What was saved under this name before would pass for it.
            let _ = mirror.remove(&record.path);
        }
        out.problems.extend(refusal);
        self.note(&record.path, Known::Seen(record.stamp));
    }
}

fn is_cached(path: &Path) -> bool {
    path.iter().any(|name| CACHES.iter().any(|cache| name == *cache))
}
