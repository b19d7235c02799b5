//! The task that takes one Query through the queue and its run. Nothing else writes a Query's status.
//!
//! It may be killed at any point. The next controller starts it again, and the run goes on from its journal.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;

use super::policy::Grant;
use super::queue::Place;
use super::resources::{Query, Work};
use super::state::Service;
use super::status::{Phase, QueryStatus, Reason};
use super::uploads::check_links;
use crate::config::Location;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::event::{Event, EventKind, Sink};
use crate::record::{EventLog, Identity};
use crate::run::{self, Chat, Finished, Session, context};
use crate::util::{blocking, write_json};

const PAUSE: Duration = Duration::from_secs(2);

/// How the rest of the service reaches a query's task.
pub struct Live {
    /// The id of its Batch, or else its own.
    pub owner: String,
    pub cancel: CancellationToken,
    /// The cache shows the Query as finished, or no longer has it.
    pub ended: CancellationToken,
    /// Sending never waits. A reader that falls behind catches up from `events.jsonl`.
    pub notices: broadcast::Sender<Notice>,
}

#[derive(Clone)]
pub enum Notice {
    /// The event with this number can be read from `events.jsonl`.
    Stored(u64),
    Delta(Arc<Event>),
}

#[derive(Clone)]
struct Task {
    service: Arc<Service>,
    query: Arc<Query>,
    live: Arc<Live>,
    identity: Identity,
}

/// Gives `query` its place in the queue, and a task.
pub fn start(service: &Arc<Service>, query: Arc<Query>, may_overflow: bool) {
    let given = |id: &Option<String>| id.clone().filter(|id| !id.is_empty());
    let identity = Identity {
        chat_id: given(&query.spec.chat_id).unwrap_or_else(|| format!("chat_{}", query.id())),
        query_id: given(&query.spec.query_id).unwrap_or_else(|| query.name_any()),
        run_name: query.run_name().cloned(),
    };
    let room = if may_overflow { Ok(()) } else { service.check_room() };
    let place = room.map(|()| service.queue.join(&identity.chat_id));
    let live = Arc::new(Live {
        owner: query.batch().map_or(query.id(), |batch| &batch.uid).into(),
        cancel: CancellationToken::new(),
        ended: CancellationToken::new(),
        notices: broadcast::Sender::new(64),
    });
    if query.is_cancelled() {
        live.cancel.cancel();
    }
    service.live().insert(query.id().into(), live.clone());
    tokio::spawn(Task { service: service.clone(), query, live, identity }.drive(place));
}

/// A Query's status, and the phase that the cluster has of it.
struct Report {
    status: QueryStatus,
    written: Option<Phase>,
}

impl Task {
    async fn drive(self, place: Result<Place>) {
        let Self { service, query, live, identity } = &self;
        let arrived = Instant::now();
        let (chat_id, arrival) = (Some(identity.chat_id.clone()), query.arrival());
        let status = QueryStatus { chat_id, arrival, ..query.status.clone().unwrap_or_default() };
        let mut report = Report { status, written: query.progress().map(|progress| progress.phase) };

        let note = service.policy.settings.env.path(format!("outcome-{}.json", query.id()));
        let mut session = None;
        match (std::fs::read(&note).ok().and_then(|json| serde_json::from_slice(&json).ok()), &place) {
            (Some(noted), _) => report.status = noted,
            (None, Ok(place)) => session = self.settle(place, &mut report, &note).await,
            (None, Err(full)) => report.status.progress.advance(Reason::QueueFull, &full.with_remedy()),
        }
        service.metrics.count(&report.status, arrived.elapsed());
        while !self.write(&mut report).await && !live.ended.is_cancelled() {
            tokio::time::sleep(PAUSE).await;
        }
        let _ = std::fs::remove_file(note);
        if let Some(session) = session {
            close(session).await;
        }
        drop(place);
        live.ended.cancelled().await;
        service.live().remove(query.id());
        service.untidy.notify_one();
    }

    /// Brings `report` to a final phase. Returns the session, which is still to be closed.
    async fn settle(&self, place: &Place, report: &mut Report, note: &Path) -> Option<Session> {
        match self.wait_and_run(place, report).await {
            Ok(Some((session, finished))) => {
                report.status.record(&finished);
                // An uploaded run's local copy must be gone before the status sends readers to it. From then on
                // only the note keeps a restart from running the query again.
                if matches!(finished.location, Location::Bucket(_)) && write_json(note, &report.status).is_ok() {
                    session.engine().discard(finished.folder.path());
                }
                return Some(session);
            }
            Ok(None) => report.status.progress.advance(Reason::Cancelled, "the query was cancelled before it started"),
            Err(error) => {
                // A full claim shows as whichever write came first, with a remedy that is meant for a laptop.
                let is_refusal = error.kind == ErrorKind::Usage;
                let error = self.service.check_claim().err().filter(|_| !is_refusal).unwrap_or(error);
                report.status.progress.advance(Reason::of(&error), &error.with_remedy());
            }
        }
        None
    }

