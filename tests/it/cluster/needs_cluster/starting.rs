//! Pods that are slow to start, or never do.

use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::proxy::Proxy;
use super::{HOLD, failure, held_pod, release, set_quota, spawn, wait_until_empty};
use crate::cluster::tuned;
use crate::sandbox::play::{bash, limited, play, replies, scripted};
use crate::support::cluster::{Namespace, host_ip};
use crate::support::{Project, assert_contains, read_json};

fn with_image(project: Project, image: &str) -> Project {
    project.config(json!({"execution": {"image": image}}))
}

fn unschedulable(project: Project) -> Project {
    tuned(project, json!({"pod": {"nodeSelector": {"disk": "none-such"}}}))
}

#[test]
fn a_pod_has_its_cpu_limit_and_its_claim_which_is_not_saved() {
    let (namespace, node) = (Namespace::new(), Project::new());
    let folder = node.write("pdb/1abc", "ATOM").with_file_name("");
    // A volume of its own, which goes with the namespace: the rig's can each be claimed only once.
    let home: Value = namespace.kubectl(&["get", "namespace", &namespace.name, "--output=json"]).parse().unwrap();
    let owner =
        json!({"apiVersion": "v1", "kind": "Namespace", "name": namespace.name, "uid": home["metadata"]["uid"]});
    let (size, modes) = (json!({"storage": "1Mi"}), ["ReadOnlyMany"]);
    namespace.apply(json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": namespace.name, "ownerReferences": [owner]},
        "spec": {"capacity": size, "accessModes": modes, "hostPath": {"path": folder}},
    }));
    namespace.apply(json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "pdb"},
        "spec": {"volumeName": namespace.name, "storageClassName": "", "accessModes": modes, "resources": {"requests": size}},
    }));
    let pod = json!({
        "volumes": [{"name": "pdb", "persistentVolumeClaim": {"claimName": "pdb", "readOnly": true}}],
        "containers": [{"name": "sandbox", "volumeMounts": [{"name": "pdb", "mountPath": "/workspace/pdb"}]}],
    });
    let project = limited(tuned(namespace.project(), json!({"pod": pod})), json!({"cpus": 0.5}));
    let quota = "cd /sys/fs/cgroup; cat cpu.max cpu/cpu.cfs_quota_us 2> /dev/null | cut -d ' ' -f 1";
    let ([limit, claimed], played) = play(project, [bash(quota), bash("cat pdb/1abc; touch notes")]);
    limit.is("50000");
    claimed.is("ATOM");
    assert_eq!(played.changes(), ["added notes"]);
}

#[test]
fn a_slow_pull_is_shown_and_a_failed_one_ends_the_run() {
    // The node waits on this registry until it is dropped.
    let registry = TcpListener::bind((host_ip(), 0)).unwrap();
    let (namespace, image) = (Namespace::new(), format!("{}/lab/sandbox:1", registry.local_addr().unwrap()));
    let (mut running, _project) = spawn(with_image(namespace.project(), &image), &[bash("true")]);
    running.wait_for("Waiting for the sandbox's pod: Pulling image");
    drop(registry);
    let finished = running.finish().exits(1);
    let error = finished.contents("error").concat();
    assert_contains(&error, &format!("the cluster cannot pull the image {image}"));
    assert_contains(&error, "failed to resolve reference");
    assert_contains(&(finished.stdout + &finished.stderr), "--push");
    wait_until_empty(&namespace);
}

#[test]
fn a_local_image_that_the_nodes_lack_is_to_be_pushed() {
    let namespace = Namespace::new();
    let never = json!({"pod": {"containers": [{"name": "sandbox", "imagePullPolicy": "Never"}]}});
    let said = failure(with_image(tuned(namespace.project(), never), "faraday-sandbox:000000000000"));
    assert_contains(&said, "faraday-sandbox:000000000000 (ErrImageNeverPull)");
    assert_contains(&said, "Push it to a registry");
}

#[test]
fn an_image_without_python_fails_with_the_clusters_reason() {
    let namespace = Namespace::new();
    let said = failure(with_image(namespace.project(), "rig-pause:local"));
    assert_contains(&said, "rig-pause:local");
    assert_contains(&said, "\"python3\": executable file not found");
    wait_until_empty(&namespace);
}

#[test]
fn a_container_that_crashes_on_start_has_its_last_words_quoted() {
    let namespace = Namespace::new();
    let said = failure(namespace.project().config(json!({"execution": {"env": {"PYTHONHOME": "/nowhere"}}})));
    assert_contains(&said, "No module named 'encodings'");
    wait_until_empty(&namespace);
}

#[test]
fn the_timeout_repeats_why_the_pod_waits() {
    let namespace = Namespace::new();
    let said = failure(tuned(unschedulable(namespace.project()), json!({"start_timeout": 10})));
    assert_contains(&said, "Waiting for the sandbox's pod: it cannot be scheduled yet: 0/1 nodes");
    assert_contains(&said, "the pod has not started in 10s: it cannot be scheduled yet: 0/1 nodes");
    wait_until_empty(&namespace);
}

