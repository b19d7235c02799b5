//! Applying the policy to each connection, and saying why when the answer is no.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use reqwest::redirect;
use url::Url;

use super::dial::{CONNECT_TIMEOUT, Route};
use super::ledger::{Ledger, Scribe};
use super::{AddressClass, Contact, Network, Target, Verdict};
use crate::error::{Context, Error, Result};
use crate::event::Reporter;
use crate::util::blocking;

/// Parts of the names of package indexes and their mirrors.
const INDEX_LABELS: &[&str] = &["pypi", "pythonhosted", "conda", "anaconda", "cran", "npmjs", "debian", "ubuntu"];
const INSTALLERS: &[&str] = &["pip/", "uv/", "conda/", "mamba/", "Debian APT"];

pub struct Gateway {
    network: Arc<Network>,
    reporter: Reporter,
    ledger: Mutex<Ledger>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Denial {
    /// By the policy.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Unreachable(#[from] Error),
}

impl Gateway {
    pub(super) fn new(network: Arc<Network>, reporter: Reporter) -> Self {
        Self { network, reporter, ledger: Mutex::default() }
    }

    /// What the sandbox's code was refused since the last call, as sentences for the model.
    pub fn take_refusals(&self) -> Vec<String> {
        std::mem::take(&mut self.ledger().refusals)
    }

    /// Counts on from `earlier`, where a host's last entry stands. `scribe` serves until the contacts are taken.
    pub fn open_record(&self, earlier: Vec<Contact>, scribe: Scribe) {
        self.ledger().open(earlier, scribe);
    }

    /// The hosts contacted or refused since the last call.
    pub fn take_contacts(&self) -> Vec<Contact> {
        self.ledger().take_contacts()
    }

    /// Whether `allow_hosts` names the user's own machine, so that `localhost` in the sandbox has to come here.
    pub fn lists_loopback(&self) -> bool {
        self.network.policy.lists_loopback()
    }

    /// A client for an address that the model chose. It connects to what was judged, and follows no redirect.
    pub async fn client_for(&self, url: &Url) -> Result<reqwest::Client> {
        let route = self.admit(url.scheme(), &Target::of_url(url)?, "").await;
        let client = reqwest::Client::builder().no_proxy().redirect(redirect::Policy::none());
        build(match route.map_err(|denial| Error::failed(denial.to_string()))? {
            Route::Direct(addresses) => client.resolve_to_addrs(url.host_str().unwrap_or_default(), &addresses),
            Route::Through(proxy) => {
                let through = reqwest::Proxy::all(proxy.uri().to_string()).context("cannot use the proxy")?;
                client.proxy(proxy.basic_auth().into_iter().cloned().fold(through, reqwest::Proxy::custom_http_auth))
            }
        })
        .await
    }

    /// A client for addresses that Faraday or the user chose, which it does not leave. Tell `record` of each request.
    pub async fn trusted_client(&self) -> Result<reqwest::Client> {
        let within_origin = redirect::Policy::custom(|attempt| {
            let stays = attempt.previous().iter().all(|earlier| earlier.origin() == attempt.url().origin());
            if stays { redirect::Policy::default().redirect(attempt) } else { attempt.stop() }
        });
        build(self.network.proxies.client()?.redirect(within_origin)).await
    }

    pub fn record(&self, target: &Target) {
        self.ledger().count(target, true);
    }

    /// Judges and records one connection. `agent` is the client's name for itself, which only words the remedy.
    pub(super) async fn admit(&self, scheme: &str, target: &Target, agent: &str) -> Result<Route, Denial> {
        let route = self.route(scheme, target, agent).await;
        match &route {
            Err(Denial::Refused(reason)) => self.record_refusal(target, reason),
            _ => self.record(target),
        }
        route
    }

    fn record_refusal(&self, target: &Target, reason: &str) {
        self.ledger().count(target, false);
        if self.ledger().should_warn(target) {
            self.reporter.warning(reason);
        }
    }

    async fn user_allows(&self, target: &Target) -> bool {
        let waiting = Unanswered { gateway: self, target };
        let allows = self.network.consent.allows(&target.host(), &self.reporter).await;
        std::mem::forget(waiting);
        allows
    }

    async fn route(&self, scheme: &str, target: &Target, agent: &str) -> Result<Route, Denial> {
        let Network { policy, proxies, resolver, .. } = &*self.network;
        let refuse = |why: String| Err(Denial::Refused(format!("The connection to {target} was refused: {why}.")));
        // The name is judged before it is resolved, since a lookup alone can carry data out.
        let verdict = policy.judge(target);
        match verdict {
            Verdict::Off => return refuse("execution.network is none".into()),
            Verdict::Unlisted if !self.user_allows(target).await => {
                return refuse(remedy_for_unlisted(target, agent));
            }
            _ => {}
        }
        let proxy = proxies.intercept(scheme, target)?.map(|proxy| Route::Through(proxy.into()));
        let found = match target.address() {
            Some(address) => Ok(vec![address]),
            None if verdict == Verdict::Listed && proxy.is_some() => Ok(Vec::new()),
            None => resolver(target.host()).await,
        };
        // Behind a proxy, outside names often resolve only there.
        let found =
            if proxy.is_some() { found.unwrap_or_default() } else { found.context(format!("cannot find {target}"))? };
        let (allowed, barred): (Vec<_>, Vec<_>) = found
            .into_iter()
            .partition(|address| verdict == Verdict::Listed || policy.allows_address(target, *address));
        match barred.first() {
            // A proxy picks among the addresses by itself, so all of them have to pass.
            Some(&address) if allowed.is_empty() || proxy.is_some() => refuse(format!(
                "{address} is a {} address. To allow it, add {target} to execution.allow_hosts in faraday.yaml",
                AddressClass::of(address)
            )),
            _ => Ok(proxy.unwrap_or_else(|| {
                Route::Direct(allowed.into_iter().map(|address| SocketAddr::new(address, target.port)).collect())
            })),
        }
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Dropped if the code gives up while the user is being asked, which would else look like a slow server.
struct Unanswered<'a> {
    gateway: &'a Gateway,
    target: &'a Target,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let Self { gateway, target } = self;
        let reason = format!(
            "The connection to {target} ended before the user said whether to allow it. Try again with a longer \
             timeout, or add it to execution.allow_hosts in faraday.yaml."
        );
        gateway.record_refusal(target, &reason);
        gateway.ledger().tell_model(&reason);
    }
}

fn remedy_for_unlisted(target: &Target, agent: &str) -> String {
    let is_install = target.host().split('.').any(|label| INDEX_LABELS.contains(&label))
        || INSTALLERS.iter().any(|installer| agent.starts_with(installer));
    let remedy = if is_install {
        "To install a Python package, list it under execution.packages in faraday.yaml; to allow the host, add it to \
         execution.allow_hosts"
    } else {
        "To allow it, add it to execution.allow_hosts in faraday.yaml"
    };
    format!("it is not an allowed host. {remedy}")
}

/// Building reads the system's certificates from disk.
async fn build(client: reqwest::ClientBuilder) -> Result<reqwest::Client> {
    let client = client.user_agent(concat!("faraday/", env!("CARGO_PKG_VERSION"))).connect_timeout(CONNECT_TIMEOUT);
    blocking(|| client.build().context("cannot set up HTTPS")).await
}
