//! Getting a run under way, new or resumed: its folder, its journal and its metadata.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;

use super::stage::FRESH_SANDBOX;
use super::{Query, Session, added};
use crate::agent::{Briefing, Reading, system_prompt};
use crate::config::Location;
use crate::conversation::Message;
use crate::error::{Error, Result};
use crate::record::{EventLog, FORMAT, Identity, Journal, Metadata, RunFolder, Status, Verifier, lock_folder};
use crate::workspace::Snapshot;

/// The turn before ends in an order to call no more tools.
const NEW_BUDGET: &str = "This question has a new budget, so you may call tools again.";

/// A run that is under way.
pub(super) struct Run {
    pub folder: RunFolder,
    pub metadata: Metadata,
    pub journal: Journal,
    pub snapshot: Arc<Snapshot>,
    pub is_resumed: bool,
    /// A resumed run had saved its files, and lacked only its verdict.
    pub was_saved: bool,
    /// How long a resumed run had taken, if it lived to say.
    pub earlier_seconds: f64,
    pub clock: Instant,
    pub lock: File,
}

impl Session {
    pub(super) async fn begin(&mut self, query: Query, events: &Arc<EventLog>) -> Result<Run> {
        let clock = Instant::now();
        if query.prompt.trim().is_empty() {
            return Err(Error::usage("the prompt is empty").hint("ask a question: faraday run \"…\""));
        }
        let env = &self.engine.settings.env;
        let added_files = match self.chat.snapshot {
            // A shared snapshot has them already, or is still copying them.
            Some(_) => query.files.iter().map(|file| env.path(file)).collect(),
            None => added::find(&query.files, env)?,
        };
        self.clear_useless_stage(&added_files).await;
        let previous = self.previous_folder().await;
        let was_limited = previous.as_ref().and_then(RunFolder::result).is_some_and(|it| it.status == Status::Limit);
        let snapshot = self.snapshot_with(&added_files, previous.as_ref()).await?;

        let folder = match &query.folder {
            Some(path) => RunFolder::create(path.clone())?,
            None => RunFolder::create_in(self.engine.outputs(), events.identity())?,
        };
        let lock = lock_folder(folder.path()).await?;
        crate::record::keep_contacts(&folder, &self.gateway, self.reporter.clone())?;
        events.store_in(&folder)?;

        let mut metadata = self.describe(&query, &added_files, &snapshot, events.identity());
        // A folder that is gone gave this run nothing.
        metadata.previous_run.take_if(|_| previous.is_none() && !metadata.same_sandbox);
        let mut notes = self.furnish(&folder, &snapshot, previous, &metadata).await?;
        notes.extend(was_limited.then(|| NEW_BUDGET.into()));

        let briefing = Briefing {
            config: &self.engine.settings.config,
            sandbox: self.engine.launcher.as_ref().map(|launcher| launcher.describe()),
            workspace: snapshot.overview().into(),
        };
        let (tools, earlier) = (self.engine.tools.specs(), &self.chat.earlier.messages);
        let mut journal = Journal::start(&folder, system_prompt(briefing)?, tools, earlier)?;
        if !notes.is_empty() {
            journal.append(Message::Note { text: notes.join(" ") })?;
        }
        journal.append(Message::User { text: metadata.query.clone() })?;
        // Only now does the folder count as a run, so a run always has its question.
        folder.write_metadata(&metadata)?;
        Ok(Run {
            folder,
            metadata,
            journal,
            snapshot,
            is_resumed: false,
            was_saved: false,
            earlier_seconds: 0.0,
            clock,
            lock,
        })
    }

