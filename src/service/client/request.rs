//! Turning local settings and files into what a service takes. No setting is dropped in silence.

use std::path::{Path, PathBuf};

use reqwest::{Body, Method};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Server;
use crate::config::{Backend, Config, InitMode, Llm, Location, Provider, Settings};
use crate::error::{Context, Error, Result};
use crate::event::Reporter;
use crate::service::archive;
use crate::service::resources::{Options, Workspace};
use crate::service::status::Offer;
use crate::util::blocking;
use crate::workspace::{Entry, Origin, Snapshot, Tree};

/// The settings that go to the service, or that do their work on this machine.
const HONOURED: &[&str] = &[
    "query",
    "budget.",
    "runtime.workspace.source_root",
    "runtime.workspace.copy_root",
    "execution.image",
    "execution.network",
    "execution.limits.timeout",
    "execution.limits.memory",
    "execution.limits.cpus",
    "execution.limits.gpus",
    "outputs.root",
    "batch.",
];

/// What the user has set. For all that they have left at its default, the service's setting applies.
pub(super) fn options(settings: &Settings, notices: &Reporter) -> Result<Options> {
    let config = &settings.config;
    refuse_what_needs_this_machine(config)?;
    outputs(settings)?;
    settings.notices.iter().for_each(|notice| notices.warning(notice));
    let defaults = Settings::new(Config::default(), settings.env.clone())?.config;
    let set = changed(&json!(config), &json!(defaults));
    let model = config.llm.model.as_ref().and_then(|_| model_name(&config.llm));

    let names_the_model = |name: &str| model.is_some() && ["llm.model", "llm.provider"].contains(&name);
    let is_honoured = |name: &str| names_the_model(name) || HONOURED.iter().any(|known| name.starts_with(known));
    let ignored: Vec<_> = names(&set).into_iter().filter(|name| !is_honoured(name)).collect();
    if !ignored.is_empty() {
        notices.warning(format!("The service uses its own settings in place of your {}.", ignored.join(", ")));
    }
    let execution = &set["execution"];
    let mut limits = execution["limits"].clone();
    limits.as_object_mut().map(|limits| limits.remove("pids"));
    let (image, budget) = (&execution["image"], &set["budget"]);
    // The service's own may be wider, so one that is written down is sent even if it is the default.
    let network = if settings.names_network { json!(config.execution.network) } else { execution["network"].clone() };
    let options = json!({"model": model, "image": image, "network": network, "budget": budget, "limits": limits});
    serde_json::from_value(options).map_err(|error| Error::usage(format!("the budget or a limit is too high: {error}")))
}

/// `None` for a script, which is a file of this machine.
pub(super) fn model_name(llm: &Llm) -> Option<String> {
    match llm.provider {
        Provider::Script => None,
        Provider::OpenAi => Some(llm.model_name().into()),
        provider => Some(format!("{provider}:{}", llm.model_name())),
    }
}

/// Without one of these, the run would not be the one that the user asked for.
fn refuse_what_needs_this_machine(config: &Config) -> Result<()> {
    let ask = "remove it; the service's operator can set it in the chart's config";
    let refusals = [
        (!config.tool_modules.is_empty(), "tool_modules", ask),
        (!config.mcp_servers.is_empty(), "mcp_servers", ask),
        (config.execution.backend == Backend::Disabled, "execution.backend: disabled", "remove it, or run locally"),
        (!config.execution.mounts.is_empty(), "execution.mounts", "use --file, or have the data put on a claim"),
        (config.runtime.workspace.init_mode == InitMode::Bind, "init_mode: bind", "use copy, then `faraday apply`"),
        (config.persistence.previous_context.is_some(), "previous_context", "go on from an earlier turn by chat id"),
    ];
    refusals.iter().find(|(applies, ..)| *applies).map_or(Ok(()), |(_, setting, remedy)| {
        Err(Error::usage(format!("{setting} cannot be used with a server")).hint(*remedy))
    })
}

/// The part of `ours` that differs from `defaults`; null if none does.
fn changed(ours: &Value, defaults: &Value) -> Value {
    match ours {
        _ if ours == defaults => Value::Null,
        Value::Object(entries) if defaults.as_object().is_some_and(|section| !section.is_empty()) => {
            let entries = entries.iter().map(|(name, value)| (name.clone(), changed(value, &defaults[name])));
            entries.filter(|(_, value)| !value.is_null()).collect::<Map<_, _>>().into()
        }
        _ => ours.clone(),
    }
}

/// The dotted names of the values in a section.
fn names(section: &Value) -> Vec<String> {
    let of_entry = |(name, value): (&String, &Value)| match value {
        Value::Object(_) => names(value).iter().map(|inner| format!("{name}.{inner}")).collect(),
        _ => vec![name.clone()],
    };
    section.as_object().into_iter().flatten().flat_map(of_entry).collect()
}

impl Server {
    /// Sends exactly what a local run would copy. The workspace is `None` if that is nothing.
    pub(super) async fn upload_workspace(
        &self,
        settings: &Settings,
        files: &[PathBuf],
        notices: &Reporter,
    ) -> Result<(Option<Workspace>, Origin)> {
        let snapshot = Snapshot::take(settings, files).await?;
        snapshot.notices().iter().for_each(|notice| notices.warning(notice));
        let entries: Vec<_> = snapshot.ready().await?.items().iter().map(|item| item.entry.clone()).collect();
        let origin = Origin { snapshot: None, ..snapshot.origin().clone() };
        if entries.is_empty() {
            return Ok((None, origin));
        }
        let upload = Some(self.upload(snapshot.root(), entries, notices).await?);
        let added_files = files.iter().filter_map(|file| Some(file.file_name()?.to_string_lossy().into())).collect();
        Ok((Some(Workspace { upload, added_files, ..Workspace::default() }), origin))
    }

    /// Returns the upload's id. What the service already has is not sent again.
    async fn upload(&self, root: &Path, entries: Vec<Entry>, notices: &Reporter) -> Result<String> {
        #[derive(Deserialize)]
        struct Upload {
            id: String,
        }

        let (tree, listed) = (Tree::open(root)?, entries.clone());
        let id = blocking(move || {
            let mut hasher = blake3::Hasher::new();
            archive::pack(&tree, &listed, &mut hasher).context("cannot read the workspace's copy")?;
            Ok(hasher.finalize().to_string())
        });
        if let Ok(Upload { id }) = self.get(&["uploads", &id.await?], notices).await? {
            return Ok(id);
        }
        // A refusal in the middle of an upload can look like a lost connection.
        let Offer { max_upload, .. } = self.get(&["offer"], notices).await??;
        let size = bytesize::ByteSize(entries.iter().map(Entry::size).sum());
        archive::check_size(size.0, entries.len(), max_upload)?;
        notices.update(format!("Uploading {size}."));
        let upload = || async {
            let body = Body::wrap_stream(archive::send(Tree::open(root)?, entries.clone()));
            let response = self.send(self.request(Method::POST, &["uploads"]).await?.body(body)).await?.ok()?;
            self.json::<Upload>(response).await
        };
        Ok(self.patiently(notices, upload).await?.id)
    }
}

/// The folder that runs come down into.
pub(super) fn outputs(settings: &Settings) -> Result<&Path> {
    match &settings.config.outputs.root {
        Location::Folder(root) => Ok(root),
        Location::Bucket(_) => Err(Error::usage("an object store as outputs.root cannot be used with a server")
            .hint("name a folder; the service's operator can have it keep its runs in an object store")),
    }
}
