//! Narrows a survey to the paths that may have changed, so that its cost follows the changes.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;

use super::channel::Channel;
use super::frame::{number, unpack};
use super::transfer::{bytes_of, path_of};
use crate::error::Result;
use crate::workspace::{Manifest, OUTPUTS, Snapshot};

/// With more, the whole workspace is listed.
const MOST_SUSPECTS: usize = 10_000;

/// The outputs that the guest has seen being touched since they were last listed.
pub async fn touched_outputs(channel: &Channel) -> Result<BTreeSet<PathBuf>> {
    let mut stream = channel.request(["touched"]);
    let paths = unpack(stream.receiver.expect().await?).take(MOST_SUSPECTS).map(|path| path_of(&path));
    Ok(outermost(&paths.collect()))
}

/// What an overlay's upper layer names. `reported` are the paths that have changed before.
pub async fn written_to_layer(
    upper: &Path,
    snapshot: &Snapshot,
    reported: Vec<PathBuf>,
    channel: &Channel,
) -> Result<Option<BTreeSet<PathBuf>>> {
    let Ok(Layer { mut written, entered }) = Layer::read(upper, snapshot.ready().await?) else { return Ok(None) };
    written.extend(reported.into_iter().filter(|path| !entered.contains(path)));
    if !entered.is_empty() {
        // A folder that was replaced, or renamed to this place, shows another inode than the snapshot's.
        let mut stream = channel.request([&b"inodes"[..]].into_iter().chain(entered.iter().map(|path| bytes_of(path))));
        let mut inodes = unpack(stream.receiver.expect().await?).map(|inode| number::<u64>(&inode));
        written.extend(entered.into_iter().filter(|folder| {
            let ours = snapshot.root().join(folder).metadata().map(|facts| facts.ino());
            inodes.next().flatten().is_none_or(|theirs| ours.ok() != Some(theirs))
        }));
    }
    Ok(Some(outermost(&written)).filter(|paths| paths.len() <= MOST_SUSPECTS))
}

fn outermost(paths: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
    paths.iter().filter(|path| !path.ancestors().skip(1).any(|folder| paths.contains(folder))).cloned().collect()
}

#[derive(Default)]
struct Layer {
    /// Files, new folders, and the marks of what was removed.
    written: BTreeSet<PathBuf>,
    /// Folders that the snapshot has too. They may be in the layer only to hold something that was written.
    entered: BTreeSet<PathBuf>,
}

impl Layer {
    fn read(upper: &Path, manifest: &Manifest) -> io::Result<Self> {
        // Code can put a link in a folder's place at any moment.
        let upper = Dir::open_ambient_dir(upper, cap_std::ambient_authority())?;
        let (mut layer, mut folders) = (Self::default(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            for child in upper.read_dir(Path::new(".").join(&folder))? {
                let child = child?;
                let path = folder.join(child.file_name());
                if child.file_type()?.is_dir() && manifest.get(&path).is_some_and(|item| item.is_folder()) {
                    folders.push(path.clone());
                    layer.entered.insert(path);
                } else if path != Path::new(OUTPUTS) {
                    layer.written.insert(path);
                }
                if layer.written.len() + layer.entered.len() > MOST_SUSPECTS {
                    return Err(io::ErrorKind::FileTooLarge.into());
                }
            }
        }
        Ok(layer)
    }
}
