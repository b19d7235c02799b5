//! What a run leaves behind, and going on from it.

use std::path::{Path, PathBuf};
use std::process::Command;

use faraday::event::EventKind;
use faraday::record::{EventLog, Identity, RunFolder};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::model::{FakeModel, KEY, Turn};
use crate::support::{Project, assert_contains, read, read_json, shared, venv_python, wait_until};

fn artifact(run: &Path, name: &str) -> PathBuf {
    run.join("run_artifacts").join(name)
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = ignore::WalkBuilder::new(folder).standard_filters(false).build().flatten();
    entries.map(ignore::DirEntry::into_path).filter(|path| path.is_file()).collect()
}

fn worked_project() -> Project {
    Project::new().script(json!([
        {"thought": "plan", "say": "starting", "calls": [{"name": "execute_python_code", "arguments": "{broken"}]},
        {"bash": "echo 1 > agent_outputs/a.txt; echo 2 > notes.txt", "usage": {"input_tokens": 100, "output_tokens": 10}},
        {"say": ""},
        {"say": "done", "usage": {"input_tokens": 200, "output_tokens": 20}},
    ]))
}

#[test]
fn a_run_leaves_its_answer_its_files_and_the_events_that_were_printed() {
    let project = worked_project();
    let printed = project.run(&["--json", "--chat-id", "a/../b", "--query-id", "q1", "Do it"]).exits(0).events();
    let run = project.last_run();
    assert!(run.file_name().unwrap().to_str().unwrap().ends_with("_a-..-b_q1"));
    assert_eq!(read(run.join("agent_outputs/a.txt")), "1\n");
    assert_eq!(read(run.join("workspace_changes/notes.txt")), "2\n");
    assert!(!project.path("notes.txt").exists() && !project.path(".faraday_runtime").exists());

    let stored: Vec<Value> = read(artifact(&run, "events.jsonl")).lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(stored, printed.iter().filter(|event| event["type"] != "delta").cloned().collect::<Vec<_>>());
    assert!(printed.windows(2).all(|pair| pair[0]["seq"].as_u64() < pair[1]["seq"].as_u64()));
    assert!(printed.iter().all(|event| event["chat_id"] == "a/../b" && event["query_id"] == "q1"));
    assert_eq!(printed.last().unwrap()["type"], "solution");

    let result = read_json(artifact(&run, "result.json"));
    assert_eq!(
        (&result["status"], &result["solution"], &result["error"]),
        (&json!("ok"), &json!("done"), &Value::Null)
    );
    assert_eq!((&result["usage"]["input_tokens"], &result["event_count"]), (&json!(300), &json!(stored.len())));
    assert_eq!(
        (&result["outputs"], &result["changed_files"]),
        (&json!(["agent_outputs/a.txt"]), &json!(["notes.txt"]))
    );
    assert!(read_json(artifact(&run, "metadata.json"))["workspace_digest"].is_string());
}

#[test]
fn needs_shared_every_fact_that_the_original_records_has_the_same_name() {
    let project = worked_project();
    project.run(&["Do it"]).exits(0);
    for name in ["result.json", "metadata.json", "trajectory.json"] {
        let (theirs, ours) = (artifact(&shared("samples/upstream-run"), name), artifact(&project.last_run(), name));
        let ours = read_json(ours);
        for key in read_json(theirs).as_object().unwrap().keys() {
            assert!(ours.get(key).is_some(), "{name} lacks {key}");
        }
    }
}

#[test]
fn needs_harbor_its_validator_accepts_the_trajectory_of_a_run_and_of_its_follow_up() {
    let project = worked_project();
    project.run(&["--chat-id", "c", "Do it"]).exits(0);
    project.run(&["--chat-id", "c", "--max-steps", "1", "--trajectory-path", "copies/t.json", "Again"]).exits(3);
    for trajectory in [artifact(&project.runs()[0], "trajectory.json"), project.path("copies/t.json")] {
        let validator = Command::new(venv_python())
            .args(["-m", "harbor.utils.trajectory_validator"])
            .arg(&trajectory)
            .output()
            .unwrap();
        assert!(validator.status.success(), "{}", String::from_utf8_lossy(&validator.stderr));
    }
}

