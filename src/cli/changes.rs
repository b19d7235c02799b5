//! `faraday diff` and `apply`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anstyle::Style;

use super::output::{self, ACCENT, BAD, BOLD, DIM, GOOD, paint, printable};
use super::whereabouts::has_left;
use super::{Exit, Invocation, signals};
use crate::config::{Env, InitMode, Overrides, Settings};
use crate::error::{Error, Result};
use crate::record::RunFolder;
use crate::record::find::find_run;
use crate::record::store::fetch_only;
use crate::run::advice::shell_word;
use crate::util::{blocking, count, name_some};
use crate::workspace::{CHANGES_INDEX, Change, Changes, EarlierTurns};

#[derive(clap::Args)]
pub struct DiffArgs {
    /// A run folder, a query id, or `last`
    run: String,
    /// Only name what was added, modified and removed
    #[arg(long)]
    names: bool,
}

#[derive(clap::Args)]
pub struct ApplyArgs {
    /// A run folder, a query id, or `last`
    run: String,
    /// Write to this folder, in place of the one that the run was copied from
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
}

pub async fn diff(DiffArgs { run, names }: DiffArgs, invocation: &Invocation) -> Result<Exit> {
    let folder = find_run(&run, &invocation.settings(Overrides::default())?).await?;
    let Some(changes) = changes_of(&folder)? else { return Ok(Exit::Success) };
    for change in changes.notable() {
        let text = if names { format!("{change}\n") } else { changes.diff(&change)? };
        if std::io::stdout().is_terminal() {
            text.lines().enumerate().for_each(|(number, line)| output::print(&paint(style_of(number, line), line)));
        } else {
            output::print_exactly(&text);
        }
    }
    Ok(Exit::Success)
}

pub async fn apply(ApplyArgs { run, to }: ApplyArgs, invocation: &Invocation) -> Result<Exit> {
    let settings = invocation.settings(Overrides::default())?;
    let folder = find_run(&run, &settings).await?;
    let Some(changes) = changes_of(&folder)?.filter(|changes| changes.mode == InitMode::Copy) else {
        return Ok(Exit::Success);
    };
    let target = match to {
        Some(folder) => settings.env.path(folder),
        None if is_the_workspace(&changes, &settings) => changes.source.clone(),
        None => match doubt_about_source(&changes, &folder)? {
            None => changes.source.clone(),
            Some(doubt) => {
                let (source, run) = (changes.source.display(), shell_word(&run));
                return Err(Error::failed(format!("nothing was written: the run names {source}, but {doubt}"))
                    .hint(format!("review it with `faraday diff`, then say where: faraday apply {run} --to DIR")));
            }
        },
    };
    let earlier = earlier_turns(&folder, &settings.env).await?;
    // Ctrl-C must not stop it halfway.
    signals::cancel_on_signal()?;
    let place = settings.env.show(&target);
    let applied = blocking(move || changes.apply(&target, &earlier)).await?;
    applied.written.iter().for_each(|change| output::print(&printable(&change.to_string())));
    for group in applied.withheld.chunk_by(|a, b| a.1 == b.1) {
        let changes: Vec<_> = group.iter().map(|(change, _)| Change::to_string(change)).collect();
        output::note(&output::warning(&format!("not applied, since {}: {}", group[0].1, name_some(&changes, 5))));
    }
    output::note(&printable(&match applied.written.len() {
        0 => format!("Nothing is left to write to {place}."),
        written => format!("Applied {} to {place}.", count(written, "change")),
    }));
    Ok(Exit::Success)
}

/// `None`, and the user is told, if the run changed nothing.
fn changes_of(folder: &RunFolder) -> Result<Option<Changes>> {
    folder.metadata()?;
    let changes = Changes::read(folder.path())?;
    if changes.list.is_empty() {
        output::note("The run changed nothing outside agent_outputs.");
        return Ok(None);
    }
    if changes.mode == InitMode::Bind {
        output::note(&paint(
            DIM,
            "The run worked on the source itself (init_mode: bind), so its changes are there already.",
        ));
    }
    Ok(Some(changes))
}

/// As far back as their folders can be had. A stranger's run cannot have other places read.
async fn earlier_turns(folder: &RunFolder, env: &Env) -> Result<EarlierTurns> {
    let (mut earlier, mut turn) = (EarlierTurns::default(), folder.metadata()?);
    turn.previous_run.take_if(|_| !folder.is_own(env));
    let is_wanted = |key: &str| key.ends_with("metadata.json") || key.ends_with(CHANGES_INDEX);
    while let Some(location) = &turn.previous_run
        && let Ok(path) = fetch_only(location, env, is_wanted).await
        && let (Ok(previous), Ok(changes)) = (RunFolder::at(&path).metadata(), Changes::read(&path))
        && previous.started_at < turn.started_at
        && previous.settings.is_own(env)
    {
        earlier.add(changes);
        turn = previous;
    }
    Ok(earlier)
}

/// Why the user may not mean the folder that the run names.
fn doubt_about_source(changes: &Changes, folder: &RunFolder) -> Result<Option<&'static str>> {
    Ok(if !changes.source.exists() {
        Some("there is no such folder here")
    } else if !changes.is_of_this_machine() {
        Some("was not made from that folder here")
    } else {
        has_left(folder.path(), &folder.metadata()?.settings).map(|_| "it has been copied or moved since")
    })
}

/// The user's own config names the same folder, and it is no home, which anyone could guess.
fn is_the_workspace(changes: &Changes, settings: &Settings) -> bool {
    let is_source = |path: &std::path::Path| path.canonicalize().is_ok_and(|path| path == changes.source);
    let is_guessable = changes.source.parent().is_none() || settings.env.home().is_some_and(|home| is_source(&home));
    is_source(settings.source_root()) && !is_guessable
}

fn style_of(number: usize, line: &str) -> Style {
    match (number, line.chars().next()) {
        (0, _) => BOLD,
        (1 | 2, _) => DIM,
        (_, Some('+')) => GOOD,
        (_, Some('-')) => BAD,
        (_, Some('@')) => ACCENT,
        _ => Style::new(),
    }
}
