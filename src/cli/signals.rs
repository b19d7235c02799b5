//! Ctrl-C, SIGTERM, and the closing of the terminal.

use std::io::{IsTerminal, stderr, stdin, stdout};
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Exit;
use crate::error::{Context, Result};

/// Wrappers such as `timeout` signal both a process and its group, which is one signal and not two.
const ECHO: Duration = Duration::from_millis(200);
/// Within this time a second Ctrl-C is impatience with the turn, and no wish to leave the chat.
const DOUBLE_TAP: Duration = Duration::from_secs(5);

/// For work on this machine, which the closing of the terminal cancels too.
pub fn cancel_on_signal() -> Result<CancellationToken> {
    let token = cancel_on_request()?;
    // Listening would undo `nohup`, which takes the streams off the terminal. On macOS it leaves stdin there.
    if stdout().is_terminal() || stderr().is_terminal() || cfg!(target_os = "linux") && stdin().is_terminal() {
        cancel_on(SignalKind::hangup(), token.clone())?;
    }
    Ok(token)
}

/// Ctrl-C or SIGTERM cancels the token, so that work ends in order. A second Ctrl-C ends the process at once, and the
/// sandboxes then end by themselves.
pub fn cancel_on_request() -> Result<CancellationToken> {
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

/// A chat's signals: Ctrl-C stops only the turn.
pub struct ChatSignals {
    interrupt: Signal,
    /// By SIGTERM, or by closing the terminal.
    pub ending: CancellationToken,
}

impl ChatSignals {
    pub fn listen() -> Result<Self> {
        let ending = CancellationToken::new();
        cancel_on(SignalKind::terminate(), ending.clone())?;
        cancel_on(SignalKind::hangup(), ending.clone())?;
        Ok(Self { interrupt: listen(SignalKind::interrupt())?, ending })
    }

    /// Ctrl-C cancels `work`, which then ends in order. If that takes long, another Ctrl-C ends the process.
    pub async fn guard<T>(&mut self, work: impl AsyncFnOnce(&CancellationToken) -> T) -> T {
        // One that came too late for the last turn is not meant for this one.
        self.interrupt.recv().now_or_never();
        let cancel = self.ending.child_token();
        let mut work = std::pin::pin!(work(&cancel));
        tokio::select! {
            done = &mut work => return done,
            _ = self.interrupt.recv() => cancel.cancel(),
        }
        let insistence = async {
            tokio::time::sleep(DOUBLE_TAP).await;
            self.interrupt.recv().now_or_never();
            self.interrupt.recv().await
        };
        tokio::select! {
            done = work => done,
            _ = insistence => std::process::exit(Exit::Interrupted as i32),
        }
    }
}

fn cancel_on(kind: SignalKind, token: CancellationToken) -> Result<()> {
    let mut signal = listen(kind)?;
    tokio::spawn(async move { signal.recv().await.inspect(|()| token.cancel()) });
    Ok(())
}

fn listen(kind: SignalKind) -> Result<Signal> {
    signal(kind).context("cannot listen for signals")
}
