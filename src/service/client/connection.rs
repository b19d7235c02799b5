//! Requests to a service, and trying them again while it is away.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use futures::TryStreamExt;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, redirect};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncReadExt};
use tokio::sync::OnceCell;
use tokio_util::io::StreamReader;
use url::Url;

use crate::config::Env;
use crate::error::{Context, Error, ErrorKind, Result, describe};
use crate::event::Reporter;
use crate::service::TOKEN;
use crate::service::resources::{LARGEST_SPEC, Work};
use crate::service::status::View;
use crate::util::is_loopback;

/// Long enough for an upgrade.
const PATIENCE: Duration = Duration::from_secs(600);
/// After this long with no byte, a connection counts as lost.
pub(super) const SILENCE: Duration = Duration::from_secs(60);
pub(super) const LARGEST_REPLY: u64 = 256 * bytesize::MIB;

pub struct Server {
    url: Url,
    token: Option<String>,
    client: OnceCell<Client>,
    /// An address that has never answered is more likely wrong than away.
    has_answered: AtomicBool,
}

impl Server {
    /// Makes no connection yet.
    pub fn new(url: &str, env: &Env) -> Result<Self> {
        let parsed = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = parsed.filter(|url| url.password().is_none() && url.query().is_none()).ok_or_else(|| {
            Error::usage("the server's address is not a plain http:// or https:// URL")
                .hint(format!("write it like http://localhost:8080, and put the token in {TOKEN}"))
        })?;
        let token = env.get(TOKEN).map(|token| token.trim().to_owned());
        Ok(Self { url, token, client: OnceCell::new(), has_answered: false.into() })
    }

    pub fn address(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    pub(super) async fn submit<K: Work>(&self, name: &str, spec: &K::Spec, notices: &Reporter) -> Result<()> {
        // A refusal in the middle of a request can look like a lost connection.
        let size = ByteSize(serde_json::to_vec(spec).context("cannot encode the request")?.len() as u64);
        if size > LARGEST_SPEC {
            return Err(Error::usage(format!("the request has {size}, and a service takes at most {LARGEST_SPEC}"))
                .hint("put long texts in the workspace, or split the prompts"));
        }
        let submit = || async move {
            let request = self.request(Method::POST, &[&K::plural(&())]).await?;
            self.send(request.query(&[("name", name)]).json(spec).timeout(SILENCE)).await?.ok()
        };
        self.patiently(notices, submit).await.map(drop)
    }

    pub(super) async fn cancel<K: Work>(&self, name: &str, notices: &Reporter) -> Result<()> {
        let cancel = || async move {
            let request = self.request(Method::POST, &[&K::plural(&()), name, "cancel"]).await?;
            self.send(request.timeout(SILENCE)).await?.ok()
        };
        self.patiently(notices, cancel).await.map(drop)
    }

    /// The inner error says that there is no such Query or Batch.
    pub async fn status<K: Work>(&self, name: &str, notices: &Reporter) -> Result<Result<K::Status>> {
        let view = self.get::<View<K::Status>>(&[&K::plural(&()), name], notices).await?;
        Ok(view.map(|view| view.status))
    }

    /// The inner error says that there is nothing at `path`.
    pub(super) async fn get<T: DeserializeOwned>(&self, path: &[&str], notices: &Reporter) -> Result<Result<T>> {
        let get = || async move {
            match self.send(self.request(Method::GET, path).await?.timeout(SILENCE)).await? {
                Found::Yes(response) => self.json(response).await.map(Ok),
                Found::No(error) => Ok(Err(error)),
            }
        };
        self.patiently(notices, get).await
    }

    pub(super) async fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        let request = self.client.get_or_try_init(|| async { self.connect() }).await?.request(method, url);
        Ok(self.token.iter().fold(request, RequestBuilder::bearer_auth))
    }

    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Found> {
        let response = request.send().await.map_err(|error| self.lost(&error.without_url()))?;
        let status = response.status();
        if status.is_success() {
            self.has_answered.store(true, Ordering::Relaxed);
            return Ok(Found::Yes(response));
        }
        let Ok(error) = self.json::<Error>(response).await else {
            // A proxy in front of a service that is restarting.
            let kind = if status.is_server_error() { ErrorKind::Transient } else { ErrorKind::Usage };
            return Err(Error::new(kind, format!("{} answers {status}", self.address()))
                .hint("check that this is the address of a Faraday service"));
        };
        self.has_answered.store(true, Ordering::Relaxed);
        if status == StatusCode::NOT_FOUND { Ok(Found::No(error)) } else { Err(error) }
    }

    pub(super) async fn json<T: DeserializeOwned>(&self, response: Response) -> Result<T> {
        let mut body = Vec::new();
        reader(response).take(LARGEST_REPLY).read_to_end(&mut body).await.map_err(|error| self.lost(&error))?;
        let json = serde_json::from_slice(&body);
        json.with_context(|| format!("{} does not answer as a Faraday service does", self.address()))
    }

    /// Repeats `attempt` for as long as its errors are transient, within reason.
    pub(super) async fn patiently<T, F: Future<Output = Result<T>>>(
        &self,
        notices: &Reporter,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let mut failing_since = None;
        loop {
            let error = match attempt().await {
                Err(error) if error.kind == ErrorKind::Transient && self.has_answered.load(Ordering::Relaxed) => error,
                outcome => return outcome,
            };
            let since = *failing_since.get_or_insert_with(|| {
                notices.update(format!("Waiting: {error}."));
                Instant::now()
            });
            if since.elapsed() > PATIENCE {
                return Err(error);
            }
            tokio::time::sleep((since.elapsed() / 4).clamp(Duration::from_millis(100), Duration::from_secs(5))).await;
        }
    }

    pub(super) fn lost(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        Error::transient(format!("cannot reach {}: {}", self.address(), describe(error)))
            .hint("check the address; from outside the cluster, `kubectl port-forward service/faraday 8080` gives one")
    }

    fn connect(&self) -> Result<Client> {
        // A redirect could lead the workspace elsewhere.
        let mut builder = Client::builder().redirect(redirect::Policy::none()).connect_timeout(Duration::from_secs(10));
        if is_loopback(&self.url) {
            builder = builder.no_proxy();
        }
        if self.url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        builder.build().context("cannot set up an HTTP client")
    }
}

pub(super) enum Found {
    Yes(Response),
    /// The service's own word that there is no such thing.
    No(Error),
}

impl Found {
    pub fn ok(self) -> Result<Response> {
        match self {
            Self::Yes(response) => Ok(response),
            Self::No(error) => Err(error),
        }
    }
}

pub(super) fn reader(response: Response) -> impl AsyncBufRead + Unpin {
    StreamReader::new(response.bytes_stream().map_err(|error| std::io::Error::other(error.without_url())))
}
