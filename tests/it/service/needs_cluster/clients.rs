//! `faraday run --server`.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::lab::{GATE, Lab, prompt};
use crate::support::{Running, assert_contains, read, read_json, repository, wait_until};

#[test]
fn a_remote_run_feels_like_a_local_one() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let _controller = lab.serve(&site, &[]);
    let laptop = lab.laptop();
    laptop.write("notes.txt", "draft");
    laptop.write(".env", "PRIVATE=stays-here");
    laptop.write(".faradayignore", "large");
    laptop.write("large/data", "");
    std::fs::write(laptop.outside("hits.sdf"), "").unwrap();

    let code = "open('notes.txt', 'w').write('final'); open('agent_outputs/t.csv', 'w').write('1'); print('first')";
    let added = laptop.outside("hits.sdf");
    let arguments = ["--chat-id", "c", "--file", added.to_str().unwrap(), &prompt(&[code])];
    let first = lab.spawn_client(&laptop, &arguments).finish().exits(0);
    assert_contains(&first.stdout, "first");
    assert_contains(&lab.model.last_request().user_texts().concat(), "hits.sdf");
    assert_eq!(read(laptop.last_run().join("agent_outputs/t.csv")), "1");
    let upload = site.path("uploads").read_dir().unwrap().next().unwrap().unwrap().path();
    let mut sent: Vec<_> = upload.read_dir().unwrap().map(|file| file.unwrap().file_name()).collect();
    sent.sort();
    assert_eq!(sent, [".faradayignore", "hits.sdf", "notes.txt"]);

    let follow_up = prompt(&["print(open('notes.txt').read(), open('agent_outputs/t.csv').read())"]);
    let arguments = ["--chat-id", "c", "--file", added.to_str().unwrap(), &follow_up];
    let second = lab.spawn_client(&laptop, &arguments).finish().exits(0);
    assert_eq!(second.stdout, "final 1\n");
    assert!(first.stderr.contains("Uploading") && !second.stderr.contains("Uploading"));

    assert_eq!(read(laptop.path("notes.txt")), "draft");
    laptop.run(&["apply", laptop.last_run().to_str().unwrap()]).exits(0);
    assert_eq!(read(laptop.path("notes.txt")), "final");
}

#[test]
fn a_network_that_the_config_names_is_never_widened() {
    let lab = Lab::new();
    let site = lab.site(json!({"execution": {"network": "public"}}));
    let _controller = lab.serve(&site, &[]);
    let laptop = lab.laptop().config(json!({"execution": {"network": "allowlist"}}));
    lab.spawn_client(&laptop, &[&prompt(&["1"])]).finish().exits(0);
    let metadata = read_json(laptop.last_run().join("run_artifacts/metadata.json"));
    assert_eq!(metadata["config"]["execution"]["network"], "allowlist");
}

#[test]
fn ctrl_c_cancels_what_was_started_but_not_what_was_picked_up() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let _controller = lab.serve(&site, &[]);
    let laptop = lab.laptop();
    let client = lab.spawn_client(&laptop, &[&prompt(&[GATE])]);
    lab.at_gate(1);
    client.signal(Signal::INT);
    client.finish().exits(130);
    assert_eq!(read_json(laptop.last_run().join("run_artifacts/result.json"))["status"], "interrupted");
    lab.wait_for_no_sandboxes();

    let detached = lab.spawn_client(&laptop, &["--detach", &prompt(&[GATE, "print('later')"])]).finish().exits(0);
    let (name, elsewhere) = (detached.stdout.trim(), lab.laptop());
    let mut onlooker = lab.spawn_client(&elsewhere, &["--attach", name]);
    onlooker.wait_for("/tmp/open");
    onlooker.signal(Signal::INT);
    assert_contains(&onlooker.finish().exits(130).stderr, &format!("--attach {name}"));
    lab.open_gate(&lab.at_gate(1)[0]);
    assert_eq!(lab.spawn_client(&elsewhere, &["--attach", name]).finish().exits(0).stdout, "later\n");
    assert_contains(&lab.spawn_client(&elsewhere, &["--attach", "other"]).finish().exits(2).stderr, "no Query named");
}

