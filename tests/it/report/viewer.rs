//! `faraday view`, as an HTTP server.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::process::Signal;

use super::{Viewer, assert_lacks, name_of, ran, text_of, with_batch};
use crate::sandbox::play::{bash, scripted};
use crate::support::{Project, assert_contains};

#[test]
fn only_the_holder_of_the_address_is_served() {
    let project = ran(Project::new(), &[]);
    let viewer = Viewer::of(&project, &[]);
    let (path, host) = (viewer.address.path(), viewer.address.authority());
    assert_eq!(viewer.address.host_str(), Some("127.0.0.1"));
    assert_contains(&viewer.request(path, "localhost:8000").head, "content-security-policy: default-src 'none'");
    for (target, host) in [("/", host), ("/guess/", host), (&path[..path.len() - 2], host), (path, "site.invalid")] {
        let reply = viewer.request(target, host);
        assert_eq!(reply.status, 403);
        assert_lacks(&reply.body, "a question");
    }

    let taken = project.run(&["view", "--port", &viewer.address.port().unwrap().to_string()]).exits(2);
    assert_contains(&taken.stderr, "cannot listen on port");
    viewer.process.signal(Signal::INT);
    viewer.process.finish().exits(0);
}

#[test]
fn nothing_but_outputs_is_served_and_never_as_a_page() {
    let project = ran(Project::new(), &[bash("echo '<p>' > 'agent_outputs/a b&c.html'")]);
    let other = ran(Project::new(), &[bash("echo private > agent_outputs/a")]);
    let (run, at) = (project.last_run(), name_of(project.last_run()));
    symlink(other.last_run().join("agent_outputs/a"), run.join("agent_outputs/file")).unwrap();
    symlink(other.last_run().join("agent_outputs"), run.join("agent_outputs/folder")).unwrap();
    symlink(other.last_run(), project.path("run_outputs/linked")).unwrap();
    let viewer = Viewer::of(&project, &[]);

    let link = format!("file?at={at}&path=agent_outputs%2Fa+b%26c.html");
    assert_contains(&viewer.page(&format!("?at={at}")), &link.replace('&', "&amp;"));
    let file = viewer.get(&link);
    assert_eq!(file.body, "<p>\n");
    for header in ["content-type: application/octet-stream", "content-disposition: attachment", "policy: sandbox"] {
        assert_contains(&file.head, header);
    }
    let elsewhere = other.last_run().display().to_string();
    for link in [
        format!("file?at={at}&path=agent_outputs/file"),
        format!("file?at={at}&path=agent_outputs/folder/a"),
        format!("file?at={at}&path=agent_outputs/../run_artifacts/metadata.json"),
        format!("file?at={at}&path={elsewhere}/agent_outputs/a"),
        "file?at=linked&path=agent_outputs/a".into(),
        "?at=linked".into(),
        format!("?at={elsewhere}"),
        format!("?at=../../../../../..{elsewhere}"),
    ] {
        assert_eq!(viewer.get(&link).status, 404, "{link}");
    }
}

#[test]
fn runs_and_chats_are_listed_searched_and_paged() {
    let project = scripted(Project::new(), &[]);
    for (chat, question) in [("drugs", "Dock Imatinib"), ("drugs", "Now warfarin"), ("genes", "Align BRCA1")] {
        project.run(&["--chat-id", chat, question]).exits(0);
    }
    let viewer = Viewer::of(&project, &[]);
    let found = text_of(&viewer.page("?q=imatinib+DOCK"));
    assert_contains(&found, "Dock Imatinib");
    assert_lacks(&found, "warfarin");
    let chats = text_of(&viewer.page("?by=chats&q=warfarin"));
    assert_contains(&chats, "Dock Imatinib drugs · 2 turns");
    assert_lacks(&chats, "genes");
    let follow_up = text_of(&viewer.page(&format!("?at={}", name_of(project.runs().remove(1)))));
    assert_contains(&follow_up, "Earlier in this chat Dock Imatinib");

    for number in 0..100 {
        project.write(format!("run_outputs/damaged_{number}/run_artifacts/metadata.json"), "{");
    }
    assert_contains(&text_of(&viewer.page("")), "Page 1 of 2");
    assert_contains(&viewer.page("?page=2"), "Dock Imatinib");
    assert_contains(&viewer.get("?at=damaged_1").body, "is damaged");
}

#[test]
fn a_batch_is_a_grid_whose_cells_open_their_runs() {
    let project = with_batch(Project::new());
    let (viewer, batch) = (Viewer::of(&project, &[]), name_of(project.last_run()));
    assert_contains(&text_of(&viewer.page("?by=batches")), "4 of 4 answered");
    let html = viewer.page(&format!("?at={batch}"));
    let text = text_of(&html);
    for part in
        ["2 prompts on 2 models", "right 100% 34–100% 2 0 0", "wrong 0% 0–66% 0 2 0", "$0.200", "first task ✓ ✕"]
    {
        assert_contains(&text, part);
    }
    let link = format!("?at={batch}%2Frun_004");
    assert_contains(&html, &link);
    assert_contains(&text_of(&viewer.page(&link)), "second task answered wrong answer");

    let alone = Viewer::of(&project, &[project.last_run().to_str().unwrap()]);
    assert_contains(&alone.page(""), "?at=run_004");
    assert_contains(&alone.page("?at=run_004"), "second task");
    fs::write(project.last_run().join("batch_summary.json"), "[").unwrap();
    assert_contains(&alone.get("").body, "batch_summary.json");
}
