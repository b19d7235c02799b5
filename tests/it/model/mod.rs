//! The providers, through `connect` and real HTTP. Only `needs_shared` plays real replies; the rest are synthetic.

mod endpoints;
mod faults;
mod needs_shared;
mod replies;
mod requests;
mod script;

use std::sync::{Arc, Mutex};

use faraday::config::Env;
use faraday::conversation::{Message, Reply, ToolCall, ToolResult, ToolSpec};
use faraday::error::Error;
use faraday::event::{EventKind, Reporter};
use faraday::model::{Model, ModelError, Request, connect};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::support::model::{FakeModel, KEY, Turn};

/// One for each wire format.
const PROVIDERS: [&str; 3] = ["openai", "openai-compatible", "anthropic"];

struct Client {
    model: Arc<dyn Model>,
    runtime: Runtime,
    events: Arc<Mutex<Vec<(EventKind, String)>>>,
}

impl Client {
    fn new(server: &FakeModel, provider: &str) -> Self {
        Self::with(server, provider, json!({}))
    }

    fn with(server: &FakeModel, provider: &str, patch: Value) -> Self {
        let mut llm = server.llm(provider);
        json_patch::merge(&mut llm, &patch);
        Self::connect(llm, &[("FAKE_MODEL_KEY", KEY)]).unwrap()
    }

    fn connect(llm: Value, variables: &[(&str, &str)]) -> Result<Self, Error> {
        let env = Env::new("/".into(), variables.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        let model = connect(&serde_json::from_value(llm).unwrap(), &env)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Ok(Self { model, runtime, events: Arc::default() })
    }

    fn ask(&self) -> Result<Reply, ModelError> {
        self.send(&[user("Hello")], false)
    }

    fn send(&self, messages: &[Message], answer_now: bool) -> Result<Reply, ModelError> {
        let tools =
            [ToolSpec { name: "add".into(), description: "Adds.".into(), parameters: json!({"type": "object"}) }];
        let request = Request { system: "Be exact.", messages, tools: &tools, answer_now, cache_key: "chat" };
        let events = self.events.clone();
        let reporter = Reporter::new(move |kind, text| events.lock().unwrap().push((kind, text)));
        self.runtime.block_on(self.model.reply(request, &reporter))
    }

    #[track_caller]
    fn error(&self) -> Error {
        match self.ask() {
            Err(ModelError::Other(error)) => error,
            other => panic!("expected an error, not {other:?}"),
        }
    }

    fn heard(&self, wanted: EventKind) -> Vec<String> {
        self.events.lock().unwrap().iter().filter(|(kind, _)| *kind == wanted).map(|(_, text)| text.clone()).collect()
    }
}

/// What comes of one reply, with no retry.
fn outcome(provider: &str, turn: Turn) -> Result<Reply, ModelError> {
    Client::with(&FakeModel::playing([turn]), provider, json!({"max_retries": 0})).ask()
}

fn user(text: &str) -> Message {
    Message::User { text: text.into() }
}

fn calling(calls: &[(&str, &str, &str)]) -> Message {
    let calls = calls.iter().map(|&(id, name, arguments)| ToolCall {
        id: id.into(),
        name: name.into(),
        arguments: arguments.into(),
    });
    Message::Assistant(Reply { calls: calls.collect(), ..Reply::default() })
}

fn result(id: &str, text: &str) -> Message {
    Message::Tool(ToolResult { call_id: id.into(), text: text.into(), ..ToolResult::default() })
}

/// The conversation after `reply`, with a result for each of its calls.
fn after(reply: &Reply) -> Vec<Message> {
    let results = reply.calls.iter().map(|call| result(&call.id, "done"));
    [user("Hello"), Message::Assistant(reply.clone())].into_iter().chain(results).collect()
}

fn calls(reply: &Reply) -> Vec<(&str, &str)> {
    reply.calls.iter().map(|call| (call.name.as_str(), call.arguments.as_str())).collect()
}
