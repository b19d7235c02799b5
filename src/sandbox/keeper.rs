//! The task that keeps a sandbox at hand: it starts one, reconnects to it, and replaces it when it is lost.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use super::channel::{Channel, garbled};
use super::session::{Files, Session, furnish, greet};
use super::{Instance, Launch, Launcher, Placement, tunnel};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::network::Gateway;
use crate::workspace::Mirror;

const RECONNECTING: Duration = Duration::from_secs(60);
const ATTEMPTS: usize = 8;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(250);

#[derive(Clone)]
enum Status {
    Starting,
    Live(Arc<Session>),
    /// It is replaced only when it is next needed.
    Lost,
    Failed(Error),
}

enum Purpose {
    /// The first connection to a sandbox, with the files of the last one if they are still in place.
    Furnish(Option<Files>),
    Continue(Arc<Session>),
}

pub struct Keeper {
    launcher: Arc<dyn Launcher>,
    pub launch: Launch,
    gateway: Arc<Gateway>,
    mirror: Mutex<Mirror>,
    status: watch::Sender<Status>,
    needed: Notify,
    /// The last session, for as long as its files exist.
    latest: Mutex<Option<Arc<Session>>>,
    /// Why sandboxes were lost, until the model has been told.
    losses: Mutex<Vec<String>>,
}

impl Keeper {
    pub fn new(launcher: Arc<dyn Launcher>, launch: Launch, gateway: Arc<Gateway>, mirror: Mirror) -> Self {
        let (status, needed) = (watch::Sender::new(Status::Starting), Notify::new());
        Self {
            launcher,
            launch,
            gateway,
            mirror: mirror.into(),
            status,
            needed,
            latest: Mutex::default(),
            losses: Mutex::default(),
        }
    }

    pub fn mirror(&self) -> Mirror {
        self.mirror.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn switch_mirror(&self, mirror: Mirror) {
        *self.mirror.lock().unwrap_or_else(PoisonError::into_inner) = mirror;
    }

    /// Whether code may have changed files that can still be reached.
    pub fn may_hold_work(&self) -> bool {
        self.latest().is_some() && !matches!(*self.status.borrow(), Status::Failed(_))
    }

    fn latest(&self) -> MutexGuard<'_, Option<Arc<Session>>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take_losses(&self) -> Vec<String> {
        std::mem::take(&mut self.losses.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// A connection that is open, to a sandbox that has its files.
    pub async fn session(&self) -> Result<Arc<Session>> {
        let mut status = self.status.subscribe();
        loop {
            match &*status.borrow_and_update() {
                Status::Live(session) if !session.has_ended() => return Ok(session.clone()),
                Status::Failed(error) => return Err(error.clone()),
                Status::Lost => self.needed.notify_waiters(),
                Status::Starting | Status::Live(_) => {}
            }
            status.changed().await.map_err(|_| closed())?;
        }
    }

    /// Does `work`, which must be safe to repeat, again if the connection drops under it.
    pub async fn persist<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Arc<Session>) -> F) -> Result<T> {
        for _ in 1..ATTEMPTS {
            let session = self.session().await?;
            let done = work(session.clone()).await;
            if done.is_ok() || !session.has_ended() {
                return done;
            }
        }
        work(self.session().await?).await
    }

    /// Runs until it is cancelled or no sandbox can be had. Returns the sandbox that is left to remove.
    pub async fn run(self: Arc<Self>) -> Option<Box<dyn Instance>> {
        let mut instance = None;
        let error = self.keep(&mut instance).await.err().unwrap_or_else(closed);
        if let Status::Live(session) = self.status.send_replace(Status::Failed(error)) {
            session.channel.close();
        }
        instance
    }

    async fn keep(&self, slot: &mut Option<Box<dyn Instance>>) -> Result<()> {
        let cancelled = &self.launch.cancelled;
        loop {
            let instance = slot.insert(self.launcher.launch(&self.launch).await?);
            let served = cancelled.run_until_cancelled(self.serve(instance.as_ref())).await;
            let Some(served) = served else { return Ok(()) };
            let is_local = !instance.placement().is_remote;
            instance.remove().await;
            *slot = None;

            let reason = served?.message;
            self.launch.reporter.warning(format!("The sandbox was lost: {reason}"));
            let files = if is_local {
                "The workspace's files are kept"
            } else {
                *self.latest() = None;
                "The workspace is back as it was last saved, so check the latest changes"
            };
            self.losses.lock().unwrap_or_else(PoisonError::into_inner).push(format!(
                "The sandbox was lost ({reason}), and replaced by a new one. Variables, background processes and all \
                 outside the workspace are gone. {files}."
            ));
            let needed = self.needed.notified();
            self.status.send_replace(Status::Lost);
            if cancelled.run_until_cancelled(needed).await.is_none() {
                return Ok(());
            }
            self.status.send_replace(Status::Starting);
        }
    }

    /// Keeps one sandbox connected, and returns why it was lost. It is an error if the sandbox never worked.
    async fn serve(&self, instance: &dyn Instance) -> Result<Error> {
        let placement = instance.placement();
        // A folder on this machine has survived the last sandbox, with all that was in it.
        let kept = self.latest().as_ref().map(|session| session.files.clone());
        let first = self.connect(instance, Purpose::Furnish(kept)).await;
        let mut session = Arc::new(first.context("the sandbox did not start")?);
        loop {
            *self.latest() = Some(session.clone());
            self.status.send_replace(Status::Live(session.clone()));
            session.channel.closed().cancelled().await;
            if let Some(reason) = session.condemnation() {
                return Ok(reason);
            }
            if !placement.outlives_connection {
                return Ok(instance.post_mortem().await.unwrap_or_else(garbled));
            }
            session = match self.connect(instance, Purpose::Continue(session)).await {
                Ok(session) => Arc::new(session),
                Err(reason) => return Ok(reason),
            };
        }
    }

    /// Tries again for as long as it is only the connection that fails.
    async fn connect(&self, instance: &dyn Instance, purpose: Purpose) -> Result<Session> {
        let placement = instance.placement();
        let mut failing_since = None;
        loop {
            let error = match instance.connect().await {
                Ok(streams) => {
                    let gateway = self.gateway.clone();
                    let carry = move |stream| drop(tokio::spawn(tunnel::carry(stream, gateway.clone())));
                    let patience = self.launch.settings.config.execution.limits.timeout.0;
                    let channel = Arc::new(Channel::open(streams, &placement, patience, carry));
                    match self.open_session(channel.clone(), &placement, &purpose).await {
                        Err(error) if channel.closed().is_cancelled() => error,
                        done => return done,
                    }
                }
                Err(error) if error.kind == ErrorKind::Transient => error,
                Err(error) => return Err(error),
            };
            if let Some(reason) = instance.post_mortem().await {
                return Err(reason);
            }
            if !placement.outlives_connection || failing_since.get_or_insert_with(Instant::now).elapsed() > RECONNECTING
            {
                return Err(error);
            }
            tokio::time::sleep(BETWEEN_ATTEMPTS).await;
        }
    }

    async fn open_session(&self, channel: Arc<Channel>, placement: &Placement, purpose: &Purpose) -> Result<Session> {
        let greeting = greet(&channel, &self.launch, placement, &self.gateway).await?;
        match purpose {
            Purpose::Continue(session) => session.continued(channel, &greeting),
            Purpose::Furnish(kept) => {
                let files = furnish(&channel, &greeting, &self.launch, placement, self.mirror(), kept.clone()).await?;
                Ok(Session::new(channel, greeting, files))
            }
        }
    }
}

fn closed() -> Error {
    Error::failed("the sandbox has been closed")
}
