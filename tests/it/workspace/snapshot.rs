use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use faraday::workspace::{Manifest, Snapshot, Workspace, clean, remove_tree};
use serde_json::json;

use super::{listing, run_bash, take};
use crate::support::{Project, assert_contains, read};

fn workspace_config(settings: serde_json::Value) -> Project {
    Project::new().config(json!({"runtime": {"workspace": settings}}))
}

#[tokio::test]
async fn modes_times_links_and_empty_folders_survive() {
    let project = Project::new();
    let script = project.write("locked/run.sh", "echo hi");
    let then = UNIX_EPOCH + Duration::new(1_000_000_000, 123_456_000);
    File::open(&script).unwrap().set_modified(then).unwrap();
    File::open(project.path("locked")).unwrap().set_modified(then).unwrap();
    fs::set_permissions(&script, Permissions::from_mode(0o750)).unwrap();
    fs::set_permissions(project.path("locked"), Permissions::from_mode(0o555)).unwrap();
    fs::create_dir(project.path("empty")).unwrap();
    let big: Vec<u8> = (0..900_000_u32).map(|n| n as u8).collect();
    project.write("big.bin", &big);
    let links = [("relative", "locked/run.sh"), ("dangling", "nowhere"), ("loop", "loop"), ("folder", "locked")];
    links.iter().for_each(|(name, target)| symlink(target, project.path(name)).unwrap());

    let snapshot = take(&project, &[]).await.unwrap();
    let workspace = Workspace::new(snapshot.clone());
    let copy = workspace.folder().await.unwrap();

    for (path, mode) in [("locked/run.sh", 0o750), ("locked", 0o555)] {
        let facts = copy.join(path).metadata().unwrap();
        assert_eq!((facts.mode() & 0o777, facts.modified().unwrap()), (mode, then), "{path}");
    }
    links.iter().for_each(|(name, target)| assert_eq!(copy.join(name).read_link().unwrap(), Path::new(target)));
    assert!(copy.join("empty").is_dir() && copy.join("agent_outputs").is_dir());
    assert_eq!(fs::read(copy.join("big.bin")).unwrap(), big);
    assert_eq!(snapshot.ready().await.unwrap().get(Path::new("big.bin")).unwrap().hash.unwrap().0, blake3::hash(&big));
    assert_eq!(copy.parent().unwrap().metadata().unwrap().mode() & 0o077, 0, "others can enter the copy");

    drop((workspace, snapshot));
    assert!(!project.path(".faraday_runtime").exists());
    remove_tree(&project.path("locked"));
}

