//! Queries, as `kubectl` sees them.

use serde_json::json;

use super::lab::{GATE, Lab, prompt, resource};
use crate::cluster::needs_cluster::proxy::Proxy;
use crate::support::minio::Minio;
use crate::support::{assert_contains, repository, wait_until};

#[test]
fn queries_of_a_chat_are_answered_in_turn_from_a_claim() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    site.write("claims/assays/2026/hits.csv", "aspirin");
    site.write("claims/assays/2026/.env", "KEY=1");
    std::os::unix::fs::symlink(site.dir(), site.path("claims/assays/out")).unwrap();
    let _controller = lab.serve(&site, &["--claims", site.path("claims").to_str().unwrap()]);

    let ask = |name, path, code| {
        let workspace = json!({"claim": "assays", "path": path});
        lab.create("Query", name, json!({"prompt": prompt(&[code]), "chatId": "../a chat", "workspace": workspace}));
    };
    ask("first", "2026", "import os; open('agent_outputs/n', 'w').write('42'); print(sorted(os.listdir()))");
    ask("second", "2026", "print(open('agent_outputs/n').read())");
    ask("outside", "out", "print(1)");

    let first = lab.finished("query/first");
    assert_eq!((&first["phase"], &first["steps"]), (&json!("Succeeded"), &json!(2)), "{first}");
    assert_contains(first["answer"].as_str().unwrap(), "['agent_outputs', 'hits.csv']");
    assert!(std::path::Path::new(first["location"].as_str().unwrap()).join("agent_outputs/n").is_file());
    assert_eq!(lab.finished("query/second")["answer"], "42");
    assert_contains(lab.finished("query/outside")["message"].as_str().unwrap(), "out is not a folder within it");
    assert_contains(&lab.namespace.kubectl(&["get", "queries"]), "Succeeded   Answered");
    wait_until("an Event is there", || lab.namespace.kubectl(&["events", "--for", "query/first"]).contains("Answered"));
    lab.wait_for_no_sandboxes();
    wait_until("the snapshots are gone", || site.path("snapshots").read_dir().unwrap().count() == 0);
}

#[test]
fn the_cluster_validates_resources() {
    let lab = Lab::new();
    let samples = repository().join("deploy/samples");
    lab.namespace.kubectl(&["apply", "--filename", samples.to_str().unwrap()]);
    let file = tempfile::NamedTempFile::new().unwrap();
    for (object, cause) in [
        (resource("Query", "a", json!({"prompt": " "})), "spec.prompt"),
        (resource("Query", "a", json!({"prompt": "a", "llm": {"base_url": "x"}})), "unknown field \"spec.llm\""),
        (resource("Query", "a", json!({"prompt": "a", "budget": {"steps": 0}})), "spec.budget.steps"),
        (resource("Query", "a", json!({"prompt": "a", "workspace": {"claim": "a", "url": "b"}})), "exactly one of"),
        (resource("Query", &"a".repeat(64), json!({"prompt": "a"})), "metadata.name"),
        (resource("Query", "warfarin", json!({"prompt": "another"})), "the spec cannot be changed"),
        (resource("Batch", "a", json!({})), "give prompts or items"),
    ] {
        std::fs::write(&file, object.to_string()).unwrap();
        let output = lab.namespace.command("kubectl").args(["apply", "--filename"]).arg(file.path()).output().unwrap();
        assert_contains(&String::from_utf8_lossy(&output.stderr), cause);
    }
}

#[test]
fn the_queue_is_bounded_and_deleting_a_query_cancels_it() {
    let lab = Lab::new();
    let site = lab.site(json!({"batch": {"max_concurrency": 1}}));
    let _controller = lab.serve(&site, &["--max-queued", "2"]);
    lab.create("Query", "running", json!({"prompt": prompt(&[GATE])}));
    ["withdrawn", "next", "excess"].iter().for_each(|name| lab.create("Query", name, json!({"prompt": "Hello."})));

    assert_eq!(lab.finished("query/excess")["reason"], "QueueFull");
    assert_eq!(lab.post("/v1/queries", json!({"prompt": "Hello."}).to_string()).0, 429);
    lab.at_gate(1);
    assert_eq!(lab.namespace.list("pods")[0]["metadata"]["ownerReferences"][0]["name"], "running");
    wait_until("it is pending", || lab.status("query/next")["phase"] == "Pending");
    lab.namespace.kubectl(&["annotate", "query/withdrawn", "faraday.dev/cancel=true"]);
    assert_eq!(lab.finished("query/withdrawn")["phase"], "Cancelled");
    assert_eq!(lab.model.requests().len(), 1);

    lab.namespace.kubectl(&["delete", "query/running"]);
    assert_eq!(lab.finished("query/next")["phase"], "Succeeded");
    assert_eq!(lab.model.requests().len(), 2);
    lab.wait_for_no_sandboxes();
}

