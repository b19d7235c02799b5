//! `faraday bridge`: one conversation, driven by the Python SDK over JSON lines.
//!
//! The bridge says `hello`, gets its [`Opening`], and says `ready` or `refused`. A bridge that moves into a container
//! says `hello` again from there. Then each `ask` gets its `event`s and a `done`, in the order of asking. In between,
//! `call`s go out to the program's own tools and `answer`s come back.

mod conversation;
mod opening;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::conversation::Conversation;
use self::opening::Opening;
use super::container::{self, Handover, Input};
use super::output::{print_error, print_json};
use super::{Exit, Invocation, signals};
use crate::error::{Context, Error, Result};
use crate::event::{EventKind, Sink};
use crate::record::{EventLog, Identity};
use crate::run::Query;
use crate::tools::custom::{Answer, Link};

#[derive(clap::Args)]
pub struct Args {
    /// Only judge the opening
    #[arg(long)]
    check: bool,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Order {
    Ask(Ask),
    Cancel { turn: u64 },
    Answer(Answer),
    Close,
}

#[derive(Deserialize)]
struct Ask {
    turn: u64,
    prompt: String,
    files: Vec<PathBuf>,
    query_id: Option<String>,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit> {
    let parent = std::os::unix::process::parent_id();
    let link = Link::new(|message| print_json(&message));
    print_json(&json!({"type": "hello"}));
    let line = std::io::stdin().lines().next().unwrap_or(Ok(String::new())).context("cannot read from the SDK")?;
    let mut conversation = match Opening::parse(&line).and_then(|opening| opening.check(&link, &invocation.env)) {
        Ok(conversation) => conversation,
        Err(error) => {
            print_json(&json!({"type": "refused", "reason": error.with_remedy()}));
            return Ok(Exit::Usage);
        }
    };
    let mut obstacle = None;
    if !args.check && conversation.server.is_none() {
        let handover =
            Handover { input: Input::Inherited, writes: Vec::new(), has_tools: !conversation.tools.is_empty() };
        match container::hand_over(&mut conversation.settings, handover).await {
            Ok(Some(exit)) => return Ok(exit),
            outcome => obstacle = outcome.err(),
        }
    }
    let Identity { chat_id, query_id, .. } = &conversation.first;
    let model = conversation.settings.config.llm.model_name();
    print_json(&json!({"type": "ready", "chat_id": chat_id, "query_id": query_id, "model": model}));
    if args.check {
        return Ok(Exit::Success);
    }

    let closing = signals::cancel_on_signal()?;
    tokio::spawn(close_when_orphaned(parent, closing.clone()));
    let mut turns = listen(link, closing.clone());
    while let Some((ask, cancel)) = next_turn(&mut turns, &closing).await {
        take_turn(&mut conversation, ask, obstacle.clone(), &cancel).await;
    }
    conversation.close().await;
    Ok(Exit::Success)
}

type Turns = mpsc::UnboundedReceiver<(Ask, CancellationToken)>;

/// Turns that were asked for before the closing still get their `done`.
async fn next_turn(turns: &mut Turns, closing: &CancellationToken) -> Option<(Ask, CancellationToken)> {
    tokio::select! {
        biased;
        turn = turns.recv() => turn,
        () = closing.cancelled() => None,
    }
}

async fn take_turn(conversation: &mut Conversation, ask: Ask, obstacle: Option<Error>, cancel: &CancellationToken) {
    let Ask { turn, prompt, files, query_id } = ask;
    let sink: Sink = Arc::new(move |event| print_json(&json!({"type": "event", "turn": turn, "event": event})));
    let identity = Identity::new(Some(conversation.first.chat_id.clone()), query_id);
    let events = EventLog::new(identity, conversation.settings.secrets(), sink.clone());
    let outcome = match obstacle {
        Some(error) => Err(error),
        None => conversation.ask(Query { prompt, files, ..Query::default() }, &events, sink, cancel).await,
    };
    let finished = outcome.inspect_err(|error| events.emit(EventKind::Error, error.with_remedy())).ok();
    let (location, result) = finished.map(|finished| (finished.location, finished.result)).unzip();
    print_json(&json!({"type": "done", "turn": turn, "location": location, "result": result}));
}

/// Obeys the SDK on a thread of its own, since answers and cancellations arrive while a turn is under way.
fn listen(link: Arc<Link>, closing: CancellationToken) -> Turns {
    let (queue, turns) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let _close_at_the_end = closing.clone().drop_guard();
        let mut cancels = HashMap::new();
        for line in std::io::stdin().lines().map_while(Result::ok) {
            match serde_json::from_str(&line).context("the SDK and the binary do not match") {
                Ok(Order::Ask(ask)) => {
                    let cancel = cancels.entry(ask.turn).or_insert(closing.child_token()).clone();
                    let _ = queue.send((ask, cancel));
                }
                Ok(Order::Cancel { turn }) => cancels.remove(&turn).iter().for_each(CancellationToken::cancel),
                Ok(Order::Answer(answer)) => link.deliver(answer),
                Ok(Order::Close) => return,
                Err(error) => return print_error(&error),
            }
        }
    });
    turns
}

/// The end of stdin is not enough: a child that Python forked holds the pipe open after Python has died.
async fn close_when_orphaned(parent: u32, closing: CancellationToken) {
    while std::os::unix::process::parent_id() == parent {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    closing.cancel();
}
