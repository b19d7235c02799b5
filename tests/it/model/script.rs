//! The model that plays a file.

use super::*;
use crate::support::{Project, assert_contains};

fn playing(turns: &str) -> Result<Client, Error> {
    let project = Project::new();
    Client::connect(json!({"provider": "script", "model": project.write("turns.yaml", turns)}), &[])
}

#[test]
fn the_conversation_decides_the_turn() {
    let client =
        playing("- {python: 1 + 1, calls: [{name: add, arguments: '{x'}]}\n- say: It is {{ output }}.").unwrap();
    let first = client.ask().unwrap();
    assert_eq!(calls(&first), [("execute_python_code", r#"{"python_code":"1 + 1"}"#), ("add", "{x")]);
    let mut messages = after(&first);
    assert_eq!(client.send(&messages, false).unwrap().text, "It is done.");
    messages.push(user("Again"));
    assert_eq!(calls(&client.send(&messages, false).unwrap()), calls(&first));
    assert_eq!(client.send(&messages, true).unwrap().text, "It is done.");
}

#[test]
fn a_script_that_is_short_or_misspelt_says_so() {
    assert_contains(&playing("[]").unwrap().error().message, "ran out after 0 turns");
    assert_contains(&playing("- pyhton: x").err().unwrap().with_remedy(), "did you mean `python`?");
}