#[test]
fn no_key_is_in_the_record_the_terminal_or_the_conversation() {
    let header = "hidden-header-value";
    let model = FakeModel::playing([
        Turn::bash(&format!("cat notes.txt; env; cat .env # {KEY}")),
        Turn::error(401, &format!("Incorrect API key: {KEY}")),
    ]);
    let project = Project::new().model(&model).config(json!({"llm": {"default_headers": {"x-api-token": header}}}));
    project.write("notes.txt", format!("my key is {KEY}"));
    project.write(".env", "OTHER_API_KEY=other-secret-value\n");
    let run = project.run(&[&format!("I pasted {KEY} by mistake")]).exits(1);

    let stored = [files_under(&project.path("run_outputs")), files_under(&project.home())].concat();
    let stored = stored.iter().map(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned());
    for text in stored.chain([run.stderr, model.last_request().text]) {
        assert!(![KEY, header, "other-secret-value"].iter().any(|secret| text.contains(secret)), "{text}");
    }
    assert_contains(&model.last_request().results()[0], "my key is [redacted]");
}

#[test]
fn ordinary_words_are_not_taken_for_keys() {
    let text = "sort anything by molecular_weight in postgres";
    let project = Project::new().script(json!([{"bash": format!("echo {text}")}, {"say": "{{ output }}"}]));
    let project =
        project.env("SORT_KEY", "molecular_weight").env("DB_PASSWORD", "postgres").env("OPENAI_API_KEY", "anything");
    assert_eq!(project.run(&["Say it"]).exits(0).stdout.trim(), text);
}

/// Runs until the second call is under way, and then sends `signal`.
fn stopped_by(signal: Signal) -> (Project, FakeModel, Option<i32>) {
    let project = Project::new();
    let started = project.outside("started");
    let model = FakeModel::playing([
        Turn::bash("echo once >> agent_outputs/log.txt"),
        Turn::bash(&format!("touch {}; sleep 600", started.display())),
        Turn::bash("cat agent_outputs/log.txt data.txt"),
        Turn::say("finished"),
    ]);
    let project = project.model(&model);
    project.write("data.txt", "as it was\n");
    let running = project.spawn(&["Work hard"]);
    wait_until("the second call runs", || started.exists());
    let busy = project.run(&["resume", project.last_run().to_str().unwrap()]).exits(1);
    assert_contains(&busy.stderr, "another process is running");
    running.signal(signal);
    let code = running.finish().code;
    (project, model, code)
}

#[test]
fn a_stopped_run_resumes_from_its_last_step_on_the_workspace_that_it_began_with() {
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::TERM, Some(130)), (Signal::KILL, None)] {
        let (project, model, actual) = stopped_by(signal);
        assert_eq!(actual, code);
        let run = RunFolder::at(project.last_run());
        assert_eq!(run.result().map(|result| result.status.as_str()), code.map(|_| "interrupted"));
        project.write("data.txt", "edited since\n");
        let torn = read(run.artifact("journal.jsonl")) + r#"{"timestamp":"20"#;
        std::fs::write(run.artifact("journal.jsonl"), torn).unwrap();

        for _ in 0..2 {
            assert_eq!(project.run(&["resume", run.path().to_str().unwrap()]).exits(0).stdout, "finished\n");
        }
        let last = model.last_request();
        assert_eq!(model.requests().len(), 4);
        assert_contains(&last.results()[1], "Interrupted");
        assert_eq!(last.results()[2].trim(), "once\nas it was");
        assert_contains(&last.user_texts().concat(), "variables, imports and running processes are gone");
        assert!(run.events().unwrap().windows(2).all(|pair| pair[0].seq < pair[1].seq));
        assert!(!project.path(".faraday_runtime").exists());
    }
}

