//! Many streams of messages over the one connection to a guest.
//!
//! Each stream has a window of its own, so a download never holds up a call. The guest is not trusted: if it breaks a
//! rule or falls silent, the channel closes.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::codec::{FramedRead, FramedWrite};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::frame::{self, Codec, Frame, Kind, LARGEST_PAYLOAD};
use super::{Placement, Streams, guest};
use crate::error::{Error, Result};

/// The size in which tunnels are sent.
pub const CHUNK: usize = 128 << 10;
/// How far we may be ahead of a stream's reader. Each message counts for its length and `MESSAGE_COST`.
const WINDOW: usize = 2 << 20;
/// How far the guest may be. It has to cover a round trip to a cluster, and what we are sent seldom waits in memory.
const GUEST_WINDOW: usize = 4 << 20;
const MESSAGE_COST: usize = 64;
const MOST_STREAMS: usize = 512;
const MOST_QUEUED_FRAMES: usize = 1 << 16;
const HEARTBEAT: Duration = Duration::from_secs(2);
/// How many beats may go unanswered where reconnecting costs nothing, and where it would cost the sandbox.
const SHORT_SILENCE: u32 = 7;
const LONG_SILENCE: u32 = 60;
const LEAST_PATIENCE: Duration = Duration::from_secs(15);
/// After a message that does not shrink, this many are sent as they are.
const INCOMPRESSIBLE_RUN: u32 = 32;

/// Dropping it closes the connection.
pub struct Channel {
    link: Arc<Link>,
    next_stream: AtomicU32,
    _closer: DropGuard,
}

struct Link {
    outgoing: mpsc::Sender<Frame>,
    slots: Mutex<HashMap<u32, Slot>>,
    closed: CancellationToken,
    beats_left: AtomicU32,
    /// How long a request may make no progress, as on a mount that hangs, while the guest still answers beats.
    patience: Duration,
    compresses: bool,
}

/// The reading task's side of a stream.
struct Slot {
    inbox: mpsc::UnboundedSender<Result<Option<Bytes>>>,
    credit: Arc<Semaphore>,
    unread: usize,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.credit.close();
    }
}

/// However the connection's task ends, this wakes all who wait on a stream.
struct Service(Arc<Link>);

impl Drop for Service {
    fn drop(&mut self) {
        self.0.closed.cancel();
        self.0.slots().clear();
    }
}

impl Channel {
    /// Sends the guest its source, and then serves the connection in the background.
    pub fn open(
        streams: Streams,
        placement: &Placement,
        patience: Duration,
        on_tunnel: impl Fn(Stream) + Send + 'static,
    ) -> Self {
        let (outgoing, queued) = mpsc::channel(MOST_QUEUED_FRAMES);
        let closed = CancellationToken::new();
        let link = Arc::new(Link {
            outgoing,
            slots: Mutex::default(),
            closed: closed.clone(),
            beats_left: LONG_SILENCE.into(),
            patience: patience.max(LEAST_PATIENCE),
            compresses: placement.is_remote,
        });
        let silence = if placement.outlives_connection { SHORT_SILENCE } else { LONG_SILENCE };
        let service = Service(link.clone());
        tokio::spawn(async move {
            let served = &service.0;
            tokio::select! {
                biased;
                () = served.closed.cancelled() => {}
                _ = served.read(streams.from_guest, silence, on_tunnel) => {}
                _ = write(streams.to_guest, queued) => {}
                () = served.beat() => {}
            }
        });
        Self { link, next_stream: 1.into(), _closer: closed.drop_guard() }
    }

    /// Asks the guest for something. The first field names the request.
    pub fn request(&self, fields: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Stream {
        let stream = self.link.stream(self.next_stream.fetch_add(2, Relaxed));
        self.link.queue(Kind::Open, stream.sender.number, frame::pack(fields));
        stream
    }

    pub fn close(&self) {
        self.link.closed.cancel();
    }

    /// Cancelled when the connection has ended.
    pub fn closed(&self) -> &CancellationToken {
        &self.link.closed
    }
}

async fn write(mut to_guest: impl AsyncWrite + Unpin, mut queued: mpsc::Receiver<Frame>) -> io::Result<()> {
    to_guest.write_all(guest::source()).await?;
    let frames = futures::stream::poll_fn(|context| queued.poll_recv(context));
    frames.map(Ok).forward(FramedWrite::new(to_guest, Codec)).await
}

impl Link {
    fn slots(&self) -> MutexGuard<'_, HashMap<u32, Slot>> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn queue(&self, kind: Kind, stream: u32, payload: Bytes) {
        // After a detach, the writer may still be running, and a reset would interrupt the call in flight.
        if !self.closed.is_cancelled() && self.outgoing.try_send(Frame { kind, stream, payload }).is_err() {
            self.closed.cancel();
        }
    }

    fn stream(self: &Arc<Self>, number: u32) -> Stream {
        let (inbox, messages) = mpsc::unbounded_channel();
        let credit = Arc::new(Semaphore::new(WINDOW));
        let slot = Slot { inbox, credit: credit.clone(), unread: 0 };
        let mut slots = self.slots();
        if !self.closed.is_cancelled() {
            slots.insert(number, slot);
        }
        Stream {
            sender: Sender { link: self.clone(), number, credit, incompressible: 0 },
            receiver: Receiver { link: self.clone(), number, messages, consumed: 0 },
        }
    }

    async fn beat(&self) {
        // Beats are counted, not timed, so that a Faraday that was suspended does not blame the guest.
        while self.beats_left.fetch_sub(1, Relaxed) > 0 {
            tokio::time::sleep(HEARTBEAT).await;
            self.queue(Kind::Ping, 0, Bytes::new());
        }
    }

