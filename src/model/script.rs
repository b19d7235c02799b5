//! A model that plays turns from a file: for demonstrations, and for trying a set-up without a key.

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};

use super::history::new_call_id;
use super::{Model, ModelError, Request, cost};
use crate::config::{Duration, Env, Llm, Price, parse_yaml};
use crate::conversation::{Message, Reply, ToolCall, Usage};
use crate::error::{Error, Result};
use crate::event::{EventKind, Reporter};
use crate::util::{count, read_text};

const LARGEST_SCRIPT: u64 = 64 * bytesize::MIB;

/// Holds no state: the conversation says which turn is next, so one script serves concurrent and resumed runs.
pub struct Script {
    file: String,
    turns: Vec<Turn>,
    price: Option<Price>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Turn {
    thought: String,
    say: String,
    python: Option<String>,
    bash: Option<String>,
    calls: Vec<Call>,
    usage: Tokens,
    delay: Option<Duration>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Call {
    name: String,
    /// Text is passed on as it is, so that broken JSON can be played.
    #[serde(default)]
    arguments: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tokens {
    input_tokens: u64,
    output_tokens: u64,
}

impl Script {
    pub fn load(llm: &Llm, env: &Env) -> Result<Self> {
        let unnamed = || Error::usage("the script provider has no file to play").hint("name it in llm.model");
        let path = env.path(llm.model.as_ref().ok_or_else(unnamed)?);
        let file = env.show(&path);
        let turns = parse_yaml(&read_text(&path, LARGEST_SCRIPT)?, &file, |_| {})?;
        Ok(Self { file, turns, price: llm.price })
    }

    fn next_turn(&self, request: Request) -> Result<&Turn> {
        let this_query = request.messages.iter().rev().take_while(|message| !matches!(message, Message::User { .. }));
        let played = this_query.filter(|message| matches!(message, Message::Assistant(_))).count();
        let turn = if request.answer_now { self.turns.last() } else { self.turns.get(played) };
        turn.ok_or_else(|| {
            Error::failed(format!("the script {} ran out after {}", self.file, count(self.turns.len(), "turn")))
                .hint("end it with a turn that has `say` and calls no tool")
        })
    }
}

impl Turn {
    fn calls(&self) -> Vec<ToolCall> {
        let code = [("python_code", &self.python), ("bash_code", &self.bash)];
        let code = code.into_iter().filter_map(|(argument, code)| {
            Some((format!("execute_{argument}"), json!({argument: code.as_ref()?}).to_string()))
        });
        let others = self.calls.iter().map(|call| match &call.arguments {
            Value::String(raw) => (call.name.clone(), raw.clone()),
            Value::Null => (call.name.clone(), "{}".into()),
            arguments => (call.name.clone(), arguments.to_string()),
        });
        code.chain(others).map(|(name, arguments)| ToolCall { id: new_call_id(), name, arguments }).collect()
    }
}

#[async_trait]
impl Model for Script {
    async fn reply(&self, request: Request<'_>, reporter: &Reporter) -> Result<Reply, ModelError> {
        let turn = self.next_turn(request)?;
        if let Some(delay) = turn.delay {
            tokio::time::sleep(delay.0).await;
        }
        let latest_output = request.messages.iter().rev().find_map(|message| match message {
            Message::Tool(result) => Some(result.text.trim_end()),
            _ => None,
        });
        let text = turn.say.replace("{{ output }}", latest_output.unwrap_or_default());
        if !text.is_empty() {
            reporter.emit(EventKind::Delta, &text);
        }
        let Tokens { input_tokens, output_tokens } = turn.usage;
        let mut usage = Usage { requests: 1, input_tokens, output_tokens, ..Usage::default() };
        usage.cost_usd = self.price.map(|price| cost(&price, &usage, 0));
        Ok(Reply { text, reasoning: turn.thought.clone(), calls: turn.calls(), usage, ..Reply::default() })
    }

    fn knows_cost(&self) -> bool {
        self.price.is_some()
    }
}
