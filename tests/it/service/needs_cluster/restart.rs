//! Work outlives the controller.

use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::json;

use super::lab::{GATE, Lab, prompt, resource};
use crate::support::{Finished, read, wait_until};

/// Each gate that was passed has left one `x`.
pub fn across_two_gates() -> String {
    let second = format!("os.remove('/tmp/open'); os.rename('/tmp/calls', '/tmp/first')\n{GATE}");
    prompt(&["kept = 42", GATE, &second, "print(kept, open('/tmp/first').read(), open('/tmp/calls').read())"])
}

/// Checks that a `--json` client saw each stored event of that run once, and that no step was repeated.
pub fn assert_unbroken(lab: &Lab, client: Finished, run: &std::path::Path, other_requests: usize) {
    assert_eq!(client.contents("solution"), ["42 x x"]);
    assert_eq!(client.contents("tool_output").len(), 4);
    assert_eq!(lab.model.requests().len(), 5 + other_requests);
    let seen: Vec<_> = client.events().into_iter().filter(|event| event["type"] != "delta").collect();
    let stored = read(run.join("run_artifacts/events.jsonl"));
    assert_eq!(seen, stored.lines().map(|line| line.parse().unwrap()).collect::<Vec<serde_json::Value>>());
}

#[test]
fn a_run_survives_a_kill_and_a_handover_with_its_variables() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let first = lab.serve(&site, &[]);
    let laptop = lab.laptop();
    laptop.write("data", "1");
    let mut client = lab.spawn_client(&laptop, &["--json", &across_two_gates()]);
    let pod = &lab.at_gate(1)[0];

    // This call ends while there is no controller.
    first.process.signal(Signal::KILL);
    first.process.finish();
    lab.open_gate(pod);
    let second = lab.serve(&site, &[]);
    client.wait_for("os.rename");
    lab.wait_in_pod(pod, &["test", "-e", "/tmp/first"]);

    let mut third = lab.spawn(&site, &[]);
    third.process.wait_for("waiting for another controller");
    lab.relay.lead_to(&third.address);
    assert_eq!([lab.get("/healthz").0, lab.get("/readyz").0], [200, 503]);
    second.process.signal(Signal::TERM);
    second.process.finish().exits(0);
    third.process.wait_for("\"ready\"");
    lab.open_gate(pod);

    assert_unbroken(&lab, client.finish().exits(0), &laptop.last_run(), 0);
    lab.wait_for_no_sandboxes();
}

#[test]
fn a_batch_survives_a_kill_on_its_first_workspace() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    site.write("claims/data/n", "before");
    let claims = site.path("claims");
    let flags = ["--claims", claims.to_str().unwrap()];
    let first = lab.serve(&site, &flags);
    let prompts = json!(["Hello.", prompt(&[GATE]), prompt(&["print(open('n').read())"])]);
    lab.create("Batch", "b", json!({"prompts": prompts, "maxConcurrency": 1, "workspace": {"claim": "data"}}));
    let pod = &lab.at_gate(1)[0];

    drop(first);
    site.write("claims/data/n", "after");
    let _second = lab.serve(&site, &flags);
    lab.open_gate(pod);
    assert_eq!(lab.finished("batch/b")["runs"], "SSS");
    assert_eq!(lab.status("query/b-003")["answer"], "before");
    assert_eq!(lab.model.requests().len(), 5);
}

#[test]
fn a_large_batch_counts_what_a_killed_controller_had_not_written_down() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let first = lab.serve(&site, &[]);
    let prompts = [vec!["Hello.".into(); 3], vec![prompt(&[GATE])], vec!["Later.".into(); 9_996]].concat();
    let batch = json!({"prompts": prompts, "maxConcurrency": 1});
    assert_eq!(lab.post("/v1/batches?name=b", batch.to_string()).0, 201);
    lab.at_gate(1);

    drop(first);
    lab.namespace.kubectl(&["annotate", "batch/b", "faraday.dev/cancel=true"]);
    let _second = lab.serve(&site, &[]);
    assert_eq!(lab.finished("batch/b")["runs"], "SSSC");
    assert_eq!(lab.model.requests().len(), 4);
}

#[test]
fn the_turns_of_a_chat_keep_their_order() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    // One command makes them within a second, and their names are in the opposite order.
    let ask = |names: [&str; 3]| {
        let items = names.map(|name| resource("Query", name, json!({"prompt": name, "chatId": "c"})));
        lab.namespace.apply(json!({"apiVersion": "v1", "kind": "List", "items": items}));
    };
    let first = lab.serve(&site, &[]);
    lab.create("Query", "z", json!({"prompt": prompt(&[GATE]), "chatId": "c"}));
    let pod = &lab.at_gate(1)[0];
    ask(["f", "e", "d"]);
    wait_until("they wait", || lab.namespace.list("queries").iter().all(|query| query["status"].is_object()));
    lab.namespace.kubectl(&["label", "query/f", "changed=last"]);

    drop(first);
    ask(["c", "b", "a"]);
    let _second = lab.serve(&site, &[]);
    lab.open_gate(pod);
    lab.finished("query/a");
    let request = lab.model.last_request();
    let turns: Vec<_> = request.user_texts().iter().filter_map(|text| text.chars().next_back()).collect();
    assert!(String::from_iter(&turns).ends_with("fedcba"), "{:?}", request.user_texts());
}

#[test]
fn a_pod_that_outlived_its_finished_query_is_removed() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let first = lab.serve(&site, &[]);
    lab.create("Query", "q", json!({"prompt": prompt(&[GATE])}));
    lab.at_gate(1);
    drop(first);
    // As a controller leaves it that is killed just after writing the status.
    let finished = json!({"status": {"phase": "Succeeded"}}).to_string();
    lab.namespace.kubectl(&["patch", "query/q", "--subresource=status", "--type=merge", "--patch", &finished]);
    let _second = lab.serve(&site, &[]);
    lab.wait_for_no_sandboxes();
}

#[test]
fn a_copy_that_a_kill_cut_short_is_made_again_from_its_source() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    site.write("claims/data/n", "1");
    let claims = site.path("claims");
    let flags = ["--claims", claims.to_str().unwrap()];
    let first = lab.serve(&site, &flags);
    let prompts =
        [prompt(&[GATE]), prompt(&["import os; print(os.path.exists('n'), os.path.exists('controller.lock'))"])];
    lab.create("Batch", "b", json!({"prompts": prompts, "maxConcurrency": 1, "workspace": {"claim": "data"}}));
    let pod = &lab.at_gate(1)[0];

    drop(first);
    // The manifest is the last that a copy writes.
    let children = |folder: PathBuf| folder.read_dir().unwrap().map(|child| child.unwrap().path());
    let copy = children(site.path("snapshots")).flat_map(children).find(|path| path.is_dir()).unwrap();
    std::fs::remove_file(copy.join("run_artifacts/workspace_manifest.json")).unwrap();
    let _second = lab.serve(&site, &flags);
    lab.open_gate(pod);
    assert_eq!(lab.finished("batch/b")["runs"], "SS");
    assert_eq!(lab.status("query/b-002")["answer"], "True False");
}
