//! Permissions, `doctor`, `clean`, and getting an image into a local cluster.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{HOLD, failure, held_pod, name, release, spawn, wait_until_empty};
use crate::cluster::{kubeconfig, tuned, with_kubeconfig};
use crate::sandbox::play::{bash, play, replies};
use crate::support::cluster::{Namespace, sandbox_image};
use crate::support::{Project, assert_contains, read, repository};

/// A project that reaches the rig under another context's name, and as `user` if one is given.
fn project_as(namespace: &Namespace, context: &str, user: Option<Value>) -> Project {
    let rig = namespace.kubectl(&["config", "view", "--raw", "--minify", "--output", "json"]);
    let mut rig: Value = serde_json::from_str(&rig).unwrap();
    let user = user.unwrap_or_else(|| rig["users"][0]["user"].take());
    with_kubeconfig(namespace.project(), &kubeconfig(context, rig["clusters"][0]["cluster"].take(), user))
}

/// A service account with the Role of `deploy/`, less the rule for one resource.
pub fn scientist(namespace: &Namespace, without: &str) -> impl Fn() -> Project {
    let mut role: Value = serde_yaml::from_str(&read(repository().join("deploy/kubernetes/role.yaml"))).unwrap();
    role["rules"].as_array_mut().unwrap().retain(|rule| rule["resources"][0] != without);
    namespace.apply(role);
    namespace.kubectl(&["create", "serviceaccount", "scientist"]);
    let account = format!("--serviceaccount={}:scientist", namespace.name);
    namespace.kubectl(&["create", "rolebinding", "scientist", "--role=faraday-user", &account]);
    let user = json!({"token": namespace.kubectl(&["create", "token", "scientist"]).trim()});
    move || project_as(namespace, "lab", Some(user.clone()))
}

#[test]
fn the_role_is_enough() {
    let namespace = Namespace::new();
    let project = scientist(&namespace, "");
    let checks = project().script(json!([])).run(&["doctor", "--cluster"]).exits(0).stdout;
    assert_contains(&checks, &format!("{} runs in a pod", sandbox_image()));

    // Only an event explains this wait.
    let volumes = json!([{"name": "late", "configMap": {"name": "late"}}]);
    let sandbox = json!({"name": "sandbox", "volumeMounts": [{"name": "late", "mountPath": "/late"}]});
    let delayed = tuned(project(), json!({"pod": {"volumes": volumes, "containers": [sandbox]}}));
    let (mut running, _project) = spawn(delayed, &[bash(HOLD), bash("echo again")]);
    running.wait_for("Waiting for the sandbox's pod: MountVolume.SetUp failed");
    namespace.kubectl(&["create", "configmap", "late"]);
    namespace.kubectl(&["delete", "pod", &name(&held_pod(&namespace)), "--wait=false"]);
    replies::<2>(&running.finish().exits(0))[1].is("again");
    wait_until_empty(&namespace);
}

#[test]
fn a_missing_permission_is_named_by_the_doctor_and_by_a_run() {
    let namespace = Namespace::new();
    let project = scientist(&namespace, "pods/exec");
    let checks = project().script(json!([])).run(&["doctor", "--cluster"]).exits(1).stdout;
    assert_contains(&checks, "pods/exec: you may not create, get");
    let said = failure(project());
    assert_contains(&said, "resource \"pods/exec\"");
    assert_contains(&said, "deploy/kubernetes/role.yaml");
    wait_until_empty(&namespace);
}

#[test]
fn stale_credentials_and_a_missing_namespace_have_their_remedies() {
    let namespace = Namespace::new();
    assert_contains(&failure(project_as(&namespace, "lab", Some(json!({"token": "stale"})))), "log in to it again");
    let absent = json!({"namespace": format!("{}-absent", namespace.name)});
    assert_contains(&failure(tuned(namespace.project(), absent)), "create the namespace");
}

#[test]
fn clean_removes_only_the_pods_that_have_ended() {
    let namespace = Namespace::new();
    let (running, project) = spawn(namespace.project(), &[bash(HOLD)]);
    let living = held_pod(&namespace);
    let container = json!({"name": "sandbox", "image": sandbox_image(), "command": ["true"]});
    namespace.apply(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "ended", "labels": living["metadata"]["labels"]},
        "spec": {"restartPolicy": "Never", "containers": [container]},
    }));
    namespace.kubectl(&["wait", "pod/ended", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=120s"]);
    assert_eq!(project.run(&["clean"]).exits(0).stdout, "Removed the pod ended\n");
    release(&namespace, &living);
    replies::<1>(&running.finish().exits(0))[0].lacks("lost");
}

/// Neither kind nor minikube can run where the rig is needed, so a script takes the tool's place.
fn with_tool(project: Project, tool: &str, script: &str) -> Project {
    let path = project.outside(tool);
    fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
    let search = format!("{}:{}", path.parent().unwrap().display(), std::env::var("PATH").unwrap());
    project.env("PATH", &search)
}

#[test]
fn the_image_is_loaded_into_kind_and_minikube() {
    let (namespace, image) = (Namespace::new(), sandbox_image());
    for (context, tool, arguments) in [
        ("kind-lab", "kind", format!("load docker-image {image} --name lab")),
        ("minikube", "minikube", format!("image load {image} --profile minikube --overwrite=false")),
    ] {
        let project = project_as(&namespace, context, None).config(json!({"execution": {"image": null}}));
        let (_, played) = play(with_tool(project, tool, "echo \"$@\" >> \"$0.log\""), [bash("true")]);
        assert_eq!(read(played.project.outside(&format!("{tool}.log"))).trim(), arguments);
    }
    let broken = with_tool(project_as(&namespace, "kind-lab", None), "kind", "echo no nodes found >&2; exit 1");
    assert_contains(&failure(broken), &format!("cannot load the image {image} into the cluster: no nodes found"));
}
