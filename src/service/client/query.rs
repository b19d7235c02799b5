//! One query on a service.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Method;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connection::{Found, LARGEST_REPLY, SILENCE, reader};
use super::download::Destination;
use super::{Server, Submitted, request};
use crate::config::Settings;
use crate::error::{Context, Error, Result};
use crate::event::{Event, EventKind, Reporter, Sink};
use crate::record::Identity;
use crate::run::Finished;
use crate::service::resources::{Query, QuerySpec, Work, new_name};
use crate::service::status::Phase;

pub struct Turn<'a> {
    pub settings: &'a Settings,
    pub prompt: String,
    pub files: Vec<PathBuf>,
    pub identity: Identity,
    /// Gets the run's events, each once. The last comes when the run folder is here.
    pub sink: Sink,
    /// Gets the client's own remarks, which are no part of the run.
    pub notices: Reporter,
}

/// Why a query has left no run.
pub(super) struct NoRun {
    pub error: Error,
    pub is_cancelled: bool,
}

impl Server {
    /// Runs a turn as [`crate::run::Session::ask`] does: `Err` means that no run is on record, and no event says so.
    pub async fn ask(&self, turn: Turn<'_>, cancel: &CancellationToken) -> Result<Finished> {
        let submitted = self.submit_query(&turn, cancel).await?;
        let following = self.follow_query(&submitted, turn.settings, &turn.sink, &turn.notices);
        self.cancelling::<Query, _>(&submitted.name, cancel, &turn.notices, following).await
    }

    pub async fn submit_query(&self, turn: &Turn<'_>, cancel: &CancellationToken) -> Result<Submitted> {
        let Turn { settings, prompt, files, identity, notices, .. } = turn;
        if prompt.trim().is_empty() {
            return Err(Error::usage("the prompt is empty").hint("ask a question: faraday run \"…\""));
        }
        let (mut options, mut prompt) = (request::options(settings, notices)?, prompt.clone());
        settings.secrets().scrub(&mut prompt);
        let origin;
        (options.workspace, origin) = unless_cancelled(cancel, self.upload_workspace(settings, files, notices)).await?;
        let (chat_id, query_id) = (Some(identity.chat_id.clone()), Some(identity.query_id.clone()));
        let spec = QuerySpec { prompt, chat_id, query_id, options };
        Ok(Submitted { name: self.submit_until::<Query>(&spec, cancel, notices).await?, origins: vec![origin] })
    }

