//! The snapshots that queries start from: one for each source of a Query, or of all the queries of a Batch.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::{Mutex, OnceCell};

use super::downloads::Downloads;
use super::policy::Source;
use crate::config::{Env, InitMode, Settings};
use crate::error::{Context, Error, Result};
use crate::util::{blocking, write_json};
use crate::workspace::{Origin, Snapshot, remove_tree};

type Shared = Arc<OnceCell<Arc<Snapshot>>>;

pub struct Workspaces {
    root: PathBuf,
    empty: PathBuf,
    pub downloads: Downloads,
    /// By the folder of their owner, and the name of their source.
    held: Mutex<HashMap<PathBuf, HashMap<String, Shared>>>,
}

impl Workspaces {
    pub fn open(env: &Env) -> Result<Self> {
        let empty = env.path("empty");
        std::fs::create_dir_all(&empty).with_context(|| format!("cannot make {}", empty.display()))?;
        Ok(Self { root: env.path("snapshots"), empty, downloads: Downloads::new(env), held: Mutex::default() })
    }

    /// The same bytes for every query of `owner`, also after a restart.
    pub async fn snapshot(
        &self,
        owner: &str,
        source: Option<&Source>,
        settings: &Settings,
        run_folder: &Path,
    ) -> Result<Arc<Snapshot>> {
        let folder = self.folder_of(owner);
        let name = short_hash(&format!("{:?}", source.map(|source| (&source.root, &source.path))));
        let shared = self.held.lock().await.entry(folder.clone()).or_default().entry(name.clone()).or_default().clone();
        let open = async || {
            let (mut settings, note) = (settings.clone(), folder.join(name + ".json"));
            let workspace = &mut settings.config.runtime.workspace;
            (workspace.copy_root, workspace.init_mode, workspace.keep_copy) = (folder.clone(), InitMode::Copy, false);
            let noted = std::fs::read(&note).ok().and_then(|json| serde_json::from_slice::<Origin>(&json).ok());
            let snapshot = match noted {
                Some(origin) => {
                    // A copy that was cut short is made again, and the default source is the service's own data.
                    workspace.source_root = Some(origin.source.clone());
                    Snapshot::reopen(&settings, &origin, run_folder).await?
                }
                None => {
                    workspace.source_root = Some(self.locate(source).await?);
                    Snapshot::take(&settings, &[]).await?
                }
            };
            snapshot.keep(true);
            write_json(&note, snapshot.origin())?;
            Ok(snapshot)
        };
        shared.get_or_try_init(open).await.cloned()
    }

    /// Removes the snapshots of all but the owners that `living` names.
    pub async fn sweep(&self, living: impl FnOnce() -> Vec<String>) {
        // Listed first, so that an owner who comes meanwhile is among the living.
        let folders: Vec<_> = self.root.read_dir().into_iter().flatten().flatten().map(|owner| owner.path()).collect();
        let mut held = self.held.lock().await;
        let living: HashSet<_> = living().iter().map(|owner| self.folder_of(owner)).collect();
        let released: Vec<_> = held.extract_if(|folder, _| !living.contains(folder)).collect();
        drop(held);
        let removal = blocking(move || {
            drop(released);
            folders.iter().filter(|folder| !living.contains(*folder)).for_each(|folder| drop(remove_tree(folder)));
            Ok(())
        });
        let _ = removal.await;
    }

    /// Anyone who may create a Query can write any text as its owner's id.
    fn folder_of(&self, owner: &str) -> PathBuf {
        self.root.join(short_hash(owner))
    }

    async fn locate(&self, source: Option<&Source>) -> Result<PathBuf> {
        let Some(Source { root, path }) = source else { return Ok(self.empty.clone()) };
        let root = self.downloads.fetch(root).await?.canonicalize().context("cannot open the workspace")?;
        let folder = root.join(path).canonicalize().ok().filter(|folder| folder.starts_with(&root) && folder.is_dir());
        folder.ok_or_else(|| Error::usage(format!("workspace.path: {} is not a folder within it", path.display())))
    }
}

fn short_hash(text: &str) -> String {
    format!("{:.32}", blake3::hash(text.as_bytes()).to_hex())
}
