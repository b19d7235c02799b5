use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use serde_json::json;

use super::{batch_on, column, prompt_of, summary};
use crate::support::model::{FakeModel, Turn};
use crate::support::{Project, assert_contains, read, read_json, shared, wait_until};

#[test]
fn every_run_starts_from_the_same_bytes_though_the_source_is_edited() {
    let model = FakeModel::answering(|request| match request.results().first() {
        None => Turn::bash("cat data.txt; echo spoiled > data.txt; echo out > agent_outputs/out.txt").held(),
        Some(seen) => Turn::say(seen.trim()),
    });
    let project = batch_on(&model, json!({"prompts": ["a", "b", "c"], "max_concurrency": 1}));
    project.write("data.txt", "original");

    let running = project.spawn(&[]);
    model.wait_for_requests(1);
    project.write("data.txt", "edited");
    model.release();
    let finished = running.finish().exits(0);

    assert_eq!(column(&project, "solution"), json!(["original", "original", "original"]));
    assert_eq!(column(&project, "query"), json!(["a", "b", "c"]));
    assert_eq!(read(project.last_run().join("run_003/agent_outputs/out.txt")), "out\n");
    assert_eq!(read(project.path("data.txt")), "edited");
    assert!(!project.path(".faraday_runtime").exists());
    assert_contains(&finished.stderr, "3 of 3 runs answered");
}

#[test]
fn every_items_workspace_is_frozen_before_the_first_run() {
    let model = FakeModel::answering(|request| match (request.results().first(), prompt_of(request).as_str()) {
        (Some(seen), _) => Turn::say(seen.trim()),
        (None, "39") => Turn::bash("cat data.txt"),
        (None, _) => Turn::say("done").held(),
    });
    let items: Vec<_> = (0..40).map(|n| json!({"prompt": n.to_string(), "workspace": format!("case{n}")})).collect();
    let project = batch_on(&model, json!({"prompts": items}));
    (0..40).for_each(|n| drop(project.write(format!("case{n}/data.txt"), "original")));

    let running = project.spawn(&[]);
    model.wait_for_requests(1);
    project.write("case39/data.txt", "edited");
    model.release();
    running.finish().exits(0);

    assert_eq!(column(&project, "solution")[39], "original");
    assert!(!project.path(".faraday_runtime").exists());
}

#[test]
fn one_runs_rate_limit_makes_the_others_wait_too() {
    let (limited_at, b_went_on_at) = (Arc::new(OnceLock::new()), Arc::new(OnceLock::new()));
    let times = [limited_at.clone(), b_went_on_at.clone()];
    let model = FakeModel::answering(move |request| match (prompt_of(request).as_str(), request.results().len()) {
        ("a", _) if times[0].set(Instant::now()).is_ok() => Turn::error(429, "slow down").header("Retry-After", "2"),
        ("a", _) => Turn::say("done"),
        (_, 0) => Turn::call("search_workspace", json!({"query": "anything"})).held(),
        _ => {
            times[1].get_or_init(Instant::now);
            Turn::say("done")
        }
    });
    let project = batch_on(&model, json!({"prompts": ["a", "b"]})).config(json!({"llm": {"max_retries": 1}}));

    let mut running = project.spawn(&[]);
    running.wait_for("slow down");
    model.release();
    running.finish().exits(0);

    assert!(b_went_on_at.get().unwrap().duration_since(*limited_at.get().unwrap()) >= Duration::from_secs(2));
    assert_eq!(column(&project, "attempts"), json!([1, 1]));
}

