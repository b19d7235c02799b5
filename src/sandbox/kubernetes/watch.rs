//! One watch on the sandbox pods of the namespace, however many are waited for.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock};

use futures::StreamExt;
use futures::future::ready;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::ResourceExt;
use kube::runtime::{WatchStreamExt, watcher};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::api::{Api, ask};
use super::manifest::SANDBOXES;
use super::{lock, status};
use crate::error::{Error, ErrorKind, Result};

/// A watch is renewed after this many seconds, so one whose connection has died silently is not trusted for long.
const RENEWAL: u32 = 25;

/// The latest news of a pod.
#[derive(Clone, Default)]
pub struct Sighting {
    pub pod: Option<Arc<Pod>>,
    pub is_gone: bool,
    /// The last that its node has said of it.
    pub event: Option<Arc<Event>>,
}

/// By the image's name, as nodes have told them for our own pods.
type Digests = Mutex<HashMap<String, String>>;
type Sightings = Mutex<HashMap<String, watch::Sender<Sighting>>>;

pub struct Watch {
    api: Api,
    sightings: Arc<Sightings>,
    digests: Arc<Digests>,
    events: OnceLock<AbortOnDropHandle<()>>,
    _task: AbortOnDropHandle<()>,
}

impl Watch {
    /// Returns once the pods that are there have been seen, which also proves that the cluster lets us in.
    pub async fn start(api: &Api) -> Result<Self> {
        let config = watcher::Config::default().labels(SANDBOXES).timeout(RENEWAL);
        let mut changes = watcher(api.of::<Pod>(), config).default_backoff().boxed();
        let mut recorder = Recorder::default();
        let (sightings, digests) = (recorder.sightings.clone(), recorder.digests.clone());
        let listed = ask(async {
            loop {
                match changes.next().await {
                    Some(Err(watcher::Error::InitialListFailed(error))) => return Err(error),
                    Some(Ok(watcher::Event::InitDone)) | None => return Ok(()),
                    Some(change) => change.into_iter().for_each(|change| recorder.record(change)),
                }
            }
        });
        listed.await.map_err(|failure| Error::from(failure).kind(ErrorKind::Setup))?;
        let task = tokio::spawn(async move {
            while let Some(change) = changes.next().await {
                match change {
                    Ok(change) => recorder.record(change),
                    Err(error) => tracing::debug!(%error, "the watch on pods was interrupted"),
                }
            }
        });
        Ok(Self { api: api.clone(), sightings, digests, events: OnceLock::new(), _task: AbortOnDropHandle::new(task) })
    }

    /// The pod need not exist yet.
    pub fn follow(&self, name: &str) -> watch::Receiver<Sighting> {
        lock(&self.sightings).entry(name.into()).or_default().subscribe()
    }

    pub fn forget(&self, name: &str) {
        mark_gone(&self.sightings, name);
    }

    pub fn labelled(&self, label: &str, value: &str) -> Vec<Arc<Pod>> {
        let sightings = lock(&self.sightings);
        let pods = sightings.values().filter_map(|sighting| sighting.borrow().pod.clone());
        pods.filter(|pod| pod.labels().get(label).is_some_and(|found| found == value)).collect()
    }

    pub fn digest_of(&self, image: &str) -> Option<String> {
        lock(&self.digests).get(image).cloned()
    }

    /// Whether this process has a pod, which will make room when it is done.
    pub fn follows_any(&self) -> bool {
        lock(&self.sightings).values().any(|sighting| !sighting.is_closed() && sighting.borrow().pod.is_some())
    }

    /// What the node last said of a pod that it is slow to start. Events are watched only from the first such question.
    pub fn latest_event(&self, name: &str) -> Option<String> {
        self.events.get_or_init(|| {
            let config = watcher::Config::default().fields("involvedObject.kind=Pod").timeout(RENEWAL);
            let events = watcher(self.api.of::<Event>(), config).default_backoff().applied_objects();
            let sightings = self.sightings.clone();
            AbortOnDropHandle::new(tokio::spawn(events.for_each(move |event| {
                event.into_iter().for_each(|event| note(&sightings, event));
                ready(())
            })))
        });
        let latest = lock(&self.sightings).get(name)?.borrow().event.clone()?;
        let explains = latest.type_.as_deref() == Some("Warning") || latest.reason.as_deref() == Some("Pulling");
        latest.message.clone().filter(|_| explains)
    }
}

/// Keeps one event for each pod that is still there. A large batch leaves tens of thousands.
fn note(sightings: &Sightings, event: Event) {
    let is_from_node = event.reporting_component.as_deref() == Some("kubelet");
    let sighting = event.involved_object.name.as_ref().and_then(|pod| lock(sightings).get(pod).cloned());
    let Some(sighting) = sighting.filter(|_| is_from_node) else { return };
    // Within one second, the names tell the order.
    let order = |event: &Event| (event.last_timestamp.clone(), event.metadata.name.clone());
    if sighting.borrow().event.as_deref().is_none_or(|latest| order(latest) <= order(&event)) {
        sighting.send_modify(|sighting| sighting.event = Some(event.into()));
    }
}

#[derive(Default)]
struct Recorder {
    sightings: Arc<Sightings>,
    digests: Arc<Digests>,
    /// The pods in the list that is being read.
    listed: HashSet<String>,
}

impl Recorder {
    fn record(&mut self, change: watcher::Event<Pod>) {
        match change {
            watcher::Event::Apply(pod) => self.see(pod, false),
            watcher::Event::Delete(pod) => self.see(pod, true),
            watcher::Event::Init => self.listed.clear(),
            watcher::Event::InitApply(pod) => {
                self.listed.insert(pod.name_any());
                self.see(pod, false);
            }
            watcher::Event::InitDone => {
                let seen = lock(&self.sightings).clone().into_iter().filter(|(_, seen)| seen.borrow().pod.is_some());
                let missing = seen.filter(|(name, _)| !self.listed.contains(name));
                missing.for_each(|(name, _)| mark_gone(&self.sightings, &name));
            }
        }
    }

    fn see(&self, mut pod: Pod, is_gone: bool) {
        let name = pod.name_any();
        pod.metadata.managed_fields = None;
        let mut sightings = lock(&self.sightings);
        let sighting = sightings.entry(name.clone()).or_default();
        if !sighting.is_closed() {
            lock(&self.digests).extend(status::image_digest(&pod));
        }
        sighting.send_modify(|sighting| (sighting.pod, sighting.is_gone) = (Some(pod.into()), is_gone));
        if is_gone {
            sightings.remove(&name);
        }
    }
}

fn mark_gone(sightings: &Sightings, name: &str) {
    if let Some(sighting) = lock(sightings).remove(name) {
        sighting.send_modify(|sighting| sighting.is_gone = true);
    }
}
