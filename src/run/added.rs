//! The files that the user adds to a conversation.

use std::path::PathBuf;

use crate::config::Env;
use crate::error::{Error, Result};

/// Their full paths, if they are all there.
pub fn find(files: &[PathBuf], env: &Env) -> Result<Vec<PathBuf>> {
    let find = |file: PathBuf| match file.metadata() {
        Ok(_) => Ok(file),
        Err(error) => Err(Error::usage(format!("cannot add {}: {error}", file.display()))),
    };
    files.iter().map(|file| find(env.path(file))).collect()
}

/// Those of earlier turns stay, unless they are gone or a new one has their name.
pub fn with_earlier(earlier: &[PathBuf], new: &[PathBuf]) -> Vec<PathBuf> {
    let stays = |old: &&PathBuf| old.exists() && new.iter().all(|new| new.file_name() != old.file_name());
    earlier.iter().filter(stays).chain(new).cloned().collect()
}
