//! How a Batch makes its queries, and what it says of them.

use serde_json::{Value, json};

use super::lab::{GATE, Lab, prompt};
use crate::support::{Project, assert_contains, read_json, wait_until};

fn rows(laptop: &Project) -> Value {
    let summary = read_json(laptop.last_run().join("batch_summary.json"));
    summary["runs"].as_array().unwrap().iter().map(|row| row["status"].clone()).collect()
}

#[test]
fn a_batch_counts_its_queries_and_can_stop_at_a_failure() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let _controller = lab.serve(&site, &["--max-queued", "1"]);
    let prompts = ["Hello.", "Fail.", "Hello again."];
    lab.create("Batch", "all", json!({"prompts": prompts, "repeats": 4}));
    lab.create("Batch", "strict", json!({"prompts": prompts, "maxConcurrency": 1, "stopOnError": true}));
    lab.create("Batch", "greedy", json!({"prompts": prompts, "budget": {"steps": 51}}));
    lab.create("Batch", "twins", json!({"prompts": prompts, "items": [{"id": "2", "prompt": "Hello."}]}));

    let all = lab.finished("batch/all");
    assert_eq!(json!([all["runs"], all["succeeded"], all["failed"]]), json!(["SSSSFFFFSSSS", 8, 4]));
    let strict = lab.finished("batch/strict");
    assert_eq!(json!([strict["phase"], strict["runs"]]), json!(["Failed", "SF"]));
    assert_contains(strict["message"].as_str().unwrap(), "strict-002 failed");
    assert_eq!(lab.finished("batch/greedy")["reason"], "Refused");
    assert_contains(
        lab.finished("batch/twins")["message"].as_str().unwrap(),
        "prompt 4: the id `2` is already that of prompt 2",
    );
    assert_eq!(lab.model.requests().len(), 14);
}

#[test]
fn a_batch_does_not_bring_back_a_deleted_query_and_takes_the_rest_along() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let _controller = lab.serve(&site, &[]);
    lab.create("Batch", "slow", json!({"prompts": [prompt(&[GATE])], "repeats": 5, "maxConcurrency": 1}));
    lab.at_gate(1);
    lab.namespace.kubectl(&["delete", "query/slow-001"]);
    wait_until("the next one runs", || lab.status("batch/slow")["runs"] == "CR");

    lab.namespace.kubectl(&["delete", "batch/slow"]);
    wait_until("its queries are gone", || lab.namespace.list("queries").is_empty());
    lab.wait_for_no_sandboxes();
}

#[test]
fn a_query_that_is_deleted_counts_as_cancelled_unless_it_had_ended() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let _controller = lab.serve(&site, &[]);
    let laptop = lab.laptop();
    lab.create("Batch", "b", json!({"prompts": [prompt(&[GATE]), "Hello."], "maxConcurrency": 1}));
    lab.at_gate(1);
    let mut client = lab.spawn_client(&laptop, &["--json", "--attach", "b"]);
    client.wait_for("/tmp/open");
    lab.namespace.kubectl(&["delete", "query/b-001"]);
    client.finish().exits(130);
    assert_eq!(rows(&laptop), json!(["interrupted", "ok"]));
    assert_eq!(lab.status("batch/b")["phase"], "Cancelled");

    lab.namespace.kubectl(&["delete", "query/b-002"]);
    let later = lab.laptop();
    lab.spawn_client(&later, &["--attach", "b"]).finish();
    assert_eq!(rows(&later), json!(["interrupted", "error"]));
}

#[test]
fn a_batch_that_is_deleted_still_gives_its_client_the_results_so_far() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let _controller = lab.serve(&site, &[]);
    let laptop = lab.laptop();
    lab.create("Batch", "b", json!({"prompts": ["Hello.", prompt(&[GATE]), "Hello."], "maxConcurrency": 1}));
    lab.at_gate(1);
    let mut client = lab.spawn_client(&laptop, &["--json", "--attach", "b"]);
    client.wait_for("/tmp/open");
    client.wait_for("\"solution\"");
    lab.namespace.kubectl(&["delete", "batch/b"]);
    client.finish().exits(130);
    assert_eq!(rows(&laptop), json!(["ok", "interrupted", "pending"]));
}

#[test]
fn a_batch_says_that_it_waits_for_a_quota() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let _controller = lab.serve(&site, &[]);
    lab.namespace.kubectl(&["create", "quota", "few", "--hard", "count/queries.faraday.dev=1"]);
    lab.create("Batch", "b", json!({"prompts": ["Hello."], "repeats": 2}));
    wait_until("the first is counted", || lab.status("batch/b")["runs"] == "S");
    let laptop = lab.laptop();
    let mut client = lab.spawn_client(&laptop, &["--attach", "b"]);
    client.wait_for("exceeded quota: few");

    lab.namespace.kubectl(&["delete", "quota", "few"]);
    client.finish().exits(0);
    assert_eq!(rows(&laptop), json!(["ok", "ok"]));
}
