use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::json;

use super::{batch_on, column, prompt_of, summary};
use crate::support::model::{FakeModel, Turn};
use crate::support::{Project, Running, assert_contains, read, read_json};

/// Three runs, one at a time, of which the second hangs after its first step.
fn stuck_batch() -> (FakeModel, Project, Running) {
    let model = FakeModel::answering(|request| match (request.results().first(), prompt_of(request).as_str()) {
        (None, _) => Turn::bash("tee agent_outputs/seen.txt < data.txt"),
        (Some(seen), "b") => Turn::say(seen.trim()).held(),
        (Some(seen), _) => Turn::say(seen.trim()),
    });
    let project = batch_on(&model, json!({"prompts_file": "prompts.txt", "max_concurrency": 1}));
    project.write("prompts.txt", "a\nb\nc\n");
    project.write("data.txt", "original");
    let running = project.spawn(&[]);
    model.wait_for_requests(4);
    (model, project, running)
}

fn resume(project: &Project) -> crate::support::Finished {
    project.run(&["resume", project.last_run().to_str().unwrap()])
}

fn kill(running: Running) {
    running.signal(Signal::KILL);
    running.finish();
}

#[test]
fn a_killed_batch_is_finished_on_its_own_workspace_and_prompts_without_paying_twice() {
    let (model, project, running) = stuck_batch();
    assert_contains(&resume(&project).exits(1).stderr, "another process is running");
    kill(running);
    let first = project.last_run().join("run_001");
    assert_eq!(read_json(first.join("run_artifacts/result.json"))["status"], "ok");
    assert!(first.join("run_artifacts/trajectory.json").exists() && first.join("agent_outputs/seen.txt").exists());
    project.write("data.txt", "edited");
    project.write("prompts.txt", "something else");
    model.release();

    resume(&project).exits(0);

    let steps: Vec<_> = model.requests().iter().map(|r| format!("{}{}", prompt_of(r), r.results().len())).collect();
    assert_eq!(steps, ["a0", "a1", "b0", "b1", "b1", "c0", "c1"]);
    assert_eq!(column(&project, "solution"), json!(["original", "original", "original"]));
    assert_eq!(read(project.last_run().join("results.csv")).lines().count(), 4);
    assert!(!project.path(".faraday_runtime").exists());

    resume(&project).exits(0);
    assert_eq!(model.requests().len(), 7);
}

#[test]
fn ctrl_c_leaves_a_summary_and_says_how_to_go_on() {
    let (model, project, running) = stuck_batch();

    running.signal(Signal::INT);

    assert_contains(&running.finish().exits(130).stderr, "faraday resume run_outputs/batch_");
    assert_eq!(column(&project, "status"), json!(["ok", "interrupted", "pending"]));
    project.write("data.txt", "edited");
    model.release();
    resume(&project).exits(0);
    assert_eq!(column(&project, "solution"), json!(["original", "original", "original"]));
    assert_eq!(column(&project, "attempts"), json!([1, 1, 1]));
}

#[test]
fn the_summary_still_names_the_kept_copies_after_a_resume() {
    let config = json!({"runtime": {"workspace": {"keep_copy": true}}, "batch": {"prompts": ["a"]}});
    let project = Project::new().script(json!([{"say": "done"}])).config(config);
    project.run(&[]).exits(0);
    let copies = column(&project, "workspace_copy");

    resume(&project).exits(0);

    assert!(project.path(copies[0].as_str().unwrap()).is_dir());
    assert_eq!(column(&project, "workspace_copy"), copies);
}

#[test]
fn half_written_files_count_as_unfinished() {
    let (model, project, running) = stuck_batch();
    kill(running);
    for file in ["run_001/run_artifacts/result.json", "run_002/run_artifacts/metadata.json", "batch_summary.json"] {
        let path = project.last_run().join(file);
        std::fs::write(&path, &read(&path)[..20]).unwrap();
    }
    model.release();

    resume(&project).exits(0);

    assert_eq!(summary(&project)["completed_runs"], 3);
}

#[test]
fn with_its_snapshot_gone_a_batch_resumes_only_on_an_unchanged_source() {
    let (model, project, running) = stuck_batch();
    kill(running);
    project.run(&["clean"]).exits(0);
    assert!(!project.path(".faraday_runtime").exists());
    project.write("data.txt", "edited");
    model.release();

    assert_contains(&resume(&project).exits(1).stderr, "has changed since: data.txt");
    assert_eq!(model.requests().len(), 4);

    project.write("data.txt", "original");
    resume(&project).exits(0);
}

#[test]
fn a_batch_stopped_by_its_key_goes_on_once_that_works() {
    let works = Arc::new(AtomicBool::new(false));
    let key_works = works.clone();
    let model = FakeModel::answering(move |_| match key_works.load(Ordering::Relaxed) {
        true => Turn::say("fine"),
        false => Turn::error(401, "Incorrect API key"),
    });
    let project = batch_on(&model, json!({"prompts": ["a", "b"], "max_concurrency": 1}));
    project.run(&[]).exits(1);
    works.store(true, Ordering::Relaxed);

    resume(&project).exits(0);

    assert_eq!(column(&project, "status"), json!(["ok", "ok"]));
}

#[test]
fn someone_elses_batch_is_resumed_only_under_a_config_of_ones_own_that_matches() {
    let (model, project, running) = stuck_batch();
    kill(running);
    std::fs::remove_file(project.home().join(".faraday/seal.key")).unwrap();
    model.release();

    project.write("prompts.txt", "other\n");
    assert_contains(&resume(&project).exits(2).stderr, "by someone else");

    project.write("prompts.txt", "a\nb\nc\n");
    resume(&project).exits(0);
}
