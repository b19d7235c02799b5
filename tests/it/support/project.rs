//! A user's folder with a home of its own, and the real binary run in it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use faraday::config::{Env, Overrides, Settings};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use super::{read, wait_until};

/// All that the binary gets of the test's own environment.
const INHERITED: &[&str] = &["PATH", "DOCKER_HOST", "SSL_CERT_FILE", "SSL_CERT_DIR", "PYENV_ROOT", "PYENV_VERSION"];

pub struct Project {
    root: TempDir,
    config: Value,
    variables: Vec<(String, String)>,
}

impl Default for Project {
    fn default() -> Self {
        Self::new()
    }
}

impl Project {
    /// Code runs on the host backend until `config` says otherwise.
    pub fn new() -> Self {
        let root = tempfile::tempdir_in(std::env::temp_dir().canonicalize().unwrap()).unwrap();
        let inherited = INHERITED.iter().filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?)));
        let project = Self { root, config: json!({}), variables: inherited.collect() };
        let home = project.home();
        fs::create_dir(&home).unwrap();
        project.env("HOME", home.to_str().unwrap()).config(json!({"execution": {"backend": "host"}}))
    }

    /// Merges `patch` into the project's faraday.yaml.
    pub fn config(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.config, &patch);
        self.write("faraday.yaml", serde_yaml::to_string(&self.config).unwrap());
        self
    }

    /// The model plays these turns of the `script` provider.
    pub fn script(self, turns: Value) -> Self {
        let file = self.outside("script.json");
        fs::write(&file, turns.to_string()).unwrap();
        self.config(json!({"llm": {"provider": "script", "model": file}}))
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub fn dir(&self) -> PathBuf {
        self.outside("project")
    }

    pub fn home(&self) -> PathBuf {
        self.outside("home")
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.dir().join(path)
    }

    /// A path beside the project, which is no part of its workspace.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// What the binary would load here, for tests of the library.
    pub fn settings(&self) -> Settings {
        Settings::load(None, Overrides::default(), Env::new(self.dir(), self.variables.clone())).unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_faraday"));
        command.args(arguments).current_dir(self.dir()).env_clear().envs(self.variables.clone()).stdin(Stdio::null());
        command
    }

    pub fn spawn(&self, arguments: &[&str]) -> Running {
        Running::start(self.command(arguments))
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.spawn(arguments).finish()
    }

    /// The run and batch folders under `run_outputs`, in the order of their making.
    pub fn runs(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("run_outputs")).into_iter().flatten().flatten();
        let mut runs: Vec<_> = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.')).collect();
        runs.sort_by_key(|entry| entry.metadata().and_then(|facts| facts.created()).ok());
        runs.iter().map(fs::DirEntry::path).collect()
    }

    #[track_caller]
    pub fn last_run(&self) -> PathBuf {
        self.runs().pop().expect("no run folder was made")
    }
}

/// A process that is killed if the test ends first.
pub struct Running {
    pub child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into()
    }

    /// Waits until either stream shows `text`.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        wait_until(&format!("the output shows {text:?}"), || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let output = self.stdout() + &self.stderr();
            assert!(output.contains(text) || !has_ended, "it ended without {text:?}:\n{output}");
            output.contains(text)
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        wait_until("the process ends", || self.child.try_wait().unwrap().is_some());
        let code = self.child.wait().unwrap().code();
        Finished { code, stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\nstdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// What `--json` printed.
    pub fn events(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The `content` of each `--json` event of one type.
    pub fn contents(&self, kind: &str) -> Vec<String> {
        let events = self.events().into_iter().filter(|event| event["type"] == kind);
        events.map(|event| event["content"].as_str().unwrap().to_owned()).collect()
    }
}
