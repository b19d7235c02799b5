//! Requests to the API server, each with a time limit, and what their failures mean to the user.

use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::core::Status;
use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Error, Result, describe};

const PATIENCE: Duration = Duration::from_secs(30);
pub const ROLE_HINT: &str = "ask for the Role in deploy/kubernetes/role.yaml, or pass a --namespace where you have it";

pub trait Object:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug
{
}

impl<K> Object for K where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug
{
}

/// One namespace of a cluster.
#[derive(Clone)]
pub struct Api {
    pub client: Client,
}

pub enum Failure {
    Refused(Box<Status>),
    Unanswered(Error),
}

impl Api {
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    pub fn of<K: Object>(&self) -> kube::Api<K> {
        kube::Api::default_namespaced(self.client.clone())
    }

    /// A misspelt field is refused, where the server's habit is to drop it.
    pub async fn create<K: Object>(&self, object: &Value) -> Result<K, Failure> {
        let address = format!("{}?fieldValidation=Strict", self.of::<K>().resource_url());
        let request = hyper::Request::post(address).header("content-type", "application/json");
        let request = request.body(object.to_string().into_bytes()).map_err(kube::Error::HttpError)?;
        ask(self.client.request(request)).await
    }

    pub async fn patch<K: Object>(&self, name: &str, patch: Value) -> Result<K, Failure> {
        ask(self.of().patch(name, &PatchParams::default(), &Patch::Merge(patch))).await
    }

    pub async fn get_pod(&self, name: &str) -> Result<Option<Pod>, Failure> {
        ask(self.of().get_opt(name)).await
    }

    pub async fn list_pods(&self, selector: &str) -> Result<Vec<Pod>, Failure> {
        Ok(ask(self.of::<Pod>().list(&ListParams::default().labels(selector))).await?.items)
    }

    pub async fn delete_pod(&self, name: &str, grace_period_seconds: Option<u32>) -> Result<(), Failure> {
        self.delete::<Pod>(name, DeleteParams { grace_period_seconds, ..DeleteParams::background() }).await
    }

    pub async fn delete<K: Object>(&self, name: &str, how: DeleteParams) -> Result<(), Failure> {
        match ask(self.of::<K>().delete(name, &how)).await {
            Err(Failure::Refused(status)) if status.is_not_found() => Ok(()),
            other => other.map(drop),
        }
    }
}

pub async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    Ok(tokio::time::timeout(PATIENCE, request)
        .await
        .map_err(|_| Failure::Unanswered(unreachable(&format!("no answer in {} s", PATIENCE.as_secs()))))??)
}

fn unreachable(reason: &str) -> Error {
    Error::transient(format!("cannot reach the cluster: {reason}"))
        .hint("check that it is running and that `kubectl get pods` works, or choose another with --context")
}

impl Failure {
    /// Whether the object itself is the trouble: it is invalid, or admission forbids it.
    pub fn is_rejection(&self) -> bool {
        matches!(self, Self::Refused(status)
            if matches!(status.code, 400 | 403 | 422) && !lacks_permission(status) && !is_passing(status))
    }
}

fn lacks_permission(status: &Status) -> bool {
    status.is_forbidden() && status.message.contains("\" cannot ")
}

fn is_passing(status: &Status) -> bool {
    // A namespace or a quota that has just been made refuses pods until its controller has been there.
    let is_early = ["serviceaccount \"default\" not found", "status unknown for quota"];
    matches!(status.code, 408 | 409 | 429 | 500..) || is_early.iter().any(|words| status.message.contains(words))
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            kube::Error::Auth(error) => Self::Unanswered(
                Error::setup(format!("cannot get credentials for the cluster: {}", describe(&error)))
                    .hint("log in to the cluster again, so that `kubectl get pods` works"),
            ),
            other => Self::Unanswered(unreachable(describe(&other).trim_start_matches("ServiceError: "))),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let status = match failure {
            Failure::Unanswered(error) => return error,
            Failure::Refused(status) => status,
        };
        let message = format!("the cluster says: {}", status.message.trim());
        match status.code {
            _ if is_passing(&status) => Self::transient(message),
            _ if lacks_permission(&status) => Self::setup(message).hint(ROLE_HINT),
            401 => Self::setup("the cluster does not accept the kubeconfig's credentials")
                .hint("log in to it again, so that `kubectl get pods` works"),
            404 if status.details.is_some_and(|details| details.kind == "namespaces") => {
                Self::setup(message).hint("create the namespace, or pass another with --namespace")
            }
            _ => Self::setup(message),
        }
    }
}
