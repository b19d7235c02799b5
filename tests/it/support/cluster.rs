//! A throwaway namespace on the cluster of `tests/rig/cluster`. No test reaches any other.

use std::io::{Seek, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::Project;

fn rig_variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run `eval \"$(tests/rig/cluster env)\"`"))
}

pub fn kubeconfig() -> String {
    rig_variable("FARADAY_TEST_KUBECONFIG")
}

/// This machine, as pods see it.
pub fn host_ip() -> String {
    rig_variable("RIG_HOST_IP")
}

/// The default sandbox image, which has to be loaded into the rig.
pub fn sandbox_image() -> String {
    faraday::sandbox::image::name(&Default::default())
}

pub struct Namespace {
    pub name: String,
    /// For the caches and settings of `kubectl` and `helm`.
    home: tempfile::TempDir,
    /// Read first, since a second panic, in `drop`, would abort all tests.
    kubeconfig: String,
}

impl Default for Namespace {
    fn default() -> Self {
        Self::new()
    }
}

impl Namespace {
    pub fn new() -> Self {
        let name = format!("test-{:.12}", uuid::Uuid::new_v4().simple().to_string());
        let namespace = Self { name, home: tempfile::tempdir().unwrap(), kubeconfig: kubeconfig() };
        namespace.kubectl(&["create", "namespace", &namespace.name]);
        namespace
    }

    /// A project whose sandboxes are small pods in this namespace.
    pub fn project(&self) -> Project {
        let kubernetes = json!({"namespace": self.name, "requests": {"cpu": "10m", "memory": "32Mi"}});
        let execution = json!({"backend": "kubernetes", "image": sandbox_image(), "kubernetes": kubernetes});
        Project::new().env("KUBECONFIG", &self.kubeconfig).config(json!({"execution": execution}))
    }

    /// `kubectl` or `helm`, aimed at this namespace.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("HOME", self.home.path()).env("KUBECONFIG", &self.kubeconfig);
        command.args(["--namespace", &self.name]).stdin(Stdio::null());
        command
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        succeed(self.command("kubectl").args(arguments))
    }

    #[track_caller]
    pub fn apply(&self, object: Value) {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(object.to_string().as_bytes()).and_then(|()| file.rewind()).unwrap();
        succeed(self.command("kubectl").args(["apply", "--filename", "-"]).stdin(file));
    }

    /// The objects of one or more kinds, such as `pods` or `pods,jobs`.
    #[track_caller]
    pub fn list(&self, kinds: &str) -> Vec<Value> {
        let mut list: Value = serde_json::from_str(&self.kubectl(&["get", kinds, "--output", "json"])).unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(state) = self.command("kubectl").args(["get", "pods,jobs,events", "--output", "wide"]).output()
        {
            eprintln!("{}", String::from_utf8_lossy(&state.stdout));
        }
        let _ = self.command("kubectl").args(["delete", "namespace", &self.name, "--wait=false"]).output();
    }
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
