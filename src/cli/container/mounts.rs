//! What Faraday's container sees of this machine.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::config::{InitMode, Location, RUNTIME_DIR, Settings};
use crate::error::{Context, Result};

/// The container has its own.
const NEVER: &[&str] = &["boot", "dev", "etc", "lost+found", "proc", "run", "sys"];
/// An `app_image` brings its own.
const SYSTEM: &[&str] = &["bin", "lib", "lib32", "lib64", "libx32", "sbin", "usr", "var"];
/// What a program needs of `/etc` to find libraries, names, certificates and the time zone.
const ETC: &[&str] =
    &["alternatives", "ca-certificates", "group", "ld.so.cache", "localtime", "nsswitch.conf", "passwd", "pki", "ssl"];

/// Dropping it removes the folders that were made only to be mounted.
pub struct Mounts {
    /// By target, so that parents come first: the source, and whether it is read-only.
    binds: BTreeMap<PathBuf, (PathBuf, bool)>,
    made: Vec<PathBuf>,
}

impl Mounts {
    pub fn prepare(settings: &Settings, mut writes: Vec<PathBuf>, tether: &Path) -> Result<Self> {
        let Settings { config, env, .. } = settings;
        let mut mounts = Self { binds: BTreeMap::new(), made: Vec::new() };
        let has_system = config.runtime.app_image.is_some();
        let is_wanted =
            |name: &OsString| !NEVER.iter().chain(SYSTEM.iter().filter(|_| has_system)).any(|other| name == other);
        let top =
            std::fs::read_dir("/").context("cannot list /")?.flatten().filter(|entry| is_wanted(&entry.file_name()));
        let etc = ETC.iter().filter(|_| !has_system).map(|name| Path::new("/etc").join(name));
        let given = [env.cwd.clone(), settings.source_root().into(), tether.into()].into_iter();
        let named = [&settings.path, &config.batch.prompts_file, &config.batch.verify_files].into_iter().flatten();
        let given = given.chain(named.chain(config.execution.mounts.iter().map(|mount| &mount.source)).cloned());
        for path in top.map(|entry| entry.path()).filter(|path| path.is_dir()).chain(etc).chain(given) {
            if path.exists() && !mounts.binds.keys().any(|parent| path.starts_with(parent)) {
                mounts.binds.insert(path.clone(), (path, true));
            }
        }

        let workspace = &config.runtime.workspace;
        writes.extend([env.path(RUNTIME_DIR), workspace.copy_root.clone(), env.path("~/.faraday")]);
        writes.extend(
            config.persistence.sqlite_path.parent().filter(|_| config.persistence.db_messages).map(PathBuf::from),
        );
        writes.extend((workspace.init_mode == InitMode::Bind).then(|| settings.source_root().into()));
        if let Location::Folder(root) = &config.outputs.root {
            writes.push(root.clone());
        }
        for folder in writes {
            mounts.made.extend(folder.ancestors().take_while(|path| !path.exists()).map(PathBuf::from));
            let real = std::fs::create_dir_all(&folder).and_then(|()| folder.canonicalize());
            let real = real.with_context(|| format!("cannot make {}", folder.display()))?;
            mounts.binds.insert(real.clone(), (real, false));
        }
        Ok(mounts)
    }

    pub fn arguments(&self) -> impl Iterator<Item = String> {
        self.binds.iter().map(|(target, (source, read_only))| bind(source, target, *read_only))
    }
}

impl Drop for Mounts {
    fn drop(&mut self) {
        self.made.sort();
        // Only those that are still empty go.
        self.made.iter().rev().for_each(|folder| drop(std::fs::remove_dir(folder)));
    }
}

/// The `docker run` flag for one mount. Its value is a row of CSV.
pub fn bind(source: &Path, target: &Path, read_only: bool) -> String {
    let quoted = |path: &Path| path.display().to_string().replace('"', "\"\"");
    format!("--mount=type=bind,\"source={}\",\"target={}\",readonly={read_only}", quoted(source), quoted(target))
}
