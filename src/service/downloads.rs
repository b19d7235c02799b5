//! Local copies of what is in an object store, which must not fill the claim.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, RwLock};

use crate::config::{Env, Location};
use crate::error::Result;
use crate::record::store;
use crate::util::blocking;
use crate::workspace::remove_tree;

/// Whoever fetched a copy has long finished reading it by then.
const KEPT_FOR: Duration = Duration::from_secs(3600);

pub struct Downloads {
    env: Env,
    /// Shared by fetches, so that a sweep comes between none of their steps.
    in_use: RwLock<()>,
    fetched: Mutex<HashMap<PathBuf, Instant>>,
    since: Instant,
}

impl Downloads {
    pub fn new(env: &Env) -> Self {
        Self { env: env.clone(), in_use: RwLock::default(), fetched: Mutex::default(), since: Instant::now() }
    }

    pub async fn fetch(&self, location: &Location) -> Result<PathBuf> {
        if let Location::Folder(path) = location {
            return Ok(path.clone());
        }
        let _in_use = self.in_use.read().await;
        let path = store::fetch(location, &self.env).await?;
        // A run that is still to be uploaded is found in place, and is no copy.
        if path.starts_with(self.env.path("~/.faraday")) {
            self.fetched.lock().await.insert(path.clone(), Instant::now());
        }
        Ok(path)
    }

    pub async fn sweep(&self) {
        let _alone = self.in_use.write().await;
        let mut fetched = self.fetched.lock().await;
        let mut stale: Vec<_> = fetched.extract_if(|_, time| time.elapsed() > KEPT_FOR).map(|(path, _)| path).collect();
        stale.retain(|old| !fetched.keys().any(|fresh| fresh.starts_with(old) || old.starts_with(fresh)));
        // This also takes what an earlier controller left.
        let (is_idle, env) = (fetched.is_empty() && self.since.elapsed() > KEPT_FOR, self.env.clone());
        let removal = blocking(move || {
            stale.iter().for_each(|path| drop(remove_tree(path)));
            Ok(is_idle.then(|| store::clear_cache(&env)))
        });
        let _ = removal.await;
    }
}
