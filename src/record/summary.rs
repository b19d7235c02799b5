//! `metadata.json` and `result.json`: what was asked, and how it ended.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Identity;
use crate::config::{AppRuntime, Backend, Location, Provider, RecordedSettings};
use crate::conversation::Usage;
use crate::error::{Error, ErrorKind};
use crate::network::Contact;
use crate::workspace::Origin;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Metadata {
    pub format: u32,
    pub query: String,
    pub name: Option<String>,
    pub chat_id: String,
    pub query_id: String,
    pub run_name: Option<String>,
    pub mode: String,
    pub provider: Provider,
    pub model: String,
    pub max_steps: u32,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    pub app_runtime: AppRuntime,
    pub execution_backend: Backend,
    pub image: Option<String>,
    pub image_id: Option<String>,
    pub workspace_source_root: PathBuf,
    pub workspace_mount_path: String,
    pub workspace: Origin,
    pub workspace_digest: Option<String>,
    /// The files that the user added with this query.
    pub added_files: Vec<PathBuf>,
    /// The chat's previous turn, whose outputs and changes this run started with.
    pub previous_run: Option<Location>,
    /// That turn's sandbox was still alive, with its variables.
    pub same_sandbox: bool,
    pub verifier: Option<Verifier>,
    pub versions: BTreeMap<String, String>,
    #[serde(flatten)]
    pub settings: RecordedSettings,
}

impl Metadata {
    pub fn identity(&self) -> Identity {
        Identity { chat_id: self.chat_id.clone(), query_id: self.query_id.clone(), run_name: self.run_name.clone() }
    }
}

/// A command that judges the answer, and the folder that only it sees.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Verifier {
    pub command: String,
    pub files: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub passed: bool,
    pub score: Option<f64>,
    pub output: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    #[default]
    Error,
    /// Stopped at a budget.
    Limit,
    Interrupted,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Error => "error",
            Self::Limit => "limit",
            Self::Interrupted => "interrupted",
        }
    }

    /// Whether the model has had its say, so that there is nothing to resume.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Ok | Self::Limit)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RunResult {
    pub format: u32,
    pub status: Status,
    pub solution: Option<String>,
    /// Why the status is not `ok`.
    pub error: Option<String>,
    pub error_kind: Option<ErrorKind>,
    pub hint: Option<String>,
    pub chat_id: String,
    pub query_id: String,
    pub usage: Usage,
    pub duration_seconds: f64,
    pub event_count: u64,
    pub trajectory_path: Option<String>,
    /// The files in `agent_outputs`, relative to the run folder.
    pub outputs: Vec<String>,
    /// What else the run added, changed or removed in the workspace.
    pub changed_files: Vec<String>,
    /// Each host that was contacted or refused.
    pub network: Vec<Contact>,
    pub verdict: Option<Verdict>,
    /// Over the metadata and the journal: see [`super::RunFolder::is_own`].
    pub seal: Option<String>,
}

impl RunResult {
    pub fn fail(&mut self, Error { kind, message, hint }: Error) {
        (self.status, self.error_kind, self.error, self.hint) = (Status::Error, Some(kind), Some(message), hint);
    }

    /// Why the status is not `ok`, with the remedy.
    pub fn explanation(&self) -> Option<String> {
        Some(Error { hint: self.hint.clone(), ..Error::failed(self.error.clone()?) }.with_remedy())
    }

    /// The error of a run that failed.
    pub fn failure(&self) -> Option<Error> {
        Some(Error { kind: self.error_kind?, message: self.error.clone()?, hint: self.hint.clone() })
    }
}
