//! The source, frozen once for all the runs of an invocation.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::JoinHandle;

use serde::{Deserialize, Serialize};

use super::copy::Copier;
use super::entry::{Item, shown};
use super::exclusions::{Exclusions, outputs_folder};
use super::guards::Guards;
use super::manifest::{MANIFEST, Manifest};
use super::overview::{notices, overview};
use super::scan::Scan;
use super::scratch::Scratch;
use super::{ARTIFACTS, OUTPUTS};
use crate::config::{InitMode, Settings};
use crate::error::{Context, Error, Result};
use crate::util::{blocking, name_some};

/// What a run records of its snapshot, to find or remake it later.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub source: PathBuf,
    pub mode: InitMode,
    pub added_files: Vec<PathBuf>,
    /// The config file that was left out.
    pub config_file: Option<PathBuf>,
    /// The snapshot's folder under `copy_root`.
    pub snapshot: Option<String>,
}

/// Removed when it is dropped, unless it is to be kept.
pub struct Snapshot {
    origin: Origin,
    root: PathBuf,
    overview: String,
    notices: Vec<String>,
    pub(super) keep_copies_in: Option<PathBuf>,
    pub(super) guards: Guards,
    /// `None` in bind mode.
    pub(super) scratch: Option<Scratch>,
    progress: Arc<Progress>,
    copying: Option<JoinHandle<()>>,
    /// A folder with a stored manifest, to which further runs can link theirs.
    recorded_in: Mutex<Option<PathBuf>>,
}

#[derive(Default)]
struct Progress {
    manifest: OnceLock<Result<Manifest>>,
    abandoned: AtomicBool,
}

impl Snapshot {
    /// Returns once the source is listed and accepted. Copying goes on behind, until [`Self::ready`].
    pub async fn take(settings: &Settings, added_files: &[PathBuf]) -> Result<Arc<Self>> {
        let origin = Origin {
            source: checked_source(settings)?,
            mode: settings.config.runtime.workspace.init_mode,
            added_files: added_files.iter().map(|file| settings.env.path(file)).collect(),
            config_file: settings.path.clone(),
            snapshot: None,
        };
        let settings = settings.clone();
        blocking(move || Self::of(&settings, origin).map(Arc::new)).await
    }

    /// The snapshot that the run or batch in `run_dir` kept, or else a new one if the source is as it was.
    /// The source and the mode are those of `settings`, since a run folder may come from anyone.
    pub async fn reopen(settings: &Settings, recorded: &Origin, run_dir: &Path) -> Result<Arc<Self>> {
        let (settings, origin, run_dir) = (settings.clone(), recorded.clone(), run_dir.to_owned());
        blocking(move || {
            let copy_root = &settings.config.runtime.workspace.copy_root;
            let snapshot = match origin.snapshot.as_ref().and_then(|name| Scratch::reopen(copy_root, name)) {
                Some(scratch) => Self::kept(&settings, origin, scratch)?,
                None => {
                    let (source, mode) = (checked_source(&settings)?, settings.config.runtime.workspace.init_mode);
                    Self::of(&settings, Origin { source, mode, ..origin })?.checked_against(&run_dir)?
                }
            };
            Ok(Arc::new(snapshot))
        })
        .await
    }

    fn new(settings: &Settings, mut origin: Origin, scratch: Option<Scratch>, overview: String) -> Self {
        let workspace = &settings.config.runtime.workspace;
        let folder = scratch.as_ref().map(|scratch| scratch.path.clone());
        origin.snapshot = folder.as_ref().and_then(|path| Some(path.file_name()?.to_str()?.to_owned()));
        Self {
            root: folder.as_ref().map_or(origin.source.clone(), |folder| folder.join("files")),
            origin,
            overview,
            notices: Vec::new(),
            keep_copies_in: (workspace.keep_copy && scratch.is_some()).then(|| workspace.copy_root.clone()),
            guards: Guards::default(),
            scratch,
            progress: Arc::default(),
            copying: None,
            recorded_in: Mutex::new(folder),
        }
    }

    fn of(settings: &Settings, origin: Origin) -> Result<Self> {
        match origin.mode {
            InitMode::Copy => Self::copied(settings, origin),
            InitMode::Bind => Self::bound(settings, origin),
        }
    }

