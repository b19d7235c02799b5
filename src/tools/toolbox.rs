//! The tools of a run, and the way from a model's call to its result.

use std::sync::Arc;

use super::{CallContext, Tool, ToolError, ToolOutput};
use crate::conversation::{ToolCall, ToolResult, ToolSpec};
use crate::error::{Error, Result};
use crate::util::head_and_tail;

/// A backstop: the built-in tools cut their own results shorter than this.
const LONGEST_RESULT: usize = 64_000;

#[derive(Clone, Default)]
pub struct Toolbox {
    specs: Vec<ToolSpec>,
    tools: Vec<Arc<dyn Tool>>,
}

impl Toolbox {
    pub fn new(tools: impl IntoIterator<Item = Arc<dyn Tool>>) -> Result<Self> {
        let mut toolbox = Self::default();
        for tool in tools {
            let spec = tool.spec();
            if toolbox.find(&spec.name).is_some() {
                let clash = Error::usage(format!("two tools are named `{}`", spec.name));
                return Err(clash.hint("rename yours, in its spec and in its handlers"));
            }
            toolbox.specs.push(spec);
            toolbox.tools.push(tool);
        }
        Ok(toolbox)
    }

    pub fn specs(&self) -> &[ToolSpec] {
        &self.specs
    }

    /// Whatever the model got wrong becomes a result that it can learn from.
    pub async fn call(&self, call: &ToolCall, context: &CallContext<'_>) -> Result<ToolResult> {
        let output = match self.dispatch(call, context).await {
            Ok(output) => output,
            Err(ToolError::Recoverable(text)) => ToolOutput { is_error: true, ..text.into() },
            Err(ToolError::Fatal(error)) => return Err(error),
        };
        let ToolOutput { text, is_error, files, images } = output;
        let text = head_and_tail(if text.is_empty() { "(no output)" } else { &text }, LONGEST_RESULT).into_owned();
        let text = context.gateway.take_refusals().iter().fold(text, |text, refusal| text + "\n" + refusal);
        Ok(ToolResult { call_id: call.id.clone(), text, is_error, files, images })
    }

    async fn dispatch(&self, call: &ToolCall, context: &CallContext<'_>) -> Result<ToolOutput, ToolError> {
        let tool = self.find(&call.name).ok_or_else(|| {
            let names: Vec<_> = self.specs.iter().map(|spec| spec.name.as_str()).collect();
            ToolError::Recoverable(format!("There is no tool `{}`. The tools are: {}.", call.name, names.join(", ")))
        })?;
        let arguments = call.parse_arguments().map_err(|error| {
            let advice = if error.is_eof() { "They were cut off: send less at a time." } else { "Try again." };
            ToolError::Recoverable(format!("Nothing ran: the arguments are not a JSON object ({error}). {advice}"))
        })?;
        tool.call(arguments, context).await
    }

    fn find(&self, name: &str) -> Option<&Arc<dyn Tool>> {
        self.specs.iter().position(|spec| spec.name == name).map(|index| &self.tools[index])
    }
}
