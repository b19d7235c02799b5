//! Every unfinished Query has one task, and no other Query has any.

use std::collections::HashSet;
use std::sync::Arc;

use kube::ResourceExt;
use kube::runtime::controller::Action;
use kube::runtime::watcher::Event;

use crate::service::resources::{Query, Work};
use crate::service::runner::{self, Live};
use crate::service::state::Service;
use crate::service::status::Phase;

/// Sees the events in their order, which is then the order of the queue. Returns the queries that they concern.
pub fn observe(service: &Arc<Service>, event: &Event<Query>) -> Vec<Arc<Query>> {
    match event {
        Event::Init | Event::InitApply(_) => Vec::new(),
        Event::Apply(query) => {
            let query = Arc::new(query.clone());
            follow(service, &query);
            vec![query]
        }
        Event::Delete(query) => {
            service.live().get(query.id()).into_iter().for_each(|live| end(live));
            vec![Arc::new(query.clone())]
        }
        Event::InitDone => {
            let mut queries = service.queries.cache.state();
            let known: HashSet<_> = queries.iter().map(|query| query.id()).collect();
            service.live().iter().filter(|(id, _)| !known.contains(id.as_str())).for_each(|(_, live)| end(live));
            // Those that were running have pods that wait for them.
            let was_running = |query: &Query| query.progress().is_some_and(|progress| progress.phase == Phase::Running);
            queries.sort_by_cached_key(|query| {
                (!was_running(query), query.creation_timestamp().map(|time| time.0), query.arrival())
            });
            queries.iter().for_each(|query| follow(service, query));
            queries
        }
    }
}

fn follow(service: &Arc<Service>, query: &Arc<Query>) {
    let live = service.live().get(query.id()).cloned();
    match live {
        Some(live) if query.is_finished() => end(&live),
        Some(live) if query.is_cancelled() => live.cancel.cancel(),
        // What was once accepted, alone or with its Batch, is not turned away.
        None if !query.is_finished() => {
            runner::start(service, query.clone(), query.status.is_some() || has_place_in_batch(service, query));
        }
        _ => {}
    }
}

/// Any author can name a Batch as a query's owner, so that counts only for as many as the Batch runs at once.
fn has_place_in_batch(service: &Service, query: &Query) -> bool {
    service.batch_of(query).filter(|batch| !batch.is_finished()).is_some_and(|batch| {
        let is_under_way = |live: &&Arc<Live>| live.owner == batch.id() && !live.ended.is_cancelled();
        service.live().values().filter(is_under_way).count() < batch.spec.window(service.policy.concurrency())
    })
}

fn end(live: &Live) {
    live.cancel.cancel();
    live.ended.cancel();
}

pub async fn reconcile(query: Arc<Query>, service: Arc<Service>) -> kube::Result<Action> {
    if query.is_finished() {
        service.leftovers.remove_those_of(&query).await?;
    }
    match service.batch_of(&query) {
        // It goes when its Batch does, unless it was given another owner as well.
        Some(_) => Ok(Action::requeue(super::HOUR)),
        None => super::expire(&*query, &service.queries, &service).await,
    }
}
