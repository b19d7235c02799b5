//! From a local folder to objects.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::{Attribute, Attributes, GetOptions, ObjectStoreExt, PutMultipartOptions, WriteMultipart};

use super::bucket::{Bucket, Key};
use crate::error::{Context, Result};
use crate::record::{BATCH_SUMMARY, RunFolder};
use crate::util::blocking;

/// A larger file goes in parts of this size, of which S3 allows 10,000.
const PART: u64 = 8 * bytesize::MIB;
const MOST_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 3;
const FILES_AT_ONCE: usize = 8;
/// Stores have no links, so one becomes a small object that holds its target.
const LINK_SUFFIX: &str = ".faraday-link";
/// A reader takes these to mean that everything else is there.
const LAST: [&str; 2] = ["run_artifacts/result.json", BATCH_SUMMARY];

#[derive(Default)]
pub struct Uploader {
    sent: Mutex<BTreeMap<PathBuf, Version>>,
}

/// The size, the inode and the time of the last change, which unlike that of modification cannot be set.
type Version = (u64, u64, i64, i64);

struct Local {
    path: PathBuf,
    key: Key,
    is_link: bool,
    size: u64,
    version: Version,
}

impl Uploader {
    pub async fn upload(&self, bucket: &Bucket, root: &Path, key: &Key) -> Result<()> {
        let (folder, prefix) = (root.to_owned(), key.clone());
        let files = blocking(move || walk(&folder, &prefix)).await?;
        // Without the right to list, everything is sent.
        let listing = bucket.client.list(Some(key)).map_ok(|object| (object.location, object.size));
        let mut stored: HashMap<_, _> = listing.try_collect().await.unwrap_or_default();
        let mut phases: [Vec<Local>; 3] = Default::default();
        for file in files {
            if stored.remove(&file.key) != Some(file.size) || self.sent().get(&file.path) != Some(&file.version) {
                let is_last = LAST.iter().any(|name| file.path.ends_with(name));
                phases[if file.size > PART { 1 } else { 2 * usize::from(is_last) }].push(file);
            }
        }
        for (files, at_once) in phases.into_iter().zip([FILES_AT_ONCE, 1, FILES_AT_ONCE]) {
            stream::iter(files).map(Ok).try_for_each_concurrent(at_once, |file| self.send(bucket, file)).await?;
        }
        for stale in stored.keys().filter(|stale| was_removed(root, key, stale)) {
            let _ = bucket.client.delete(stale).await;
        }
        Ok(())
    }

    pub fn forget(&self, folder: &Path) {
        self.sent().retain(|path, _| !path.starts_with(folder));
    }

    fn sent(&self) -> MutexGuard<'_, BTreeMap<PathBuf, Version>> {
        self.sent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn send(&self, bucket: &Bucket, file: Local) -> Result<()> {
        if file.size > PART {
            send_in_parts(bucket, &file).await?;
        } else {
            let bytes = match file.is_link {
                true => tokio::fs::read_link(&file.path).await.map(|target| target.into_os_string().into_vec()),
                false => tokio::fs::read(&file.path).await,
            };
            let bytes = bytes.with_context(|| unreadable(&file.path))?;
            bucket.client.put(&file.key, bytes.into()).await.map_err(|error| bucket.explain("upload to", &error))?;
        }
        self.sent().insert(file.path, file.version);
        Ok(())
    }
}

/// The object carries its hash, so that a later `resume` need not send it again.
async fn send_in_parts(bucket: &Bucket, file: &Local) -> Result<()> {
    let failed = |error| bucket.explain("upload to", &error);
    let path = file.path.clone();
    let hash = blocking(move || {
        let hash = File::open(&path).and_then(|file| Ok(blake3::Hasher::new().update_reader(file)?.finalize()));
        hash.with_context(|| unreadable(&path))
    });
    let (name, hash) = (Attribute::Metadata("blake3".into()), hash.await?.to_string());
    let stored = bucket.client.get_opts(&file.key, GetOptions { head: true, ..GetOptions::default() }).await;
    if stored.is_ok_and(|stored| stored.attributes.get(&name).is_some_and(|stored| **stored == hash)) {
        return Ok(());
    }

    let source = Arc::new(File::open(&file.path).with_context(|| unreadable(&file.path))?);
    let options = PutMultipartOptions::from(Attributes::from_iter([(name, hash)]));
    let upload = bucket.client.put_multipart_opts(&file.key, options).await.map_err(failed)?;
    let part_size = PART.max(file.size.div_ceil(MOST_PARTS));
    let mut parts = WriteMultipart::new_with_chunk_size(upload, part_size as usize);
    let feed = async {
        for _ in 0..file.size.div_ceil(part_size) {
            parts.wait_for_capacity(PARTS_AT_ONCE).await.map_err(failed)?;
            let (source, path) = (source.clone(), file.path.clone());
            let read = blocking(move || {
                let mut part = Vec::with_capacity(part_size as usize);
                source.take(part_size).read_to_end(&mut part).with_context(|| unreadable(&path))?;
                Ok(part)
            });
            parts.put(read.await?.into());
        }
        Ok(())
    };
    match feed.await {
        Ok(()) => parts.finish().await.map(drop).map_err(failed),
        Err(error) => {
            // Parts that are left behind are charged for.
            let _ = parts.abort().await;
            Err(error)
        }
    }
}

/// Links are never followed: the sandbox chose where they point.
fn walk(root: &Path, prefix: &Key) -> Result<Vec<Local>> {
    let mut files = Vec::new();
    for entry in ignore::WalkBuilder::new(root).standard_filters(false).build() {
        let entry = entry.with_context(|| unreadable(root))?;
        let facts = entry.metadata().with_context(|| unreadable(entry.path()))?;
        let mut name = entry.path().strip_prefix(root).with_context(|| unreadable(root))?.as_os_str().to_owned();
        if facts.is_symlink() {
            name.push(LINK_SUFFIX);
        } else if !facts.is_file() {
            continue;
        }
        let key = key_under(prefix, name.as_ref())?;
        files.push(Local {
            path: entry.into_path(),
            key,
            is_link: facts.is_symlink(),
            size: facts.len(),
            version: version(&facts),
        });
    }
    Ok(files)
}

fn version(facts: &Metadata) -> Version {
    (facts.len(), facts.ino(), facts.ctime(), facts.ctime_nsec())
}

/// Whether an object with no local file is left from an earlier state, or attempt, of a run that is here.
/// The other runs of a batch may have no local folder any more, and stay as they are.
fn was_removed(root: &Path, prefix: &Key, key: &Key) -> bool {
    let mut path = root.to_owned();
    path.extend(key.prefix_match(prefix).into_iter().flatten().map(|part| part.as_ref().to_owned()));
    path.ancestors().take_while(|folder| folder.starts_with(root)).any(|folder| RunFolder::at(folder).exists())
}

pub fn key_under(prefix: &Key, relative: &Path) -> Result<Key> {
    let parts = prefix.parts().map(|part| part.as_ref().to_owned()).chain(relative.iter().map(key_part));
    Key::parse(parts.collect::<Vec<_>>().join("/")).with_context(|| format!("cannot store {}", relative.display()))
}

/// A file's name, with `%XX` for the bytes that no key may hold.
pub fn key_part(name: &OsStr) -> String {
    let mut part = String::new();
    for chunk in name.as_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            if c.is_ascii_control() { part += &format!("%{:02X}", u32::from(c)) } else { part.push(c) }
        }
        part.extend(chunk.invalid().iter().map(|byte| format!("%{byte:02X}")));
    }
    part
}

fn unreadable(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
