//! The settings of a replay. A stranger's run has a say in two things only: where the workspace appears in the
//! sandbox, and which of the images that are already here it runs on.

use std::path::PathBuf;

use crate::config::{AppRuntime, Backend, ConfigSource, InitMode, Settings};
use crate::error::{Error, Result};
use crate::event::Reporter;
use crate::record::{Metadata, RunFolder};
use crate::sandbox::{Image, image};

/// What the user has said, which outranks the record.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Choices {
    /// Where the code runs [default: where it ran, if the run is yours; else as in your config]
    #[arg(long, alias = "sandbox-backend", value_name = "BACKEND")]
    pub execution_backend: Option<Backend>,
    /// The folder with the run's input files [default: the run's source, if the run is yours; else as in your config]
    #[arg(long, value_name = "DIR")]
    pub workspace_source_root: Option<PathBuf>,
    /// Use this image in place of the recorded one
    #[arg(long, value_name = "NAME")]
    pub image: Option<String>,
}

pub async fn settings(
    run: &RunFolder,
    metadata: &Metadata,
    doubt: Option<&str>,
    usual: Settings,
    choices: Choices,
    reporter: &Reporter,
) -> Result<Settings> {
    let source = choices.workspace_source_root.map(|folder| usual.env.path(folder));
    let Settings { mut config, env, path, .. } = if let Some(doubt) = doubt {
        refuse_config_from(run, &usual, doubt)?;
        reporter.update(format!(
            "{doubt}, so your own config is used and not the run's. --workspace-source-root names its input files, \
             and --execution-backend its backend."
        ));
        usual
    } else {
        let lender = usual.path.filter(|_| metadata.settings.config_path.as_ref().is_none_or(|path| !path.is_file()));
        metadata.settings.recall(lender.map(ConfigSource::File), usual.env)?
    };
    let (workspace, execution) = (&mut config.runtime.workspace, &mut config.execution);
    (workspace.init_mode, workspace.keep_copy) = (InitMode::Copy, false);
    workspace.source_root = source.or(workspace.source_root.take());
    // Faraday's own container confined such code, and a replay does not run in one.
    if (config.runtime.backend, execution.backend) == (AppRuntime::Docker, Backend::Host) {
        execution.backend = Backend::Docker;
    }
    execution.backend = choices.execution_backend.unwrap_or(execution.backend);
    execution.workspace.mount_path.clone_from(&metadata.workspace_mount_path);

    let mut chosen = choices.image;
    for name in [&metadata.image_id, &metadata.image].into_iter().flatten().filter(|name| is_image_name(name)) {
        if chosen.is_none() && execution.backend == Backend::Docker && image::is_present(&env, name).await {
            chosen = Some(name.clone());
        }
    }
    // The name of an image that is built here already stands for its content.
    if chosen.is_none()
        && doubt.is_none()
        && execution.backend == Backend::Kubernetes
        && !image::is_built_here(execution)
    {
        chosen = pullable_digest(metadata);
        chosen
            .iter()
            .for_each(|name| reporter.update(format!("Using the recorded image {name}; --image names another.")));
    }
    if chosen.is_some() {
        (execution.image, execution.packages) = (chosen, Vec::new());
    }
    Ok(Settings { path, ..Settings::new(config, env)? })
}

/// In the run's folder, `faraday.yaml` and `.env` would be the stranger's.
fn refuse_config_from(run: &RunFolder, usual: &Settings, doubt: &str) -> Result<()> {
    let (Ok(folder), Ok(here)) = (run.path().canonicalize(), usual.env.cwd.canonicalize()) else { return Ok(()) };
    if here.starts_with(folder) {
        return Err(Error::usage(format!("{doubt}, so it cannot be replayed from inside its own folder"))
            .hint("change to the folder that holds its input files, and name the run from there"));
    }
    Ok(())
}

/// The image as a node resolved it. One that was loaded into the node is known there under no registry's name.
fn pullable_digest(metadata: &Metadata) -> Option<String> {
    fn short_name(image: &str) -> Option<&str> {
        image.rsplit('/').next()?.split([':', '@']).next()
    }
    let digest = metadata.image_id.as_deref()?.trim_start_matches("docker-pullable://");
    (digest.contains('@') && short_name(digest) == short_name(metadata.image.as_ref()?)).then(|| digest.into())
}

fn is_image_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c))
        && !name.contains("..")
}

/// How the place of the replay differs from that of the run, in a sentence.
pub fn change_of_place(metadata: &Metadata, settings: &Settings, image: Option<Image>) -> Option<String> {
    let described = |name: &str, id: &str| if id.is_empty() { name.to_owned() } else { format!("{name} ({id:.19})") };
    let recorded_id = metadata.image_id.as_deref().unwrap_or_default();
    let is_same = match (&metadata.image, &image) {
        (Some(name), Some(now)) if recorded_id.is_empty() || now.id.is_empty() => *name == now.name,
        (Some(_), Some(now)) => recorded_id == now.id,
        (recorded, now) => recorded.is_none() && now.is_none(),
    };
    let [then, now] = [
        (metadata.image.as_ref().map(|name| described(name, recorded_id)), metadata.execution_backend),
        (image.map(|image| described(&image.name, &image.id)), settings.config.execution.backend),
    ]
    .map(|(image, backend)| image.unwrap_or_else(|| format!("the {backend} backend")));
    (!is_same).then(|| format!("The image has changed: the run was on {then}, and the replay is on {now}."))
}
