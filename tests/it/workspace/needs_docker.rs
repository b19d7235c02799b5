use serde_json::json;

use super::{listing, run_bash};
use crate::support::{Project, assert_contains, read};

fn in_docker() -> Project {
    Project::new().config(json!({"execution": {"backend": "docker"}}))
}

#[test]
fn a_layer_over_a_large_workspace_behaves_like_a_copy_and_leaves_nothing() {
    let project = in_docker();
    (0..300).for_each(|n| drop(project.write(format!("data/{n}.txt"), "x")));
    ["gone.txt", "edit.txt", "old/a.txt"].iter().for_each(|name| drop(project.write(name, "1\n")));
    let code = "rm gone.txt; echo 2 >> edit.txt; python3 -c 'import os; os.rename(\"old\", \"new\")'; ls data | wc -l";

    let (project, finished) = run_bash(project, code, &[]);

    assert_contains(&finished.stdout, "300");
    let run = project.last_run().display().to_string();
    let changes = project.run(&["diff", &run, "--names"]).exits(0).stdout;
    assert_eq!(changes, "modified edit.txt\nremoved gone.txt\nadded new/a.txt\nremoved old/a.txt\n");
    assert_eq!((read(project.path("edit.txt")), listing(&project.path("old"))), ("1\n".into(), vec!["a.txt".into()]));
    assert!(!project.path(".faraday_runtime").exists());
}

#[test]
fn bind_mode_writes_to_the_source_but_hides_keys_and_guards_the_config() {
    let project = in_docker().config(json!({"runtime": {"workspace": {"init_mode": "bind"}}}));
    let project = project.config(json!({"batch": {"verify_files": "ignored/marking"}}));
    project.write(".faradayignore", "ignored/");
    project.write("ignored/marking/key", "hidden-words");
    project.write("ignored/site/.env", "hidden-words");
    project.write("ignored/site/.faradayignore", "old");
    project.write("ignored/site/old/.netrc", "hidden-words");
    project.write(".env", "NOTE=hidden-words");
    project.write("sub/.ssh/id", "hidden-words");
    let added = project.write("../upload/ligands.smi", "CCO").canonicalize().unwrap().display().to_string();
    let code = format!(
        "echo made > new.txt; echo '# edited' >> faraday.yaml; cat .env sub/.ssh/id ignored/*/* {added}; ls run_outputs; \
        grep -r hidden ignored"
    );

    let (project, finished) = run_bash(project, &code, &["--file", &added]);

    assert_eq!(read(project.path("new.txt")), "made\n");
    assert!(!read(project.path("faraday.yaml")).contains("edited") && !project.path("ligands.smi").exists());
    assert_contains(&finished.stdout, "CCO");
    assert_contains(&finished.stderr, "the code can read what .faradayignore lists: ignored");
    assert!(!finished.stdout.contains("hidden-words") && !finished.stdout.contains("_chat_"), "{}", finished.stdout);
}
