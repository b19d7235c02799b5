//! What users have stored keeps opening. `tests/formats/N` is format N as it was first written, and is never edited.

use std::path::PathBuf;

use faraday::config::Config;
use faraday::record::{FORMAT, RunFolder};
use faraday::service::resources::{Batch, Query};
use serde_json::json;

use crate::support::model::{FakeModel, Turn};
use crate::support::{Project, assert_contains, read, repository};

fn stored(name: &str) -> impl Iterator<Item = PathBuf> {
    (1..=FORMAT).map(move |version| repository().join(format!("tests/formats/{version}/{name}")))
}

#[test]
fn every_run_folder_opens_whole() {
    for run in stored("run").map(RunFolder::at) {
        let (metadata, result) = (run.metadata().unwrap(), run.result().unwrap());
        assert_eq!(metadata.query, "Double the numbers");
        assert_eq!(result.solution.as_deref(), Some("They are doubled."));
        assert_eq!(run.transcript().unwrap().entries.len(), 4);
        assert_eq!(run.events().unwrap().len() as u64, result.event_count);
        assert_eq!(serde_json::from_value::<Config>(metadata.settings.config).unwrap().budget.steps.get(), 50);
        assert_contains(&Project::new().run(&["diff", run.path().to_str().unwrap()]).exits(0).stdout, "-2\n+4");
    }
}

#[test]
fn every_history_continues_its_chat() {
    for dump in stored("history.sql") {
        let model = FakeModel::playing([Turn::say("again")]);
        let project = Project::new().model(&model).config(json!({"persistence": {"sqlite_path": "../old.db"}}));
        rusqlite::Connection::open(project.outside("old.db")).unwrap().execute_batch(&read(dump)).unwrap();
        project.run(&["--chat-id", "chat", "Once more"]).exits(0);
        assert_contains(&model.last_request().assistant_texts().concat(), "They are doubled.");
        assert_eq!(model.last_request().results().len(), 1);
    }
}

#[test]
fn every_custom_resource_is_read() {
    for query in stored("query.yaml") {
        assert_contains(&serde_yaml::from_str::<Query>(&read(query)).unwrap().spec.prompt, "warfarin");
    }
    for batch in stored("batch.yaml") {
        assert_eq!(serde_yaml::from_str::<Batch>(&read(batch)).unwrap().spec.plan("gpt-5").len(), 6);
    }
}
