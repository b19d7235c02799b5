//! Getting a pod admitted, running and connected, and saying what it waits for meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::api::Failure;
use super::isolation::{self, Isolation};
use super::manifest::{self, Blueprint, WARM};
use super::pod::Pod;
use super::quota::Shortage;
use super::status::{self, State};
use super::{Cluster, fresh_name, lock};
use crate::config;
use crate::error::{Error, ErrorKind, Result};
use crate::event::Reporter;
use crate::sandbox::Instance;

const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(500);
const BETWEEN_KNOCKS: Duration = Duration::from_millis(75);
/// A start that takes longer than this needs explaining.
const SLOW: Duration = Duration::from_secs(2);
const SPEC_HINT: &str = "adjust execution.limits, execution.kubernetes.requests, or execution.kubernetes.pod (which is \
                         merged into the pod's `spec`); or pass another --namespace";

pub struct Start<'a> {
    cluster: &'a Arc<Cluster>,
    blueprint: &'a Blueprint,
    reporter: &'a Reporter,
    cancelled: &'a CancellationToken,
    /// Time spent in line behind our own pods does not count.
    since: Instant,
    obstacle: Option<String>,
}

impl<'a> Start<'a> {
    pub fn new(
        cluster: &'a Arc<Cluster>,
        blueprint: &'a Blueprint,
        reporter: &'a Reporter,
        cancelled: &'a CancellationToken,
    ) -> Self {
        Self { cluster, blueprint, reporter, cancelled, since: Instant::now(), obstacle: None }
    }

    /// A new pod. With no `owner`, it belongs to this process's lease. An error leaves nothing behind.
    pub async fn fresh(mut self, owner: Option<&OwnerReference>, labels: &BTreeMap<String, String>) -> Result<Pod> {
        loop {
            let isolation = match (self.blueprint.is_isolated, self.cluster.cut_refusal.get()) {
                (false, _) => Isolation::Open,
                (true, None) => Isolation::Cut,
                (true, Some(_)) => Isolation::Policy,
            };
            let mut pod = Pod::new(self.cluster, fresh_name(), isolation, self.blueprint, self.reporter);
            let started = async {
                self.admit(&mut pod, owner, labels).await?;
                self.open(&pod).await
            };
            let Err(error) = started.await else { return Ok(pod) };
            let failed_cut = pod.latest().and_then(|pod| status::failed_cut(&pod));
            pod.remove().await;
            let _ = self.cluster.cut_refusal.set(failed_cut.ok_or(error)?);
        }
    }

    /// A pod that an earlier process has left. If it is of no use, it is removed.
    pub async fn resume(mut self, left: &v1::Pod) -> Result<Pod> {
        let isolation = Isolation::of(left, self.blueprint.is_isolated);
        let pod = Pod::new(self.cluster, left.name_any(), isolation, self.blueprint, self.reporter);
        if let Err(error) = self.open(&pod).await {
            pod.remove().await;
            return Err(error);
        }
        Ok(pod)
    }

    /// Creates the pod, waiting in line if the quota is used up.
    async fn admit(
        &mut self,
        pod: &mut Pod,
        owner: Option<&OwnerReference>,
        labels: &BTreeMap<String, String>,
    ) -> Result<()> {
        let (cluster, is_spare) = (self.cluster, labels.contains_key(WARM));
        let (mut turn, mut cut_refusal, mut has_warned) = (None, None, false);
        let mut must_queue = cluster.turn.try_lock().is_err();
        loop {
            if must_queue && is_spare {
                return Err(Error::transient("the quota has no room for a warm pod"));
            }
            if must_queue && turn.is_none() {
                turn = Some(self.unless_cancelled(cluster.turn.lock()).await?);
                self.since = Instant::now();
            }
            self.unless_cancelled(async {}).await?;
            let Err(failure) = self.create(pod, owner, labels).await else { break };
            match Shortage::of(&failure) {
                Some(shortage) => {
                    self.await_room(&shortage, !std::mem::replace(&mut has_warned, true), is_spare).await?;
                    must_queue = true;
                }
                None if !failure.is_rejection() => self.outlast(failure.into()).await?,
                None if pod.isolation == Isolation::Cut => {
                    pod.isolation = Isolation::Policy;
                    cut_refusal = Some(Error::from(failure).message);
                }
                None => return Err(Error::from(failure).hint(SPEC_HINT)),
            }
        }
        // Only now is it clear that the second container was what admission minded.
        if let Some(refusal) = cut_refusal {
            let _ = cluster.cut_refusal.set(refusal);
        }
        Ok(())
    }

    async fn create(
        &self,
        pod: &Pod,
        owner: Option<&OwnerReference>,
        labels: &BTreeMap<String, String>,
    ) -> Result<(), Failure> {
        let Cluster { api, leases, .. } = &**self.cluster;
        let mut owner = owner.cloned();
        if owner.is_none() {
            let lease = leases.take(api, self.blueprint).await?;
            owner.clone_from(&lease.reference);
            *lock(&pod.lease) = Some(lease);
        }
        let mut object = json!({"metadata": {"labels": labels, "ownerReferences": [owner]}});
        json_patch::merge(&mut object, &manifest::pod(&pod.name, self.blueprint.spec(pod.isolation)));
        unless_present(api.create::<v1::Pod>(&object).await)
    }

