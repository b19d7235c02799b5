//! The local web server. Its address holds a token, since other users of the machine can reach the port.
//!
//! The token is in the path and not in a cookie, which browsers would send to every other port of this host.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use minijinja::value::Serde;
use minijinja::{Value, context};
use serde::Deserialize;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio_util::io::ReaderStream;

use super::attachments::Attachments;
use super::catalogue::{Catalogue, Grouping};
use super::grid::Grid;
use super::outputs::picture_type;
use super::pages::{Frame, in_address};
use super::{Outputs, Story};
use crate::config::{Env, Location};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::record::RunFolder;
use crate::record::listing::{fetch_summaries, list_runs, location_below};
use crate::record::store::fetch;
use crate::run::batch::{Summary, is_batch};
use crate::util::blocking;

/// For an output that a browser opens by itself, although it is sent as a download.
const FILE_POLICY: &str = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:";

pub struct Viewer {
    listener: TcpListener,
    site: Site,
}

struct Site {
    /// A folder of runs, a batch or one run. Nothing outside it is served.
    root: Location,
    env: Env,
    token: String,
    frame: Frame,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wanted {
    /// A run or a batch, as a path below the root.
    at: String,
    /// One of that run's outputs.
    path: PathBuf,
    q: String,
    by: Grouping,
    page: usize,
}

impl Viewer {
    /// Port 0 is any free one.
    pub async fn bind(root: Location, env: Env, port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
            Error::usage(format!("cannot listen on port {port}: {error}")).hint("choose another, or leave --port out")
        })?;
        let token = uuid::Uuid::new_v4().simple().to_string();
        Ok(Self { listener, site: Site { root, env, token, frame: Frame::new(true) } })
    }

    pub fn address(&self) -> Result<String> {
        Ok(format!("http://{}/{}/", self.listener.local_addr().context("cannot listen")?, self.site.token))
    }

    /// Serves until the future is dropped.
    pub async fn serve(self) -> Result<()> {
        let site = Arc::new(self.site);
        let routes = axum::Router::new().route("/{token}/", get(page)).route("/{token}/file", get(file));
        let routes = routes.layer(from_fn_with_state(site.clone(), guard)).with_state(site);
        axum::serve(self.listener, routes).await.context("the viewer has stopped")
    }
}

async fn guard(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    // Any web site can point a name of its own at this machine. The port differs behind `ssh -L`.
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()?.split(':').next());
    let token = request.uri().path().split('/').nth(1).unwrap_or_default();
    let is_user =
        matches!(host, Some("127.0.0.1" | "localhost")) && token.as_bytes().ct_eq(site.token.as_bytes()).into();
    let mut response = match is_user {
        true => next.run(request).await,
        false => (StatusCode::FORBIDDEN, "Open the whole address that `faraday view` has printed.\n").into_response(),
    };
    let headers = response.headers_mut();
    headers.entry(header::CONTENT_SECURITY_POLICY).or_insert(HeaderValue::from_static(FILE_POLICY));
    for (name, value) in [
        ("x-content-type-options", "nosniff"),
        ("x-frame-options", "DENY"),
        ("referrer-policy", "no-referrer"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cache-control", "no-store"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn page(State(site): State<Arc<Site>>, Query(wanted): Query<Wanted>) -> Response {
    site.clone().page(wanted).await.map_or_else(|error| site.refuse(&error), |html| site.respond(StatusCode::OK, html))
}

async fn file(State(site): State<Arc<Site>>, Query(wanted): Query<Wanted>) -> Response {
    site.file(wanted).await.unwrap_or_else(|error| site.refuse(&error))
}

impl Site {
    async fn page(self: Arc<Self>, wanted: Wanted) -> Result<String> {
        let location = self.locate(&wanted.at)?;
        let outlines = fetch_summaries(&location, &self.env).await?;
        if outlines.iter().any(|folder| RunFolder::at(folder).exists()) {
            let folder = RunFolder::at(fetch(&location, &self.env).await?);
            return blocking(move || self.run_page(&folder, &wanted.at)).await;
        }
        if let Some(batch) = outlines.into_iter().find(|folder| is_batch(folder)) {
            return blocking(move || self.batch_page(&batch, &wanted)).await;
        }
        if !wanted.at.is_empty() {
            return Err(Error::usage("There is no such run or batch."));
        }
        let runs = list_runs(&location, &self.env).await?;
        let catalogue = Catalogue::of(&runs, wanted.by, &wanted.q, wanted.page);
        self.frame.render("list.html", false, Serde(catalogue).into())
    }

    fn run_page(&self, folder: &RunFolder, at: &str) -> Result<String> {
        let story = Story::read(folder)?;
        // The time makes a live page load a figure again when a later step has redrawn it.
        let attachments = Attachments::of(&story, |file| {
            Some(format!("file?at={}&path={}&time={}", in_address(at), in_address(file.path.to_str()?), file.mtime))
        });
        let batch = at.split_once('/').filter(|_| story.metadata.run_name.is_some()).map(|(batch, _)| batch);
        self.frame.run_page(&story, &attachments, batch)
    }

    fn batch_page(&self, folder: &Path, wanted: &Wanted) -> Result<String> {
        let is_live = RunFolder::at(folder).is_live();
        let grid = Value::from(Serde(Grid::of(&Summary::read(folder)?, is_live, wanted.page)));
        self.frame.render("batch.html", is_live, context! { at => &wanted.at, ..grid })
    }

    async fn file(&self, Wanted { at, path, .. }: Wanted) -> Result<Response> {
        let folder = RunFolder::at(fetch(&self.locate(&at)?, &self.env).await?);
        let file = Outputs::of(&folder)?.open(&path).map_err(|_| Error::usage("The run has no such output."))?;
        let name = in_address(&path.file_name().unwrap_or_default().to_string_lossy()).replace('+', "%20");
        let headers = [
            (header::CONTENT_TYPE, picture_type(&path).unwrap_or("application/octet-stream").into()),
            // An `<img>` shows it all the same, and no output ever becomes a page of this site.
            (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}")),
        ];
        Ok((headers, Body::from_stream(ReaderStream::new(tokio::fs::File::from_std(file)))).into_response())
    }

    /// The folder at `place`, unless the way there climbs or follows a link.
    fn locate(&self, place: &str) -> Result<Location> {
        let mut location = self.root.clone();
        for name in place.split('/').filter(|name| !name.is_empty()) {
            location = location_below(&location, name);
            if name.starts_with('.') || matches!(&location, Location::Folder(path) if path.is_symlink()) {
                return Err(Error::usage("There is no such run or batch."));
            }
        }
        Ok(location)
    }

    fn refuse(&self, error: &Error) -> Response {
        let status =
            if error.kind == ErrorKind::Usage { StatusCode::NOT_FOUND } else { StatusCode::INTERNAL_SERVER_ERROR };
        match self.frame.render("error.html", false, Serde(error).into()) {
            Ok(html) => self.respond(status, html),
            Err(_) => (status, error.with_remedy()).into_response(),
        }
    }

    fn respond(&self, status: StatusCode, html: String) -> Response {
        (status, [(header::CONTENT_SECURITY_POLICY, self.frame.policy())], Html(html)).into_response()
    }
}
