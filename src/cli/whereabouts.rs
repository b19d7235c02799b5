//! Whether a run or batch still is where it was written. Its record names the original project even in a copy.

use std::path::{Path, PathBuf};

use crate::config::{Location, RecordedSettings};

/// The folder that it was written in, if it is now outside that.
pub fn has_left(folder: &Path, recorded: &RecordedSettings) -> Option<PathBuf> {
    let Location::Folder(root) = recorded.config["outputs"]["root"].as_str()?.parse().ok()? else { return None };
    let (now, then) = (folder.canonicalize().ok()?, root.canonicalize());
    (!then.is_ok_and(|root| now.starts_with(root))).then_some(root)
}
