//! Against the real cluster of `tests/rig/cluster`, with each fault brought about for real where one node allows it.

mod access;
mod isolation;
mod losing;
mod owners;
pub mod proxy;
mod starting;

use std::time::Duration;

use serde_json::{Value, json};

use crate::sandbox::play::{bash, scripted};
use crate::support::cluster::Namespace;
use crate::support::{Project, Running, wait_until};

mod conformance {
    use crate::support::cluster::Namespace;

    crate::sandbox::conformance!(super::projects(&Namespace::new()));

    #[test]
    fn network_clients_work_unchanged() {
        crate::network::clients::work_unchanged(Namespace::new().project());
    }

    #[test]
    fn network_clients_are_refused_with_the_remedy() {
        crate::network::clients::are_refused_with_the_remedy(Namespace::new().project());
    }
}

/// Borrows the namespace, which then lasts until the end of the statement that runs a test.
fn projects(namespace: &Namespace) -> impl Fn() -> Project {
    || namespace.project()
}

/// Shell code that waits until the test calls [`release`].
const HOLD: &str = "touch /tmp/held; until [ -e /tmp/released ]; do sleep 0.05; done";

fn spawn(project: Project, calls: &[Value]) -> (Running, Project) {
    let project = scripted(project, calls);
    (project.spawn(&["--json", "a question"]), project)
}

/// Runs a query that needs a sandbox and does not get one, and returns all that the user is told.
#[track_caller]
fn failure(project: Project) -> String {
    let finished = scripted(project, &[bash("true")]).run(&["a question"]).exits(1);
    finished.stdout + &finished.stderr
}

fn name(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().into()
}

/// Like [`wait_until`], but at a pace that suits kubectl.
#[track_caller]
fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let mut found = None;
    wait_until(what, || {
        found = find();
        std::thread::sleep(Duration::from_millis(if found.is_some() { 0 } else { 400 }));
        found.is_some()
    });
    found.unwrap()
}

/// The pod in which a call has reached [`HOLD`].
#[track_caller]
fn held_pod(namespace: &Namespace) -> Value {
    wait_for("a call is held", || {
        // A pod can run code before the kubelet has reported its address.
        namespace.list("pods").into_iter().filter(|pod| pod["status"]["podIP"].is_string()).find(|pod| {
            let mut test = namespace.command("kubectl");
            test.args(["exec", &name(pod), "--", "test", "-e", "/tmp/held"]).output().unwrap().status.success()
        })
    })
}

fn release(namespace: &Namespace, pod: &Value) {
    namespace.kubectl(&["exec", &name(pod), "--", "touch", "/tmp/released"]);
}

#[track_caller]
fn wait_until_empty(namespace: &Namespace) {
    wait_for("nothing is left", || namespace.list("pods,jobs,networkpolicies").is_empty().then_some(()));
}

fn set_quota(namespace: &Namespace, hard: Value) {
    let metadata = json!({"name": "lab-share"});
    namespace.apply(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}}));
    wait_for("the quota counts", || namespace.list("resourcequotas")[0]["status"]["used"].as_object().map(drop));
}
