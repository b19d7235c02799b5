//! Sandboxes as Docker containers.

mod container;
mod engine;
mod images;
mod launcher;
mod spec;

use std::path::PathBuf;

use bollard::models::{ContainerSummary, ContainerSummaryStateEnum};
use bollard::query_parameters::ListContainersOptions;

pub use engine::Engine;
pub(super) use launcher::connect;

use super::{MANAGED_BY, image};
use crate::config::Settings;
use crate::error::{Check, Context, Result};

/// In seconds. A container that is younger may be about to start.
const TIME_TO_START: i64 = 120;

/// Removes the sandboxes that are not running. One that is has a living owner, since it ends with its stdin.
pub(super) async fn clean(settings: &Settings, stuck: &[PathBuf]) -> Result<Vec<String>> {
    let engine = Engine::connect(&settings.env).await?;
    let filters = [("label", format!("{}={}", MANAGED_BY.0, MANAGED_BY.1)), ("name", container::NAME_PREFIX.into())];
    let filters = filters.map(|(name, value)| (name.into(), vec![value])).into();
    let ours = ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
    let containers = engine.docker.list_containers(Some(ours)).await.context("cannot list Docker's containers")?;
    let mut removed = Vec::new();
    for id in containers.into_iter().filter(is_abandoned).filter_map(|container| container.id) {
        container::remove(&engine.docker, &id).await;
        removed.push(format!("container {id:.12}"));
    }
    for work in stuck {
        container::scrub(&engine.docker, &image::base_name(&settings.config.execution), work).await;
    }
    Ok(removed)
}

fn is_abandoned(container: &ContainerSummary) -> bool {
    use ContainerSummaryStateEnum::{CREATED, DEAD, EXITED};
    let is_old = container.created.is_some_and(|time| time + TIME_TO_START < jiff::Timestamp::now().as_second());
    is_old && matches!(container.state, Some(CREATED | EXITED | DEAD))
}

pub(super) async fn doctor(settings: &Settings) -> Vec<Check> {
    let engine = match Engine::connect(&settings.env).await {
        Ok(engine) => engine,
        Err(error) => return vec![Check::new("Docker", Err(error))],
    };
    let execution = &settings.config.execution;
    let name = image::base_name(execution);
    let found = engine.find_image(&name).await.map(|found| match (found, &execution.image) {
        (Some(_), _) => name,
        (None, Some(_)) => format!("{name} is not here yet, and will be pulled on first use"),
        (None, None) => format!("{name} will be built on first use, or by `faraday image`"),
    });
    let reached = format!("{} (API {})", engine.host, engine.api_version);
    vec![Check::new("Docker", Ok(reached)), Check::new("image", found)]
}
