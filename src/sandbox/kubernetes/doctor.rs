//! `faraday doctor --cluster`: access, each permission, and a trial pod for the image and the isolation.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::Client;
use tokio_util::sync::CancellationToken;

use super::access::Access;
use super::api::{ROLE_HINT, ask};
use super::manifest::Blueprint;
use super::start::Start;
use super::{Cluster, image};
use crate::config::Settings;
use crate::error::{Check, Context, Error, Result};
use crate::event::Reporter;
use crate::sandbox::docker::Engine;
use crate::sandbox::{self, Instance};

const TRIAL_PATIENCE: Duration = Duration::from_secs(120);

/// The rules of `deploy/kubernetes/role.yaml`: a group, a resource and its verbs.
const NEEDED: &[(&str, &str, &[&str])] = &[
    ("", "pods", &["create", "get", "list", "watch", "delete"]),
    ("", "pods/exec", &["create", "get"]),
    ("", "events", &["list", "watch"]),
    ("batch", "jobs", &["create", "patch", "delete"]),
    ("networking.k8s.io", "networkpolicies", &["create"]),
];

pub async fn doctor(settings: &Settings) -> Vec<Check> {
    let reached = async {
        let access = Access::find(settings).await?;
        let version = ask(access.client.apiserver_version()).await.map_err(Error::from).context(&access.description)?;
        Ok((access, version.git_version))
    };
    let (access, version) = match reached.await {
        Ok(reached) => reached,
        Err(error) => return vec![Check::new("cluster", Err(error))],
    };
    let (description, namespace) = (&access.description, access.client.default_namespace());
    let mut checks = vec![Check::new("cluster", Ok(format!("{description}, {version}, namespace {namespace}")))];
    for (group, resource, verbs) in NEEDED {
        checks.push(Check::new("permission", permission(&access.client, group, resource, verbs).await));
    }
    if checks.iter().all(|check| check.finding.is_ok()) {
        checks.extend(trial(settings, access).await.unwrap_or_else(|error| vec![Check::new("pod", Err(error))]));
    }
    checks
}

async fn permission(client: &Client, group: &str, resource: &str, verbs: &[&str]) -> Result<String> {
    let allowed = try_join_all(verbs.iter().map(|verb| is_allowed(client, group, resource, verb))).await?;
    let denied: Vec<_> = verbs.iter().zip(allowed).filter(|(_, allowed)| !allowed).map(|(verb, _)| *verb).collect();
    if denied.is_empty() {
        return Ok(format!("{resource}: {}", verbs.join(", ")));
    }
    Err(Error::setup(format!("{resource}: you may not {}", denied.join(", "))).hint(ROLE_HINT))
}

async fn is_allowed(client: &Client, group: &str, resource: &str, verb: &str) -> Result<bool> {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let resource_attributes = Some(ResourceAttributes {
        namespace: Some(client.default_namespace().into()),
        group: Some(group.into()),
        resource: Some(resource.into()),
        subresource: Some(subresource.into()),
        verb: Some(verb.into()),
        ..Default::default()
    });
    let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
    let review = SelfSubjectAccessReview { spec, ..Default::default() };
    let answer = ask(kube::Api::all(client.clone()).create(&Default::default(), &review)).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

/// Does what a run does, short of building an image.
async fn trial(settings: &Settings, Access { client, loader, .. }: Access) -> Result<Vec<Check>> {
    let (execution, silent) = (&settings.config.execution, Reporter::silent());
    if image::is_built_for(execution, loader.as_ref())
        && let Ok(engine) = Engine::connect(&settings.env).await
        && engine.find_image(&sandbox::image::name(execution)).await?.is_none()
    {
        return Ok(vec![Check::new("image", Ok("is built on first use, so no pod was tried".into()))]);
    }
    let name = image::provide(settings, loader.as_ref(), &silent).await?;
    let mut blueprint = Blueprint::new(settings, &name)?;
    blueprint.start_timeout = blueprint.start_timeout.min(TRIAL_PATIENCE);
    let cluster = Cluster::connect(client).await?;
    let pod =
        Start::new(&cluster, &blueprint, &silent, &CancellationToken::new()).fresh(None, &BTreeMap::new()).await?;
    pod.remove().await;
    Ok(vec![
        Check::new("image", Ok(format!("{name} runs in a pod"))),
        Check::new("isolation", Ok(pod.isolation.describe().into())),
    ])
}
