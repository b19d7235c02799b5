//! The HTTP API: its routes, its token and its errors.

mod events;
mod files;
mod work;

use std::sync::{Arc, OnceLock};

use axum::extract::rejection::QueryRejection;
use axum::extract::{DefaultBodyLimit, FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;

use super::TOKEN;
use super::resources::{Batch, LARGEST_SPEC, Query};
use super::state::Service;
use super::status::Offer;
use crate::error::{Context, Error, ErrorKind, Result};

#[derive(Clone)]
struct Door {
    token: Option<String>,
    service: Arc<OnceLock<Arc<Service>>>,
}

pub async fn serve(listener: TcpListener, token: Option<String>, service: Arc<OnceLock<Arc<Service>>>) -> Result<()> {
    let router = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async |State(door): State<Door>| door.ready().map(|_| "ok\n")))
        .route("/metrics", get(metrics))
        .route("/v1/offer", get(offer))
        .route("/v1/uploads", post(files::upload))
        .route("/v1/uploads/{id}", get(files::find_upload))
        .nest("/v1/batches", work::routes::<Batch>())
        .nest("/v1/queries", work::routes::<Query>())
        .route("/v1/queries/{name}/events", get(events::stream))
        .route("/v1/queries/{name}/archive", get(files::archive))
        .route("/v1/queries/{name}/files", get(files::list))
        .route("/v1/queries/{name}/files/{*path}", get(files::fetch))
        .fallback(async |_: Admitted| Refusal::missing(Error::usage("the API has no such path")))
        .layer(DefaultBodyLimit::max(LARGEST_SPEC.0 as usize))
        .with_state(Door { token, service });
    // Events are small, and must not wait for more to send.
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    axum::serve(listener, router).await.context("cannot serve")
}

impl Door {
    fn ready(&self) -> Reply<&Arc<Service>> {
        self.service.get().ok_or_else(|| Error::transient("the service is starting").into())
    }
}

/// The only way for a handler under `/v1` to reach the service, so that none can forget the token.
struct Admitted(Arc<Service>);

impl FromRequestParts<Door> for Admitted {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, door: &Door) -> Reply<Self> {
        let header = request.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let given = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        let is_right = |token: &String| given.is_some_and(|given| given.as_bytes().ct_eq(token.as_bytes()).into());
        if door.token.as_ref().is_none_or(is_right) {
            return Ok(Self(door.ready()?.clone()));
        }
        let error = Error::usage(if given.is_some() { "the token is wrong" } else { "the service needs a token" });
        let hint = format!("set {TOKEN} to the key `token` of the service's Secret, which the chart's notes name");
        Err(Refusal(StatusCode::UNAUTHORIZED, error.hint(hint)))
    }
}

async fn metrics(State(door): State<Door>) -> Reply<impl IntoResponse> {
    let service = door.ready()?;
    let format = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    Ok((format, service.metrics.text(&service.queue, service.engines.pods.warm_count())))
}

async fn offer(Admitted(service): Admitted) -> Json<Offer> {
    let models = service.policy.models().iter().map(|llm| llm.model_name().into()).collect();
    Json(Offer { models, max_concurrency: service.policy.concurrency(), max_upload: service.policy.uploads.limit() })
}

type Reply<T> = Result<T, Refusal>;

struct Refusal(StatusCode, Error);

impl Refusal {
    fn missing(error: Error) -> Self {
        Self(StatusCode::NOT_FOUND, error)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            ErrorKind::Usage => StatusCode::BAD_REQUEST,
            ErrorKind::Transient => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Setup | ErrorKind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error)
    }
}

impl From<QueryRejection> for Refusal {
    fn from(rejection: QueryRejection) -> Self {
        Error::usage(rejection.body_text()).into()
    }
}

impl From<kube::Error> for Refusal {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.is_invalid() => Error::usage(status.message),
            kube::Error::Api(status) if status.code < 500 => Error::failed(status.message),
            other => Error::transient(format!("the service cannot reach its cluster: {other}")),
        }
        .into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = (self.0 == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.0, challenge, Json(self.1)).into_response()
    }
}
