//! Starts a container, and gets the workspace into it in the cheapest way that the engine allows.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bollard::models::{ContainerCreateBody, Mount};
use rustix::process::{getegid, geteuid, getgroups};

use super::container::Container;
use super::engine::{Engine, reason, status};
use super::spec;
use crate::config::Settings;
use crate::error::{Context, Error, Result};
use crate::event::Reporter;
use crate::sandbox::{Image, Instance, Launch, Launcher, Placement, check_mounts, guest, image};
use crate::util::blocking;
use crate::workspace::Overlay;

const WITNESSES: usize = 16;

/// From the cheapest to the one that always works.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Delivery {
    Overlay,
    Folder,
    Stream,
}

struct Docker {
    engine: Engine,
    image: Image,
    description: String,
    is_rootless: bool,
    /// What worked after the engine had refused something cheaper.
    fallback: OnceLock<Delivery>,
}

pub async fn connect(settings: &Settings, reporter: &Reporter) -> Result<Arc<dyn Launcher>> {
    let engine = Engine::connect(&settings.env).await?;
    if engine.is_local() {
        check_mounts(settings)?;
    }
    let execution = &settings.config.execution;
    let image = image::provide(&engine, execution, None, reporter).await?;
    let (description, is_rootless) = (image::describe(execution), engine.is_rootless().await);
    Ok(Arc::new(Docker { engine, image, description, is_rootless, fallback: OnceLock::new() }))
}

#[async_trait]
impl Launcher for Docker {
    fn image(&self) -> Option<Image> {
        Some(self.image.clone())
    }

    fn describe(&self) -> String {
        self.description.clone()
    }

    async fn launch(&self, launch: &Launch) -> Result<Box<dyn Instance>> {
        let is_bound = launch.workspace.snapshot().is_bound();
        let mut delivery = match (self.engine.is_local(), is_bound) {
            (false, true) => return Err(self.cannot_bind("it runs elsewhere")),
            (false, false) => Delivery::Stream,
            (true, false) if !self.is_rootless => self.fallback.get().copied().unwrap_or(Delivery::Overlay),
            (true, _) => Delivery::Folder,
        };
        let mut was_refused = false;
        loop {
            let plan = launch.cancelled.run_until_cancelled(Plan::new(launch, delivery)).await;
            let plan = plan.ok_or_else(|| Error::failed("the sandbox is no longer wanted"))??;
            let body = self.body(&launch.settings, plan.delivery, plan.mounts)?;
            let error = match Container::start(&self.engine, body, plan.placement, plan.overlay).await {
                Ok(container) => {
                    if was_refused {
                        let _ = self.fallback.set(delivery);
                    }
                    return Ok(Box::new(container));
                }
                Err(error) => error,
            };
            let why = reason(&error);
            delivery = match plan.delivery {
                _ if status(&error).is_none() => return Err(Error::transient(format!("Docker has failed: {why}"))),
                _ if !why.contains("mount") => return Err(self.cannot_start(&why)),
                Delivery::Overlay => Delivery::Folder,
                Delivery::Folder if is_bound => return Err(self.cannot_bind(&why)),
                Delivery::Folder => {
                    let workspace = launch.workspace.clone();
                    blocking(move || {
                        workspace.forsake_copy();
                        Ok(Delivery::Stream)
                    })
                    .await?
                }
                Delivery::Stream => return Err(self.cannot_start(&why)),
            };
            was_refused = true;
        }
    }
}

impl Docker {
    fn body(&self, settings: &Settings, delivery: Delivery, mounts: Vec<Mount>) -> Result<ContainerCreateBody> {
        let mut host_config = spec::limited(&settings.config.execution, mounts);
        // A new volume is root's, and so is all that a rootless engine shows of our files.
        let user = if self.is_rootless || delivery == Delivery::Stream {
            "0:0".into()
        } else {
            // A lab's data is often readable only through a group.
            host_config.group_add = getgroups().ok().map(|all| all.iter().map(|id| id.as_raw().to_string()).collect());
            format!("{}:{}", geteuid().as_raw(), getegid().as_raw())
        };
        let env = guest::startup_env(settings)?.into_iter().map(|(name, value)| format!("{name}={value}")).collect();
        Ok(ContainerCreateBody { env: Some(env), ..spec::body(&self.image.id, &user, guest::command(), host_config) })
    }

