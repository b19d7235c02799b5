use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use serde_json::{Value, json};

use super::{listing, run_bash};
use crate::support::{Project, assert_contains, read, read_json};

const EDITS: &str = "echo 'x = 2' > src/model.py; chmod +x src/model.py; rm old.txt; touch same.txt; \
    mkdir notes empty; echo hello > notes/new.md; printf '\\0\\1' > data.bin";

/// A project with one finished run, and that run's folder.
fn edited(code: &str) -> (Project, String) {
    let project = Project::new();
    project.write("src/model.py", "x = 1\n");
    project.write("old.txt", "bye\n");
    project.write("same.txt", "same\n");
    let (project, _) = run_bash(project, code, &[]);
    let run = project.last_run().display().to_string();
    (project, run)
}

fn edit_index(run: &str, edit: impl FnOnce(&mut Value)) {
    let path = format!("{run}/run_artifacts/workspace_changes.json");
    let mut index = read_json(&path);
    edit(&mut index);
    fs::write(path, index.to_string()).unwrap();
}

#[track_caller]
fn assert_untouched(project: &Project) {
    assert_eq!(read(project.path("old.txt")), "bye\n");
    assert!(!project.path("notes").exists() && !project.path("data.bin").exists());
    assert!(!listing(&project.dir()).iter().any(|name| name.starts_with(".faraday")));
}

