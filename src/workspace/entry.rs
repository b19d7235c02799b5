//! One file, folder or link of a workspace.

use std::fmt::{self, Display};
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// In bytes. It leaves room within the system's limit for the folder that a copy is made in.
pub(super) const LONGEST_PATH: usize = if cfg!(target_os = "macos") { 700 } else { 3000 };

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to the workspace.
    #[serde(with = "any_path")]
    pub path: PathBuf,
    #[serde(flatten)]
    pub kind: Kind,
    pub mode: u32,
    /// Nanoseconds since 1970.
    pub mtime: i64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Kind {
    File {
        size: u64,
    },
    Folder,
    Link {
        #[serde(with = "any_path")]
        target: PathBuf,
    },
}

impl Entry {
    pub fn folder(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), kind: Kind::Folder, mode: 0o755, mtime: 0 }
    }

    /// `None` for a socket, a pipe or a device.
    pub fn describe(
        path: PathBuf,
        facts: &Metadata,
        target: impl FnOnce() -> io::Result<PathBuf>,
    ) -> io::Result<Option<Self>> {
        let kind = match facts.file_type() {
            kind if kind.is_file() => Kind::File { size: facts.len() },
            kind if kind.is_dir() => Kind::Folder,
            kind if kind.is_symlink() => Kind::Link { target: target()? },
            _ => return Ok(None),
        };
        Ok(Some(Self { path, kind, mode: facts.mode() & 0o777, mtime: nanoseconds(facts.mtime(), facts.mtime_nsec()) }))
    }

    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    pub fn is_file(&self) -> bool {
        matches!(self.kind, Kind::File { .. })
    }

    pub fn is_executable(&self) -> bool {
        self.mode & 0o100 != 0
    }

    pub fn size(&self) -> u64 {
        if let Kind::File { size } = self.kind { size } else { 0 }
    }

    pub(super) fn modified(&self) -> SystemTime {
        let distance = Duration::from_nanos(self.mtime.unsigned_abs());
        if self.mtime < 0 { SystemTime::UNIX_EPOCH - distance } else { SystemTime::UNIX_EPOCH + distance }
    }

    /// Whether this is a link whose target can lie outside the tree, whatever other such links it passes through.
    pub fn leads_out(&self) -> bool {
        let Kind::Link { target } = &self.kind else { return false };
        let parts = || target.components().filter(|part| *part != Component::CurDir);
        let climbs = parts().take_while(|part| *part == Component::ParentDir).count();
        // A later `..` would start from wherever an earlier link had led.
        climbs >= self.path.components().count() || parts().skip(climbs).any(|part| !is_name(part))
    }
}

pub(super) fn nanoseconds(seconds: i64, nanoseconds: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(nanoseconds)
}

fn is_name(part: Component) -> bool {
    matches!(part, Component::Normal(_))
}

/// Whether `path` is made of names alone, and so stays below the folder that it starts from.
pub fn is_plain(path: &Path) -> bool {
    (1..=LONGEST_PATH).contains(&path.as_os_str().len()) && path.components().all(is_name)
}

/// The folders that `path` lies in, outermost first.
pub(super) fn parents(path: &Path) -> impl DoubleEndedIterator<Item = &Path> {
    let folders: Vec<_> = path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()).collect();
    folders.into_iter().rev()
}

/// A path on one line, with nothing in it that a terminal would obey.
pub(super) fn shown(path: &Path) -> String {
    path.to_string_lossy().replace(char::is_control, "\u{fffd}")
}

/// An entry and, for a file that was read, the hash of its bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    #[serde(flatten)]
    pub entry: Entry,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hash: Option<Digest>,
}

impl Item {
    /// Times count only for files that were not read, and of a mode only whether it is executable.
    pub fn same_as(&self, other: &Self) -> bool {
        let same_bytes = self.hash.zip(other.hash).map_or(self.mtime == other.mtime, |(ours, theirs)| ours == theirs);
        self.kind == other.kind && (!self.is_file() || same_bytes && self.is_executable() == other.is_executable())
    }
}

/// Compares two states of one path, where `None` is absence.
pub fn same(one: Option<&Item>, other: Option<&Item>) -> bool {
    one.zip(other).map_or(one.is_none() && other.is_none(), |(one, other)| one.same_as(other))
}

impl From<Entry> for Item {
    fn from(entry: Entry) -> Self {
        Self { entry, hash: None }
    }
}

impl std::ops::Deref for Item {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.entry
    }
}

/// A BLAKE3 hash, written in hexadecimal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Digest(pub blake3::Hash);

impl Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.to_hex())
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(serde::de::Error::custom)
    }
}

/// A path as JSON text, or as a list of bytes if it is not UTF-8.
mod any_path {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        match path.to_str() {
            Some(text) => serializer.serialize_str(text),
            None => serializer.collect_seq(path.as_os_str().as_bytes()),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Stored {
            Text(String),
            Bytes(Vec<u8>),
        }
        Ok(match Stored::deserialize(deserializer)? {
            Stored::Text(text) => text.into(),
            Stored::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}