#[test]
fn an_interrupt_while_waiting_leaves_nothing() {
    let namespace = Namespace::new();
    let (mut running, project) = spawn(unschedulable(namespace.project()), &[bash("true")]);
    running.wait_for("cannot be scheduled yet");
    running.signal(Signal::INT);
    running.finish().exits(130);
    assert_eq!(read_json(project.last_run().join("run_artifacts/result.json"))["status"], "interrupted");
    assert!(namespace.list("pods,jobs").is_empty());
}

#[test]
fn a_killed_run_leaves_no_pod_whether_it_had_started_or_not() {
    let namespace = Namespace::new();
    let brief = || tuned(namespace.project(), json!({"grace": 15}));
    let (working, _first) = spawn(brief(), &[bash(HOLD)]);
    held_pod(&namespace);
    let (mut waiting, _second) = spawn(unschedulable(brief()), &[bash("true")]);
    waiting.wait_for("cannot be scheduled yet");
    assert_eq!(namespace.list("pods").len(), 2);
    [working, waiting].iter().for_each(|running| running.signal(Signal::KILL));
    wait_until_empty(&namespace);
}

#[test]
fn a_batch_larger_than_the_quota_takes_turns() {
    let namespace = Namespace::new();
    set_quota(&namespace, json!({"pods": 1}));
    let project = scripted(namespace.project(), &[bash("hostname > agent_outputs/pod")]);
    let project = project.config(json!({"batch": {"prompts": ["a", "b", "c"], "max_retries": 0}}));
    let finished = project.run(&["run", "--json"]).exits(0);
    assert_contains(&finished.contents("warning").concat(), "The quota lab-share is used up");
    let pod_of = |run| crate::support::read(project.last_run().join(format!("run_00{run}/agent_outputs/pod")));
    assert_eq!(std::collections::BTreeSet::from([1, 2, 3].map(pod_of)).len(), 3);
    wait_until_empty(&namespace);
}

#[test]
fn a_quota_that_no_pod_fits_is_not_waited_for() {
    let namespace = Namespace::new();
    set_quota(&namespace, json!({"limits.memory": "4Gi", "limits.cpu": 2}));
    assert_contains(&failure(namespace.project()), "must specify limits.cpu");
    let said = failure(limited(namespace.project(), json!({"cpus": 1})));
    assert_contains(&said, "more than all of the quota lab-share");
    assert_contains(&said, "lower execution.limits");
    play(limited(namespace.project(), json!({"cpus": 1, "memory": "1Gi"})), [bash("echo fits")]).0[0].is("fits");
}

#[test]
fn pods_are_watched_and_not_polled() {
    let namespace = Namespace::new();
    let proxy = Proxy::new(&namespace);
    let project = scripted(proxy.serve(namespace.project()), &[bash("true")]);
    project.config(json!({"batch": {"prompts": ["a", "b", "c"]}})).run(&["run"]).exits(0);
    let pods = format!("GET /api/v1/namespaces/{}/pods", namespace.name);
    let is_read = |line: &&String| line.starts_with(&pods) && !line.contains("watch=true") && !line.contains("/exec?");
    assert_eq!(proxy.conduct().requests.iter().filter(is_read).count(), 1);
}

#[test]
fn the_pod_setting_is_merged_by_name() {
    let namespace = Namespace::new();
    let metadata = json!({"name": "reference"});
    namespace.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"genes": "TP53"}}));
    let sandbox = json!({
        "name": "sandbox",
        "env": [{"name": "COLUMNS", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "volumeMounts": [{"name": "reference", "mountPath": "/workspace/reference"}],
    });
    let volumes = json!([{"name": "reference", "configMap": {"name": "reference"}}]);
    let pod = json!({"containers": [sandbox], "volumes": volumes, "securityContext": {"runAsUser": 4321}});
    let code = format!("{HOLD}; echo $(id -u) $(printenv COLUMNS) $PAGER $(cat reference/genes)");
    let (running, project) = spawn(tuned(namespace.project(), json!({"pod": pod})), &[bash(&code)]);
    let pod = held_pod(&namespace);
    release(&namespace, &pod);
    replies::<1>(&running.finish().exits(0))[0].is("4321 rig cat TP53");
    assert_eq!(pod["spec"]["volumes"].as_array().unwrap().len(), 4);
    assert!(faraday::workspace::Changes::read(&project.last_run()).unwrap().notable().is_empty());
}

#[test]
fn a_misspelt_pod_field_is_not_dropped() {
    let namespace = Namespace::new();
    let said = failure(tuned(namespace.project(), json!({"pod": {"nodeSelecter": {"gpu": "yes"}}})));
    assert_contains(&said, "nodeSelecter");
    assert_contains(&said, "execution.kubernetes.pod");
    wait_until_empty(&namespace);
}
