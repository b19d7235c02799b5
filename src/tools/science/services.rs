//! Where each service is, how fast it may be called, and what happens when it says to slow down.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use reqwest::{Client, RequestBuilder};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep_until};
use url::Url;

use super::reply::Reply;
use crate::error::{Context, Error, Result, nearest};
use crate::model::retry_after;
use crate::network::{Gateway, Target};
use crate::tools::extract;

const ATTEMPTS: u32 = 3;
const TIMEOUT: Duration = Duration::from_secs(35);
/// A service that asks for a longer pause is reported as throttled, and left alone for that long.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub struct Service {
    /// Its key in `service_urls`.
    name: &'static str,
    pub title: &'static str,
    base: &'static str,
    /// The least time between two requests: a little over the published limit, where there is one.
    interval: Duration,
}

const fn service(name: &'static str, title: &'static str, base: &'static str, milliseconds: u64) -> Service {
    Service { name, title, base, interval: Duration::from_millis(milliseconds) }
}

pub const ALPHAFOLD: Service = service("alphafold", "AlphaFold DB", "https://alphafold.ebi.ac.uk/api", 100);
pub const CHEMBL: Service = service("chembl", "ChEMBL", "https://www.ebi.ac.uk/chembl/api/data", 200);
pub const EUROPE_PMC: Service =
    service("europepmc", "Europe PMC", "https://www.ebi.ac.uk/europepmc/webservices/rest", 110);
pub const EXA: Service = service("exa", "Exa", "https://api.exa.ai", 220);
pub const OPENFDA: Service = service("openfda", "openFDA", "https://api.fda.gov", 270);
pub const PUBCHEM: Service = service("pubchem", "PubChem", "https://pubchem.ncbi.nlm.nih.gov/rest/pug", 250);
pub const TRIALS: Service = service("clinicaltrials", "ClinicalTrials.gov", "https://clinicaltrials.gov/api/v2", 1200);
pub const UNIPROT: Service = service("uniprot", "UniProt", "https://rest.uniprot.org", 100);
const ALL: [Service; 8] = [ALPHAFOLD, CHEMBL, TRIALS, EUROPE_PMC, EXA, OPENFDA, PUBCHEM, UNIPROT];

/// When each base address may next be called. The limits are per caller, so all the runs of this process share them.
static NEXT_TURNS: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

pub struct Services {
    mirrors: BTreeMap<String, String>,
    client: OnceCell<Client>,
}

impl Services {
    pub fn new(mirrors: &BTreeMap<String, String>) -> Result<Self> {
        let names = ALL.map(|service| service.name);
        for (name, address) in mirrors {
            if !names.contains(&name.as_str()) {
                let guess = nearest(name, names).map(|name| format!("did you mean `{name}`? ")).unwrap_or_default();
                let unknown = Error::usage(format!("service_urls: there is no service `{name}`"));
                return Err(unknown.hint(format!("{guess}The services are {}", names.join(", "))));
            }
            if !Url::parse(address).is_ok_and(|url| Target::of_url(&url).is_ok() && url.query().is_none()) {
                let wrong = Error::usage(format!("service_urls.{name} is not an http:// or https:// base address"));
                return Err(wrong.hint("write it like https://mirror.example.org/api"));
            }
        }
        Ok(Self { mirrors: mirrors.clone(), client: OnceCell::new() })
    }

    /// One service, as called by one run.
    pub(super) fn of<'a>(&'a self, service: &'static Service, gateway: &'a Arc<Gateway>) -> Caller<'a> {
        let base = self.mirrors.get(service.name).map_or(service.base, |base| base.trim().trim_end_matches('/'));
        Caller { service, base, client: &self.client, gateway }
    }
}

pub(super) struct Caller<'a> {
    service: &'static Service,
    base: &'a str,
    client: &'a OnceCell<Client>,
    gateway: &'a Gateway,
}

impl Caller<'_> {
    pub async fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Reply> {
        self.send(path, |client, url| client.get(url).query(query)).await
    }

    /// Any reply is `Ok`, also the last of several failures.
    pub async fn send(&self, path: &str, request: impl Fn(&Client, Url) -> RequestBuilder) -> Result<Reply> {
        let title = self.service.title;
        let client = self.client.get_or_try_init(|| self.gateway.trusted_client()).await?;
        let url = Url::parse(&format!("{}/{path}", self.base)).with_context(|| format!("cannot address {title}"))?;
        let mut attempt = 0;
        loop {
            attempt += 1;
            self.wait_for_turn().await?;
            self.gateway.record(&Target::of_url(&url)?);
            let response = request(client, url.clone()).timeout(TIMEOUT).send().await;
            let response =
                response.map_err(reqwest::Error::without_url).with_context(|| format!("no reply from {title}"))?;
            let (status, headers) = (response.status(), response.headers().clone());
            // PubChem throttles with 503, and blocks those who persist.
            if matches!(status.as_u16(), 429 | 502 | 503) {
                self.pause(retry_after(&headers).unwrap_or(Duration::from_secs(attempt.into())).min(LONGEST_PAUSE));
                if attempt < ATTEMPTS {
                    continue;
                }
            }
            let body = extract::download(response).await.with_context(|| format!("cannot read {title}'s reply"))?;
            return Ok(Reply { title, status, headers, body: String::from_utf8_lossy(&body).into_owned() });
        }
    }

    async fn wait_for_turn(&self) -> Result<()> {
        while let Some(next) = self.take_turn() {
            let wait = next.saturating_duration_since(Instant::now());
            if wait > LONGEST_WAIT {
                let (title, seconds) = (self.service.title, wait.as_secs());
                return Err(Error::failed(format!("{title} is throttling requests for another {seconds} seconds")));
            }
            sleep_until(next).await;
        }
        Ok(())
    }

    /// Takes the turn if it has come, or else says when it will.
    fn take_turn(&self) -> Option<Instant> {
        let (mut turns, now) = (next_turns(), Instant::now());
        let next = turns.entry(self.base.into()).or_insert(now);
        if *next > now {
            return Some(*next);
        }
        *next = now + self.service.interval;
        None
    }

    fn pause(&self, length: Duration) {
        next_turns().entry(self.base.into()).and_modify(|next| *next = (*next).max(Instant::now() + length));
    }
}

fn next_turns() -> MutexGuard<'static, BTreeMap<String, Instant>> {
    NEXT_TURNS.lock().unwrap_or_else(PoisonError::into_inner)
}
