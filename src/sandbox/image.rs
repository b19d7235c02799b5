//! Which image a config asks for, and the recipes of those that Faraday builds.

use std::io;

use super::docker::Engine;
use super::{Image, MANAGED_BY};
use crate::config::{Env, Execution};
use crate::error::{Error, Result};
use crate::event::Reporter;

pub(super) const DOCKERFILE: &str = include_str!("../../deploy/sandbox/Dockerfile");
pub(super) const REQUIREMENTS: &str = include_str!("../../deploy/sandbox/requirements.txt");

/// All that an image is built from. Its name follows from that, so a changed recipe is built anew.
#[derive(Debug, Clone)]
pub struct Recipe {
    pub dockerfile: String,
    pub requirements: String,
    pub platform: Option<String>,
}

impl Recipe {
    fn science(platform: Option<&str>) -> Self {
        Self { dockerfile: DOCKERFILE.into(), requirements: REQUIREMENTS.into(), platform: platform.map(Into::into) }
    }

    /// `execution.packages`, on top of another image. `base_id` makes it follow a name that moves.
    fn packages(execution: &Execution, base: &str, base_id: &str, platform: Option<&str>) -> Self {
        let dockerfile = format!(
            "FROM {base}\n\
             USER 0\n\
             COPY requirements.txt /opt/faraday/packages.txt\n\
             RUN PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir -r /opt/faraday/packages.txt\n\
             LABEL {}={} faraday.dev/base=\"{base_id}\"\n",
            MANAGED_BY.0, MANAGED_BY.1
        );
        Self { dockerfile, requirements: execution.packages.join("\n") + "\n", platform: platform.map(Into::into) }
    }

    pub fn name(&self) -> String {
        let content = [&*self.dockerfile, &*self.requirements, self.platform.as_deref().unwrap_or_default()].join("\0");
        format!("faraday-sandbox:{:.12}", blake3::hash(content.as_bytes()).to_hex())
    }

    pub fn archive(&self) -> io::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(Vec::new());
        for (name, content) in [("Dockerfile", &self.dockerfile), ("requirements.txt", &self.requirements)] {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, name, content.as_bytes())?;
        }
        archive.into_inner()
    }
}

pub(super) fn base_name(execution: &Execution) -> String {
    execution.image.clone().unwrap_or_else(|| Recipe::science(None).name())
}

/// The image's name, as far as it is known without an engine: packages on a named image also depend on its id.
pub fn name(execution: &Execution) -> String {
    let base = base_name(execution);
    if execution.packages.is_empty() { base } else { Recipe::packages(execution, &base, "", None).name() }
}

pub fn is_built_here(execution: &Execution) -> bool {
    execution.image.is_none() || !execution.packages.is_empty()
}

/// Whether the local Docker engine has that name or id. Nothing is pulled or built.
pub async fn is_present(env: &Env, name: &str) -> bool {
    let Ok(engine) = Engine::connect(env).await else { return false };
    engine.find_image(name).await.is_ok_and(|found| found.is_some())
}

/// The configured image on the local Docker engine, built or pulled if it is absent.
pub async fn provide(
    engine: &Engine,
    execution: &Execution,
    platform: Option<&str>,
    reporter: &Reporter,
) -> Result<Image> {
    let (base, base_id) = match &execution.image {
        Some(name) if name.is_empty() || name.contains(char::is_whitespace) => {
            return Err(Error::usage(format!("execution.image: {name:?} is not the name of an image")));
        }
        Some(name) => engine.find_or_pull(name, reporter).await.map(|image| (image.clone(), image.id))?,
        None => (engine.find_or_build(&Recipe::science(platform), reporter).await?, String::new()),
    };
    if execution.packages.is_empty() {
        return Ok(base);
    }
    engine.find_or_build(&Recipe::packages(execution, &base.name, &base_id, platform), reporter).await
}

/// One Dockerfile that needs no other file, for building elsewhere.
pub fn dockerfile(execution: &Execution) -> String {
    let inline = |recipe: Recipe| {
        let copy = |line: &str| match line.strip_prefix("COPY requirements.txt ") {
            Some(target) => format!("COPY <<'REQUIREMENTS' {target}\n{}REQUIREMENTS\n", recipe.requirements),
            None => format!("{line}\n"),
        };
        recipe.dockerfile.lines().map(copy).collect::<String>()
    };
    let base = execution.image.as_ref().map_or_else(|| inline(Recipe::science(None)), |name| format!("FROM {name}\n"));
    if execution.packages.is_empty() {
        return base;
    }
    base + inline(Recipe::packages(execution, "", "", None)).trim_start_matches("FROM ")
}

/// What is installed, for the system prompt.
pub fn describe(execution: &Execution) -> String {
    let base = match &execution.image {
        Some(name) => format!("The image is {name}; `pip list` shows its Python packages."),
        None => {
            let main = REQUIREMENTS.lines().take_while(|line| !line.is_empty()).filter(|line| !line.starts_with('#'));
            format!("Debian with Python 3.11 and: {}.", main.collect::<Vec<_>>().join(", ").replace("==", " "))
        }
    };
    // A requirement may be an address with a password in it.
    let names = execution.packages.iter().filter_map(|line| line.split(['@', ' ']).next());
    let names: Vec<_> = names.filter(|name| !name.contains('/') && !name.starts_with('-')).collect();
    if names.is_empty() { base } else { format!("{base} Also installed: {}.", names.join(", ")) }
}
