//! Ctrl-C and SIGTERM.

use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Exit;
use crate::error::{Context, Result};

/// Wrappers such as `timeout` signal both a process and its group, which is one signal and not two.
const ECHO: Duration = Duration::from_millis(200);

/// The first signal cancels the token, so that work ends in order. A second ends the process at once, and the
/// sandboxes then end by themselves.
pub fn cancel_on_signal() -> Result<CancellationToken> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let token = CancellationToken::new();
    let cancel = token.clone();
    tokio::spawn(async move {
        let mut first: Option<Instant> = None;
        loop {
            tokio::select! {
                _ = interrupt.recv() => if first.is_some_and(|first| first.elapsed() > ECHO) {
                    std::process::exit(Exit::Interrupted as i32);
                },
                // Supervisors repeat SIGTERM, and follow it with SIGKILL when they mean it.
                _ = terminate.recv() => {}
            }
            first.get_or_insert_with(Instant::now);
            cancel.cancel();
        }
    });
    Ok(token)
}
