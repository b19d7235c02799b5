//! Choosing a snapshot's files and reading them into an index.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::{ByteSize, MIB};
use futures::{StreamExt, stream};
use rustix::fs::{Mode, OFlags, openat};
use tokio::sync::{Mutex, mpsc};

use super::index::{Document, Index};
use crate::error::{Context, Error, Result};
use crate::tools::extract::{self, LARGEST_DOCUMENT};
use crate::util::blocking;
use crate::workspace::Snapshot;

const LARGEST_TEXT: u64 = 16 * MIB;
const MOST_TEXT: usize = 256 * MIB as usize;
const TIME_LIMIT: Duration = Duration::from_secs(180);
const READ_AHEAD: usize = 8;
/// Beside hidden folders: what tools keep, rather than people.
const SKIPPED_FOLDERS: &[&str] = &["node_modules", "site-packages", "__pycache__"];

pub(super) struct Indexed {
    pub index: Arc<Mutex<Index>>,
    pub files: usize,
    /// Each with its reason, so that "no match" is not taken for "not there".
    pub left_out: Vec<String>,
}

enum Content {
    Text(String),
    Pdf(Vec<u8>),
    Binary,
}

pub(super) async fn index(snapshot: &Snapshot) -> Result<Indexed> {
    let mut entries: Vec<_> = snapshot.ready().await?.items().iter().map(|item| &item.entry).collect();
    entries.retain(|entry| entry.is_file() && !is_in_skipped_folder(&entry.path));
    // Small files first, so that it is bulk data that meets the limits, and not notes.
    entries.sort_by_key(|entry| entry.size());
    let paths: Vec<_> = entries.into_iter().map(|entry| entry.path.clone()).collect();
    let root = Arc::new(File::open(snapshot.root()).context("cannot open the workspace")?);

    let (sender, mut receiver) = mpsc::channel::<Vec<Document>>(READ_AHEAD);
    let write = blocking(move || Index::of(std::iter::from_fn(|| receiver.blocking_recv()).flatten()));
    let (index, (files, left_out)) = tokio::join!(write, feed(root, paths, sender));
    Ok(Indexed { index: Arc::new(index?.into()), files, left_out })
}

async fn feed(root: Arc<File>, paths: Vec<PathBuf>, index: mpsc::Sender<Vec<Document>>) -> (usize, Vec<String>) {
    let (mut files, mut bytes, mut left_out) = (0, 0, Vec::new());
    let (mut remaining, started) = (paths.len(), Instant::now());
    let mut read = stream::iter(paths).map(|path| documents(root.clone(), path)).buffered(READ_AHEAD);
    while let Some(documents) = read.next().await {
        remaining -= 1;
        match documents {
            Ok(documents) if documents.is_empty() => {}
            Ok(documents) => {
                files += 1;
                bytes += documents.iter().map(|document| document.text.len()).sum::<usize>();
                if index.send(documents).await.is_err() {
                    break;
                }
            }
            Err(error) => left_out.push(error.message),
        }
        if remaining > 0 && (bytes > MOST_TEXT || started.elapsed() > TIME_LIMIT) {
            left_out.insert(0, format!("the {remaining} largest files (the index is full)"));
            break;
        }
    }
    (files, left_out)
}

/// One for a text file, one for each page of a PDF, and none for anything else.
async fn documents(root: Arc<File>, path: PathBuf) -> Result<Vec<Document>> {
    let name = path.display().to_string();
    Ok(match blocking(move || read(&root, &path)).await.context(&name)? {
        Content::Text(text) => vec![Document { place: name.clone(), title: name, text }],
        Content::Pdf(bytes) => {
            let pages = extract::pdf_pages(bytes).await.context(&name)?.into_iter().zip(1..);
            let title = |number| if number == 1 { name.clone() } else { String::new() };
            pages
                .map(|(text, number)| Document { place: format!("{name} (page {number})"), title: title(number), text })
                .collect()
        }
        Content::Binary => Vec::new(),
    })
}

fn read(root: &File, path: &Path) -> Result<Content> {
    let unreadable = |error: io::Error| Error::failed(error.to_string());
    let file = open_without_links(root, path).map_err(unreadable)?;
    let mut bytes = Vec::new();
    (&file).take(8192).read_to_end(&mut bytes).map_err(unreadable)?;
    let is_pdf = extract::is_pdf(&bytes);
    if !is_pdf && bytes.contains(&0) && encoding_rs::Encoding::for_bom(&bytes).is_none() {
        return Ok(Content::Binary);
    }
    let limit = if is_pdf { LARGEST_DOCUMENT } else { LARGEST_TEXT };
    if file.metadata().map_err(unreadable)?.len() > limit {
        return Err(Error::failed(format!("larger than {}", ByteSize(limit))));
    }
    file.take(limit).read_to_end(&mut bytes).map_err(unreadable)?;
    if is_pdf {
        return Ok(Content::Pdf(bytes));
    }
    // Unlike `util::decode_text`, this lets a stray byte pass: the words around it can still be found.
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    Ok(Content::Text(text.replace("\r\n", "\n").replace('\r', "\n").replace('\0', " ")))
}

/// In bind mode, code can swap a file or a folder for a link to one that it may not read, such as `.env`.
fn open_without_links(root: &File, path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    path.iter().try_fold(root.try_clone()?, |folder, name| Ok(openat(folder, name, flags, Mode::empty())?.into()))
}

fn is_in_skipped_folder(path: &Path) -> bool {
    let mut folders = path.parent().into_iter().flatten().map(|name| name.to_string_lossy());
    folders.any(|name| name.starts_with('.') || SKIPPED_FOLDERS.contains(&&*name))
}
