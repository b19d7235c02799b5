//! A Batch makes its queries a few at a time, and keeps count of how they end.
//!
//! Their names are fixed, so making one twice fails, and the status remembers each, so a deleted one stays deleted.

use std::sync::Arc;

use kube::ResourceExt;
use kube::api::PostParams;
use kube::runtime::controller::Action;

use crate::run::batch::Plan;
use crate::service::resources::{Batch, Query, Work, query_name};
use crate::service::state::Service;
use crate::service::status::{BatchStatus, Phase, Reason};
use crate::util::count;

/// The letters of `status.runs`.
const RUNNING: char = 'R';
const SUCCEEDED: char = 'S';
const PASSED: char = 'P';
const FAILED: char = 'F';
const CANCELLED: char = 'C';

pub async fn reconcile(batch: Arc<Batch>, service: Arc<Service>) -> kube::Result<Action> {
    if batch.is_finished() {
        return super::expire(&*batch, &service.batches, &service).await;
    }
    let (plan, mut status) = (batch.spec.plan(""), batch.status.clone().unwrap_or_default());
    let verdict = if status.runs.is_empty() { service.policy.admit(&*batch) } else { Ok(()) };
    match verdict {
        Ok(()) => Pass::new(&batch, &plan, &service).advance(&mut status).await?,
        Err(error) => status.progress.advance(Reason::Refused, &error.with_remedy()),
    }
    if batch.status.as_ref() != Some(&status) {
        let before = batch.progress().map(|progress| progress.phase);
        match service.batches.report(&batch, batch.resource_version(), before, &status).await {
            // The cache was behind, and will bring the Batch here again.
            Err(kube::Error::Api(error)) if error.is_conflict() || error.is_not_found() => {}
            written => written?,
        }
    }
    Ok(Action::await_change())
}

/// One look at a Batch that is under way.
struct Pass<'a> {
    batch: &'a Batch,
    plan: &'a Plan,
    service: &'a Service,
    runs: Vec<char>,
    /// Why no more queries are started.
    halt: Option<String>,
}

impl<'a> Pass<'a> {
    fn new(batch: &'a Batch, plan: &'a Plan, service: &'a Service) -> Self {
        let runs = batch.status.iter().flat_map(|status| status.runs.chars()).collect();
        let stopping = batch.progress().filter(|progress| progress.reason == Reason::Stopping);
        let halt = stopping.map(|progress| progress.message.clone());
        Self { batch, plan, service, runs, halt: halt.or(batch.is_cancelled().then(|| "it was cancelled".into())) }
    }

    async fn advance(mut self, status: &mut BatchStatus) -> kube::Result<()> {
        // A pass may have made queries and then failed to say so.
        while self.runs.len() < self.plan.len() && self.cached(self.runs.len()).is_some() {
            self.runs.push(RUNNING);
        }
        for index in 0..self.runs.len() {
            if self.runs[index] == RUNNING {
                self.runs[index] = self.look_at(index).await?;
            }
        }
        let window = self.batch.spec.window(self.service.policy.concurrency());
        while self.halt.is_none() && self.runs.len() < self.plan.len() && self.number(RUNNING) < window {
            self.start_next().await?;
        }
        self.sum_up(status);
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
                    self.halt.get_or_insert(format!("{} failed: {}", query.name_any(), status.progress.message));
                }
                FAILED
            }
        })
    }

    async fn start_next(&mut self) -> kube::Result<()> {
        let index = self.runs.len();
        let query = self.batch.query(self.plan, index);
        match self.service.queries.api.create(&PostParams::default(), &query).await {
            Err(kube::Error::Api(error)) if error.is_already_exists() && self.find(index).await?.is_some() => {}
            Err(kube::Error::Api(error)) if error.is_already_exists() && self.is_leftover(&query).await? => {
                return Err(kube::Error::Api(error));
            }
            Err(kube::Error::Api(error)) if error.is_already_exists() || error.is_invalid() => {
                self.halt = Some(format!("cannot create the Query {}: {}", query.name_any(), error.message));
                return Ok(());
            }
            created => drop(created?),
        }
        self.runs.push(RUNNING);
        Ok(())
    }

    /// Whether the name was taken by a deleted Batch of the same name, whose queries are on their way out.
    async fn is_leftover(&self, ours: &Query) -> kube::Result<bool> {
        let other = self.service.queries.api.get_opt(&ours.name_any()).await?;
        Ok(other.is_none_or(|other| other.batch_id().is_some() && other.batch_name() == ours.batch_name()))
    }

    fn sum_up(&self, status: &mut BatchStatus) {
        let [running, succeeded, passed, failed, cancelled] =
            [RUNNING, SUCCEEDED, PASSED, FAILED, CANCELLED].map(|letter| self.number(letter));
        let (reason, message) = match &self.halt {
            Some(why) if running > 0 => (Reason::Stopping, why.clone()),
            None if running > 0 => (Reason::Started, String::new()),
            Some(why) if self.batch.is_cancelled() => (Reason::Cancelled, why.clone()),
            Some(why) => (Reason::RunFailed, why.clone()),
            None if failed + cancelled > 0 => {
                (Reason::RunFailed, format!("{} ended without an answer", count(failed + cancelled, "run")))
            }
            None => (Reason::Answered, String::new()),
        };
        status.progress.advance(reason, &message);
        [status.total, status.succeeded, status.passed, status.failed, status.cancelled] =
            [self.plan.len(), succeeded + passed, passed, failed, cancelled].map(|number| number as i64);
        status.runs = self.runs.iter().collect();
    }

    fn number(&self, letter: char) -> usize {
        self.runs.iter().filter(|run| **run == letter).count()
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
        query.batch_id() == Some(self.batch.id())
    }
}
