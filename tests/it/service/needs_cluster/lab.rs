//! A namespace with a service in it, and a model that runs the code that its prompt spells out.

use std::process::Command;
use std::sync::Once;

use reqwest::Method;
use serde_json::{Value, json};

use super::relay::Relay;
use crate::support::cluster::Namespace;
use crate::support::minio::block_on;
use crate::support::model::{FakeModel, Turn};
use crate::support::{Project, Running, repository, wait_until};

const TOKEN: &str = "a-token-for-tests";
const CALL: &str = "\n>>> ";

/// A call that lasts until [`Lab::open_gate`].
pub const GATE: &str =
    "import os, time\nopen('/tmp/calls', 'a').write('x')\nwhile not os.path.exists('/tmp/open'): time.sleep(0.02)";

/// Makes the model run each piece of Python, and answer with the last output.
pub fn prompt(calls: &[&str]) -> String {
    calls.iter().fold("Run this.".into(), |prompt, code| prompt + CALL + code)
}

fn obedient_model() -> FakeModel {
    FakeModel::answering(|request| {
        let (texts, results) = (request.user_texts(), request.results());
        if texts.iter().any(|text| text.contains("Fail.")) {
            return Turn::error(400, "as asked");
        }
        if request.number == 0 && texts.iter().any(|text| text.contains("Stumble.")) {
            return Turn::error(503, "as asked");
        }
        match texts.iter().flat_map(|text| text.split(CALL).skip(1)).nth(results.len()) {
            Some(code) if !request.forbids_calls() => Turn::python(code),
            _ => Turn::say(results.last().map_or("nothing", |result| result.trim())),
        }
    })
}

pub struct Lab {
    pub namespace: Namespace,
    pub model: FakeModel,
    /// Leads to the service, wherever it is now.
    pub relay: Relay,
    pub token: String,
}

/// `faraday serve` as a process of this machine.
pub struct Controller {
    pub process: Running,
    pub address: String,
}

impl Lab {
    pub fn new() -> Self {
        static DEFINED: Once = Once::new();
        let namespace = Namespace::new();
        DEFINED.call_once(|| {
            let crds = repository().join("crds").display().to_string();
            namespace.kubectl(&["apply", "--server-side", "--force-conflicts", "--filename", &crds]);
            wait_until("the definitions are served", || {
                namespace.command("kubectl").args(["get", "queries,batches"]).output().unwrap().status.success()
            });
        });
        Self { namespace, model: obedient_model(), relay: Relay::on("127.0.0.1"), token: TOKEN.into() }
    }

    /// The operator's folder and config.
    pub fn site(&self, config: Value) -> Project {
        let patient = json!({"execution": {"kubernetes": {"grace": "10m"}}});
        self.namespace.project().model(&self.model).env("FARADAY_TOKEN", TOKEN).config(patient).config(config)
    }

    /// Returns as soon as it listens.
    pub fn spawn(&self, site: &Project, flags: &[&str]) -> Controller {
        Self::start(site.command(&[&["serve", "--listen", "127.0.0.1:0"], flags].concat()))
    }

    pub fn start(serve: Command) -> Controller {
        let mut process = Running::start(serve);
        process.wait_for("\"listening\"");
        let logged = process.stderr();
        let line: Value =
            serde_json::from_str(logged.lines().find(|line| line.contains("listening")).unwrap()).unwrap();
        Controller { address: line["address"].as_str().unwrap().into(), process }
    }

    pub fn serve(&self, site: &Project, flags: &[&str]) -> Controller {
        let mut controller = self.spawn(site, flags);
        controller.process.wait_for("\"ready\"");
        self.relay.lead_to(&controller.address);
        controller
    }

    /// A user's folder, with the token and no key.
    pub fn laptop(&self) -> Project {
        Project::new().config(json!({"execution": null})).env("FARADAY_TOKEN", &self.token)
    }

    pub fn spawn_client(&self, laptop: &Project, arguments: &[&str]) -> Running {
        laptop.spawn(&[&["run", "--server", &self.relay.url()], arguments].concat())
    }

    /// The status and the body.
    pub fn http(&self, method: Method, path: &str, token: Option<&str>, body: Vec<u8>) -> (u16, String) {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let request = client.request(method, self.relay.url() + path).body(body);
        block_on(async {
            let request = token.iter().fold(request, reqwest::RequestBuilder::bearer_auth);
            let response = request.timeout(std::time::Duration::from_secs(120)).send().await.unwrap();
            (response.status().as_u16(), response.text().await.unwrap())
        })
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.http(Method::GET, path, Some(&self.token), Vec::new())
    }

    pub fn post(&self, path: &str, body: impl Into<Vec<u8>>) -> (u16, Value) {
        let (status, body) = self.http(Method::POST, path, Some(&self.token), body.into());
        (status, serde_json::from_str(&body).unwrap())
    }

    #[track_caller]
    pub fn create(&self, kind: &str, name: &str, spec: Value) {
        self.namespace.apply(resource(kind, name, spec));
    }

    /// Of `query/NAME` or `batch/NAME`.
    #[track_caller]
    pub fn status(&self, resource: &str) -> Value {
        let object = self.namespace.kubectl(&["get", resource, "--output", "json"]);
        serde_json::from_str::<Value>(&object).unwrap()["status"].take()
    }

    #[track_caller]
    pub fn finished(&self, resource: &str) -> Value {
        self.namespace.kubectl(&["wait", "--for", "condition=Finished", "--timeout", "180s", resource]);
        self.status(resource)
    }

    pub fn pods(&self, label: &str) -> Vec<String> {
        let names = self.namespace.kubectl(&["get", "pods", "--selector", label, "--output", "name"]);
        names.lines().map(Into::into).collect()
    }

    /// Waits until `count` queries are at the [`GATE`], and returns their pods.
    pub fn at_gate(&self, count: usize) -> Vec<String> {
        let mut pods = Vec::new();
        wait_until("the calls are at the gate", || {
            pods = self.pods("faraday.dev/query");
            pods.retain(|pod| self.in_pod(pod, &["test", "-e", "/tmp/calls"]));
            pods.len() >= count
        });
        pods
    }

    pub fn open_gate(&self, pod: &str) {
        // The pod may be gone before kubectl has heard that the command ended.
        self.in_pod(pod, &["touch", "/tmp/open"]);
    }

    pub fn wait_for_no_sandboxes(&self) {
        wait_until("the pods are gone", || self.pods("faraday.dev/query").is_empty());
    }

    pub fn wait_in_pod(&self, pod: &str, command: &[&str]) {
        wait_until(&format!("{command:?} succeeds"), || self.in_pod(pod, command));
    }

    fn in_pod(&self, pod: &str, command: &[&str]) -> bool {
        self.namespace.command("kubectl").args(["exec", pod, "--"]).args(command).output().unwrap().status.success()
    }
}

pub fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "faraday.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}
