//! The loop, seen from the model's side and from the user's.

use faraday::agent::Reading;
use faraday::conversation::Reply;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::model::{FakeModel, Turn};
use crate::support::{Project, assert_contains, read_json, seeded};

fn result_of(project: &Project) -> Value {
    read_json(project.last_run().join("run_artifacts/result.json"))
}

fn read_text(text: &str) -> Reading {
    Reading::of(&Reply { text: text.into(), ..Reply::default() })
}

#[test]
fn each_step_is_one_request_that_extends_the_last() {
    let both = Turn::python("x = 6").and_call("execute_bash_code", json!({"bash_code": "cat data.csv"}));
    let model = FakeModel::playing([both, Turn::python("x * 7"), Turn::say("42")]);
    let project = Project::new().model(&model);
    project.write("data.csv", "a,b\n");
    assert_eq!(project.run(&["What is it?"]).exits(0).stdout, "42\n");

    let requests = model.requests();
    assert_eq!(requests.len(), 3);
    assert_eq!(requests[2].results().iter().map(|text| text.trim()).collect::<Vec<_>>(), ["(no output)", "a,b", "42"]);
    for fact in ["data.csv", "agent_outputs", "50 replies", "10m"] {
        assert_contains(&requests[0].system(), fact);
    }
    for pair in requests.windows(2) {
        assert!(pair[1].history().starts_with(pair[0].history()));
        assert_eq!((pair[1].system(), &pair[1].body["tools"]), (pair[0].system(), &pair[0].body["tools"]));
    }
}

