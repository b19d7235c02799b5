//! Run folders in object storage. A run is written locally and then uploaded; a reader gets a cached copy.

mod bucket;
mod credentials;
mod download;
mod upload;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use object_store::ObjectStoreExt;
use url::Url;

use crate::config::Env;
use crate::error::{Error, ErrorKind, Result};
use crate::util::new_id;
use bucket::Bucket;
pub use download::{check_out, clear_cache, fetch, fetch_only, staged};
use upload::Uploader;

const CHECK_TIMEOUT: Duration = Duration::from_secs(15);
/// An upload that fails within this time is tried again.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Store {
    bucket: Bucket,
    staging: PathBuf,
    uploader: Uploader,
}

impl Store {
    /// Fails unless the bucket can be written to.
    pub async fn connect(root: &Url, env: &Env) -> Result<Self> {
        let bucket = Bucket::open(root, env).await?;
        let probe = bucket.prefix.clone().join(new_id(".faraday_check"));
        let check = async {
            bucket.client.put(&probe, "".into()).await.map_err(|error| bucket.explain("write to", &error))?;
            // The right to add objects is enough for a run.
            let _ = bucket.client.delete(&probe).await;
            Ok(())
        };
        let silence =
            |_| Err(Error::setup(format!("{root} does not answer")).hint("check its endpoint and the network"));
        let checked = tokio::time::timeout(CHECK_TIMEOUT, check).await.unwrap_or_else(silence);
        checked.map_err(|error| error.kind(ErrorKind::Setup))?;
        Ok(Self { staging: env.cwd.join(bucket::staged(root)?), uploader: Uploader::default(), bucket })
    }

    /// The local folder where runs are written until they are uploaded. It mirrors the store's root.
    pub fn staging(&self) -> &Path {
        &self.staging
    }

    /// Whether `path` waits to be uploaded here. It may have been staged from another working directory.
    pub fn holds(&self, path: &Path) -> bool {
        self.within_staging(path).is_some()
    }

    /// Where a folder or file under `staging` goes.
    pub fn address_of(&self, staged: &Path) -> Url {
        let mut address = self.bucket.address.clone();
        if let (Ok(mut segments), Some(relative)) = (address.path_segments_mut(), self.within_staging(staged)) {
            segments.pop_if_empty().extend(relative.iter().map(upload::key_part));
        }
        address
    }

    /// Uploads a staged folder or file, leaving out what is there already.
    pub async fn upload(&self, staged: &Path) -> Result<()> {
        let stray = || Error::failed(format!("{} is not meant for {}", staged.display(), self.bucket.address));
        let key = upload::key_under(&self.bucket.prefix, self.within_staging(staged).ok_or_else(stray)?)?;
        let start = Instant::now();
        (|| self.uploader.upload(&self.bucket, staged, &key))
            .retry(ExponentialBuilder::new().with_max_times(2))
            .when(|error| error.kind == ErrorKind::Transient && start.elapsed() < PATIENCE)
            .await
    }

    /// Removes an uploaded folder from `staging`, and the folders above it that are then empty.
    pub fn discard(&self, staged: &Path) {
        if self.holds(staged) {
            self.uploader.forget(staged);
            // A half-removed run must not be resumed, since its upload would remove the same files from the store.
            let aside = staged.with_file_name(new_id(".uploaded"));
            let _ = std::fs::rename(staged, &aside).and_then(|()| std::fs::remove_dir_all(aside));
            bucket::remove_empty_parents(staged);
        }
    }

    fn within_staging<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let mark = bucket::staged(&self.bucket.address).ok()?;
        path.strip_prefix(path.ancestors().filter(|folder| folder.ends_with(&mark)).last()?).ok()
    }
}