    async fn read(
        self: &Arc<Self>,
        from_guest: impl AsyncRead + Unpin,
        silence: u32,
        on_tunnel: impl Fn(Stream),
    ) -> io::Result<()> {
        let mut frames = FramedRead::with_capacity(from_guest, Codec, CHUNK / 2);
        while let Some(frame) = frames.next().await.transpose()? {
            self.beats_left.store(silence, Relaxed);
            match frame.kind {
                Kind::Open if frame.stream % 2 == 1 || self.slots().len() >= MOST_STREAMS => break,
                Kind::Open => on_tunnel(self.stream(frame.stream)),
                _ => self.deliver(frame)?,
            }
        }
        Ok(())
    }

    fn deliver(&self, Frame { kind, stream, mut payload }: Frame) -> io::Result<()> {
        if kind == Kind::Deflated {
            payload = frame::inflate(&payload)?;
        }
        let mut slots = self.slots();
        let Some(slot) = slots.get_mut(&stream) else { return Ok(()) };
        if kind == Kind::Credit {
            let granted = payload.try_get_u32()? as usize;
            slot.credit.add_permits(granted.min(WINDOW.saturating_sub(slot.credit.available_permits())));
            return Ok(());
        }
        slot.unread += payload.len() + MESSAGE_COST;
        if slot.unread > GUEST_WINDOW + LARGEST_PAYLOAD {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let _ = slot.inbox.send(match kind {
            Kind::End => Ok(None),
            Kind::Reset => Err(Error::failed(String::from_utf8_lossy(&payload))),
            _ => Ok(Some(payload)),
        });
        if kind == Kind::Reset {
            slots.remove(&stream);
        }
        Ok(())
    }
}

/// Dropping it tells the guest to stop.
pub struct Stream {
    pub sender: Sender,
    pub receiver: Receiver,
}

pub struct Sender {
    link: Arc<Link>,
    number: u32,
    credit: Arc<Semaphore>,
    incompressible: u32,
}

pub struct Receiver {
    link: Arc<Link>,
    number: u32,
    messages: mpsc::UnboundedReceiver<Result<Option<Bytes>>>,
    consumed: usize,
}

/// Fails if `step` takes longer than `patience`, which is counted in beats for the reason that silence is.
async fn unless_stalled<T>(patience: Duration, step: impl Future<Output = Result<T>>) -> Result<T> {
    let mut step = std::pin::pin!(step);
    for _ in 0..patience.as_secs().div_ceil(HEARTBEAT.as_secs()) {
        if let Ok(done) = tokio::time::timeout(HEARTBEAT, &mut step).await {
            return done;
        }
    }
    Err(Error::transient(format!("the sandbox made no progress for {} s", patience.as_secs()))
        .hint("check that no mount in the workspace hangs, or raise execution.limits.timeout"))
}

pub fn disconnected() -> Error {
    Error::transient("the connection to the sandbox was lost")
}

pub fn garbled() -> Error {
    Error::failed("the sandbox's reply makes no sense")
}

impl Sender {
    /// Sends a part of a request, which the guest is to take without delay.
    pub async fn feed(&mut self, message: Bytes) -> Result<()> {
        unless_stalled(self.link.patience, self.send(message)).await
    }

    /// Waits for room, for as long as the connection lasts.
    pub async fn send(&mut self, message: Bytes) -> Result<()> {
        let cost = (message.len() + MESSAGE_COST).min(WINDOW / 2);
        self.credit.acquire_many(cost as u32).await.map_err(|_| disconnected())?.forget();
        match self.deflate(&message) {
            Some(deflated) => self.link.queue(Kind::Deflated, self.number, deflated.into()),
            None => self.link.queue(Kind::Data, self.number, message),
        }
        Ok(())
    }

    fn deflate(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        if !self.link.compresses || message.len() < 1024 {
            return None;
        }
        if self.incompressible > 0 {
            self.incompressible -= 1;
            return None;
        }
        let deflated = frame::deflate(message).ok().filter(|deflated| deflated.len() < message.len() / 5 * 4);
        self.incompressible = if deflated.is_some() { 0 } else { INCOMPRESSIBLE_RUN };
        deflated
    }

    pub fn end(&self) {
        self.link.queue(Kind::End, self.number, Bytes::new());
    }
}

impl Receiver {
    /// The next message, or `None` after the last. A stream that is cut short, or stalls, is an error.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        unless_stalled(self.link.patience, self.wait()).await
    }

    /// As `next`, for as long as the connection lasts.
    pub async fn wait(&mut self) -> Result<Option<Bytes>> {
        let message = self.messages.recv().await.ok_or_else(disconnected)??;
        self.consumed += message.as_ref().map_or(0, Bytes::len) + MESSAGE_COST;
        if self.consumed >= WINDOW / 4 {
            let consumed = std::mem::take(&mut self.consumed);
            if let Some(slot) = self.link.slots().get_mut(&self.number) {
                slot.unread = slot.unread.saturating_sub(consumed);
            }
            self.link.queue(Kind::Credit, self.number, (consumed as u32).to_be_bytes().to_vec().into());
        }
        Ok(message)
    }

    /// The next message, which has to come.
    pub async fn expect(&mut self) -> Result<Bytes> {
        self.next().await?.ok_or_else(garbled)
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        if self.link.slots().remove(&self.number).is_some() {
            self.link.queue(Kind::Reset, self.number, Bytes::new());
        }
    }
}
