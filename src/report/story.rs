//! A run's journal, arranged for reading: turns, their steps, and each call with its result.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Serialize;

use super::Outputs;
use crate::agent::Reading;
use crate::conversation::{Message, ToolCall, ToolResult, Usage};
use crate::error::Result;
use crate::record::listing::State;
use crate::record::{Entry, Metadata, RunFolder, RunResult};
use crate::sandbox::Language;
use crate::tools::code_of;

#[derive(Serialize)]
pub struct Story {
    pub metadata: Metadata,
    /// `None` while the run is unfinished.
    pub result: Option<RunResult>,
    pub state: State,
    pub usage: Usage,
    /// The turns of the chat that came before this run.
    pub earlier: Vec<Turn>,
    pub turn: Turn,
    #[serde(skip)]
    pub outputs: Outputs,
}

#[derive(Default, Serialize)]
pub struct Turn {
    pub question: String,
    pub steps: Vec<Step>,
    pub answer: Option<String>,
}

/// One reply of the model.
#[derive(Serialize)]
pub struct Step {
    /// From 1, in its turn.
    pub number: usize,
    /// What Faraday told the model just before.
    pub notes: Vec<String>,
    pub thoughts: Vec<String>,
    pub remarks: Vec<String>,
    pub calls: Vec<Call>,
    pub is_answer: bool,
}

#[derive(Serialize)]
pub struct Call {
    pub name: String,
    /// `None` for a call that runs no code.
    pub language: Option<Language>,
    /// The code, or else the arguments.
    pub input: String,
    /// `None` while the call is under way.
    pub output: Option<String>,
    pub failed: bool,
    pub was_interrupted: bool,
    /// The outputs that it added or changed.
    pub files: Vec<String>,
    pub seconds: Option<f64>,
}

impl Story {
    pub fn read(folder: &RunFolder) -> Result<Self> {
        let metadata = folder.metadata()?;
        // Before the journal, so that a run which is said to have ended has all its steps.
        let state = State::of(folder, folder.result().map(|result| result.status));
        let result = folder.result().filter(|_| matches!(state, State::Ended(_)));
        let transcript = folder.transcript()?;
        let (copied, own) = transcript.entries.split_at(transcript.entries.len() - transcript.own().len());
        let mut turn = Turn { question: metadata.query.clone(), ..turns(own).pop().unwrap_or_default() };
        turn.answer = result.as_ref().and_then(|result| result.solution.clone()).or(turn.answer);
        let outputs = Outputs::of(folder)?;
        Ok(Self { metadata, result, state, usage: transcript.usage(), earlier: turns(copied), turn, outputs })
    }

    /// The step that last wrote each output, since that is the version which the folder holds.
    pub fn authors(&self) -> HashMap<&str, usize> {
        let calls = self.turn.steps.iter().flat_map(|step| step.calls.iter().map(|call| (call, step.number)));
        calls.flat_map(|(call, number)| call.files.iter().map(move |file| (file.as_str(), number))).collect()
    }
}

fn turns(entries: &[Entry]) -> Vec<Turn> {
    let (mut turns, mut turn, mut notes) = (Vec::new(), None::<Turn>, Vec::new());
    for (index, Entry { message, timestamp, copied }) in entries.iter().enumerate() {
        match message {
            Message::User { text } => turns.extend(turn.replace(Turn { question: text.clone(), ..Turn::default() })),
            Message::Note { text } => notes.push(text.clone()),
            Message::Tool(_) => {}
            Message::Assistant(reply) => {
                let Reading { thoughts, remarks, answer } = Reading::of(reply);
                // Copied entries carry the time of their copying.
                let mut results = results_in(&entries[index + 1..], (!copied).then_some(*timestamp));
                let calls = reply.calls.iter().map(|call| Call::new(call, results.remove(call.id.as_str()))).collect();
                let turn = turn.get_or_insert_default();
                let (number, notes) = (turn.steps.len() + 1, std::mem::take(&mut notes));
                turn.steps.push(Step { number, notes, thoughts, remarks, calls, is_answer: answer.is_some() });
                turn.answer = answer;
            }
        }
    }
    turns.extend(turn);
    turns
}

/// The results at the start of `entries` by their calls' ids, each with the seconds that it took.
fn results_in(entries: &[Entry], mut since: Option<Timestamp>) -> HashMap<&str, (&ToolResult, Option<f64>)> {
    let results = entries.iter().map_while(|entry| {
        let Message::Tool(result) = &entry.message else { return None };
        let started = since.as_mut().map(|since| std::mem::replace(since, entry.timestamp));
        let seconds = started.map(|started| entry.timestamp.duration_since(started).as_secs_f64());
        Some((result.call_id.as_str(), (result, seconds)))
    });
    results.collect()
}

impl Call {
    fn new(call: &ToolCall, outcome: Option<(&ToolResult, Option<f64>)>) -> Self {
        let (language, code) = code_of(call).unzip();
        let (result, seconds) = outcome.unzip();
        let was_interrupted = result == Some(&ToolResult::interrupted(call));
        Self {
            name: call.name.clone(),
            language,
            input: code.unwrap_or_else(|| call.arguments.clone()),
            output: result.map(|result| result.text.clone()),
            failed: result.is_some_and(|result| result.is_error),
            was_interrupted,
            files: result.map(|result| result.files.clone()).unwrap_or_default(),
            seconds: seconds.flatten().filter(|_| !was_interrupted),
        }
    }
}
