//! Files on the channel.
//!
//! A file is a message with its record and its first bytes, and then as many messages of bytes as its size calls for.
//! A link's target takes the place of the bytes. What is cut short is an error, and never a short file.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};
use futures::executor::block_on;

use super::channel::{Channel, Receiver, Sender, garbled};
use super::frame::{number, pack, unpack};
use crate::error::{Context, Error, Result};
use crate::util::blocking;
use crate::workspace::{Entry, Kind, Restore};

const LONGEST_PATH: usize = 8192;
/// Kubernetes passes on large messages faster than small ones.
const CHUNK: u64 = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Found {
    File,
    Folder,
    Link,
    /// A FIFO, a socket or a device.
    Special,
    Unreadable,
    /// A cache or a mount, which is not looked into.
    Skipped,
    Absent,
}

/// What the guest says of one path: `KIND MODE SIZE MTIME CTIME PATH`.
#[derive(Debug, Clone)]
pub struct Record {
    pub found: Found,
    pub path: PathBuf,
    pub stamp: Stamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub mode: u32,
    pub size: u64,
    pub mtime: i64,
    /// Code cannot set it, so it shows every change. The guest moves it on when the folder above has been replaced.
    pub ctime: i64,
}

impl Record {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut words = text.splitn(6, |&byte| byte == b' ');
        let found = match words.next()? {
            b"file" => Found::File,
            b"folder" => Found::Folder,
            b"link" => Found::Link,
            b"special" => Found::Special,
            b"unreadable" => Found::Unreadable,
            b"skipped" => Found::Skipped,
            b"absent" => Found::Absent,
            _ => return None,
        };
        let (mode, size) = (number(words.next()?)?, number(words.next()?)?);
        // A file system holds dates beyond those of 64-bit nanoseconds.
        let mut time = || Some(number::<i128>(words.next()?)?.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
        let stamp = Stamp { mode, size, mtime: time()?, ctime: time()? };
        Some(Self { found, stamp, path: path_of(words.next().filter(|path| path.len() <= LONGEST_PATH)?) })
    }

    /// `content` is that of the record's first message.
    pub fn entry(&self, content: &[u8]) -> Option<Entry> {
        let kind = match self.found {
            Found::File => Kind::File { size: self.stamp.size },
            Found::Folder => Kind::Folder,
            Found::Link if content.len() <= LONGEST_PATH => Kind::Link { target: path_of(content) },
            _ => return None,
        };
        Some(Entry { path: self.path.clone(), kind, mode: self.stamp.mode, mtime: self.stamp.mtime })
    }
}

pub fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

pub fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub fn record_of(entry: &Entry) -> Vec<u8> {
    let kind = match entry.kind {
        Kind::File { .. } => "file",
        Kind::Folder => "folder",
        Kind::Link { .. } => "link",
    };
    [format!("{kind} {} {} {} 0 ", entry.mode, entry.size(), entry.mtime).as_bytes(), bytes_of(&entry.path)].concat()
}

/// The bytes of one file as they arrive. Reading blocks.
pub struct Download<'a> {
    receiver: &'a mut Receiver,
    pub chunk: Bytes,
    /// How many are still to come after `chunk`.
    left: u64,
}

impl<'a> Download<'a> {
    pub async fn start(receiver: &'a mut Receiver) -> Result<(Record, Self)> {
        let mut fields = unpack(receiver.expect().await?);
        let record = fields.next().and_then(|record| Record::parse(&record));
        let (record, chunk) = record.zip(fields.next()).ok_or_else(garbled)?;
        let left = if record.found == Found::File { record.stamp.size.saturating_sub(chunk.len() as u64) } else { 0 };
        Ok((record, Self { receiver, chunk, left }))
    }

