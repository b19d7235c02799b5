//! A guest, or a bridge to one, that is a child of this process.

use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::{Instance, Placement, Streams};
use crate::error::{Error, Result};

/// How long a child may take to clear up, once its stdin has closed.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Process {
    placement: Placement,
    streams: Mutex<Option<Streams>>,
    child: tokio::sync::Mutex<(Child, Option<JoinHandle<()>>)>,
    last_words: LastWords,
}

impl Process {
    pub fn spawn(mut command: Command, placement: Placement) -> std::io::Result<Self> {
        // In a group of its own, so that Ctrl-C reaches only Faraday, which decides what it means.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn()?;
        let pipes = child.stdout.take().zip(child.stdin.take());
        let streams = pipes.map(|(stdout, stdin)| Streams { from_guest: Box::pin(stdout), to_guest: Box::pin(stdin) });
        let last_words = LastWords::default();
        let listening = child.stderr.take().map(|mut stderr| {
            let last_words = last_words.clone();
            tokio::spawn(async move {
                let mut buffer = [0; 1024];
                while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
                    last_words.add(&buffer[..length]);
                }
            })
        });
        Ok(Self { placement, streams: streams.into(), child: (child, listening).into(), last_words })
    }
}

#[async_trait]
impl Instance for Process {
    fn placement(&self) -> Placement {
        self.placement.clone()
    }

    async fn connect(&self) -> Result<Streams> {
        take_streams(&self.streams)
    }

    async fn post_mortem(&self) -> Option<Error> {
        self.remove().await;
        let (child, listening) = &mut *self.child.lock().await;
        if let Some(listening) = listening.take() {
            let _ = timeout(Duration::from_secs(1), listening).await;
        }
        let status = child.wait().await.map(|status| format!(" ({status})")).unwrap_or_default();
        Some(self.last_words.explain(&format!("its process ended{status}")))
    }

    async fn remove(&self) {
        drop(take_streams(&self.streams));
        let (child, _) = &mut *self.child.lock().await;
        if timeout(PATIENCE, child.wait()).await.is_err() {
            let _ = child.kill().await;
        }
    }
}

/// The one connection of a guest that ends with it.
pub fn take_streams(streams: &Mutex<Option<Streams>>) -> Result<Streams> {
    let streams = streams.lock().unwrap_or_else(PoisonError::into_inner).take();
    streams.ok_or_else(|| Error::transient("the connection to the sandbox has ended"))
}

/// The end of what a guest has written to stderr, which is nothing unless it fails.
#[derive(Clone, Default)]
pub struct LastWords(Arc<Mutex<Vec<u8>>>);

impl LastWords {
    const KEPT: usize = 2000;

    pub fn add(&self, bytes: &[u8]) {
        let mut words = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        words.extend_from_slice(bytes);
        let excess = words.len().saturating_sub(Self::KEPT);
        words.drain(..excess);
    }

    pub fn explain(&self, what_happened: &str) -> Error {
        let words = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match String::from_utf8_lossy(&words).trim() {
            "" => Error::transient(what_happened),
            words => Error::transient(format!("{what_happened}: {words}")),
        }
    }
}
