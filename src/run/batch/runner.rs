//! One run of a batch, with its retries.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::engines::Engines;
use super::folder::BatchFolder;
use super::plan::{Plan, Planned};
use super::snapshots::Snapshots;
use super::summary::{Row, RunState};
use crate::config::{self, Location};
use crate::error::{Error, ErrorKind, Result};
use crate::event::{EventKind, Sink};
use crate::record::{EventLog, FORMAT, Identity, RunResult, Verifier};
use crate::run::context::Earlier;
use crate::run::{Chat, Query, Session};

/// What the runs of a batch share.
pub(super) struct Runner {
    pub plan: Plan,
    pub engines: Engines,
    pub snapshots: Snapshots,
    pub folder: BatchFolder,
    pub earlier: Earlier,
    pub sink: Sink,
}

impl Runner {
    pub fn policy(&self) -> &config::Batch {
        &self.engines.first.settings.config.batch
    }

    /// Returns the row as it ends, and the error if it ends in one.
    pub async fn run(&self, index: usize, mut row: Row, cancel: &CancellationToken) -> (Row, Option<Error>) {
        let run = self.plan.run(index);
        let mut retries = 0..self.policy().max_retries;
        let failure = loop {
            let events = self.events_of(&row);
            let result = self.attempt(&run, &mut row, &events, cancel).await;
            let Some(error) = result.failure().filter(|_| row.status == RunState::Error) else { break None };
            let Some(retry) = retries.next().filter(|_| error.kind == ErrorKind::Transient) else { break Some(error) };
            let delay = self.delay(retry);
            events.reporter().warning(format!("{error}; starting again in {:.1} s", delay.as_secs_f64()));
            if cancel.run_until_cancelled(tokio::time::sleep(delay)).await.is_none() {
                row.status = RunState::Interrupted;
                break None;
            }
            if let Err(error) = self.folder.set_aside(&row, &result) {
                break Some(error);
            }
        };
        if row.status.has_ended() {
            self.snapshots.release(run.item).await;
        }
        (row, failure)
    }

    /// A run that was started before goes on under its own ids.
    fn events_of(&self, row: &Row) -> Arc<EventLog> {
        let fresh = || Identity { run_name: Some(row.run_name.clone()), ..Identity::new(None, None) };
        let identity = self.folder.run(row).metadata().map_or_else(|_| fresh(), |metadata| metadata.identity());
        EventLog::new(identity, self.engines.first.secrets.clone(), self.sink.clone())
    }

    async fn attempt(
        &self,
        run: &Planned<'_>,
        row: &mut Row,
        events: &Arc<EventLog>,
        cancel: &CancellationToken,
    ) -> RunResult {
        match self.ask(run, row, events, cancel).await {
            Ok(result) => result,
            Err(error) => {
                events.emit(EventKind::Error, error.with_remedy());
                record_failure(row, error)
            }
        }
    }

    /// `Err` if no run could be put on record.
    async fn ask(
        &self,
        run: &Planned<'_>,
        row: &mut Row,
        events: &Arc<EventLog>,
        cancel: &CancellationToken,
    ) -> Result<RunResult> {
        let folder = self.folder.run(row);
        if !folder.exists() {
            // If there is one, it was killed while starting, before any step.
            let _ = std::fs::remove_dir_all(folder.path());
        } else if let Err(damage) = folder.metadata() {
            let result = record_failure(row, damage);
            self.folder.set_aside(row, &result)?;
        }
        let files = &self.policy().verify_files;
        let verifier = run.item.verify.clone().map(|command| Verifier { command: command.0, files: files.clone() });
        let query =
            Query { prompt: run.item.prompt.clone(), folder: Some(folder.path().into()), verifier, ..Query::default() };
        let snapshot = self.snapshots.of(run.item).await;
        let mut session =
            Session::new(self.engines.of(run), Chat { earlier: self.earlier.clone(), snapshot, ..Chat::default() });

        let finished = session.ask(query, events, cancel).await;
        if let Ok(finished) = &finished {
            row.record(&finished.result);
            row.place_at(&finished.location);
            // Closing the session removes an uploaded folder, so this comes first.
            if row.status.is_answered() && matches!(finished.location, Location::Bucket(_)) {
                self.folder.note_upload(row).unwrap_or_else(|error| events.reporter().warning(error.with_remedy()));
            }
        }
        match session.close().await {
            Ok(copy) => row.workspace_copy = copy.map(|path| path.display().to_string()),
            Err(error) => events.reporter().warning(error.with_remedy()),
        }
        Ok(finished?.result)
    }

    fn delay(&self, retry: u32) -> Duration {
        let policy = self.policy();
        let backoff = policy.retry_base_delay_seconds * 2_f64.powi(retry.min(60).cast_signed());
        let chance = f64::from(uuid::Uuid::new_v4().as_fields().0) / f64::from(u32::MAX);
        Duration::from_secs_f64(backoff.min(policy.retry_max_delay_seconds) + chance * policy.retry_jitter_seconds)
    }
}

/// For an attempt that has no result of its own.
fn record_failure(row: &mut Row, error: Error) -> RunResult {
    let mut result = RunResult { format: FORMAT, ..RunResult::default() };
    result.fail(error);
    row.record(&result);
    result
}
