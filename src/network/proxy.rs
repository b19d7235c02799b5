//! The HTTP proxy that a sandbox talks to. Each request is judged by itself, also on a kept-alive connection.

use axum::body::Body;
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION, USER_AGENT};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::sync::mpsc;

use super::dial::Route;
use super::gateway::Denial;
use super::{Gateway, Target};
use crate::error::{Context, Error, Result};

const TUNNEL_BUFFER: usize = 128 * 1024;
/// Headers about one connection, which a proxy does not pass on.
const HOP_HEADERS: &[&str] =
    &["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "transfer-encoding", "upgrade"];

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// The two ends of an accepted CONNECT. The sandbox's is free once the reply has been sent.
type Tunnel = (OnUpgrade, Box<dyn Stream>);

impl Gateway {
    /// Serves one connection from the sandbox, until either side ends it.
    pub async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let (tunnels, mut accepted) = mpsc::unbounded_channel();
        let service = service_fn(|request| {
            let tunnels = tunnels.clone();
            async move {
                let reply = self.answer(request, tunnels).await.unwrap_or_else(|denial| self.explain(&denial));
                Ok::<_, std::convert::Infallible>(reply)
            }
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        let served = http.preserve_header_case(true).serve_connection(TokioIo::new(stream), service).with_upgrades();
        // A broken connection needs no report: the code that made it sees it break.
        if served.await.is_ok()
            && let Ok((inside, mut outside)) = accepted.try_recv()
            && let Ok(inside) = inside.await
        {
            let mut inside = TokioIo::new(inside);
            let _ = copy_bidirectional_with_sizes(&mut inside, &mut outside, TUNNEL_BUFFER, TUNNEL_BUFFER).await;
        }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        tunnels: mpsc::UnboundedSender<Tunnel>,
    ) -> Result<Response<Body>, Denial> {
        let (uri, is_tunnel) = (request.uri(), request.method() == Method::CONNECT);
        let (scheme, target) = match (uri.host(), uri.port_u16()) {
            (Some(host), Some(port)) if is_tunnel => ("https", Target::new(host, port)?),
            (Some(host), port) if !is_tunnel && uri.scheme_str() == Some("http") => {
                ("http", Target::new(host, port.unwrap_or(80))?)
            }
            _ => {
                return Ok(plain(
                    StatusCode::BAD_REQUEST,
                    "This proxy takes CONNECT host:port, or an http:// address.",
                ));
            }
        };
        let agent = request.headers().get(USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
        let route = self.admit(scheme, &target, agent).await?;
        if !is_tunnel {
            return Ok(forward(request, &route, &target).await?);
        }
        let _ = tunnels.send((hyper::upgrade::on(request), open_tunnel(&route, &target).await?));
        Ok(Response::new(Body::empty()))
    }

    fn explain(&self, denial: &Denial) -> Response<Body> {
        // Most clients hide the body of a failed CONNECT, so the model is told apart from it.
        let text = denial.to_string();
        self.ledger().tell_model(&text);
        let Denial::Refused(_) = denial else { return plain(StatusCode::BAD_GATEWAY, &text) };
        let mut reply = plain(StatusCode::FORBIDDEN, &text);
        reply.extensions_mut().insert(ReasonPhrase::from_static(b"Forbidden by Faraday's network policy"));
        reply
    }
}

fn plain(status: StatusCode, text: &str) -> Response<Body> {
    let mut reply = Response::new(Body::from(format!("{text}\n")));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    reply
}

async fn open_tunnel(route: &Route, target: &Target) -> Result<Box<dyn Stream>> {
    if let Route::Direct(_) = route {
        return Ok(Box::new(route.connect(target).await?));
    }
    let authority = format!("{}:{}", target.host(), target.port);
    let request = Request::connect(&authority).header(HOST, &authority).body(Body::empty());
    let reply = send(request.context("cannot ask for a tunnel")?, route, target).await?;
    if !reply.status().is_success() {
        return Err(Error::failed(format!("the user's proxy answered {} for {target}", reply.status())));
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(reply).await.context("the user's proxy broke off")?)))
}

async fn forward(mut request: Request<Incoming>, route: &Route, target: &Target) -> Result<Response<Body>> {
    // The judged host replaces the client's, which could pick another site at the same address.
    let host = if target.port == 80 { target.host() } else { format!("{}:{}", target.host(), target.port) };
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let origin = if let Route::Through(_) = route { format!("http://{host}") } else { String::new() };
    let slash = if path.starts_with('/') { "" } else { "/" };
    *request.uri_mut() = format!("{origin}{slash}{path}").parse::<Uri>().context("cannot pass the address on")?;
    remove_hop_headers(request.headers_mut());
    request.headers_mut().insert(HOST, host.parse().context("cannot pass the host on")?);

    let mut reply = send(request.map(Body::new), route, target).await?;
    remove_hop_headers(reply.headers_mut());
    *reply.version_mut() = Version::HTTP_11;
    Ok(reply.map(Body::new))
}

/// One request on a connection of its own, which closes when the reply is dropped or read.
async fn send(mut request: Request<Body>, route: &Route, target: &Target) -> Result<Response<Incoming>> {
    if let Route::Through(proxy) = route
        && let Some(credentials) = proxy.basic_auth()
    {
        request.headers_mut().insert(PROXY_AUTHORIZATION, credentials.clone());
    }
    let stream = TokioIo::new(route.connect(target).await?);
    let exchange = async {
        let mut http = hyper::client::conn::http1::Builder::new();
        let (mut sender, connection) =
            http.preserve_header_case(true).title_case_headers(true).handshake(stream).await?;
        tokio::spawn(connection.with_upgrades());
        sender.send_request(request).await
    };
    exchange.await.with_context(|| format!("no reply from {target}"))
}

fn remove_hop_headers(headers: &mut HeaderMap) {
    for name in HOP_HEADERS {
        headers.remove(*name);
    }
}
