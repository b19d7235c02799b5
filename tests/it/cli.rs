//! The command line as a user meets it.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::support::model::{FakeModel, KEY, Turn};
use crate::support::{Project, Running, assert_contains, read, read_json, wait_until};

fn asked(project: &Project) -> String {
    read_json(project.last_run().join("run_artifacts/metadata.json"))["query"].as_str().unwrap().into()
}

fn answering() -> Project {
    Project::new().script(json!([{"say": "yes"}]))
}

fn with_stdin(project: &Project, arguments: &[&str]) -> Running {
    let mut command = project.command(arguments);
    command.stdin(Stdio::piped());
    Running::start(command)
}

#[test]
fn progress_is_plain_on_stderr_and_stdout_is_the_answer() {
    let project = Project::new().script(json!([
        {"thought": "Count first.", "bash": "seq 30 | tee agent_outputs/n.txt; printf '\\033]0;title\\a\\033[31mred'"},
        {"say": "# Thirty\n\u{1b}[2J**30**"},
    ]));
    let run = project.run(&["--chat-id", "my chat", "--query-id", "q", "How many?"]).exits(0);
    assert_eq!(run.stdout, "# Thirty\n**30**\n");
    insta::with_settings!({filters => [(r"\d{14}", "[time]"), (r"\d+\.\d s", "[seconds]"), (r"warning: The host.*\n", "")]}, {
        insta::assert_snapshot!(run.stderr, @r#"
        No earlier turns have this chat id, so this is a new chat.
          Count first.

        ▶ execute_bash_code
          seq 30 | tee agent_outputs/n.txt; printf '\033]0;title\a\033[31mred'
        ◀ output
          1
          2
          3
          4
          5
          6
          7
          8
          … 15 more lines …
          24
          25
          26
          27
          28
          29
          30
          red
          saved agent_outputs/n.txt

        ✓ Answered · n.txt · 2 steps, 0 tokens · [seconds] · run_outputs/run_[time]_my-chat_q
          Continue: faraday --chat-id 'my chat' "…"
        "#);
    });
}

#[test]
fn the_prompt_comes_from_arguments_stdin_or_the_config() {
    let project = answering().config(json!({"query": "from the config"}));
    project.run(&["--json", "run", "several", "bare", "words"]).exits(0);
    assert_eq!(asked(&project), "several bare words");
    project.run(&[]).exits(0);
    assert_eq!(asked(&project), "from the config");

    let mut piped = with_stdin(&project, &["-"]);
    piped.child.stdin.take().unwrap().write_all("from stdin, ü".as_bytes()).unwrap();
    piped.finish().exits(0);
    assert_eq!(asked(&project), "from stdin, ü");
}

#[test]
fn an_unquoted_prompt_may_name_files() {
    let project = answering();
    for name in ["a.csv", "b.csv", "inputs/x", "results/y"] {
        project.write(name, "");
    }
    for (file, prompt) in [("./a.csv", "summarise a.csv"), ("inputs", "plot the results"), ("a.csv", "is b.csv alike")]
    {
        project.run(&["--file", file].into_iter().chain(prompt.split(' ')).collect::<Vec<_>>()).exits(0);
        assert!(asked(&project).starts_with(prompt));
    }
}

#[test]
fn a_prompt_may_start_with_a_dash() {
    let project = answering();
    let prompts: [&[&str]; 4] = [&["- one\n- two"], &["-log10(p) of it?"], &["---\ntitle"], &["square", "of", "-5"]];
    for prompt in prompts {
        project.run(&[prompt, &["--json"]].concat()).exits(0);
        assert_eq!(asked(&project), prompt.join(" "));
    }
}

#[test]
fn rendering_for_a_terminal_loses_no_character_of_a_result() {
    let plain = |text: &str| anstream::adapter::strip_str(&faraday::cli::markdown::render(text, 80)).to_string();
    let data =
        ["CYP2D6*4 and HLA-A*02:01", "6-31G** or 6-31G**", "*C(=O)N* [*]C", r"C/C=C\C", "x**2 + y**2", "|x| = ~~3`"];
    for text in data {
        assert_eq!(plain(text).trim_end(), text);
    }
    assert_eq!(plain("**CYP2D6*4** is **5**, **not** `a*b` or c\\*").trim_end(), "CYP2D6*4 is 5, not a*b or c*");
    let table = plain("| a | b | c |\n|---|:-:|--:|\n| + | - 5 | **2*** |").replace(' ', "");
    assert_eq!((table.lines().count(), table.lines().last()), (3, Some("│+│-5│2*│")));
    let wide: String = (100..130).map(|number| format!("|{number}.5")).collect();
    assert_contains(&plain(&format!("{wide}|")), "128.5│129.5");
}

#[cfg(target_os = "linux")]
#[test]
fn an_answer_or_a_patch_that_cannot_be_delivered_is_a_failure() {
    let project = Project::new().script(json!([{"bash": "echo new > notes.txt"}, {"say": "yes"}]));
    for arguments in [&["Go"][..], &["diff", "last"]] {
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let run = project.command(arguments).stdout(full).output().unwrap();
        assert_eq!(run.status.code(), Some(1));
        assert_contains(&String::from_utf8_lossy(&run.stderr), "cannot write to stdout");
    }
}

#[test]
fn debug_logs_each_reply_in_a_batch_too() {
    for arguments in [&["--debug", "Go"][..], &["--debug", "--batch-query", "Go"]] {
        assert_contains(&answering().run(arguments).exits(0).stderr, "the model has replied");
    }
}

#[test]
fn the_trajectory_is_written_through_a_link() {
    let project = answering();
    std::os::unix::fs::symlink(project.outside("real.json"), project.path("link.json")).unwrap();
    project.run(&["--trajectory-path", "link.json", "Go"]).exits(0);
    assert_eq!(read_json(project.outside("real.json"))["agent"]["name"], "faraday");
}

#[test]
fn a_pipe_that_never_closes_is_not_waited_for() {
    let project = Project::new().script(json!([{"bash": "cat"}, {"say": "yes"}]));
    assert_eq!(with_stdin(&project, &["hello"]).finish().exits(0).stdout, "yes\n");
}

#[test]
fn wrong_usage_is_refused_with_its_remedy_and_leaves_nothing() {
    let project = answering();
    for name in ["a.sdf", "b.sdf"] {
        project.write(name, "");
    }
    let cases: [(&[&str], &str); 15] = [
        (&["--batch-query", "Go", "--chat-id", "c"], "this is a batch"),
        (&["--batch-query", "Go", "--query-id", "q", "--server", "not an address"], "this is a batch"),
        (&["--file", "a.sdf", "b.sdf", "Cluster these"], "repeat --file"),
        (&["Cluster", "these", "--file", "a.sdf", "b.sdf"], "repeat --file"),
        (&["--previous-context", "last", "Go"], "give the path of a run folder"),
        (&["--artifacts-dir", "out", "Go"], "outputs.root"),
        (&["run", "--docker-image=mine", "Go"], "runtime.app_image"),
        (&["docter"], "did you mean `faraday doctor`?"),
        (&["shwo", "last"], "did you mean `faraday show`?"),
        (&[], "there is no prompt"),
        (&["  "], "the prompt is empty"),
        (&["--config", "absent.yaml", "Go"], "absent.yaml"),
        (&["--file", "absent.csv", "Go"], "absent.csv"),
        (&["--model", "openai:gpt-5", "Go"], "OPENAI_API_KEY"),
        (&["--sandbox-backend", "dokcer", "Go"], "did you mean `docker`?"),
    ];
    for (arguments, expected) in cases {
        assert_contains(&project.run(arguments).exits(2).stderr, expected);
    }
    assert!(project.runs().is_empty());
    project.run(&["run", "docter"]).exits(0);
}

#[test]
fn with_json_even_a_refusal_is_an_event() {
    let run = Project::new().run(&["--json", "Go"]).exits(2);
    assert_contains(&run.contents("error")[0], "OPENAI_API_KEY");
    let run = Project::new().config(json!({"lmm": {}})).run(&["--json", "Go"]).exits(2);
    assert_contains(&run.contents("error")[0], "did you mean `llm`?");
    for target in ["last", "."] {
        let resume = Project::new().run(&["resume", "--json", target]);
        assert_eq!(resume.contents("error").len(), 1, "{resume:?}");
    }
}

#[test]
fn a_stopped_engine_is_an_error_before_the_model_is_paid() {
    let model = FakeModel::playing([]);
    let project = Project::new().model(&model).config(json!({"execution": {"backend": "docker"}}));
    let socket = format!("unix://{}", project.outside("no.sock").display());
    let project = project.env("DOCKER_HOST", &socket);
    assert_contains(&project.run(&["Go"]).exits(1).stderr, "start Docker");
    assert_contains(&project.run(&["doctor"]).exits(1).stdout, "start Docker");
    assert!(model.requests().is_empty());
}

#[test]
fn the_key_may_be_in_dot_env() {
    let model = FakeModel::playing([Turn::say("yes")]);
    let project = Project::new().config(json!({"llm": model.llm("openai")}));
    project.write(".env", format!("\u{feff}# keys\r\nLAB=Ana's lab\r\nexport FAKE_MODEL_KEY = \"{KEY}\" "));
    project.run(&["Go"]).exits(0);
    assert_eq!(model.last_request().header("authorization"), Some(format!("Bearer {KEY}").as_str()));
}

#[test]
fn init_writes_a_config_once_and_doctor_names_what_it_lacks() {
    let project = Project::new();
    assert_contains(&project.run(&["init"]).exits(2).stderr, "already exists");
    assert_contains(&read(project.path("faraday.yaml")), "backend: host");
    std::fs::rename(project.path("faraday.yaml"), project.path("faraday.yml")).unwrap();
    assert_contains(&project.run(&["init"]).exits(2).stderr, "faraday.yml already exists");
    project.run(&["init", "--config", "new.yaml"]).exits(0);
    assert_contains(&project.run(&["--config", "new.yaml", "doctor"]).exits(1).stdout, "OPENAI_API_KEY");
    assert_contains(&project.env("OPENAI_API_KEY", KEY).run(&["--check-tools"]).exits(0).stdout, "openai:gpt-5");
}

#[test]
fn completions_know_the_flags() {
    assert_contains(&Project::new().run(&["completions", "bash"]).exits(0).stdout, "--previous-context");
}

/// `runtime.backend: docker`.
mod needs_docker_runtime {
    use std::os::unix::fs::MetadataExt;
    use std::process::Command;

    use super::*;

    fn contained(model: &FakeModel) -> Project {
        Project::new()
            .model(model)
            .config(json!({"runtime": {"backend": "docker"}, "execution": {"backend": "docker"}}))
    }

    /// The configuration of every container that has to do with this project.
    fn containers(project: &Project) -> Vec<String> {
        let docker = |arguments: &[&str]| {
            String::from_utf8(Command::new("docker").args(arguments).output().unwrap().stdout).unwrap()
        };
        let ids = docker(&["ps", "--all", "--quiet", "--filter", "label=app.kubernetes.io/managed-by=faraday"]);
        ids.lines()
            .map(|id| docker(&["inspect", id]))
            .filter(|facts| facts.contains(project.dir().to_str().unwrap()))
            .collect()
    }

    #[test]
    fn paths_ownership_stdin_and_a_model_on_localhost_are_as_on_the_host() {
        let model = FakeModel::playing([
            Turn::bash("cat data.txt extra.txt | tee agent_outputs/out.txt"),
            Turn::say("yes").held(),
        ]);
        let project = contained(&model);
        project.write("data.txt", "inside\n");
        std::fs::write(project.outside("extra.txt"), "outside\n").unwrap();
        let mut running = with_stdin(&project, &["--json", "--file", "../extra.txt", "-"]);
        running.child.stdin.take().unwrap().write_all(b"Read them").unwrap();
        model.wait_for_requests(2);
        let containers = containers(&project);
        assert!(containers.iter().any(|facts| facts.contains("faraday-app")));
        assert!(!containers.concat().contains(KEY));
        model.release();

        assert_eq!(running.finish().exits(0).contents("solution"), ["yes"]);
        let output = project.last_run().join("agent_outputs/out.txt");
        assert_eq!((read(&output).as_str(), asked(&project).as_str()), ("inside\noutside\n", "Read them"));
        assert_eq!(output.metadata().unwrap().uid(), project.dir().metadata().unwrap().uid());
        assert!(!project.path(".faraday_runtime").exists());
    }

    #[test]
    fn a_signal_stops_both_containers() {
        for (signal, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
            let model = FakeModel::playing([Turn::python("1"), Turn::say("never").held()]);
            let project = contained(&model);
            let running = project.spawn(&["Go"]);
            model.wait_for_requests(2);
            running.signal(signal);
            assert_eq!(running.finish().code, code);
            wait_until("the containers are gone", || containers(&project).is_empty());
        }
    }

    #[test]
    fn code_that_only_the_container_confines_is_resumed_in_one() {
        for arguments in [&["Go"][..], &["--batch-query", "Go"]] {
            let probe = Turn::bash("test -d /faraday-tmp && echo contained");
            let model = FakeModel::playing([Turn::say("never").held(), probe, Turn::say("yes")]);
            let project = contained(&model).config(json!({"execution": {"backend": "host"}}));
            let running = project.spawn(arguments);
            model.wait_for_requests(1);
            running.signal(Signal::INT);
            running.finish().exits(130);
            project.run(&["resume", project.last_run().to_str().unwrap()]).exits(0);
            assert_eq!(model.last_request().results()[0].trim(), "contained");
        }
    }

    #[test]
    fn code_that_only_the_container_confined_is_replayed_in_a_sandbox() {
        let probe = Turn::bash("test -e /.dockerenv && echo contained > agent_outputs/where.txt");
        let model = FakeModel::playing([probe, Turn::say("yes")]);
        let project = contained(&model).config(json!({"execution": {"backend": "host"}}));
        project.run(&["Go"]).exits(0);
        assert_eq!(read(project.last_run().join("agent_outputs/where.txt")), "contained\n");
        let replay = project.run(&["replay", "last"]).exits(0);
        assert_contains(&(replay.stdout + &replay.stderr), "the replay is on faraday-sandbox");
    }

    #[test]
    fn with_tools_on_the_host_the_loop_stays_there_and_says_so() {
        let model = FakeModel::playing([Turn::bash("pwd"), Turn::say("yes")]);
        let project = contained(&model);
        project.write("mine.py", "EXTRA_TOOLS = [{'name': 'mine'}]\nEXTRA_TOOL_HANDLERS = {'mine': print}\n");
        assert_contains(&project.run(&["--tool-module", "mine.py", "Go"]).exits(0).stderr, "runs on the host");
        assert_eq!(model.last_request().results()[0].trim(), "/workspace");
    }
}
