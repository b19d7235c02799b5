//! The HTTP API, as curl would use it.

use std::io::Write;

use reqwest::Method;
use serde_json::{Value, json};
use tar::EntryType::{Regular, Symlink};

use super::lab::{GATE, Lab, prompt};
use crate::service::archive::tar;
use crate::support::model::KEY;
use crate::support::{assert_contains, wait_until};

fn stored(stream: &str) -> Vec<Value> {
    let events = stream.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.filter(|event| event["type"] != "delta").collect()
}

#[test]
fn a_query_is_submitted_streamed_and_fetched() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let _controller = lab.serve(&site, &[]);
    let (status, upload) = lab.post("/v1/uploads", tar(&[(Regular, "data.txt", "seven")]));
    assert_eq!(status, 201, "{upload}");
    let code = "import os, shutil; shutil.copy('data.txt', 'agent_outputs'); print(dict(os.environ))";
    let spec = json!({"prompt": prompt(&[code]), "queryId": "../é id", "workspace": {"upload": upload["id"]}});
    assert_eq!(lab.post("/v1/queries?name=q", spec.to_string()).0, 201);
    assert_eq!(lab.post("/v1/queries?name=q", spec.to_string()).0, 201);
    assert_eq!(lab.post("/v1/queries?name=q", json!({"prompt": "another"}).to_string()).0, 409);

    let events = stored(&lab.get("/v1/queries/q/events").1);
    let last = events.last().unwrap();
    assert_eq!(json!([last["type"], last["query_id"]]), json!(["solution", "../é id"]));
    assert!(!last["content"].as_str().unwrap().contains("FAKE_MODEL_KEY"));
    assert_eq!(stored(&lab.get(&format!("/v1/queries/q/events?after={}", events[0]["seq"])).1), events[1..]);
    assert_contains(&lab.get("/v1/queries/q/events?after=last").1, r#"{"kind":"usage","#);
    assert_eq!(lab.model.requests().len(), 2);

    assert_contains(&lab.get("/v1/queries").1, r#""name":"q","phase":"Succeeded""#);
    assert_contains(&lab.get("/v1/queries/q/files").1, r#"{"path":"agent_outputs/data.txt","size":5}"#);
    assert_eq!(lab.get("/v1/queries/q/files/agent_outputs/data.txt"), (200, "seven".into()));
    assert_eq!(lab.get("/v1/queries/q/files/..%2f..%2ffaraday.yaml").0, 404);
    assert!(!lab.get("/v1/queries/q/files/run_artifacts/metadata.json").1.contains(KEY));
    assert_contains(&lab.get("/metrics").1, "faraday_queries_total{phase=\"Succeeded\"} 1");
}

#[test]
fn only_probes_and_metrics_need_no_token() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let _controller = lab.serve(&site, &[]);
    let status = |method: &Method, path, token| lab.http(method.clone(), path, token, Vec::new()).0;
    assert_eq!(["/healthz", "/readyz", "/metrics"].map(|path| status(&Method::GET, path, None)), [200; 3]);
    let reads = ["offer", "uploads/a", "queries", "queries/q", "queries/q/spec", "queries/q/events", "batches"];
    let files = ["queries/q/archive", "queries/q/files", "queries/q/files/a"];
    let writes = ["uploads", "queries", "batches", "queries/q/cancel", "batches/b/cancel"];
    for (method, paths) in [(Method::GET, &reads[..]), (Method::GET, &files), (Method::POST, &writes)] {
        for path in paths.iter().map(|path| format!("/v1/{path}")) {
            let statuses = [None, Some("wrong")].map(|token| lab.http(method.clone(), &path, token, Vec::new()).0);
            assert_eq!(statuses, [401; 2], "{path}");
        }
    }
    let stranger = lab.laptop().env("FARADAY_TOKEN", "wrong");
    assert_contains(&lab.spawn_client(&stranger, &["Hello."]).finish().exits(2).stderr, "the token is wrong");
}

#[test]
fn a_request_cannot_pass_what_the_operator_allows() {
    let lab = Lab::new();
    let limits = json!({"limits": {"memory": "1Gi", "cpus": 1}});
    let site = lab.site(json!({"budget": {"steps": 5, "time": "1h"}, "execution": limits}));
    let _controller = lab.serve(&site, &["--allow-prefix", "s3://lab/open", "--max-upload", "1KiB"]);
    for (mut spec, cause) in [
        (json!({"llm": {"base_url": lab.model.url()}}), "unknown field `llm`"),
        (json!({"execution": {"backend": "host"}}), "unknown field `execution`"),
        (json!({"limits": {"pids": 1}}), "unknown field `pids`"),
        (json!({"model": "script:faraday.yaml"}), "does not offer the model"),
        (json!({"image": "other"}), "does not offer the image"),
        (json!({"network": "public"}), "network is public, and the most that the service allows is allowlist"),
        (json!({"budget": {"steps": 6}}), "budget.steps is 6"),
        (json!({"budget": {"time": "2h"}}), "budget.time is 2h"),
        (json!({"budget": {"time": "soon"}}), "budget.time: `soon` is not a duration"),
        (json!({"budget": {"usd": -1}}), "budget.usd must be above zero"),
        (json!({"limits": {"memory": "2Gi"}}), "limits.memory is 2Gi"),
        (json!({"limits": {"cpus": 1.5}}), "limits.cpus is 1.5"),
        (json!({"limits": {"gpus": 1}}), "limits.gpus is 1"),
        (json!({"workspace": {"claim": ".."}}), "does not offer the claim"),
        (json!({"workspace": {"upload": ".."}}), "there is no upload"),
        (json!({"verify": {"command": "true", "upload": ".."}}), "there is no upload"),
        (json!({"workspace": {"url": "/"}}), "does not offer the address"),
        (json!({"workspace": {"url": "s3://lab/opened"}}), "does not offer the address"),
        (json!({"workspace": {"url": "s3://lab/open/../closed"}}), "does not offer the address"),
        (json!({"workspace": {"url": "s3://lab/open/..%2Fclosed"}}), "does not offer the address"),
        (json!({"chatId": "c".repeat(201)}), "spec.chatId"),
    ] {
        spec["prompt"] = "Hello.".into();
        let (status, error) = lab.post("/v1/queries", spec.to_string());
        assert_contains(error["message"].as_str().unwrap(), cause);
        assert_eq!(status, 400);
    }
    assert_eq!(lab.post("/v1/queries", "x".repeat(1024 * 1024 + 1)).0, 413);
    assert_contains(&lab.post("/v1/uploads", tar(&[(Regular, "a", &"x".repeat(1025))])).1.to_string(), "the limit");
    let laptop = lab.laptop();
    laptop.write("large", "x".repeat(1025));
    assert_contains(&lab.spawn_client(&laptop, &["Hello."]).finish().exits(2).stderr, "the limit of 1.0 KiB");
    assert_eq!(site.path("uploads").read_dir().unwrap().count(), 0);

    lab.create("Query", "greedy", json!({"prompt": "Hello.", "network": "direct"}));
    assert_eq!(lab.finished("query/greedy")["reason"], "Refused");
    assert_eq!(lab.model.requests().len(), 0);

    let modest = json!({"prompt": prompt(&[GATE, "1"]), "budget": {"steps": 1}, "limits": {"memory": "300Mi"}, "network": "none"});
    lab.create("Query", "modest", modest);
    let pod = &lab.at_gate(1)[0];
    assert_eq!(lab.namespace.list("pods")[0]["spec"]["containers"][0]["resources"]["limits"]["memory"], "300Mi");
    assert!(!lab.model.last_request().tool_names().iter().any(|name| *name == "read_webpage"));
    lab.open_gate(pod);
    assert_eq!(lab.finished("query/modest")["reason"], "BudgetSpent");
}

#[test]
fn a_reader_that_never_reads_holds_up_nobody() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let controller = lab.serve(&site, &[]);
    let long = format!("# {}", "x".repeat(400_000));
    let spec = json!({"prompt": prompt(&[GATE, &long, "print('done')"])});
    assert_eq!(lab.post("/v1/queries?name=q", spec.to_string()).0, 201);
    let stalled = rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM, None).unwrap();
    rustix::net::sockopt::set_socket_recv_buffer_size(&stalled, 1024).unwrap();
    rustix::net::connect(&stalled, &controller.address.parse::<std::net::SocketAddr>().unwrap()).unwrap();
    let mut stalled = std::net::TcpStream::from(stalled);
    write!(stalled, "GET /v1/queries/q/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\n\r\n", lab.token)
        .unwrap();
    wait_until("it is served", || lab.get("/metrics").1.contains("faraday_event_streams 1"));

    lab.open_gate(&lab.at_gate(1)[0]);
    assert_eq!(stored(&lab.get("/v1/queries/q/events").1).last().unwrap()["content"], "done");
}

#[test]
fn the_links_of_a_verifier_stay_within_its_upload() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let private = site.write("private", "42");
    let _controller = lab.serve(&site, &[]);
    for (name, target, reason) in [
        ("absolute", private.to_str().unwrap(), "Refused"),
        ("relative", "../../../private", "Refused"),
        ("folder", "..", "Refused"),
        ("within", "../expected", "Answered"),
    ] {
        let (_, upload) = lab.post("/v1/uploads", tar(&[(Regular, "expected", "42"), (Symlink, "a/link", target)]));
        let verify = json!({"command": "grep -q 42 $FARADAY_VERIFY/a/link", "upload": upload["id"]});
        lab.create("Query", name, json!({"prompt": "Hello.", "verify": verify}));
        let status = lab.finished(&format!("query/{name}"));
        assert_eq!(status["reason"], reason, "{status}");
        assert_eq!(status["passed"] == true, reason == "Answered", "{status}");
    }
}
