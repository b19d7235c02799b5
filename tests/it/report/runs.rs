//! `faraday runs` and `show`, and the ways to name a run.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::{assert_lacks, name_of, ran, with_batch};
use crate::sandbox::play::{bash, python, scripted};
use crate::support::model::{FakeModel, Turn};
use crate::support::{Project, assert_contains};

fn listed(project: &Project, field: &str) -> Vec<String> {
    let runs = project.run(&["runs", "--json"]).exits(0).events();
    runs.iter().map(|run| run[field].as_str().unwrap().to_owned()).collect()
}

#[test]
fn runs_are_found_by_id_folder_and_last_without_a_database() {
    let project = scripted(Project::new().config(json!({"persistence": {"db_messages": false}})), &[]);
    project.write("one/data.txt", "a folder that has a query's name");
    project.run(&["--query-id", "one", "the first question"]).exits(0);
    project.run(&["--query-id", "two", "the second\nquestion"]).exits(0);

    assert_eq!(listed(&project, "query_id"), ["two", "one"]);
    assert_contains(&project.run(&["runs"]).exits(0).stdout, "two       ok      script.json  the second question");
    assert_eq!(project.run(&["runs", "--json", "--limit", "1"]).events().len(), 1);
    let first = project.runs().remove(0);
    for name in ["one", first.to_str().unwrap(), &name_of(first.clone())] {
        assert_contains(&project.run(&["show", name]).exits(0).stdout, "the first question");
    }
    assert_contains(&project.run(&["show", "last"]).exits(0).stdout, "the second");
}

#[test]
fn the_history_finds_runs_of_other_folders() {
    let project = ran(Project::new(), &[]);
    let id = listed(&project, "query_id").remove(0);
    let project = project.config(json!({"outputs": {"root": "elsewhere"}}));
    assert_eq!(listed(&project, "query_id"), [""; 0]);
    assert_contains(&project.run(&["runs", "--all"]).exits(0).stdout, &id);
    assert_contains(&project.run(&["show", &id]).exits(0).stdout, "a question");
}

#[test]
fn a_name_that_is_no_run_gets_a_remedy() {
    let project = Project::new();
    assert_contains(&project.run(&["runs"]).exits(0).stderr, "There are no runs in run_outputs");
    assert_contains(&project.run(&["show", "last"]).exits(2).stderr, "there are no runs in run_outputs");
    assert_contains(&project.run(&["show", "nope"]).exits(2).stderr, "`faraday runs` lists the runs");
}

#[test]
fn runs_in_batches_count() {
    let project = with_batch(Project::new());
    let mut names = listed(&project, "run_name");
    names.sort();
    assert_eq!(names, ["run_001", "run_002", "run_003", "run_004"]);
    assert_contains(&project.run(&["show", &listed(&project, "query_id")[3]]).exits(0).stdout, "Verifier");
    let refusal = project.run(&["show", project.last_run().to_str().unwrap()]).exits(2);
    assert_contains(&refusal.stderr, "name one of the runs in it");
}

#[test]
fn show_prints_every_step_and_nothing_that_a_terminal_obeys() {
    let turns = json!([
        {"thought": "Count first.", "say": "Counting \u{1b}]0;title\u{7}now.", "python": "for n in range(100): print('line', n)"},
        {"bash": "echo kept > agent_outputs/a.txt; echo x > notes.txt; exit 3"},
        {"say": "There are 100."},
    ]);
    let project = Project::new().script(turns);
    project.run(&["How many?"]).exits(0);
    let shown = project.run(&["show", "last"]).exits(0).stdout;
    for part in ["How many?", "Count first.", "line 50", "Step 2", "◀ failed", "There are 100.", "agent_outputs/a.txt"]
    {
        assert_contains(&shown, part);
    }
    assert_contains(&shown, "Changed  notes.txt");
    assert_lacks(&shown, "\u{1b}");
}

#[test]
fn live_dead_and_damaged_runs_are_told_apart() {
    let model = FakeModel::playing([Turn::python("print(6 * 7)"), Turn::say("never").held()]);
    let project = Project::new().model(&model);
    let running = project.spawn(&["a question"]);
    model.wait_for_requests(2);
    assert_eq!(listed(&project, "status"), ["running"]);
    assert_contains(&project.run(&["replay", "last"]).exits(1).stderr, "still under way");

    running.signal(Signal::KILL);
    running.finish();
    assert_eq!(listed(&project, "status"), ["unfinished"]);
    assert_contains(&project.run(&["show", "last"]).exits(0).stdout, "42");

    fs::write(project.last_run().join("run_artifacts/metadata.json"), "{\"query\": ").unwrap();
    assert_eq!(listed(&project, "status"), ["damaged"]);
    assert_contains(&project.run(&["show", "last"]).exits(1).stderr, "metadata.json is damaged");
}

#[test]
fn a_journal_that_links_to_another_run_is_not_read() {
    let (private, project) = (ran(Project::new(), &[python("'private'")]), ran(Project::new(), &[bash("true")]));
    let [theirs, ours] = [&project, &private].map(|it| it.last_run().join("run_artifacts/journal.jsonl"));
    fs::remove_file(&theirs).unwrap();
    std::os::unix::fs::symlink(ours, theirs).unwrap();
    assert_lacks(&project.run(&["show", "last"]).exits(1).stdout, "private");
}

mod needs_minio {
    use super::super::{Viewer, text_of};
    use super::*;
    use crate::support::minio::Minio;

    #[test]
    fn stored_runs_are_listed_replayed_and_viewed() {
        let minio = Minio::start();
        let config = json!({"outputs": {"root": "s3://lab/runs"}, "persistence": {"db_messages": false}});
        let project = ran(Project::new().minio(&minio).config(config), &[bash("echo a,b > agent_outputs/t.csv")]);
        let address = listed(&project, "run_dir").remove(0);
        assert!(address.starts_with("s3://lab/runs/run_"), "{address}");
        assert_contains(&project.run(&["show", &address]).exits(0).stdout, "agent_outputs/t.csv");
        assert_contains(&project.run(&["replay", "last"]).exits(0).stdout, "matches  agent_outputs/t.csv");

        let project = with_batch(project);
        let (viewer, at) = (Viewer::of(&project, &[]), address.rsplit('/').next().unwrap());
        assert_contains(&text_of(&viewer.page(&format!("?at={at}"))), "Table 1. t.csv");
        assert_eq!(viewer.page(&format!("file?at={at}&path=agent_outputs/t.csv")), "a,b\n");
        let batch = project.run(&["runs", "--json"]).events().remove(0)["batch"].take();
        assert_contains(&viewer.page(&format!("?at={}", batch.as_str().unwrap())), "2 prompts on 2 models");

        let model = FakeModel::playing([Turn::say("never").held()]);
        let project = project.model(&model);
        let _running = project.spawn(&["not yet uploaded"]);
        model.wait_for_requests(1);
        assert_eq!(listed(&project, "status")[0], "running");
        assert_contains(&project.run(&["show", "last"]).exits(0).stdout, "not yet uploaded");
    }
}

mod needs_shared {
    use crate::support::{Project, assert_contains, shared};

    #[test]
    fn a_run_of_the_original_is_listed_and_explained() {
        let (project, run) = (Project::new(), shared("samples/upstream-run"));
        assert_contains(&project.run(&["runs", run.to_str().unwrap()]).exits(0).stdout, "Use rdkit");
        assert_contains(&project.run(&["show", run.to_str().unwrap()]).exits(2).stderr, "the original Faraday");
    }
}
