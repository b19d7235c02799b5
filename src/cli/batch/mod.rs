//! Batches at the terminal.

mod display;
mod totals;

use std::path::Path;
use std::sync::Arc;

pub use display::BatchDisplay;

use super::display::{Display, Format};
use super::output::{self, DIM, paint};
use super::{Exit, Invocation, run, signals};
use crate::config::{Env, Settings};
use crate::error::{Error, Result};
use crate::record::Identity;
use crate::run::Extras;
use crate::run::advice::resume_command;
pub use crate::run::batch::is_batch;
use crate::run::batch::{Batch, Outcome, RunState, Summary};

pub async fn run(args: run::Args, settings: Settings) -> Result<Exit> {
    let (display, env) = (Arc::new(BatchDisplay::new(args.format)), settings.env.clone());
    let prepare = Batch::create(settings, &args.files, Extras::default(), display.clone());
    watch(prepare, &display, args.format, &env).await
}

pub async fn resume(folder: &Path, format: Format, invocation: &Invocation) -> Result<Exit> {
    let display = Arc::new(BatchDisplay::new(format));
    let prepare =
        Batch::reopen(folder, invocation.config_source(), invocation.env.clone(), Extras::default(), display.clone());
    watch(prepare, &display, format, &invocation.env).await
}

impl From<&Summary> for Exit {
    /// A wrong answer is no failure.
    fn from(summary: &Summary) -> Self {
        if summary.pending_runs > 0 {
            Self::Interrupted
        } else if summary.completed_runs < summary.runs.len() {
            Self::Failure
        } else if summary.runs.iter().any(|row| row.status == RunState::Limit) {
            Self::Budget
        } else {
            Self::Success
        }
    }
}

async fn watch(
    prepare: impl Future<Output = Result<Batch>>,
    display: &BatchDisplay,
    format: Format,
    env: &Env,
) -> Result<Exit> {
    let cancel = signals::cancel_on_signal()?;
    let Some(prepared) = cancel.run_until_cancelled(prepare).await else { return Ok(Exit::Interrupted) };
    let batch = prepared.map_err(|error| Display::refuse(format, &Identity::default(), error))?;
    let Outcome { summary, folder, location, stopped_by, upload_error } = batch.run(&cancel).await?;

    display.finish(&summary);
    let stop = stopped_by.map(|error| Error { message: format!("the batch stopped: {error}"), ..error });
    stop.iter().chain(&upload_error).for_each(output::print_error);
    output::note(&paint(DIM, &format!("  Results:  {}/results.csv", env.show_location(&location))));
    if summary.completed_runs < summary.runs.len() {
        output::note(&paint(DIM, &format!("  Resume:   {}", resume_command(&folder, env))));
    }
    Ok(match Exit::from(&summary) {
        Exit::Success | Exit::Budget if upload_error.is_some() => Exit::Failure,
        exit => exit,
    })
}
