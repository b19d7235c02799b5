//! Plays calls through the real binary, and shows what the model would have read.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Finished, Project, assert_contains};

pub fn python(code: &str) -> Value {
    json!({"python": code})
}

pub fn bash(code: &str) -> Value {
    json!({"bash": code})
}

#[derive(Debug)]
pub struct Reply {
    pub text: String,
    pub failed: bool,
    pub added: Vec<String>,
}

impl Reply {
    #[track_caller]
    pub fn is(&self, text: &str) -> &Self {
        assert_eq!((self.text.trim_end(), self.failed), (text, false));
        self
    }

    #[track_caller]
    pub fn has(&self, part: &str) -> &Self {
        assert_contains(&self.text, part);
        self
    }

    #[track_caller]
    pub fn lacks(&self, part: &str) -> &Self {
        assert!(!self.text.contains(part), "did not expect {part:?} in:\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn fails_with(&self, part: &str) -> &Self {
        assert!(self.failed, "it succeeded:\n{}", self.text);
        self.has(part)
    }

    #[track_caller]
    pub fn was_cut_short(&self) -> &Self {
        assert!(self.failed && faraday::sandbox::was_cut_short(&self.text), "{}", self.text);
        self
    }

    /// The names are those inside `agent_outputs`, in order.
    #[track_caller]
    pub fn adds(&self, names: &[&str]) -> &Self {
        let mut added: Vec<_> = self.added.iter().map(|path| path.trim_start_matches("agent_outputs/")).collect();
        added.sort_unstable();
        assert_eq!(added, names, "{}", self.text);
        self
    }
}

pub struct Played {
    pub project: Project,
    pub run: PathBuf,
    pub finished: Finished,
}

impl Played {
    pub fn output(&self, name: &str) -> PathBuf {
        self.run.join("agent_outputs").join(name)
    }

    /// Such as `added notes.txt`.
    pub fn changes(&self) -> Vec<String> {
        let changes = faraday::workspace::Changes::read(&self.run).unwrap();
        changes.notable().iter().map(ToString::to_string).collect()
    }
}

/// The script of a model that makes these calls, and then answers.
pub fn scripted(project: Project, calls: &[Value]) -> Project {
    project.script(calls.iter().cloned().chain([json!({"say": "done"})]).collect())
}

#[track_caller]
pub fn play<const N: usize>(project: Project, calls: [Value; N]) -> ([Reply; N], Played) {
    let project = scripted(project, &calls);
    let finished = project.run(&["--json", "a question"]).exits(0);
    (replies(&finished), Played { run: project.last_run(), project, finished })
}

#[track_caller]
pub fn replies<const N: usize>(finished: &Finished) -> [Reply; N] {
    let outputs = finished.events().into_iter().filter(|event| event["type"] == "tool_output");
    let replies = outputs.map(|event| Reply {
        text: event["content"].as_str().unwrap().into(),
        failed: event["has_error"].as_bool().unwrap(),
        added: serde_json::from_value(event["added_files"].clone()).unwrap(),
    });
    replies.collect::<Vec<_>>().try_into().unwrap()
}

pub fn limited(project: Project, limits: Value) -> Project {
    project.config(json!({"execution": {"limits": limits}}))
}