    fn copied(settings: &Settings, origin: Origin) -> Result<Self> {
        let exclusions = Exclusions::new(settings, origin.config_file.as_deref());
        let mut scan = Scan::of(&origin.source, &exclusions)?;
        let place = |file: &PathBuf| scan.find(&origin.source, file).map_or_else(|| scan.add(file, &exclusions), Ok);
        let added: Vec<_> = origin.added_files.iter().map(place).collect::<Result<_>>()?;
        let scratch = Scratch::create(&settings.config.runtime.workspace.copy_root)?;
        scan.check_size(&origin.source, scratch.free_bytes())?;

        let (source, folder) = (origin.source.clone(), scratch.path.clone());
        let mut snapshot = Self::new(settings, origin, Some(scratch), overview(&scan, &added));
        snapshot.notices = notices(&scan, &source);
        let (progress, root) = (snapshot.progress.clone(), snapshot.root.clone());
        snapshot.copying = Some(std::thread::spawn(move || {
            let _ = progress.manifest.set(freeze(scan, &source, &root, &folder, &progress.abandoned));
        }));
        Ok(snapshot)
    }

    fn bound(settings: &Settings, origin: Origin) -> Result<Self> {
        if let Some(outputs) = outputs_folder(settings) {
            // Only a folder that exists can be masked.
            fs::create_dir_all(&outputs).with_context(|| format!("cannot create {}", outputs.display()))?;
        }
        let exclusions = Exclusions::new(settings, origin.config_file.as_deref());
        let scan = Scan::of(&origin.source, &exclusions)?;
        let mut guards = Guards::new(settings, &scan, &exclusions, &origin.source)?;
        let mut added = Vec::new();
        for file in &origin.added_files {
            file.metadata().map_err(|error| Error::usage(format!("cannot add {}: {error}", file.display())))?;
            let inside = scan.find(&origin.source, file);
            guards.outside_files.extend(inside.is_none().then(|| file.clone()));
            added.push(inside.unwrap_or(file.clone()));
        }
        let mut snapshot = Self::new(settings, origin, None, overview(&scan, &added));
        snapshot.notices = std::mem::take(&mut guards.notices);
        snapshot.guards = guards;
        let _ = snapshot.progress.manifest.set(Ok(Manifest::new(scan.entries.into_iter().map(Item::from).collect())));
        Ok(snapshot)
    }

    fn kept(settings: &Settings, origin: Origin, scratch: Scratch) -> Result<Self> {
        let manifest = Manifest::read(&scratch.path)?.ok_or_else(|| Error::failed("the kept snapshot has gone"))?;
        let scan =
            Scan { entries: manifest.items().iter().map(|item| item.entry.clone()).collect(), ..Scan::default() };
        let name = |file: &PathBuf| scan.find(&origin.source, file).or_else(|| file.file_name().map(PathBuf::from));
        let overview = overview(&scan, &origin.added_files.iter().filter_map(name).collect::<Vec<_>>());
        let snapshot = Self::new(settings, origin, Some(scratch), overview);
        let _ = snapshot.progress.manifest.set(Ok(manifest));
        Ok(snapshot)
    }

    fn checked_against(self, run_dir: &Path) -> Result<Self> {
        // With no manifest, no code has run yet. In bind mode, the changes may be the run's own.
        let Some(recorded) = Manifest::read(run_dir)?.filter(|_| !self.is_bound()) else { return Ok(self) };
        let changed: Vec<_> = recorded.differences(self.manifest()?).iter().map(|path| shown(path)).collect();
        if changed.is_empty() {
            return Ok(self);
        }
        let (source, names) = (self.origin.source.display(), name_some(&changed, 10));
        Err(Error::failed(format!("the starting workspace is gone, and {source} has changed since: {names}"))
            .hint("put those files back as they were, or start again"))
    }

    /// What the workspace holds, for the system prompt.
    pub fn overview(&self) -> &str {
        &self.overview
    }

