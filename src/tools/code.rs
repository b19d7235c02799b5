//! Python and bash in the sandbox.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::json;

use super::{Arguments, CallContext, Tool, ToolError, ToolOutput};
use crate::conversation::{ToolCall, ToolSpec};
use crate::sandbox::{Call, Language};

#[derive(Clone, Copy)]
struct CodeTool {
    name: &'static str,
    parameter: &'static str,
    language: Language,
    description: &'static str,
}

const CODE_TOOLS: [CodeTool; 2] = [
    CodeTool {
        name: "execute_python_code",
        parameter: "python_code",
        language: Language::Python,
        description: "Run Python in the sandbox, like a notebook cell: variables persist between calls, the last \
                      expression is shown, and matplotlib figures are saved to agent_outputs/.",
    },
    CodeTool {
        name: "execute_bash_code",
        parameter: "bash_code",
        language: Language::Bash,
        description: "Run a bash script in the sandbox. Each call is a new shell that starts in the workspace.",
    },
];

pub fn code_tools() -> impl Iterator<Item = Arc<dyn Tool>> {
    CODE_TOOLS.into_iter().map(|tool| Arc::new(tool) as _)
}

/// The code that a call runs in the sandbox, if it is such a call.
pub fn code_of(call: &ToolCall) -> Option<(Language, String)> {
    let tool = CODE_TOOLS.iter().find(|tool| tool.name == call.name)?;
    Some((tool.language, tool.code(&call.parse_arguments().ok()?)?))
}

impl CodeTool {
    fn code(&self, arguments: &Arguments) -> Option<String> {
        Some(arguments.get(self.parameter)?.as_str()?.to_owned())
    }
}

#[async_trait]
impl Tool for CodeTool {
    fn spec(&self) -> ToolSpec {
        let parameters =
            json!({"type": "object", "properties": {self.parameter: {"type": "string"}}, "required": [self.parameter]});
        ToolSpec { name: self.name.into(), description: self.description.into(), parameters }
    }

    async fn call(&self, arguments: Arguments, call: &CallContext<'_>) -> Result<ToolOutput, ToolError> {
        let missing =
            || ToolError::Recoverable(format!("Nothing ran: give the code as the string `{}`.", self.parameter));
        let code = self.code(&arguments).ok_or_else(missing)?;
        let sandbox = call.sandbox.ok_or_else(|| ToolError::Recoverable("Running code is switched off.".into()))?;
        let request = Call { id: call.call_id.into(), language: self.language, code };
        let execution = sandbox.execute(request).await.map_err(ToolError::Fatal)?;
        Ok(ToolOutput { is_error: execution.failed, files: execution.added_files, ..execution.output.into() })
    }
}
