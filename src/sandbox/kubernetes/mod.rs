//! Sandboxes as pods, on any cluster that a kubeconfig reaches and with nothing installed there.
//!
//! A pod's first process is the guest, which is reached through an exec'd relay. No code runs before `isolation` has
//! seen the pod cut off. Every pod has an owner that takes it along: an [`Owner`], or else a `lease` that runs out
//! when this process stops renewing it.

mod access;
mod api;
mod doctor;
mod exec;
mod image;
mod isolation;
mod lease;
mod manifest;
mod pod;
mod quota;
mod start;
mod status;
mod warm;
mod watch;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use async_trait::async_trait;
pub use doctor::doctor;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

use self::access::Access;
use self::api::Api;
use self::manifest::{Blueprint, OWNER, SANDBOXES};
use self::start::Start;
use self::status::State;
use super::{Image, Instance, Launch, Launcher};
use crate::config::{Execution, Settings};
use crate::error::Result;
use crate::event::Reporter;

/// A client for the configured cluster. Its default namespace is the configured one.
pub async fn client(settings: &Settings) -> Result<kube::Client> {
    Ok(Access::find(settings).await?.client)
}

pub async fn connect(settings: &Settings, reporter: &Reporter) -> Result<Arc<dyn Launcher>> {
    Ok(Pods::connect(settings, reporter).await?)
}

/// Removes the sandbox pods that have ended, and are waiting for their owner to go.
pub async fn clean(settings: &Settings) -> Result<Vec<String>> {
    let api = Api::new(client(settings).await?);
    let mut removed = Vec::new();
    for pod in api.list_pods(SANDBOXES).await?.iter().filter(|pod| status::has_ended(pod)) {
        api.delete_pod(&pod.name_any(), None).await?;
        removed.push(format!("the pod {}", pod.name_any()));
    }
    Ok(removed)
}

/// What the pods of one launcher share.
struct Cluster {
    api: Api,
    watch: watch::Watch,
    leases: lease::Leases,
    /// Held by the first in line for the quota.
    turn: tokio::sync::Mutex<()>,
    /// Held by the one start that may knock at its pod before the node has reported it running.
    eagerness: tokio::sync::Mutex<()>,
    /// Why pods here cannot cut their own network, once that is known.
    cut_refusal: OnceLock<String>,
    spares: warm::Spares,
}

impl Cluster {
    async fn connect(client: kube::Client) -> Result<Arc<Self>> {
        let api = Api::new(client);
        Ok(Arc::new(Self {
            watch: watch::Watch::start(&api).await?,
            api,
            leases: Default::default(),
            turn: Default::default(),
            eagerness: Default::default(),
            cut_refusal: OnceLock::new(),
            spares: Default::default(),
        }))
    }
}

/// The launcher. By itself it never reattaches, so that two runs with one query id cannot meet in a pod.
pub struct Pods {
    cluster: Arc<Cluster>,
    execution: Execution,
    blueprint: Blueprint,
    pool: Mutex<Option<warm::Pool>>,
}

/// An object that owns one sandbox at a time, and outlives this process.
#[derive(Debug, Clone)]
pub struct Owner {
    pub reference: OwnerReference,
    pub labels: BTreeMap<String, String>,
}

impl Pods {
    pub async fn connect(settings: &Settings, reporter: &Reporter) -> Result<Arc<Self>> {
        let execution = settings.config.execution.clone();
        // What is quick to refuse comes before an image is built.
        Blueprint::new(settings, "")?;
        let Access { client, loader, .. } = Access::find(settings).await?;
        let cluster = Cluster::connect(client).await?;
        let blueprint = Blueprint::new(settings, &image::provide(settings, loader.as_ref(), reporter).await?)?;
        Ok(Arc::new(Self { cluster, execution, blueprint, pool: Mutex::default() }))
    }

    /// A launcher that goes back to the living pod of `owner`, or else gives it a warm pod or a new one.
    pub fn owned_by(self: &Arc<Self>, mut owner: Owner) -> Arc<dyn Launcher> {
        owner.labels.insert(OWNER.into(), owner.reference.uid.clone());
        Arc::new(OwnedPods { pods: self.clone(), owner })
    }

    /// Keeps `size` pods ready for [`Self::owned_by`], in place of any that an earlier process left in that `pool`.
    pub async fn keep_warm(&self, pool: &str, size: usize) -> Result<()> {
        let pool = warm::Pool::fill(&self.cluster, &self.blueprint, pool, size).await?;
        *lock(&self.pool) = Some(pool);
        Ok(())
    }

    /// How many warm pods are ready at this moment.
    pub fn warm_count(&self) -> usize {
        self.cluster.spares.count()
    }

    fn blueprint(&self, settings: &Settings) -> Result<Blueprint> {
        let (wanted, ours) = (&settings.config.execution, &self.execution);
        if (&wanted.image, &wanted.packages) == (&ours.image, &ours.packages) {
            Blueprint::new(settings, &self.blueprint.image)
        } else {
            Blueprint::new(settings, &super::image::name(wanted))
        }
    }
}

#[async_trait]
impl Launcher for Pods {
    fn image(&self) -> Option<Image> {
        let name = self.blueprint.image.clone();
        Some(Image { id: self.cluster.watch.digest_of(&name).unwrap_or_default(), name })
    }

    fn describe(&self) -> String {
        super::image::describe(&self.execution)
    }

    async fn launch(&self, launch: &Launch) -> Result<Box<dyn Instance>> {
        let blueprint = self.blueprint(&launch.settings)?;
        let start = Start::new(&self.cluster, &blueprint, &launch.reporter, &launch.cancelled);
        Ok(Box::new(start.fresh(None, &BTreeMap::new()).await?))
    }
}

struct OwnedPods {
    pods: Arc<Pods>,
    owner: Owner,
}

#[async_trait]
impl Launcher for OwnedPods {
    fn image(&self) -> Option<Image> {
        self.pods.image()
    }

    fn describe(&self) -> String {
        self.pods.describe()
    }

    async fn launch(&self, launch: &Launch) -> Result<Box<dyn Instance>> {
        let (cluster, Owner { reference, labels }) = (&self.pods.cluster, &self.owner);
        let blueprint = self.pods.blueprint(&launch.settings)?;
        let start = || Start::new(cluster, &blueprint, &launch.reporter, &launch.cancelled);
        for left in cluster.watch.labelled(OWNER, &reference.uid) {
            if matches!(status::state(&left), State::Dead(_)) {
                let _ = cluster.api.delete_pod(&left.name_any(), None).await;
            } else if let Ok(pod) = start().resume(&left).await {
                return Ok(Box::new(pod));
            }
        }
        if let Some(mut pod) = cluster.spares.take(|spare| *spare == blueprint) {
            match pod.hand_over(&self.owner, &launch.reporter).await {
                Ok(()) => return Ok(Box::new(pod)),
                Err(error) => tracing::warn!(%error, "a warm pod could not be used"),
            }
            pod.remove().await;
        }
        Ok(Box::new(start().fresh(Some(reference), labels).await?))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn fresh_name() -> String {
    format!("faraday-{:.12}", uuid::Uuid::new_v4().simple().to_string())
}
