//! What the operator allows. Whatever a Query or a request asks for passes through here.
//!
//! The operator's config is both the default and the ceiling. A query's config is a copy of it in which only the
//! settings named below can differ, so a setting that is added to Faraday is the operator's alone.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::Setup;
use super::resources::{Options, Work, Workspace};
use super::uploads::Uploads;
use crate::config::{Config, Llm, Location, NetworkMode, Settings, TextOr};
use crate::error::{Error, Result};
use crate::record::Verifier;
use crate::util::name_some;

const DEFAULT_CONCURRENCY: usize = 8;

pub struct Policy {
    pub settings: Settings,
    pub setup: Setup,
    pub uploads: Uploads,
}

/// What a query has been granted.
pub struct Grant {
    pub config: Config,
    pub source: Option<Source>,
    pub verifier: Option<Verifier>,
    pub retries: u32,
}

/// The folder `path` in `root`.
pub struct Source {
    pub root: Location,
    pub path: PathBuf,
}

impl Policy {
    pub fn concurrency(&self) -> usize {
        self.settings.config.batch.max_concurrency.map_or(DEFAULT_CONCURRENCY, |most| most.get() as usize)
    }

    /// The default comes first.
    pub fn models(&self) -> Vec<Llm> {
        let Config { llm, batch, .. } = &self.settings.config;
        let others = batch.models.iter().map(|model| match model {
            TextOr::Text(name) => llm.with_model(name),
            TextOr::Section(llm) => llm.clone(),
        });
        [llm.clone()].into_iter().chain(others).collect()
    }

    pub fn admit(&self, work: &impl Work) -> Result<()> {
        work.check()?;
        work.requests().iter().try_for_each(|request| self.grant(request).map(drop))
    }

    pub fn grant(&self, asked: &Options) -> Result<Grant> {
        let ceilings = &self.settings.config;
        let mut config = ceilings.clone();
        if let Some(name) = &asked.model {
            config.llm = self.model(name)?;
        }
        if let Some(image) = asked.image.as_ref().filter(|image| Some(*image) != ceilings.execution.image.as_ref()) {
            if !self.setup.images.contains(image) {
                return Err(unlisted(&format!("the image {image}"), &self.setup.images, "allow.images"));
            }
            config.execution.image = Some(image.clone());
        }
        if let Some(network) = &asked.network {
            config.execution.network = network.parse().map_err(|error| Error::usage(format!("network: {error}")))?;
        }
        config.budget = overlaid(&config.budget, &asked.budget, "budget")?;
        config.execution.limits = overlaid(&config.execution.limits, &asked.limits, "limits")?;
        check_ceilings(&config, ceilings)?;

        let verifier = asked.verify.as_ref().map(|verify| -> Result<_> {
            let files = verify.upload.as_ref().map(|id| self.uploads.find(id)).transpose()?;
            Ok(Verifier { command: verify.command.clone(), files })
        });
        Ok(Grant {
            config: Settings::new(config, self.settings.env.clone())?.config,
            source: asked.workspace.as_ref().map(|workspace| self.source(workspace)).transpose()?,
            verifier: verifier.transpose()?,
            retries: asked.retries.unwrap_or(0).unsigned_abs().min(ceilings.batch.max_retries),
        })
    }

    fn model(&self, name: &str) -> Result<Llm> {
        let offered = self.models();
        let is_named =
            |llm: &&Llm| llm.model_name() == name || format!("{}:{}", llm.provider, llm.model_name()) == name;
        offered.iter().find(is_named).cloned().ok_or_else(|| {
            let names: Vec<_> = offered.iter().map(Llm::model_name).collect();
            unlisted(&format!("the model {name}"), &names, "config.batch.models")
        })
    }

    fn source(&self, Workspace { upload, claim, url, path, .. }: &Workspace) -> Result<Source> {
        let root = match (upload, claim, url) {
            (Some(id), None, None) => Location::Folder(self.uploads.find(id)?),
            (None, Some(name), None) => Location::Folder(self.claim(name)?),
            (None, None, Some(address)) => Location::Bucket(self.prefix(address)?),
            _ => return Err(Error::usage("workspace: give exactly one of upload, claim and url")),
        };
        Ok(Source { root, path: path.as_deref().unwrap_or_default().trim_start_matches('/').into() })
    }

