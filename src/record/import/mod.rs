//! Conversations that come from elsewhere: a run folder, any agent's trajectory, or an application's own messages.

mod atif;
mod content;
mod mend;
mod openai;

use std::path::{Path, PathBuf};

use mend::mend;
pub(super) use mend::without_repeats;
pub use openai::from_openai;

use super::folder::JOURNAL;
use super::{RunFolder, Transcript};
use crate::config::{Env, Location};
use crate::conversation::Message;
use crate::error::{Context, Error, Result};
use crate::util::read_text;

const LARGEST_RECORD: u64 = 256 * bytesize::MIB;
const WHAT_TO_GIVE: &str = "give a run folder, or a trajectory.json with a `steps` list";

/// A chat's earlier turns.
#[derive(Debug, Clone, Default)]
pub struct Earlier {
    pub messages: Vec<Message>,
    /// The last of those runs, whose outputs and workspace changes come back.
    pub run: Option<Location>,
}

impl Earlier {
    /// These turns, and then those of `later` that are not among them. Every call has its result.
    pub fn followed_by(mut self, later: Self) -> Self {
        let added = without_repeats(&self.messages, later.messages);
        let run = if added.is_empty() { self.run.or(later.run) } else { later.run.or(self.run) };
        self.messages.extend(added);
        Self { messages: mend(self.messages), run }
    }
}

/// Reads a trajectory, a run folder or its `run_artifacts`. Files that a trajectory refers to are never opened.
pub fn read(path: &Path, env: &Env) -> Result<Earlier> {
    let run = run_around(path);
    let messages = match &run {
        _ if !path.is_dir() => read_trajectory(path, env)?,
        Some(run) => read_run(run, env)?,
        // Other agents keep their trajectory at the top of their folder.
        None => read_trajectory(&own_file(path, path.join("trajectory.json")).ok_or_else(|| no_run(path, env))?, env)?,
    };
    if messages.is_empty() {
        return Err(Error::usage(format!("{} holds no conversation", env.show(path))).hint(WHAT_TO_GIVE));
    }
    Ok(Earlier { messages, run: run.map(|run| Location::Folder(run.path().into())) })
}

/// The run that `path` is, or whose artifacts or trajectory it is.
fn run_around(path: &Path) -> Option<RunFolder> {
    let is_part = |run: &RunFolder| run.trajectory().ancestors().take(3).any(|part| part == path);
    let mut candidates = path.ancestors().take(3).map(RunFolder::at);
    candidates.find(|run| is_part(run) && run.trajectory().parent().is_some_and(Path::is_dir))
}

/// The journal has more than the trajectory, and is there even if the run was killed.
fn read_run(run: &RunFolder, env: &Env) -> Result<Vec<Message>> {
    let Some(journal) = own_file(run.path(), run.artifact(JOURNAL)) else {
        return read_trajectory(&own_file(run.path(), run.trajectory()).ok_or_else(|| no_run(run.path(), env))?, env);
    };
    if journal.metadata().is_ok_and(|facts| facts.len() > LARGEST_RECORD) {
        let limit = bytesize::ByteSize(LARGEST_RECORD);
        return Err(Error::usage(format!("{} is larger than the limit of {limit}", env.show(&journal))));
    }
    let Transcript { entries, .. } = run.transcript()?;
    Ok(entries.into_iter().map(|entry| entry.message).collect())
}

fn read_trajectory(path: &Path, env: &Env) -> Result<Vec<Message>> {
    atif::parse(&read_text(path, LARGEST_RECORD)?)
        .map_err(|error| error.hint(WHAT_TO_GIVE))
        .with_context(|| format!("{} is not a trajectory", env.show(path)))
}

/// A folder may come from anyone, so a link in it must not lead to another file of this machine.
fn own_file(folder: &Path, file: PathBuf) -> Option<PathBuf> {
    (file.is_file() && file.canonicalize().ok()?.starts_with(folder.canonicalize().ok()?)).then_some(file)
}

fn no_run(path: &Path, env: &Env) -> Error {
    Error::usage(format!("{} is not a run folder: it has no trajectory.json of its own", env.show(path)))
        .hint(WHAT_TO_GIVE)
}
