//! `batch_summary.json`: a row for each run, and totals for each model.

use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::plan::Planned;
use super::spreadsheet;
use super::statistics::{Comparison, ModelTotals, totals};
use crate::config::{Batch, Location};
use crate::conversation::Usage;
use crate::error::{Error, ErrorKind, Result};
use crate::record::{BATCH_SUMMARY, FORMAT, RunResult, Status};
use crate::util::{head_and_tail, write_atomically, write_json};
use crate::workspace::Tree;

const RESULTS: &str = "results.csv";
/// Of a prompt, an answer or an error in a row. The run's own folder has the whole.
const LONGEST_TEXT: usize = 8_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    #[default]
    Pending,
    Running,
    /// Not started, since the batch stopped at a failure.
    Skipped,
    Ok,
    Limit,
    Error,
    Interrupted,
}

impl RunState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Skipped => "skipped",
            Self::Ok => "ok",
            Self::Limit => "limit",
            Self::Error => "error",
            Self::Interrupted => "interrupted",
        }
    }

    pub fn is_answered(self) -> bool {
        matches!(self, Self::Ok | Self::Limit)
    }

    /// Whether the run has come to an end of its own.
    pub fn has_ended(self) -> bool {
        self.is_answered() || self == Self::Error
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Row {
    pub run_name: String,
    pub id: String,
    pub query: String,
    pub model: String,
    pub repeat: usize,
    pub status: RunState,
    /// `None` without a verifier, and for a run that failed before it could be judged.
    pub passed: Option<bool>,
    pub score: Option<f64>,
    pub solution: Option<String>,
    /// The last line that the verifier printed.
    pub verifier_output: Option<String>,
    /// Of all its attempts.
    #[serde(flatten)]
    pub usage: Usage,
    pub duration_seconds: Option<f64>,
    pub exit_code: Option<u8>,
    pub attempts: u32,
    pub max_retries: u32,
    pub retried: bool,
    pub last_error: Option<String>,
    pub retryable_failure: bool,
    pub chat_id: Option<String>,
    pub query_id: Option<String>,
    pub run_dir: Option<String>,
    pub run_artifacts_dir: Option<String>,
    pub agent_outputs_dir: Option<String>,
    /// With `keep_copy`.
    pub workspace_copy: Option<String>,
}

impl Row {
    pub(super) fn pending(run: &Planned, model: &str) -> Self {
        Self {
            run_name: run.run_name.clone(),
            id: run.item.id.as_deref().unwrap_or_default().into(),
            query: cut(&run.item.prompt),
            model: model.into(),
            repeat: run.repeat,
            ..Self::default()
        }
    }

    /// Takes in the result of one more attempt.
    pub fn record(&mut self, result: &RunResult) {
        let (status, exit_code) = match result.status {
            Status::Ok => (RunState::Ok, 0),
            Status::Error => (RunState::Error, 1),
            Status::Limit => (RunState::Limit, 3),
            Status::Interrupted => (RunState::Interrupted, 130),
        };
        let known = |id: &String| (!id.is_empty()).then(|| id.clone());
        (self.status, self.exit_code) = (status, Some(exit_code));
        self.passed = result.verdict.as_ref().map(|verdict| verdict.passed);
        self.score = result.verdict.as_ref().and_then(|verdict| verdict.score);
        self.verifier_output =
            result.verdict.as_ref().and_then(|verdict| verdict.output.trim().lines().last().map(cut));
        self.solution = result.solution.as_deref().map(cut);
        self.usage += result.usage;
        self.duration_seconds = Some(self.duration_seconds.unwrap_or(0.0) + result.duration_seconds);
        self.attempts += 1;
        self.retried = self.attempts > 1;
        self.last_error = result.error.as_deref().map(cut);
        self.retryable_failure = status == RunState::Error && result.error_kind == Some(ErrorKind::Transient);
        (self.chat_id, self.query_id) = (known(&result.chat_id), known(&result.query_id));
    }

    /// Says where the run's folder is.
    pub fn place_at(&mut self, folder: &Location) {
        let folder = folder.to_string().trim_end_matches('/').to_owned();
        self.run_artifacts_dir = Some(format!("{folder}/run_artifacts"));
        self.agent_outputs_dir = Some(format!("{folder}/agent_outputs"));
        self.run_dir = Some(folder);
    }
}

fn cut(text: &str) -> String {
    head_and_tail(text, LONGEST_TEXT).into_owned()
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub format: u32,
    pub batch_id: String,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    pub duration_seconds: f64,
    pub prompt_count: usize,
    /// Those with an answer, right or wrong.
    pub completed_runs: usize,
    pub failed_runs: usize,
    pub skipped_runs: usize,
    pub pending_runs: usize,
    pub continue_on_error: bool,
    pub max_concurrency: usize,
    pub max_retries: u32,
    pub retry_base_delay_seconds: f64,
    pub retry_max_delay_seconds: f64,
    pub retry_jitter_seconds: f64,
    pub models: Vec<ModelTotals>,
    pub comparison: Option<Comparison>,
    pub runs: Vec<Row>,
}

impl Summary {
    pub fn new(batch_id: String, started_at: Timestamp, batch: &Batch, max_concurrency: usize, runs: Vec<Row>) -> Self {
        let mut summary = Self {
            format: FORMAT,
            batch_id,
            started_at,
            continue_on_error: batch.continue_on_error,
            max_concurrency,
            max_retries: batch.max_retries,
            retry_base_delay_seconds: batch.retry_base_delay_seconds,
            retry_max_delay_seconds: batch.retry_max_delay_seconds,
            retry_jitter_seconds: batch.retry_jitter_seconds,
            runs,
            ..Self::default()
        };
        summary.tally(false);
        summary
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let absent = || Error::usage(format!("{} has no {BATCH_SUMMARY}", folder.display()));
        Tree::open(folder)?.read_json(BATCH_SUMMARY)?.ok_or_else(absent)
    }

    /// Brings the counts and totals up to date with the rows.
    pub fn tally(&mut self, is_finished: bool) {
        self.runs.iter_mut().for_each(|row| row.max_retries = self.max_retries);
        let number = |holds: fn(RunState) -> bool| self.runs.iter().filter(|row| holds(row.status)).count();
        self.completed_runs = number(RunState::is_answered);
        self.failed_runs = number(|status| status == RunState::Error);
        self.skipped_runs = number(|status| status == RunState::Skipped);
        self.pending_runs = self.runs.len() - self.completed_runs - self.failed_runs - self.skipped_runs;
        self.prompt_count = self.runs.chunk_by(|a, b| a.id == b.id).count();
        self.models = totals(&self.runs);
        self.comparison = Comparison::of(&self.models, &self.runs);
        let now = Timestamp::now();
        self.finished_at = is_finished.then_some(now);
        self.duration_seconds = now.duration_since(self.started_at).as_millis() as f64 / 1000.0;
    }

    /// Writes `batch_summary.json` and `results.csv`.
    pub fn write(&self, folder: &Path) -> Result<()> {
        write_atomically(&folder.join(RESULTS), &spreadsheet::results(&self.runs)?)?;
        write_json(&folder.join(BATCH_SUMMARY), self)
    }
}
