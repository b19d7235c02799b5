//! Copying a tree on all cores, hashing it on the way.

use std::cell::RefCell;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;
use rustix::fs::{AtFlags, CWD, OFlags, Timespec, Timestamps};

use super::entry::{Digest, Entry, Item, Kind};
use crate::error::{Context, ErrorKind, Result};

/// From this size a file is worth a try at a reflink, and a task of its own.
const LARGE: u64 = 256 * bytesize::KIB;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; LARGE as usize]);
}

pub(super) struct Copier<'a> {
    /// Where the bytes of an entry are.
    pub locate: &'a (dyn Fn(&Path) -> PathBuf + Sync),
    pub to: &'a Path,
    pub hashed: bool,
    pub abandoned: &'a AtomicBool,
}

impl Copier<'_> {
    /// Copies `entries`, in which a folder comes before what it holds, and returns them as they were found.
    pub fn copy<'e>(&self, entries: impl Iterator<Item = &'e Entry>) -> Result<Vec<Item>> {
        let (folders, files): (Vec<_>, Vec<_>) = entries.partition(|entry| entry.is_folder());
        let (large, small): (Vec<_>, Vec<_>) = files.into_iter().partition(|entry| entry.size() >= LARGE);
        for folder in &folders {
            self.explain(folder, fs::create_dir(self.to.join(&folder.path)))?;
        }
        let files = large.par_iter().with_max_len(1).chain(small.par_iter());
        let copied = files.filter_map(|entry| self.explain(entry, self.copy_one(entry)).transpose());
        let mut items: Vec<_> = copied.collect::<Result<_>>()?;
        // Last, since filling a folder changes its time and a read-only one cannot be filled.
        for folder in folders {
            let place = self.to.join(&folder.path);
            let mode = Permissions::from_mode(folder.mode | 0o500);
            self.explain(folder, fs::set_permissions(&place, mode).and_then(|()| set_time(&place, folder)))?;
            items.push(folder.clone().into());
        }
        Ok(items)
    }

    fn explain<T>(&self, entry: &Entry, result: io::Result<T>) -> Result<T> {
        let what = || format!("cannot copy {} to {}", (self.locate)(&entry.path).display(), self.to.display());
        result.with_context(what).map_err(|error| error.kind(ErrorKind::Setup))
    }

    /// `None` if it has gone since the scan.
    fn copy_one(&self, entry: &Entry) -> io::Result<Option<Item>> {
        let (from, to) = ((self.locate)(&entry.path), self.to.join(&entry.path));
        self.check_wanted()?;
        if let Kind::Link { target } = &entry.kind {
            return symlink(target, &to).and_then(|()| set_time(&to, entry)).map(|()| Some(entry.clone().into()));
        }
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
        let original = match File::options().read(true).custom_flags(flags).open(&from) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let Some(mut entry) = Entry::describe(entry.path.clone(), &original.metadata()?, || fs::read_link(&from))?
        else {
            return Ok(None);
        };
        let mut hasher = self.hashed.then(blake3::Hasher::new);
        let (copy, size) = if entry.size() >= LARGE && reflink_copy::reflink(&from, &to).is_ok() {
            let copy = File::open(&to)?;
            let size = if self.hashed { self.pour(&copy, io::sink(), &mut hasher)? } else { entry.size() };
            (copy, size)
        } else {
            let copy = File::create_new(&to)?;
            let size = self.pour(original.take(entry.size()), &copy, &mut hasher)?;
            (copy, size)
        };
        entry.kind = Kind::File { size };
        copy.set_permissions(Permissions::from_mode(entry.mode | 0o400))?;
        copy.set_modified(entry.modified())?;
        Ok(Some(Item { entry, hash: hasher.map(|hasher| Digest(hasher.finalize())) }))
    }

    fn pour(&self, from: impl Read, to: impl Write, hasher: &mut Option<blake3::Hasher>) -> io::Result<u64> {
        pour(from, to, |bytes| {
            if let Some(hasher) = hasher {
                hasher.update(bytes);
            }
            self.check_wanted()
        })
    }

    fn check_wanted(&self) -> io::Result<()> {
        if self.abandoned.load(Ordering::Relaxed) { Err(io::Error::other("it is no longer needed")) } else { Ok(()) }
    }
}

/// Like `io::copy`, showing each piece to `inspect` while it is still in the processor's cache.
pub(super) fn pour(
    mut from: impl Read,
    mut to: impl Write,
    mut inspect: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<u64> {
    BUFFER.with_borrow_mut(|buffer| {
        let mut total = 0;
        loop {
            let piece = match from.read(buffer) {
                Ok(0) => return Ok(total),
                Ok(length) => &buffer[..length],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            };
            inspect(piece)?;
            to.write_all(piece)?;
            total += piece.len() as u64;
        }
    })
}

fn set_time(place: &Path, entry: &Entry) -> io::Result<()> {
    let time =
        Timespec { tv_sec: entry.mtime.div_euclid(1_000_000_000), tv_nsec: entry.mtime.rem_euclid(1_000_000_000) };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, place, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
