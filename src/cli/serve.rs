//! `faraday serve`.

use std::path::PathBuf;

use tracing_subscriber::EnvFilter;

use super::{Exit, Invocation, signals};
use crate::config::{ConfigSource, Overrides, Settings};
use crate::error::{Context, Result};
use crate::service::{self, Setup};

#[derive(clap::Args)]
#[group(id = "ServeArgs")]
pub struct Args {
    /// Where runs, uploads and snapshots are kept. The config's relative paths start here
    #[arg(long, value_name = "DIR", default_value = ".")]
    data: PathBuf,
    #[command(flatten)]
    setup: Setup,
}

pub async fn run(Args { data, setup }: Args, invocation: &Invocation) -> Result<Exit> {
    let env = &invocation.env;
    let filter = EnvFilter::new(env.get("FARADAY_LOG").unwrap_or("warn,faraday=info"));
    tracing_subscriber::fmt().json().flatten_event(true).with_env_filter(filter).with_writer(std::io::stderr).init();

    let data = env.path(data);
    std::fs::create_dir_all(&data).with_context(|| format!("cannot make {}", data.display()))?;
    let config = invocation.settings(Overrides::default())?.path;
    let in_pods = Overrides { cluster: true, ..Overrides::default() };
    let settings = Settings::load(config.map(ConfigSource::File), in_pods, env.clone().moved_to(data)?)?;

    let stop = signals::cancel_on_signal()?;
    let mut serving = std::pin::pin!(service::serve(settings, setup));
    stop.run_until_cancelled(&mut serving).await.transpose()?;
    tracing::info!("stopping; the next controller goes on with the unfinished queries");
    // Dropping a run would interrupt the call that its pod is working on.
    std::process::exit(Exit::Success as i32)
}
