//! `faraday resume`.

use std::path::{Path, PathBuf};

use super::container::{Handover, Input, hand_over};
use super::display::{Display, Format};
use super::run::{Watched, watch};
use super::whereabouts::has_left;
use super::{Exit, Invocation, batch, output};
use crate::config::{Env, Overrides, RUNTIME_DIR, RecordedSettings, Settings};
use crate::error::{Error, ErrorKind, Result};
use crate::record::find::locate;
use crate::record::store::check_out;
use crate::record::{Identity, RunFolder};
use crate::run::advice::resume_command;
use crate::run::batch::{RunState, Summary, recorded_settings};
use crate::run::{Chat, Query};

#[derive(clap::Args)]
pub struct Args {
    /// A run or batch folder, a query id, or `last`
    #[arg(value_name = "DIR")]
    target: String,
    #[command(flatten)]
    format: Format,
}

pub async fn run(Args { target, format }: Args, invocation: &Invocation) -> Result<Exit> {
    let path = find(&target, invocation).await.map_err(|error| Display::refuse(format, &Identity::default(), error))?;
    // A run of a batch is resumed with its batch, which has the snapshot and the summary.
    match path.ancestors().take(2).find(|folder| batch::is_batch(folder)) {
        Some(batch) => resume_batch(batch, format, invocation).await,
        None => resume_run(RunFolder::at(path), format, invocation).await,
    }
}

async fn find(target: &str, invocation: &Invocation) -> Result<PathBuf> {
    let env = &invocation.env;
    // A folder needs no config, and the one here may have nothing to do with it.
    match env.path(target) {
        folder if folder.is_dir() => Ok(folder),
        _ => check_out(&locate(target, &invocation.settings(Overrides::default())?).await?, env).await,
    }
}

async fn resume_batch(folder: &Path, format: Format, invocation: &Invocation) -> Result<Exit> {
    let env = &invocation.env;
    let refuse = |error| Display::refuse(format, &Identity::default(), error);
    let recorded = recorded_settings(folder).map_err(refuse)?;
    let has_ended = Summary::read(folder).is_ok_and(|summary| summary.completed_runs == summary.runs.len());
    let mut settings = recall(folder, &recorded, has_ended, invocation).map_err(refuse)?;
    if let Some(exit) = hand_over(&mut settings, handover(folder, env)).await.map_err(refuse)? {
        return Ok(exit);
    }
    let exit = batch::resume(folder, format, invocation).await?;
    let failed = Summary::read(folder).unwrap_or_default().runs.into_iter().filter(|row| row.status == RunState::Error);
    explain_failure(failed.map(|row| RunFolder::at(folder.join(row.run_name))), &recorded, env);
    Ok(exit)
}

async fn resume_run(folder: RunFolder, format: Format, invocation: &Invocation) -> Result<Exit> {
    let env = &invocation.env;
    let metadata = folder.metadata().map_err(|error| Display::refuse(format, &Identity::default(), error))?;
    let refuse = |error| Display::refuse(format, &metadata.identity(), error);
    let has_ended = folder.result().is_some_and(|result| result.status.is_final());
    let mut settings = recall(folder.path(), &metadata.settings, has_ended, invocation).map_err(refuse)?;
    if let Some(exit) = hand_over(&mut settings, handover(folder.path(), env)).await.map_err(refuse)? {
        return Ok(exit);
    }
    let verifier = metadata.verifier.clone().filter(|_| metadata.settings.is_own(env));
    let query = Query { folder: Some(folder.path().into()), verifier, ..Query::default() };
    let watched = Watched { query, identity: metadata.identity(), format, trajectory_path: None };
    // A run that has ended makes no new events, and a reader of the stream still waits for its last one.
    let last_event = if format.json && has_ended { folder.events().map_err(refuse)?.pop() } else { None };
    let exit = watch(watched, settings, async |_, _| Ok(Chat::default())).await?;
    last_event.iter().for_each(output::print_json);
    explain_failure([folder], &metadata.settings, env);
    Ok(exit)
}

/// What has ended is only shown again, so it may be anywhere.
fn recall(folder: &Path, recorded: &RecordedSettings, has_ended: bool, invocation: &Invocation) -> Result<Settings> {
    if !has_ended {
        check_in_place(folder, recorded, &invocation.env)?;
    }
    recorded.recall(invocation.config_source(), invocation.env.clone())
}

/// The user's own settings name the project where it was. A copy would work on the original's files and snapshot.
fn check_in_place(folder: &Path, recorded: &RecordedSettings, env: &Env) -> Result<()> {
    if !recorded.is_own(env) {
        return Ok(());
    }
    let shown = env.show(folder);
    if !recorded.cwd.is_dir() {
        return Err(Error::usage(format!("{shown} was started in {}, which is gone", recorded.cwd.display()))
            .hint("move the project back there until this has finished"));
    }
    let original = has_left(folder, recorded).zip(folder.file_name()).map(|(root, name)| root.join(name));
    match original.filter(|original| original.exists()) {
        Some(original) => Err(Error::usage(format!("{shown} is a copy, and would go on in the original's project"))
            .hint(format!("resume the original: {}", resume_command(&original, env)))),
        None => Ok(()),
    }
}

/// The error's own hint may name a setting, and changing that would only lead here again.
fn explain_failure(runs: impl IntoIterator<Item = RunFolder>, recorded: &RecordedSettings, env: &Env) {
    let mut kinds = runs.into_iter().filter_map(|run| run.result()?.error_kind);
    if kinds.any(|kind| matches!(kind, ErrorKind::Setup | ErrorKind::Usage)) && recorded.is_own(env) {
        output::print_hint("`resume` keeps the settings that this began with, except keys: to use others, start again");
    }
}

/// What began in Faraday's container goes on in one, since that may be all that confines its code.
fn handover(folder: &Path, env: &Env) -> Handover {
    Handover { input: Input::Nothing, writes: vec![folder.into(), env.path(RUNTIME_DIR)], has_tools: false }
}
