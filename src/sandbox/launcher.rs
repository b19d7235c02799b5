//! What a backend does: start the guest somewhere, and hand back its two streams.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use crate::config::Settings;
use crate::error::{Error, Result};
use crate::event::Reporter;
use crate::workspace::{Entry, Workspace};

/// Starts sandboxes. One serves all the runs of an invocation, many at a time.
#[async_trait]
pub trait Launcher: Send + Sync {
    fn image(&self) -> Option<Image>;

    /// What code can use here, for the system prompt.
    fn describe(&self) -> String;

    /// Starts a sandbox, or finds the living one of that name.
    ///
    /// The future is never dropped halfway. It should end soon after `launch.cancelled`, and an error must leave
    /// nothing behind. A lost sandbox is replaced by a second call with the same name, after [`Instance::remove`].
    async fn launch(&self, launch: &Launch) -> Result<Box<dyn Instance>>;
}

pub struct Launch {
    /// The query's id.
    pub name: String,
    pub settings: Arc<Settings>,
    pub workspace: Arc<Workspace>,
    pub reporter: Reporter,
    pub cancelled: CancellationToken,
}

/// One container, pod or process. Dropping it removes nothing: the guest ends by itself when nobody talks to it.
#[async_trait]
pub trait Instance: Send + Sync {
    fn placement(&self) -> Placement;

    /// The guest's stdout and stdin. Only a guest that outlives its connection is asked more than once, and then a
    /// transient error is tried again until [`Instance::post_mortem`] has an answer.
    async fn connect(&self) -> Result<Streams>;

    /// Why the sandbox is gone, or `None` if it may still be there. The message is a clause that the model and the
    /// user read: "the pod was evicted: …". If the guest never answered, this is the run's error.
    async fn post_mortem(&self) -> Option<Error>;

    /// Ends the sandbox and removes all that was made for it, even if it is already gone.
    async fn remove(&self);
}

/// Dropping both ends the connection.
pub struct Streams {
    pub from_guest: Pin<Box<dyn AsyncRead + Send>>,
    pub to_guest: Pin<Box<dyn AsyncWrite + Send>>,
}

/// Where a guest finds itself.
#[derive(Debug, Clone, Default)]
pub struct Placement {
    /// The workspace, as the guest sees it.
    pub root: PathBuf,
    /// The root starts empty, and the workspace is sent over the channel, which is then compressed.
    pub is_remote: bool,
    /// The guest was started by [`super::guest::listener`], and is reached by [`super::guest::relay`].
    pub outlives_connection: bool,
    /// The guest is an ordinary process on the user's machine, and no container holds it to the limits.
    pub is_unconfined: bool,
    /// Paths in the workspace where something else is mounted. They are never saved.
    pub foreign: Vec<PathBuf>,
    /// Files of the workspace. A guest that finds none of them has been given another folder.
    pub witnesses: Vec<Entry>,
    /// If the workspace is an overlay, the folder on this machine that holds what has been written.
    pub upper_layer: Option<PathBuf>,
}

impl Placement {
    pub fn remote(settings: &Settings) -> Self {
        let root = settings.config.execution.workspace.mount_path.clone().into();
        Self { root, is_remote: true, ..Self::default() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub name: String,
    /// The engine's id or the registry's digest. It is empty where the backend does not tell.
    pub id: String,
}
