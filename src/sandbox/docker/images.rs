//! Having an image on the engine: finding, building, pulling, tagging and pushing.

use std::collections::{HashMap, VecDeque};
use std::fs::{File, TryLockError};
use std::process::Stdio;
use std::time::Duration;

use bollard::query_parameters::{BuildImageOptions, CreateImageOptions, InspectImageOptions, TagImageOptions};
use futures::{StreamExt, TryStreamExt};

use super::engine::{Engine, reason, status};
use crate::error::{Context, Error, Result};
use crate::event::Reporter;
use crate::sandbox::Image;
use crate::sandbox::image::Recipe;

/// How much of a failed build's log is quoted.
const QUOTED_LINES: usize = 12;
/// The lines of a build's log that are shown as progress.
const MILESTONES: &[&str] = &["Step ", "Collecting ", "Installing collected"];
/// A build or a pull may be silent for this long.
const PATIENCE: Duration = Duration::from_secs(3600);

impl Engine {
    pub async fn find_image(&self, name: &str) -> Result<Option<Image>> {
        match self.docker.inspect_image(name, None::<InspectImageOptions>).await {
            Ok(found) => Ok(Some(Image { name: name.into(), id: found.id.unwrap_or_default() })),
            Err(error) if status(&error) == Some(404) => Ok(None),
            Err(error) => Err(Error::setup(format!("cannot look for the image {name}: {}", reason(&error)))),
        }
    }

    /// The image of that name, made by `make` if it is absent. Of several processes, one makes it.
    async fn find_or(&self, name: &str, reporter: &Reporter, make: impl Future<Output = Result<()>>) -> Result<Image> {
        if let Some(image) = self.find_image(name).await? {
            return Ok(image);
        }
        let _turn = take_turn(name, reporter).await;
        if let Some(image) = self.find_image(name).await? {
            return Ok(image);
        }
        make.await?;
        self.find_image(name).await?.ok_or_else(|| Error::setup(format!("Docker has not kept the image {name}")))
    }

    pub async fn find_or_pull(&self, name: &str, reporter: &Reporter) -> Result<Image> {
        self.find_or(name, reporter, self.pull(name, reporter)).await
    }

    pub async fn find_or_build(&self, recipe: &Recipe, reporter: &Reporter) -> Result<Image> {
        self.find_or(&recipe.name(), reporter, self.build(recipe, reporter)).await
    }

    async fn pull(&self, name: &str, reporter: &Reporter) -> Result<()> {
        reporter.update(format!("Pulling the image {name}"));
        // With no tag at all, the engine would pull every one.
        let tag = (!name.contains('@')).then(|| split_tag(name).1.into());
        let options = CreateImageOptions { from_image: Some(name.into()), tag, ..Default::default() };
        let docker = self.docker.clone().with_timeout(PATIENCE);
        let Err(error) = docker.create_image(Some(options), None, None).try_for_each(async |_| Ok(())).await else {
            return Ok(());
        };
        // Only the `docker` command can use the logins that it has stored.
        self.run_docker(&["pull", "--", name]).await.map_err(|_| {
            Error::setup(format!("the image {name} is not on the engine, and cannot be pulled: {}", reason(&error)))
                .hint("check execution.image, and `docker login` if the registry is private")
        })
    }

    async fn build(&self, recipe: &Recipe, reporter: &Reporter) -> Result<()> {
        let name = recipe.name();
        reporter.update(format!("Building the sandbox image {name}. This is done once, and can take a few minutes"));
        let options = BuildImageOptions {
            dockerfile: "Dockerfile".into(),
            t: Some(name.clone()),
            // Behind many VPNs nothing else reaches the packages.
            networkmode: Some("host".into()),
            platform: recipe.platform.clone().unwrap_or_default(),
            buildargs: Some(self.proxies()),
            rm: true,
            forcerm: true,
            ..Default::default()
        };
        let context = bollard::body_full(recipe.archive().context("cannot pack the image's files")?.into());
        let docker = self.docker.clone().with_timeout(PATIENCE);
        let mut progress = docker.build_image(options, None, Some(context));
        let mut log = VecDeque::new();
        while let Some(step) = progress.next().await {
            let text = step.map_err(|error| {
                let log = log.iter().fold(String::new(), |text, line| format!("{text}\n  {line}"));
                Error::setup(format!("cannot build the sandbox image: {}{log}", reason(&error)))
                    .hint("check execution.packages and the network, or name a ready image in execution.image")
            })?;
            for line in text.stream.iter().flat_map(|text| text.lines()) {
                let line = anstream::adapter::strip_str(line).to_string();
                if MILESTONES.iter().any(|start| line.starts_with(start)) {
                    reporter.update(format!("Building the sandbox image: {:.80}", line));
                }
                log.extend((!line.trim().is_empty()).then_some(line));
                log.drain(..log.len().saturating_sub(QUOTED_LINES));
            }
        }
        Ok(())
    }

    /// Docker passes these to a build's commands, and keeps them out of the image.
    fn proxies(&self) -> HashMap<String, String> {
        let is_proxy = |name: &str| ["http_proxy", "https_proxy", "no_proxy"].contains(&name.to_lowercase().as_str());
        self.env
            .variables()
            .filter(|(name, _)| is_proxy(name))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    pub async fn tag(&self, image: &Image, name: &str) -> Result<()> {
        let (repository, tag) = split_tag(name);
        let options = TagImageOptions { repo: Some(repository.into()), tag: Some(tag.into()) };
        let tagged = self.docker.tag_image(&image.id, Some(options)).await;
        tagged.map_err(|error| Error::usage(format!("cannot tag the image as {name}: {}", reason(&error))))
    }

    pub async fn push(&self, name: &str) -> Result<()> {
        let pushed = self.run_docker(&["push", "--", name]).await.with_context(|| format!("cannot push {name}"));
        pushed.map_err(|error| error.hint("check the registry's name, and `docker login` to it"))
    }

    async fn run_docker(&self, arguments: &[&str]) -> Result<()> {
        let mut command = self.command("docker");
        let output = command.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output().await;
        let output = output.context("cannot run the docker command")?;
        output
            .status
            .success()
            .then_some(())
            .ok_or_else(|| Error::setup(String::from_utf8_lossy(&output.stderr).trim()))
    }
}

fn split_tag(name: &str) -> (&str, &str) {
    // The colon in `host:5000/name` starts no tag.
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"))
}

/// Waits until no other process is making this image. Without a lock, the work is only done twice.
async fn take_turn(name: &str, reporter: &Reporter) -> Option<File> {
    let path = std::env::temp_dir().join(format!("faraday-image-{:.16}.lock", blake3::hash(name.as_bytes()).to_hex()));
    // Another user's file can be locked, though not written.
    let lock = File::create_new(&path).or_else(|_| File::open(&path)).ok()?;
    let is_taken = || matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
    if is_taken() {
        reporter.update(format!("Waiting for another process, which is preparing the image {name}"));
        while is_taken() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
    Some(lock)
}
