//! `read_webpage`.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{call, calling, pdf, results, without_sandbox};
use crate::network::site::{Site, reply};
use crate::support::model::{FakeModel, Turn};
use crate::support::{Project, assert_contains, read_json};

fn allowing(site: &Site) -> Project {
    without_sandbox().config(json!({"execution": {"allow_hosts": [site.address()]}}))
}

fn each(site: &Site, paths: &[&str]) -> Value {
    paths.iter().map(|path| json!({"url_list": [site.url(path)]})).collect()
}

#[test]
fn pages_and_pdfs_become_text() {
    let html = b"<html><head><style>p{}</style></head><body><script>hidden()</script><h1>Assay</h1>\
        <p>5 \xb5M, see <a href='/data.csv'>data</a></p>\
        <table><tr><th>Name<th>IC50<tr><td>Compound A<td>10<sup>-6</sup></table></body></html>";
    let site = Site::new(move |request| match request.path() {
        "/page" => reply(200, &[("Content-Type", "text/html; charset=ISO-8859-1")], html),
        "/paper" => reply(200, &[("Content-Type", "application/octet-stream")], pdf(&["First page", "Second page"])),
        _ => reply(200, &[("Content-Type", "text/plain")], ">seq <b>\nMKT"),
    });
    let found = call(allowing(&site), "read_webpage", each(&site, &["/page", "/paper", "/fasta"]));
    insta::assert_snapshot!(found.join("\n").replace(&site.url(""), ""), @r"
    ## /page
    # Assay

    5 µM, see [data][1]

    Name | IC50
    Compound A | 10^{-6}

    [1]: /data.csv
    ## /paper
    [page 1]
    First page
    [page 2]
    Second page
    ## /fasta
    >seq <b>
    MKT
    ");
}

#[test]
fn each_redirect_is_judged_and_recorded() {
    let unlisted = Site::saying("private");
    let away = unlisted.url("/");
    let site = Site::new(move |request| match request.path() {
        "/near" => reply(302, &[("Location", "end")], ""),
        "/away" => reply(302, &[("Location", &away)], ""),
        _ => reply(200, &[], "arrived"),
    });
    let project = allowing(&site)
        .config(json!({"execution": {"network": "public"}}))
        .script(calling("read_webpage", json!([{"url_list": [site.url("/near"), site.url("/away")]}])));
    let found = &results(&project, &["a question"])[0];
    assert_contains(found, &format!("Redirected to {}\narrived", site.url("/end")));
    assert_contains(
        found,
        &format!("loopback address. To allow it, add {} to execution.allow_hosts", unlisted.address()),
    );
    assert!(!found.starts_with("ERROR") && unlisted.requests().is_empty());
    let record = read_json(project.last_run().join("run_artifacts/result.json"));
    let refused = json!({"host": "127.0.0.1", "port": unlisted.port, "allowed": false, "connections": 1});
    assert!(record["network"].as_array().unwrap().contains(&refused), "{record}");
}

#[test]
fn a_long_page_is_read_in_parts_that_join_up() {
    let text = "€".repeat(10_000);
    let site = Site::new(move |_| reply(200, &[("Content-Type", "text/plain")], format!("a{text}")));
    let arguments = [0, 23_998, 99_999].iter().map(|offset| json!({"url_list": site.url("/"), "offset": offset}));
    let found = call(allowing(&site), "read_webpage", arguments.collect());
    assert_contains(&found[0], "[Cut at 23998 of 30001: go on with offset=23998.]");
    assert_eq!(found[0].matches('€').count() + found[1].matches('€').count(), 10_000);
    assert_contains(&found[2], "it ends at 30001");
}

#[test]
fn what_cannot_be_read_is_an_error_that_says_why() {
    let site = Site::new(|request| match request.path() {
        "/loop" => reply(302, &[("Location", "/loop")], ""),
        "/ftp" => reply(302, &[("Location", &format!("ftp://{}/", request.header("host").unwrap()))], ""),
        "/damaged" => reply(200, &[], &pdf(&["text"])[..90]),
        "/scan" => reply(200, &[], pdf(&[""])),
        "/zip" => reply(200, &[("Content-Type", "application/zip")], b"PK\x03\x04\0\0"),
        "/huge" => b"HTTP/1.1 200 OK\r\nContent-Length: 9000000000\r\n\r\n".into(),
        _ => reply(404, &[], ""),
    });
    let cases = [
        ("/loop", "redirects more than 10 times"),
        ("/ftp", "only http:// and https://"),
        ("/damaged", "damaged"),
        ("/scan", "it may be a scan"),
        ("/zip", "it is application/zip"),
        ("/huge", "larger than 64.0 MiB"),
        ("/gone", "404 Not Found"),
    ];
    let found = call(allowing(&site), "read_webpage", each(&site, &cases.map(|(path, _)| path)));
    for (index, (path, reason)) in cases.iter().enumerate() {
        assert_contains(&found[index], &format!("ERROR ## {}", site.url(path)));
        assert_contains(&found[index], reason);
    }
}

#[test]
fn the_record_keeps_its_hosts_through_a_kill_and_a_resume() {
    let (allowed, refused) = (Site::saying("text"), Site::saying("text"));
    let read = |site: &Site| Turn::call("read_webpage", json!({"url_list": [site.url("/")]}));
    let turns = [read(&allowed), read(&refused), Turn::say("lost").held(), read(&allowed), Turn::say("done")];
    let model = FakeModel::playing(turns);
    let project = allowing(&allowed).model(&model);
    let running = project.spawn(&["run", "a question"]);
    model.wait_for_requests(3);
    running.signal(Signal::KILL);
    running.finish();

    project.run(&["resume", project.last_run().to_str().unwrap()]).exits(0);

    let record = read_json(project.last_run().join("run_artifacts/result.json"));
    let contacts = record["network"].as_array().unwrap().iter();
    let mut contacts: Vec<_> = contacts.map(|seen| format!("{} {}", seen["allowed"], seen["connections"])).collect();
    contacts.sort();
    assert_eq!(contacts, ["false 1", "true 2"]);
}
