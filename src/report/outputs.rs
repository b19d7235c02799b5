//! The files in a run's `agent_outputs`, and no others.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::error::Result;
use crate::record::RunFolder;
use crate::workspace::{Entry, Kind, OUTPUTS, Tree};

/// What a notebook or a page carries in itself: of one file, and of all.
const LARGEST_EMBEDDED: u64 = 10 * bytesize::MB;
const MOST_EMBEDDED: u64 = 50 * bytesize::MB;

/// Browsers show these in an `<img>`, where even SVG runs nothing and loads nothing.
const PICTURES: [&str; 5] = ["image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml"];

pub struct Outputs(Tree);

impl Outputs {
    pub fn of(folder: &RunFolder) -> Result<Self> {
        Tree::open(folder.path()).map(Self)
    }

    /// Sorted by path, which starts at the run folder. A link stands for the file that it leads to.
    pub fn list(&self) -> Vec<Entry> {
        let as_file = |entry: Entry| match entry.is_file() {
            true => Some(entry),
            false => {
                let size = self.open(&entry.path).ok()?.metadata().ok()?.len();
                Some(Entry { kind: Kind::File { size }, ..entry })
            }
        };
        let mut files: Vec<_> = self.0.walk(Path::new(OUTPUTS)).into_iter().filter_map(as_file).collect();
        files.sort_by(|a, b| a.path.cmp(&b.path));
        files
    }

    pub fn open(&self, path: &Path) -> io::Result<File> {
        if !path.starts_with(OUTPUTS) || path.components().any(|part| part == Component::ParentDir) {
            return Err(io::ErrorKind::NotFound.into());
        }
        self.0.read(path)
    }

    /// The first `limit` bytes.
    pub(super) fn start_of(&self, path: &Path, limit: u64) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(path).ok()?.take(limit).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    /// Gives files in base64, until they amount to more than can be sent to a colleague.
    pub(super) fn embedder(&self) -> impl FnMut(&Entry) -> Option<String> {
        let mut room = MOST_EMBEDDED;
        move |file| {
            room = room.checked_sub(file.size()).filter(|_| file.size() <= LARGEST_EMBEDDED)?;
            self.start_of(&file.path, file.size()).map(|bytes| BASE64_STANDARD.encode(bytes))
        }
    }
}

pub(super) fn picture_type(path: &Path) -> Option<&'static str> {
    mime_guess::from_path(path).first_raw().filter(|media_type| PICTURES.contains(media_type))
}