    /// Shows a query from its first event, and brings its run folder down. Dropping the future leaves it running.
    pub async fn follow_query(
        &self,
        Submitted { name, origins }: &Submitted,
        settings: &Settings,
        sink: &Sink,
        notices: &Reporter,
    ) -> Result<Finished> {
        let to = Destination { root: request::outputs(settings)?.into(), name: None, origin: origins.first().cloned() };
        let tell_of_waiting = async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let status = self.status::<Query>(name, &Reporter::silent()).await.flatten();
            if status.is_ok_and(|status| status.progress.phase == Phase::Pending) {
                notices.update("Waiting in the service's queue.");
            }
            std::future::pending().await
        };
        tokio::select! {
            followed = self.follow(name, to, &**sink, notices) => followed?.map_err(|no_run| no_run.error),
            never = tell_of_waiting => never,
        }
    }

    /// The outer error is of the connection or of this machine.
    pub(super) async fn follow(
        &self,
        name: &str,
        to: Destination,
        sink: &(dyn Fn(&Event) + Send + Sync),
        notices: &Reporter,
    ) -> Result<Result<Finished, NoRun>> {
        let mut relay = Relay { sink, received: 0, shown: 0, held: None };
        let status = loop {
            // Why a stream ended does not matter: only the status says that the query has.
            let _ = self.stream(name, &mut relay).await;
            match self.status::<Query>(name, notices).await? {
                Ok(status) if status.progress.phase.is_final() => break status,
                Ok(_) => tokio::time::sleep(Duration::from_millis(200)).await,
                Err(_gone) => {
                    let error = Error::failed(format!("the Query {name} has been deleted"));
                    return Ok(Err(NoRun { error, is_cancelled: true }));
                }
            }
        };
        let Some(finished) = self.download(name, to, notices).await? else {
            let error = match status.progress.phase {
                Phase::Succeeded => {
                    Error::failed(format!("{name} has its answer, but its run folder has been removed"))
                }
                _ => status.progress.to_error(),
            };
            return Ok(Err(NoRun { error, is_cancelled: status.progress.phase == Phase::Cancelled }));
        };
        // The last event, and any that a broken stream did not bring.
        finished.folder.events()?.iter().filter(|event| event.seq > relay.shown).for_each(sink);
        Ok(Ok(finished))
    }

    async fn stream(&self, name: &str, relay: &mut Relay<'_>) -> Result<()> {
        let request = self.request(Method::GET, &["queries", name, "events"]).await?;
        let sending = self.send(request.query(&[("after", relay.received)]));
        let Found::Yes(response) = timeout(SILENCE, sending).await.context("no reply")?? else { return Ok(()) };
        let (mut body, mut line) = (reader(response), Vec::new());
        loop {
            line.clear();
            let mut limited = (&mut body).take(LARGEST_REPLY);
            // A long event may take its time, as long as some of it comes.
            loop {
                let before = line.len();
                match timeout(SILENCE, limited.read_until(b'\n', &mut line)).await {
                    Ok(read) => break read.context("the stream broke").map(drop)?,
                    Err(_) if line.len() == before => return Ok(()),
                    Err(_) => {}
                }
            }
            if line.is_empty() {
                return Ok(());
            }
            relay.pass(serde_json::from_slice(&line).context("the stream broke")?);
        }
    }

    /// Waits for room in the queue. A request that is under way when the user gives up may still arrive.
    pub(super) async fn submit_until<K: Work>(
        &self,
        spec: &K::Spec,
        cancel: &CancellationToken,
        notices: &Reporter,
    ) -> Result<String> {
        let name = new_name::<K>();
        let mut submitting = std::pin::pin!(self.submit::<K>(&name, spec, notices));
        match cancel.run_until_cancelled(&mut submitting).await {
            Some(submitted) => submitted?,
            None => timeout(Duration::from_secs(2), submitting).await.map_err(|_| cancelled())??,
        }
        Ok(name.clone())
    }

    /// Goes on with `following` to its end, and tells the service to stop the work if `cancel` fires.
    pub async fn cancelling<K: Work, T>(
        &self,
        name: &str,
        cancel: &CancellationToken,
        notices: &Reporter,
        following: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let stop = async {
            cancel.cancelled().await;
            timeout(Duration::from_secs(10), self.cancel::<K>(name, notices)).await.context("cannot cancel")??;
            std::future::pending().await
        };
        tokio::select! {
            followed = following => followed,
            failure = stop => failure,
        }
    }
}

pub(super) async fn unless_cancelled<T>(
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    cancel.run_until_cancelled(work).await.ok_or_else(cancelled)?
}

fn cancelled() -> Error {
    Error::failed("it was cancelled before the service had it")
}

/// Passes each event on once, and keeps back what may be the last.
struct Relay<'a> {
    sink: &'a (dyn Fn(&Event) + Send + Sync),
    /// Of stored events only: after a restart the service may use a delta's number again.
    received: u64,
    shown: u64,
    held: Option<Event>,
}

impl Relay<'_> {
    fn pass(&mut self, event: Event) {
        if event.seq <= self.received {
            return;
        }
        // An error that more events follow was an attempt's, not the run's.
        self.held.take().iter().for_each(|earlier| self.show(earlier));
        if event.kind != EventKind::Delta {
            self.received = event.seq;
        }
        match event.kind {
            EventKind::Delta => (self.sink)(&event),
            EventKind::Solution | EventKind::Error => self.held = Some(event),
            _ => self.show(&event),
        }
    }

    fn show(&mut self, stored: &Event) {
        self.shown = stored.seq;
        (self.sink)(stored);
    }
}