#[test]
fn resume_stops_if_the_snapshot_is_gone_and_the_source_has_changed() {
    let (project, model, _) = stopped_by(Signal::INT);
    assert_contains(&project.run(&["clean"]).exits(0).stdout, "Removed");
    project.write("data.txt", "edited since\n");
    let run = project.run(&["resume", project.last_run().to_str().unwrap()]);
    assert_ne!(run.code, Some(0));
    assert_contains(&run.stderr, "data.txt");
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn a_run_that_a_spent_quota_ended_resumes_although_the_source_has_changed() {
    let quota = Turn::error(402, "insufficient_quota");
    let turns = [Turn::bash("sleep 1"), Turn::bash("true"), quota, Turn::bash("cat data.txt"), Turn::say("yes")];
    let model = FakeModel::playing(turns);
    let project = Project::new().model(&model);
    project.write("data.txt", "as it was\n");
    project.run(&["Go"]).exits(1);
    let run = RunFolder::at(project.last_run());
    let before = run.result().unwrap().duration_seconds;
    project.write("data.txt", "edited since\n");
    project.run(&["resume", "last"]).exits(0);
    assert_eq!(model.last_request().results()[2].trim(), "as it was");
    assert!(run.result().unwrap().duration_seconds > before);
}

#[test]
fn a_solution_whose_result_could_not_be_written_is_stored_only_once() {
    let project = Project::new();
    let run = RunFolder::create(project.path("run")).unwrap();
    for is_disk_full in [true, false] {
        let events = EventLog::new(Identity::default(), Default::default(), std::sync::Arc::new(|_| {}));
        events.store_in(&run).unwrap();
        events.hold(EventKind::Solution, "42".into())();
        if is_disk_full {
            events.emit(EventKind::Error, "the disk is full".into());
        }
        assert_eq!(events.stored(), run.events().unwrap().len() as u64);
    }
    let kinds: Vec<_> = run.events().unwrap().into_iter().map(|event| event.kind).collect();
    assert_eq!(kinds, [EventKind::Error, EventKind::Solution]);
}

/// A kill leaves the journal's first lines and no result.
#[test]
fn a_run_killed_after_any_line_of_its_journal_ends_as_it_would_have() {
    let project = Project::new().script(json!([{"bash": "true"}, {"say": "partial"}]));
    project.run(&["--max-steps", "1", "Go"]).exits(3);
    let run = RunFolder::at(project.last_run());
    let journal = read(run.artifact("journal.jsonl"));
    let lines: Vec<_> = journal.split_inclusive('\n').collect();
    for kept in 2..=lines.len() {
        std::fs::write(run.artifact("journal.jsonl"), lines[..kept].concat()).unwrap();
        run.remove_result().unwrap();
        assert_eq!(project.run(&["resume", "last"]).exits(3).stdout, "partial\n", "after {kept} lines");
        assert_eq!(run.result().unwrap().usage.requests, 2);
        assert_eq!(read(run.artifact("events.jsonl")).matches(r#""type":"solution""#).count(), 1);
    }
}

#[test]
fn a_record_that_cannot_be_completed_says_how_to_go_on() {
    let model = FakeModel::playing([Turn::say("yes").held()]);
    let project = Project::new().model(&model);
    let running = project.spawn(&["Go"]);
    model.wait_for_requests(1);
    let obstacle = artifact(&project.last_run(), "trajectory.json");
    std::fs::create_dir(&obstacle).unwrap();
    model.release();
    assert_contains(&running.finish().exits(1).stderr, "faraday resume run_outputs/run_");
    std::fs::remove_dir(obstacle).unwrap();
    assert_eq!(project.run(&["resume", "last"]).exits(0).stdout, "yes\n");
    assert_eq!(project.run(&["resume", "--json", "last"]).exits(0).contents("solution"), ["yes"]);
    assert_eq!(model.requests().len(), 1);
}
