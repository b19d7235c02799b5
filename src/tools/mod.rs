//! What the model can call.

pub mod builtin;
mod code;
pub mod custom;
pub mod extract;
mod science;
mod search;
mod toolbox;
mod view_image;
mod webpage;

use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use code::{code_of, code_tools};
pub use toolbox::Toolbox;

use crate::conversation::{Image, Message, ToolSpec};
use crate::error::Error;
use crate::event::Reporter;
use crate::network::Gateway;
use crate::sandbox::Sandbox;
use crate::workspace::Snapshot;

pub type Arguments = Map<String, Value>;

/// One tool serves all the runs of an invocation, several at a time. A call is cancelled by dropping it.
#[async_trait]
pub trait Tool: Send + Sync {
    fn spec(&self) -> ToolSpec;

    async fn call(&self, arguments: Arguments, call: &CallContext<'_>) -> Result<ToolOutput, ToolError>;
}

/// The run that a call belongs to.
#[derive(Clone, Copy)]
pub struct CallContext<'a> {
    pub call_id: &'a str,
    pub chat_id: &'a str,
    pub mode: &'a str,
    /// `None` with `execution.backend: disabled`.
    pub sandbox: Option<&'a Sandbox>,
    pub snapshot: &'a Arc<Snapshot>,
    pub gateway: &'a Arc<Gateway>,
    /// The chat's earlier turns.
    pub earlier: &'a [Message],
    pub reporter: &'a Reporter,
}

#[derive(Debug, Clone, Default)]
pub struct ToolOutput {
    pub text: String,
    pub is_error: bool,
    /// Outputs that the call added or changed, relative to the run folder.
    pub files: Vec<String>,
    pub images: Vec<Image>,
}

impl From<String> for ToolOutput {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

#[derive(Debug)]
pub enum ToolError {
    /// The model is told, and the run goes on. `?` on an [`Error`] gives this.
    Recoverable(String),
    /// The run cannot go on.
    Fatal(Error),
}

impl From<Error> for ToolError {
    fn from(error: Error) -> Self {
        Self::Recoverable(error.with_remedy())
    }
}

/// A call's arguments as the tool's own type.
pub fn typed<T: DeserializeOwned>(arguments: Arguments) -> Result<T, ToolError> {
    serde_path_to_error::deserialize(Value::Object(arguments))
        .map_err(|error| ToolError::Recoverable(format!("Wrong arguments: {error}")))
}
