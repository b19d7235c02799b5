//! What a run tells its audience. One type feeds the terminal, `--json`, the SDK, the service and `events.jsonl`.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::conversation::{ToolCall, ToolResult};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    #[serde(flatten)]
    pub kind: EventKind,
    pub content: String,
    /// Rises with every event of a run. Deltas are not stored, so the stored numbers have gaps.
    pub seq: u64,
    pub timestamp: Timestamp,
    pub chat_id: String,
    pub query_id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_name: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum EventKind {
    /// The model's reasoning.
    Thought,
    /// What the model says to the user on the way to its answer.
    Feedback,
    /// A tool call is starting. `content` is its code, or else its arguments.
    ToolPlan { tool_call_id: String, tool_call_name: String, display_tool_name: String, tool_call_arguments: String },
    /// A tool call has finished. `added_files` are its new or changed outputs, relative to the run folder.
    ToolOutput { tool_call_id: String, has_error: bool, added_files: Vec<String> },
    /// Progress of Faraday's own: an image being built, a pod waiting.
    Update,
    /// Something went wrong and the run goes on.
    Warning,
    /// The run has failed.
    Error,
    /// The answer.
    Solution,
    /// A piece of the text that the model is writing.
    Delta,
}

impl EventKind {
    pub fn plan_of(call: &ToolCall) -> Self {
        Self::ToolPlan {
            tool_call_id: call.id.clone(),
            tool_call_name: call.name.clone(),
            display_tool_name: call.name.clone(),
            tool_call_arguments: call.arguments.clone(),
        }
    }

    pub fn output_of(result: &ToolResult) -> Self {
        let (tool_call_id, added_files) = (result.call_id.clone(), result.files.clone());
        Self::ToolOutput { tool_call_id, has_error: result.is_error, added_files }
    }
}

/// Receives events as they happen. It must not block for long: the run waits for it.
pub type Sink = Arc<dyn Fn(&Event) + Send + Sync>;

/// How the parts of a run speak up, without knowing which run they serve or who listens.
#[derive(Clone)]
pub struct Reporter(Arc<dyn Fn(EventKind, String) + Send + Sync>);

impl Reporter {
    pub fn new(listener: impl Fn(EventKind, String) + Send + Sync + 'static) -> Self {
        Self(Arc::new(listener))
    }

    pub fn silent() -> Self {
        Self::new(|_, _| {})
    }

    pub fn emit(&self, kind: EventKind, content: impl Into<String>) {
        (self.0)(kind, content.into());
    }

    pub fn update(&self, content: impl Into<String>) {
        self.emit(EventKind::Update, content);
    }

    pub fn warning(&self, content: impl Into<String>) {
        self.emit(EventKind::Warning, content);
    }
}
