use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{batch_on, prompt_of};
use crate::support::minio::Minio;
use crate::support::model::{FakeModel, Turn};
use crate::support::{Project, assert_contains};

fn stored_batch(model: &FakeModel, minio: &Minio, prompts: Value) -> Project {
    let project = batch_on(model, json!({"prompts": prompts, "max_concurrency": 1}));
    project.config(json!({"outputs": {"root": "s3://lab/runs"}})).minio(minio)
}

/// The batch's address, and one field of each run in its stored summary.
fn stored(minio: &Minio, field: &str) -> (String, Value) {
    let key = minio.keys().into_iter().find(|key| key.ends_with("batch_summary.json")).unwrap();
    let summary: Value = serde_json::from_slice(&minio.get(&key)).unwrap();
    let column = summary["runs"].as_array().unwrap().iter().map(|run| run[field].clone()).collect();
    (format!("s3://lab/{}", key.trim_end_matches("/batch_summary.json")), column)
}

fn second_hangs() -> FakeModel {
    FakeModel::answering(|request| if prompt_of(request) == "b" { Turn::say("late").held() } else { Turn::say("soon") })
}

#[test]
fn a_retry_is_stored_without_its_failed_attempts_files() {
    let (minio, has_failed) = (Minio::start(), AtomicBool::new(false));
    let model = FakeModel::answering(move |request| match has_failed.load(Ordering::Relaxed) {
        true => Turn::say("fine"),
        false if request.results().is_empty() => Turn::bash("touch edit agent_outputs/junk"),
        false => {
            has_failed.store(true, Ordering::Relaxed);
            Turn::error(503, "overloaded")
        }
    });
    let project = stored_batch(&model, &minio, json!(["a"]));

    project.run(&[]).exits(0);

    let (batch, folders) = stored(&minio, "run_dir");
    assert_eq!(folders, json!([format!("{batch}/run_001")]));
    let leftovers: Vec<_> =
        minio.keys().into_iter().filter(|key| key.ends_with("junk") || key.ends_with("edit")).collect();
    assert!(leftovers.len() == 2 && leftovers.iter().all(|key| key.contains("failed_attempts")), "{leftovers:?}");
    assert!(!project.path(".faraday_runtime").exists());
}

#[test]
fn a_killed_batch_is_resumed_by_its_address_without_repeating_what_was_uploaded() {
    let (minio, model) = (Minio::start(), second_hangs());
    let project = stored_batch(&model, &minio, json!(["a", "b"]));
    let running = project.spawn(&[]);
    model.wait_for_requests(2);
    running.signal(Signal::KILL);
    running.finish();
    let result = minio.keys().into_iter().find(|key| key.ends_with("run_001/run_artifacts/result.json")).unwrap();
    model.release();

    project.run(&["resume", &format!("s3://lab/{}", result.split("/run_001").next().unwrap())]).exits(0);

    assert_eq!(stored(&minio, "solution").1, json!(["soon", "late"]));
    assert_eq!(model.requests().len(), 3);
    assert!(!project.path(".faraday_runtime").exists());
}

#[test]
fn when_the_store_goes_away_the_batch_stays_here_until_resume_uploads_it() {
    let (mut minio, model) = (Minio::start(), second_hangs());
    let project = stored_batch(&model, &minio, json!(["a", "b"]));
    let running = project.spawn(&[]);
    model.wait_for_requests(2);
    minio.stop();
    model.release();
    let stderr = running.finish().exits(1).stderr;
    assert_contains(&stderr, "2 of 2 runs answered");
    let folder = stderr.rsplit("`faraday resume ").next().unwrap().split('`').next().unwrap();

    minio.restart();
    let project = project.minio(&minio);
    project.run(&["resume", folder]).exits(0);

    let (batch, folders) = stored(&minio, "run_dir");
    assert_eq!(folders, json!([format!("{batch}/run_001"), format!("{batch}/run_002")]));
    assert!(minio.keys().iter().any(|key| key.ends_with("run_002/run_artifacts/result.json")));
    assert_eq!(model.requests().len(), 2);
    assert!(!project.path(".faraday_runtime").exists());
}
