//! A Batch makes its queries a few at a time, and keeps count of how they end.
//!
//! Their names are fixed, so making one twice fails, and the status remembers each, so a deleted one stays deleted.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use kube::api::PostParams;
use kube::runtime::controller::Action;
use tokio::sync::Mutex;

use crate::run::batch::Plan;
use crate::service::resources::{Batch, Query, Work, query_name};
use crate::service::state::Service;
use crate::service::status::{BatchStatus, CANCELLED, FAILED, PASSED, Phase, RUNNING, Reason, SUCCEEDED};
use crate::util::count;

/// The cluster stores a whole Batch anew, prompts and all, for each change of its status. So the counts of a large
/// one are written less often: every ten seconds for 10,000 runs.
const PAUSE_PER_RUN: Duration = Duration::from_millis(1);
/// No event tells of a query that was deleted while the watch was down.
const LOOK_AGAIN: Duration = Duration::from_secs(60);

/// By the ids of the batches that are under way.
pub type Tallies = Mutex<HashMap<String, Tally>>;

/// How far a Batch has come, which may be further than its status says. After a restart its queries tell the rest.
pub struct Tally {
    plan: Plan,
    runs: Vec<char>,
    /// Why no more queries are started.
    halt: Option<String>,
    written: Option<BatchStatus>,
    next_write: Instant,
}

impl Tally {
    fn of(batch: &Batch) -> Self {
        let runs = batch.status.iter().flat_map(|status| status.runs.chars()).collect();
        let stopping = batch.progress().filter(|progress| progress.reason == Reason::Stopping);
        let halt = stopping.map(|progress| progress.message.clone());
        Self { plan: batch.spec.plan(""), runs, halt, written: batch.status.clone(), next_write: Instant::now() }
    }

    fn number(&self, letter: char) -> usize {
        self.runs.iter().filter(|run| **run == letter).count()
    }

    fn has_more_to_start(&self) -> bool {
        self.halt.is_none() && self.runs.len() < self.plan.len()
    }
}

pub async fn reconcile(batch: Arc<Batch>, service: Arc<Service>, tallies: Arc<Tallies>) -> kube::Result<Action> {
    if batch.is_finished() {
        return super::expire(&*batch, &service.batches, &service).await;
    }
    let _ = service.queries.cache.wait_until_ready().await;
    let mut tally = tallies.lock().await.remove(batch.id()).unwrap_or_else(|| Tally::of(&batch));
    let action = Pass { batch: &batch, service: &service, tally: &mut tally }.run().await;
    tallies.lock().await.insert(batch.id().into(), tally);
    action
}

/// One look at a Batch that is under way.
struct Pass<'a> {
    batch: &'a Batch,
    service: &'a Service,
    tally: &'a mut Tally,
}

