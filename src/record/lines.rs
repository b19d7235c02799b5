//! Append-only files of JSON lines, whose last line a crash may have torn.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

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
        Self::open_at(path, |file| Ok(whole_lines(file)?.len() as u64))
    }

    pub fn create(path: &Path) -> Result<Self> {
        Self::open_at(path, |_| Ok(0))
    }

    fn open_at(path: &Path, end: impl FnOnce(&File) -> std::io::Result<u64>) -> Result<Self> {
        let open = || -> std::io::Result<_> {
            let file = File::options().read(true).append(true).create(true).open(path)?;
            let length = end(&file)?;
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
}

pub fn whole_lines(mut source: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes)?;
    bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
    Ok(bytes)
}

pub fn parse_lines<T: DeserializeOwned>(lines: &[u8]) -> serde_json::Result<Vec<T>> {
    serde_json::Deserializer::from_slice(lines).into_iter().collect()
}
