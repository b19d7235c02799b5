//! Finding the config and turning it into settings that are ready to use.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::overrides::lasting_flags;
use super::{Config, Env, Location, Overrides, Provider, Secrets, TextOr, parse_yaml};
use crate::error::{Error, Result};
use crate::util::read_text;

const LARGEST_CONFIG: u64 = 16 * bytesize::MIB;

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged)]
pub enum ConfigSource {
    File(PathBuf),
    Inline(serde_json::Map<String, serde_json::Value>),
}

/// A checked config with absolute paths, and the environment that it was read in.
#[derive(Clone)]
pub struct Settings {
    pub config: Config,
    pub env: Env,
    /// The file that the config came from.
    pub path: Option<PathBuf>,
    /// Remarks on the config, for the user.
    pub notices: Vec<String>,
    /// The flags that give a follow-up the same model, backend and workspace.
    pub flags: Vec<String>,
    /// Whether `execution.network` is written down, and not only left at its default.
    pub names_network: bool,
}

impl Settings {
    /// With no `source`, the usual places are searched; no config is needed.
    pub fn load(source: Option<ConfigSource>, overrides: Overrides, env: Env) -> Result<Self> {
        let mut flags = match &source {
            Some(ConfigSource::File(path)) => vec!["--config".into(), path.display().to_string()],
            _ => Vec::new(),
        };
        let (text, path) = match source.or_else(|| Self::usual_path(&env).map(ConfigSource::File)) {
            Some(ConfigSource::File(path)) => {
                let path = env.path(path);
                (read_text(&path, LARGEST_CONFIG)?, Some(path))
            }
            Some(ConfigSource::Inline(map)) => (serde_json::Value::Object(map).to_string(), None),
            None => (String::new(), None),
        };
        let origin = path.as_ref().map_or("the config".into(), |path| env.show(path));
        let (mut notices, mut names_network) = (Vec::new(), false);
        let parsed: Option<Config> = parse_yaml(&text, &origin, |document| {
            names_network = ["execution", "sandbox"].iter().any(|section| document[section].get("network").is_some());
            if document.as_mapping_mut().and_then(|keys| keys.remove("features")).is_some() {
                notices.push(format!("{origin}: `features` is not needed, since every feature is built in"));
            }
        })?;
        let written = parsed.unwrap_or_default();
        let mut config = written.clone();
        overrides.apply(&mut config);
        flags.extend(lasting_flags(&written, &config));
        Ok(Self { path, notices, flags, names_network, ..Self::new(config, env)? })
    }

    pub fn new(mut config: Config, env: Env) -> Result<Self> {
        check(&config)?;
        resolve_paths(&mut config, &env)?;
        Ok(Self { config, env, path: None, notices: Vec::new(), flags: Vec::new(), names_network: false })
    }

    /// The config that is read when none is named.
    fn usual_path(env: &Env) -> Option<PathBuf> {
        let mut usual =
            ["faraday.yaml", "faraday.yml", "~/.faraday/config.yaml"].into_iter().map(|path| env.path(path));
        env.get("FARADAY_CONFIG").map(|path| env.path(path)).or_else(|| usual.find(|path| path.is_file()))
    }

    pub fn source_root(&self) -> &Path {
        self.config.runtime.workspace.source_root.as_deref().unwrap_or(&self.env.cwd)
    }

    pub fn secrets(&self) -> Secrets {
        Secrets::new(&self.config, &self.env)
    }
}

/// What the types cannot say.
fn check(config: &Config) -> Result<()> {
    let Config { llm, budget, execution, batch, .. } = config;
    let require = |holds: bool, rule: &str| if holds { Ok(()) } else { Err(Error::usage(rule)) };
    let positive = |number: Option<f64>| number.is_none_or(|number| number.is_finite() && number > 0.0);
    let in_range = |number: f64| (0.0..=1e6).contains(&number);
    let mount_path = Path::new(&execution.workspace.mount_path);

    require(positive(budget.usd), "budget.usd must be above zero")?;
    require(positive(execution.limits.cpus), "execution.limits.cpus must be above zero")?;
    require(!llm.model_name().trim().is_empty(), "the model's name is empty: give one, such as gpt-5")?;
    let prices = llm.price.iter().flat_map(|price| [price.input, price.output, price.cached_input.unwrap_or(0.0)]);
    require(prices.into_iter().all(in_range), "llm.price must be zero or more dollars per million tokens")?;
    let delays = [batch.retry_base_delay_seconds, batch.retry_max_delay_seconds, batch.retry_jitter_seconds];
    require(delays.into_iter().all(in_range), "the batch's retry delays must be from 0 to 1,000,000 seconds")?;
    require(
        mount_path.is_absolute() && mount_path.file_name().is_some(),
        "execution.workspace.mount_path must be an absolute path inside the sandbox, such as /workspace",
    )?;
    config.mcp_servers.iter().try_for_each(|(name, server)| {
        let rule = format!("mcp_servers.{name} needs either `command` or `url`");
        require(server.command.is_some() != server.url.is_some(), &rule)
    })
}

fn resolve_paths(config: &mut Config, env: &Env) -> Result<()> {
    let Config { llm, runtime, execution, outputs, persistence, batch, .. } = config;
    let locations = [Some(&mut outputs.root), persistence.previous_context.as_mut()].into_iter().flatten();
    let folders = locations.filter_map(|location| match location {
        Location::Folder(path) => Some(path),
        Location::Bucket(_) => None,
    });
    let item_workspaces = batch.prompts.iter_mut().filter_map(|item| match item {
        TextOr::Section(item) => item.workspace.as_mut(),
        TextOr::Text(_) => None,
    });
    [&mut runtime.workspace.copy_root, &mut persistence.sqlite_path]
        .into_iter()
        .chain(&mut runtime.workspace.source_root)
        .chain(&mut batch.prompts_file)
        .chain(&mut batch.replaced_prompts_file)
        .chain(&mut batch.verify_files)
        .chain(execution.mounts.iter_mut().map(|mount| &mut mount.source))
        .chain(folders)
        .chain(item_workspaces)
        .try_for_each(|path| resolve(path, env))?;
    if let (Provider::Script, Some(file)) = (llm.provider, &mut llm.model) {
        *file = env.path(&*file).display().to_string();
    }
    Ok(())
}

/// Taken as it stands, `$HOME/out` would make a folder named `$HOME`, which is dangerous to remove.
fn resolve(path: &mut PathBuf, env: &Env) -> Result<()> {
    let absolute = env.path(&*path);
    let has_variable = |part: &Path| part.file_name().is_some_and(|name| name.to_string_lossy().contains('$'));
    if absolute.ancestors().any(|part| has_variable(part) && !part.exists()) {
        let error = Error::usage(format!("the path {} has a variable, and paths are taken as written", path.display()));
        return Err(error.hint("write the path out in the config; ~ stands for your home"));
    }
    *path = absolute;
    Ok(())
}