#[test]
fn a_batch_goes_up_once_and_comes_down_with_its_results() {
    let lab = Lab::new();
    let site = lab.site(json!({"batch": {"models": ["other"]}}));
    let _controller = lab.serve(&site, &[]);
    let prompts = json!([{"id": "right", "prompt": prompt(&["print(open('n').read())"])}, prompt(&["print(6)"])]);
    let verify = "grep -f $FARADAY_VERIFY/expected $FARADAY_ANSWER";
    let batch = json!({"prompts": prompts, "models": ["fake", "other"], "verify": verify, "verify_files": "key"});
    let laptop = lab.laptop().config(json!({"batch": batch}));
    laptop.write("n", "7");
    laptop.write("key/expected", "7");

    let finished = lab.spawn_client(&laptop, &["--json"]).finish().exits(0);
    assert_eq!(finished.contents("solution").len(), 4);
    assert!(finished.events().iter().all(|event| event["run_name"].is_string()));
    assert_eq!(site.path("uploads").read_dir().unwrap().count(), 2);
    let rows = |folder: std::path::PathBuf| -> Value {
        assert!(folder.join("run_004/run_artifacts/trajectory.json").is_file() && folder.join("results.csv").is_file());
        let summary = read_json(folder.join("batch_summary.json"));
        summary["runs"].as_array().unwrap().iter().map(|row| json!([row["id"], row["model"], row["passed"]])).collect()
    };
    let expected =
        json!([["right", "fake", true], ["right", "other", true], ["2", "fake", false], ["2", "other", false]]);
    assert_eq!(rows(laptop.last_run()), expected);
    assert_eq!(read_json(laptop.last_run().join("run_002/run_artifacts/metadata.json"))["model"], "other");

    let (batch, elsewhere) = (lab.namespace.list("batches").remove(0), lab.laptop());
    lab.spawn_client(&elsewhere, &["--attach", batch["metadata"]["name"].as_str().unwrap()]).finish().exits(0);
    assert_eq!(rows(elsewhere.last_run()), expected);
}

#[test]
fn ctrl_c_stops_a_batch() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let _controller = lab.serve(&site, &[]);
    let laptop = lab.laptop().config(json!({"batch": {"prompts": [prompt(&[GATE])], "repeats": 3}}));
    let client = lab.spawn_client(&laptop, &["--batch-max-concurrency", "1"]);
    lab.at_gate(1);
    client.signal(Signal::INT);
    client.finish().exits(130);
    wait_until("it is cancelled", || lab.namespace.list("batches")[0]["status"]["phase"] == "Cancelled");
    assert_eq!(lab.namespace.list("queries").len(), 1);
}

#[test]
fn a_batch_tries_again_after_an_outage() {
    let lab = Lab::new();
    let site = lab.site(json!({"llm": {"max_retries": 0}}));
    let _controller = lab.serve(&site, &[]);
    let finished = lab.spawn_client(&lab.laptop(), &["--json", "--batch-query", "Stumble."]).finish().exits(0);
    assert_eq!((finished.contents("error").len(), finished.contents("solution").len()), (1, 1));
    assert_eq!(lab.model.requests().len(), 2);
}

#[test]
fn the_sdk_holds_a_conversation_on_a_service() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let _controller = lab.serve(&site, &[]);
    let program = "
import sys
from faraday import FaradayAgent
with FaradayAgent(server=sys.argv[1]) as agent:
    agent.run_sync(sys.argv[2])
    print(agent.run_sync(sys.argv[3]))
";
    let laptop = lab.laptop();
    let (user, mut python) = (laptop.command(&[]), std::process::Command::new("python3"));
    python.env_clear().envs(user.get_envs().filter_map(|(name, value)| Some((name, value?)))).current_dir(laptop.dir());
    python.env("PYTHONPATH", repository().join("python")).env("FARADAY_BINARY", user.get_program());
    let turns = ["open('agent_outputs/n', 'w').write('42')", "print(open('agent_outputs/n').read())"];
    python.args(["-B", "-c", program, &lab.relay.url()]).args(turns.map(|code| prompt(&[code])));
    assert_eq!(Running::start(python).finish().exits(0).stdout, "42\n");
    assert_eq!(laptop.runs().len(), 2);
}