#[test]
fn naming_a_batch_as_owner_gains_neither_a_place_nor_time() {
    let lab = Lab::new();
    let site = lab.site(json!({"batch": {"max_concurrency": 1}}));
    let _controller = lab.serve(&site, &["--max-queued", "1", "--ttl", "1s"]);
    lab.create("Batch", "real", json!({"prompts": [prompt(&[GATE])]}));
    lab.at_gate(1);
    lab.create("Query", "waiting", json!({"prompt": "Hello."}));

    let owner = |kind, name, uid| json!({"apiVersion": "faraday.dev/v1alpha1", "kind": kind, "name": name, "uid": uid});
    let uid = |name| lab.namespace.kubectl(&["get", name, "--output", "jsonpath={.metadata.uid}"]);
    // The second owner keeps Kubernetes from collecting it.
    let made_up = json!([owner("Batch", "real", "made-up".into()), owner("Query", "waiting", uid("query/waiting"))]);
    for (name, owners) in [("extra", json!([owner("Batch", "real", uid("batch/real"))])), ("made-up", made_up)] {
        let mut query = resource("Query", name, json!({"prompt": "Hello."}));
        query["metadata"]["ownerReferences"] = owners;
        lab.namespace.apply(query);
    }
    assert_eq!(lab.finished("query/extra")["reason"], "QueueFull");
    wait_until("it has expired", || lab.get("/v1/queries/made-up").0 == 404);
    assert_eq!(lab.status("query/waiting")["phase"], "Pending");
}

#[test]
fn a_request_that_the_cluster_never_answers_is_made_again() {
    let lab = Lab::new();
    let proxy = Proxy::new(&lab.namespace);
    let site = proxy.serve(lab.site(json!({})));
    let _controller = lab.serve(&site, &[]);
    proxy.conduct().swallow = Some("/queries/q/status");
    lab.create("Query", "q", json!({"prompt": "Hello."}));
    assert_eq!(lab.finished("query/q")["phase"], "Succeeded");
    assert_eq!(proxy.conduct().swallow, None);
}

#[test]
fn finished_work_expires_and_its_runs_stay() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let _controller = lab.serve(&site, &["--ttl", "1s"]);
    lab.create("Query", "brief", json!({"prompt": "Hello."}));
    lab.create("Batch", "brief", json!({"prompts": ["Hello."]}));
    wait_until("both have expired", || lab.namespace.list("queries,batches").is_empty());
    assert_eq!(site.runs().iter().filter(|run| run.join("run_artifacts/result.json").is_file()).count(), 2);
}

#[test]
fn a_warm_pod_serves_one_query() {
    let lab = Lab::new();
    let site = lab.site(json!({}));
    let _controller = lab.serve(&site, &["--warm-pods", "1"]);
    let pods = ["first", "second"].map(|name| {
        wait_until("a pod is warm", || lab.get("/metrics").1.contains("faraday_warm_pods 1"));
        let warm = lab.pods("faraday.dev/warm").remove(0);
        lab.create("Query", name, json!({"prompt": prompt(&["import socket; print('pod/' + socket.gethostname())"])}));
        assert_eq!(lab.finished(&format!("query/{name}"))["answer"], warm);
        warm
    });
    assert_ne!(pods[0], pods[1]);
    lab.wait_for_no_sandboxes();
}

#[test]
fn without_a_key_the_service_starts_and_each_query_says_so() {
    let lab = Lab::new();
    let site = lab.site(json!({"llm": {"api_key_env": "ABSENT_KEY"}}));
    let _controller = lab.serve(&site, &[]);
    let failed = lab.spawn_client(&lab.laptop(), &["Hello."]).finish().exits(1);
    assert_contains(&failed.stderr, "ABSENT_KEY");
    assert_contains(&failed.stderr, "llm.existingSecret");
}

#[test]
fn needs_minio_runs_go_to_an_object_store_and_workspaces_come_from_one() {
    let (lab, minio) = (Lab::new(), Minio::start());
    let site = lab.site(json!({"outputs": {"root": "s3://lab/runs"}})).minio(&minio);
    let _controller = lab.serve(&site, &["--allow-prefix", "s3://lab/runs"]);
    let laptop = lab.laptop();
    let write = prompt(&["open('agent_outputs/n', 'w').write('42')"]);
    lab.spawn_client(&laptop, &[&write]).finish().exits(0);
    assert!(laptop.last_run().join("agent_outputs/n").is_file());

    let location = lab.namespace.list("queries")[0]["status"]["location"].as_str().unwrap().to_owned();
    assert_eq!(minio.get(&format!("{}/agent_outputs/n", location.strip_prefix("s3://lab/").unwrap())), b"42");
    let workspace = json!({"url": format!("{location}/agent_outputs")});
    lab.create("Query", "reader", json!({"prompt": prompt(&["print(open('n').read())"]), "workspace": workspace}));
    assert_eq!(lab.finished("query/reader")["answer"], "42");
    lab.wait_for_no_sandboxes();
    assert_contains(&lab.get("/v1/queries/reader/events").1, "\"solution\"");
}
