//! What the controller and the HTTP API share.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytesize::ByteSize;
use kube::api::{ListParams, Patch, PatchParams};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{self, ObjectRef};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::sync::{Notify, watch};

use super::Setup;
use super::engines::Engines;
use super::leftovers::Leftovers;
use super::metrics::Metrics;
use super::policy::Policy;
use super::queue::Queue;
use super::resources::{Batch, CANCEL, Query, Work};
use super::runner::Live;
use super::status::{Phase, Progress};
use super::uploads::Uploads;
use super::workspaces::Workspaces;
use crate::config::{Location, Settings};
use crate::error::{Context, Error, Result};
use crate::record::RunFolder;
use crate::record::store::Store;
use crate::sandbox::kubernetes;
use crate::util::free_bytes;

/// What is left of the claim for the runs under way, once no new one starts.
const RESERVE: ByteSize = ByteSize::mib(64);

pub struct Service {
    pub policy: Policy,
    pub queries: Resources<Query>,
    pub batches: Resources<Batch>,
    pub queue: Queue,
    pub engines: Engines,
    pub leftovers: Leftovers,
    pub workspaces: Workspaces,
    pub metrics: Metrics,
    /// Says that some work may have ended.
    pub untidy: Notify,
    /// The queries that have a task here, by their ids.
    live: Mutex<HashMap<String, Arc<Live>>>,
    /// `None` if `outputs.root` is a folder.
    store: Option<Store>,
    outputs: PathBuf,
}

/// The controller fills the caches through these.
pub type Writers = (Writer<Query>, Writer<Batch>);

impl Service {
    pub async fn start(settings: Settings, setup: Setup) -> Result<(Arc<Self>, Writers)> {
        let client = kubernetes::client(&settings).await?;
        let ((queries, query_writer), (batches, batch_writer)) =
            tokio::try_join!(Resources::connect(&client), Resources::connect(&client))?;
        let (outputs, store) = match &settings.config.outputs.root {
            Location::Folder(path) => (path.clone(), None),
            Location::Bucket(url) => {
                let store = Store::connect(url, &settings.env).await?;
                (store.staging().into(), Some(store))
            }
        };
        let (engines, workspaces) = (Engines::connect(&settings).await?, Workspaces::open(&settings.env)?);
        let leftovers = Leftovers::find(&client).await?;
        let uploads = Uploads::open(settings.env.path("uploads"), setup.max_upload.0)?;
        let policy = Policy { settings, setup, uploads };
        let queue = Queue::new(policy.concurrency());
        let (metrics, untidy, live) = Default::default();
        let service = Self {
            policy,
            queries,
            batches,
            queue,
            engines,
            leftovers,
            workspaces,
            metrics,
            untidy,
            live,
            store,
            outputs,
        };
        Ok((Arc::new(service), (query_writer, batch_writer)))
    }

    pub fn live(&self) -> MutexGuard<'_, HashMap<String, Arc<Live>>> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn check_room(&self) -> Result<()> {
        let most = self.policy.setup.max_queued;
        if self.queue.waiting() < most {
            return Ok(());
        }
        Err(Error::transient(format!("the queue is full: {most} queries are waiting"))
            .hint("try again later, or use a Batch, which takes only a few places at a time"))
    }

    pub fn check_claim(&self) -> Result<()> {
        let free = ByteSize(free_bytes(&self.policy.settings.env.cwd));
        if free >= RESERVE {
            return Ok(());
        }
        Err(Error::setup(format!("the service's claim is full: {free} are free")).hint(
            "its operator must remove old runs or raise persistence.size: see \"Making room\" in docs/service.md",
        ))
    }

    pub fn batch_of(&self, query: &Query) -> Option<Arc<Batch>> {
        let owner = query.batch()?;
        self.batches.get(&owner.name).filter(|batch| batch.id() == owner.uid)
    }

    /// Where a query is run. The name follows from the resource alone, so that a restart finds it again.
    pub fn folder_of(&self, query: &Query) -> RunFolder {
        let created = query.creation_timestamp().map(|time| time.0).unwrap_or_default().strftime("%Y%m%d%H%M%S");
        RunFolder::at(self.outputs.join(format!("run_{created}_{}_{:.8}", query.name_any(), query.id())))
    }

    /// Where a query's files can be read now.
    pub async fn files_of(&self, query: &Query) -> Result<RunFolder> {
        let folder = self.folder_of(query);
        let location = query.status.as_ref().and_then(|status| status.location.as_deref());
        match self.store.as_ref().map(|store| store.address_of(folder.path())) {
            Some(address) if location == Some(address.as_str()) => {
                self.workspaces.downloads.fetch(&Location::Bucket(address)).await.map(RunFolder::at)
            }
            _ => Ok(folder),
        }
    }
}

/// The resources of one kind in the service's namespace.
pub struct Resources<K: Work> {
    pub api: Api<K>,
    pub cache: reflector::Store<K>,
    /// Ticks once a change is in the cache and has been acted on.
    pub changed: watch::Sender<()>,
    namespace: String,
    recorder: Recorder,
}

impl<K: Work> Resources<K> {
    async fn connect(client: &Client) -> Result<(Self, Writer<K>)> {
        let (api, namespace) = (Api::default_namespaced(client.clone()), client.default_namespace().to_owned());
        let listed = api.list_metadata(&ListParams::default().limit(1)).await;
        listed.with_context(|| format!("cannot list {} in the namespace {namespace}", K::plural(&()))).map_err(
            |error| error.hint("install the chart, or apply the definitions in crds/ and grant the chart's Role"),
        )?;
        let (recorder, (cache, writer)) = (Recorder::new(client.clone(), "faraday".into()), reflector::store());
        Ok((Self { api, cache, changed: watch::Sender::default(), namespace, recorder }, writer))
    }

    pub fn get(&self, name: &str) -> Option<Arc<K>> {
        self.cache.get(&ObjectRef::new(name).within(&self.namespace))
    }

    pub fn unfinished(&self) -> Vec<Arc<K>> {
        self.cache.state_filter(|work| !work.is_finished())
    }

    pub async fn cancel(&self, name: &str) -> kube::Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {CANCEL: "true"}}}));
        self.api.patch_metadata(name, &PatchParams::default(), &patch).await.map(drop)
    }

    /// Writes to that very object and to no later namesake. An Event marks a phase that is not the one `before`.
    pub async fn report(&self, work: &K, before: Option<Phase>, status: &K::Status) -> kube::Result<()> {
        let patch = json!({"metadata": {"uid": work.id()}, "status": status});
        self.api.patch_status(&work.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
        if before != Some(status.as_ref().phase) {
            self.announce(work, status.as_ref());
        }
        Ok(())
    }

    fn announce(&self, work: &K, Progress { phase, reason, message, .. }: &Progress) {
        tracing::info!(kind = %K::kind(&()), name = work.name_any(), ?phase, ?reason, detail = message, "new phase");
        let event = Event {
            type_: if *phase == Phase::Failed { EventType::Warning } else { EventType::Normal },
            reason: format!("{reason:?}"),
            note: Some(if message.is_empty() { format!("{phase:?}") } else { message.clone() }),
            action: "Run".into(),
            secondary: None,
        };
        let (recorder, subject) = (self.recorder.clone(), work.object_ref(&()));
        tokio::spawn(async move {
            if let Err(error) = recorder.publish(&event, &subject).await {
                tracing::warn!(%error, "cannot publish an Event");
            }
        });
    }
}
