//! Connections that drop, and pods that go, in the middle of a call.

use std::io::Read;
use std::time::Duration;

use serde_json::{Value, json};

use super::proxy::Proxy;
use super::{HOLD, held_pod, name, release, spawn, wait_for, wait_until_empty};
use crate::cluster::tuned;
use crate::sandbox::play::{bash, play, python, replies};
use crate::support::cluster::Namespace;
use crate::support::{Project, assert_contains, wait_until};

/// The model hears `reason` in place of the call's result, and goes on with its files and without its variables.
fn is_replaced(namespace: &Namespace, project: Project, reason: &str, strike: impl FnOnce(&Value, &dyn Fn())) {
    let calls = [
        python("kept = 1\nopen('agent_outputs/early', 'w').write('saved')"),
        bash(&format!("{HOLD}; echo finished")),
        python("print('kept' in globals(), open('agent_outputs/early').read(), open('input').read())"),
    ];
    project.write("input", "given");
    let (running, _project) = spawn(project, &calls);
    strike(&held_pod(namespace), &|| wait_until("the loss is noticed", || running.stdout().contains("was lost")));
    let finished = running.finish().exits(0);
    let [_, lost, after] = replies(&finished);
    lost.fails_with(reason).has("replaced by a new one");
    after.is("False saved given");
    assert_contains(&finished.contents("warning").concat(), reason);
    wait_until_empty(namespace);
}

#[test]
fn a_deleted_pod_is_replaced() {
    let namespace = Namespace::new();
    is_replaced(&namespace, namespace.project(), "the pod was deleted", |pod, _| {
        namespace.kubectl(&["delete", "pod", &name(pod), "--wait=false"]);
    });
}

#[test]
fn a_pod_that_went_with_its_owner_is_replaced() {
    let namespace = Namespace::new();
    is_replaced(&namespace, namespace.project(), "the pod was deleted", |_, _| {
        namespace.kubectl(&["delete", "jobs", "--all", "--wait=false"]);
    });
}

#[test]
fn an_evicted_pod_is_replaced() {
    let namespace = Namespace::new();
    is_replaced(&namespace, namespace.project(), "the pod was evicted", |pod, _| {
        let eviction = tempfile::NamedTempFile::new().unwrap();
        let body = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(pod)}});
        std::fs::write(&eviction, body.to_string()).unwrap();
        let address = format!("/api/v1/namespaces/{}/pods/{}/eviction", namespace.name, name(pod));
        namespace.kubectl(&["create", "--raw", &address, "--filename", eviction.path().to_str().unwrap()]);
    });
}

#[test]
fn a_pod_on_a_lost_node_is_replaced() {
    let namespace = Namespace::new();
    let proxy = Proxy::new(&namespace);
    is_replaced(&namespace, proxy.serve(namespace.project()), "its node rig may be lost", |_, until_noticed| {
        proxy.conduct().has_lost_the_node = true;
        proxy.cut();
        until_noticed();
        proxy.conduct().has_lost_the_node = false;
    });
}

#[test]
fn a_call_survives_a_dropped_connection_and_runs_once() {
    let namespace = Namespace::new();
    let proxy = Proxy::new(&namespace);
    let call = format!("echo once >> count; echo before; {HOLD}; echo after; exit 3");
    let calls = [python("kept = 1"), bash(&call), python("print(kept, open('count').read())")];
    let (running, _project) = spawn(proxy.serve(namespace.project()), &calls);
    let pod = held_pod(&namespace);
    let execs = proxy.count("/exec?");
    proxy.cut();
    wait_for("it has reconnected", || (proxy.count("/exec?") > execs).then_some(()));
    proxy.cut();
    release(&namespace, &pod);
    let finished = running.finish().exits(0);
    let [_, cut, after] = replies(&finished);
    cut.fails_with("before\nafter\n").has("3");
    after.is("1 once");
    assert_contains(&finished.contents("update").concat(), "Reconnecting to the pod");
}

#[test]
fn a_silent_call_outlasts_a_proxys_idle_limit_and_the_pods_grace() {
    let namespace = Namespace::new();
    let proxy = Proxy::new(&namespace);
    proxy.conduct().idle_limit = Some(Duration::from_secs(5));
    let project = tuned(proxy.serve(namespace.project()), json!({"grace": 20}));
    play(project, [bash("sleep 25; echo awake")]).0[0].is("awake");
}

#[test]
fn files_of_100_mb_arrive_whole_although_each_transfer_is_cut() {
    let namespace = Namespace::new();
    let proxy = Proxy::new(&namespace);
    proxy.conduct().cut_at = [Some(5_000_000); 2];
    let mut content = Vec::new();
    blake3::Hasher::new().finalize_xof().take(100_000_000).read_to_end(&mut content).unwrap();
    let project = proxy.serve(namespace.project());
    project.write("large.bin", &content);
    let ([copied], played) = play(project, [bash("cp large.bin agent_outputs/")]);
    copied.adds(&["large.bin"]);
    assert!(std::fs::read(played.output("large.bin")).unwrap() == content);
    assert_eq!(proxy.conduct().cut_at, [None; 2]);
}

#[test]
fn a_killed_run_resumes_in_a_new_pod_with_its_files() {
    let namespace = Namespace::new();
    let calls = [bash("echo once >> agent_outputs/early"), bash(HOLD), bash("cat agent_outputs/early")];
    let (running, project) = spawn(namespace.project(), &calls);
    held_pod(&namespace);
    drop(running);
    let resumed = project.run(&["resume", "--json", project.last_run().to_str().unwrap()]).exits(0);
    assert_eq!(resumed.contents("tool_output").last().unwrap().trim(), "once");
}