#[test]
fn a_bad_call_gets_an_error_and_the_others_still_run() {
    let turn = Turn::call("execute_python_code", r#"{"python_code": "print("#)
        .and_call("execute_python_code", "[1]")
        .and_call("execute_python_code", json!({"code": "1"}))
        .and_call("no_such_tool", json!({}))
        .and_call("execute_python_code", json!({"python_code": "6 * 7"}));
    let model = FakeModel::playing([turn, Turn::say("done")]);
    let run = Project::new().model(&model).run(&["--json", "Go"]).exits(0);

    let expected = ["cut off", "not a JSON object", "`python_code`", "The tools are: execute_python_code", "42"];
    let results = model.last_request().results();
    assert_eq!(results.len(), expected.len());
    results.iter().zip(expected).for_each(|(result, part)| assert_contains(result, part));
    let failed: Vec<_> = run.events().iter().filter_map(|event| event["has_error"].as_bool()).collect();
    assert_eq!(failed, [true, true, true, true, false]);
}

#[test]
fn at_each_budget_the_model_gives_its_best_answer_and_the_exit_code_is_3() {
    let budgets = [
        (json!({"steps": 2}), "budget of 2 steps"),
        (json!({"tokens": 2000}), "budget of 2000 tokens"),
        (json!({"usd": 0.002}), "budget of $0.002"),
    ];
    for (budget, name) in budgets {
        let model = FakeModel::answering(|request| match request.forbids_calls() {
            true => {
                Turn::say("best so far").and_call("execute_bash_code", json!({"bash_code": "touch agent_outputs/late"}))
            }
            false => Turn::python("1").usage(1000, 100),
        });
        let price = json!({"input": 1, "output": 1});
        let project = Project::new().model(&model).config(json!({"budget": budget, "llm": {"price": price}}));
        let run = project.run(&["Go on for ever"]).exits(3);
        assert_eq!((run.stdout.as_str(), model.requests().len()), ("best so far\n", 3));
        assert_contains(&run.stderr, name);
        assert_eq!((&result_of(&project)["status"], &result_of(&project)["outputs"]), (&json!("limit"), &json!([])));
    }
}

#[test]
fn the_time_budget_stops_a_call_or_a_reply_that_is_under_way() {
    for slow in [Turn::bash("sleep 600"), Turn::say("never whole").held()] {
        let model = FakeModel::answering(
            move |request| if request.forbids_calls() { Turn::say("partial") } else { slow.clone() },
        );
        let run = Project::new().model(&model).config(json!({"budget": {"time": 1}})).run(&["Take long"]).exits(3);
        assert_eq!(run.stdout, "partial\n");
        assert_contains(&run.stderr, "time budget of 1s");
    }
}

#[test]
fn a_dollar_budget_needs_a_way_to_know_the_cost() {
    let model = FakeModel::playing([]);
    let run = Project::new().model(&model).config(json!({"budget": {"usd": 1}})).run(&["Go"]).exits(2);
    assert_contains(&run.stderr, "llm.price");
    assert!(model.requests().is_empty());
}

#[test]
fn a_reply_with_no_answer_is_asked_again_but_not_for_ever() {
    let model = FakeModel::playing([
        Turn::say(""),
        Turn::say("<thought>hm</thought>"),
        Turn::say("<feedback>soon</feedback><solution>7</solution>"),
    ]);
    let run = Project::new().model(&model).run(&["--json", "Go"]).exits(0);
    assert_eq!(
        [run.contents("thought"), run.contents("feedback"), run.contents("solution")],
        [["hm"], ["soon"], ["7"]]
    );

    let silent = FakeModel::answering(|_| Turn::say(" "));
    let run = Project::new().model(&silent).run(&["--json", "Go"]).exits(1);
    assert_eq!((silent.requests().len(), run.contents("solution").len()), (4, 0));
    assert_contains(&run.contents("error")[0], "no answer and no tool call");
}

#[test]
fn tags_are_read_only_outside_code() {
    assert_eq!(read_text("Use the `<solution>` tag.").answer.as_deref(), Some("Use the `<solution>` tag."));
    assert_eq!(read_text("<think>a `tick</think>if a < b").answer.as_deref(), Some("if a < b"));
    let wrapped = read_text("Here it is. <solution>x <thought> y");
    assert_eq!((wrapped.answer.as_deref(), wrapped.remarks), (Some("x <thought> y"), vec!["Here it is.".to_owned()]));
    assert_eq!(Reading::of(&Reply { text: "Looking.".into(), commentary: true, ..Reply::default() }).answer, None);
}

fn long_run(model: impl Fn(usize) -> Option<Turn> + Send + Sync + 'static) -> FakeModel {
    let steps = std::sync::atomic::AtomicUsize::new(0);
    FakeModel::answering(move |request| {
        model(request.text.len()).unwrap_or_else(|| match steps.fetch_add(1, std::sync::atomic::Ordering::SeqCst) {
            step @ ..40 => Turn::python(&format!("print('step {step}', 'x' * 5000) # {}", "y".repeat(1500))),
            _ => Turn::say("done"),
        })
    })
}

#[test]
fn a_conversation_that_the_provider_finds_too_long_is_cut_and_keeps_its_task() {
    let model =
        long_run(|size| (size > 50_000).then(|| Turn::error(400, "This model's maximum context length is 9 tokens")));
    Project::new().model(&model).run(&["Remember the task"]).exits(0);
    let requests = model.requests();
    assert!(requests.iter().all(|request| request.user_texts().concat().contains("Remember the task")));
    assert!(requests.windows(2).all(|pair| pair[0].text != pair[1].text), "a request was sent again");
    assert!(requests.len() < 46, "the limit was not learnt: {} requests", requests.len());
    assert_contains(model.last_request().results().last().unwrap(), "step 39");
}

#[test]
fn a_known_context_window_is_kept_to_with_few_cuts() {
    let model = long_run(|_| None);
    let project = Project::new().model(&model).config(json!({"llm": {"context_window": 32_000}}));
    project.run(&["Remember the task"]).exits(0);
    let requests = model.requests();
    assert!(requests.iter().all(|request| request.text.len() < 3 * 32_000));
    let cuts = requests.windows(2).filter(|pair| !pair[1].history().starts_with(pair[0].history())).count();
    assert!((1..10).contains(&cuts), "{cuts} cuts");
    // The record is never cut.
    let trajectory = read_json(project.last_run().join("run_artifacts/trajectory.json"));
    assert_contains(trajectory["steps"][1]["observation"]["results"][0]["content"].as_str().unwrap(), "step 0 xxx");
}

#[test]
fn a_known_context_window_is_kept_to_where_each_digit_is_a_token() {
    let model = FakeModel::answering(|request| match request.number {
        ..12 => Turn::python("print('0.123456 ' * 600)"),
        _ => Turn::say("done"),
    });
    Project::new().model(&model).config(json!({"llm": {"context_window": 32_000}})).run(&["Go"]).exits(0);
    let tokens = |text: &str| text.len() / 4 + text.matches(char::is_numeric).count() * 3 / 4;
    assert!(model.requests().iter().all(|request| tokens(&request.text) < 32_000));
}

#[test]
fn a_dollar_budget_holds_after_a_reply_of_unknown_cost() {
    let unbilled = json!({"output": [{"type": "function_call", "name": "execute_bash_code", "arguments": "{}"}]});
    let model = FakeModel::answering(move |request| match request.number {
        0 => Turn::events([unbilled.clone()]),
        _ if request.forbids_calls() => Turn::say("best so far"),
        _ => Turn::python("1").usage(1000, 100),
    });
    let config = json!({"budget": {"usd": 0.002}, "llm": {"price": {"input": 1, "output": 1}}});
    let project = Project::new().model(&model).config(config);
    assert_contains(&project.run(&["Go"]).exits(1).stderr, "reported no cost");
    assert_contains(&project.run(&["resume", "last"]).exits(3).stderr, "budget of $0.002");
    assert_eq!(model.requests().len(), 4);
}

#[test]
fn a_long_task_leaves_room_for_recent_steps() {
    let model = long_run(|_| None);
    let project = Project::new().model(&model).config(json!({"llm": {"context_window": 64_000}}));
    assert_contains(&project.run(&[&"long task ".repeat(9_000)]).exits(0).stderr, "outgrew the model's context");
    assert!(model.requests()[3..].iter().all(|request| request.results().len() >= 3));
}

#[test]
fn a_task_that_cannot_fit_ends_the_run_with_that_reason() {
    let model = FakeModel::answering(|_| Turn::error(400, "prompt is too long: 9 tokens > 8 maximum"));
    let run = Project::new().model(&model).run(&["Too much"]).exits(1);
    assert_contains(&run.stderr, "does not fit the model's context");
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn with_the_backend_disabled_no_code_is_offered() {
    let model = FakeModel::playing([Turn::say("from memory")]);
    Project::new().model(&model).run(&["--execution-backend", "disabled", "Go on"]).exits(0);
    assert!(!model.last_request().tool_names().iter().any(|name| name.starts_with("execute_")));
    assert_contains(&model.last_request().system(), "You cannot run code");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_word_of_a_reply_is_lost(
        pieces in prop::collection::vec(
            prop::sample::select(&["<thought>", "</thought>", "<solution>", "</solution>", "<feedback>", "`", "<", "é", " "][..]),
            0..20,
        ),
    ) {
        let text = pieces.concat();
        let Reading { thoughts, remarks, answer } = read_text(&text);
        let kept = [thoughts.concat(), remarks.concat(), answer.unwrap_or_default()].concat();
        prop_assert_eq!(kept.matches('é').count(), text.matches('é').count());
    }
}
