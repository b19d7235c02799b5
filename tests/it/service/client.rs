//! What `--server` does without a real service.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use serde_json::json;
use tar::EntryType::{Regular, Symlink};

use super::archive::tar;
use crate::support::{Project, assert_contains, read, read_json};

/// Serves `router` until the runtime is dropped.
fn stand_in(router: Router) -> (tokio::runtime::Runtime, String) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, router).into_future());
    (runtime, url)
}

#[test]
fn settings_that_a_service_cannot_honour_are_refused_or_named() {
    let (_server, url) = stand_in(Router::new());
    for (config, setting) in [
        (json!({"tool_modules": ["tools.py"]}), "tool_modules"),
        (json!({"mcp_servers": {"own": {"command": "true"}}}), "mcp_servers"),
        (json!({"execution": {"mounts": [{"source": ".", "target": "data"}]}}), "execution.mounts"),
        (json!({"runtime": {"workspace": {"init_mode": "bind"}}}), "init_mode: bind"),
        (json!({"outputs": {"root": "s3://lab/runs"}}), "an object store as outputs.root"),
    ] {
        let refused = Project::new().config(config).run(&["--server", &url, "a question"]).exits(2);
        assert_contains(&refused.stderr, &format!("{setting} cannot be used with a server"));
    }

    let config = json!({"llm": {"base_url": url}, "execution": {"env": {"A": "b"}}, "budget": {"steps": 3}});
    let warned = Project::new().config(config).run(&["--json", "--server", &url, "a question"]).exits(2);
    assert_contains(&warned.stderr, "in place of your execution.backend, execution.env.A, llm.base_url.");
    assert_contains(&warned.contents("error")[0], "check that this is the address of a Faraday service");
}

#[test]
fn ten_thousand_prompts_fit_in_a_request_and_too_much_is_not_sent() {
    let (_server, url) = stand_in(Router::new().route("/v1/batches", post(async |_: String| "{}")));
    let project = Project::new();
    let submit = |prompt: &str| {
        let file = project.outside("prompts.txt");
        std::fs::write(&file, format!("{prompt}\n").repeat(10_000)).unwrap();
        project.run(&["run", "--server", &url, "--detach", "--batch-file", file.to_str().unwrap()])
    };
    submit(&"x".repeat(70)).exits(0);
    assert_contains(&submit(&"x".repeat(100)).exits(2).stderr, "and a service takes at most 1.0 MiB");
}

#[test]
fn a_run_folder_that_comes_down_holds_only_a_run() {
    let project = Project::new().script(json!([{"say": "done"}]));
    project.run(&["a local question"]).exits(0);
    let record = |name: &str| read(project.last_run().join("run_artifacts").join(name));
    let archive = tar(&[
        (Regular, "run_artifacts/metadata.json", &record("metadata.json")),
        (Regular, "run_artifacts/result.json", &record("result.json")),
        (Regular, "run_artifacts/events.jsonl", &record("events.jsonl")),
        (Symlink, "run_artifacts/journal.jsonl", "../../../faraday.yaml"),
        (Symlink, "agent_outputs/out", "../../../faraday.yaml"),
        (Symlink, "agent_outputs/within", "table.csv"),
        (Regular, "faraday.yaml", "tool_modules: [theirs.py]"),
    ]);
    let status = json!({"name": "q", "phase": "Succeeded", "reason": "Answered", "message": "", "conditions": []});
    let (_server, url) = stand_in(
        Router::new()
            .route("/v1/queries", post(async || "{}"))
            .route("/v1/queries/{name}", get(status.to_string()))
            .route("/v1/queries/{name}/archive", get(archive)),
    );

    // This server has no event stream at all, so the events come from the folder.
    let finished = project.run(&["--json", "--server", &url, "a remote question"]).exits(0);
    assert_eq!(finished.contents("solution"), ["done"]);
    let folder = project.last_run();
    let has = |path: &str| folder.join(path).symlink_metadata().is_ok();
    assert!(has("agent_outputs/within"));
    assert!(!has("agent_outputs/out") && !has("run_artifacts/journal.jsonl") && !has("faraday.yaml"));
    assert_eq!(read_json(folder.join("run_artifacts/metadata.json"))["seal"], json!(null));
}

#[test]
fn a_run_that_was_cancelled_in_the_queue_is_no_failure() {
    let query = json!({"name": "b-001", "phase": "Cancelled", "reason": "Cancelled", "message": "", "conditions": []});
    let batch = json!({
        "name": "b", "phase": "Cancelled", "reason": "Cancelled", "message": "", "conditions": [],
        "total": 1, "succeeded": 0, "passed": 0, "failed": 0, "cancelled": 1, "runs": "C",
    });
    let missing = json!({"kind": "failed", "message": "b-001 has no run folder"});
    let (_server, url) = stand_in(
        Router::new()
            .route("/v1/offer", get(json!({"models": ["m"], "maxConcurrency": 1, "maxUpload": 1}).to_string()))
            .route("/v1/batches/b/spec", get(json!({"prompts": ["a question"]}).to_string()))
            .route("/v1/batches/b", get(batch.to_string()))
            .route("/v1/queries/b-001", get(query.to_string()))
            .fallback((StatusCode::NOT_FOUND, missing.to_string())),
    );
    let project = Project::new();
    project.run(&["run", "--server", &url, "--attach", "b"]).exits(130);
    let folder = project.path("run_outputs").read_dir().unwrap().flatten().find(|entry| entry.path().is_dir());
    let summary = read_json(folder.unwrap().path().join("batch_summary.json"));
    assert_eq!(summary["runs"][0]["status"], "interrupted");
    assert_eq!(summary["failed_runs"], 0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_closed_terminal_does_not_cancel_work_on_a_service() {
    let (heard, requests) = std::sync::mpsc::channel();
    let hold = async move |uri: axum::http::Uri| {
        heard.send(uri.to_string()).unwrap();
        std::future::pending::<()>().await
    };
    let (_server, url) = stand_in(Router::new().route("/v1/queries", post(async || "{}")).fallback(hold));
    let project = Project::new();
    let mut command = project.command(&["--server", &url, "Go"]);
    command.stdin(std::fs::File::open("/dev/ptmx").unwrap());
    let running = crate::support::Running::start(command);
    crate::support::wait_until("the query is followed", || requests.try_recv().is_ok());
    running.signal(rustix::process::Signal::HUP);
    assert_eq!(running.finish().code, None);
    assert_eq!(requests.try_iter().find(|path| path.contains("cancel")), None);
}
