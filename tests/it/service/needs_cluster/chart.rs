//! The chart, with the image `faraday:test`, which `tests/run` makes from the binary under test.

use std::process::Output;

use serde_json::{Value, json};

use super::lab::{Lab, prompt};
use super::relay::Relay;
use super::restart::{across_two_gates, assert_unbroken};
use crate::support::cluster::{Namespace, host_ip, sandbox_image};
use crate::support::model::KEY;
use crate::support::{assert_contains, repository, wait_until};

const CONTROLLER: &str = "app.kubernetes.io/component=controller";

fn helm(namespace: &Namespace, arguments: &[&str], values: &Value) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, values.to_string()).unwrap();
    let mut helm = namespace.command("helm");
    helm.args(arguments).arg(repository().join("charts/faraday")).arg("--values").arg(file.path()).output().unwrap()
}

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Waits for a ready controller other than `old`, leads the relay to it, and returns its name.
fn follow_controller(lab: &Lab, old: &str) -> String {
    let is_new = |pod: &Value| {
        let is_controller = pod["metadata"]["labels"]["app.kubernetes.io/component"] == "controller";
        is_controller && pod["metadata"]["name"] != old && pod["status"]["containerStatuses"][0]["ready"] == true
    };
    let mut found = None;
    wait_until("a new controller is ready", || {
        found = lab.namespace.list("pods").into_iter().find(is_new);
        found.is_some()
    });
    let pod = found.unwrap();
    lab.relay.lead_to(&format!("{}:8080", pod["status"]["podIP"].as_str().unwrap()));
    pod["metadata"]["name"].as_str().unwrap().into()
}

/// The rig has only a few volumes, and nothing there takes back those of earlier tests.
fn recycle_volumes(namespace: &Namespace) {
    for volume in namespace.list("persistentvolumes").iter().filter(|volume| volume["status"]["phase"] == "Released") {
        let name = volume["metadata"]["name"].as_str().unwrap();
        let patch =
            json!({"metadata": {"resourceVersion": volume["metadata"]["resourceVersion"]}, "spec": {"claimRef": null}});
        let mut command = namespace.command("kubectl");
        command.args(["patch", "persistentvolume", name, "--patch", &patch.to_string()]).output().unwrap();
    }
}

#[test]
fn it_lints_and_refuses_wrong_values() {
    let namespace = Namespace::new();
    printed(helm(&namespace, &["lint", "--strict"], &json!({})));
    let rendered = printed(helm(&namespace, &["template", "faraday"], &json!({"allow": {"claims": ["assays"]}})));
    assert_eq!(rendered.matches("kind: CustomResourceDefinition").count(), 2);
    assert_contains(&rendered, r#"mountPath: "/claims/assays", readOnly: true"#);
    for (values, cause) in [
        (json!({"warmpool": {"size": 1}}), "warmpool"),
        (json!({"config": {"execution": {"backend": "host"}}}), "only in pods"),
        (json!({"allow": {"claims": ["faraday-data"]}}), "the service's own claim"),
    ] {
        assert_contains(&String::from_utf8_lossy(&helm(&namespace, &["template", "faraday"], &values).stderr), cause);
    }
}

#[test]
fn it_installs_and_its_work_survives_a_kill_and_an_upgrade() {
    let mut lab = Lab::new();
    recycle_volumes(&lab.namespace);
    let model = Relay::on(&host_ip());
    model.lead_to(&format!("127.0.0.1:{}", lab.model.port()));
    lab.namespace.kubectl(&["create", "secret", "generic", "keys", &format!("--from-literal=OPENAI_API_KEY={KEY}")]);
    let execution = json!({"image": sandbox_image(), "kubernetes": {"requests": {"cpu": "10m", "memory": "32Mi"}}});
    let mut values = json!({
        "image": {"tag": "test", "pullPolicy": "Never"},
        "llm": {"existingSecret": "keys"},
        "config": {"llm": {"base_url": format!("{}/v1", model.url())}, "execution": execution},
        "resources": {"requests": {"cpu": "10m"}},
    });
    let notes = printed(helm(&lab.namespace, &["install", "faraday"], &values));
    assert!(notes.trim_end().lines().last().unwrap().contains("faraday run --server"), "{notes}");
    let first = follow_controller(&lab, "");
    let token = ["get", "secret/faraday-token", "--output", "go-template={{.data.token | base64decode}}"];
    lab.token = lab.namespace.kubectl(&token);
    wait_until("the Service leads to it", || {
        lab.namespace.list("endpointslices").iter().any(|slice| slice["endpoints"][0]["conditions"]["ready"] == true)
    });
    let mut may = lab.namespace.command("kubectl");
    may.args([
        "auth",
        "can-i",
        "get",
        "secrets",
        &format!("--as=system:serviceaccount:{}:faraday", lab.namespace.name),
    ]);
    assert_eq!(may.output().unwrap().stdout, b"no\n");

    lab.create("Query", "q", json!({"prompt": prompt(&["print(6 * 7)"])}));
    lab.create("Batch", "b", json!({"prompts": [prompt(&["print(1)"]), prompt(&["print(2)"])]}));
    assert_eq!(lab.finished("query/q")["answer"], "42");
    assert_eq!(lab.finished("batch/b")["phase"], "Succeeded");

    let laptop = lab.laptop();
    laptop.write("data", "1");
    let client = lab.spawn_client(&laptop, &["--json", &across_two_gates()]);
    let pod = &lab.at_gate(1)[0];
    lab.namespace.kubectl(&["delete", "pod", &first, "--force", "--grace-period=0"]);
    let second = follow_controller(&lab, &first);
    lab.open_gate(pod);
    lab.wait_in_pod(pod, &["test", "-e", "/tmp/first"]);
    values["warmPool"] = json!({"size": 1});
    printed(helm(&lab.namespace, &["upgrade", "faraday"], &values));
    follow_controller(&lab, &second);
    lab.open_gate(pod);
    assert_unbroken(&lab, client.finish().exits(0), &laptop.last_run(), 6);
    wait_until("a pod is warm", || !lab.pods("faraday.dev/warm").is_empty());
    let logs = lab.namespace.kubectl(&["logs", "--selector", CONTROLLER, "--tail=-1"]);
    assert!(!logs.contains("forbidden"), "{logs}");

    printed(lab.namespace.command("helm").args(["uninstall", "faraday"]).output().unwrap());
    assert_eq!(lab.status("query/q")["answer"], "42");
    let claim = lab.namespace.list("persistentvolumeclaims").remove(0);
    assert_eq!(json!([claim["status"]["phase"], claim["metadata"]["deletionTimestamp"]]), json!(["Bound", null]));
}
