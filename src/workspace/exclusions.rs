//! What a workspace leaves out of its source, and why.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::entry::is_plain;
use super::{ARTIFACTS, OUTPUTS};
use crate::config::{Location, Provider, RUNTIME_DIR, Settings, TextOr};
use crate::error::{Error, Result};
use crate::util::read_text;

pub const IGNORE_FILE: &str = ".faradayignore";

const CREDENTIALS: &[&str] = &[
    ".aws",
    ".azure",
    ".config/gcloud",
    ".config/gh",
    ".docker/config.json",
    ".envrc",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".modal.toml",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".ssh",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    /// The config in use.
    Config,
    /// Copies, history, prompts, the verifier, and the `.env` in use.
    Private,
    OutputsRoot,
    OtherRun,
    /// The source's own `agent_outputs`, which would pass for this run's.
    EarlierOutputs,
    Credentials,
    Ignored,
    Mounted,
    Unreadable,
    /// A socket, a pipe or a device.
    Special,
    TooDeep,
}

/// Faraday's own files, known by identity so that no link or other spelling hides them.
pub(super) struct Exclusions(HashMap<(u64, u64), (PathBuf, Reason)>);

impl Exclusions {
    pub fn new(settings: &Settings, config_file: Option<&Path>) -> Self {
        let Settings { config, env, .. } = settings;
        let models = config.batch.models.iter().map(|model| match model {
            TextOr::Text(name) => config.llm.with_model(name),
            TextOr::Section(llm) => llm.clone(),
        });
        let scripts = models.chain([config.llm.clone()]).filter(|llm| llm.provider == Provider::Script);
        let history = ["", "-wal", "-shm", "-journal"].map(|suffix| {
            let mut path = config.persistence.sqlite_path.clone();
            path.as_mut_os_string().push(suffix);
            path
        });
        let private = (scripts.map(|llm| env.path(llm.model_name())).chain(history))
            .chain([config.runtime.workspace.copy_root.clone()])
            .chain(config.batch.prompts_file.clone())
            .chain(config.batch.replaced_prompts_file.clone())
            .chain(config.batch.verify_files.clone())
            .chain(Some(env.path(".env")).filter(|path| path.is_file()));
        let paths = (config.execution.mounts.iter().map(|mount| (mount.source.clone(), Reason::Mounted)))
            .chain(config_file.map(|path| (path.to_owned(), Reason::Config)))
            .chain(outputs_folder(settings).map(|path| (path, Reason::OutputsRoot)))
            .chain(private.map(|path| (path, Reason::Private)));
        Self(paths.filter_map(|(path, reason)| Some((identity(&path.metadata().ok()?), (path, reason)))).collect())
    }

    /// Those that lie in `source`, relative to it, also where a scan does not look.
    pub fn within(&self, source: &Path) -> impl Iterator<Item = (PathBuf, Reason)> {
        let relative = move |path: &Path| Some(path.canonicalize().ok()?.strip_prefix(source).ok()?.to_owned());
        self.0.values().filter_map(move |(path, reason)| Some((relative(path).filter(|path| is_plain(path))?, *reason)))
    }

    /// `path` is relative to the workspace, and `place` is where it really is.
    pub fn reason(&self, path: &Path, place: &Path, facts: &Metadata, rules: &IgnoreRules) -> Option<Reason> {
        let name = path.file_name()?.to_string_lossy();
        if let Some((_, reason)) = self.0.get(&identity(facts)) {
            return Some(*reason);
        }
        if name == RUNTIME_DIR || name == ".faraday" {
            return Some(Reason::Private);
        }
        if path == Path::new(OUTPUTS) {
            return Some(Reason::EarlierOutputs);
        }
        let listed = rules.lists(place, facts.is_dir());
        if listed != Some(false) && is_credential(path, facts.is_dir()) {
            return Some(Reason::Credentials);
        }
        listed.map_or_else(
            || (facts.is_dir() && is_run_folder(&name, place)).then_some(Reason::OtherRun),
            |is_listed| is_listed.then_some(Reason::Ignored),
        )
    }
}

pub(super) fn outputs_folder(settings: &Settings) -> Option<PathBuf> {
    match &settings.config.outputs.root {
        Location::Folder(path) => Some(path.clone()),
        Location::Bucket(_) => None,
    }
}

fn identity(facts: &Metadata) -> (u64, u64) {
    (facts.dev(), facts.ino())
}

pub(super) fn is_credential(path: &Path, is_folder: bool) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_template = [".example", ".sample", ".template"].iter().any(|ending| name.ends_with(ending));
    // A folder called `.env` is a virtual environment.
    let is_dotenv = !is_folder && !is_template && (name.ends_with(".env") || name.starts_with(".env."));
    is_dotenv || CREDENTIALS.iter().any(|known| known.ends_with(&*name) && path.ends_with(known))
}

/// Whether `name` is that of a folder which Faraday made for a run, a batch or a copy.
pub(super) fn is_generated_name(name: &str) -> bool {
    let mut parts = name.split('_');
    let is_time = |part: &str| part.len() == 14 && part.bytes().all(|byte| byte.is_ascii_digit());
    matches!(parts.next(), Some("run" | "batch" | "snapshot" | "workspace"))
        && parts.next().is_some_and(is_time)
        && name.rsplit('_').next().is_some_and(|id| id.len() == 8 && u32::from_str_radix(id, 16).is_ok())
}

fn is_run_folder(name: &str, place: &Path) -> bool {
    is_generated_name(name) || place.join(ARTIFACTS).join("events.jsonl").exists()
}

/// The `.faradayignore` files of a folder and of those above it, outermost first.
#[derive(Clone, Default)]
pub(super) struct IgnoreRules(Vec<Arc<Gitignore>>);

impl IgnoreRules {
    pub fn add_those_of(&mut self, folder: &Path) -> Result<()> {
        let file = folder.join(IGNORE_FILE);
        let invalid = |error: ignore::Error| Error::usage(format!("{}: {error}", file.display()));
        let mut builder = GitignoreBuilder::new(folder);
        for line in read_text(&file, bytesize::MIB)?.lines() {
            // `./data` matches nothing in a .gitignore, but whoever writes it means `/data`.
            let line = line.strip_prefix("./").map_or(line.to_owned(), |rest| format!("/{rest}"));
            builder.add_line(None, &line).map_err(invalid)?;
        }
        self.0.push(Arc::new(builder.build().map_err(invalid)?));
        Ok(())
    }

    /// `Some(false)` where a `!` line asks for the file.
    fn lists(&self, place: &Path, is_folder: bool) -> Option<bool> {
        let mut verdicts = self.0.iter().rev().map(|rules| rules.matched(place, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).map(|verdict| verdict.is_ignore())
    }
}
