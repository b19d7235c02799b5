//! Listing a source without reading its files, and refusing one that is too large to copy.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use bytesize::ByteSize;
use rayon::prelude::*;
use rustix::fs::Access;

use super::entry::{Entry, LONGEST_PATH, shown};
use super::exclusions::{Exclusions, IGNORE_FILE, IgnoreRules, Reason};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::util::count;

const MOST_ENTRIES: usize = 500_000;
const MOST_BYTES: u64 = 50 * bytesize::GIB;

#[derive(Default)]
pub(super) struct Scan {
    /// A folder comes before what it holds.
    pub entries: Vec<Entry>,
    pub left_out: Vec<(PathBuf, Reason)>,
    /// Where each added file really is, by its name in the workspace.
    pub added: BTreeMap<PathBuf, PathBuf>,
}

/// A folder that is still to be listed.
struct Pending {
    path: PathBuf,
    place: PathBuf,
    rules: IgnoreRules,
}

impl Pending {
    fn new(path: PathBuf, place: PathBuf) -> Self {
        Self { path, place, rules: IgnoreRules::default() }
    }
}

impl Scan {
    pub fn of(source: &Path, exclusions: &Exclusions) -> Result<Self> {
        fs::read_dir(source).with_context(|| format!("cannot read {}", source.display()))?;
        let mut scan = Self::default();
        scan.walk(vec![Pending::new(PathBuf::new(), source.into())], exclusions)?;
        Ok(scan)
    }

    /// What is in the folders that `.faradayignore` kept this scan out of.
    pub fn of_ignored(&self, source: &Path, exclusions: &Exclusions) -> Result<Self> {
        let ignored = |left_out: &[(PathBuf, Reason)]| -> Vec<_> {
            let paths = left_out.iter().filter(|(_, reason)| *reason == Reason::Ignored);
            let pending = paths.map(|(path, _)| Pending::new(path.clone(), source.join(path)));
            pending.filter(|folder| folder.place.symlink_metadata().is_ok_and(|facts| facts.is_dir())).collect()
        };
        let (mut scan, mut folders) = (Self::default(), ignored(&self.left_out));
        // They may have lists of their own.
        while !folders.is_empty() {
            let known = scan.left_out.len();
            scan.walk(folders, exclusions)?;
            folders = ignored(&scan.left_out[known..]);
        }
        Ok(scan)
    }

    /// Breadth first, so that depth costs no stack and a scan that is cut short has seen the top of the tree.
    fn walk(&mut self, mut level: Vec<Pending>, exclusions: &Exclusions) -> Result<()> {
        let seen = AtomicUsize::new(self.entries.len());
        while !level.is_empty() {
            let listed = level.into_par_iter().map(|folder| list(folder, exclusions, &seen));
            let listed: Vec<_> = listed.collect::<Result<_>>()?;
            level = Vec::new();
            for (found, below) in listed {
                self.entries.extend(found.entries);
                self.left_out.extend(found.left_out);
                level.extend(below);
            }
        }
        Ok(())
    }

    /// Where the user's `file` is in the workspace, if it came with the source.
    pub fn find(&self, source: &Path, file: &Path) -> Option<PathBuf> {
        let path = file.canonicalize().ok()?.strip_prefix(source).ok()?.to_owned();
        (path.as_os_str().is_empty() || self.holds(&path)).then_some(path)
    }

    fn holds(&self, path: &Path) -> bool {
        self.entries.iter().any(|entry| entry.path.as_os_str() == path.as_os_str())
    }

    /// Puts a file or folder from elsewhere at the top of the workspace, and returns its name there.
    pub fn add(&mut self, file: &Path, exclusions: &Exclusions) -> Result<PathBuf> {
        let refuse = |why: &str| Error::usage(format!("cannot add {}: {why}", file.display()));
        let place = file.canonicalize().map_err(|error| refuse(&error.to_string()))?;
        let name = PathBuf::from(file.file_name().or(place.file_name()).ok_or_else(|| refuse("it has no name"))?);
        if self.added.get(&name) == Some(&place) {
            return Ok(name);
        }
        if self.holds(&name) || name == Path::new(super::OUTPUTS) {
            return Err(refuse(&format!("the workspace already has a {}", shown(&name))).hint("rename one of the two"));
        }
        let facts = place.metadata().ok().filter(|facts| is_readable(&place, facts));
        let entry = facts.and_then(|facts| Entry::describe(name.clone(), &facts, || fs::read_link(&place)).ok()?);
        self.entries.push(entry.ok_or_else(|| refuse("it is not a file or folder that you may read"))?);
        if place.is_dir() {
            self.walk(vec![Pending::new(name.clone(), place.clone())], exclusions)?;
        }
        self.added.insert(name.clone(), place);
        Ok(name)
    }

