use rustix::process::Signal;
use serde_json::{Value, json};

use super::{assert_fails_with, good, results_of};
use crate::support::model::{FakeModel, Turn};
use crate::support::{Project, assert_contains, wait_until};

fn lab() -> Project {
    let project = Project::new().config(json!({"tool_modules": ["lab/tools.py"]}));
    project.write("lab/tools.py", include_str!("lab_tools.py"));
    project
}

fn plain<'a>(names: &[&'a str]) -> Vec<(&'a str, Value)> {
    names.iter().map(|name| (*name, json!({}))).collect()
}

#[test]
fn the_model_is_offered_the_tools_and_gets_their_results() {
    let model = FakeModel::playing([Turn::call("add", json!({"a": 1, "b": 2})), Turn::say("done")]);
    let project = lab().model(&model);
    project.write("json.py", "raise SystemExit('a file of the user has a standard name')");
    project.run(&["--tool-module", "lab.tools", "add them"]).exits(0);

    let request = model.last_request();
    assert_eq!(request.results(), ["3"]);
    let add = request.body["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "add").unwrap();
    assert_eq!((&add["description"], &add["parameters"]["required"]), (&json!("Adds."), &json!(["a"])));
    wait_until("the module's exit handlers have run", || project.outside("closed").exists());
    assert!(!project.path("lab/__pycache__").exists());
}

#[test]
fn whatever_a_handler_returns_or_prints_gives_a_result() {
    let names = ["later", "noisy", "facts", "own_mode", "nothing", "table", "odd_text", "raw", "circular"];
    let table = r#"{"mw": 180.16, "tags": "{'acid'}", "logp": NaN}"#;
    let texts = ["awaited", "stdin had ''", "c dev", "fast", "(no output)", table, "half ? a pair", "bytes", "[[...]]"];
    assert_eq!(results_of(lab(), &plain(&names), &["--chat-id", "c"]), texts.map(good));
}

#[test]
fn a_handler_s_failure_is_a_result_and_the_next_call_works() {
    let names = ["divide", "leave", "leave_later", "shaped", "unprintable", "crash", "later"];
    let results = results_of(lab(), &plain(&names), &[]);
    let causes = ["ZeroDivisionError", "SystemExit: 3", "sys.exit(4)", "no such target", "no text", "process ended"];
    results.iter().zip(causes).for_each(|(result, cause)| assert_fails_with(result, cause));
    assert_eq!(results[6], good("awaited"));
}

#[test]
fn a_handler_that_blocks_times_out() {
    let project = lab().config(json!({"execution": {"limits": {"timeout": 1}}}));
    assert_fails_with(&results_of(project, &plain(&["sleep"]), &[])[0], "timeout of 1s");
}

#[test]
fn a_handler_that_holds_the_interpreter_costs_only_its_own_call() {
    let project = lab().config(json!({"execution": {"limits": {"timeout": 8}}}));
    let results = results_of(project, &plain(&["hog", "raw"]), &[]);
    assert_fails_with(&results[0], "timeout");
    assert_eq!(results[1], good("bytes"));
}

#[test]
fn arguments_are_checked_against_the_schema() {
    let results = results_of(lab(), &[("add", json!({"a": "1"})), ("add", json!({"b": 1}))], &[]);
    assert_fails_with(&results[0], r#"arguments/a: "1" is not of type "number""#);
    assert_fails_with(&results[1], r#""a" is a required property"#);
}

#[test]
fn the_modules_end_with_a_killed_run() {
    let project = lab().script(json!([{"calls": [{"name": "sleep"}]}]));
    let mut running = project.spawn(&["--json", "sleep now"]);
    running.wait_for("tool_plan");
    running.signal(Signal::KILL);
    wait_until("the module's exit handlers have run", || project.outside("closed").exists());
}

#[test]
fn a_wrong_module_stops_the_run_before_the_model_is_asked() {
    let model = FakeModel::playing([]);
    let project = lab().model(&model);
    let module = |spec: &str, name: &str| format!("EXTRA_TOOLS = [{spec}]\nEXTRA_TOOL_HANDLERS = {{'{name}': print}}");
    for (source, cause) in [
        (module("{'name': 'dock'}", "doc"), "the tool `dock` has no handler"),
        (module("{'name': 'execute_bash_code'}", "execute_bash_code"), "two tools are named `execute_bash_code`"),
        (module("{'name': 'add'}", "add"), "two tools are named `add`"),
        (module("{'name': 'my tool'}", "my tool"), "`my tool` cannot be the name"),
        (module("{'title': 'f'}", "f"), "missing field `name`"),
        (
            module("{'name': 'f', 'parameters': {'properties': {'a': {'type': 'str'}}}}", "f"),
            "parameters of the tool `f`",
        ),
        (module("{'name': 'f', 'parameters': {'$ref': 'file:///absent.json'}}", "f"), "parameters of the tool `f`"),
        ("EXTRA_TOOL_HANDLERS = {'f': 1}".into(), "the handler of 'f' is not a function"),
        ("TOOLS = []".into(), "neither EXTRA_TOOLS nor"),
        ("import not_installed".into(), "No module named 'not_installed'"),
        ("def broken(:".into(), "SyntaxError"),
    ] {
        project.write("wrong.py", source);
        assert_contains(&project.run(&["--tool-module", "wrong.py", "a question"]).exits(2).stderr, cause);
    }
    let absent = project.run(&["--tool-module", "absent.py", "a question"]).exits(2);
    assert_contains(&absent.stderr, "hint: correct the path absent.py");
    assert!(model.requests().is_empty());
}

#[test]
fn needs_venv_modules_run_in_the_active_environment() {
    let python = crate::support::venv_python();
    let project = Project::new().env("VIRTUAL_ENV", python.ancestors().nth(2).unwrap().to_str().unwrap());
    project.write("neighbour.py", "import sys\nHANDLERS = {'where': lambda: sys.executable}");
    project.write("t.py", "from neighbour import HANDLERS as EXTRA_TOOL_HANDLERS\nEXTRA_TOOLS = [{'name': 'where'}]");
    let expected = python.with_file_name("python3");
    assert_eq!(results_of(project, &plain(&["where"]), &["--tool-module", "t"]), [good(expected.to_str().unwrap())]);
}
