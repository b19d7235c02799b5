//! A claim that fills, and the room that its operator makes.

use std::process::Command;

use serde_json::json;

use super::lab::Lab;
use crate::support::assert_contains;

#[test]
fn needs_user_namespaces_a_full_claim_is_named_before_the_model_is_asked() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let serve = site.command(&["serve", "--listen", "127.0.0.1:0", "--data", "small"]);
    let script = r#"mkdir small && mount -t tmpfs -o size=1m small small && exec "$@""#;
    let mut cramped = Command::new("unshare");
    cramped.args(["--user", "--map-root-user", "--mount", "sh", "-c", script, "sh"]);
    cramped.arg(serve.get_program()).args(serve.get_args()).current_dir(site.dir());
    cramped.env_clear().envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut controller = Lab::start(cramped);
    controller.process.wait_for("\"ready\"");
    lab.relay.lead_to(&controller.address);

    let laptop = lab.laptop();
    laptop.write("data", vec![0; 2_000_000]);
    assert_contains(&lab.spawn_client(&laptop, &["Hello."]).finish().exits(1).stderr, "the service's claim is full");
    lab.create("Batch", "b", json!({"prompts": ["Hello."], "repeats": 3, "maxConcurrency": 1}));
    let batch = lab.finished("batch/b");
    assert_eq!(batch["runs"], "F");
    assert_contains(batch["message"].as_str().unwrap(), "the service's claim is full");
    assert_eq!(lab.model.requests().len(), 0);
}

#[test]
fn a_run_folder_that_was_removed_is_missed_by_name_and_its_chat_goes_on() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let _controller = lab.serve(&site, &[]);
    lab.create("Query", "old", json!({"prompt": "Remember this.", "chatId": "c"}));
    std::fs::remove_dir_all(lab.finished("query/old")["location"].as_str().unwrap()).unwrap();

    let laptop = lab.laptop();
    let missed = lab.spawn_client(&laptop, &["--attach", "old"]).finish().exits(1);
    assert_contains(&missed.stderr, "old has its answer, but its run folder has been removed");
    lab.spawn_client(&laptop, &["--chat-id", "c", "Hello."]).finish().exits(0);
    assert_contains(&lab.model.last_request().user_texts().concat(), "Remember this.");
}
