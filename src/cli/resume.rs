//! `faraday resume`.

use std::path::Path;

use super::container::{Handover, Input, hand_over};
use super::display::Format;
use super::run::{Watched, watch};
use super::whereabouts::has_left;
use super::{Exit, Invocation, batch, output};
use crate::config::{Env, Overrides, RUNTIME_DIR, RecordedSettings};
use crate::error::{Error, Result};
use crate::record::RunFolder;
use crate::record::find::locate;
use crate::record::store::check_out;
use crate::run::advice::resume_command;
use crate::run::batch::recorded_settings;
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
    let env = &invocation.env;
    // A folder needs no config, and the one here may have nothing to do with it.
    let path = match env.path(&target) {
        folder if folder.is_dir() => folder,
        _ => check_out(&locate(&target, &invocation.settings(Overrides::default())?).await?, env).await?,
    };
    // A run of a batch is resumed with its batch, which has the snapshot and the summary.
    if let Some(batch) = path.ancestors().take(2).find(|folder| batch::is_batch(folder)) {
        let recorded = recorded_settings(batch)?;
        check_in_place(batch, &recorded, env)?;
        let mut settings = recorded.recall(invocation.config_source(), env.clone())?;
        return match hand_over(&mut settings, handover(batch, env)).await? {
            Some(exit) => Ok(exit),
            None => {
                batch::resume(batch, format, invocation).await.inspect(|exit| explain_failure(*exit, &recorded, env))
            }
        };
    }
    let folder = RunFolder::at(path);
    let metadata = folder.metadata()?;
    let has_ended = folder.result().is_some_and(|result| result.status.is_final());
    if !has_ended {
        check_in_place(folder.path(), &metadata.settings, env)?;
    }
    let mut settings = metadata.settings.recall(invocation.config_source(), env.clone())?;
    if let Some(exit) = hand_over(&mut settings, handover(folder.path(), env)).await? {
        return Ok(exit);
    }
    let verifier = metadata.verifier.clone().filter(|_| metadata.settings.is_own(env));
    let query = Query { folder: Some(folder.path().into()), verifier, ..Query::default() };
    let watched = Watched { query, identity: metadata.identity(), format, trajectory_path: None };
    // A run that has ended makes no new events, and a reader of the stream still waits for its last one.
    let last_event = if format.json && has_ended { folder.events()?.pop() } else { None };
    let exit = watch(watched, settings, async |_, _| Ok(Chat::default())).await?;
    last_event.iter().for_each(output::print_json);
    explain_failure(exit, &metadata.settings, env);
    Ok(exit)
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
fn explain_failure(exit: Exit, recorded: &RecordedSettings, env: &Env) {
    if matches!(exit, Exit::Failure | Exit::Usage) && recorded.is_own(env) {
        output::print_hint("`resume` keeps the settings that this began with, except keys: to use others, start again");
    }
}

/// What began in Faraday's container goes on in one, since that may be all that confines its code.
fn handover(folder: &Path, env: &Env) -> Handover {
    Handover { input: Input::Nothing, writes: vec![folder.into(), env.path(RUNTIME_DIR)], has_tools: false }
}