#[test]
fn so_many_runs_go_at_once_and_json_names_each() {
    let model = FakeModel::answering(|request| Turn::say(prompt_of(request)).held());
    let project = batch_on(&model, json!({}));

    let queries = ["--batch-query", "a", "--batch-query", "b", "--batch-query", "c"];
    let running = project.spawn(&[&queries[..], &["--json", "--batch-max-concurrency", "2"]].concat());
    model.wait_for_requests(2);
    wait_until("the summary is written", || project.last_run().join("batch_summary.json").exists());
    assert_eq!(column(&project, "status"), json!(["running", "running", "pending"]));
    model.release();

    let events = running.finish().exits(0).events();
    let solutions = events.iter().filter(|event| event["type"] == "solution");
    let mut answers: Vec<_> = solutions.map(|event| format!("{} {}", event["run_name"], event["content"])).collect();
    answers.sort();
    assert_eq!(answers, [r#""run_001" "a""#, r#""run_002" "b""#, r#""run_003" "c""#]);
}

#[test]
fn a_retry_starts_from_a_clean_workspace_and_keeps_the_failed_attempt() {
    let has_failed = AtomicBool::new(false);
    let model = FakeModel::answering(move |request| match request.results().first() {
        None => Turn::bash("echo x >> count; wc -l < count; mktemp -p agent_outputs > /dev/null").usage(10, 1),
        Some(_) if !has_failed.swap(true, Ordering::Relaxed) => Turn::error(503, "overloaded"),
        Some(count) => Turn::say(count.trim()).usage(10, 1),
    });
    let project = batch_on(&model, json!({"prompts": ["a"]}));

    assert_contains(&project.run(&[]).exits(0).stderr, "starting again");

    let run = &summary(&project)["runs"][0];
    assert_eq!([&run["solution"], &run["attempts"], &run["input_tokens"]], [&json!("1"), &json!(2), &json!(30)]);
    let failed = read_json(project.last_run().join("failed_attempts/run_001_attempt_1/run_artifacts/result.json"));
    assert_contains(failed["error"].as_str().unwrap(), "overloaded");
    assert_eq!(project.last_run().join("run_001/agent_outputs").read_dir().unwrap().count(), 1);
}

#[test]
fn only_infrastructure_errors_are_retried_and_the_rest_go_on() {
    let model = FakeModel::answering(|request| match prompt_of(request).as_str() {
        "down" => Turn::error(500, "down"),
        "invalid" => Turn::error(400, "invalid"),
        _ => Turn::say("fine"),
    });
    let project = batch_on(&model, json!({"prompts": ["down", "invalid", "fine"], "max_concurrency": 1}));

    project.run(&[]).exits(1);

    assert_eq!(column(&project, "status"), json!(["error", "error", "ok"]));
    assert_eq!(column(&project, "attempts"), json!([3, 1, 1]));
    assert!(!project.path(".faraday_runtime").exists());

    let project = project.config(json!({"batch": {"continue_on_error": false}}));
    project.run(&[]).exits(1);
    assert_eq!(column(&project, "status"), json!(["error", "skipped", "skipped"]));
}

#[test]
fn a_refused_key_stops_the_batch() {
    let model = FakeModel::answering(|_| Turn::error(401, "Incorrect API key"));
    let project = batch_on(&model, json!({"prompts": ["a", "b", "c"], "max_concurrency": 1}));

    assert_contains(&project.run(&[]).exits(1).stderr, "the batch stopped");

    assert_eq!(column(&project, "status"), json!(["error", "skipped", "skipped"]));
    assert_eq!(model.requests().len(), 1);
    assert!(!project.path(".faraday_runtime").exists());
}

#[test]
fn no_cell_of_the_results_is_a_formula() {
    let model = FakeModel::answering(|_| Turn::say("@SUM(A1);=1+1\n\"µ\""));
    let item = json!({"id": "-x", "prompt": "=HYPERLINK(\"x\")", "verify": "echo -0.5"});
    let project = batch_on(&model, json!({"prompts": [item]}));

    project.run(&[]).exits(0);

    let mut table = csv::Reader::from_path(project.last_run().join("results.csv")).unwrap();
    let row: std::collections::BTreeMap<String, String> = table.deserialize().next().unwrap().unwrap();
    let cells = ["id", "query", "solution", "passed", "score"].map(|name| row[name].as_str());
    assert_eq!(cells, ["'-x", "'=HYPERLINK(\"x\")", "'@SUM(A1);=1+1\n\"µ\"", "true", "-0.5"]);
    assert!(row.keys().eq(summary(&project)["runs"][0].as_object().unwrap().keys()), "the columns differ");
}

#[test]
fn needs_shared_the_summary_has_every_name_of_the_originals() {
    let project = Project::new().script(json!([{"say": "done"}]));
    project.run(&["--batch-query", "a"]).exits(0);

    let (ours, theirs) = (summary(&project), read_json(shared("samples/upstream-batch_summary.json")));
    for (ours, theirs) in [(&ours, &theirs), (&ours["runs"][0], &theirs["runs"][0])] {
        for (name, value) in theirs.as_object().unwrap() {
            assert_eq!(ours.get(name).map(std::mem::discriminant), Some(std::mem::discriminant(value)), "{name}");
        }
    }
}