    pub(super) async fn resume(
        &mut self,
        folder: RunFolder,
        lock: File,
        verifier: Option<Verifier>,
        events: &Arc<EventLog>,
    ) -> Result<Run> {
        let clock = Instant::now();
        let mut metadata = Metadata { finished_at: None, verifier, ..folder.metadata()? };
        if !metadata.settings.is_own(&self.engine.settings.env) {
            metadata.workspace.added_files.clear();
        }
        let snapshot = match &self.chat.snapshot {
            Some(shared) => shared.clone(),
            None => Snapshot::reopen(&self.engine.settings, &metadata.workspace, folder.path()).await?,
        };
        let journal = Journal::reopen(&folder)?;
        crate::record::keep_contacts(&folder, &self.gateway, self.reporter.clone())?;
        events.store_in(&folder)?;
        let earlier = folder.result();
        let earlier_seconds = earlier.as_ref().map_or(0.0, |result| result.duration_seconds);
        let was_saved = earlier.is_some_and(|result| result.status == Status::Interrupted && result.solution.is_some());
        folder.remove_result()?;
        self.furnish(&folder, &snapshot, None, &metadata).await?;
        let transcript = journal.transcript();
        let copied = transcript.entries.len() - transcript.own().len();
        self.chat.earlier.messages = transcript.messages().take(copied).cloned().collect();
        Ok(Run { folder, metadata, journal, snapshot, is_resumed: true, was_saved, earlier_seconds, clock, lock })
    }

    /// Tells the model of a resumed run what it has lost. In a sandbox that lived on, that is nothing.
    pub(super) async fn take_up(&self, journal: &mut Journal, was_saved: bool) -> Result<()> {
        let mut own = journal.transcript().own().iter().map(|entry| &entry.message);
        let has_answer =
            matches!(own.clone().next_back(), Some(Message::Assistant(last)) if Reading::of(last).answer.is_some());
        let has_worked = own.any(|message| matches!(message, Message::Assistant(reply) if !reply.calls.is_empty()));
        let Some(sandbox) = self.sandbox().filter(|_| has_worked) else { return Ok(()) };
        if sandbox.is_reattached().await? || has_answer && was_saved {
            return Ok(());
        }
        if has_answer {
            self.reporter.warning(
                "The run stopped after its answer: its last changes outside agent_outputs may not have been saved.",
            );
            return Ok(());
        }
        self.close_calls(journal)?;
        let text = format!(
            "The run was interrupted and is now resumed. {FRESH_SANDBOX} agent_outputs is back as it was after the last \
             finished call. Other files are back as last saved, so check for changes that were made just before the end."
        );
        journal.append(Message::Note { text })
    }

    fn describe(&self, query: &Query, added_files: &[PathBuf], snapshot: &Snapshot, identity: &Identity) -> Metadata {
        let settings = &self.engine.settings;
        let config = &settings.config;
        let image = self.engine.launcher.as_ref().and_then(|launcher| launcher.image());
        let mut prompt = query.prompt.clone();
        self.engine.secrets.scrub(&mut prompt);
        Metadata {
            format: FORMAT,
            query: prompt,
            name: config.name.as_deref().map(str::to_owned),
            chat_id: identity.chat_id.clone(),
            query_id: identity.query_id.clone(),
            run_name: identity.run_name.clone(),
            mode: self.chat.mode.clone().unwrap_or_else(|| "dev".into()),
            provider: config.llm.provider,
            model: config.llm.model_name().into(),
            max_steps: config.budget.steps.get(),
            started_at: Timestamp::now(),
            finished_at: None,
            app_runtime: config.runtime.backend,
            execution_backend: config.execution.backend,
            image: image.map(|image| image.name),
            image_id: self.engine.image_id(),
            workspace_source_root: settings.source_root().into(),
            workspace_mount_path: config.execution.workspace.mount_path.clone(),
            workspace: snapshot.origin().clone(),
            workspace_digest: None,
            added_files: added_files.into(),
            previous_run: self.chat.earlier.run.as_ref().map(|run| match run {
                Location::Folder(path) => self.engine.location_of(path),
                stored => stored.clone(),
            }),
            same_sandbox: self.stage.is_some(),
            verifier: query.verifier.clone(),
            versions: [("faraday".into(), env!("CARGO_PKG_VERSION").into())].into(),
            settings: settings.record(),
        }
    }
}
