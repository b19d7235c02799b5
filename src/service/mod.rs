//! The in-cluster service: `Query` and `Batch` resources, the controller that runs them, its HTTP API and a client.
//!
//! The resources are the only queue and the run folders the only record, so the process can be killed at any time.
//! The HTTP API creates and reads those same resources.

pub mod archive;
pub mod client;
mod controller;
mod downloads;
mod engines;
mod http;
mod leftovers;
mod metrics;
mod policy;
mod queue;
pub mod resources;
mod runner;
mod state;
pub mod status;
mod uploads;
mod workspaces;

use std::fs::File;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytesize::ByteSize;
use tokio::net::TcpListener;

use self::state::Service;
use crate::config::{Duration, Location, Settings};
use crate::error::{Context, Error, Result};
use crate::util::blocking;

/// The variable that holds the bearer token, for the service and for its clients.
pub const TOKEN: &str = "FARADAY_TOKEN";

/// What the operator sets, beside the config.
#[derive(Debug, Clone, clap::Args)]
pub struct Setup {
    /// The address of the HTTP API
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,
    /// Serve without a token; otherwise FARADAY_TOKEN must hold one
    #[arg(long)]
    pub no_auth: bool,
    /// The most queries that may wait for their turn
    #[arg(long, value_name = "N", default_value_t = 1000)]
    pub max_queued: usize,
    /// How many pods are kept ready
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub warm_pods: usize,
    /// How long a finished Query or Batch stays in the cluster
    #[arg(long, value_name = "DURATION", default_value = "7d")]
    pub ttl: Duration,
    /// The largest upload, once unpacked
    #[arg(long, value_name = "SIZE", default_value = "10GiB")]
    pub max_upload: ByteSize,
    /// A folder in which each claim that may serve as a workspace is mounted under its name
    #[arg(long, value_name = "DIR")]
    pub claims: Option<PathBuf>,
    /// An object store prefix that workspaces may come from (repeatable)
    #[arg(long = "allow-prefix", value_name = "URL")]
    pub prefixes: Vec<Location>,
    /// A sandbox image that queries may choose (repeatable)
    #[arg(long = "allow-image", value_name = "IMAGE")]
    pub images: Vec<String>,
}

/// Serves until the future is dropped. All that the service keeps is in the working directory of `settings`.
pub async fn serve(settings: Settings, setup: Setup) -> Result<()> {
    let token = match (setup.no_auth, settings.env.get(TOKEN)) {
        (true, _) => None,
        (false, Some(token)) => Some(token.trim().to_owned()),
        (false, None) => {
            return Err(Error::usage(format!("{TOKEN} is not set"))
                .hint("set it to a long random text, which clients must then send; or use --no-auth"));
        }
    };
    let listener = TcpListener::bind(setup.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", setup.listen))?;
    tracing::info!(address = %listener.local_addr().context("cannot listen")?, "listening");

    // Probes are answered from the start, and the API once the controller knows every resource.
    let ready = Arc::new(OnceLock::new());
    let control = async {
        let _lock = wait_for_lock(&settings.env.cwd).await?;
        let (service, writers) = Service::start(settings, setup).await?;
        controller::run(service, writers, &ready).await
    };
    tokio::try_join!(http::serve(listener, token, ready.clone()), control).map(drop)
}

/// Two controllers on one claim would both drive every query.
async fn wait_for_lock(data: &Path) -> Result<File> {
    let path = data.join("controller.lock");
    blocking(move || {
        let locked = File::create(&path).and_then(|file| {
            if file.try_lock().is_err() {
                tracing::warn!(lock = %path.display(), "waiting for another controller to end");
                file.lock()?;
            }
            Ok(file)
        });
        locked.with_context(|| format!("cannot lock {}", path.display()))
    })
    .await
}
