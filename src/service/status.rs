//! What a Query or a Batch says of itself: a summary and pointers, never logs.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind};
use crate::record::Status;
use crate::run::Finished;
use crate::util::head_and_tail;

const LONGEST_ANSWER: usize = 16_000;
/// An Event's note may have 1,024 bytes.
const LONGEST_MESSAGE: usize = 950;

/// The letters of [`BatchStatus::runs`].
pub const RUNNING: char = 'R';
pub const SUCCEEDED: char = 'S';
pub const PASSED: char = 'P';
pub const FAILED: char = 'F';
pub const CANCELLED: char = 'C';

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl Phase {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Reason {
    #[default]
    Queued,
    Started,
    Answered,
    BudgetSpent,
    Refused,
    QueueFull,
    SetupFailed,
    RunFailed,
    Stopping,
    Cancelled,
}

impl Reason {
    fn phase(self) -> Phase {
        match self {
            Self::Queued => Phase::Pending,
            Self::Started | Self::Stopping => Phase::Running,
            Self::Answered | Self::BudgetSpent => Phase::Succeeded,
            Self::Refused | Self::QueueFull | Self::SetupFailed | Self::RunFailed => Phase::Failed,
            Self::Cancelled => Phase::Cancelled,
        }
    }

    pub fn of(error: &Error) -> Self {
        match error.kind {
            ErrorKind::Usage => Self::Refused,
            ErrorKind::Setup => Self::SetupFailed,
            ErrorKind::Transient | ErrorKind::Failed => Self::RunFailed,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// Succeeded, Failed and Cancelled are final.
    pub phase: Phase,
    /// Why it is in this phase.
    pub reason: Reason,
    /// What it waits for, or what went wrong and the remedy.
    pub message: String,
    /// When it left the queue.
    pub started_at: Option<Time>,
    /// When it reached a final phase.
    pub finished_at: Option<Time>,
    /// `Finished` and `Succeeded`, for `kubectl wait`.
    pub conditions: Vec<Condition>,
}

impl Progress {
    /// Times change only with what they date, so that repeating a call changes nothing.
    pub fn advance(&mut self, reason: Reason, message: &str) {
        let (phase, now) = (reason.phase(), Time(Timestamp::now()));
        (self.phase, self.reason, self.message) = (phase, reason, head_and_tail(message, LONGEST_MESSAGE).into());
        self.started_at = self.started_at.take().or_else(|| (phase == Phase::Running).then(|| now.clone()));
        self.finished_at = self.finished_at.take().or_else(|| phase.is_final().then(|| now.clone()));
        let (finished, succeeded) = match phase {
            Phase::Pending | Phase::Running => ("False", "Unknown"),
            Phase::Succeeded => ("True", "True"),
            Phase::Failed | Phase::Cancelled => ("True", "False"),
        };
        let conditions = [("Finished", finished), ("Succeeded", succeeded)].map(|(name, status)| {
            let unchanged = self.conditions.iter().find(|old| old.type_ == name && old.status == status);
            Condition {
                type_: name.into(),
                status: status.into(),
                reason: format!("{reason:?}"),
                message: self.message.clone(),
                last_transition_time: unchanged.map_or(&now, |old| &old.last_transition_time).clone(),
                // A spec cannot change.
                observed_generation: Some(1),
            }
        });
        self.conditions = conditions.into();
    }

    /// The error that this tells of, for work that has left no run folder.
    pub fn to_error(&self) -> Error {
        let kind = if self.reason == Reason::Refused { ErrorKind::Usage } else { ErrorKind::Failed };
        match self.message.rsplit_once("\nhint: ") {
            Some((message, hint)) => Error::new(kind, message).hint(hint),
            None => Error::new(kind, &self.message),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueryStatus {
    #[serde(flatten)]
    pub progress: Progress,
    /// Of a long answer, the start and the end. The run folder has the whole.
    pub answer: Option<String>,
    /// Give this as `chatId` to ask a follow-up.
    pub chat_id: Option<String>,
    /// Of two queries that were created in the same second, the one with the lower number came first.
    pub arrival: Option<i64>,
    /// The run folder, on the service's claim or in the object store.
    pub location: Option<String>,
    /// Requests to the model.
    pub steps: Option<i64>,
    /// Input and output tokens together.
    pub tokens: Option<i64>,
    /// Absent if the model's price is unknown.
    pub cost_usd: Option<f64>,
    /// What `verify` made of the answer.
    pub passed: Option<bool>,
    /// The number on the last line that `verify` printed.
    pub score: Option<f64>,
}

impl QueryStatus {
    pub fn record(&mut self, Finished { result, location, upload_error, .. }: &Finished) {
        let reason = match result.status {
            Status::Ok => Reason::Answered,
            Status::Limit => Reason::BudgetSpent,
            Status::Interrupted => Reason::Cancelled,
            Status::Error => result.failure().as_ref().map_or(Reason::RunFailed, Reason::of),
        };
        let message = result.explanation().or(upload_error.as_ref().map(|error| error.message.clone()));
        self.progress.advance(reason, &message.unwrap_or_default());
        self.answer = result.solution.as_deref().map(|answer| head_and_tail(answer, LONGEST_ANSWER).into());
        self.location = Some(location.to_string());
        (self.steps, self.tokens) = (result.usage.requests.try_into().ok(), result.usage.tokens().try_into().ok());
        self.cost_usd = result.usage.cost_usd;
        self.passed = result.verdict.as_ref().map(|verdict| verdict.passed);
        self.score = result.verdict.as_ref().and_then(|verdict| verdict.score);
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BatchStatus {
    #[serde(flatten)]
    pub progress: Progress,
    /// How many queries the Batch has in all.
    pub total: i64,
    /// Those with an answer, right or wrong.
    pub succeeded: i64,
    /// Those whose answer passed `verify`.
    pub passed: i64,
    /// Those that ended with an error.
    pub failed: i64,
    /// Those that were cancelled or deleted.
    pub cancelled: i64,
    /// A letter for each query that was started: Running, Succeeded, Passed, Failed or Cancelled.
    pub runs: String,
}

impl AsRef<Progress> for QueryStatus {
    fn as_ref(&self) -> &Progress {
        &self.progress
    }
}

impl AsRef<Progress> for BatchStatus {
    fn as_ref(&self) -> &Progress {
        &self.progress
    }
}

/// A Query or a Batch as the HTTP API shows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct View<S> {
    pub name: String,
    #[serde(flatten)]
    pub status: S,
}

/// What a service offers.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    /// The default comes first.
    pub models: Vec<String>,
    pub max_concurrency: usize,
    /// In bytes.
    pub max_upload: u64,
}
