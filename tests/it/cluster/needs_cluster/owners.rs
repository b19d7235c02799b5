//! What the service builds on: pods that belong to an object and outlive the process, and warm pods.

use std::sync::Arc;

use faraday::event::Reporter;
use faraday::sandbox::Launcher;
use faraday::sandbox::kubernetes::{Owner, Pods};
use serde_json::{Value, json};

use super::{HOLD, held_pod, name, set_quota, wait_for, wait_until_empty};
use crate::sandbox::live::Live;
use crate::sandbox::play::{bash, limited, replies, scripted};
use crate::support::cluster::Namespace;
use crate::support::{Project, wait_until};

async fn connect(project: &Project) -> Arc<Pods> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    Pods::connect(&project.settings(), &Reporter::silent()).await.unwrap()
}

fn owner(namespace: &Namespace, name: &str) -> Owner {
    let uid = namespace.kubectl(&["create", "configmap", name, "--output=jsonpath={.metadata.uid}"]);
    let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid});
    Owner { reference: serde_json::from_value(reference).unwrap(), labels: [("team".into(), name.into())].into() }
}

async fn hostname(project: &Project, launcher: Arc<dyn Launcher>) -> (String, Live) {
    let live = Live::start_with(project, launcher).await;
    (live.bash("hostname").await.trim().into(), live)
}

/// The name of the one warm pod, once it is ready and is not `last`.
fn warm_pod(namespace: &Namespace, pods: &Pods, last: &str) -> String {
    let is_next = |pod: &Value| pod["metadata"]["labels"]["faraday.dev/warm"] == "pool" && name(pod) != last;
    let next = wait_for("there is a pod in the pool", || namespace.list("pods").into_iter().find(is_next));
    wait_until("it is warm", || pods.warm_count() == 1);
    name(&next)
}

#[tokio::test(flavor = "multi_thread")]
async fn an_owner_gets_its_own_pod_back_and_takes_it_along() {
    let namespace = Namespace::new();
    let (project, first, second) = (namespace.project(), owner(&namespace, "first"), owner(&namespace, "second"));
    let (pod, before) = hostname(&project, connect(&project).await.owned_by(first.clone())).await;
    before.python("kept = 42").await;
    before.sandbox.detach().await;
    drop(before);

    let restarted = connect(&project).await;
    let (other_pod, other) = hostname(&namespace.project(), restarted.owned_by(second)).await;
    assert_ne!(other_pod, pod);
    other.sandbox.close().await;
    let after = Live::start_with(&project, restarted.owned_by(first)).await;
    assert!(after.sandbox.is_reattached().await.unwrap());
    assert_eq!(after.python("kept").await.trim(), "42");

    assert_eq!(namespace.list("pods")[0]["metadata"]["labels"]["team"], "first");
    namespace.kubectl(&["delete", "configmap", "first"]);
    wait_until_empty(&namespace);
}

#[test]
fn runs_with_one_query_id_do_not_meet() {
    let namespace = Namespace::new();
    let arguments = ["--json", "--query-id", "same", "a question"];
    let first = scripted(namespace.project(), &[bash(HOLD)]);
    let _running = first.spawn(&arguments);
    held_pod(&namespace);
    let second = scripted(namespace.project(), &[bash("test ! -e /tmp/held && echo alone")]);
    replies::<1>(&second.run(&arguments).exits(0))[0].is("alone");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_warm_pod_serves_one_query_and_the_pool_refills() {
    let namespace = Namespace::new();
    let project = namespace.project();
    let pods = connect(&project).await;
    pods.keep_warm("pool", 1).await.unwrap();
    let lost = warm_pod(&namespace, &pods, "");
    namespace.kubectl(&["delete", "pod", &lost, "--wait=false"]);
    let warm = warm_pod(&namespace, &pods, &lost);

    let (used, live) = hostname(&project, pods.owned_by(owner(&namespace, "query"))).await;
    assert_eq!(used, warm);
    let metadata = &namespace.list("pods").into_iter().find(|pod| name(pod) == used).unwrap()["metadata"];
    assert_eq!(metadata["ownerReferences"][0]["name"], "query");
    assert_eq!(metadata["labels"].get("faraday.dev/warm"), None);
    live.sandbox.close().await;
    warm_pod(&namespace, &pods, &used);
    drop((live, pods));
    wait_until_empty(&namespace);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_warm_pod_that_does_not_suit_makes_room() {
    let namespace = Namespace::new();
    set_quota(&namespace, json!({"pods": 1}));
    let pods = connect(&namespace.project()).await;
    pods.keep_warm("pool", 1).await.unwrap();
    let warm = warm_pod(&namespace, &pods, "");
    let smaller = limited(namespace.project(), json!({"memory": "1Gi"}));
    assert_ne!(hostname(&smaller, pods.owned_by(owner(&namespace, "query"))).await.0, warm);
}
