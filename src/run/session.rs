//! One conversation, with the workspace and the sandbox that its turns share.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use tokio_util::sync::CancellationToken;

use super::advice::resume_command;
use super::context::Earlier;
use super::remains::clear_remains;
use super::stage::Stage;
use super::start::Run;
use super::{Engine, Finished, Query};
use crate::agent::{Agent, Ending, Equipment};
use crate::config::Location;
use crate::error::{ErrorKind, Result};
use crate::event::Reporter;
use crate::network::Gateway;
use crate::record::{EventLog, RunFolder, RunResult, Status, lock_folder};
use crate::sandbox::Sandbox;
use crate::tools::CallContext;
use crate::workspace::Snapshot;

/// What a conversation starts from.
#[derive(Clone, Default)]
pub struct Chat {
    /// A label for the trajectory; `dev` by default.
    pub mode: Option<String>,
    pub earlier: Earlier,
    /// One that several sessions share, and whose keeping is up to the caller. By default the session takes its own.
    pub snapshot: Option<Arc<Snapshot>>,
}

/// Call [`Session::close`] when done. If the process ends without that, the run can be resumed, and a sandbox
/// that can outlive its owner goes on with its call.
pub struct Session {
    pub(super) engine: Engine,
    pub(super) chat: Chat,
    pub(super) stage: Option<Stage>,
    pub(super) gateway: Arc<Gateway>,
    /// Speaks to the audience of the turn that is under way.
    pub(super) reporter: Reporter,
    audience: Arc<Mutex<Reporter>>,
    has_resumed: bool,
    uploaded: Vec<PathBuf>,
}

impl Session {
    pub fn new(engine: Engine, chat: Chat) -> Self {
        let audience = Arc::new(Mutex::new(Reporter::silent()));
        let current = audience.clone();
        let reporter = Reporter::new(move |kind, content| {
            current.lock().unwrap_or_else(PoisonError::into_inner).emit(kind, content);
        });
        let gateway = engine.network.gateway(reporter.clone());
        Self { engine, chat, stage: None, gateway, reporter, audience, has_resumed: false, uploaded: Vec::new() }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Runs one turn. Its last event is the `solution` or an `error`, sent once everything is stored.
    ///
    /// A run that fails is still `Finished`. `Err` means that no run could be put on record; no event says so.
    pub async fn ask(&mut self, query: Query, events: &Arc<EventLog>, cancel: &CancellationToken) -> Result<Finished> {
        self.address(events.reporter());
        let finished = self.take_turn(query, events, cancel).await;
        self.address(Reporter::silent());
        finished
    }

    /// Removes the sandbox and the workspace copy. Returns where the copy is, if `keep_copy` is set.
    pub async fn close(self) -> Result<Option<PathBuf>> {
        self.uploaded.iter().for_each(|folder| self.engine.discard(folder));
        let Some(stage) = self.stage else { return Ok(None) };
        let kept = stage.close().await;
        if self.has_resumed && self.chat.snapshot.is_none() {
            clear_remains(&self.engine.settings).await;
        }
        kept
    }

    async fn take_turn(
        &mut self,
        query: Query,
        events: &Arc<EventLog>,
        cancel: &CancellationToken,
    ) -> Result<Finished> {
        let mut run = match query.folder.clone().map(RunFolder::at).filter(RunFolder::exists) {
            None => self.begin(query, events).await?,
            Some(folder) => {
                let lock = lock_folder(folder.path()).await?;
                match folder.result().filter(|result| result.status.is_final()) {
                    Some(result) => return Ok(self.publish(folder, result).await),
                    None => self.resume(folder, lock, query.verifier, events).await?,
                }
            }
        };
        self.has_resumed |= run.is_resumed;
        let (metadata, folder) = (run.metadata.clone(), run.folder.clone());
        let (ending, ()) = tokio::join!(cancel.run_until_cancelled(self.work(&mut run, events)), async {
            if let Some(history) = &self.engine.history {
                let location = self.engine.location_of(folder.path());
                self.warn_of(history.begin(&metadata, &location, &folder, &self.chat.earlier.messages).await);
            }
        });
        let ended = self.finish(run, ending, events, cancel).await;
        if let (Some(stage), None) = (&self.stage, &self.chat.snapshot) {
            stage.workspace.snapshot().keep(ended.as_ref().map_or(true, |(_, result, _)| awaits_resume(result)));
        }
        let (folder, result, announce) = ended.map_err(|error| {
            let resume = resume_command(folder.path(), &self.engine.settings.env);
            error.hint(format!("the steps so far are kept: put that right, and go on with `{resume}`"))
        })?;
        let finished = self.publish(folder, result).await;
        announce();
        Ok(finished)
    }

    /// The agent's work, cut short if the sandbox turns out not to start.
    async fn work(&self, run: &mut Run, events: &EventLog) -> Result<Ending> {
        let Self { engine, gateway, reporter, .. } = self;
        let Run { journal, folder, metadata, snapshot, is_resumed, was_saved, .. } = run;
        let sandbox = self.sandbox();
        if *is_resumed {
            self.take_up(journal, *was_saved).await?;
        }
        let context = CallContext {
            call_id: "",
            chat_id: &events.identity().chat_id,
            mode: &metadata.mode.clone(),
            sandbox,
            snapshot,
            gateway,
            earlier: &self.chat.earlier.messages,
            reporter,
        };
        let equipment = Equipment {
            config: &engine.settings.config,
            model: &*engine.model,
            tools: &engine.tools,
            context,
            secrets: &engine.secrets,
        };
        let start_up = async {
            metadata.workspace_digest = Some(snapshot.ready().await?.digest().to_string());
            folder.write_metadata(metadata)?;
            if let Some(sandbox) = sandbox {
                sandbox.ready().await?;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            failure = start_up => failure,
            ending = Agent::new(equipment, journal).run() => ending,
        }
    }

    async fn publish(&mut self, folder: RunFolder, result: RunResult) -> Finished {
        let upload_error = self.engine.publish(folder.path()).await.err();
        let location = match &upload_error {
            Some(_) => Location::Folder(folder.path().into()),
            None => self.engine.location_of(folder.path()),
        };
        match &upload_error {
            Some(error) => self.reporter.warning(error.with_remedy()),
            // An unfinished run stays where `resume` can write to it.
            None if result.status.is_final() => self.uploaded.push(folder.path().into()),
            None => {}
        }
        Finished { folder, location, result, upload_error }
    }

    pub(super) fn sandbox(&self) -> Option<&Sandbox> {
        self.stage.as_ref()?.sandbox.as_ref()
    }

    /// For trouble that costs the user a convenience, and not the run.
    pub(super) fn warn_of(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.reporter.warning(error.with_remedy());
        }
    }

    fn address(&self, audience: Reporter) {
        *self.audience.lock().unwrap_or_else(PoisonError::into_inner) = audience;
    }
}

/// Whether the starting workspace is worth its disk: the run was stopped, or several steps ended in a fault that may pass.
fn awaits_resume(result: &RunResult) -> bool {
    let may_pass = matches!(result.error_kind, Some(ErrorKind::Setup | ErrorKind::Transient));
    result.status == Status::Interrupted || (may_pass && result.usage.requests > 1)
}
