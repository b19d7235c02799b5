//! Runs that end short of a plain answer, and the ways on from a run.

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
    let model = FakeModel::playing([Turn::bash("echo 42 > kept"), Turn::say("42")]);
    let project = Project::new().model(&model);
    let mark = project.outside("has begun");
    let verify = format!("test -e '{0}' && test -e kept || {{ touch '{0}'; sleep 600; }}", mark.display());
    let project = project.config(json!({"batch": {"prompts": ["a"], "verify": verify}}));
    let running = project.spawn(&[]);
    wait_until("the verifier runs", || mark.exists());
    running.signal(Signal::TERM);
    running.finish().exits(130);

    let resumed = project.run(&["resume", "--json", "last"]).exits(0);
    assert!(!resumed.stdout.contains("may not have been saved"), "{resumed:?}");
    let row = &read_json(project.last_run().join("batch_summary.json"))["runs"][0];
    assert_eq!((&row["solution"], &row["passed"]), (&json!("42"), &json!(true)));
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn a_verifier_that_is_nearly_done_gives_its_verdict_despite_a_signal() {
    let project = Project::new().script(json!([{"say": "42"}]));
    let verify = format!("touch '{0}'; while test -e '{0}'; do sleep 0.1; done", project.outside("mark").display());
    let project = project.config(json!({"batch": {"prompts": ["a"], "verify": verify}}));
    let running = project.spawn(&[]);
    wait_until("the verifier runs", || project.outside("mark").exists());
    running.signal(Signal::INT);
    std::fs::remove_file(project.outside("mark")).unwrap();
    running.finish().exits(0);
    assert_eq!(read_json(project.last_run().join("batch_summary.json"))["runs"][0]["passed"], true);
}

#[test]
#[cfg(target_os = "linux")]
fn a_hangup_stops_a_run_whose_output_is_redirected_but_not_one_under_nohup() {
    for (wrapper, code) in [("env", 130), ("nohup", 0)] {
        let model = FakeModel::playing([Turn::say("yes").held()]);
        let project = Project::new().model(&model);
        let faraday = project.command(&[]);
        let mut command = Command::new(wrapper);
        command.arg(faraday.get_program()).arg("Go").current_dir(project.dir()).env_clear();
        command.envs(faraday.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.stdin(std::fs::File::open("/dev/ptmx").unwrap());
        let running = Running::start(command);
        model.wait_for_requests(1);
        running.signal(Signal::HUP);
        if wrapper == "nohup" {
            model.release();
        }
        running.finish().exits(code);
    }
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

/// Runs Faraday in a copy of the project.
fn in_a_copy(project: &Project, arguments: &[&str]) -> Finished {
    let copy = project.outside("copy");
    if !copy.exists() {
        assert!(Command::new("cp").arg("-Rp").arg(project.dir()).arg(&copy).status().unwrap().success());
    }
    let mut command = project.command(arguments);
    command.current_dir(copy);
    Running::start(command).finish()
}

#[test]
fn apply_in_a_copy_of_the_project_leaves_the_original_alone() {
    let project = Project::new().script(json!([{"bash": "echo new > data.txt"}, {"say": "done"}]));
    project.write("data.txt", "old\n");
    project.run(&["Edit it"]).exits(0);

    assert_contains(&in_a_copy(&project, &["apply", "last"]).exits(1).stderr, "it has been copied or moved since");
    in_a_copy(&project, &["apply", "last", "--to", "."]).exits(0);
    assert_eq!([read(project.path("data.txt")), read(project.outside("copy/data.txt"))], ["old\n", "new\n"]);

    in_a_copy(&project, &["apply", project.last_run().to_str().unwrap()]).exits(0);
    assert_eq!(read(project.path("data.txt")), "new\n");
}

#[test]
fn resume_in_a_copied_or_moved_project_says_what_to_do() {
    for arguments in [&["Go"][..], &["--batch-query", "Go"]] {
        let model = FakeModel::playing([Turn::say("never").held(), Turn::say("yes")]);
        let project = Project::new().model(&model);
        let running = project.spawn(arguments);
        model.wait_for_requests(1);
        running.signal(Signal::INT);
        running.finish().exits(130);

        let refusal = in_a_copy(&project, &["resume", "last"]).exits(2).stderr;
        std::fs::rename(project.dir(), project.outside("moved")).unwrap();
        let gone = in_a_copy(&project, &["resume", "--json", "last"]).exits(2);
        assert_contains(&gone.contents("error")[0], "move the project back");
        std::fs::rename(project.outside("moved"), project.dir()).unwrap();
        paste(&project, refusal.split_once("resume the original: ").unwrap().1).exits(0);

        std::fs::rename(project.dir(), project.outside("moved")).unwrap();
        let mut finished = project.command(&["resume", "last"]);
        finished.current_dir(project.outside("moved"));
        Running::start(finished).finish().exits(0);
        assert!(!project.dir().exists());
        assert_eq!(model.requests().len(), 2);
    }
}

#[test]
fn a_resume_that_fails_on_its_setup_says_that_a_new_config_has_no_effect() {
    for arguments in [&["Go"][..], &["--batch-query", "Go"]] {
        for (status, is_setup) in [(404, true), (429, false)] {
            let model = FakeModel::answering(move |_| Turn::error(status, "no"));
            let config = json!({"llm": {"max_retries": 0}, "batch": {"max_retries": 0}});
            let project = Project::new().model(&model).config(config);
            project.run(arguments).exits(1);
            let said = project.script(json!([{"say": "yes"}])).run(&["resume", "last"]).exits(1).stderr;
            assert_eq!(said.contains("keeps the settings that this began with"), is_setup, "{said}");
        }
    }
}
