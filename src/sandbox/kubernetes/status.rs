//! What a pod's status means for its sandbox.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition, PodStatus};

use super::image;
use super::isolation::CUTTER;
use super::manifest::CONTAINER;
use super::watch::Sighting;
use crate::error::Error;

const PULL_FAILURES: &[&str] = &["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];
const START_FAILURES: &[&str] = &["CreateContainerConfigError", "CreateContainerError", "RunContainerError"];
/// A node or a registry that is asked for many images at once turns some away for now.
const THROTTLING: &[&str] = &["QPS exceeded", "toomanyrequests", "Too Many Requests"];

pub enum State {
    /// With the reason, if the status has one.
    Starting(Option<String>),
    Running,
    Dead(Error),
}

impl Sighting {
    pub fn state(&self) -> State {
        match (self.pod.as_deref(), self.is_gone) {
            (pod, true) => State::Dead(deletion(pod)),
            (Some(pod), false) => state(pod),
            (None, false) => State::Starting(None),
        }
    }

    pub fn death(&self) -> Option<Error> {
        match self.state() {
            State::Dead(reason) => Some(reason),
            State::Starting(_) | State::Running => None,
        }
    }
}

pub fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

pub fn state(pod: &Pod) -> State {
    if pod.metadata.deletion_timestamp.is_some() {
        return State::Dead(deletion(Some(pod)));
    }
    let Some(status) = &pod.status else { return State::Starting(None) };
    let death = (eviction(status).filter(|_| has_ended(pod)))
        .or_else(|| containers(status).find_map(|container| failure(pod, container)))
        .or_else(|| has_ended(pod).then(|| Error::transient(with_detail("the pod has ended", &status.message))));
    match death {
        Some(reason) => State::Dead(reason),
        None if container(pod, CONTAINER).is_some_and(is_running) => State::Running,
        None => State::Starting(obstacle(status)),
    }
}

/// The sandbox's image as it was named, and as the node has resolved it.
pub fn image_digest(pod: &Pod) -> Option<(String, String)> {
    let digest = Some(container(pod, CONTAINER)?.image_id.clone()).filter(|digest| !digest.is_empty());
    pod.spec.as_ref()?.containers.iter().find(|container| container.name == CONTAINER)?.image.clone().zip(digest)
}

fn container<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerStatus> {
    containers(pod.status.as_ref()?).find(|container| container.name == name)
}

/// Why the pod could not cut its network, although it was admitted. Some runtimes do not let it.
pub fn failed_cut(pod: &Pod) -> Option<String> {
    let ending = ending(container(pod, CUTTER)?).filter(|ending| ending.exit_code != 0)?;
    let last_line = ending.message.as_ref().and_then(|message| Some(message.lines().last()?.to_owned()));
    let is_fine_otherwise = pod.metadata.deletion_timestamp.is_none() && is_running(container(pod, CONTAINER)?);
    is_fine_otherwise.then(|| with_detail(&format!("the container {CUTTER} failed"), &last_line))
}

fn containers(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten()
}

fn is_running(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| state.running.is_some())
}

fn ending(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

fn condition<'a>(status: &'a PodStatus, kind: &str, holds: &str) -> Option<&'a PodCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == kind && condition.status == holds)
}

fn with_detail(what: &str, detail: &Option<String>) -> String {
    match detail.as_deref().map(str::trim) {
        None | Some("") => what.into(),
        Some(detail) => format!("{what}: {}", detail.trim_end_matches('.')),
    }
}

fn deletion(pod: Option<&Pod>) -> Error {
    pod.and_then(|pod| eviction(pod.status.as_ref()?)).unwrap_or_else(|| Error::transient("the pod was deleted"))
}

fn eviction(status: &PodStatus) -> Option<Error> {
    let detail = match condition(status, "DisruptionTarget", "True") {
        Some(disruption) => &disruption.message,
        None if status.reason.as_deref() == Some("Evicted") => &status.message,
        None => return None,
    };
    Some(Error::transient(with_detail("the pod was evicted", detail)))
}

fn failure(pod: &Pod, container: &ContainerStatus) -> Option<Error> {
    let ContainerStatus { name, image, .. } = container;
    if let Some(waiting) = &container.state.as_ref()?.waiting {
        let (reason, detail) = (waiting.reason.as_deref()?, &waiting.message);
        if PULL_FAILURES.contains(&reason) && !is_throttled(detail) {
            let message = with_detail(&format!("the cluster cannot pull the image {image} ({reason})"), detail);
            return Some(Error::setup(message).hint(image::remedy(image)));
        }
        let message = with_detail(&format!("the container {name} cannot start from the image {image}"), detail);
        return START_FAILURES.contains(&reason).then(|| Error::setup(message));
    }
    let ending = ending(container)?;
    let mut inits = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
    let is_vital = name == CONTAINER || (has_ended(pod) && inits.any(|init| init.name == *name));
    match (ending.reason.as_deref().unwrap_or("Error"), ending.exit_code) {
        (_, 0) if name == CONTAINER => Some(Error::transient("the pod has ended, having heard nothing for too long")),
        (_, 0) => None,
        _ if !is_vital => failed_cut(pod).map(Error::setup),
        ("OOMKilled", _) => Some(Error::setup("the pod ran out of memory").hint("raise execution.limits.memory")),
        (reason, code) => {
            let what = format!("the container {name} of the image {image} ended ({reason}, exit code {code})");
            let error = Error::setup(with_detail(&what, &ending.message));
            Some(error.hint("check that the image is for the nodes' architecture, with python3 3.8+ on its PATH"))
        }
    }
}

fn is_throttled(detail: &Option<String>) -> bool {
    detail.as_ref().is_some_and(|detail| THROTTLING.iter().any(|words| detail.contains(words)))
}

fn obstacle(status: &PodStatus) -> Option<String> {
    if let Some(unscheduled) = condition(status, "PodScheduled", "False") {
        // What follows is the scheduler's account of whom it could not preempt.
        let detail = unscheduled.message.as_deref().and_then(|message| message.split(" preemption: ").next());
        return Some(with_detail("it cannot be scheduled yet", &detail.map(Into::into)));
    }
    let waiting = containers(status).find_map(|container| container.state.as_ref()?.waiting.as_ref()?.message.clone());
    let preparing = status.init_container_statuses.iter().flatten().find(|container| is_running(container));
    waiting.or_else(|| preparing.map(|container| format!("its init container {} is running", container.name)))
}