#[test]
fn diff_shows_the_runs_changes_whatever_has_become_of_the_source() {
    let (project, run) = edited(EDITS);
    project.write("src/model.py", "the user's\n");

    insta::assert_snapshot!(project.run(&["diff", &run]).exits(0).stdout, @r"
    added data.bin (2 B)
    added empty/
    added notes/new.md
    --- /dev/null
    +++ b/notes/new.md
    @@ -0,0 +1 @@
    +hello
    removed old.txt
    --- a/old.txt
    +++ /dev/null
    @@ -1 +0,0 @@
    -bye
    modified src/model.py (executable)
    --- a/src/model.py
    +++ b/src/model.py
    @@ -1 +1 @@
    -x = 1
    +x = 2
    ");
}

#[test]
fn diff_lets_nothing_hide_behind_control_characters() {
    let (project, run) = edited(r"printf 'evil\r\033[2Kfine\n' > $'na\033me'");

    let diff = project.run(&["diff", &run]).exits(0).stdout;

    assert_contains(&diff, r"+evil\r\u{1b}[2Kfine");
    assert!(!diff.contains(['\u{1b}', '\r']));
}

#[test]
fn diff_shows_bytes_that_are_not_utf8_a_lost_executable_bit_and_where_a_name_ends() {
    let project = Project::new();
    let file = project.write("my units", b"5 \xb5\n");
    fs::set_permissions(file, Permissions::from_mode(0o755)).unwrap();
    let (project, _) = run_bash(project, r"printf '5 \260\n' > 'my units'; chmod -x 'my units'", &[]);

    let diff = project.run(&["diff", "last"]).exits(0).stdout;

    let hunk = "--- a/my units\t\n+++ b/my units\t\n@@ -1 +1 @@\n-5 \\xb5\n+5 \\xb0\n";
    assert_eq!(diff, format!("modified my units (no longer executable)\n{hunk}"));
}

#[test]
fn apply_writes_everything_once() {
    let (project, run) = edited(EDITS);
    fs::set_permissions(project.path("src/model.py"), Permissions::from_mode(0o640)).unwrap();
    project.write("same.txt", "the user may change other files");

    assert_contains(&project.run(&["apply", &run]).exits(0).stderr, "Applied 5 changes");

    assert_eq!(read(project.path("src/model.py")), "x = 2\n");
    assert_eq!(project.path("src/model.py").metadata().unwrap().mode() & 0o777, 0o750);
    assert_eq!(read(project.path("notes/new.md")), "hello\n");
    assert!(project.path("empty").is_dir() && !project.path("old.txt").exists());
    assert_contains(&project.run(&["apply", &run]).exits(0).stderr, "Nothing is left");
}

#[test]
fn one_file_changed_since_stops_the_whole() {
    let (project, run) = edited(EDITS);
    project.write("src/model.py", "x = 3\n");

    assert_contains(&project.run(&["apply", &run]).exits(1).stderr, "changed since the run: src/model.py");

    assert_eq!(read(project.path("src/model.py")), "x = 3\n");
    assert_untouched(&project);
}

#[test]
fn the_turns_of_a_chat_can_be_applied_one_after_another() {
    let (mut project, mut runs) = (Project::new(), Vec::new());
    project.write("q.txt", "v0\n");
    for code in ["echo v1 > q.txt; touch draft", "echo v2 > q.txt", "echo v3 > q.txt; rm draft"] {
        (project, _) = run_bash(project, code, &["--chat-id", "c"]);
        runs.push(project.last_run().display().to_string());
    }
    project.run(&["apply", &runs[0]]).exits(0);

    let last = project.run(&["apply", &runs[2]]).exits(0);

    assert_eq!(read(project.path("q.txt")), "v3\n");
    assert_contains(&last.stderr, "since it undoes what you applied from an earlier turn: removed draft");
    assert_contains(&project.run(&["apply", &runs[1]]).exits(1).stderr, "changed since the run: q.txt");
}

#[test]
fn a_folder_that_is_read_only_stops_the_whole_with_a_remedy() {
    let (project, run) = edited(EDITS);
    fs::set_permissions(project.path("src"), Permissions::from_mode(0o555)).unwrap();

    let applied = project.run(&["apply", &run]);

    fs::set_permissions(project.path("src"), Permissions::from_mode(0o755)).unwrap();
    if rustix::process::geteuid().is_root() {
        applied.exits(0);
    } else {
        assert_contains(&applied.exits(1).stderr, "hint: make the folder writable");
        assert_untouched(&project);
    }
}

#[test]
fn a_late_failure_brings_back_the_very_files_that_were_replaced() {
    let (project, run) = edited("echo new > old.txt; rm same.txt; mkdir zz");
    let inode = project.path("old.txt").metadata().unwrap().ino();
    edit_index(&run, |index| index["list"][2]["after"]["path"] = json!("z".repeat(300)));

    assert_contains(&project.run(&["apply", &run]).exits(1).stderr, "nothing was applied: cannot write zzz");

    assert_untouched(&project);
    assert_eq!(project.path("old.txt").metadata().unwrap().ino(), inode);
    assert_eq!(read(project.path("same.txt")), "same\n");
}

#[test]
fn a_killed_apply_leaves_no_modified_file_absent_and_can_be_run_again() {
    let project = Project::new();
    let files: Vec<_> = (1000..1500).map(|number| project.write(format!("data/{number}"), "old\n")).collect();
    project.write("a", "a file");
    let (project, _) = run_bash(project, "for f in data/*; do echo new > $f; done; rm a; mkdir a; touch a/b", &[]);
    let run = project.last_run().display().to_string();

    let mut apply = project.command(&["apply", &run]).spawn().unwrap();
    while project.path("a").is_file() && files[499].exists() && apply.try_wait().unwrap().is_none() {}
    apply.kill().unwrap();
    apply.wait().unwrap();

    assert!(files.iter().all(|file| file.exists()));
    // As a kill between this path's two renames leaves it.
    let _ = fs::remove_dir_all(project.path("a"));
    project.run(&["apply", &run]).exits(0);
    assert!(files.iter().all(|file| read(file) == "new\n") && project.path("a/b").exists());
}

#[test]
fn what_was_moved_to_where_it_is_withheld_stays_where_it_was() {
    let project = Project::new();
    project.write("ligs/a.sdf", "a");
    project.write("settings", "mine");
    symlink(project.outside("x"), project.path("ligs/x")).unwrap();
    let (project, _) = run_bash(project, "mv ligs inputs; mv settings .env", &[]);

    let applied = project.run(&["apply", "last"]).exits(0);

    assert_contains(&applied.stderr, "its new place is not applied: removed ligs/x, removed settings");
    assert_eq!(fs::read_link(project.path("ligs/x")).unwrap(), project.outside("x"));
    assert_eq!(["inputs/a.sdf", "settings"].map(|name| read(project.path(name))), ["a", "mine"]);
    assert!(!project.path("ligs/a.sdf").exists() && !project.path("inputs/x").is_symlink());
}

#[test]
fn an_altered_run_folder_stops_the_whole() {
    let (project, run) = edited(EDITS);
    fs::write(format!("{run}/workspace_changes/src/model.py"), "x = 9\n").unwrap();

    assert_contains(&project.run(&["apply", &run]).exits(1).stderr, "has been altered");

    assert_untouched(&project);
}

#[test]
fn apply_never_writes_through_a_link() {
    let (project, run) = edited("echo 'x = 2' > src/model.py; echo new > src/new.py");
    for elsewhere in [project.outside("elsewhere"), project.path("moved")] {
        fs::rename(project.path("src"), &elsewhere).unwrap();
        symlink(elsewhere.strip_prefix(project.dir()).unwrap_or(&elsewhere), project.path("src")).unwrap();

        assert_contains(&project.run(&["apply", &run]).exits(1).stderr, "src/model.py, src/new.py");

        assert_eq!((listing(&elsewhere).len(), read(elsewhere.join("model.py"))), (1, "x = 1\n".into()));
        fs::remove_file(project.path("src")).unwrap();
        fs::rename(&elsewhere, project.path("src")).unwrap();
    }
}

#[test]
fn what_this_machine_would_obey_is_withheld() {
    let code =
        "mkdir -p .git/hooks; echo x | tee .git/hooks/pre-commit .env faraday.yml fine.txt; ln -s /etc/passwd out";
    let (project, run) = edited(code);

    let finished = project.run(&["apply", &run]).exits(0);

    assert_eq!(finished.stdout, "added fine.txt\n");
    assert_contains(&finished.stderr, "added .env, added .git/hooks/pre-commit, added faraday.yml");
    assert!([".git", ".env", "faraday.yml", "out"].iter().all(|name| project.path(name).symlink_metadata().is_err()));
}

#[test]
fn a_removed_folder_keeps_the_files_that_the_run_never_saw() {
    let (project, run) = edited("rm -r src");
    project.write("src/mine.py", "mine");

    project.run(&["apply", &run]).exits(0);

    assert_eq!(listing(&project.path("src")), ["mine.py"]);
}

#[test]
fn a_strangers_run_cannot_choose_where_to_write() {
    let (project, run) = edited("echo x > new.txt");
    edit_index(&run, |index| index["source"] = json!(project.home()));

    assert_contains(&project.run(&["apply", &run]).exits(1).stderr, "--to DIR");
    assert!(!project.home().join("new.txt").exists());
    project.run(&["apply", &run, "--to", "src"]).exits(0);
    assert_eq!(read(project.path("src/new.txt")), "x\n");

    edit_index(&run, |index| index["list"][0]["after"]["path"] = json!("../home/new.txt"));
    assert_contains(&project.run(&["apply", &run, "--to", "."]).exits(1).stderr, "outside the workspace");
    assert!(!project.home().join("new.txt").exists());
}
