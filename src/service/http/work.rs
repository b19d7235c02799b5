//! Submitting, listing, reading and cancelling, alike for queries and batches.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{self, Path};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use kube::ResourceExt;
use kube::api::PostParams;
use serde::Deserialize;

use super::{Admitted, Door, Refusal, Reply};
use crate::error::Error;
use crate::sandbox::MANAGED_BY;
use crate::service::resources::{Batch, LARGEST_SPEC, Query, Work, new_name};
use crate::service::state::{Resources, Service};
use crate::service::status::View;

pub(super) trait Served: Work {
    fn of(service: &Service) -> &Resources<Self>;
}

impl Served for Query {
    fn of(service: &Service) -> &Resources<Self> {
        &service.queries
    }
}

impl Served for Batch {
    fn of(service: &Service) -> &Resources<Self> {
        &service.batches
    }
}

pub(super) fn routes<K: Served>() -> Router<Door> {
    Router::new()
        .route("/", get(list::<K>).post(submit::<K>))
        .route("/{name}", get(show::<K>))
        .route("/{name}/spec", get(spec::<K>))
        .route("/{name}/cancel", post(cancel::<K>))
}

pub(super) fn find<K: Served>(service: &Service, name: &str) -> Reply<Arc<K>> {
    K::of(service).get(name).ok_or_else(|| {
        let (kind, ttl) = (K::kind(&()), service.policy.setup.ttl);
        let hint = format!("check the name; one that has finished is removed after {ttl}");
        Refusal::missing(Error::usage(format!("the service has no {kind} named {name}")).hint(hint))
    })
}

#[derive(Deserialize)]
struct Naming {
    /// With a name of its own choosing, a client can safely submit again when a reply is lost.
    name: Option<String>,
}

async fn submit<K: Served>(
    Admitted(service): Admitted,
    naming: Result<extract::Query<Naming>, QueryRejection>,
    body: Result<Bytes, BytesRejection>,
) -> Reply<(StatusCode, Json<View<K::Status>>)> {
    let body = body.map_err(|rejection| {
        let error = Error::usage(format!("cannot read the request: {rejection}"));
        Refusal(rejection.status(), error.hint(format!("the limit is {LARGEST_SPEC}: put long texts in the workspace")))
    })?;
    let spec = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(&body));
    let spec = spec.map_err(|error| Error::usage(format!("the request is no {}: {error}", K::kind(&()))))?;
    let (resources, name) = (K::of(&service), naming?.0.name.unwrap_or_else(new_name::<K>));
    let mut work = K::named(&name, spec);
    work.labels_mut().insert(MANAGED_BY.0.into(), MANAGED_BY.1.into());

    let mut changes = resources.changed.subscribe();
    if resources.get(&name).is_none() {
        service.policy.admit(&work)?;
        service.check_claim()?;
        service.check_room().map_err(|full| Refusal(StatusCode::TOO_MANY_REQUESTS, full))?;
        match resources.api.create(&PostParams::default(), &work).await {
            Err(kube::Error::Api(error)) if error.is_already_exists() => {}
            created => drop(created?),
        }
        // Every other request is answered from the cache.
        let cached = changes.wait_for(|()| resources.get(&name).is_some());
        let _ = tokio::time::timeout(Duration::from_secs(30), cached).await;
    }
    match resources.get(&name) {
        Some(found) if found.spec() == work.spec() => Ok((StatusCode::CREATED, Json(view(&*found)))),
        Some(_) => Err(Refusal(StatusCode::CONFLICT, Error::usage(format!("the name {name} is taken")))),
        None => Err(Error::transient(format!("{name} was created, but the service has yet to see it")).into()),
    }
}

async fn list<K: Served>(Admitted(service): Admitted) -> Json<Vec<View<K::Status>>> {
    let mut all = K::of(&service).cache.state();
    all.sort_by_cached_key(|work| (work.creation_timestamp().map(|time| time.0), work.name_any()));
    Json(all.iter().map(|work| view(&**work)).collect())
}

async fn show<K: Served>(Admitted(service): Admitted, Path(name): Path<String>) -> Reply<Json<View<K::Status>>> {
    Ok(Json(view(&*find::<K>(&service, &name)?)))
}

async fn spec<K: Served>(Admitted(service): Admitted, Path(name): Path<String>) -> Reply<Response> {
    Ok(Json(find::<K>(&service, &name)?.spec()).into_response())
}

async fn cancel<K: Served>(Admitted(service): Admitted, Path(name): Path<String>) -> Reply<impl IntoResponse> {
    let work = find::<K>(&service, &name)?;
    if !work.is_finished() {
        K::of(&service).cancel(&name).await?;
    }
    Ok((StatusCode::ACCEPTED, Json(view(&*work))))
}

fn view<K: Work>(work: &K) -> View<K::Status> {
    View { name: work.name_any(), status: work.status().cloned().unwrap_or_default() }
}
