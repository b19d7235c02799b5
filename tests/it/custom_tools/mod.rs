//! Tool modules and MCP servers. `tests/sdk` has the SDK's `extra_tools`.

mod modules;
mod needs_venv_mcp;

use serde_json::{Value, json};

use crate::support::Project;

/// Makes these calls, one a step, and returns whether each failed and what it gave.
#[track_caller]
fn results_of(project: Project, calls: &[(&str, Value)], flags: &[&str]) -> Vec<(bool, String)> {
    let turns = calls.iter().map(|(name, arguments)| json!({"calls": [{"name": name, "arguments": arguments}]}));
    let project = project.script(turns.chain([json!({"say": "done"})]).collect());
    let events = project.run(&[flags, &["--json", "use the tools"]].concat()).exits(0).events();
    let outputs = events.iter().filter(|event| event["type"] == "tool_output");
    outputs.map(|event| (event["has_error"] == true, event["content"].as_str().unwrap().into())).collect()
}

#[track_caller]
fn assert_fails_with((failed, text): &(bool, String), part: &str) {
    assert!(*failed && text.contains(part), "expected a failure with {part:?}, not: {text}");
}

fn good(text: &str) -> (bool, String) {
    (false, text.into())
}
