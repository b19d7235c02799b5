use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::json;

use super::{echo, sent_for};
use crate::support::model::{FakeModel, KEY, Turn};
use crate::support::{Project, Running, assert_contains};

fn database(project: &Project) -> PathBuf {
    project.home().join(".faraday/faraday.db")
}

#[test]
fn a_chat_id_restores_calls_and_results_under_another_provider() {
    let model = FakeModel::playing([Turn::python("print(6 * 7)"), Turn::say("it is 42"), Turn::say("still 42")]);
    let project = Project::new().model(&model);
    project.run(&["--chat-id", "c", "what is it?"]).exits(0);
    let project = project.config(json!({"llm": model.llm("anthropic")})).env("FAKE_MODEL_KEY", KEY);
    project.run(&["--chat-id", "c", "and now?"]).exits(0);

    let request = model.last_request();
    assert_eq!(request.results().concat().trim(), "42");
    assert_eq!(request.assistant_texts(), ["it is 42"]);
    assert_contains(&request.text, "print(6 * 7)");
    assert_eq!(request.user_texts()[0], "what is it?");
    assert_contains(&request.user_texts().concat(), "variables, imports and running processes are gone");
}

#[test]
fn outputs_and_edits_come_back_except_where_the_user_has_changed_the_file() {
    let model = FakeModel::playing([
        Turn::bash("echo fixed > a.py; echo fixed > b.py; echo kept > agent_outputs/t.txt"),
        Turn::say("fixed"),
        Turn::say("a turn without code"),
        Turn::bash("cat a.py b.py agent_outputs/t.txt"),
        Turn::say("ran"),
    ]);
    let project = Project::new().model(&model);
    project.write("a.py", "broken\n");
    project.write("b.py", "broken\n");
    project.run(&["--chat-id", "c", "fix them"]).exits(0);
    project.run(&["--chat-id", "c", "thank you"]).exits(0);
    project.write("b.py", "the user's own\n");
    project.run(&["--chat-id", "c", "now run them"]).exits(0);

    let request = model.last_request();
    assert_eq!(request.results()[1].trim(), "fixed\nthe user's own\nkept");
    assert_contains(request.user_texts().last().unwrap(), "b.py");
}

#[test]
fn chats_stay_apart_and_a_reused_query_id_or_question_loses_nothing() {
    let model = echo();
    let project = Project::new().model(&model);
    for (chat, question) in
        [("c", "say one"), ("other", "say secret"), ("c", "say one"), ("c", "say two"), ("c", "say end")]
    {
        project.run(&["--chat-id", chat, "--query-id", "q", question]).exits(0);
    }
    assert_eq!(model.last_request().assistant_texts(), ["re one", "re one", "re two"]);
}

#[test]
fn the_database_is_private_and_its_one_file_holds_everything() {
    let model = echo();
    let project = Project::new().model(&model);
    project.run(&["--chat-id", "c", "say one"]).exits(0);
    assert_eq!(database(&project).metadata().unwrap().permissions().mode() & 0o777, 0o600);

    std::fs::copy(database(&project), project.outside("backup.db")).unwrap();
    let project = project.config(json!({"persistence": {"sqlite_path": "../backup.db"}}));
    assert_eq!(sent_for(project, &["--chat-id", "c", "say two"]).assistant_texts(), ["re one"]);
}

#[test]
fn a_chat_gets_its_files_back_after_the_outputs_have_moved() {
    let turns = [Turn::bash("echo kept > agent_outputs/t"), Turn::say("saved"), Turn::bash("cat agent_outputs/t")];
    let model = FakeModel::playing(turns.into_iter().chain([Turn::say("read")]));
    let project = Project::new().model(&model);
    project.run(&["--chat-id", "c", "save it"]).exits(0);
    std::fs::rename(project.path("run_outputs"), project.outside("moved")).unwrap();
    project.config(json!({"outputs": {"root": "../moved"}})).run(&["--chat-id", "c", "read it"]).exits(0);
    assert_eq!(model.last_request().results()[1].trim(), "kept");
}

