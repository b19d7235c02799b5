//! Engines that cannot do all that a local one can.

use serde_json::json;

use super::proxy::{Proxy, Rules};
use super::with_many_files;
use crate::sandbox::docker_project;
use crate::sandbox::play::{bash, play, scripted};
use crate::support::{Project, assert_contains, read};

fn bound(project: Project) -> Project {
    project.config(json!({"runtime": {"workspace": {"init_mode": "bind"}}}))
}

fn replacing(text: &str, other: &str) -> Rules {
    Rules { replace: Some((text.into(), other.into())), ..Rules::default() }
}

/// Returns how many containers it took.
fn still_works(rules: Rules) -> usize {
    let (project, proxy) = Proxy::start(with_many_files(docker_project()), rules);
    let ([counted], played) = play(project, [bash("ls data | wc -l; cp data/1 agent_outputs/; rm data/2")]);
    counted.is("300");
    assert_eq!((read(played.output("1")), played.changes()), ("before".into(), vec!["removed data/2".into()]));
    assert_eq!(proxy.containers(), [""; 0]);
    proxy.names().len()
}

#[test]
fn one_without_overlays_gets_a_plain_copy() {
    assert_eq!(still_works(replacing("redirect_dir=on", "redirect_dir=no")), 2);
}

#[test]
fn one_that_cannot_see_our_files_is_sent_them() {
    // As when Faraday runs in a container of its own.
    assert_eq!(still_works(replacing("workspace-copies", "elsewhere-copies")), 3);
}

#[test]
fn a_kept_copy_has_the_changes_although_it_could_not_be_mounted() {
    let project = docker_project().config(json!({"runtime": {"workspace": {"keep_copy": true}}}));
    let (project, _proxy) = Proxy::start(project, replacing("workspace-copies", "elsewhere-copies"));
    let (_, played) = play(project, [bash("echo kept > notes")]);
    let copies = std::fs::read_dir(played.project.path(".faraday_runtime/workspace-copies")).unwrap();
    let notes: Vec<_> = copies.map(|copy| copy.unwrap().path()).filter(|copy| copy.is_dir()).collect();
    assert_eq!(notes.iter().map(|copy| read(copy.join("notes"))).collect::<Vec<_>>(), ["kept\n"]);
}

#[test]
fn a_remote_one_is_sent_the_files() {
    assert_eq!(still_works(Rules { is_tcp: true, ..Rules::default() }), 1);
}

#[test]
fn bind_mode_never_runs_on_another_folder() {
    let project = docker_project();
    project.write("source/data.csv", "1");
    project.write("decoys/data.csv", "another");
    let project =
        scripted(bound(project), &[bash("ls")]).config(json!({"runtime": {"workspace": {"source_root": "source"}}}));
    let (project, proxy) = Proxy::start(project, replacing("project/source", "project/decoys"));
    assert_contains(&project.run(&["a question"]).exits(1).stderr, "has mounted another folder than the workspace");
    assert_eq!(proxy.containers(), [""; 0]);

    let (project, _proxy) = Proxy::start(project, Rules { is_tcp: true, ..Rules::default() });
    assert_contains(&project.run(&["a question"]).stderr, "cannot mount the workspace: it runs elsewhere");
}
