//! Run folders in object storage.

use std::path::{Path, PathBuf};

use url::Url;

use crate::config::{Env, Location};
use crate::error::{Error, Result};

pub struct Store {
    root: Url,
    staging: PathBuf,
}

impl Store {
    /// Fails unless the bucket can be written to.
    pub async fn connect(root: &Url, _env: &Env) -> Result<Self> {
        Err(Error::usage(format!("cannot write to {root}")))
    }

    /// The local folder where runs are written until they are uploaded. It mirrors the store's root.
    pub fn staging(&self) -> &Path {
        &self.staging
    }

    /// Where a folder or file under `staging` goes.
    pub fn address_of(&self, _staged: &Path) -> Url {
        self.root.clone()
    }

    pub async fn upload(&self, staged: &Path) -> Result<()> {
        Err(Error::usage(format!("cannot upload {}", staged.display())))
    }

    /// Removes an uploaded folder from `staging`, and the folders above it that are then empty.
    pub fn discard(&self, _staged: &Path) {}
}

/// A local path with what `location` holds, downloaded if need be.
pub async fn fetch(location: &Location, _env: &Env) -> Result<PathBuf> {
    match location {
        Location::Folder(path) => Ok(path.clone()),
        Location::Bucket(url) => Err(Error::usage(format!("cannot read {url}"))),
    }
}
