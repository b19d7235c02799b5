//! `faraday init`, `doctor` and `clean`.

use std::io::Write;

use super::output::{self, BAD, BOLD, DIM, GOOD, paint, printable};
use super::{Exit, Invocation};
use crate::config::{Location, Overrides, Settings};
use crate::error::{Check, Context, Error, Result};
use crate::record::store::{Store, clear_cache};
use crate::run::connect_model;
use crate::workspace::Cleaned;
use crate::{sandbox, tools, workspace};

const STARTER: &str = include_str!("../../configs/faraday.yaml");

#[derive(clap::Args)]
pub struct Target {
    /// The Kubernetes cluster, whatever the config's backend
    #[arg(long)]
    cluster: bool,
    /// The kubeconfig context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace for pods
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
    /// The model, as NAME or PROVIDER:NAME
    #[arg(long, short)]
    model: Option<String>,
}

impl From<Target> for Overrides {
    fn from(Target { cluster, context, namespace, model }: Target) -> Self {
        Self { cluster, context, namespace, model, ..Self::default() }
    }
}

pub fn init(Invocation { env, config }: &Invocation) -> Result<Exit> {
    let path = env.path(config.as_deref().unwrap_or("faraday.yaml".as_ref()));
    let shown = env.show(&path);
    // A new faraday.yaml would hide a faraday.yml.
    let twin = config.is_none().then(|| path.with_extension("yml"));
    if let Some(taken) = [&path].into_iter().chain(&twin).find(|path| path.exists()) {
        let shown = env.show(taken);
        return Err(Error::usage(format!("{shown} already exists")).hint("edit it, or name another file with --config"));
    }
    let written = std::fs::File::create_new(&path).and_then(|mut file| file.write_all(STARTER.as_bytes()));
    written.with_context(|| format!("cannot write {shown}"))?;
    output::note(&format!(
        "Wrote {}. Choose your model there, then check the set-up with `faraday doctor`.",
        printable(&shown)
    ));
    Ok(Exit::Success)
}

pub async fn doctor(overrides: Overrides, invocation: &Invocation) -> Result<Exit> {
    let settings = invocation.settings(overrides)?;
    settings.notices.iter().for_each(|notice| output::note(&output::warning(notice)));
    let checks = checks(&settings).await;
    for Check { subject, finding } in &checks {
        let subject = paint(BOLD, &format!("{subject:<10}"));
        match finding {
            Ok(found) => output::print(&format!("{} {subject} {}", paint(GOOD, "✓"), printable(found))),
            Err(error) => {
                output::print(&format!("{} {subject} {}", paint(BAD, "✗"), printable(&error.message)));
                error.hint.iter().for_each(|hint| output::print(&paint(DIM, &format!("{:13}hint: {hint}", ""))));
            }
        }
    }
    Ok(if checks.iter().all(|check| check.finding.is_ok()) { Exit::Success } else { Exit::Failure })
}

async fn checks(settings: &Settings) -> Vec<Check> {
    let Settings { config, env, path, .. } = settings;
    let origin = path.as_ref().map_or("none, so the defaults hold".into(), |path| env.show(path));
    let model = format!("{}:{} (not called)", config.llm.provider, config.llm.model_name());
    let mut checks =
        vec![Check::new("config", Ok(origin)), Check::new("model", connect_model(settings).map(|_| model))];
    checks.extend(sandbox::doctor(settings).await);
    let tools = async { Ok([tools::builtin::tools(settings)?, tools::custom::tools(settings).await?].concat()) };
    let names = tools.await.map(|tools| tools.iter().map(|tool| tool.spec().name).collect::<Vec<_>>().join(", "));
    checks.push(Check::new("tools", names));
    if let Location::Bucket(url) = &config.outputs.root {
        checks.push(Check::new("outputs", Store::connect(url, env).await.map(|_| url.to_string())));
    }
    checks
}

pub async fn clean(overrides: Overrides, invocation: &Invocation) -> Result<Exit> {
    let settings = invocation.settings(overrides)?;
    let Cleaned { removed: mut copies, stuck } = workspace::clean(&settings).await?;
    // Only the engine can empty what is stuck. If it is down, that is said after all else is done.
    let sandboxes = sandbox::clean(&settings, &stuck).await;
    copies.extend(workspace::clean(&settings).await?.removed);
    copies.extend(clear_cache(&settings.env));
    let removed: Vec<_> =
        sandboxes.iter().flatten().cloned().chain(copies.iter().map(|copy| settings.env.show(copy))).collect();
    removed.iter().for_each(|thing| output::print(&format!("Removed {}", printable(thing))));
    sandboxes?;
    if removed.is_empty() {
        output::note("Nothing to remove.");
    }
    Ok(Exit::Success)
}
