//! Append-only files of JSON lines, whose last line a crash may have torn.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Context, ErrorKind, Result};

pub struct LineWriter {
    file: File,
    path: PathBuf,
    length: u64,
}

impl LineWriter {
    /// Goes on after the file's last whole line.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_at(path, || Ok(whole_lines(std::fs::read(path)?).len() as u64))
    }

    pub fn create(path: &Path) -> Result<Self> {
        Self::open_at(path, || Ok(0))
    }

    fn open_at(path: &Path, end: impl FnOnce() -> std::io::Result<u64>) -> Result<Self> {
        let open = || -> std::io::Result<_> {
            let file =
                File::options().append(true).create(true).custom_flags(OFlags::NOFOLLOW.bits() as i32).open(path)?;
            let length = end()?;
            file.set_len(length)?;
            Ok(Self { file, path: path.into(), length })
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    pub fn append(&mut self, value: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(value).context("cannot encode a record")?;
        line.push(b'\n');
        let written = self.file.write_all(&line);
        match written {
            Ok(()) => self.length += line.len() as u64,
            // On a full disk, half a line would spoil the next one.
            Err(_) => drop(self.file.set_len(self.length)),
        }
        let written = written.with_context(|| format!("cannot write {}", self.path.display()));
        written.map_err(|error| error.kind(ErrorKind::Transient).hint("free some space, then use `faraday resume`"))
    }

    pub fn remove_last(&mut self) -> std::io::Result<()> {
        let mut lines = std::fs::read(&self.path)?;
        lines.pop();
        let length = whole_lines(lines).len() as u64;
        self.file.set_len(length).map(|()| self.length = length)
    }
}

pub fn whole_lines(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
    bytes
}

pub fn parse_lines<T: DeserializeOwned>(lines: &[u8]) -> serde_json::Result<Vec<T>> {
    serde_json::Deserializer::from_slice(lines).into_iter().collect()
}