    pub fn bytes(&self) -> u64 {
        self.entries.iter().map(Entry::size).fold(0, u64::saturating_add)
    }

    pub fn is_cut_short(&self) -> bool {
        self.entries.len() > MOST_ENTRIES
    }

    pub fn check_size(&self, source: &Path, free_bytes: u64) -> Result<()> {
        let size = ByteSize(self.bytes());
        let problem = if self.is_cut_short() {
            format!("it has more than {MOST_ENTRIES} files and folders")
        } else if size.0 > MOST_BYTES {
            format!("it holds {size}, and the limit is {}", ByteSize(MOST_BYTES))
        } else if size.0 > free_bytes {
            format!("it holds {size}, and runtime.workspace.copy_root has {} free", ByteSize(free_bytes))
        } else {
            return Ok(());
        };
        let mut parts: Vec<_> = self.top_level().into_values().collect();
        parts.sort_by_key(|part| std::cmp::Reverse(if self.is_cut_short() { part.files as u64 } else { part.bytes }));
        let largest: Vec<_> = parts.iter().take(5).map(Part::to_string).collect();
        let message =
            format!("{} is too large to copy: {problem}. The largest: {}", source.display(), largest.join(", "));
        Err(Error::new(ErrorKind::Usage, message).hint(
            "list what the run does not need in .faradayignore, give large data read-only through execution.mounts, \
             or work on the folder itself with runtime.workspace.init_mode: bind",
        ))
    }

    /// Each entry at the top of the workspace, with the totals of what it holds.
    pub fn top_level(&self) -> BTreeMap<&Path, Part<'_>> {
        let mut parts = BTreeMap::new();
        for entry in &self.entries {
            let name = Path::new(entry.path.iter().next().unwrap_or_default());
            let part = parts.entry(name).or_insert(Part { entry, files: 0, bytes: 0 });
            part.files += usize::from(!entry.is_folder());
            part.bytes = part.bytes.saturating_add(entry.size());
        }
        parts
    }
}

pub(super) struct Part<'a> {
    pub entry: &'a Entry,
    pub files: usize,
    pub bytes: u64,
}

impl std::fmt::Display for Part<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (name, size) = (shown(&self.entry.path), ByteSize(self.bytes));
        match &self.entry.kind {
            super::Kind::File { .. } => write!(f, "{name} ({size})"),
            super::Kind::Folder => write!(f, "{name}/ ({}, {size})", count(self.files, "file")),
            super::Kind::Link { target } => write!(f, "{name} -> {}", shown(target)),
        }
    }
}

fn list(folder: Pending, exclusions: &Exclusions, seen: &AtomicUsize) -> Result<(Scan, Vec<Pending>)> {
    let Pending { path, place, mut rules } = folder;
    let (mut found, mut below) = (Scan::default(), Vec::new());
    if place.join(IGNORE_FILE).is_file() {
        rules.add_those_of(&place)?;
    }
    let Ok(children) = fs::read_dir(&place) else {
        found.left_out.push((path, Reason::Unreadable));
        return Ok((found, below));
    };
    for child in children {
        let child = child.with_context(|| format!("cannot read {}", place.display()))?;
        let (path, place) = (path.join(child.file_name()), child.path());
        let facts = match child.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            facts => facts.map_err(|_| Reason::Unreadable),
        };
        match facts.and_then(|facts| admit(&path, &place, &facts, exclusions, &rules)) {
            Ok(_) if seen.fetch_add(1, Ordering::Relaxed) > MOST_ENTRIES => break,
            Ok(entry) => {
                below.extend(entry.is_folder().then(|| Pending { path, place, rules: rules.clone() }));
                found.entries.push(entry);
            }
            Err(reason) => found.left_out.push((path, reason)),
        }
    }
    Ok((found, below))
}

fn admit(path: &Path, place: &Path, facts: &Metadata, own: &Exclusions, rules: &IgnoreRules) -> Result<Entry, Reason> {
    match own.reason(path, place, facts, rules) {
        Some(reason) => Err(reason),
        None if path.as_os_str().len() > LONGEST_PATH => Err(Reason::TooDeep),
        None if !is_readable(place, facts) => Err(Reason::Unreadable),
        None => (Entry::describe(path.into(), facts, || fs::read_link(place)))
            .map_err(|_| Reason::Unreadable)?
            .ok_or(Reason::Special),
    }
}

/// Most files are open to everyone, which saves asking the system.
fn is_readable(place: &Path, facts: &Metadata) -> bool {
    let (bits, access) =
        if facts.is_dir() { (0o555, Access::READ_OK | Access::EXEC_OK) } else { (0o444, Access::READ_OK) };
    facts.is_symlink() || facts.mode() & bits == bits || rustix::fs::access(place, access).is_ok()
}