    fn claim(&self, name: &str) -> Result<PathBuf> {
        let mounted = self.setup.claims.iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
        let mounted: Vec<_> = mounted.map(|claim| claim.path()).collect();
        let name_of = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        mounted.iter().find(|path| name_of(path) == name).cloned().ok_or_else(|| {
            let names: Vec<_> = mounted.iter().map(|path| name_of(path)).collect();
            unlisted(&format!("the claim {name}"), &names, "allow.claims")
        })
    }

    fn prefix(&self, address: &str) -> Result<Url> {
        // Parsing resolves `..`. An escaped separator would only become one later.
        let as_folder = |text: &str| format!("{}/", text.trim_end_matches('/'));
        let listed: Vec<_> = self.setup.prefixes.iter().map(|prefix| as_folder(&prefix.to_string())).collect();
        let is_listed = |url: &Url| listed.iter().any(|prefix| as_folder(url.as_str()).starts_with(prefix));
        let is_plain =
            |url: &Url| !["%2f", "%5c", "\\", "?", "#"].iter().any(|odd| url.as_str().to_lowercase().contains(odd));
        match address.parse() {
            Ok(Location::Bucket(url)) if is_listed(&url) && is_plain(&url) => Ok(url),
            _ => Err(unlisted(&format!("the address {address}"), &listed, "allow.prefixes")),
        }
    }
}

fn unlisted(what: &str, offered: &[impl AsRef<str>], value: &str) -> Error {
    let choose =
        if offered.is_empty() { String::new() } else { format!("choose from {}, or ", name_some(offered, 20)) };
    Error::usage(format!("the service does not offer {what}"))
        .hint(format!("{choose}ask its operator to add it to the chart's {value}"))
}

/// `ours`, with each setting that `asked` has.
fn overlaid<T: Serialize + DeserializeOwned>(ours: &T, asked: &impl Serialize, section: &str) -> Result<T> {
    let mut merged = serde_json::json!(ours);
    for (name, value) in serde_json::json!(asked).as_object().into_iter().flatten() {
        if !value.is_null() {
            merged[name] = value.clone();
        }
    }
    serde_path_to_error::deserialize(merged).map_err(|error| Error::usage(format!("{section}.{error}")))
}

fn check_ceilings(asked: &Config, most: &Config) -> Result<()> {
    let (budget, limits) = (&asked.budget, &asked.execution.limits);
    within("budget.steps", Some(budget.steps), Some(most.budget.steps))?;
    within("budget.tokens", budget.tokens, most.budget.tokens)?;
    within("budget.usd", budget.usd, most.budget.usd)?;
    within("budget.time", budget.time, most.budget.time)?;
    within("limits.timeout", Some(limits.timeout), Some(most.execution.limits.timeout))?;
    within("limits.memory", Some(limits.memory), Some(most.execution.limits.memory))?;
    within("limits.cpus", limits.cpus, most.execution.limits.cpus)?;
    within("limits.gpus", Some(limits.gpus), Some(most.execution.limits.gpus))?;

    let (asked, most) = (asked.execution.network, most.execution.network);
    if reach(asked) > reach(most) { Err(above("network", asked, most)) } else { Ok(()) }
}

fn reach(network: NetworkMode) -> u8 {
    match network {
        NetworkMode::None => 0,
        NetworkMode::Allowlist => 1,
        NetworkMode::Public => 2,
        NetworkMode::Direct => 3,
    }
}

fn within<T: PartialOrd + Display>(setting: &str, asked: Option<T>, most: Option<T>) -> Result<()> {
    match asked.zip(most) {
        Some((asked, most)) if asked > most => Err(above(setting, asked, most)),
        _ => Ok(()),
    }
}

fn above(setting: &str, asked: impl Display, most: impl Display) -> Error {
    Error::usage(format!("{setting} is {asked}, and the most that the service allows is {most}"))
        .hint("ask for less, or ask its operator to raise that in the chart's config")
}
