//! Folders as tar archives: workspaces on the way up, and run folders on the way down.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use bytesize::ByteSize;
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tar::{EntryType, Header};
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use crate::error::{Context, Error, Result, describe};
use crate::workspace::{Entry, Kind, Tree, is_plain};

const MOST_ENTRIES: usize = 500_000;
/// What may come between two files. The tar reader holds a long name in memory.
const LONGEST_HEADER: u64 = bytesize::MIB;
const PIECE: usize = 128 * 1024;
const GZIP: u8 = 0x1f;
const NANOSECONDS: i64 = 1_000_000_000;

/// Writes `entries` of `root` as a tar. The same files give the same bytes.
pub fn pack(root: &Tree, entries: &[Entry], to: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(BufWriter::with_capacity(PIECE, to));
    for entry in entries {
        let mut header = Header::new_gnu();
        header.set_mode(entry.mode);
        header.set_mtime((entry.mtime / NANOSECONDS).try_into().unwrap_or(0));
        header.set_size(0);
        match &entry.kind {
            Kind::File { .. } => {
                let file = root.read(&entry.path)?;
                // A live run's files grow.
                let size = file.metadata()?.len();
                header.set_size(size);
                archive.append_data(&mut header, &entry.path, file.take(size))?;
            }
            Kind::Folder => {
                header.set_entry_type(EntryType::Directory);
                archive.append_data(&mut header, &entry.path, io::empty())?;
            }
            Kind::Link { target } => {
                header.set_entry_type(EntryType::Symlink);
                archive.append_link(&mut header, &entry.path, target)?;
            }
        }
    }
    archive.into_inner()?.flush()
}

/// A compressed tar, made as fast as it is read. A failure is the stream's last item.
pub fn send(root: Tree, entries: Vec<Entry>) -> impl Stream<Item = io::Result<Bytes>> + Send {
    let (reader, writer) = tokio::io::duplex(PIECE);
    let mut compressed = GzEncoder::new(SyncIoBridge::new(writer), Compression::fast());
    let packed = on_own_thread(move || pack(&root, &entries, &mut compressed).and_then(|()| compressed.try_finish()));
    let failure = stream::once(packed).filter_map(async |packed| packed.flatten().err().map(Err));
    ReaderStream::with_capacity(reader, PIECE).chain(failure)
}

/// [`unpack`], from the network.
pub async fn receive<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
    body: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
    folder: &Path,
    limit: u64,
    is_wanted: fn(&Entry) -> bool,
) -> Result<blake3::Hash> {
    let body = body.map_err(|error| io::Error::new(io::ErrorKind::ConnectionAborted, error));
    let (body, folder) = (SyncIoBridge::new(StreamReader::new(Box::pin(body))), folder.to_owned());
    on_own_thread(move || unpack(body, &folder, limit, is_wanted)).await.context("cannot unpack")?
}

/// Unpacks an untrusted tar or tar.gz, and returns the hash of the tar. Nothing is written outside `folder`.
pub fn unpack(source: impl Read, folder: &Path, limit: u64, is_wanted: fn(&Entry) -> bool) -> Result<blake3::Hash> {
    let (tree, mut source) = (Tree::open(folder)?, BufReader::with_capacity(PIECE, source));
    let is_compressed = source.fill_buf().map_err(explain)?.first() == Some(&GZIP);
    let source: Box<dyn Read> = if is_compressed { Box::new(GzDecoder::new(source)) } else { Box::new(source) };
    let allowance = Cell::new(LONGEST_HEADER);
    let mut archive = tar::Archive::new(Metered { source, allowance: &allowance, hasher: blake3::Hasher::new() });
    let mut total = 0_u64;
    for (number, member) in archive.entries().map_err(explain)?.enumerate() {
        let member = member.map_err(explain)?;
        total = total.saturating_add(member.size());
        check_size(total, number + 1, limit)?;
        allowance.set(LONGEST_HEADER.saturating_add(member.size()));
        let Some(entry) = entry_of(&member)?.filter(is_wanted) else { continue };
        let placed = match entry.kind {
            Kind::File { .. } => (tree.receive(Path::new(""), &entry, entry.mode | 0o400, member))
                .and_then(|draft| draft.place(&entry.path)),
            _ => tree.create(&entry.path, &entry.kind),
        };
        placed.map_err(explain)?;
        allowance.set(LONGEST_HEADER);
    }
    // The checksum of a compressed archive comes last.
    let mut rest = archive.into_inner();
    io::copy(&mut rest, &mut io::sink()).map_err(explain)?;
    // It is what a pipe brings from a `tar` that has failed.
    if rest.hasher.count() == 0 {
        return Err(explain(io::Error::other("it is empty")));
    }
    Ok(rest.hasher.finalize())
}

pub fn check_size(bytes: u64, entries: usize, limit: u64) -> Result<()> {
    if bytes <= limit && entries <= MOST_ENTRIES {
        return Ok(());
    }
    Err(Error::usage(format!("the folder is larger than the limit of {} or {MOST_ENTRIES} files", ByteSize(limit)))
        .hint("list what the run does not need in .faradayignore, or have the data put on a claim"))
}

/// `None` for what stands for no file: the archive's own folder, and notes on the whole archive.
fn entry_of(member: &tar::Entry<impl Read>) -> Result<Option<Entry>> {
    let (header, typed) = (member.header(), member.path().map_err(explain)?);
    let path: PathBuf = typed.components().filter(|part| *part != Component::CurDir).collect();
    let refuse = |why: &str| Error::usage(format!("the archive holds {typed:?}, which {why}"));
    let kind = match header.entry_type() {
        EntryType::XGlobalHeader => return Ok(None),
        EntryType::Directory if path.as_os_str().is_empty() => return Ok(None),
        _ if !is_plain(&path) => return Err(refuse("is not a path within it")),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => Kind::File { size: member.size() },
        EntryType::Directory => Kind::Folder,
        EntryType::Symlink => Kind::Link { target: member.link_name().map_err(explain)?.unwrap_or_default().into() },
        _ => {
            return Err(refuse("is no file, folder or symbolic link")
                .hint("leave it out; `tar --hard-dereference` stores hard links as files"));
        }
    };
    let mtime = i64::try_from(header.mtime().unwrap_or(0)).unwrap_or(0).saturating_mul(NANOSECONDS);
    Ok(Some(Entry { path, kind, mode: header.mode().unwrap_or(0o644) & 0o777, mtime }))
}

fn explain(error: io::Error) -> Error {
    let message = format!("cannot unpack the archive: {}", describe(&error));
    match error.kind() {
        io::ErrorKind::ConnectionAborted => Error::transient(message),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::failed(message),
        _ => Error::usage(message).hint("it must be a whole tar file, plain or compressed with gzip"),
    }
}

/// Hashes what is read, and fails once the allowance is spent.
struct Metered<'a> {
    source: Box<dyn Read + 'a>,
    allowance: &'a Cell<u64>,
    hasher: blake3::Hasher,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("it has too much that belongs to no file"))?);
        self.hasher.update(&buffer[..length]);
        Ok(length)
    }
}

/// A slow peer must not use up the runtime's pool of threads, which runs need.
fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> impl Future<Output = io::Result<T>> {
    let (sender, outcome) = tokio::sync::oneshot::channel();
    let spawned = std::thread::Builder::new().spawn(move || drop(sender.send(work())));
    async move {
        spawned?;
        outcome.await.map_err(io::Error::other)
    }
}
