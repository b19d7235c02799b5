//! What is refused before any cluster has answered.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::{kubeconfig, tuned, with_kubeconfig};
use crate::support::{Project, assert_contains};

fn project() -> Project {
    Project::new().script(json!([{"say": "done"}])).config(json!({"execution": {"image": "any"}}))
}

/// A project whose cluster hangs up on everyone.
fn stranded() -> Project {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = json!({"server": format!("http://{}", server.local_addr().unwrap())});
    std::thread::spawn(move || server.incoming().for_each(drop));
    with_kubeconfig(project(), &kubeconfig("lab", cluster, json!({"token": "any"})))
}

#[track_caller]
fn refusal(project: Project, flags: &[&str], code: i32) -> String {
    project.run(&[&["run", "--cluster", "a question"], flags].concat()).exits(code).stderr
}

#[test]
fn a_missing_kubeconfig_is_named() {
    let said = refusal(project(), &[], 1);
    assert_contains(&said, "there is no kubeconfig at");
    assert_contains(&said, "home/.kube/config");
}

#[test]
fn a_broken_kubeconfig_is_named_and_not_quoted() {
    let project = project().env("KUBECONFIG", "broken.yaml");
    project.write("broken.yaml", "users:\n- name: me\n  user: {token: hunter2hunter2, \n]");
    let said = refusal(project, &[], 1);
    assert_contains(&said, "cannot use broken.yaml");
    assert!(!said.contains("hunter2"), "{said}");
}

#[test]
fn contexts_come_from_every_listed_file() {
    let project = stranded();
    let other = project.write("other.yaml", kubeconfig("campus", json!({}), json!({})).to_string());
    let list = format!("absent:{}::{}", project.outside("kubeconfig").display(), other.display());
    let said = refusal(project.env("KUBECONFIG", &list), &["--context", "lap"], 2);
    assert_contains(&said, "no context \"lap\"");
    assert_contains(&said, "one of: lab, campus");
}

#[test]
fn an_unreachable_cluster_stops_the_run_and_fails_the_doctor() {
    assert_contains(&refusal(stranded(), &[], 1), "cannot reach the cluster");
    assert_contains(&stranded().run(&["doctor", "--cluster"]).exits(1).stdout, "the context lab at http://127.0.0.1");
}

#[test]
fn a_namespace_cannot_change_the_address() {
    assert_contains(&refusal(stranded(), &["--namespace", "a/../b"], 2), "cannot be a namespace");
}

#[test]
fn local_folders_cannot_be_bound_or_mounted() {
    let bind = json!({"runtime": {"workspace": {"init_mode": "bind"}}});
    let mounts = json!({"execution": {"mounts": [{"source": ".", "target": "/data"}]}});
    for config in [bind, mounts] {
        assert_contains(&refusal(project().config(config), &[], 2), "execution.kubernetes.pod");
    }
}

#[test]
fn settings_that_would_break_the_pod_or_the_node_are_refused() {
    let sandbox = |field: &str, value: Value| json!({"pod": {"containers": [{"name": "sandbox", field: value}]}});
    for (kubernetes, remedy) in [
        (json!({"pod": {"hostNetwork": true}}), "execution.network: direct"),
        (json!({"pod": {"hostPID": true}}), "leave out hostPID"),
        (json!({"pod": {"restartPolicy": "Always"}}), "sets restartPolicy"),
        (json!({"pod": {"containers": {"name": "sandbox"}}}), "not a list"),
        (json!({"pod": {"containers": [{"name": "main", "resources": {}}]}}), "is named `sandbox`"),
        (json!({"pod": {"containers": ["sandbox"]}}), "is named `sandbox`"),
        (sandbox("image", json!("other")), "set execution.image"),
        (sandbox("command", json!(["sleep"])), "sets the sandbox's command"),
        (json!({"requests": {"memory": "1GB"}}), "256Mi or 2Gi"),
    ] {
        assert_contains(&refusal(tuned(project(), kubernetes), &[], 2), remedy);
    }
}
