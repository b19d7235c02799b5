//! Tools of Model Context Protocol servers, over stdio or streamable HTTP.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, ResourceContents};
use rmcp::service::RunningService;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceError, ServiceExt};
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, Command};
use tokio::sync::Mutex;

use super::process::Process;
use super::{Handler, custom_tool, in_start_time};
use crate::config::{Env, McpServer, Settings};
use crate::conversation::{Image, ToolSpec};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::model::plain_name;
use crate::tools::{Arguments, CallContext, Tool, ToolOutput};

/// What a server gets of the environment unasked: enough to run, and no key.
const INHERITED: &[&str] = &[
    "HOME",
    "LANG",
    "LC_ALL",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TERM",
    "TMPDIR",
    "USER",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];
const IMAGE_TYPES: &[&str] = &["image/png", "image/jpeg", "image/gif", "image/webp"];
/// In base64. Anthropic's limit, which is the lowest.
const LARGEST_IMAGE: usize = 5_000_000;
const LAST_WORDS: usize = 2_000;

pub async fn tools(name: &str, config: &McpServer, settings: &Settings) -> Result<Vec<Arc<dyn Tool>>> {
    let (config, env) = (config.clone(), settings.env.clone());
    let opening = in_start_time(async {
        let connection = Connection::open(&config, &env).await?;
        let listed = connection.client.list_all_tools().await.context("it does not list its tools")?;
        Ok((connection, listed))
    });
    let place = || format!("cannot use the MCP server `{name}`");
    let setup = |error: Error| if error.kind == ErrorKind::Failed { error.kind(ErrorKind::Setup) } else { error };
    let (connection, listed) = opening.await.map_err(setup).with_context(place)?;

    let names = listed.iter().map(|tool| (plain_name(&tool.name).into(), tool.name.to_string())).collect();
    let server = Arc::new(Server { config, env, names, connection: Mutex::new(connection) });
    let specs = listed.iter().map(|tool| ToolSpec {
        name: plain_name(&tool.name).into(),
        description: tool.description.as_deref().unwrap_or_default().into(),
        parameters: (*tool.input_schema).clone().into(),
    });
    specs.map(|spec| custom_tool(spec, server.clone(), settings)).collect::<Result<_>>().with_context(place)
}

struct Server {
    config: McpServer,
    env: Env,
    /// The server's name for each tool, by the one that the model knows. MCP allows dots, and providers do not.
    names: HashMap<String, String>,
    connection: Mutex<Arc<Connection>>,
}

#[async_trait]
impl Handler for Server {
    async fn handle(&self, name: &str, arguments: Arguments, _: &CallContext<'_>) -> Result<ToolOutput> {
        let mut current = self.connection.lock().await;
        if current.client.is_closed() || current.client.is_transport_closed() {
            *current = Connection::open(&self.config, &self.env).await.context("The MCP server is down")?;
        }
        let connection = current.clone();
        drop(current);
        let name = self.names.get(name).map_or(name, String::as_str).to_owned();
        let result = connection.client.call_tool(CallToolRequestParams::new(name).with_arguments(arguments)).await;
        if let Err(ServiceError::TransportClosed) = result {
            // The client would notice a moment later, which can be too late for the next call.
            connection.client.cancellation_token().cancel();
        }
        result.map(output_of).context("The MCP server gave no result")
    }
}

struct Connection {
    client: RunningService<RoleClient, ()>,
    _process: Option<Process>,
}

impl Connection {
    async fn open(config: &McpServer, env: &Env) -> Result<Arc<Self>> {
        let connection = match &config.command {
            Some(program) => Self::over_stdio(program, config, env).await,
            None => Self::over_http(config, env).await,
        };
        connection.map(Arc::new)
    }

    async fn over_stdio(program: &str, config: &McpServer, env: &Env) -> Result<Self> {
        let mut command = Command::new(if program.contains('/') { env.path(program) } else { program.into() });
        command.args(config.args.iter().map(|argument| &**argument)).stderr(Stdio::piped()).env_clear();
        command.envs(env.variables().filter(|(name, _)| INHERITED.contains(&name.to_uppercase().as_str())));
        for (name, value) in &config.env {
            command.env(name, env.expand(value)?);
        }
        let remedy = "`command` is the program alone, and its arguments go in `args`";
        let (mut process, stdin, stdout) = Process::start(&mut command, env).map_err(|error| error.hint(remedy))?;
        let last_words = tokio::spawn(tail(process.0.stderr.take()));
        match ().serve((stdout, stdin)).await {
            Ok(client) => Ok(Self { client, _process: Some(process) }),
            Err(error) => {
                drop(process);
                let said = tokio::time::timeout(Duration::from_secs(2), last_words).await.ok().and_then(Result::ok);
                Err(Error::setup(format!("{error}\n{}", said.unwrap_or_default()).trim_end()))
            }
        }
    }

    async fn over_http(config: &McpServer, env: &Env) -> Result<Self> {
        let header = |name: &String, value| {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(env.expand(value)?.trim()).ok());
            header.ok_or_else(|| Error::usage(format!("the header `{name}` has a character that HTTP does not allow")))
        };
        let headers = config.headers.iter().map(|(name, value)| header(name, value)).collect::<Result<_>>()?;
        let address = env.expand(config.url.as_deref().unwrap_or_default())?;
        let target = StreamableHttpClientTransportConfig::with_uri(address).custom_headers(headers);
        let client = ().serve(StreamableHttpClientTransport::from_config(target)).await;
        let remedy = "check that it is running, and its `url` and `headers`";
        let client = client.context("it does not answer").map_err(|error| error.hint(remedy))?;
        Ok(Self { client, _process: None })
    }
}

/// Servers log freely on stderr. Only its end is of use, and only if they fail.
async fn tail(stderr: Option<ChildStderr>) -> String {
    let mut kept = Vec::new();
    if let Some(mut stderr) = stderr {
        while let Ok(1..) = stderr.read_buf(&mut kept).await {
            kept.drain(..kept.len().saturating_sub(LAST_WORDS));
            kept.reserve(LAST_WORDS);
        }
    }
    String::from_utf8_lossy(&kept).into()
}

fn output_of(result: CallToolResult) -> ToolOutput {
    let mut images = Vec::new();
    let texts = result.content.into_iter().map(|block| match block {
        ContentBlock::Text(block) => block.text,
        ContentBlock::Image(image) if IMAGE_TYPES.contains(&&*image.mime_type) && image.data.len() <= LARGEST_IMAGE => {
            images.push(Image { media_type: image.mime_type, base64: image.data });
            "[An image is attached.]".into()
        }
        ContentBlock::ResourceLink(link) => format!("[A link to {}]", link.uri),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => text,
            _ => "[A binary resource is left out.]".into(),
        },
        _ => "[Content that the model cannot take is left out.]".into(),
    });
    let text = texts.collect::<Vec<_>>().join("\n");
    let structured = result.structured_content.filter(|_| text.is_empty());
    let text = structured.map_or(text, |value| value.to_string());
    ToolOutput { is_error: result.is_error.unwrap_or(false), images, ..text.into() }
}
