//! Local copies of what is in an object store, which must not fill the claim.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, RwLock};

use crate::config::{Env, Location};
use crate::error::Result;
use crate::record::store;
use crate::util::blocking;

/// Whoever fetched a copy has long finished reading it by then.
const KEPT_FOR: Duration = Duration::from_secs(1800);

pub struct Downloads {
    env: Env,
    /// Shared by fetches, so that a sweep comes between none of their steps.
    in_use: RwLock<()>,
    last_fetch: Mutex<Instant>,
}

impl Downloads {
    pub fn new(env: &Env) -> Self {
        Self { env: env.clone(), in_use: RwLock::default(), last_fetch: Instant::now().into() }
    }

    pub async fn fetch(&self, location: &Location) -> Result<PathBuf> {
        if let Location::Folder(path) = location {
            return Ok(path.clone());
        }
        let _in_use = self.in_use.read().await;
        let fetched = store::fetch(location, &self.env).await;
        *self.last_fetch.lock().await = Instant::now();
        fetched
    }

    /// Removes every copy, if the service has had a quiet spell.
    pub async fn sweep(&self) {
        if let Ok(_alone) = self.in_use.try_write()
            && self.last_fetch.lock().await.elapsed() > KEPT_FOR
        {
            let env = self.env.clone();
            let _ = blocking(move || Ok(store::clear_cache(&env))).await;
        }
    }
}