#[tokio::test]
async fn faradays_own_files_and_credentials_are_left_out_under_any_name() {
    let project = workspace_config(json!({"copy_root": "tmp/copies"})).config(json!({
        "llm": {"provider": "script", "model": "turns.json"},
        "outputs": {"root": "../elsewhere"},
        "persistence": {"sqlite_path": "chats.db"},
        "execution": {"mounts": [{"source": "genome", "target": "/genome"}]},
        "batch": {"prompts_file": "prompts.txt", "verify_files": "marking"},
    }));
    let private = "turns.json results/old.txt chats.db chats.db-wal genome/chr1 prompts.txt marking/key keys.txt \
        .ssh/id sub/.env sub/.env.local prod.env .config/gcloud/token agent_outputs/old.png raw/x.tif sub/y.log \
        old/run_001/run_artifacts/events.jsonl batch_20270102085541_7ddb8fa0/results.csv";
    let public = ["big.csv", "mine/.env", "sub/.env.example", "venv/.env/pyvenv.cfg", "y.log"];
    private.split(' ').chain(public).for_each(|path| drop(project.write(path, "[]")));
    symlink(project.path("results"), project.outside("elsewhere")).unwrap();
    symlink("keys.txt", project.path(".env")).unwrap();
    fs::hard_link(project.path("prompts.txt"), project.path("alias.txt")).unwrap();
    project.write(".gitignore", "big.csv");
    project.write(".faradayignore", "\u{feff}./raw/\r\n# a comment\r\n!mine/.env\r\n");
    project.write("sub/.faradayignore", "*.log");

    let snapshot = take(&project, &[]).await.unwrap();

    let mut expected = [&public[..], &[".faradayignore", ".gitignore", "sub/.faradayignore"]].concat();
    expected.sort();
    assert_eq!(listing(snapshot.root()), expected);
    let notices = snapshot.notices().join("\n");
    ["agent_outputs, since", ".ssh, prod.env", "results, since it is outputs.root"]
        .iter()
        .for_each(|part| assert_contains(&notices, part));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn odd_entries_do_not_stop_the_copy() {
    let project = Project::new();
    let latin1 = Path::new(OsStr::from_bytes(b"caf\xe9.txt"));
    project.write(latin1, "x");
    project.write("d/".repeat(400) + "deep.txt", "deep");
    project.write(format!("{}/", "n".repeat(200)).repeat(16) + "too-deep.txt", "x");
    let _socket = std::os::unix::net::UnixListener::bind(project.path("socket")).unwrap();
    symlink("/data/genomes", project.path("genomes")).unwrap();

    let snapshot = take(&project, &[]).await.unwrap();
    snapshot.record(&project.outside("run")).await.unwrap();

    assert_eq!(read(snapshot.root().join("d/".repeat(400) + "deep.txt")), "deep");
    assert!(Manifest::read(&project.outside("run")).unwrap().unwrap().get(latin1).is_some());
    let notices = snapshot.notices().join("\n");
    ["leaves out socket", "path is too long", "sandbox: genomes"]
        .iter()
        .for_each(|part| assert_contains(&notices, part));
}

#[test]
fn a_tree_deeper_than_any_path_is_removed() {
    let project = Project::new();
    let mut folder = cap_std::fs::Dir::open_ambient_dir(project.home(), cap_std::ambient_authority()).unwrap();
    for _ in 0..3_000 {
        folder.create_dir("deep").unwrap();
        folder = folder.open_dir("deep").unwrap();
    }
    assert_eq!(remove_tree(&project.home()), Vec::<std::path::PathBuf>::new());
    assert!(!project.home().exists());
}

#[test]
fn a_source_that_is_too_large_is_refused_with_the_ways_out_and_can_still_be_bound() {
    let project = Project::new().script(json!([{"say": "done"}]));
    File::create(project.write("trajectories/md.xtc", "")).unwrap().set_len(60 << 30).unwrap();

    let refusal = project.run(&["run", "look"]).exits(2).stderr;

    let parts = ["too large to copy", "trajectories/ (1 file, 60.0 GiB)", ".faradayignore", "mounts", "bind"];
    parts.iter().for_each(|part| assert_contains(&refusal, part));
    assert!(!project.path(".faraday_runtime").exists());
    project.config(json!({"runtime": {"workspace": {"init_mode": "bind"}}})).run(&["run", "look"]).exits(0);
}

#[test]
fn the_home_folder_is_a_source_only_if_it_is_named() {
    let project = Project::new().script(json!([{"say": "done"}]));
    let home = project.dir().display().to_string();
    let project = project.env("HOME", &home);

    assert_contains(&project.run(&["run", "look"]).exits(2).stderr, "your home folder");
    project.run(&["run", "look", "--workspace-source-root", "."]).exits(0);
}

#[test]
fn added_files_appear_in_the_copy_and_not_in_the_source() {
    let project = Project::new();
    project.write("../upload/ligands.smi", "CCO");
    project.write("../more/set/a.txt", "a");
    project.write("data/own.txt", "own");
    let flags = ["--file", "../upload/ligands.smi", "--file", "../more/set", "--file", "data/own.txt"];

    let (project, finished) = run_bash(project, "cat ligands.smi set/a.txt data/own.txt", &flags);

    assert_contains(&finished.stdout, "CCOaown");
    assert!(!project.path("ligands.smi").exists() && !project.path("set").exists());
    project.write("ligands.smi", "another");
    assert_contains(&project.run(&["run", "x", flags[0], flags[1]]).exits(2).stderr, "already has a ligands.smi");
    assert_contains(&project.run(&["run", "x", "--file", "absent.csv"]).exits(2).stderr, "cannot add");
}

#[test]
fn a_run_never_changes_its_source_and_leaves_no_copy() {
    let project = Project::new();
    project.write("data.csv", "1");

    let (project, _) = run_bash(project, "echo 2 > data.csv; mkdir -p a/b; echo new > a/b/c; chmod 500 a/b a", &[]);

    assert_eq!(read(project.path("data.csv")), "1");
    assert!(!project.path("a").exists() && !project.path(".faraday_runtime").exists());
    assert_eq!(listing(&project.last_run().join("workspace_changes")), ["a/b/c", "data.csv"]);
}

#[test]
fn keep_copy_leaves_one_ordinary_folder_that_clean_spares() {
    let project = workspace_config(json!({"keep_copy": true}));
    ["same.txt", "gone.txt"].iter().for_each(|name| drop(project.write(name, "x")));

    let (project, _) = run_bash(project, "rm gone.txt; echo y > new.txt; echo z > agent_outputs/out.txt", &[]);
    project.run(&["clean"]).exits(0);

    let copies: Vec<_> = project.path(".faraday_runtime/workspace-copies").read_dir().unwrap().flatten().collect();
    assert_eq!(copies.len(), 1);
    assert_eq!(listing(&copies[0].path()), ["agent_outputs/out.txt", "new.txt", "same.txt"]);
}

#[tokio::test]
async fn a_kept_snapshot_is_reopened_until_it_is_cleaned_and_then_only_an_unchanged_source_will_do() {
    let project = Project::new();
    project.write("data.csv", "first");
    let (settings, run) = (project.settings(), project.outside("run"));
    let snapshot = take(&project, &[]).await.unwrap();
    let origin = snapshot.origin().clone();
    snapshot.record(&run).await.unwrap();
    snapshot.keep(true);
    assert!(clean(&settings).await.unwrap().removed.is_empty(), "a live snapshot was cleaned");
    drop(snapshot);
    project.write("data.csv", "later");

    assert_eq!(read(Snapshot::reopen(&settings, &origin, &run).await.unwrap().root().join("data.csv")), "first");

    // A child that another test is just starting holds this process's locks for an instant.
    while clean(&settings).await.unwrap().removed.is_empty() {}
    let refusal = Snapshot::reopen(&settings, &origin, &run).await.err().unwrap();
    assert_contains(&refusal.message, "has changed since: data.csv");
    project.write("data.csv", "first");
    Snapshot::reopen(&settings, &origin, &run).await.unwrap();
}

#[tokio::test]
async fn a_record_cannot_name_a_folder_for_removal() {
    let project = Project::new();
    project.write("../precious/run_artifacts/workspace_manifest.json", r#"{"version": 1, "items": []}"#);
    let live = take(&project, &[]).await.unwrap();
    let mut origin = live.origin().clone();
    origin.snapshot = Some(format!("{}/../../../../precious", origin.snapshot.unwrap()));

    Snapshot::reopen(&project.settings(), &origin, &project.home()).await.unwrap().keep(false);

    assert_eq!(listing(&project.outside("precious")), ["run_artifacts/workspace_manifest.json"]);
}
