//! What a run changed outside `agent_outputs`, as its run folder stores it.

use std::fmt::{self, Display};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::entry::{Digest, Item, is_plain, shown};
use super::snapshot::Origin;
use super::tree::Tree;
use super::{CHANGED_FILES, OUTPUTS};
use crate::config::InitMode;
use crate::error::{Context, Error, Result};
use crate::util::write_json;

pub const INDEX: &str = "run_artifacts/workspace_changes.json";
/// The earlier bytes of changed and removed files, named by their hashes.
pub(super) const EARLIER_BYTES: &str = "run_artifacts/workspace_before";

/// One path before and after a run. `None` is absence, and never on both sides.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub before: Option<Item>,
    pub after: Option<Item>,
}

impl Change {
    pub fn path(&self) -> &Path {
        self.sides().next().map_or(Path::new(""), |item| &item.path)
    }

    pub(super) fn sides(&self) -> impl Iterator<Item = &Item> {
        self.after.iter().chain(&self.before)
    }

    pub(super) fn is_only_a_folder(&self) -> bool {
        self.sides().all(|item| item.is_folder())
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verb = match (&self.before, &self.after) {
            (None, _) => "added",
            (_, None) => "removed",
            _ => "modified",
        };
        write!(f, "{verb} {}{}", shown(self.path()), if self.is_only_a_folder() { "/" } else { "" })
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    version: u32,
    pub source: PathBuf,
    /// Shows that the run was made from that very folder, by someone who could see it.
    source_stamp: Option<Digest>,
    /// In bind mode the changes were made in the source, and no bytes are stored.
    pub mode: InitMode,
    /// The names under which files from outside the source were added.
    pub(super) added: Vec<String>,
    /// Sorted by path, with every folder that came or went.
    pub list: Vec<Change>,
    #[serde(skip)]
    pub(super) run_dir: PathBuf,
}

impl Changes {
    pub(super) fn new(origin: &Origin, list: Vec<Change>) -> Self {
        let source = origin.source.clone();
        let names = origin.added_files.iter().filter_map(|file| file.file_name()?.to_str());
        let added = names.filter(|name| !source.join(name).exists()).map(str::to_owned).collect();
        Self {
            version: 1,
            source_stamp: stamp(&source),
            source,
            mode: origin.mode,
            added,
            list,
            run_dir: PathBuf::new(),
        }
    }

    /// Needs no snapshot, and takes nothing in the run folder on trust.
    pub fn read(run_dir: &Path) -> Result<Self> {
        let mut changes: Self = Tree::open(run_dir)?.read_json(INDEX)?.unwrap_or_default();
        let is_valid = |change: &Change| {
            let path = change.path();
            is_plain(path) && !path.starts_with(OUTPUTS) && change.sides().all(|item| item.path == path)
        };
        if let Some(change) = changes.list.iter().find(|change| !is_valid(change)) {
            let (index, path) = (run_dir.join(INDEX), shown(change.path()));
            return Err(Error::failed(format!("{} names `{path}`, which is outside the workspace", index.display())));
        }
        changes.list.sort_by(|a, b| a.path().cmp(b.path()));
        changes.list.dedup_by(|a, b| a.path() == b.path());
        Ok(Self { run_dir: run_dir.into(), ..changes })
    }

    /// Makes the changes of a run on an uploaded copy of `source` refer to `source` itself.
    pub fn relocate(run_dir: &Path, source: &Path) -> Result<()> {
        let changes = Self { source: source.into(), source_stamp: stamp(source), ..Self::read(run_dir)? };
        if changes.list.is_empty() { Ok(()) } else { write_json(&run_dir.join(INDEX), &changes) }
    }

    /// The changes worth naming.
    pub fn notable(&self) -> Vec<Change> {
        notable(self.list.iter())
    }

    /// Whether `source` is still the folder that the run was made from. A stranger cannot forge this.
    pub fn is_of_this_machine(&self) -> bool {
        self.source_stamp.is_some() && self.source_stamp == stamp(&self.source)
    }

    /// The bytes of a file as the run left it.
    pub fn open_after(&self, item: &Item) -> Result<File> {
        self.open(&Path::new(CHANGED_FILES).join(&item.path))
    }

    /// The bytes of a file as the run found it.
    pub fn open_before(&self, item: &Item) -> Result<File> {
        self.open(&Path::new(EARLIER_BYTES).join(item.hash.map(|hash| hash.to_string()).unwrap_or_default()))
    }

    fn open(&self, path: &Path) -> Result<File> {
        Tree::open(&self.run_dir)?
            .read(path)
            .with_context(|| format!("cannot read {}", shown(&self.run_dir.join(path))))
    }
}

/// Leaves out each folder that a change inside it already implies.
pub(super) fn notable<'a>(sorted: impl Iterator<Item = &'a Change>) -> Vec<Change> {
    let (mut sorted, mut notable) = (sorted.peekable(), Vec::new());
    while let Some(change) = sorted.next() {
        if !(change.is_only_a_folder() && sorted.peek().is_some_and(|next| next.path().starts_with(change.path()))) {
            notable.push(change.clone());
        }
    }
    notable
}

/// A folder's inode and the nanosecond of its making, where the file system keeps that.
fn stamp(folder: &Path) -> Option<Digest> {
    let facts = folder.metadata().ok()?;
    let age = facts.created().ok()?.duration_since(std::time::UNIX_EPOCH).ok().filter(|age| age.subsec_nanos() != 0)?;
    Some(Digest(blake3::hash(format!("{} {}", facts.ino(), age.as_nanos()).as_bytes())))
}
