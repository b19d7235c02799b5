use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use faraday::workspace::{Changes, Entry, Kind, Mirror, Tree, Workspace};
use proptest::prelude::*;
use serde_json::json;

use super::{listing, take};
use crate::support::{Project, assert_contains, read, seeded};

fn file(path: &str, size: usize) -> Entry {
    Entry { path: path.into(), kind: Kind::File { size: size as u64 }, mode: 0o644, mtime: 0 }
}

fn link(path: &str, target: impl Into<PathBuf>) -> Entry {
    Entry { kind: Kind::Link { target: target.into() }, ..file(path, 0) }
}

#[track_caller]
fn put(mirror: &Mirror, path: &str, text: &str) -> bool {
    mirror.put(&file(path, text.len()), text.as_bytes()).unwrap()
}

fn changes(mirror: &Mirror) -> Vec<String> {
    mirror.changes().iter().map(ToString::to_string).collect()
}

async fn mirror_in(project: &Project, run: &str) -> Mirror {
    Mirror::open(&project.outside(run), take(project, &[]).await.unwrap()).unwrap()
}

#[tokio::test]
async fn nothing_from_a_sandbox_reaches_outside_the_run_folder() {
    let project = Project::new();
    let (mirror, run, home) = (mirror_in(&project, "run").await, project.outside("run"), project.home());
    let victim = project.write("../home/victim", "untouched");

    for path in ["../home/victim", victim.to_str().unwrap(), "agent_outputs/../../home/victim", "", "agent_outputs"] {
        assert!(mirror.put(&file(path, 1), &b"x"[..]).is_err(), "{path} was accepted");
    }
    assert!(mirror.remove(Path::new("../home/victim")).is_err());
    for target in [home.to_str().unwrap(), "..", "../run_artifacts", "a/../../.."] {
        assert!(mirror.put(&link("agent_outputs/out", target), io::empty()).is_err(), "{target} was accepted");
    }
    mirror.put(&link("out", &home), io::empty()).unwrap();
    assert!(!run.join("workspace_changes/out").is_symlink());
    put(&mirror, "out/victim", "x");
    symlink(&home, run.join("agent_outputs/planted")).unwrap();
    put(&mirror, "agent_outputs/planted/victim", "x");

    assert_eq!((read(victim), listing(&home)), ("untouched".into(), vec!["victim".into()]));
}

#[tokio::test]
async fn an_output_keeps_its_links_and_loses_dangerous_modes() {
    let project = Project::new();
    let (mirror, outputs) = (mirror_in(&project, "run").await, project.outside("run/agent_outputs"));

    mirror.put(&Entry { mode: 0o4177, ..file("agent_outputs/v1.csv", 1) }, &b"1"[..]).unwrap();
    mirror.put(&link("agent_outputs/best/latest.csv", "../v1.csv"), io::empty()).unwrap();

    assert_eq!(read(outputs.join("best/latest.csv")), "1");
    assert_eq!(outputs.join("v1.csv").metadata().unwrap().mode() & 0o7777, 0o755);
    assert_eq!(mirror.outputs(), ["agent_outputs/best/latest.csv", "agent_outputs/v1.csv"]);
}

#[tokio::test]
async fn a_transfer_of_the_wrong_length_or_over_the_limit_keeps_the_earlier_file() {
    let project = Project::new();
    let mirror = mirror_in(&project, "run").await;
    put(&mirror, "agent_outputs/a", "whole");
    let broken = b"par".chain(std::fs::File::open(project.home()).unwrap());

    assert!(mirror.put(&file("agent_outputs/a", 10), &b"short"[..]).is_err());
    assert!(mirror.put(&file("agent_outputs/a", 10), io::repeat(b'x')).is_err());
    assert!(mirror.put(&file("agent_outputs/a", 10), broken).is_err());
    assert_contains(&mirror.put(&file("agent_outputs/a", 1 << 40), io::repeat(0)).unwrap_err().message, "at most");

    assert_eq!(listing(&project.outside("run")), ["agent_outputs/a"]);
    assert_eq!(read(project.outside("run/agent_outputs/a")), "whole");
}

