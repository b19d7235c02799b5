//! A folder that no path or link can lead out of, for names that come from a sandbox or from someone else's run.

use std::fs::{File, Permissions};
use std::io::{self, BufReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt};
use rustix::fs::{Mode, OFlags};
use serde::de::DeserializeOwned;

use super::copy::pour;
use super::entry::{Digest, Entry, Kind, nanoseconds, parents};
use crate::error::{Context, Result};

const DRAFT_PREFIX: &str = ".faraday-draft-";
const LARGEST_INDEX: u64 = 512 * bytesize::MIB;

pub struct Tree {
    pub path: PathBuf,
    pub(super) dir: Dir,
}

impl Tree {
    pub fn open(path: &Path) -> Result<Self> {
        let dir = Dir::open_ambient_dir(path, cap_std::ambient_authority());
        Ok(Self { path: path.into(), dir: dir.with_context(|| format!("cannot open {}", path.display()))? })
    }

    /// Opens a regular file, without waiting on a pipe that stands in its place.
    pub fn read(&self, path: &Path) -> io::Result<File> {
        let flags = OFlags::NONBLOCK.bits().cast_signed();
        let file = self.dir.open_with(path, OpenOptions::new().read(true).custom_flags(flags))?.into_std();
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
    }

    pub fn read_json<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let value = match self.read(Path::new(path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.and_then(|file| Ok(serde_json::from_reader(BufReader::new(file.take(LARGEST_INDEX)))?)),
        };
        value.map(Some).with_context(|| format!("cannot read {}", self.path.join(path).display()))
    }

    /// What is at `path`, which may itself be a link. Sockets, pipes and devices count as nothing.
    pub fn entry(&self, path: &Path) -> Option<Entry> {
        let facts = self.dir.symlink_metadata(path).ok()?;
        let kind = match facts.file_type() {
            kind if kind.is_file() => Kind::File { size: facts.len() },
            kind if kind.is_dir() => Kind::Folder,
            _ => Kind::Link { target: self.dir.read_link_contents(path).ok()? },
        };
        let mtime = nanoseconds(facts.mtime(), facts.mtime_nsec());
        Some(Entry { path: path.into(), kind, mode: facts.mode() & 0o777, mtime })
    }

    /// All that is below `folder`.
    pub fn walk(&self, folder: &Path) -> Vec<Entry> {
        let (mut found, mut pending) = (Vec::new(), vec![folder.to_owned()]);
        while let Some(folder) = pending.pop() {
            let children = self.dir.read_dir(&folder).into_iter().flatten().flatten();
            for entry in children.filter_map(|child| self.entry(&folder.join(child.file_name()))) {
                pending.extend(entry.is_folder().then(|| entry.path.clone()));
                found.push(entry);
            }
        }
        found
    }

    /// Removes whatever is at `path`, if it is reached through real folders.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        if self.missing_parents(path).next().is_some() {
            return Ok(());
        }
        match self.dir.symlink_metadata(path) {
            Ok(facts) if facts.is_dir() => self.dir.remove_dir_all(path),
            Ok(_) => self.dir.remove_file(path),
            Err(_) => Ok(()),
        }
    }

    pub fn is_folder(&self, path: &Path) -> bool {
        self.dir.symlink_metadata(path).is_ok_and(|facts| facts.is_dir())
    }

    /// Makes `path` and those above it real folders, replacing any file or link that is in the way.
    pub fn create_folder(&self, path: &Path) -> io::Result<()> {
        for folder in parents(path).chain(path.file_name().map(|_| path)).skip(self.real_folders(path)) {
            let _ = self.dir.remove_file(folder);
            self.dir.create_dir_all(folder)?;
        }
        Ok(())
    }

    /// The folders that `path` would lie in, from the first that is absent, a file or a link.
    pub(super) fn missing_parents<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a Path> + use<'a> {
        parents(path).skip(self.real_folders(path.parent().unwrap_or(path)))
    }

    /// How many names at the start of `path` are real folders. Each is opened from the last, so depth costs little.
    fn real_folders(&self, path: &Path) -> usize {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let descend = |folder: &mut Option<OwnedFd>, name| {
            let from = folder.as_ref().map_or(self.dir.as_fd(), OwnedFd::as_fd);
            *folder = Some(rustix::fs::openat(from, name, flags, Mode::empty()).ok()?);
            Some(())
        };
        path.iter().scan(None, descend).count()
    }

    /// Puts a folder or a link at `path`.
    pub fn create(&self, path: &Path, kind: &Kind) -> io::Result<()> {
        let Kind::Link { target } = kind else { return self.create_folder(path) };
        self.create_folder(path.parent().unwrap_or(path))?;
        self.remove(path)?;
        self.dir.symlink_contents(target, path)
    }

    /// Removes the drafts that a killed process has left in `folder`.
    pub(super) fn remove_drafts(&self, folder: &Path) {
        let children = self.dir.read_dir(folder).into_iter().flatten().flatten();
        let drafts = children.filter(|child| child.file_name().to_string_lossy().starts_with(DRAFT_PREFIX));
        drafts.for_each(|draft| drop(draft.remove_file()));
    }

    /// Writes the bytes of `entry` to a draft in `folder`. Anything but its exact size is an error.
    pub fn receive(&self, folder: &Path, entry: &Entry, mode: u32, bytes: impl Read) -> io::Result<Draft<'_>> {
        let path = folder.join(format!("{DRAFT_PREFIX}{}", uuid::Uuid::new_v4().simple()));
        let file = self.dir.open_with(&path, OpenOptions::new().write(true).create_new(true).mode(0o600))?.into_std();
        let mut hasher = blake3::Hasher::new();
        let mut draft = Draft { tree: self, path, hash: Digest(hasher.finalize()) };
        let received = pour(bytes.take(entry.size().saturating_add(1)), &file, |piece| {
            hasher.update(piece);
            Ok(())
        })?;
        if received != entry.size() {
            return Err(io::Error::other(format!("{received} bytes arrived in place of {}", entry.size())));
        }
        file.set_permissions(Permissions::from_mode(mode & 0o777))?;
        file.set_modified(entry.modified())?;
        draft.hash = Digest(hasher.finalize());
        Ok(draft)
    }
}

/// A complete file under a temporary name. It is removed unless it is placed.
pub struct Draft<'a> {
    tree: &'a Tree,
    path: PathBuf,
    pub hash: Digest,
}

impl Draft<'_> {
    pub fn place(self, path: &Path) -> io::Result<()> {
        self.tree.create_folder(path.parent().unwrap_or(path))?;
        if self.tree.is_folder(path) {
            self.tree.remove(path)?;
        }
        self.tree.dir.rename(&self.path, &self.tree.dir, path)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = self.tree.dir.remove_file(&self.path);
    }
}