    fn cannot_bind(&self, why: &str) -> Error {
        Error::setup(format!("Docker at {} cannot mount the workspace: {why}", self.engine.host))
            .hint("set runtime.workspace.init_mode to copy, which sends it the files")
    }

    fn cannot_start(&self, why: &str) -> Error {
        let error = Error::setup(format!("Docker cannot start a sandbox from {}: {why}", self.image.name));
        match why.to_lowercase() {
            why if why.contains("python3") => error.hint("name an image with python3 3.8+ and bash in execution.image"),
            why if why.contains("gpu") => error.hint("install the NVIDIA Container Toolkit, or unset limits.gpus"),
            why if why.contains("cpu") || why.contains("memory") => error.hint("check execution.limits"),
            why if why.contains("mount") => error.hint("check execution.mounts and execution.workspace.mount_path"),
            _ => Error::transient(error.message),
        }
    }
}

/// The mounts of one container.
struct Plan {
    delivery: Delivery,
    mounts: Vec<Mount>,
    placement: Placement,
    overlay: Option<Overlay>,
}

impl Plan {
    async fn new(launch: &Launch, delivery: Delivery) -> Result<Self> {
        let Launch { settings, workspace, .. } = launch;
        let mut placement = Placement { is_remote: delivery == Delivery::Stream, ..Placement::remote(settings) };
        let root = placement.root.clone();
        let overlay = if delivery == Delivery::Overlay { workspace.overlay().await? } else { None };
        let (delivery, mount, folder) = match (&overlay, delivery) {
            (Some(overlay), _) => {
                let bytes = workspace.snapshot().ready().await?.items().iter().map(|item| item.size()).sum();
                (delivery, spec::overlay(&root, overlay, bytes), Some(overlay.upper.clone()))
            }
            (None, Delivery::Stream) => (delivery, spec::volume(&root, None), None),
            (None, _) => {
                let folder = workspace.folder().await?;
                (Delivery::Folder, spec::bind(&folder, &root, false), Some(folder))
            }
        };
        placement.upper_layer = overlay.as_ref().map(|overlay| overlay.upper.clone());
        let mut plan = Self { delivery, mounts: vec![mount], placement, overlay };
        for mount in &settings.config.execution.mounts {
            let target: PathBuf = root.join(&mount.target).components().collect();
            if let Ok(inside) = target.strip_prefix(&root) {
                folder.iter().try_for_each(|folder| make_mount_point(&folder.join(inside), &mount.source))?;
                plan.placement.foreign.push(inside.into());
            }
            plan.mounts.push(spec::bind(&mount.source, &target, true));
        }
        if workspace.snapshot().is_bound() {
            plan.guard_the_source(launch).await?;
        }
        Ok(plan)
    }

    async fn guard_the_source(&mut self, Launch { workspace, .. }: &Launch) -> Result<()> {
        let (source, root) = (workspace.snapshot().root(), &self.placement.root);
        let masks = workspace.masked().iter().map(|path| spec::mask(&root.join(path), source.join(path).is_dir()));
        let protected = workspace.protected().iter().map(|path| spec::bind(&source.join(path), &root.join(path), true));
        let added = workspace.outside_files().iter().map(|path| spec::bind(path, path, true));
        self.mounts.extend(masks.chain(protected).chain(added));
        self.placement.foreign.extend_from_slice(workspace.masked());

        // A copy's path is new, so an engine that finds it has found ours. The source's path may name any folder there.
        let manifest = workspace.snapshot().ready().await?;
        let is_unchanged = |path: &Path, size| source.join(path).metadata().is_ok_and(|now| now.len() == size);
        let is_covered = |path: &Path| self.placement.foreign.iter().any(|foreign| path.starts_with(foreign));
        let files = manifest.items().iter().filter(|item| item.is_file());
        let files = files.filter(|item| !is_covered(&item.path) && is_unchanged(&item.path, item.size()));
        self.placement.witnesses = files.take(WITNESSES).map(|item| item.entry.clone()).collect();
        Ok(())
    }
}

/// Docker would make it as root.
fn make_mount_point(point: &Path, source: &Path) -> Result<()> {
    let made = match point.parent() {
        _ if point.exists() => Ok(()),
        Some(parent) if !source.is_dir() => fs::create_dir_all(parent).and_then(|()| fs::write(point, "")),
        _ => fs::create_dir_all(point),
    };
    made.with_context(|| format!("cannot make a place for {}", source.display()))
}
