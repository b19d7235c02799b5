use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::{assert_fails_with, good, results_of};
use crate::support::model::{FakeModel, Turn};
use crate::support::{Project, Running, assert_contains, repository, venv_python};

fn server() -> PathBuf {
    repository().join("tests/it/custom_tools/mcp_server.py")
}

fn on_stdio() -> Value {
    json!({"command": venv_python(), "args": [server()], "env": {"SITE": "${LAB}"}})
}

#[test]
fn a_stdio_server_serves_gets_no_key_and_is_restarted() {
    let project = Project::new().config(json!({"mcp_servers": {"lab": on_stdio()}}));
    let calls = [
        ("lab_add", json!({"a": 1, "b": 2})),
        ("variable", json!({"name": "SITE"})),
        ("variable", json!({"name": "OPENAI_API_KEY"})),
        ("lab_add", json!({"a": 1})),
        ("refuse", json!({})),
        ("crash", json!({})),
        ("lab_add", json!({"a": 3, "b": 4})),
    ];
    let results = results_of(project.env("LAB", "basel").env("OPENAI_API_KEY", "sk-not-for-servers"), &calls, &[]);
    assert_eq!(results[..3], ["3", "basel", "unset"].map(good));
    assert_fails_with(&results[3], "do not fit the schema");
    assert_fails_with(&results[4], "the freezer is locked");
    assert_fails_with(&results[5], "gave no result");
    assert_eq!(results[6], good("7"));
}

#[test]
fn an_http_server_gets_its_headers_and_its_images_reach_the_model() {
    let mut command = Command::new(venv_python());
    command.arg(server()).arg("http");
    let mut running = Running::start(command);
    running.wait_for("is the port");
    let url = format!("http://127.0.0.1:{}/mcp", running.stdout().split(' ').next().unwrap());

    let calls = Turn::call("header", json!({"name": "authorization"})).and_call("picture", json!({}));
    let model = FakeModel::playing([calls, Turn::say("done")]);
    let config = json!({"mcp_servers": {"lab": {"url": url, "headers": {"Authorization": "Bearer ${PASS}"}}}});
    Project::new().model(&model).config(config).env("PASS", "open").run(&["use the tools"]).exits(0);

    let request = model.last_request();
    assert_eq!(request.results()[0], "Bearer open");
    assert_contains(&request.text, "data:image/png;base64,iVBORw==");
    assert_contains(&request.text, "Adds two numbers.");
}

#[test]
fn a_server_that_cannot_serve_stops_the_run_before_the_model_is_asked() {
    let model = FakeModel::playing([]);
    let hangs_up = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", hangs_up.local_addr().unwrap());
    std::thread::spawn(move || hangs_up.incoming().for_each(drop));
    let dying = json!({"command": venv_python(), "args": ["-c", "raise SystemExit('no licence')"]});
    for (servers, code, cause) in [
        (json!({"lab": dying}), 1, "no licence"),
        (json!({"lab": {"command": "not-installed --stdio"}}), 2, "cannot run not-installed"),
        (json!({"lab": {"url": url}}), 1, "cannot use the MCP server `lab`"),
        (json!({"lab": on_stdio(), "twin": on_stdio()}), 2, "two tools are named"),
    ] {
        let project = Project::new().model(&model).env("LAB", "basel").config(json!({"mcp_servers": servers}));
        assert_contains(&project.run(&["a question"]).exits(code).stderr, cause);
    }
    assert!(model.requests().is_empty());
}
