//! The arguments of `FaradayAgent(...)`, under their names there, so that an error names the one at fault.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::conversation::Conversation;
use crate::config::{AppRuntime, Backend, ConfigSource, Env, Location, Overrides, Settings};
use crate::error::{Error, Result};
use crate::record::Identity;
use crate::record::import::from_openai;
use crate::service::client::Server;
use crate::tools::custom::{Link, Offer};
use crate::tools::{Toolbox, builtin, code_tools};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Opening {
    config: Option<Value>,
    model: Option<String>,
    mode: Option<String>,
    chat_id: Option<String>,
    /// The SDK has made up `chat_id`.
    #[serde(default)]
    is_unnamed: bool,
    query_id: Option<String>,
    conversation_history: Option<Vec<Value>>,
    restore_history_from_storage: bool,
    previous_context: Option<Location>,
    execution_backend: Option<Backend>,
    app_runtime: Option<AppRuntime>,
    workspace_source_root: Option<PathBuf>,
    workspace_mount_path: Option<String>,
    max_total_steps: Option<NonZeroU32>,
    extra_tools: Offer,
    server: Option<String>,
    /// The agent's latest run, if an earlier bridge has served it.
    last_run: Option<Location>,
}

impl Opening {
    pub fn parse(line: &str) -> Result<Self> {
        // By way of a value, whose errors give no line and column of a text that the user never saw.
        let value: Value = serde_json::from_str(line).map_err(|error| Error::usage(error.to_string()))?;
        serde_path_to_error::deserialize(value).map_err(|error| Error::usage(error.to_string()))
    }

    /// Finds what is wrong with the arguments, and starts nothing.
    pub fn check(self, link: &Arc<Link>, env: &Env) -> Result<Conversation> {
        let server = self.server(env)?;
        // That run holds all that the agent started from. A server knows it by the chat's id.
        let is_gone = |run: &Location| matches!(run, Location::Folder(path) if !path.exists());
        let (previous_context, seed) = match self.last_run.filter(|run| server.is_none() && !is_gone(run)) {
            Some(run) => (Some(run), Vec::new()),
            None => (self.previous_context, from_openai(self.conversation_history.unwrap_or_default())?),
        };
        let source = self.config.map(ConfigSource::deserialize).transpose();
        let source = source.map_err(|_| Error::usage("config: expected a path or a dict"))?;
        let overrides = Overrides {
            model: self.model,
            max_steps: self.max_total_steps,
            previous_context,
            execution_backend: self.execution_backend,
            app_runtime: self.app_runtime,
            workspace_source_root: self.workspace_source_root,
            workspace_mount_path: self.workspace_mount_path,
            ..Overrides::default()
        };
        let settings = Settings::load(source, overrides, env.clone())?;
        if !settings.source_root().is_dir() {
            let root = env.show(settings.source_root());
            return Err(Error::usage(format!("workspace_source_root: {root} is not a folder")));
        }
        if let Some(Location::Folder(path)) = &settings.config.persistence.previous_context
            && !path.exists()
        {
            return Err(Error::usage(format!("previous_context: {} does not exist", env.show(path))));
        }
        let tools = self.extra_tools.tools(link.clone(), &settings)?;
        if !tools.is_empty() {
            Toolbox::new(code_tools().chain(builtin::tools(&settings)?).chain(tools.clone()))?;
        }
        Ok(Conversation {
            settings,
            first: Identity::new(self.chat_id, self.query_id),
            is_unnamed: self.is_unnamed,
            mode: self.mode,
            restores: self.restore_history_from_storage,
            seed,
            tools,
            server,
            files: Vec::new(),
            session: None,
        })
    }

    fn server(&self, env: &Env) -> Result<Option<Server>> {
        let Some(url) = &self.server else { return Ok(None) };
        let local_only = [
            ("extra_tools", !self.extra_tools.specs.is_empty()),
            ("conversation_history", self.conversation_history.as_ref().is_some_and(|history| !history.is_empty())),
            ("previous_context", self.previous_context.is_some()),
            ("restore_history_from_storage=False", !self.restore_history_from_storage),
        ];
        match local_only.iter().find(|(_, is_given)| *is_given) {
            Some((argument, _)) => Err(Error::usage(format!("{argument} cannot be used with a server"))),
            None => Server::new(url, env).map(Some),
        }
    }
}
