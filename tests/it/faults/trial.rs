//! The driver: it keeps a batch going, and strikes it as planned.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use faraday::run::batch::is_batch;
use serde_json::json;

use super::plan::{Dice, Fault, Strike, setting};
use super::scientist::{Scientist, prompt};
use super::{Fingerprint, fingerprint};
use crate::support::{Project, Running, wait_until};

pub const CONCURRENCY: usize = 4;
const PROVIDERS: [&str; 3] = ["openai", "openai-compatible", "anthropic"];
/// Enough for Docker to give the workspace an overlay, and so a volume.
const SOURCE_FILES: usize = 300;

pub struct Trial {
    /// The scenario and its seed.
    pub title: String,
    pub queries: usize,
    pub scientist: Scientist,
    pub injected: BTreeMap<Fault, usize>,
    pub resumes: usize,
    pub source: Fingerprint,
    dice: Dice,
}

impl Trial {
    /// The scenario gets `percent` of all queries.
    pub fn new(scenario: &str, percent: usize) -> Self {
        let seed = setting("FARADAY_FAULT_SEED", 1);
        let queries = (setting("FARADAY_FAULT_QUERIES", 0) * percent).div_ceil(100).max(CONCURRENCY + 2);
        let mut dice = Dice::new(seed, scenario);
        let scientist = Scientist::new(queries, &mut dice);
        let injected = [(Fault::CutModelStream, scientist.cuts)].into();
        let title = format!("{scenario}, seed {seed}");
        Self { title, queries, scientist, injected, resumes: 0, source: Fingerprint::new(), dice }
    }

    /// Sets up the side that talks to the model.
    pub fn equip(&mut self, project: Project) -> Project {
        let Scientist { model, witness, .. } = &self.scientist;
        project.model(model).config(json!({
            "llm": model.llm(PROVIDERS[self.dice.below(PROVIDERS.len())]),
            "execution": {"allow_hosts": [witness.to_string()]},
            "batch": {"max_concurrency": CONCURRENCY},
        }))
    }

    /// Sets up the side that has the questions and the data.
    pub fn pose(&mut self, project: Project) -> Project {
        (0..SOURCE_FILES).for_each(|number| drop(project.write(format!("source/data/{number}"), "original\n")));
        self.source = fingerprint(&project.path("source"));
        let prompts: Vec<_> = (0..self.queries).map(prompt).collect();
        // A batch's own retry is a new attempt, from a clean copy. Here a failed run is resumed instead.
        let batch = json!({"prompts": prompts, "max_concurrency": CONCURRENCY, "max_retries": 0});
        project.config(json!({"batch": batch, "runtime": {"workspace": {"source_root": "source"}}}))
    }

    pub fn prepare(&mut self, project: Project) -> Project {
        let equipped = self.equip(project);
        self.pose(equipped)
    }

    /// Returns when the CLI has succeeded. `start` starts or resumes it. `strike` injects any fault but
    /// [`Fault::KillCli`], and says whether that found a victim.
    pub fn drive(
        &mut self,
        faults: &[Fault],
        start: impl Fn() -> Running,
        mut strike: impl FnMut(Fault, &mut Dice) -> bool,
    ) {
        let mut cli = start();
        for Strike { progress, fault } in self.dice.strikes(faults, self.queries, self.scientist.steps) {
            wait_until("the batch gets on", || {
                assert!(!self.tend(&mut cli, &start), "the batch ended without its last answer");
                self.scientist.progress() >= progress
            });
            self.dice.pause(150);
            wait_until(&format!("{fault:?} finds its first victim"), || {
                self.tend(&mut cli, &start);
                let has_struck = match fault {
                    Fault::KillCli => cli.child.kill().and_then(|()| cli.child.wait()).is_ok(),
                    _ => strike(fault, &mut self.dice),
                };
                let count = self.injected.entry(fault).or_default();
                *count += usize::from(has_struck);
                *count > 0
            });
        }
        self.scientist.model.release();
        wait_until("the batch succeeds", || self.tend(&mut cli, &start));
    }

    /// Resumes the CLI if it was killed or has failed. Returns whether it has succeeded.
    fn tend(&mut self, cli: &mut Running, start: impl Fn() -> Running) -> bool {
        let Some(status) = cli.child.try_wait().unwrap() else { return false };
        if !status.success() {
            self.resumes += 1;
            let is_excused = matches!(status.code(), None | Some(1)) && self.resumes <= self.strikes();
            assert!(is_excused, "{}: no fault explains this end ({status}):\n{}", self.title, cli.stderr());
            *cli = start();
        }
        status.success()
    }

    /// How many faults may have ended a run. A cut stream never may.
    pub fn strikes(&self) -> usize {
        self.injected.values().sum::<usize>() - self.scientist.cuts
    }
}

/// The name of the batch in `root`, once it has one.
pub fn batch_in(root: &Path) -> Option<PathBuf> {
    let batch = std::fs::read_dir(root).ok()?.flatten().find(|entry| is_batch(&entry.path()))?;
    Some(batch.file_name().into())
}

/// The arguments that start the config's batch, or resume the one that is in the folder `root` of the project.
pub fn arguments(root: &str, batch: Option<PathBuf>) -> Vec<String> {
    batch.map_or(vec!["run".into()], |batch| vec!["resume".into(), format!("{root}/{}", batch.display())])
}

pub fn start_or_resume(project: &Project, root: &str) -> Running {
    let mut command = project.command(&[]);
    command.args(arguments(root, batch_in(&project.path(root))));
    Running::start(command)
}
