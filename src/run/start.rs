//! Getting a run under way, new or resumed: its folder, its files, its sandbox and its journal.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;

use super::session::Stage;
use super::{Query, Session};
use crate::agent::{Briefing, Reading, system_prompt};
use crate::config::Location;
use crate::conversation::{Message, ToolResult, unanswered_calls};
use crate::error::{Error, Result};
use crate::record::store::fetch;
use crate::record::{EventLog, FORMAT, Identity, Journal, Metadata, RunFolder, Verifier, lock_folder};
use crate::sandbox::{Sandbox, SandboxSpec};
use crate::util::{blocking, name_some};
use crate::workspace::{Mirror, Snapshot, Workspace};

/// Replay starts a new sandbox at a note that says this.
pub(super) const FRESH_SANDBOX: &str =
    "This is a new sandbox: Python variables, imports and running processes are gone.";

/// A run that is under way.
pub(super) struct Run {
    pub folder: RunFolder,
    pub metadata: Metadata,
    pub journal: Journal,
    pub snapshot: Arc<Snapshot>,
    pub is_resumed: bool,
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
        let added_files: Vec<_> = query.files.iter().map(|file| env.path(file)).collect();
        let previous = self.previous_folder().await;
        let snapshot = self.snapshot_with(&added_files, previous.as_ref()).await?;

        let folder = match &query.folder {
            Some(path) => RunFolder::create(path.clone())?,
            None => RunFolder::create_in(self.engine.outputs(), events.identity())?,
        };
        let lock = lock_folder(folder.path()).await?;
        events.store_in(&folder)?;

