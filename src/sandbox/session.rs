//! One connection to a guest that is ready for calls, and the steps that make it so.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::Bytes;

use super::channel::{Channel, garbled};
use super::frame::{number, pack, unpack};
use super::tracker::{CACHES, Scope, Tracker};
use super::transfer::{bytes_of, path_of, record_of, upload};
use super::{Launch, Placement, guest, output};
use crate::config::NetworkMode;
use crate::error::{Context, Error, Result};
use crate::network::Gateway;
use crate::util::blocking;
use crate::workspace::Mirror;

/// Raised when a guest of an earlier release, met by reattaching, could not be understood.
const PROTOCOL: &[u8] = b"1";

pub struct Session {
    pub channel: Arc<Channel>,
    pub files: Files,
    pub guest: Arc<Guest>,
}

/// What is known of one guest, across its connections.
pub struct Guest {
    /// A folder of its own, outside the workspace.
    pub scratch: PathBuf,
    /// An earlier Faraday process has started it.
    pub is_reattached: bool,
    /// The latest call's number and, if it came from that process, its digest.
    latest_call: Mutex<(u64, Option<Bytes>)>,
    condemnation: OnceLock<Error>,
}

#[derive(Clone)]
pub struct Files {
    pub outputs: Arc<tokio::sync::Mutex<Tracker>>,
    pub rest: Arc<tokio::sync::Mutex<Tracker>>,
}

pub struct Greeting {
    /// When its workspace was complete, if it is.
    began: Option<i64>,
    latest_call: u64,
    latest_digest: Bytes,
    scratch: PathBuf,
}

impl Session {
    pub fn new(channel: Arc<Channel>, greeting: Greeting, files: Files) -> Self {
        let guest = Guest {
            scratch: greeting.scratch,
            is_reattached: greeting.began.is_some(),
            latest_call: (greeting.latest_call, Some(greeting.latest_digest)).into(),
            condemnation: OnceLock::new(),
        };
        Self { channel, files, guest: guest.into() }
    }

    pub fn continued(&self, channel: Arc<Channel>, greeting: &Greeting) -> Result<Self> {
        greeting.began.ok_or_else(|| Error::transient("it was restarted"))?;
        Ok(Self { channel, files: self.files.clone(), guest: self.guest.clone() })
    }

    pub fn has_ended(&self) -> bool {
        self.channel.closed().is_cancelled()
    }

    /// Has the sandbox replaced.
    pub fn condemn(&self, reason: Error) {
        let _ = self.guest.condemnation.set(reason);
        self.channel.close();
    }

    pub fn condemnation(&self) -> Option<Error> {
        self.guest.condemnation.get().cloned()
    }
}

impl Guest {
    /// A call gets a new number, unless it is the one that the earlier process left unanswered.
    pub fn number_call(&self, digest: &[u8]) -> u64 {
        let (number, unanswered) = &mut *self.latest_call.lock().unwrap_or_else(PoisonError::into_inner);
        if unanswered.take().is_none_or(|unanswered| unanswered != digest) {
            *number = number.wrapping_add(1);
        }
        *number
    }
}

pub async fn greet(channel: &Channel, launch: &Launch, placement: &Placement, gateway: &Gateway) -> Result<Greeting> {
    let execution = &launch.settings.config.execution;
    let (limits, has_proxy) = (&execution.limits, execution.network != NetworkMode::Direct);
    let options = [
        format!("root={}", placement.root.display()),
        format!("remote={}", placement.is_remote),
        format!("confined={}", !placement.is_unconfined),
        format!("proxy={has_proxy}"),
        format!("memory={}", limits.memory.0),
        format!("memory_label={}", limits.memory),
        format!("cpus={}", limits.cpus.unwrap_or(0.0).ceil()),
        format!("pids={}", limits.pids),
        format!("shown_output={}", output::SHOWN),
        format!("caches={}", CACHES.join(" ")),
    ];
    // `localhost` means the sandbox's own servers, unless the user has allowed theirs.
    let unproxied = if gateway.lists_loopback() { "" } else { "localhost,127.0.0.1,::1,0.0.0.0" };
    let unproxied = ["no_proxy", "NO_PROXY"].map(|name| (name.to_owned(), unproxied.to_owned()));
    let variables = unproxied.into_iter().filter(|_| has_proxy).chain(guest::configured_env(&launch.settings)?);
    let variables = pack(variables.map(|(name, value)| format!("{name}={value}")));
    let foreign = pack(placement.foreign.iter().map(|path| bytes_of(path)));

    let mut stream = channel.request([Bytes::from("hello"), pack(options), variables, foreign]);
    // The guest may still be starting.
    let mut fields = unpack(stream.receiver.wait().await?.ok_or_else(garbled)?);
    if fields.next().is_none_or(|protocol| protocol != PROTOCOL) {
        return Err(Error::transient("it was started by another release of Faraday"));
    }
    let mut greeting = || {
        Some(Greeting {
            began: Some(number(&fields.next()?)?).filter(|&began| began != 0),
            latest_call: number(&fields.next()?)?,
            latest_digest: fields.next()?,
            scratch: path_of(&fields.next()?),
        })
    };
    greeting().ok_or_else(garbled)
}

/// Gives the guest its files, unless it has them, and starts to track them.
pub async fn furnish(
    channel: &Channel,
    greeting: &Greeting,
    launch: &Launch,
    placement: &Placement,
    mirror: Mirror,
    kept: Option<Files>,
) -> Result<Files> {
    if let Some(files) = kept {
        return begin(channel, placement).await.map(|_| files);
    }
    let snapshot = launch.workspace.snapshot();
    let mut saved = blocking(move || mirror.saved()).await?;
    if snapshot.is_bound() {
        // The source has these outputs already, and perhaps with the user's edits.
        saved.write.retain(|(entry, _)| snapshot.root().join(&entry.path).symlink_metadata().is_err());
    }
    let saved = Arc::new(saved);
    let began = match greeting.began {
        Some(began) => began,
        None => {
            if placement.is_remote || !saved.remove.is_empty() || !saved.write.is_empty() {
                let (source, saved) = (placement.is_remote.then(|| snapshot.clone()), saved.clone());
                let sent = upload(channel, Path::new(""), move |upload| {
                    if let Some(source) = &source {
                        let items = tokio::runtime::Handle::current().block_on(source.ready())?.items();
                        items.iter().try_for_each(|item| upload.entry(item, &source.root().join(&item.path)))?;
                    }
                    upload.restore(&saved)
                });
                sent.await.context("cannot send it the workspace")?;
            }
            begin(channel, placement).await?
        }
    };
    let track = |scope| Tracker::new(scope, snapshot.clone(), began, placement.upper_layer.clone(), &saved);
    let mut outputs = track(Scope::Outputs);
    if snapshot.is_bound() && !placement.is_remote {
        outputs.disown_present(channel).await?;
    }
    Ok(Files { outputs: Arc::new(outputs.into()), rest: Arc::new(track(Scope::Rest).into()) })
}

async fn begin(channel: &Channel, placement: &Placement) -> Result<i64> {
    let mut stream = channel.request([b"begin".to_vec()].into_iter().chain(placement.witnesses.iter().map(record_of)));
    unpack(stream.receiver.expect().await?).next().and_then(|began| number(&began)).ok_or_else(garbled)
}