    /// What is left out, or left in, that the user may not expect.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// The frozen files, which are complete once [`Self::ready`] returns. In bind mode, the source.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn is_bound(&self) -> bool {
        self.scratch.is_none()
    }

    /// Whether the snapshot outlives this process, for `resume`.
    pub fn keep(&self, keep: bool) {
        self.scratch.iter().for_each(|scratch| scratch.keep.store(keep, Ordering::Relaxed));
    }

    pub async fn ready(&self) -> Result<&Manifest> {
        if self.progress.manifest.get().is_none() {
            let progress = self.progress.clone();
            blocking(move || Ok(progress.manifest.wait().is_ok())).await?;
        }
        self.manifest()
    }

    /// The blocking form of [`Self::ready`].
    pub(super) fn manifest(&self) -> Result<&Manifest> {
        self.progress.manifest.wait().as_ref().map_err(Error::clone)
    }

    /// Stores the manifest in a run folder, unless it is there already.
    pub async fn record(self: &Arc<Self>, run_dir: &Path) -> Result<()> {
        self.ready().await?;
        let (snapshot, run_dir) = (self.clone(), run_dir.to_owned());
        blocking(move || snapshot.record_now(&run_dir)).await
    }

    pub(super) fn record_now(&self, run_dir: &Path) -> Result<()> {
        let (manifest, file) = (self.manifest()?, run_dir.join(MANIFEST));
        let mut recorded_in = self.recorded_in.lock().unwrap_or_else(PoisonError::into_inner);
        if file.exists() {
            return Ok(());
        }
        // A thousand runs share one file where they can.
        let stored = fs::create_dir_all(run_dir.join(ARTIFACTS)).and_then(|()| match &*recorded_in {
            Some(folder) if fs::hard_link(folder.join(MANIFEST), &file).is_ok() => Ok(()),
            _ => manifest.write(run_dir).map(|()| *recorded_in = Some(run_dir.to_owned())),
        });
        stored.with_context(|| format!("cannot write {}", file.display()))
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        self.progress.abandoned.store(true, Ordering::Relaxed);
        let _ = self.copying.take().map(JoinHandle::join);
        if !matches!(self.progress.manifest.get(), Some(Ok(_))) {
            self.keep(false);
        }
    }
}

fn checked_source(settings: &Settings) -> Result<PathBuf> {
    let typed = settings.source_root();
    let remedy = "name a project's folder with --workspace-source-root or runtime.workspace.source_root";
    let source = typed.canonicalize().ok().filter(|path| path.is_dir());
    let source = source
        .ok_or_else(|| Error::usage(format!("the workspace {} is not a folder", typed.display())).hint(remedy))?;
    let is_source = |path: Option<PathBuf>| path.and_then(|path| path.canonicalize().ok()).is_some_and(|p| p == source);
    let is_implied = settings.config.runtime.workspace.source_root.is_none();
    if is_implied && (source.parent().is_none() || is_source(settings.env.home())) {
        let what = if source.parent().is_none() { "the whole disk" } else { "your home folder" };
        return Err(Error::usage(format!("the workspace would be {}, {what}", source.display()))
            .hint(format!("change to a project's folder, or {remedy}")));
    }
    if is_source(settings.config.batch.verify_files.clone()) {
        return Err(Error::usage("batch.verify_files is the workspace itself, so the agent could read it")
            .hint("move the verifier's files to a folder of their own"));
    }
    Ok(source)
}

/// Copies the scanned files to `root`, and then writes the manifest that marks the snapshot in `folder` as complete.
fn freeze(scan: Scan, source: &Path, root: &Path, folder: &Path, abandoned: &AtomicBool) -> Result<Manifest> {
    let locate = |path: &Path| {
        let mut names = path.iter();
        match names.next().and_then(|first| scan.added.get(Path::new(first))) {
            Some(place) => place.iter().chain(names).collect(),
            None => source.join(path),
        }
    };
    fs::create_dir_all(root.join(OUTPUTS)).with_context(|| format!("cannot create {}", root.display()))?;
    let items = Copier { locate: &locate, to: root, hashed: true, abandoned }.copy(scan.entries.iter())?;
    let manifest = Manifest::new(items);
    manifest.write(folder).with_context(|| format!("cannot write in {}", folder.display()))?;
    Ok(manifest)
}
