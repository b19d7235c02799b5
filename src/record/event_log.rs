//! Numbers a run's events, stores them and passes them on.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;

use super::folder::{EVENTS, RunFolder};
use super::lines::LineWriter;
use crate::config::Secrets;
use crate::error::Result;
use crate::event::{Event, EventKind, Reporter, Sink};
use crate::util::new_id;

/// Which run an event belongs to.
#[derive(Debug, Clone, Default)]
pub struct Identity {
    pub chat_id: String,
    pub query_id: String,
    pub run_name: Option<String>,
}

impl Identity {
    /// Makes up the ids that are not given.
    pub fn new(chat_id: Option<String>, query_id: Option<String>) -> Self {
        let given = |id: Option<String>, kind| id.filter(|id| !id.is_empty()).unwrap_or_else(|| new_id(kind));
        Self { chat_id: given(chat_id, "chat"), query_id: given(query_id, "query"), run_name: None }
    }
}

pub struct EventLog {
    identity: Identity,
    secrets: Secrets,
    sink: Sink,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    writer: Option<LineWriter>,
    /// Events from before there was a folder to keep them in.
    waiting: Vec<Event>,
    last_seq: u64,
    stored: u64,
    /// The solution is stored and stays last. What follows, such as a failed upload, is only passed on.
    is_answered: bool,
}

impl EventLog {
    pub fn new(identity: Identity, secrets: Secrets, sink: Sink) -> Arc<Self> {
        Arc::new(Self { identity, secrets, sink, state: Mutex::default() })
    }

    pub fn reporter(self: &Arc<Self>) -> Reporter {
        let log = self.clone();
        Reporter::new(move |kind, content| log.emit(kind, content))
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// From now on events are stored in `folder`, after those that it has.
    pub fn store_in(&self, folder: &RunFolder) -> Result<()> {
        let (mut writer, earlier) = (LineWriter::open(&folder.artifact(EVENTS))?, folder.events()?);
        let mut state = self.state();
        let waiting = std::mem::take(&mut state.waiting);
        // A resumed run's early events were numbered before its stored ones were known.
        let waiting = if earlier.is_empty() { waiting } else { Vec::new() };
        waiting.iter().try_for_each(|event| writer.append(event))?;
        state.last_seq = state.last_seq.max(earlier.last().map_or(0, |event| event.seq));
        state.stored = (earlier.len() + waiting.len()) as u64;
        state.is_answered = earlier.last().is_some_and(|event| event.kind == EventKind::Solution);
        state.writer = Some(writer);
        Ok(())
    }

    pub fn emit(&self, kind: EventKind, content: String) {
        // The lock is held through the sink, so that listeners get events in order.
        let mut state = self.state();
        (self.sink)(&self.record(&mut state, kind, content));
    }

    /// Stores the run's last event now. The returned function announces it, once the record is complete.
    pub fn hold(&self, kind: EventKind, content: String) -> impl FnOnce() + Send + use<> {
        let (event, sink) = (self.record(&mut self.state(), kind, content), self.sink.clone());
        move || sink(&event)
    }

    pub fn stored(&self) -> u64 {
        self.state().stored
    }

    fn record(&self, state: &mut State, kind: EventKind, mut content: String) -> Event {
        self.secrets.scrub(&mut content);
        state.last_seq += 1;
        let Identity { chat_id, query_id, run_name } = self.identity.clone();
        let event =
            Event { kind, content, seq: state.last_seq, timestamp: Timestamp::now(), chat_id, query_id, run_name };
        // A run may fail after all, in writing its result or in a resumed verifier. It will then answer again.
        if event.kind == EventKind::Error && std::mem::take(&mut state.is_answered) {
            state.stored -= u64::from(state.writer.as_mut().is_some_and(|writer| writer.remove_last().is_ok()));
        }
        match &mut state.writer {
            _ if event.kind == EventKind::Delta || state.is_answered => {}
            // A disk that refuses this refuses the journal too, and that ends the run.
            Some(writer) => {
                let is_stored = writer.append(&event).is_ok();
                state.stored += u64::from(is_stored);
                state.is_answered = is_stored && event.kind == EventKind::Solution;
            }
            None => state.waiting.push(event.clone()),
        }
        event
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
