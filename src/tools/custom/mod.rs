//! The user's own tools: Python functions, in a module or in the SDK's program, and MCP servers.

mod link;
mod mcp;
mod modules;
mod process;

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;
use jsonschema::Validator;
use serde_json::{Value, json};

pub use link::{Answer, Link, Offer};

use super::{Arguments, CallContext, Tool, ToolError, ToolOutput};
use crate::config::{Duration, Settings};
use crate::conversation::ToolSpec;
use crate::error::{Error, Result};
use crate::util::head_and_tail;

/// For importing a module or starting a server, which may first have to download itself.
const START_TIME: Duration = Duration::from_secs(120);
const MOST_COMPLAINTS: usize = 5;

/// Starts the config's tool modules and MCP servers. They end when their tools are dropped.
pub async fn tools(settings: &Settings) -> Result<Vec<Arc<dyn Tool>>> {
    let servers = settings.config.mcp_servers.iter().map(|(name, server)| mcp::tools(name, server, settings));
    let (modules, servers) = tokio::try_join!(modules::tools(settings), try_join_all(servers))?;
    Ok(modules.into_iter().chain(servers.into_iter().flatten()).collect())
}

/// Whatever runs a custom tool. It is only given arguments that fit the tool's schema.
#[async_trait]
pub trait Handler: Send + Sync {
    async fn handle(&self, name: &str, arguments: Arguments, call: &CallContext<'_>) -> Result<ToolOutput>;
}

struct CustomTool {
    spec: ToolSpec,
    schema: Validator,
    timeout: Duration,
    handler: Arc<dyn Handler>,
}

fn custom_tool(mut spec: ToolSpec, handler: Arc<dyn Handler>, settings: &Settings) -> Result<Arc<dyn Tool>> {
    let wrong = |problem: &str| {
        Error::usage(format!("the parameters of the tool `{}` are wrong: {problem}", spec.name))
            .hint(r#"write a JSON Schema: {"type": "object", "properties": {"smiles": {"type": "string"}}}"#)
    };
    // Providers insist on both keys, even of a tool without parameters.
    let mut parameters = json!({"type": "object", "properties": {}});
    match (&mut parameters, &spec.parameters) {
        (Value::Object(keys), Value::Object(given)) => keys.extend(given.clone()),
        (_, Value::Null) => {}
        _ => return Err(wrong("they are not an object")),
    }
    if parameters["type"] != "object" {
        return Err(wrong("their `type` is not `object`"));
    }
    let schema = jsonschema::validator_for(&parameters).map_err(|error| wrong(&error.to_string()))?;
    spec.parameters = parameters;
    Ok(Arc::new(CustomTool { spec, schema, timeout: settings.config.execution.limits.timeout, handler }))
}

impl CustomTool {
    fn check(&self, arguments: &Arguments) -> Result<(), ToolError> {
        let arguments = Value::Object(arguments.clone());
        let complain = |error: jsonschema::ValidationError| {
            format!("arguments{}: {}", error.instance_path(), head_and_tail(&error.to_string(), 500))
        };
        let complaints: Vec<_> = self.schema.iter_errors(&arguments).take(MOST_COMPLAINTS).map(complain).collect();
        if complaints.is_empty() {
            return Ok(());
        }
        Err(ToolError::Recoverable(format!(
            "Nothing ran: the arguments do not fit the schema.\n{}",
            complaints.join("\n")
        )))
    }
}

#[async_trait]
impl Tool for CustomTool {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, arguments: Arguments, call: &CallContext<'_>) -> Result<ToolOutput, ToolError> {
        self.check(&arguments)?;
        let answer = tokio::time::timeout(self.timeout.0, self.handler.handle(&self.spec.name, arguments, call));
        let late =
            |_| ToolError::Recoverable(format!("The tool gave no result within the timeout of {}.", self.timeout));
        Ok(answer.await.map_err(late)??)
    }
}

async fn in_start_time<T>(start: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::setup(format!("it was not ready within the timeout of {START_TIME}"));
    tokio::time::timeout(START_TIME.0, start).await.map_err(late)?
}
