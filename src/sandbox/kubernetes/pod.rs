//! One sandbox pod: connecting to it, noticing its end, and removing it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::future::{OptionFuture, join};
use k8s_openapi::api::core::v1;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio::time::timeout;

use super::api::Failure;
use super::isolation::Isolation;
use super::lease::Lease;
use super::manifest::{ADDRESS, Blueprint, WARM};
use super::watch::Sighting;
use super::{Cluster, Owner, exec, lock};
use crate::error::{Error, Result};
use crate::event::Reporter;
use crate::sandbox::process::LastWords;
use crate::sandbox::{Instance, Placement, Streams, guest};

/// A node is lost when the API server answers, but has not got through to it for this long.
const NODE_PATIENCE: Duration = Duration::from_secs(20);
/// Time for an exec on a crowded node, and for its gate to give up.
const FIRST_PATIENCE: Duration = Duration::from_secs(60);
/// What cannot be removed in this time is left to its owner.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_REFUSAL: u64 = 1024;

pub struct Pod {
    pub name: String,
    pub isolation: Isolation,
    pub sighting: watch::Receiver<Sighting>,
    pub lease: Mutex<Option<Arc<Lease>>>,
    /// A connection that has passed the gate, and has not been used yet.
    opened: Mutex<Option<Streams>>,
    cluster: Arc<Cluster>,
    placement: Placement,
    reporter: Reporter,
    outage: Mutex<Outage>,
}

#[derive(Default)]
struct Outage {
    is_announced: bool,
    /// Since when the API server has answered, and the pod has not.
    node_silent_since: Option<Instant>,
}

impl Pod {
    pub fn new(cluster: &Arc<Cluster>, name: String, isolation: Isolation, plan: &Blueprint, to: &Reporter) -> Self {
        Self {
            sighting: cluster.watch.follow(&name),
            name,
            isolation,
            lease: Mutex::default(),
            opened: Mutex::default(),
            cluster: cluster.clone(),
            placement: plan.placement(),
            reporter: to.clone(),
            outage: Mutex::default(),
        }
    }

    pub fn latest(&self) -> Option<Arc<v1::Pod>> {
        self.sighting.borrow().pod.clone()
    }

    pub fn death(&self) -> Option<Error> {
        self.sighting.borrow().death()
    }

    /// Known once a node has taken the pod on.
    pub fn node_address(&self) -> Option<String> {
        self.latest()?.status.as_ref()?.host_ip.clone()
    }

    /// Opens the connection that [`Instance::connect`] hands out next.
    pub async fn open_ahead(&self) -> Result<()> {
        let streams = self.dial_within(FIRST_PATIENCE).await?;
        *lock(&self.opened) = Some(streams);
        Ok(())
    }

    async fn dial_within(&self, patience: Duration) -> Result<Streams> {
        timeout(patience, self.dial()).await.map_err(|_| Error::transient("the pod does not answer"))?
    }

    /// Opens a relay, and waits for its gate to find the pod cut off.
    async fn dial(&self) -> Result<Streams> {
        let relay = guest::relay(ADDRESS, &self.isolation.gate(&self.node_address().unwrap_or_default()));
        let (mut sighting, last_words) = (self.sighting.clone(), LastWords::default());
        let died = async move { sighting.wait_for(|sighting| sighting.death().is_some()).await.is_ok() };
        let opened = exec::open(&self.cluster.api, &self.name, relay, last_words.clone(), died).await;
        let mut streams = opened.map_err(|failure| match failure {
            // The pod is ending, and its status will say why.
            Failure::Refused(status) if matches!(status.code, 400 | 404) => Error::transient(status.message),
            other => other.into(),
        })?;
        match streams.from_guest.read_u8().await {
            Ok(b'+') => Ok(streams),
            Ok(b'-') => {
                let mut leaks = String::new();
                let _ = streams.from_guest.take(LONGEST_REFUSAL).read_to_string(&mut leaks).await;
                Err(self.isolation.leak(&leaks, self.cluster.cut_refusal.get()))
            }
            _ => Err(last_words.explain("the connection to the pod ended")),
        }
    }

    /// Makes a warm pod the owner's.
    pub async fn hand_over(&mut self, owner: &Owner, reporter: &Reporter) -> Result<()> {
        let mut labels = json!(owner.labels);
        labels[WARM] = Value::Null;
        let patch = json!({"metadata": {"labels": labels, "ownerReferences": [owner.reference]}});
        self.cluster.api.patch::<v1::Pod>(&self.name, patch).await?;
        self.reporter = reporter.clone();
        // The pool's next pod shares the lease, so there is no hurry.
        tokio::spawn(self.release_lease());
        self.death().map_or(Ok(()), Err)
    }

    fn release_lease(&self) -> impl Future<Output: Send> + Send + use<> {
        OptionFuture::from(lock(&self.lease).take().map(Lease::release))
    }

    /// Asks the API server, since the watch may have lost its connection too. Returns why the pod is dead, if it is.
    async fn examine(&self) -> Result<Option<Error>> {
        if let Some(death) = self.death() {
            return Ok(Some(death));
        }
        let found = self.cluster.api.get_pod(&self.name).await;
        let found = found.inspect_err(|_| lock(&self.outage).node_silent_since = None)?;
        Ok(self
            .death()
            .or_else(|| Sighting { is_gone: found.is_none(), pod: found.map(Arc::new), event: None }.death()))
    }
}

#[async_trait]
impl Instance for Pod {
    fn placement(&self) -> Placement {
        self.placement.clone()
    }

    async fn connect(&self) -> Result<Streams> {
        if let Some(streams) = lock(&self.opened).take() {
            return Ok(streams);
        }
        if self.death().is_none() && !std::mem::replace(&mut lock(&self.outage).is_announced, true) {
            self.reporter.update(format!("Reconnecting to the pod {}", self.name));
        }
        if let Some(death) = self.examine().await? {
            return Err(death);
        }
        lock(&self.outage).node_silent_since.get_or_insert_with(Instant::now);
        let streams = self.dial_within(NODE_PATIENCE).await?;
        *lock(&self.outage) = Outage::default();
        Ok(streams)
    }

    async fn post_mortem(&self) -> Option<Error> {
        self.examine().await.ok()?.or_else(|| {
            lock(&self.outage).node_silent_since.filter(|since| since.elapsed() >= NODE_PATIENCE)?;
            let node = self.latest().and_then(|pod| pod.spec.as_ref()?.node_name.clone()).unwrap_or_default();
            Some(Error::transient(format!("the pod does not answer, and its node {node} may be lost")))
        })
    }

    async fn remove(&self) {
        // A policy goes with its pod, which must therefore stay until its processes are dead.
        let grace = (self.isolation != Isolation::Policy).then_some(0);
        let removal = join(self.cluster.api.delete_pod(&self.name, grace), self.release_lease());
        let _ = timeout(REMOVAL_PATIENCE, removal).await;
        self.cluster.watch.forget(&self.name);
    }
}
