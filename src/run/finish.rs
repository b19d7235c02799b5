//! Ending a run, however it went: its files saved, its answer judged and its record completed.

use std::time::Duration;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::Session;
use super::advice::after_budget;
use super::stage::Stage;
use super::start::Run;
use super::verify::verify;
use crate::agent::Ending;
use crate::config::{Config, Location};
use crate::conversation::{Message, ToolResult, unanswered_calls};
use crate::error::Result;
use crate::event::EventKind;
use crate::record::{EventLog, FORMAT, Journal, Metadata, RunFolder, RunResult, Status, atif};
use crate::util::{name_some, write_json};

/// How long a cancelled run waits for its verifier. A resumed one is judged in a new sandbox, which may lack something.
const VERIFIER_GRACE: Duration = Duration::from_secs(5);

impl Session {
    /// `ending` is `None` for a run that was cancelled. The returned function sends the run's last event.
    pub(super) async fn finish(
        &mut self,
        mut run: Run,
        ending: Option<Result<Ending>>,
        events: &EventLog,
        cancel: &CancellationToken,
    ) -> Result<(RunFolder, RunResult, impl FnOnce() + Send + use<>)> {
        let mut result = outcome(ending, &run.metadata, &self.engine.settings.config);
        self.close_calls(&mut run.journal)?;
        if let Err(error) = self.secure(&run, &mut result, cancel).await {
            if result.status.is_final() {
                result.fail(error);
            } else if result.error.as_ref() != Some(&error.message) {
                self.warn_of(Err(error));
            }
        }
        result.error.iter_mut().for_each(|text| self.engine.secrets.scrub(text));
        result.network = self.gateway.take_contacts();
        result.usage = run.journal.transcript().usage();
        result.duration_seconds = (run.earlier_seconds * 1e3 + run.clock.elapsed().as_millis() as f64).round() / 1e3;

        let Run { folder, mut metadata, journal, lock: _held_until_written, .. } = run;
        let transcript = journal.into_transcript();
        metadata.image_id = metadata.image_id.or_else(|| self.engine.image_id());
        metadata.finished_at = Some(Timestamp::now());
        if self.engine.settings.config.persistence.atif_trajectory {
            write_json(&folder.trajectory(), &atif::trajectory(&metadata, &transcript))?;
            result.trajectory_path = Some(self.engine.location_of(&folder.trajectory()).to_string());
        }
        if let Some(history) = &self.engine.history {
            self.warn_of(history.finish(&metadata, &transcript).await);
        }
        let announce = match result.solution.clone().filter(|_| result.status.is_final()) {
            Some(solution) => events.hold(EventKind::Solution, solution),
            None => events.hold(EventKind::Error, result.explanation().unwrap_or_default()),
        };
        result.event_count = events.stored();
        folder.write_metadata(&metadata)?;
        result.seal = folder.seal(&self.engine.settings.env);
        folder.write_result(&result)?;

        self.chat.earlier.messages = transcript.entries.into_iter().map(|entry| entry.message).collect();
        self.chat.earlier.run = Some(Location::Folder(folder.path().into()));
        Ok((folder, result, announce))
    }

    /// A provider refuses a history in which a call has no result.
    pub(super) fn close_calls(&self, journal: &mut Journal) -> Result<()> {
        let messages = journal.transcript().messages();
        for (index, call) in unanswered_calls(messages).iter().enumerate() {
            let result = ToolResult::interrupted(call);
            // Only the first had been started and announced.
            if index == 0 {
                self.reporter.emit(EventKind::output_of(&result), &result.text);
            }
            journal.append(Message::Tool(result))?;
        }
        Ok(())
    }

    /// Brings the run's files out of the sandbox, and then lets the verifier in.
    async fn secure(&self, run: &Run, result: &mut RunResult, cancel: &CancellationToken) -> Result<()> {
        let Some(Stage { mirror, sandbox, .. }) = &self.stage else { return Ok(()) };
        let has_called = run.journal.transcript().own().iter().any(|entry| matches!(entry.message, Message::Tool(_)));
        let has_received = run.metadata.same_sandbox && !run.metadata.added_files.is_empty();
        // With nothing new in it, there is no reason to wait for the sandbox to start.
        let saved = match sandbox {
            Some(sandbox) if has_called || has_received => sandbox.save().await,
            _ => run.snapshot.record(run.folder.path()).await,
        };
        result.outputs = mirror.outputs();
        result.changed_files = mirror.changes().iter().map(|change| change.path().display().to_string()).collect();
        if !result.changed_files.is_empty() {
            self.reporter.update(format!("Changed in the workspace: {}.", name_some(&result.changed_files, 10)));
        }
        saved?;

        if let (Some(sandbox), Some(verifier), true) = (sandbox, &run.metadata.verifier, result.status.is_final()) {
            let judging =
                verify(sandbox, verifier, result.solution.as_deref().unwrap_or_default(), &self.engine.secrets);
            let patience = async {
                cancel.cancelled().await;
                tokio::time::sleep(VERIFIER_GRACE).await;
            };
            tokio::select! {
                verdict = judging => result.verdict = Some(verdict?),
                () = patience => interrupt(result),
            }
        }
        Ok(())
    }
}

fn outcome(
    ending: Option<Result<Ending>>,
    Metadata { chat_id, query_id, .. }: &Metadata,
    config: &Config,
) -> RunResult {
    let mut result =
        RunResult { format: FORMAT, chat_id: chat_id.clone(), query_id: query_id.clone(), ..RunResult::default() };
    match ending {
        Some(Ok(Ending::Answered(answer))) => (result.status, result.solution) = (Status::Ok, Some(answer)),
        Some(Ok(Ending::Limited { limit, answer })) => {
            (result.status, result.solution) = (Status::Limit, answer);
            result.error = Some(format!("stopped at the {limit}"));
            result.hint = Some(after_budget(limit, chat_id, config));
        }
        Some(Err(error)) => result.fail(error),
        None => interrupt(&mut result),
    }
    result
}

fn interrupt(result: &mut RunResult) {
    (result.status, result.error, result.hint) = (Status::Interrupted, Some("the run was cancelled".into()), None);
}