    /// Moves on to the next chunk, if there is one.
    pub async fn advance(&mut self) -> Result<bool> {
        if self.left == 0 {
            return Ok(false);
        }
        let left = std::mem::take(&mut self.left);
        self.chunk = self.receiver.expect().await?;
        if self.chunk.is_empty() {
            return Err(Error::failed("it changed while it was being read"));
        }
        self.left = left.checked_sub(self.chunk.len() as u64).ok_or_else(garbled)?;
        Ok(true)
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.is_empty() {
            block_on(self.advance()).map_err(io::Error::other)?;
        }
        let length = buffer.len().min(self.chunk.len());
        self.chunk.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}

pub async fn read_file(channel: &Channel, path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut stream = channel.request([b"read", bytes_of(path)]);
    let (record, mut download) = Download::start(&mut stream.receiver).await?;
    if record.found != Found::File {
        return Err(Error::failed("it is not a file"));
    }
    if record.stamp.size > limit {
        return Err(Error::failed(format!("it is larger than the limit of {}", bytesize::ByteSize(limit))));
    }
    let mut content = download.chunk.to_vec();
    while download.advance().await? {
        content.extend_from_slice(&download.chunk);
    }
    Ok(content)
}

/// Sends entries into a folder of the sandbox. Its calls block.
pub struct Upload(Sender);

/// `folder` is absolute, or else starts at the workspace.
pub async fn upload(
    channel: &Channel,
    folder: &Path,
    send: impl FnOnce(&mut Upload) -> Result<()> + Send + 'static,
) -> Result<()> {
    let stream = channel.request([b"put", bytes_of(folder)]);
    let (sender, mut receiver) = (stream.sender, stream.receiver);
    let sent = blocking(move || {
        let mut upload = Upload(sender);
        send(&mut upload).map(|()| upload.0.end())
    });
    tokio::select! {
        biased;
        // If the guest has refused a file, it has the better account.
        reply = receiver.wait() => return reply.map(drop),
        sent = sent => sent?,
    }
    receiver.next().await.map(drop)
}

impl Upload {
    fn send(&mut self, message: Bytes) -> Result<()> {
        block_on(self.0.feed(message))
    }

    pub fn entry(&mut self, entry: &Entry, source: &Path) -> Result<()> {
        match &entry.kind {
            Kind::Folder => self.send(pack([&*record_of(entry), b""])),
            Kind::Link { target } => self.send(pack([&*record_of(entry), bytes_of(target)])),
            Kind::File { .. } => {
                let failed = || format!("cannot send {}", source.display());
                self.file(entry, File::open(source).with_context(failed)?).with_context(failed)
            }
        }
    }

    pub fn file(&mut self, entry: &Entry, mut content: impl Read) -> Result<()> {
        let (mut left, mut record) = (entry.size(), Some(record_of(entry)));
        while left > 0 || record.is_some() {
            let mut chunk = vec![0; left.min(CHUNK) as usize];
            content.read_exact(&mut chunk).context("cannot read it whole")?;
            left -= chunk.len() as u64;
            self.send(match record.take() {
                Some(record) => pack([record, chunk]),
                None => chunk.into(),
            })?;
        }
        Ok(())
    }

    pub fn restore(&mut self, saved: &Restore) -> Result<()> {
        for path in &saved.remove {
            self.send(pack([&*[b"absent 0 0 0 0 ", bytes_of(path)].concat(), b""]))?;
        }
        saved.write.iter().try_for_each(|(entry, source)| self.entry(entry, source))
    }

    /// Sends the file or folder at `source` as `name`. Links are followed, since their targets would not be there.
    pub fn tree(&mut self, source: &Path, name: &Path, with_hidden: bool) -> Result<()> {
        let failed = || format!("cannot read {}", source.display());
        let mut walk = ignore::WalkBuilder::new(source);
        for found in walk.standard_filters(false).hidden(!with_hidden).follow_links(true).build() {
            // The walk's own error repeats the path that its cause names.
            let cause = |error: ignore::Error| error.io_error().map_or_else(|| error.to_string(), io::Error::to_string);
            let found = found.map_err(|error| Error::failed(cause(error)))?.into_path();
            let path = name.iter().chain(found.strip_prefix(source).unwrap_or(&found)).collect();
            let entry = found.metadata().and_then(|facts| Entry::describe(path, &facts, || found.read_link()));
            entry.with_context(failed)?.iter().try_for_each(|entry| self.entry(entry, &found))?;
        }
        Ok(())
    }
}