impl Pass<'_> {
    async fn run(mut self) -> kube::Result<Action> {
        let mut status = self.tally.written.clone().unwrap_or_default();
        // The cache has yet to hear of it.
        if status.progress.phase.is_final() {
            return Ok(Action::await_change());
        }
        if self.tally.written.is_none()
            && let Err(error) = self.service.policy.admit(self.batch)
        {
            status.progress.advance(Reason::Refused, &error.with_remedy());
            return self.write(status).await;
        }
        self.catch_up().await?;
        let started = self.start_more().await;
        self.sum_up(&mut status, started.as_ref().err());
        started.and(self.write(status).await)
    }

    async fn catch_up(&mut self) -> kube::Result<()> {
        if self.batch.is_cancelled() {
            self.tally.halt.get_or_insert("it was cancelled".into());
        }
        // An earlier controller may have made more queries than it wrote down.
        while self.tally.runs.len() < self.tally.plan.len() && self.cached(self.tally.runs.len()).is_some() {
            self.tally.runs.push(RUNNING);
        }
        for index in 0..self.tally.runs.len() {
            if self.tally.runs[index] == RUNNING {
                self.tally.runs[index] = self.look_at(index).await?;
            }
        }
        Ok(())
    }

    async fn look_at(&mut self, index: usize) -> kube::Result<char> {
        let Some(query) = self.find(index).await? else { return Ok(CANCELLED) };
        if self.batch.is_cancelled() && !query.is_cancelled() && !query.is_finished() {
            self.service.queries.cancel(&query.name_any()).await?;
        }
        let Some(status) = &query.status else { return Ok(RUNNING) };
        Ok(match status.progress.phase {
            Phase::Pending | Phase::Running => RUNNING,
            Phase::Succeeded if status.passed == Some(true) => PASSED,
            Phase::Succeeded => SUCCEEDED,
            Phase::Cancelled => CANCELLED,
            Phase::Failed => {
                if self.batch.spec.stop_on_error || status.progress.reason == Reason::SetupFailed {
                    self.tally.halt.get_or_insert(format!("{} failed: {}", query.name_any(), status.progress.message));
                }
                FAILED
            }
        })
    }

    async fn start_more(&mut self) -> kube::Result<()> {
        let window = self.batch.spec.window(self.service.policy.concurrency());
        while self.tally.has_more_to_start() && self.tally.number(RUNNING) < window {
            self.start_next().await?;
        }
        Ok(())
    }

    async fn start_next(&mut self) -> kube::Result<()> {
        let index = self.tally.runs.len();
        let query = self.batch.query(&self.tally.plan, index);
        match self.service.queries.api.create(&PostParams::default(), &query).await {
            Err(kube::Error::Api(error)) if error.is_already_exists() && self.find(index).await?.is_some() => {}
            Err(kube::Error::Api(error)) if error.is_already_exists() && self.is_leftover(&query).await? => {
                return Err(kube::Error::Api(error));
            }
            Err(kube::Error::Api(error)) if error.is_already_exists() || error.is_invalid() => {
                self.tally.halt = Some(format!("cannot create the Query {}: {}", query.name_any(), error.message));
                return Ok(());
            }
            created => drop(created?),
        }
        self.tally.runs.push(RUNNING);
        Ok(())
    }

    /// Whether the name was taken by a deleted Batch of the same name, whose queries are on their way out.
    async fn is_leftover(&self, ours: &Query) -> kube::Result<bool> {
        let other = self.service.queries.api.get_opt(&ours.name_any()).await?;
        Ok(other.is_none_or(|other| other.batch().is_some_and(|owner| owner.name == self.batch.name_any())))
    }

    /// `obstacle` is why the next query could not be made, such as a quota that is used up.
    fn sum_up(&self, status: &mut BatchStatus, obstacle: Option<&kube::Error>) {
        let [running, succeeded, passed, failed, cancelled] =
            [RUNNING, SUCCEEDED, PASSED, FAILED, CANCELLED].map(|letter| self.tally.number(letter));
        let (reason, message) = match &self.tally.halt {
            Some(why) if running > 0 => (Reason::Stopping, why.clone()),
            Some(why) if self.batch.is_cancelled() => (Reason::Cancelled, why.clone()),
            Some(why) => (Reason::RunFailed, why.clone()),
            None if let Some(kube::Error::Api(refusal)) = obstacle => {
                (Reason::Started, format!("the cluster does not take the next Query: {}", refusal.message))
            }
            None if running > 0 || self.tally.has_more_to_start() => (Reason::Started, String::new()),
            None if failed + cancelled > 0 => (
                if failed > 0 { Reason::RunFailed } else { Reason::Cancelled },
                format!("{} ended without an answer", count(failed + cancelled, "run")),
            ),
            None => (Reason::Answered, String::new()),
        };
        status.progress.advance(reason, &message);
        [status.total, status.succeeded, status.passed, status.failed, status.cancelled] =
            [self.tally.plan.len(), succeeded + passed, passed, failed, cancelled].map(|number| number as i64);
        status.runs = self.tally.runs.iter().collect();
    }

    /// News of the counts alone waits for its time.
    async fn write(self, status: BatchStatus) -> kube::Result<Action> {
        let Tally { written, next_write, .. } = self.tally;
        let early = next_write.checked_duration_since(Instant::now());
        match (&*written, early) {
            (Some(written), _) if *written == status => return Ok(Action::requeue(LOOK_AGAIN)),
            (Some(written), Some(early)) if written.progress == status.progress => return Ok(Action::requeue(early)),
            _ => {}
        }
        let before = written.as_ref().map(|written| written.progress.phase);
        self.service.batches.report(self.batch, before, &status).await?;
        *next_write = Instant::now() + PAUSE_PER_RUN * status.total as u32;
        *written = Some(status);
        Ok(Action::requeue(LOOK_AGAIN))
    }

    fn cached(&self, index: usize) -> Option<Arc<Query>> {
        self.service.queries.get(&query_name(&self.batch.name_any(), index)).filter(|query| self.owns(query))
    }

    /// Only the cluster can tell a query that is gone from one that the cache has yet to see.
    async fn find(&self, index: usize) -> kube::Result<Option<Arc<Query>>> {
        if let Some(query) = self.cached(index) {
            return Ok(Some(query));
        }
        let query = self.service.queries.api.get_opt(&query_name(&self.batch.name_any(), index)).await?;
        Ok(query.filter(|query| self.owns(query)).map(Arc::new))
    }

    fn owns(&self, query: &Query) -> bool {
        query.batch().is_some_and(|owner| owner.uid == self.batch.id())
    }
}