#[tokio::test]
async fn a_file_that_is_touched_or_put_back_is_no_change() {
    let project = Project::new();
    project.write("src/a.py", "one");
    let mirror = mirror_in(&project, "run").await;

    assert!(!put(&mirror, "src/a.py", "one"));
    assert!(put(&mirror, "src/a.py", "two"));
    assert_eq!(changes(&mirror), ["modified src/a.py"]);
    mirror.remove(Path::new("src")).unwrap();
    assert_eq!(changes(&mirror), ["removed src/a.py"]);
    put(&mirror, "src/a.py", "one");

    assert_eq!(changes(&mirror), [""; 0]);
}

#[tokio::test]
async fn the_next_turn_inherits_all_but_what_the_user_has_changed() {
    let project = Project::new();
    ["fixed.py", "contested.py", "applied.py", "old/a"].iter().for_each(|name| drop(project.write(name, "start")));
    let first = mirror_in(&project, "first").await;
    ["fixed.py", "contested.py", "applied.py", "agent_outputs/plot.png"]
        .iter()
        .for_each(|name| _ = put(&first, name, "agent"));
    first.remove(Path::new("old")).unwrap();
    first.commit().unwrap();
    project.write("contested.py", "user");
    project.write("applied.py", "agent");
    project.write("old/new", "user");

    let second = mirror_in(&project, "second").await;
    let left_out = second.inherit(&project.outside("first")).unwrap();

    assert_eq!(left_out, ["contested.py", "old"].map(PathBuf::from));
    assert_eq!(changes(&second), ["modified fixed.py", "removed old/a"]);
    assert_eq!(read(project.outside("second/agent_outputs/plot.png")), "agent");
}

/// What is at each path below `root`, outputs aside.
fn contents(root: &Path) -> Vec<String> {
    let entries = Tree::open(root).unwrap().walk(Path::new(".")).into_iter();
    let text = |entry: &Entry| if entry.is_file() { read(root.join(&entry.path)) } else { format!("{:?}", entry.kind) };
    let described = entries.map(|entry| format!("{} {}", entry.path.display(), text(&entry)));
    let mut lines: Vec<_> = described.filter(|line| !line.starts_with("./agent_outputs")).collect();
    lines.sort();
    lines
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..seeded() })]

    /// Files, folders and links replace one another at random, both in a plain folder and through the mirror.
    #[test]
    fn restoring_and_applying_give_what_the_sandbox_had(steps in prop::collection::vec(("[ab](/[ab]){0,2}", 0..5_u8), 1..10)) {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let workspace = json!({"source_root": "source", "keep_copy": true});
        let project = Project::new().config(json!({"runtime": {"workspace": workspace}}));
        for root in ["source", "expected"] {
            ["a/a/a", "a/b", "b"].iter().for_each(|path| drop(project.write(format!("{root}/{path}"), "0")));
        }
        let snapshot = runtime.block_on(take(&project, &[])).unwrap();
        let (run, expected) = (project.outside("run"), Tree::open(&project.path("expected")).unwrap());
        let mirror = Mirror::open(&run, snapshot.clone()).unwrap();
        for (path, action) in &steps {
            let (text, place) = (format!("{action}"), Path::new(path));
            match action {
                0 | 1 => {
                    put(&mirror, path, &text);
                    expected.receive(Path::new(""), &file(path, 1), 0o644, text.as_bytes()).unwrap().place(place).unwrap();
                }
                2 | 3 => {
                    let entry = if *action == 2 { Entry::folder(path) } else { link(path, "a") };
                    mirror.put(&entry, io::empty()).unwrap();
                    expected.create(place, &entry.kind).unwrap();
                }
                _ => {
                    mirror.remove(place).unwrap();
                    expected.remove(place).unwrap();
                }
            }
        }
        mirror.commit().unwrap();

        let reopened = Mirror::open(&run, snapshot.clone()).unwrap();
        let restored = runtime.block_on(Workspace::new(snapshot).close(&reopened)).unwrap().unwrap();
        prop_assert_eq!(contents(&restored), contents(&expected.path));
        Changes::read(&run).unwrap().apply(&project.path("source"), &Default::default()).unwrap();
        prop_assert_eq!(contents(&project.path("source")), contents(&expected.path));
    }
}
