//! What one `FaradayAgent` stands for.

use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::cli::run;
use crate::config::Settings;
use crate::conversation::Message;
use crate::error::{Error, Result};
use crate::event::Sink;
use crate::record::{EventLog, Identity};
use crate::run::context::{self, Earlier};
use crate::run::{Chat, Engine, Extras, Finished, Query, Session, added};
use crate::service::client::{Server, Turn};
use crate::tools::Tool;

pub struct Conversation {
    pub settings: Settings,
    /// The ids of the first run.
    pub first: Identity,
    /// The user gave no `chat_id`, and so expects nothing of the history.
    pub is_unnamed: bool,
    pub mode: Option<String>,
    pub restores: bool,
    pub seed: Vec<Message>,
    pub tools: Vec<Arc<dyn Tool>>,
    /// Runs the turns, in place of a session.
    pub server: Option<Server>,
    /// All that the turns have added. A server gets them with each.
    pub files: Vec<PathBuf>,
    /// Opened by a turn, so that a failure to start is that turn's error, and the next one tries again.
    pub session: Option<Session>,
}

impl Conversation {
    pub async fn ask(
        &mut self,
        query: Query,
        events: &Arc<EventLog>,
        sink: Sink,
        cancel: &CancellationToken,
    ) -> Result<Finished> {
        let cancelled = || Error::failed("the run was cancelled");
        if cancel.is_cancelled() {
            return Err(cancelled());
        }
        if let Some(server) = &self.server {
            self.files = added::with_earlier(&self.files, &query.files);
            let (files, identity, notices) = (self.files.clone(), events.identity().clone(), events.reporter());
            let turn = Turn { settings: &self.settings, prompt: query.prompt, files, identity, sink, notices };
            return server.ask(turn, cancel).await;
        }
        let session = match self.session.take() {
            Some(session) => session,
            None => cancel.run_until_cancelled(self.open(events)).await.ok_or_else(cancelled)??,
        };
        self.session.insert(session).ask(query, events, cancel).await
    }

    pub async fn close(self) {
        if let Some(session) = self.session {
            run::close(session).await;
        }
    }

    async fn open(&self, events: &Arc<EventLog>) -> Result<Session> {
        let (reporter, extras) = (events.reporter(), Extras { tools: self.tools.clone(), asker: None });
        let engine = Engine::start(self.settings.clone(), extras, &reporter).await?;
        let stored = match context::recall(&engine, self.restores.then_some(&self.first.chat_id), &reporter).await {
            // The run will warn of the history.
            Err(_) if self.is_unnamed => context::recall(&engine, None, &reporter).await?,
            recalled => recalled?,
        };
        let earlier = stored.followed_by(Earlier { messages: self.seed.clone(), run: None });
        Ok(Session::new(engine, Chat { mode: self.mode.clone(), earlier, snapshot: None }))
    }
}
