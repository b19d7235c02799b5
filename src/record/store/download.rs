//! From objects to a local folder, so that whatever reads runs works on addresses too.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytesize::ByteSize;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt};
use tokio::io::AsyncWriteExt;
use url::Url;

use super::bucket::{self, Bucket};
use crate::config::{Env, Location};
use crate::error::{Context, Error, Result};
use crate::record::{BATCH_SUMMARY, RunFolder};
use crate::util::{blocking, create_private, free_bytes};

const MOST_OBJECTS: usize = 500_000;
const OBJECTS_AT_ONCE: usize = 16;

/// By the path under the prefix, which is empty if the address names one object.
type Objects = BTreeMap<PathBuf, ObjectMeta>;

/// A local path with what `location` holds, downloaded if need be. It is only for reading.
pub async fn fetch(location: &Location, env: &Env) -> Result<PathBuf> {
    let address = match location {
        Location::Folder(path) => return Ok(path.clone()),
        Location::Bucket(address) => address,
    };
    let (staged, cached) = (staged(address, env)?, cached(address, env)?);
    // A run that is under way, or that could not be uploaded, is newer here than there.
    if RunFolder::at(&staged).exists() {
        return Ok(staged);
    }
    bring(address, &cached, env).await.map(|()| cached)
}

/// Like [`fetch`], for a run or batch that is to go on: the folder is one that will be uploaded again.
pub async fn check_out(location: &Location, env: &Env) -> Result<PathBuf> {
    let Location::Bucket(address) = location else { return fetch(location, env).await };
    let staged = staged(address, env)?;
    if !staged.is_dir() {
        // Only a whole run may be staged, since its upload removes from the store what it lacks.
        let draft = staged.with_added_extension("partial");
        bring(address, &draft, env).await?;
        if !RunFolder::at(&draft).exists() && !draft.join(BATCH_SUMMARY).exists() {
            let _ = fs::remove_dir_all(&draft).or_else(|_| fs::remove_file(&draft));
            bucket::remove_empty_parents(&draft);
            let stray = Error::usage(format!("{address} is neither a run nor a batch"));
            return Err(stray.hint("`faraday runs` lists the runs"));
        }
        fs::rename(draft, &staged).with_context(|| format!("cannot make {}", staged.display()))?;
    }
    Ok(staged)
}

