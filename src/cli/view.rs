//! `faraday view`.

use super::output::{self, printable};
use super::signals::cancel_on_signal;
use super::{Exit, Invocation};
use crate::config::Overrides;
use crate::error::Result;
use crate::record::find::locate;
use crate::report::Viewer;

#[derive(clap::Args)]
pub struct Args {
    /// A folder of runs, a batch or one run [default: outputs.root]
    #[arg(value_name = "WHAT")]
    target: Option<String>,
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long)]
    port: Option<u16>,
}

pub async fn run(Args { target, port }: Args, invocation: &Invocation) -> Result<Exit> {
    let settings = invocation.settings(Overrides::default())?;
    let root = match target {
        Some(name) => locate(&name, &settings).await?,
        None => settings.config.outputs.root.clone(),
    };
    let (shown, cancel) = (settings.env.show_location(&root), cancel_on_signal()?);
    let viewer = Viewer::bind(root, settings.env, port.unwrap_or(0)).await?;
    output::note(&printable(&format!("Showing {shown} until Ctrl-C. The address is the key, so keep it to yourself:")));
    // No browser is started, since other users could read the token among its arguments.
    output::print(&viewer.address()?);
    cancel.run_until_cancelled(viewer.serve()).await.transpose()?;
    Ok(Exit::Success)
}