    async fn await_room(&mut self, shortage: &Shortage, is_news: bool, is_spare: bool) -> Result<()> {
        let Shortage { quota, figures } = shortage;
        if shortage.is_hopeless() {
            return Err(Error::setup(format!("a sandbox needs more than all of the quota {quota} ({figures})"))
                .hint("lower execution.limits or execution.kubernetes.requests, or ask for a larger quota"));
        }
        if is_news {
            self.reporter.warning(format!("The quota {quota} is used up ({figures}), so this run waits its turn"));
        }
        if !is_spare && let Some(spare) = self.cluster.spares.take(|_| true) {
            spare.remove().await;
        }
        if self.cluster.watch.follows_any() {
            self.since = Instant::now();
        }
        self.obstacle = Some(format!("the quota {quota} is used up ({figures})"));
        self.wait(sleep(BETWEEN_ATTEMPTS)).await
    }

    /// Waits until the pod runs, and opens its first connection.
    async fn open(&mut self, pod: &Pod) -> Result<()> {
        let (cluster, mut sighting, created) = (self.cluster, pod.sighting.clone(), Instant::now());
        let mut needs_policy = pod.isolation == Isolation::Policy;
        self.obstacle = None;
        loop {
            let state = sighting.borrow_and_update().state();
            let is_slow = created.elapsed() > SLOW;
            let attempt = match (state, pod.latest()) {
                (State::Dead(reason), _) => return Err(reason),
                (_, Some(latest)) if needs_policy => {
                    let made = cluster.api.create::<NetworkPolicy>(&isolation::policy(&latest)).await;
                    unless_present(made).map(|()| needs_policy = false).map_err(Error::from)
                }
                (State::Running, _) => match self.dial(pod).await {
                    Ok(()) => return Ok(()),
                    failed => failed,
                },
                // A node looks at its containers only once a second, which would be half of a quick start.
                (State::Starting(None), _)
                    if !is_slow
                        && pod.node_address().is_some()
                        && let Ok(_alone) = cluster.eagerness.try_lock() =>
                {
                    self.wait(sleep(BETWEEN_KNOCKS)).await?;
                    match self.dial(pod).await {
                        Ok(()) => return Ok(()),
                        Err(error) if error.kind == ErrorKind::Transient => Ok(()),
                        failed => failed,
                    }
                }
                (State::Starting(obstacle), _) => {
                    let event = || is_slow.then(|| cluster.watch.latest_event(&pod.name)).flatten();
                    obstacle.or_else(event).into_iter().for_each(|obstacle| self.explain(obstacle));
                    self.wait(timeout(BETWEEN_ATTEMPTS, sighting.changed())).await?.ok();
                    continue;
                }
            };
            if let Err(error) = attempt
                && pod.death().is_none()
            {
                self.outlast(error).await?;
            }
        }
    }

    async fn dial(&self, pod: &Pod) -> Result<()> {
        self.unless_cancelled(pod.open_ahead()).await?
    }

    /// Pauses before another attempt, if one can help.
    async fn outlast(&mut self, error: Error) -> Result<()> {
        if error.kind != ErrorKind::Transient {
            return Err(error);
        }
        // Most of these are over at the next attempt, and no concern of the user's.
        if self.since.elapsed() > SLOW {
            self.explain(error.message);
        }
        self.wait(sleep(BETWEEN_ATTEMPTS)).await
    }

    fn explain(&mut self, obstacle: String) {
        if self.obstacle.as_ref() != Some(&obstacle) {
            self.reporter.update(format!("Waiting for the sandbox's pod: {obstacle}"));
            self.obstacle = Some(obstacle);
        }
    }

    /// For short waits, since the time limit is only looked at beforehand.
    async fn wait<T>(&self, pause: impl Future<Output = T>) -> Result<T> {
        if self.since.elapsed() > self.blueprint.start_timeout {
            let limit = config::Duration(self.blueprint.start_timeout);
            let obstacle = self.obstacle.as_deref().unwrap_or("the cluster gives no reason");
            return Err(Error::transient(format!("the pod has not started in {limit}: {obstacle}"))
                .hint("remove that obstacle, or raise execution.kubernetes.start_timeout"));
        }
        self.unless_cancelled(pause).await
    }

    async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.cancelled.run_until_cancelled(work).await.ok_or_else(|| Error::failed("the start was cancelled"))
    }
}

/// Names are random, so an object that is already there was made by an attempt whose answer was lost.
fn unless_present<K>(created: Result<K, Failure>) -> Result<(), Failure> {
    match created {
        Err(Failure::Refused(status)) if status.is_already_exists() => Ok(()),
        other => other.map(drop),
    }
}
