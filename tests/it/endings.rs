//! Runs that end short of a plain answer, and the way on that each is given.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::support::model::{FakeModel, Turn};
use crate::support::{Finished, Project, Running, assert_contains, read, read_json, wait_until};

/// Runs a command that Faraday has suggested, as a shell would.
fn paste(project: &Project, line: &str) -> Finished {
    let usual = project.command(&[]);
    let mut shell = Command::new("sh");
    shell.args(["-c", &line.replacen("faraday", "\"$0\"", 1)]).arg(usual.get_program()).current_dir(project.dir());
    shell.env_clear().envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Running::start(shell).finish()
}

#[test]
fn after_a_budget_a_follow_up_goes_on_with_the_files_and_may_call_tools() {
    for (has_history, flag) in [(true, "--chat-id 'my chat'"), (false, "--previous-context")] {
        let model = FakeModel::playing([
            Turn::bash("echo half > agent_outputs/work.txt"),
            Turn::say("half done"),
            Turn::bash("echo whole >> agent_outputs/work.txt"),
            Turn::say("done"),
        ]);
        let project = Project::new().model(&model).config(json!({"persistence": {"db_messages": has_history}}));
        let stopped = project.run(&["--chat-id", "my chat", "--max-steps", "1", "Work"]).exits(3).stderr;
        assert_contains(&stopped, &format!("hint: to go on, ask a follow-up ({flag}"));

        let suggested = stopped.split_once("Continue: ").unwrap().1;
        assert_contains(suggested, flag);
        assert_eq!(paste(&project, &suggested.replace('…', "Go on")).exits(0).stdout, "done\n");
        assert_eq!(read(project.last_run().join("agent_outputs/work.txt")), "half\nwhole\n");
        let said = model.last_request().user_texts().concat();
        assert_contains(said.split_once("Call no more tools").unwrap().1, "you may call tools again");
    }
}

#[test]
fn a_record_that_cannot_be_written_names_its_own_cause_and_a_command_that_can_be_pasted() {
    let model = FakeModel::playing([Turn::say("yes").held()]);
    let project = Project::new().model(&model).config(json!({"outputs": {"root": "run_outputs/Ana's runs"}}));
    let running = project.spawn(&["Go"]);
    model.wait_for_requests(1);
    let run = std::fs::read_dir(project.last_run()).unwrap().flatten().find(|entry| entry.path().is_dir()).unwrap();
    let obstacle = run.path().join("run_artifacts/trajectory.json");
    std::fs::create_dir(&obstacle).unwrap();
    model.release();

    let complaint = running.finish().exits(1).stderr;
    assert_contains(&complaint, "Is a directory");
    assert!(!complaint.contains("room"), "{complaint}");
    std::fs::remove_dir(obstacle).unwrap();
    assert_eq!(paste(&project, complaint.rsplit('`').nth(1).unwrap()).exits(0).stdout, "yes\n");
}

#[test]
fn a_verifier_is_stopped_by_a_signal_and_judges_the_same_answer_on_resume() {
    let model = FakeModel::playing([Turn::say("42")]);
    let project = Project::new().model(&model);
    let mark = project.outside("has begun");
    let verify = format!("test -e '{0}' || {{ touch '{0}'; sleep 600; }}", mark.display());
    let project = project.config(json!({"batch": {"prompts": ["a"], "verify": verify}}));
    let running = project.spawn(&[]);
    wait_until("the verifier runs", || mark.exists());
    running.signal(Signal::TERM);
    running.finish().exits(130);

    project.run(&["resume", "last"]).exits(0);
    let row = &read_json(project.last_run().join("batch_summary.json"))["runs"][0];
    assert_eq!((&row["solution"], &row["passed"]), (&json!("42"), &json!(true)));
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_secret_that_a_verifier_prints_is_not_stored() {
    let project = Project::new().script(json!([{"say": "42"}])).env("JUDGE_TOKEN", "judge-0123456789").config(json!({
        "execution": {"env": {"JUDGE_TOKEN": "${JUDGE_TOKEN}"}},
        "batch": {"prompts": ["a"], "verify": "echo refused $JUDGE_TOKEN; exit 1"},
    }));
    assert_contains(&project.run(&[]).exits(0).stderr, "refused [redacted]");
    for file in ["results.csv", "run_001/run_artifacts/result.json"] {
        assert_contains(&read(project.last_run().join(file)), "refused [redacted]");
    }
}
