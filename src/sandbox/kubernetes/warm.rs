//! Pods that are started, booted and connected before anyone asks. Each serves one query, and is never put back.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::ResourceExt;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::manifest::{Blueprint, SANDBOXES, WARM};
use super::pod::Pod;
use super::start::Start;
use super::{Cluster, lock};
use crate::error::Result;
use crate::event::Reporter;
use crate::sandbox::Instance;
use crate::sandbox::channel::Channel;

const AFTER_FAILURE: Duration = Duration::from_secs(5);
/// Starting a pod is work, which should not compete with the first call of the query that took the last one.
const AFTER_TAKING: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Spares(Mutex<VecDeque<Spare>>);

struct Spare {
    pod: Pod,
    blueprint: Blueprint,
    /// It has booted the guest and keeps it from ending. The query gets a second connection, which is open already.
    _heartbeat: Channel,
}

impl Spares {
    pub fn count(&self) -> usize {
        lock(&self.0).iter().filter(|spare| spare.pod.death().is_none()).count()
    }

    pub fn take(&self, suits: impl Fn(&Blueprint) -> bool) -> Option<Pod> {
        self.take_first(|spare| suits(&spare.blueprint) && spare.pod.death().is_none())
    }

    fn take_first(&self, is_wanted: impl Fn(&Spare) -> bool) -> Option<Pod> {
        let mut spares = lock(&self.0);
        let index = spares.iter().position(is_wanted)?;
        spares.remove(index).map(|spare| spare.pod)
    }
}

/// Dropping it removes the pods that are still waiting.
pub struct Pool {
    _closer: DropGuard,
}

impl Pool {
    pub async fn fill(cluster: &Arc<Cluster>, blueprint: &Blueprint, name: &str, size: usize) -> Result<Self> {
        for left in cluster.api.list_pods(&format!("{SANDBOXES},{WARM}={name}")).await? {
            cluster.api.delete_pod(&left.name_any(), None).await?;
        }
        let closed = CancellationToken::new();
        for _ in 0..size {
            let labels = BTreeMap::from([(WARM.into(), name.into())]);
            let place =
                Place { cluster: cluster.clone(), blueprint: blueprint.clone(), labels, closed: closed.clone() };
            tokio::spawn(place.keep_filled());
        }
        Ok(Self { _closer: closed.drop_guard() })
    }
}

/// Room for one pod in the pool.
struct Place {
    cluster: Arc<Cluster>,
    blueprint: Blueprint,
    labels: BTreeMap<String, String>,
    closed: CancellationToken,
}

impl Place {
    async fn keep_filled(self) {
        while !self.closed.is_cancelled() {
            let offered = self.offer().await.inspect_err(|error| tracing::warn!(%error, "a warm pod did not start"));
            let pause = if offered.is_ok() { AFTER_TAKING } else { AFTER_FAILURE };
            self.closed.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
    }

    /// Returns when the pod has been taken or lost.
    async fn offer(&self) -> Result<()> {
        let Self { cluster, blueprint, labels, closed } = self;
        let pod = Start::new(cluster, blueprint, &Reporter::silent(), closed).fresh(None, labels).await?;
        let heartbeat = match boot(&pod).await {
            Ok(heartbeat) => heartbeat,
            Err(error) => {
                pod.remove().await;
                return Err(error);
            }
        };
        let (name, ended) = (pod.name.clone(), heartbeat.closed().clone());
        lock(&cluster.spares.0).push_back(Spare { pod, blueprint: blueprint.clone(), _heartbeat: heartbeat });
        closed.run_until_cancelled(ended.cancelled()).await;
        if let Some(unused) = cluster.spares.take_first(|spare| spare.pod.name == name) {
            unused.remove().await;
        }
        Ok(())
    }
}

async fn boot(pod: &Pod) -> Result<Channel> {
    let heartbeat = Channel::open(pod.connect().await?, &pod.placement(), Duration::ZERO, drop);
    pod.open_ahead().await?;
    Ok(heartbeat)
}