#[test]
fn without_db_messages_nothing_is_stored() {
    let model = echo();
    let project = Project::new().model(&model).config(json!({"persistence": {"db_messages": false}}));
    project.run(&["--chat-id", "c", "say one"]).exits(0);
    project.run(&["--chat-id", "c", "say two"]).exits(0);
    assert_eq!(model.last_request().user_texts(), ["say two"]);
    assert!(!database(&project).exists());
}

#[test]
fn many_processes_share_a_new_history_and_then_an_existing_one() {
    let model = echo();
    let project = Project::new().model(&model).config(json!({"execution": {"backend": "disabled"}}));
    for round in 0..2 {
        let start = |number| project.spawn(&["--json", "--chat-id", "c", &format!("say {round}.{number}")]);
        for running in (0..12).map(start).collect::<Vec<Running>>() {
            let warnings = running.finish().exits(0).contents("warning");
            assert!(warnings.is_empty(), "{warnings:?}");
        }
    }
    project.run(&["--chat-id", "c", "say end"]).exits(0);

    let mut answers = model.last_request().assistant_texts();
    answers.sort();
    let mut expected: Vec<_> = (0..24).map(|run| format!("re {}.{}", run / 12, run % 12)).collect();
    expected.sort();
    assert_eq!(answers, expected);
}

/// Stops a run during the second of three calls.
fn stopped_by(signal: Signal, then: impl IntoIterator<Item = Turn>) -> (Project, FakeModel) {
    let first = Turn::bash("echo saved > agent_outputs/t.txt; echo first");
    let slow = Turn::bash("sleep 600").and_call("execute_bash_code", json!({"bash_code": "echo never"}));
    let model = FakeModel::playing([first, slow].into_iter().chain(then));
    let project = Project::new().model(&model);
    let mut running = project.spawn(&["--json", "--chat-id", "c", "the first question"]);
    running.wait_for("sleep 600");
    running.signal(signal);
    running.finish();
    (project, model)
}

#[test]
fn after_an_interruption_or_a_kill_every_call_has_a_result() {
    for signal in [Signal::INT, Signal::KILL] {
        let then = [Turn::bash("cat agent_outputs/t.txt"), Turn::say("second"), Turn::say("third")];
        let (project, model) = stopped_by(signal, then);
        project.run(&["--chat-id", "c", "go on"]).exits(0);
        project.run(&["--chat-id", "c", "and on"]).exits(0);

        let request = model.last_request();
        let starts: Vec<_> = request.results().iter().map(|result| result[..5].to_owned()).collect();
        assert_eq!(starts, ["first", "Inter", "Inter", "saved"]);
        assert_eq!(request.text.matches("the first question").count(), 1);
    }
}

#[test]
fn a_resumed_run_is_stored_once() {
    let (project, model) = stopped_by(Signal::KILL, [Turn::say("resumed"), Turn::say("next")]);
    project.run(&["resume", project.last_run().to_str().unwrap()]).exits(0);
    project.run(&["--chat-id", "c", "go on"]).exits(0);

    let request = model.last_request();
    assert_eq!(request.text.matches("the first question").count(), 1);
    assert_eq!((request.results().len(), request.assistant_texts()), (3, vec!["resumed".into()]));
}

#[test]
fn a_chat_outlives_its_run_folders() {
    let model = echo();
    let project = Project::new().model(&model);
    project.run(&["--chat-id", "c", "say one"]).exits(0);
    std::fs::remove_dir_all(project.path("run_outputs")).unwrap();
    assert_eq!(sent_for(project, &["--chat-id", "c", "say two"]).assistant_texts(), ["re one"]);
}

#[test]
fn an_unusable_history_stops_a_follow_up_but_not_a_new_question() {
    let model = echo();
    let project = Project::new().model(&model).config(json!({"persistence": {"sqlite_path": "../history.db"}}));
    let path = project.outside("history.db");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert_contains(&project.run(&["--chat-id", "c", "go on"]).exits(1).stderr, "a newer Faraday wrote it");

    std::fs::write(&path, "not a database, but someone's notes").unwrap();
    assert_contains(&project.run(&["--chat-id", "c", "go on"]).exits(1).stderr, "history.db");
    assert_eq!(project.run(&["a new question"]).exits(0).stderr.matches("cannot use the history").count(), 1);
    assert_eq!(crate::support::read(path), "not a database, but someone's notes");
}
