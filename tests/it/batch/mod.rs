//! Batches: their prompts, their runs, their statistics, and going on after a crash.

mod examples;
mod experiments;
mod needs_minio;
mod prompts;
mod resume;
mod running;
mod statistics;

use serde_json::{Value, json};

use crate::support::model::{FakeModel, Received};
use crate::support::{Project, read_json};

/// A batch that retries at once, where a failed request fails its run.
fn batch_on(model: &FakeModel, batch: Value) -> Project {
    let hurried = json!({"retry_base_delay_seconds": 0, "retry_jitter_seconds": 0});
    Project::new()
        .model(model)
        .config(json!({"llm": {"max_retries": 0}, "batch": hurried}))
        .config(json!({"batch": batch}))
}

fn summary(project: &Project) -> Value {
    read_json(project.last_run().join("batch_summary.json"))
}

/// One field of every run in the summary.
fn column(project: &Project, field: &str) -> Value {
    summary(project)["runs"].as_array().unwrap().iter().map(|run| run[field].clone()).collect()
}

fn prompt_of(request: &Received) -> String {
    request.user_texts()[0].clone()
}