/// Like [`fetch`], for the objects whose keys under `location` are `wanted`. There need be none.
pub async fn fetch_only(
    location: &Location,
    env: &Env,
    wanted: impl Fn(&str) -> bool + Send + Sync,
) -> Result<PathBuf> {
    let address = match location {
        Location::Folder(path) => return Ok(path.clone()),
        Location::Bucket(address) => address,
    };
    let (bucket, folder) = (Bucket::open(address, env).await?, cached(address, env)?);
    let objects = list(&bucket, &wanted).await?;
    create_private(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    mirror(&bucket, objects, &folder, &wanted).await.map(|()| folder)
}

/// Returns the cache's folder, if there was one to remove.
pub fn clear_cache(env: &Env) -> Option<PathBuf> {
    Some(cache(env)).filter(|cache| fs::remove_dir_all(cache).is_ok())
}

fn cache(env: &Env) -> PathBuf {
    env.path("~/.faraday/downloads")
}

fn cached(address: &Url, env: &Env) -> Result<PathBuf> {
    Ok(cache(env).join(bucket::as_path(address)?))
}

/// The local folder whose files are on their way to `address`.
pub fn staged(address: &Url, env: &Env) -> Result<PathBuf> {
    Ok(env.cwd.join(bucket::staged(address)?))
}

async fn bring(address: &Url, path: &Path, env: &Env) -> Result<()> {
    let bucket = Bucket::open(address, env).await?;
    let mut objects = list(&bucket, &|_| true).await?;
    if objects.is_empty() {
        let nothing = || Error::usage(format!("there is nothing at {address}")).hint("`faraday runs` lists the runs");
        let object = match bucket.client.head(&bucket.prefix).await {
            Ok(object) if !bucket.prefix.is_root() => object,
            Ok(_) | Err(object_store::Error::NotFound { .. }) => return Err(nothing()),
            Err(error) => return Err(bucket.explain("read", &error)),
        };
        objects.insert(PathBuf::new(), object);
    }
    mirror(&bucket, objects, path, &|_| true).await?;
    // Stores have no empty folders.
    if RunFolder::at(path).exists() {
        RunFolder::create(path.into())?;
    }
    Ok(())
}

async fn list(bucket: &Bucket, wanted: &(dyn Fn(&str) -> bool + Sync)) -> Result<Objects> {
    let mut objects = Objects::new();
    let mut listing = bucket.client.list(Some(&bucket.prefix));
    while let Some(object) = listing.try_next().await.map_err(|error| bucket.explain("read", &error))? {
        // A `Key` has no part that is empty, `.` or `..`, so the path stays inside its folder.
        let path: PathBuf = object
            .location
            .prefix_match(&bucket.prefix)
            .into_iter()
            .flatten()
            .map(|part| part.as_ref().to_owned())
            .collect();
        if path.to_str().is_some_and(|key| !key.is_empty() && wanted(key)) {
            objects.insert(path, object);
        }
        if objects.len() > MOST_OBJECTS {
            return Err(too_much(bucket, format!("it has more than {MOST_OBJECTS} objects")));
        }
    }
    // Consoles mark a folder with an empty object of the same name.
    let folders: Vec<_> = objects
        .keys()
        .zip(objects.keys().skip(1))
        .filter(|(one, next)| next.starts_with(one))
        .map(|(one, _)| one.clone())
        .collect();
    objects.retain(|path, object| object.size > 0 || folders.binary_search(path).is_err());
    Ok(objects)
}

/// Makes the `wanted` files under `root` equal to `objects`.
async fn mirror(bucket: &Bucket, objects: Objects, root: &Path, wanted: &(dyn Fn(&str) -> bool + Sync)) -> Result<()> {
    let (folder, parent) = (root.to_owned(), root.parent().unwrap_or(root));
    create_private(parent).with_context(|| format!("cannot make {}", parent.display()))?;
    let mut missing = objects;
    for (path, facts) in blocking(move || Ok(files_under(&folder))).await? {
        let relative = path.strip_prefix(root).unwrap_or(&path);
        match missing.get(relative) {
            Some(object) if facts == (object.size, Some(object.last_modified.into())) => drop(missing.remove(relative)),
            None if relative.to_str().is_some_and(wanted) => drop(fs::remove_file(&path)),
            _ => {}
        }
    }
    let needed = missing.values().fold(0, |sum: u64, object| sum.saturating_add(object.size));
    if needed > free_bytes(parent) {
        return Err(too_much(bucket, format!("its {} do not fit in {}", ByteSize(needed), parent.display())));
    }
    let downloads = stream::iter(missing).map(Ok).try_for_each_concurrent(OBJECTS_AT_ONCE, |(relative, object)| {
        download(bucket, object, root.components().chain(relative.components()).collect(), parent)
    });
    downloads.await
}

fn files_under(root: &Path) -> Vec<(PathBuf, (u64, Option<SystemTime>))> {
    let entries = ignore::WalkBuilder::new(root).standard_filters(false).build().flatten();
    let described = entries.filter_map(|entry| Some((entry.metadata().ok().filter(fs::Metadata::is_file)?, entry)));
    described.map(|(facts, entry)| (entry.into_path(), (facts.len(), facts.modified().ok()))).collect()
}

/// The file appears whole or not at all, and carries the object's time, by which it is known to be current.
async fn download(bucket: &Bucket, object: ObjectMeta, path: PathBuf, scratch: &Path) -> Result<()> {
    let (failed, unwritable) = (|error| bucket.explain("read", &error), || format!("cannot write {}", path.display()));
    let mut chunks = match bucket.client.get(&object.location).await {
        // The mark of an empty folder, whose key really ends in a slash.
        Err(object_store::Error::NotFound { .. }) if object.size == 0 => return Ok(()),
        reply => reply.map_err(failed)?.into_stream(),
    };
    let (file, draft) = tempfile::NamedTempFile::new_in(scratch).with_context(unwritable)?.into_parts();
    let mut file = tokio::fs::File::from_std(file);
    while let Some(chunk) = chunks.try_next().await.map_err(failed)? {
        file.write_all(&chunk).await.with_context(unwritable)?;
    }
    file.flush().await.with_context(unwritable)?;
    file.into_std().await.set_modified(object.last_modified.into()).with_context(unwritable)?;
    path.parent().map_or(Ok(()), create_private).with_context(unwritable)?;
    draft.persist(&path).with_context(unwritable)
}

fn too_much(bucket: &Bucket, why: String) -> Error {
    Error::usage(format!("cannot download {}: {why}", bucket.address)).hint("give the address of one run")
}
