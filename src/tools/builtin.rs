//! The built-in tools that a config calls for, beside the two that run code. None does any work until it is called.

use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::science::{Compounds, Literature, Pharma, Proteins, Services, WebSearch};
use super::search::SearchWorkspace;
use super::view_image::ViewImage;
use super::webpage::ReadWebpage;
use super::{Arguments, CallContext, Tool, ToolError, ToolOutput, typed};
use crate::config::{Backend, NetworkMode, Rag, Settings};
use crate::conversation::ToolSpec;
use crate::error::Result;

pub fn tools(settings: &Settings) -> Result<Vec<Arc<dyn Tool>>> {
    let Settings { config, env, .. } = settings;
    let services = Arc::new(Services::new(&config.service_urls)?);
    let mut tools = Vec::new();
    if config.execution.network != NetworkMode::None {
        tools.extend([
            offer(Literature(services.clone())),
            offer(Compounds(services.clone())),
            offer(Pharma(services.clone())),
            offer(Proteins(services.clone())),
            offer(ReadWebpage),
        ]);
        tools.extend(env.get("EXA_API_KEY").map(|key| offer(WebSearch { services, key: key.trim().into() })));
    }
    tools.extend((config.execution.backend != Backend::Disabled).then(|| offer(ViewImage)));
    tools.extend((config.backends.rag == Rag::InMemory).then(|| offer(SearchWorkspace::default())));
    Ok(tools)
}

/// A [`Tool`] with typed arguments, whose failures are all the model's to hear about.
#[async_trait]
pub(super) trait Builtin: Send + Sync + 'static {
    const NAME: &str;
    /// Goes out with every request, so each word has to earn its place.
    const DESCRIPTION: &str;
    /// The one argument that must be given.
    const REQUIRED: &str;
    type Input: DeserializeOwned + Send;

    /// The JSON Schema of each argument.
    fn properties() -> Value {
        json!({Self::REQUIRED: {"type": "string"}})
    }

    async fn run(&self, input: Self::Input, call: &CallContext<'_>) -> Result<ToolOutput>;
}

struct Offered<T>(T);

fn offer(tool: impl Builtin) -> Arc<dyn Tool> {
    Arc::new(Offered(tool))
}

#[async_trait]
impl<T: Builtin> Tool for Offered<T> {
    fn spec(&self) -> ToolSpec {
        let parameters = json!({"type": "object", "properties": T::properties(), "required": [T::REQUIRED]});
        ToolSpec { name: T::NAME.into(), description: T::DESCRIPTION.into(), parameters }
    }

    async fn call(&self, mut arguments: Arguments, call: &CallContext<'_>) -> Result<ToolOutput, ToolError> {
        // Models fill the arguments that they do not need with null or "".
        arguments.retain(|_, value| !value.is_null() && value.as_str().is_none_or(|text| !text.trim().is_empty()));
        Ok(self.0.run(typed(arguments)?, call).await?)
    }
}

/// One result from independent parts, each under its heading. It is an error only if every part failed.
pub(super) fn sections(parts: impl IntoIterator<Item = (impl AsRef<str>, Result<String>)>) -> ToolOutput {
    let (mut texts, mut is_error) = (Vec::new(), true);
    for (heading, part) in parts {
        is_error &= part.is_err();
        let body = part.unwrap_or_else(|error| format!("Failed: {}", error.with_remedy()));
        texts.push(format!("## {}\n{body}", heading.as_ref()));
    }
    ToolOutput { is_error, ..texts.join("\n\n").into() }
}
