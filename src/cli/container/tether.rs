//! The socket between Faraday on the host and Faraday in its container.
//!
//! It carries the environment, so that no key is in the container's configuration or on a disk, and then the wish to
//! stop. When it closes, the owner is dead, and the container ends too.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio_util::sync::CancellationToken;

use crate::cli::Exit;
use crate::config::Env;
use crate::error::{Context, Error, Result};

const VARIABLE: &str = "FARADAY_TETHER";

pub struct Tether {
    folder: TempDir,
    listener: UnixListener,
}

impl Tether {
    pub fn open() -> Result<Self> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let open = || -> std::io::Result<_> {
            let folder = tempfile::Builder::new().prefix("faraday-").permissions(private).tempdir()?;
            Ok(Self { listener: UnixListener::bind(socket_in(folder.path()))?, folder })
        };
        open().context("cannot open a socket for Faraday's container")
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// `NAME=value`, for the container.
    pub fn variable(&self) -> OsString {
        [OsString::from(VARIABLE), socket_in(self.folder()).into()].join("=".as_ref())
    }

    /// Serves the container until dropped. It returns only if it cannot.
    pub async fn hold(self, env: &Env, cancel: &CancellationToken) -> Error {
        let variables = serde_json::Value::from_iter(env.variables());
        let greeted = async {
            let (mut stream, _) = self.listener.accept().await?;
            stream.write_all(format!("{variables}\n").as_bytes()).await.map(|()| stream)
        };
        let mut stream = match greeted.await.context("cannot reach Faraday's container") {
            Ok(stream) => stream,
            Err(error) => return error,
        };
        // A kill leaves nothing behind from here on.
        drop(self);
        cancel.cancelled().await;
        // The first may come before the command listens for signals.
        loop {
            let _ = stream.write_all(b"!").await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

pub fn is_inside(env: &Env) -> bool {
    env.get(VARIABLE).is_some()
}

/// This process's environment, which in Faraday's container is its owner's.
pub async fn environment() -> Result<Env> {
    let own = Env::of_process()?;
    let Some(socket) = own.get(VARIABLE) else { return Ok(own) };
    let lost = "cannot reach the Faraday that started this container";
    let mut stream = BufReader::new(UnixStream::connect(socket).await.context(lost)?);
    let mut line = String::new();
    stream.read_line(&mut line).await.context(lost)?;
    let owners: std::collections::BTreeMap<String, String> = serde_json::from_str(&line).context(lost)?;
    tokio::spawn(async move {
        while stream.read_u8().await.is_ok() {
            let _ = kill_process(getpid(), Signal::TERM);
        }
        std::process::exit(Exit::Interrupted as i32);
    });
    let given =
        ["DOCKER_HOST", "TMPDIR", VARIABLE].into_iter().filter_map(|name| Some((name.into(), own.get(name)?.into())));
    Ok(Env::new(own.cwd.clone(), owners.into_iter().chain(given)))
}

fn socket_in(folder: &Path) -> PathBuf {
    folder.join("tether")
}
