//! What all the lookups share: pace, retries, broken replies and the record. All replies here are synthetic.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;

use super::{call, calling, results, served_by, without_sandbox};
use crate::network::site::{Site, reply};
use crate::support::{assert_contains, read_json};

const METHANE: &str = r#"{"PropertyTable": {"Properties": [{"CID": 297, "SMILES": "C"}]}}"#;

#[test]
fn a_batch_keeps_to_one_rate_limit() {
    let site = Site::saying(METHANE);
    let project = served_by(&site)
        .config(json!({"batch": {"prompts": ["a question"], "repeats": 11, "max_concurrency": 11}}))
        .script(calling("name_to_smiles", json!([{"query": "methane"}])));
    let started = Instant::now();
    project.run(&["run"]).exits(0);
    // Measured from the start, so that a slow machine can only lengthen it.
    let last = site.requests().iter().map(|request| request.arrived).max().unwrap();
    assert_eq!(site.requests().len(), 11);
    assert!(last - started >= Duration::from_secs(2), "PubChem allows five requests a second");
}

#[test]
fn a_throttled_request_waits_as_asked_and_is_recorded() {
    let calls = AtomicUsize::new(0);
    let site = Site::new(move |_| match calls.fetch_add(1, Ordering::Relaxed) {
        0 => reply(429, &[("Retry-After", "2")], ""),
        _ => reply(200, &[], METHANE),
    });
    let project = served_by(&site).script(calling("name_to_smiles", json!([{"query": "methane"}])));
    assert_contains(&results(&project, &["a question"])[0], "SMILES: C");
    let requests = site.requests();
    assert!(requests[1].arrived - requests[0].arrived >= Duration::from_secs(2));
    let record = read_json(project.last_run().join("run_artifacts/result.json"));
    assert_eq!(record["network"], json!([{"host": "127.0.0.1", "port": site.port, "allowed": true, "connections": 2}]));
}

#[test]
fn a_service_that_stays_busy_is_left_alone() {
    for (wait, calls, requests, message) in [
        ("0", 1, 3, "ERROR PubChem is busy or throttling"),
        ("600", 2, 1, "ERROR PubChem is throttling requests for another"),
    ] {
        let site = Site::new(move |_| reply(503, &[("Retry-After", wait)], "busy"));
        let found = call(served_by(&site), "name_to_smiles", json!(vec![json!({"query": "methane"}); calls]));
        found.iter().for_each(|text| assert_contains(text, message));
        assert_eq!((found.len(), site.requests().len()), (calls, requests));
    }
}

#[test]
fn a_broken_reply_is_never_taken_for_no_results() {
    let site = Site::new(|request| match request.body.as_str() {
        "name=html" => reply(200, &[], "<html>Maintenance</html>"),
        "name=shape" => reply(200, &[], r#"{"errCode": 404}"#),
        "name=empty" => reply(204, &[], ""),
        "name=cut" => reply(200, &[], METHANE).split_last_chunk::<9>().unwrap().0.into(),
        _ => reply(404, &[], "no such page"),
    });
    let arguments = ["html", "shape", "empty", "cut", "misplaced"].iter().map(|name| json!({"query": name}));
    let found = call(served_by(&site), "name_to_smiles", arguments.collect());
    assert_eq!(found[0], "ERROR PubChem sent an unexpected reply: <html>Maintenance</html>");
    assert_contains(&found[1], "ERROR PubChem sent an unexpected reply");
    assert_contains(&found[2], "ERROR PubChem sent an unexpected reply");
    assert_contains(&found[3], "ERROR cannot read PubChem's reply: the reply broke off");
    assert_eq!(found[4], "ERROR PubChem answered 404 Not Found: no such page");
}

#[test]
fn lookups_go_through_the_users_proxy() {
    let (proxy, mirror) = (Site::saying(METHANE), Site::saying("not this way"));
    let project = without_sandbox().config(json!({"service_urls": {"pubchem": mirror.url("")}}));
    let found = call(project.env("HTTP_PROXY", &proxy.url("")), "name_to_smiles", json!([{"query": "methane"}]));
    assert_contains(&found[0], "SMILES: C");
    assert_contains(proxy.requests()[0].target(), &mirror.url("/compound/name/property/"));
}
