use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{batch_on, column, prompt_of, summary};
use crate::support::model::{FakeModel, Turn};
use crate::support::{Project, assert_contains};

#[test]
fn models_of_two_providers_are_compared_with_errors_apart_from_wrong_answers() {
    let good = FakeModel::answering(|_| Turn::say("42").usage(100, 10));
    let poor = FakeModel::answering(|request| match prompt_of(request).as_str() {
        "easy" => Turn::say("42"),
        "hard" => Turn::say("41"),
        _ => Turn::error(400, "invalid"),
    });
    let (mut first, mut second) = (poor.llm("anthropic"), good.llm("openai"));
    (first["model"], second["model"]) = (json!("poor"), json!("good"));
    second["price"] = json!({"input": 1000, "output": 10_000});
    let verify = r#"echo 0.25; cmp -s "$FARADAY_ANSWER" "$FARADAY_VERIFY/expected""#;
    let batch = json!({"prompts": ["easy", "hard", "odd"], "repeats": 2, "verify": verify, "verify_files": "marking"});
    let project = batch_on(&good, batch).config(json!({"batch": {"models": [first, second]}}));
    project.write("marking/expected", "42");

    let finished = project.run(&[]).exits(1);

    let passed = json!([true, true, true, true, false, false, true, true, null, null, true, true]);
    assert_eq!(column(&project, "passed"), passed);
    let models = &summary(&project)["models"];
    let fields = ["model", "passed", "wrong", "errors", "pass_rate", "mean_score"];
    assert_eq!(json!(fields.map(|name| &models[0][name])), json!(["poor", 2, 2, 2, 0.5, 0.25]));
    assert_eq!(json!(fields.map(|name| &models[1][name])), json!(["good", 6, 0, 0, 1.0, 0.25]));
    assert!((models[1]["cost_usd"].as_f64().unwrap() - 1.2).abs() < 1e-9 && models[0]["cost_usd"].is_null());
    assert!(finished.stdout.lines().nth(1).unwrap().starts_with("good"), "{}", finished.stdout);
    assert_contains(&finished.stdout, "good did better than poor on 1 prompt and worse on 0, which may be chance");
}

#[test]
fn a_wrong_answer_is_no_failure_and_an_item_may_bring_its_workspace() {
    let items = json!([
        {"prompt": "a", "verify": "grep -q usual $FARADAY_ANSWER"},
        {"prompt": "b", "workspace": "../case", "verify": "echo not usual; exit 1"},
    ]);
    let turns = json!([{"bash": "cat which"}, {"say": "{{ output }}"}]);
    let project = Project::new().script(turns).config(json!({"batch": {"prompts": items}}));
    project.write("which", "usual");
    project.write("../case/which", "own");

    assert_contains(&project.run(&[]).exits(0).stderr, "(verifier: not usual)");

    assert_eq!(column(&project, "solution"), json!(["usual", "own"]));
    assert_eq!(column(&project, "passed"), json!([true, false]));
}

#[test]
fn a_mean_score_says_how_many_runs_it_leaves_out() {
    let items =
        ["echo 1", "echo 0.2; exit 1", "echo unreadable; exit 1"].map(|it| json!({"prompt": "a", "verify": it}));
    let project = Project::new().script(json!([{"say": "42"}])).config(json!({"batch": {"prompts": items}}));

    let table = project.run(&[]).exits(0).stdout;

    assert_contains(&table, "score  no score");
    assert_contains(&table, "0.600         1");
    assert_eq!(summary(&project)["models"][0]["unscored"], 1);
}

#[test]
fn a_verifier_that_gives_no_verdict_is_an_error_and_is_run_again_on_resume() {
    let model = FakeModel::answering(|_| Turn::say("42"));
    let verifiers = ["no-such-checker", "$FARADAY_VERIFY/check", "sleep 600", "no-such-checker || exit 1"];
    let items = verifiers.map(|verify| json!({"prompt": "a", "verify": verify}));
    let project = batch_on(&model, json!({"prompts": items, "verify_files": "marking"}))
        .config(json!({"execution": {"limits": {"timeout": 5}}}));
    let check = project.write("marking/check", "#!/bin/sh\n");

    assert_contains(&project.run(&[]).exits(1).stderr, "no-such-checker: command not found");

    assert_eq!(column(&project, "status"), json!(["error", "error", "error", "ok"]));
    assert_eq!(column(&project, "passed"), json!([null, null, null, false]));

    std::fs::set_permissions(check, PermissionsExt::from_mode(0o755)).unwrap();
    project.run(&["resume", project.last_run().to_str().unwrap()]).exits(1);

    assert_eq!(column(&project, "passed"), json!([null, true, null, false]));
    assert_eq!(model.requests().len(), 4);
}

#[test]
fn a_missing_key_of_any_model_is_found_before_a_run_is_paid_for() {
    let model = FakeModel::answering(|_| Turn::say("fine"));
    let project = batch_on(&model, json!({"prompts": ["a"], "models": ["one", "anthropic:two"]}));

    assert_contains(&project.run(&[]).exits(2).stderr, "ANTHROPIC_API_KEY");

    assert!(model.requests().is_empty() && project.runs().is_empty());
}

#[test]
fn needs_docker_the_agent_can_neither_read_the_verifier_nor_outlive_its_answer() {
    let spy = "setsid nohup sh -c 'while :; do echo alive >> /tmp/beat; sleep 0.02; done' > /dev/null 2>&1 & \
        until [ -s /tmp/beat ]; do sleep 0.02; done; grep -rs -e hidden-[a]nswer -e hidden-[c]ommand . /tmp; env | grep VERIFY; echo end";
    let verify =
        ": hidden-command; grep -q hidden $FARADAY_VERIFY/key && rm /tmp/beat && sleep 0.3 && test ! -e /tmp/beat";
    let batch = json!({"prompts": ["a"], "verify": verify, "verify_files": "marking"});
    for mode in ["copy", "bind"] {
        let project = Project::new().script(json!([{"bash": spy}, {"say": "{{ output }}"}])).config(
            json!({"execution": {"backend": "docker"}, "runtime": {"workspace": {"init_mode": mode}}, "batch": batch}),
        );
        project.write("marking/key", "hidden-answer");

        project.run(&[]).exits(0);

        assert_eq!(
            (column(&project, "solution"), column(&project, "passed")),
            (json!(["end"]), json!([true])),
            "{mode}"
        );
    }
}

#[test]
fn needs_docker_an_items_image_is_checked_first_and_used() {
    let project = Project::new().script(json!([{"say": "done"}])).config(json!({"execution": {"backend": "docker"}}));
    let image_of = |run: &str| {
        crate::support::read_json(project.last_run().join(run).join("run_artifacts/metadata.json"))["image_id"].clone()
    };
    project.run(&["--batch-query", "a"]).exits(0);
    let id = image_of("run_001");

    project.write("p.json", json!(["a", {"prompt": "b", "image": id}]).to_string());
    project.run(&["--batch-file", "p.json"]).exits(0);
    let metadata = crate::support::read_json(project.last_run().join("run_002/run_artifacts/metadata.json"));
    assert_eq!(metadata["image"], id);

    project.write("p.json", json!(["a", {"id": "odd", "prompt": "b", "image": "Not An Image"}]).to_string());
    let refusal = project.run(&["--batch-file", "p.json"]);
    assert_contains(&refusal.stderr, "prompt odd");
    assert_eq!(project.runs().len(), 2);
}
