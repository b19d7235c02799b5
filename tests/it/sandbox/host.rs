//! The host backend.

use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::json;

use super::conformance;
use super::play::{bash, play, python, scripted};
use crate::support::{Project, assert_contains, read, wait_until};

conformance!(Project::new; basic);
#[cfg(target_os = "linux")]
conformance!(Project::new; memory);

mod needs_venv {
    super::conformance!(|| crate::sandbox::with_venv(super::Project::new()); science);
}

#[test]
fn says_once_that_it_is_not_confined() {
    let (_, played) = play(Project::new(), [python("1"), bash("true")]);
    let warnings = played.finished.contents("warning");
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    assert_contains(&warnings[0], "cannot be confined");
}

#[test]
fn nothing_outlives_a_killed_faraday() {
    let project = Project::new();
    let note = project.outside("note");
    let code = format!("sleep 600 & echo $! \"$(dirname \"$0\")\" > note; mv note {}; wait", note.display());
    let project = scripted(project, &[bash(&code)]);
    let running = project.spawn(&["a question"]);
    wait_until("the call runs", || note.exists());
    running.signal(Signal::KILL);

    let note = read(note);
    let (pid, scratch) = note.trim().split_once(' ').unwrap();
    let pid = Pid::from_raw(pid.parse().unwrap()).unwrap();
    wait_until("all is gone", || test_kill_process(pid).is_err() && !std::path::Path::new(scratch).exists());
}

#[test]
fn a_killed_guest_is_replaced_and_its_files_are_kept() {
    let ([killed, after], played) =
        play(Project::new(), [bash("echo once >> agent_outputs/log; touch note; kill -9 $PPID"), bash("ls note")]);
    killed.fails_with("has not been run again").has("The sandbox was lost").adds(&["log"]).was_cut_short();
    after.is("note");
    assert_eq!((read(played.output("log")), played.changes()), ("once\n".into(), vec!["added note".into()]));
}

#[test]
fn mounts_are_links_and_no_changes() {
    let project = Project::new();
    let source = project.outside("genome.fa");
    std::fs::write(&source, "ACGT").unwrap();
    let mount = |target| json!({"execution": {"mounts": [{"source": source, "target": target}]}});
    let ([shown], played) = play(project.config(mount("genome.fa")), [bash("cat genome.fa")]);
    shown.is("ACGT");
    assert_eq!(played.changes(), [""; 0]);

    let refused = played.project.config(mount("/data/genome.fa")).run(&["a question"]).exits(2);
    assert_contains(&refused.stderr, "the host backend cannot mount anything at /data/genome.fa");
}

#[test]
fn bind_mode_takes_only_this_runs_outputs() {
    let project = Project::new().config(json!({"runtime": {"workspace": {"init_mode": "bind"}}}));
    project.write("agent_outputs/earlier.csv", "1");
    project.write("results/table.csv", "2");
    let ([moved], played) = play(project, [bash("mv results agent_outputs/; touch note")]);
    moved.adds(&["results/table.csv"]);
    assert_eq!(played.changes(), ["added note", "removed results/table.csv"]);
    assert!(played.project.path("agent_outputs/earlier.csv").exists());
}

#[test]
fn a_bad_set_up_is_named_before_the_model_is_asked() {
    for (execution, message) in [
        (json!({"env": {"KEY": "${ABSENT}"}}), "${ABSENT}, which is not set"),
        (json!({"env": {"A=B": "c"}}), "cannot be an environment variable"),
        (json!({"mounts": [{"source": "absent", "target": "data"}]}), "cannot mount"),
        (json!({"mounts": [{"source": ".", "target": "../data"}]}), "cannot be a target"),
    ] {
        let project = scripted(Project::new(), &[]).config(json!({"execution": execution}));
        assert_contains(&project.run(&["a question"]).exits(2).stderr, message);
    }
}

#[test]
fn a_stopped_engine_is_named_with_the_remedy() {
    let project = scripted(Project::new(), &[]).config(json!({"execution": {"backend": "docker"}}));
    let socket = format!("unix://{}", project.outside("docker.sock").display());
    let stderr = project.env("DOCKER_HOST", &socket).run(&["a question"]).stderr;
    assert_contains(&stderr, &format!("cannot reach Docker at {socket}"));
    assert_contains(&stderr, "--execution-backend host");
}

#[test]
fn the_printed_dockerfile_needs_no_other_file() {
    let project = Project::new().config(json!({"execution": {"packages": ["six==1.16.0"]}}));
    let dockerfile = project.run(&["image", "--print"]).exits(0).stdout;
    assert_eq!(dockerfile.matches("FROM ").count(), 1);
    assert!(dockerfile.contains("\nrdkit==") && dockerfile.contains("\nsix==1.16.0\n"), "{dockerfile}");
    assert!(!dockerfile.contains("COPY requirements.txt"));
}
