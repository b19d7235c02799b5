//! Making a connection that has been allowed: straight to the judged address, or through the user's own proxy.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use reqwest::{ClientBuilder, NoProxy, Proxy};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::Target;
use crate::config::Env;
use crate::error::{Context, Error, Result};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// How long one address is tried alone before the next joins it.
const HEAD_START: Duration = Duration::from_millis(250);

pub(super) enum Route {
    Direct(Vec<SocketAddr>),
    Through(Box<Intercept>),
}

impl Route {
    /// Connects to the first hop.
    pub async fn connect(&self, target: &Target) -> Result<TcpStream> {
        match self {
            Self::Direct(addresses) => race(addresses).await.with_context(|| format!("cannot connect to {target}")),
            Self::Through(proxy) => {
                let uri = proxy.uri();
                let (Some("http"), Some(host)) = (uri.scheme_str(), uri.host()) else {
                    return Err(Error::failed(format!("the user's proxy {uri} is not an http:// proxy")));
                };
                let connect = async {
                    let found = tokio::net::lookup_host(format!("{host}:{}", uri.port_u16().unwrap_or(80))).await?;
                    race(&found.collect::<Vec<_>>()).await
                };
                connect.await.with_context(|| format!("cannot connect to the user's proxy {uri}"))
            }
        }
    }
}

/// The first address to answer, so that a dead IPv6 route costs little.
async fn race(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    if addresses.is_empty() {
        return Err(io::ErrorKind::AddrNotAvailable.into());
    }
    let attempts = addresses.iter().zip(0..).map(|(address, place)| {
        Box::pin(async move {
            if place > 0 {
                sleep(HEAD_START * place).await;
            }
            TcpStream::connect(address).await
        })
    });
    let (stream, _) = timeout(CONNECT_TIMEOUT, futures::future::select_ok(attempts)).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub(super) async fn look_up(name: String) -> io::Result<Vec<IpAddr>> {
    let found = timeout(CONNECT_TIMEOUT, tokio::net::lookup_host((name, 0))).await??;
    Ok(found.map(|address| address.ip()).collect())
}

/// `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`, in either letter case.
pub(super) struct UserProxies {
    http: String,
    https: String,
    except: String,
}

impl UserProxies {
    pub fn new(env: &Env) -> Self {
        let get = |name: &str| env.get(&name.to_lowercase()).or(env.get(name)).unwrap_or_default().to_owned();
        Self { http: get("HTTP_PROXY"), https: get("HTTPS_PROXY"), except: get("NO_PROXY") }
    }

    pub fn intercept(&self, scheme: &str, target: &Target) -> Result<Option<Intercept>> {
        let matcher = Matcher::builder().http(&self.http).https(&self.https).no(&self.except).build_strict();
        let uri: Uri = format!("{scheme}://{}", target.host()).parse().context("cannot choose a proxy")?;
        Ok(matcher.context("cannot use HTTP_PROXY or HTTPS_PROXY")?.intercept(&uri))
    }

    pub fn client(&self) -> Result<ClientBuilder> {
        let mut client = reqwest::Client::builder().no_proxy();
        let http = (!self.http.is_empty()).then(|| Proxy::http(&self.http));
        let https = (!self.https.is_empty()).then(|| Proxy::https(&self.https));
        for proxy in http.into_iter().chain(https) {
            let proxy = proxy.map_err(reqwest::Error::without_url).context("cannot use HTTP_PROXY or HTTPS_PROXY")?;
            client = client.proxy(proxy.no_proxy(NoProxy::from_string(&self.except)));
        }
        Ok(client)
    }
}