        let metadata = self.describe(&query, &added_files, &snapshot, events.identity());
        let notes = self.furnish(&folder, &snapshot, previous, &metadata).await?;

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
        Ok(Run { folder, metadata, journal, snapshot, is_resumed: false, clock, lock })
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
        events.store_in(&folder)?;
        folder.remove_result()?;
        self.furnish(&folder, &snapshot, None, &metadata).await?;
        let transcript = journal.transcript();
        let copied = transcript.entries.len() - transcript.own().len();
        self.chat.earlier.messages = transcript.messages().take(copied).cloned().collect();
        Ok(Run { folder, metadata, journal, snapshot, is_resumed: true, clock, lock })
    }

    /// Tells the model of a resumed run what it has lost. In a sandbox that lived on, that is nothing.
    pub(super) async fn take_up(&self, journal: &mut Journal) -> Result<()> {
        let mut own = journal.transcript().own().iter().map(|entry| &entry.message);
        let has_answer =
            matches!(own.clone().next_back(), Some(Message::Assistant(last)) if Reading::of(last).answer.is_some());
        let has_worked = own.any(|message| matches!(message, Message::Assistant(_)));
        let Some(sandbox) = self.sandbox().filter(|_| has_worked && !has_answer) else { return Ok(()) };
        if sandbox.is_reattached().await? {
            return Ok(());
        }
        for call in unanswered_calls(journal.transcript().messages()) {
            journal.append(Message::Tool(ToolResult::interrupted(&call)))?;
        }
        let text = format!(
            "The run was interrupted and is now resumed. {FRESH_SANDBOX} agent_outputs is back as it was after the last \
             finished call. Other files are back as last saved, so check for changes that were made just before the end."
        );
        journal.append(Message::Note { text })
    }

    /// The folder of the chat's last turn, if it can still be had.
    async fn previous_folder(&self) -> Option<RunFolder> {
        let fetched = fetch(self.chat.earlier.run.as_ref()?, &self.engine.settings.env).await;
        let folder = fetched.ok().map(RunFolder::at).filter(|folder| folder.path().is_dir());
        if folder.is_none() {
            self.reporter.warning("The previous turn's run folder is gone, so its files are not brought back.");
        }
        folder
    }

    async fn snapshot_with(&self, files: &[PathBuf], previous: Option<&RunFolder>) -> Result<Arc<Snapshot>> {
        if let Some(stage) = &self.stage {
            return Ok(stage.workspace.snapshot().clone());
        }
        if let Some(shared) = &self.chat.snapshot {
            return Ok(shared.clone());
        }
        // Files added in earlier turns stay. A stranger's run cannot name files of this machine.
        let settings = &self.engine.settings;
        let previous = previous.filter(|folder| folder.is_own(&settings.env)).and_then(|folder| folder.metadata().ok());
        let is_replaced = |old: &PathBuf| files.iter().any(|new| new.file_name() == old.file_name());
        let kept = previous.into_iter().flat_map(|metadata| metadata.workspace.added_files);
        let files: Vec<_> = kept.filter(|old| old.exists() && !is_replaced(old)).chain(files.iter().cloned()).collect();
        let snapshot = Snapshot::take(settings, &files).await?;
        snapshot.notices().iter().for_each(|notice| self.reporter.warning(notice));
        Ok(snapshot)
    }

    /// Gives the run a sandbox with its files. Returns what the model should know about them.
    async fn furnish(
        &mut self,
        folder: &RunFolder,
        snapshot: &Arc<Snapshot>,
        previous: Option<RunFolder>,
        metadata: &Metadata,
    ) -> Result<Vec<String>> {
        let has_previous = previous.is_some();
        let (path, base) = (folder.path().to_owned(), snapshot.clone());
        let (mirror, left_out) = blocking(move || {
            let mirror = Mirror::open(&path, base)?;
            let left_out = previous.map(|previous| mirror.inherit(previous.path())).transpose()?;
            Ok((mirror, left_out.unwrap_or_default()))
        })
        .await?;

        if let Some(stage) = &mut self.stage {
            stage.mirror = mirror.clone();
            let Some(sandbox) = &stage.sandbox else { return Ok(Vec::new()) };
            sandbox.switch_mirror(mirror);
            return Ok(note_of_added(&sandbox.add_files(&metadata.added_files).await?).into_iter().collect());
        }
        let workspace = Workspace::new(snapshot.clone());
        let sandbox = self.engine.launcher.clone().map(|launcher| {
            Sandbox::start(SandboxSpec {
                launcher,
                settings: self.engine.settings.clone(),
                workspace: workspace.clone(),
                mirror: mirror.clone(),
                gateway: self.gateway.clone(),
                reporter: self.reporter.clone(),
                name: metadata.query_id.clone(),
            })
        });
        self.stage = Some(Stage { workspace, mirror, sandbox });

        let has_run_code = self.chat.earlier.messages.iter().any(|message| matches!(message, Message::Tool(_)));
        let names: Vec<_> =
            metadata.added_files.iter().filter_map(|file| file.file_name().map(PathBuf::from)).collect();
        let mut notes = Vec::from_iter(note_of_added(&names));
        if has_run_code {
            notes.push(FRESH_SANDBOX.to_owned());
            notes.push(match has_previous {
                true => "agent_outputs and your edits to the workspace are back from the earlier turns.".into(),
                false => "The files of the earlier turns are not here.".into(),
            });
        }
        if !left_out.is_empty() {
            let names: Vec<_> = left_out.iter().map(|path| path.to_string_lossy()).collect();
            let note =
                format!("The user's version stands, since they changed it after your edit: {}.", name_some(&names, 20));
            self.reporter.warning(format!(
                "Earlier edits are left out where you have changed the file since: {}.",
                name_some(&names, 20)
            ));
            notes.push(note);
        }
        Ok(notes)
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
            image: image.as_ref().map(|image| image.name.clone()),
            image_id: image.map(|image| image.id),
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

fn note_of_added(files: &[PathBuf]) -> Option<String> {
    let names: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
    (!names.is_empty()).then(|| format!("With this question the user added: {}.", name_some(&names, 50)))
}
