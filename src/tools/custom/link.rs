//! Calling Python functions over JSON lines. `python/faraday/_tools.py` is the other end, in the SDK's program or
//! in a process that we start for the tool modules.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Handler, custom_tool};
use crate::config::Settings;
use crate::conversation::ToolSpec;
use crate::error::{Error, Result};
use crate::model::plain_name;
use crate::tools::{Arguments, CallContext, Tool, ToolOutput};

/// What a Python program has: OpenAI function specs, and the names of its handlers.
#[derive(Default, Deserialize)]
pub struct Offer {
    pub specs: Vec<Value>,
    pub handlers: Vec<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "a dict with `name`, `description` and `parameters`")]
struct Function {
    name: String,
    description: Option<String>,
    #[serde(default, alias = "input_schema")]
    parameters: Value,
}

impl Offer {
    pub fn tools(&self, handler: Arc<dyn Handler>, settings: &Settings) -> Result<Vec<Arc<dyn Tool>>> {
        let tool = |(index, spec): (usize, &Value)| {
            let Function { name, description, parameters } =
                Function::deserialize(spec.get("function").unwrap_or(spec))
                    .map_err(|error| Error::usage(format!("tool spec {} is wrong: {error}", index + 1)))?;
            if plain_name(&name) != name {
                let refusal = Error::usage(format!("`{name}` cannot be the name of a tool"));
                return Err(refusal.hint("use up to 64 letters, digits, _ and -"));
            }
            if !self.handlers.contains(&name) {
                let refusal = Error::usage(format!("the tool `{name}` has no handler"));
                return Err(refusal.hint("add that name to EXTRA_TOOL_HANDLERS, or to extra_tool_handlers"));
            }
            let spec = ToolSpec { name, description: description.unwrap_or_default(), parameters };
            custom_tool(spec, handler.clone(), settings)
        };
        self.specs.iter().enumerate().map(tool).collect()
    }
}

#[derive(Deserialize)]
pub struct Answer {
    id: u64,
    text: String,
    is_error: bool,
}

/// Pairs calls with their answers. Whoever reads the other end's lines passes those to [`Link::deliver`].
pub struct Link {
    send: Box<dyn Fn(Value) + Send + Sync>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_id: u64,
    waiting: HashMap<u64, oneshot::Sender<Answer>>,
    has_abandoned: bool,
    has_ended: bool,
}

impl Link {
    pub fn new(send: impl Fn(Value) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { send: Box::new(send), state: Mutex::default() })
    }

    pub fn deliver(&self, answer: Answer) {
        if let Some(caller) = self.state().waiting.remove(&answer.id) {
            let _ = caller.send(answer);
        }
    }

    /// The other end is gone.
    pub(super) fn end(&self) {
        let mut state = self.state();
        state.has_ended = true;
        state.waiting.clear();
    }

    /// Whether the other end is there, with no handler that we have stopped waiting for.
    pub(super) fn is_sound(&self) -> bool {
        let state = self.state();
        !state.has_ended && !state.has_abandoned
    }

    fn expect_answer(&self) -> (Awaited<'_>, oneshot::Receiver<Answer>) {
        let (mut state, (caller, answer)) = (self.state(), oneshot::channel());
        let id = state.last_id + 1;
        state.last_id = id;
        if !state.has_ended {
            state.waiting.insert(id, caller);
        }
        (Awaited { link: self, id }, answer)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Handler for Link {
    async fn handle(&self, name: &str, arguments: Arguments, call: &CallContext<'_>) -> Result<ToolOutput> {
        let (awaited, answer) = self.expect_answer();
        let run = json!({"chat_id": call.chat_id, "mode": call.mode});
        (self.send)(json!({"type": "call", "id": awaited.id, "name": name, "arguments": arguments, "run": run}));
        let lost = |_| Error::failed("The tool's Python process ended during the call. The next call starts it again.");
        let Answer { text, is_error, .. } = answer.await.map_err(lost)?;
        Ok(ToolOutput { is_error, ..text.into() })
    }
}

/// Tells the other end when a call is dropped before its answer.
struct Awaited<'a> {
    link: &'a Link,
    id: u64,
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        let mut state = self.link.state();
        if state.waiting.remove(&self.id).is_some() {
            state.has_abandoned = true;
            drop(state);
            (self.link.send)(json!({"type": "abandon", "id": self.id}));
        }
    }
}
