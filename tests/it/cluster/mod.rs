//! Sandboxes as pods.

pub mod needs_cluster;
mod refusals;

use serde_json::{Value, json};

use crate::support::Project;

/// Sets keys of `execution.kubernetes`.
fn tuned(project: Project, kubernetes: Value) -> Project {
    project.config(json!({"execution": {"kubernetes": kubernetes}}))
}

/// Gives the project a kubeconfig of its own.
fn with_kubeconfig(project: Project, kubeconfig: &Value) -> Project {
    let path = project.outside("kubeconfig");
    std::fs::write(&path, kubeconfig.to_string()).unwrap();
    project.env("KUBECONFIG", path.to_str().unwrap())
}

fn kubeconfig(context: &str, cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": context,
        "contexts": [{"name": context, "context": {"cluster": context, "user": context}}],
        "clusters": [{"name": context, "cluster": cluster}],
        "users": [{"name": context, "user": user}],
    })
}
