//! The example configs, and the simulation page of the specification.

use faraday::config::{ConfigSource, Env, Overrides, Settings};
use faraday::run::batch::Plan;
use serde_json::json;

use super::{column, prompt_of};
use crate::support::model::{FakeModel, KEY, Turn};
use crate::support::{Project, read, repository, shared};

/// A project with the repository's examples, whose OpenAI is `model`.
fn with_examples(model: &FakeModel) -> Project {
    let project = Project::new().env("OPENAI_BASE_URL", &model.url()).env("OPENAI_API_KEY", KEY);
    let copied =
        std::process::Command::new("cp").arg("-R").arg(repository().join("examples")).arg(project.dir()).status();
    assert!(copied.unwrap().success());
    project
}

#[test]
fn every_example_loads() {
    let files = repository().join("examples/configs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let load =
        |file| Settings::load(Some(ConfigSource::File(file)), Overrides::default(), Env::new(repository().into(), []));
    let examples: Vec<_> = files.filter(|file| file.is_file()).map(|file| load(file).unwrap()).collect();
    let batches = examples.iter().filter(|settings| settings.config.batch.has_prompts());
    let mut runs: Vec<_> = batches.map(|settings| Plan::new(settings).unwrap().len()).collect();
    runs.sort();

    assert_eq!(runs, [4, 30]);
}

#[test]
fn the_example_experiment_marks_right_and_wrong() {
    let model = FakeModel::answering(|request| match prompt_of(request) {
        prompt if prompt.contains("pIC50") => Turn::say("B-1, with 8.40"),
        prompt if prompt.contains("geometric") => Turn::say("223"),
        _ => Turn::say("250"),
    });
    let project = with_examples(&model);

    let config = "examples/configs/compare-models.yaml";
    project.run(&["--config", config, "--model", "gpt-5", "--execution-backend", "host"]).exits(0);

    assert_eq!(column(&project, "passed"), json!([[true; 5], [false; 5], [true; 5]].concat()));
}

#[test]
fn needs_docker_the_literature_example_runs_one_prompt_or_its_batch() {
    let model = FakeModel::answering(|_| Turn::say("done"));
    let (project, config) = (with_examples(&model), "examples/configs/batch-literature-queries.yaml");

    project.run(&["--config", config, "Run the analysis and save intermediate files if helpful."]).exits(0);
    assert_eq!(model.requests().len(), 1);

    project.run(&["--config", config]).exits(0);
    assert_eq!(column(&project, "status"), json!(["ok", "ok", "ok", "ok"]));
}

#[test]
fn needs_docker_needs_shared_every_config_of_the_simulation_page_works_as_typed() {
    let page = read(shared("spec/simulation-runs.txt"));
    let is_yaml =
        |line: &&str| line.is_empty() || line.starts_with([' ', '#']) || line.ends_with(':') && !line.contains(' ');
    let starts = page.match_indices("\nruntime:\n").map(|(at, _)| &page[at..]);
    let configs: Vec<_> = starts.map(|rest| rest.lines().take_while(is_yaml).collect::<Vec<_>>().join("\n")).collect();
    assert_eq!(configs.len(), 5);

    for config in configs {
        let model = FakeModel::playing([Turn::bash("echo changed > /workspace/input.txt"), Turn::say("done")]);
        let project = with_examples(&model);
        let source =
            ["benchmark_case", "simulation_case"].into_iter().find(|name| config.contains(name)).unwrap_or(".");
        let input = project.write(format!("{source}/input.txt"), "original\n");
        project.write("faraday.yaml", &config);

        project.run(&["Run the analysis"]).exits(0);

        assert_eq!(read(input) == "changed\n", config.contains("init_mode: bind"), "{config}");
        assert_eq!(project.path(".faraday_runtime").exists(), config.contains("keep_copy: true"), "{config}");
        assert!(project.last_run().join("agent_outputs").is_dir() && project.last_run().join("run_artifacts").is_dir());
    }
}