    /// `None` if it was cancelled before there was a run.
    async fn wait_and_run(&self, place: &Place, report: &mut Report) -> Result<Option<(Session, Finished)>> {
        let Self { service, query, live, .. } = self;
        // A refusal does not wait for its turn.
        service.policy.admit(&**query)?;
        if !place.is_called() {
            report.status.progress.advance(Reason::Queued, "waiting for its turn");
            self.write(report).await;
            live.cancel.run_until_cancelled(place.called()).await;
        }
        if !service.folder_of(query).exists() {
            if live.cancel.is_cancelled() {
                return Ok(None);
            }
            service.check_claim()?;
        }

        // What a run waits for, such as a pod that cannot be scheduled, is copied up to the Query.
        let (remark, mut remarks) = watch::channel(String::new());
        let (mut run, sink) = (None, self.sink(remark));
        let mut running = tokio::spawn(self.clone().run(sink));
        while run.is_none() {
            let message = remarks.borrow_and_update().clone();
            report.status.progress.advance(Reason::Started, &message);
            self.write(report).await;
            tokio::select! {
                biased;
                ended = &mut running => run = Some(ended.context("the run crashed")??),
                Ok(()) = remarks.changed() => {}
            }
        }
        Ok(run)
    }

    async fn run(self, sink: Sink) -> Result<(Session, Finished)> {
        let Self { service, query, live, identity } = &self;
        let Grant { config, source, verifier, retries } = service.policy.grant(&query.spec.options)?;
        if let Some(files) = verifier.as_ref().and_then(|verifier| verifier.files.clone()) {
            blocking(move || check_links(&files)).await?;
        }
        let engine = service.engines.for_query(query, config).await?;
        let events = EventLog::new(identity.clone(), engine.secrets.clone(), sink);
        let (reporter, folder) = (events.reporter(), service.folder_of(query));
        let snapshot =
            service.workspaces.snapshot(&live.owner, source.as_ref(), &engine.settings, folder.path()).await?;

        let mut chat = Chat { snapshot: Some(snapshot.clone()), ..Chat::default() };
        if !folder.exists() {
            snapshot.notices().iter().for_each(|notice| reporter.warning(notice));
            chat.earlier = context::recall(&engine, query.spec.chat_id.as_deref(), &reporter).await?;
            if let Some(previous) = &chat.earlier.run {
                // The session fetches it too, and tells of a failure. This keeps the copy from being swept meanwhile.
                let _ = service.workspaces.downloads.fetch(previous).await;
            }
        }
        // With a snapshot at hand, the files are only named to the model.
        let added = query.spec.options.workspace.iter().flat_map(|workspace| &workspace.added_files);
        let files = added.filter_map(|name| Some(snapshot.root().join(Path::new(name).file_name()?))).collect();
        let asked =
            run::Query { prompt: query.spec.prompt.clone(), files, folder: Some(folder.path().into()), verifier };

        let mut attempt = 0;
        loop {
            let mut session = Session::new(engine.clone(), chat.clone());
            let outcome = session.ask(asked.clone(), &events, &live.cancel).await;
            let failure = outcome.as_ref().map_or_else(|error| Some(error.clone()), |run| run.result.failure());
            let is_worth_retrying =
                attempt < retries && failure.is_some_and(|error| error.kind == ErrorKind::Transient);
            match outcome {
                Ok(finished) if !is_worth_retrying => return Ok((session, finished)),
                Err(error) if !is_worth_retrying => {
                    close(session).await;
                    return Err(error);
                }
                _ => close(session).await,
            }
            attempt += 1;
            live.cancel.run_until_cancelled(tokio::time::sleep(PAUSE * attempt)).await;
            reporter.warning(format!("Going on from the last step: attempt {} of {}.", attempt + 1, retries + 1));
        }
    }

    fn sink(&self, remark: watch::Sender<String>) -> Sink {
        let notices = self.live.notices.clone();
        Arc::new(move |event| {
            let _ = notices.send(match event.kind {
                EventKind::Delta => Notice::Delta(Arc::new(event.clone())),
                _ => Notice::Stored(event.seq),
            });
            match event.kind {
                EventKind::Update | EventKind::Warning => drop(remark.send_replace(event.content.clone())),
                EventKind::ToolOutput { .. } => drop(remark.send_if_modified(|old| !std::mem::take(old).is_empty())),
                _ => {}
            }
        })
    }

    async fn write(&self, report: &mut Report) -> bool {
        match self.service.queries.report(&self.query, report.written, &report.status).await {
            Ok(()) => report.written = Some(report.status.progress.phase),
            Err(kube::Error::Api(gone)) if gone.is_not_found() => {}
            Err(error) => {
                tracing::warn!(name = self.query.name_any(), %error, "cannot write a Query's status");
                return false;
            }
        }
        true
    }
}

async fn close(session: Session) {
    if let Err(Error { message, .. }) = session.close().await {
        tracing::warn!(error = message, "cannot clean up after a run");
    }
}
