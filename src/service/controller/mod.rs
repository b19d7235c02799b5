//! Watches the resources, and makes what they ask for happen.

mod batches;
mod queries;

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt, channel::mpsc, future::ready, stream};
use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};
use kube::runtime::controller::{Action, Config};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::reflector::store::Writer;
use kube::runtime::{WatchStreamExt, applier, watcher};

use self::batches::Tallies;
use super::resources::{Options, Work};
use super::state::{Resources, Service, Writers};
use crate::error::{Context, Result};
use crate::util::blocking;

const RETRY: Duration = Duration::from_secs(2);
const HOUR: Duration = Duration::from_secs(3600);

/// Never ends, unless the start fails.
pub async fn run(service: Arc<Service>, writers: Writers, is_ready: &OnceLock<Arc<Service>>) -> Result<()> {
    let Service { policy, engines, .. } = &*service;
    // Without a key the service still starts, and each query says what is missing.
    if let Err(error) = engines.shared(&policy.settings.config).await {
        tracing::error!("{}", error.with_remedy());
    }
    engines.pods.keep_warm("service", policy.setup.warm_pods).await?;

    // A Batch is looked at again whenever one of its queries changes.
    let (wake_batch, woken_batches) = mpsc::unbounded();
    let query_changes = changes(&service.queries, writers.0, |event| {
        for query in queries::observe(&service, event) {
            let batch = service.batch_of(&query);
            batch.iter().for_each(|batch| drop(wake_batch.unbounded_send(ObjectRef::from_obj(&**batch))));
        }
    });
    let batch_changes = changes(&service.batches, writers.1, |event| {
        if !matches!(event, watcher::Event::Apply(batch) if !batch.is_finished()) {
            service.untidy.notify_one();
        }
    });
    let tallies = Arc::new(Tallies::default());
    let reconcile_batch = |batch, service| batches::reconcile(batch, service, tallies.clone());
    let follow_queries = async {
        // Until then a Batch's queries would be taken for ones without a Batch.
        let _ = service.batches.cache.wait_until_ready().await;
        reconcile(&service, &service.queries, query_changes, queries::reconcile).await;
    };
    let once_ready = async {
        let caches =
            tokio::try_join!(service.queries.cache.wait_until_ready(), service.batches.cache.wait_until_ready());
        caches.context("the watch has ended")?;
        is_ready.get_or_init(|| service.clone());
        tracing::info!("ready");
        tokio::join!(tidy_up(&service, &tallies), sweep_hourly(&service));
        Ok(())
    };
    tokio::select! {
        () = follow_queries => Ok(()),
        () = reconcile(&service, &service.batches, stream::select(batch_changes, woken_batches), reconcile_batch) => Ok(()),
        outcome = once_ready => outcome,
    }
}

/// Keeps the cache up to date, shows each event to `observe`, and yields what must be reconciled.
fn changes<K: Work>(
    resources: &Resources<K>,
    writer: Writer<K>,
    observe: impl Fn(&watcher::Event<K>),
) -> impl Stream<Item = ObjectRef<K>> {
    let events = watcher(resources.api.clone(), watcher::Config::default()).default_backoff();
    let events = events.modify(|work| work.managed_fields_mut().clear()).reflect(writer);
    let events =
        events.filter_map(|event| ready(event.inspect_err(|error| tracing::warn!(%error, "cannot watch")).ok()));
    events.flat_map(move |event| {
        observe(&event);
        resources.changed.send_replace(());
        stream::iter(match event {
            watcher::Event::Apply(work) => vec![ObjectRef::from_obj(&work)],
            watcher::Event::InitDone => {
                resources.cache.state().iter().map(|work| ObjectRef::from_obj(&**work)).collect()
            }
            _ => Vec::new(),
        })
    })
}

async fn reconcile<K: Work, F: Future<Output = kube::Result<Action>> + Send + 'static>(
    service: &Arc<Service>,
    resources: &Resources<K>,
    due: impl Stream<Item = ObjectRef<K>>,
    reconciler: impl Fn(Arc<K>, Arc<Service>) -> F,
) {
    let retry = |work: Arc<K>, error: &kube::Error, _| {
        tracing::warn!(kind = %K::kind(&()), name = work.name_any(), %error, "cannot reconcile");
        Action::requeue(RETRY)
    };
    let (cache, config) = (resources.cache.clone(), Config::default().concurrency(8));
    let run = |work, service| reconciler(work, service).boxed();
    // `retry` has logged the failures. The other errors are of objects that were deleted while they were due.
    applier(run, retry, service.clone(), cache, due.map(Ok::<_, Infallible>), config).count().await;
}

/// Deletes finished work once its time is up. Its run folders stay.
async fn expire<K: Work>(work: &K, resources: &Resources<K>, service: &Service) -> kube::Result<Action> {
    let Some(finished) = work.progress().and_then(|progress| progress.finished_at.as_ref()) else {
        return Ok(Action::await_change());
    };
    let age = jiff::Timestamp::now().duration_since(finished.0).try_into().unwrap_or_default();
    if let Some(left) = service.policy.setup.ttl.0.checked_sub(age) {
        return Ok(Action::requeue(left));
    }
    let only_this = DeleteParams::background().preconditions(Preconditions { uid: work.uid(), resource_version: None });
    match resources.api.delete(&work.name_any(), &only_this).await {
        Err(kube::Error::Api(gone)) if gone.is_not_found() => Ok(Action::await_change()),
        deleted => deleted.map(|_| Action::await_change()),
    }
}

/// Lets go of what was kept for work that has ended.
async fn tidy_up(service: &Service, tallies: &Tallies) {
    let batches = || service.batches.unfinished().into_iter().map(|batch| batch.id().to_owned());
    loop {
        let (mut tallies, under_way) = (tallies.lock().await, batches().collect::<HashSet<_>>());
        tallies.retain(|id, _| under_way.contains(id));
        drop(tallies);
        let living = || batches().chain(service.live().values().map(|live| live.owner.clone())).collect();
        service.workspaces.sweep(living).await;
        service.untidy.notified().await;
    }
}

async fn sweep_hourly(service: &Arc<Service>) {
    loop {
        let of_queries = service.queries.unfinished().into_iter().flat_map(|query| query.requests());
        let requests = of_queries.chain(service.batches.unfinished().into_iter().flat_map(|batch| batch.requests()));
        let uploads = |Options { workspace, verify, .. }| {
            [workspace.and_then(|workspace| workspace.upload), verify.and_then(|verify| verify.upload)]
        };
        let (needed, owner): (HashSet<_>, _) = (requests.flat_map(uploads).flatten().collect(), service.clone());
        let sweep = blocking(move || {
            owner.policy.uploads.sweep(&needed);
            Ok(())
        });
        let _ = sweep.await;
        service.workspaces.downloads.sweep().await;
        tokio::time::sleep(HOUR).await;
    }
}
