//! What code in a pod can reach and see.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::access::scientist;
use super::{HOLD, failure, held_pod, name, release, spawn, wait_for, wait_until_empty};
use crate::cluster::tuned;
use crate::sandbox::play::{bash, play, python, replies};
use crate::support::cluster::{Namespace, host_ip, sandbox_image};
use crate::support::{Project, assert_contains};

fn direct(project: Project) -> Project {
    project.config(json!({"execution": {"network": "direct"}}))
}

fn enforce(namespace: &Namespace, level: &str) {
    let label = format!("pod-security.kubernetes.io/enforce={level}");
    namespace.kubectl(&["label", "--overwrite", "namespace", &namespace.name, &label]);
}

#[test]
fn code_reaches_neither_the_api_server_nor_pods_nor_the_node() {
    let namespace = Namespace::new();
    let serve = format!("python3 -m http.server 8000 & until curl -so /dev/null localhost:8000; do :; done; {HOLD}");
    let (_neighbour, _project) = spawn(direct(namespace.project()), &[bash(&serve)]);
    let neighbour = &held_pod(&namespace)["status"];
    let machine = TcpListener::bind((host_ip(), 0)).unwrap();
    let others = json!([
        [neighbour["hostIP"], 10250],
        [neighbour["podIP"], 8000],
        [host_ip(), machine.local_addr().unwrap().port()]
    ]);
    let probe = format!(
        "import os, socket\n\
         api = os.environ['KUBERNETES_SERVICE_HOST'], 443\n\
         print([socket.socket().connect_ex(tuple(address)) == 0 for address in [api, *{others}]])"
    );
    play(direct(namespace.project()), [python(&probe)]).0[0].is("[True, True, True, True]");
    play(namespace.project(), [python(&probe)]).0[0].is("[False, False, False, False]");
}

#[test]
fn the_pod_has_no_privileges_and_its_spec_no_secrets() {
    let namespace = Namespace::new();
    let env = json!({"LAB_TOKEN": "${OWN_TOKEN}", "PYTHONSTARTUP": "$(PAGER)$$"});
    let project = namespace.project().env("OWN_TOKEN", "s3cr3t-value").config(json!({"execution": {"env": env}}));
    let look = "echo $(id -u) ${#LAB_TOKEN} $PYTHONSTARTUP; test ! -e /var/run/secrets/kubernetes.io";
    let (running, _project) = spawn(project, &[bash(HOLD), bash(look)]);
    let pod = held_pod(&namespace);
    let objects = namespace.list("pods,jobs");
    let log = namespace.kubectl(&["logs", &name(&pod)]);
    release(&namespace, &pod);
    replies::<2>(&running.finish().exits(0))[1].is("1000 12 $(PAGER)$$");

    assert_eq!((objects.len(), log.as_str()), (2, ""));
    assert!(objects.iter().all(|object| object["metadata"]["labels"]["app.kubernetes.io/managed-by"] == "faraday"));
    assert!(!json!(objects).to_string().contains("s3cr3t"));
    let sandbox = &pod["spec"]["containers"][0];
    assert_eq!((&sandbox["name"], &sandbox["imagePullPolicy"]), (&json!("sandbox"), &json!("IfNotPresent")));
    assert!(namespace.list("pods,jobs").is_empty());
}

#[test]
fn a_policy_that_is_not_enforced_stops_the_run() {
    let namespace = Namespace::new();
    enforce(&namespace, "restricted");
    let said = failure(namespace.project());
    assert_contains(&said, "its NetworkPolicy is not enforced, and it reaches the API server, its node");
    assert_contains(&said, "violates PodSecurity");
    assert_contains(&said, "network: direct");
    wait_until_empty(&namespace);
    play(direct(namespace.project()), [bash("echo on")]).0[0].is("on");
}

#[test]
fn a_runtime_that_forbids_the_cut_falls_back_on_a_policy() {
    let namespace = Namespace::new();
    let powerless = json!({"name": "cut-network", "securityContext": {"capabilities": {"add": []}}});
    let said = failure(tuned(namespace.project(), json!({"pod": {"containers": [powerless]}})));
    assert_contains(&said, "its NetworkPolicy is not enforced");
    assert_contains(&said, "the container cut-network failed: PermissionError");
    wait_until_empty(&namespace);
}

#[test]
fn a_policy_that_is_enforced_is_relied_on() {
    let namespace = Namespace::new();
    enforce(&namespace, "baseline");
    let gated = tuned(scientist(&namespace, "")(), json!({"pod": {"schedulingGates": [{"name": "test"}]}}));
    let (running, _project) = spawn(gated, &[bash("echo ran")]);
    let policy = wait_for("there is a policy", || namespace.list("networkpolicies").pop());
    let pod = name(&policy);
    let selector = json!({"matchLabels": {"faraday.dev/sandbox": pod}});
    assert_eq!(policy["spec"], json!({"podSelector": selector, "policyTypes": ["Ingress", "Egress"]}));
    assert_eq!(namespace.list("pods")[0]["metadata"]["labels"]["faraday.dev/sandbox"], pod);

    // The rig's network plugin ignores policies, so an ephemeral container stands in for one that does not.
    enforce(&namespace, "privileged");
    let plugin = json!({
        "name": "plugin",
        "image": sandbox_image(),
        "command": ["python3", "-c", include_str!("../../../../src/sandbox/kubernetes/cut.py")],
        "env": [{"name": "POD_IP", "value": "pod"}, {"name": "NODE_IP", "value": "node"}],
        "securityContext": {"runAsNonRoot": false, "runAsUser": 0, "capabilities": {"add": ["NET_ADMIN"]}},
    });
    let patch = |flag: &str, spec: Value| {
        namespace.kubectl(&["patch", "pod", &pod, flag, "-p", &json!({"spec": spec}).to_string()])
    };
    patch("--subresource=ephemeralcontainers", json!({"ephemeralContainers": [plugin]}));
    patch("--type=merge", json!({"schedulingGates": []}));
    replies::<1>(&running.finish().exits(0))[0].is("ran");
    wait_until_empty(&namespace);
}
