//! `faraday replay`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use faraday::record::{Metadata, RunFolder, RunResult};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{assert_lacks, ran};
use crate::sandbox::play::{bash, python, scripted};
use crate::support::model::{FakeModel, Turn};
use crate::support::{Finished, Project, assert_contains, read_json, wait_until};

/// The files of a replay that differs are kept, so they go where the test removes them.
#[track_caller]
fn replay(project: &Project, arguments: &[&str]) -> Finished {
    let mut command = project.command(&[&["replay"], arguments].concat());
    command.env("TMPDIR", project.home());
    crate::support::Running::start(command).finish()
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = ignore::WalkBuilder::new(folder).standard_filters(false).build().flatten();
    let files = entries.map(ignore::DirEntry::into_path).filter(|path| path.is_file());
    files.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn with_input() -> Project {
    let project = Project::new();
    project.write("input.txt", "one\n");
    project
}

#[test]
fn the_same_code_gives_the_same_files_with_no_model_and_no_key() {
    let model = FakeModel::playing([
        Turn::python("words = set(open('input.txt').read().split()) | set('abcdefgh'); object()"),
        Turn::python("1 / 0"),
        Turn::call("no_such_tool", json!({})),
        Turn::python("open('agent_outputs/words.txt', 'w').write(str(words))").and_call(
            "execute_bash_code",
            json!({"bash_code": "cp input.txt agent_outputs; ln -s input.txt agent_outputs/link; no-such-command"}),
        ),
        Turn::say("done"),
    ]);
    let project = with_input().model(&model);
    project.run(&["a question"]).exits(0);
    let (project, requests) = (project.env("FAKE_MODEL_KEY", ""), model.requests().len());
    let before = contents(&project.dir());

    let replayed = replay(&project, &["last"]).exits(0);
    let expected = "matches  agent_outputs/input.txt\nmatches  agent_outputs/link\nmatches  agent_outputs/words.txt\n\
                    ✓ Reproduced: 3 output files, byte for byte\n";
    assert_eq!(replayed.stdout, expected);
    assert_lacks(&replayed.stderr, "changed");
    assert_eq!((contents(&project.dir()), model.requests().len()), (before, requests));
}

#[test]
fn every_kind_of_mismatch_is_named_with_the_first_step_that_diverged() {
    let project = ran(
        Project::new(),
        &[
            bash("cd agent_outputs; echo same | tee same.txt edited.txt deleted.txt"),
            python("import uuid; name = uuid.uuid4().hex; print('drawn:', name)"),
            python(
                "open('agent_outputs/random.txt', 'w').write(name); open(f'agent_outputs/{name}', 'w'); print(name)",
            ),
        ],
    );
    fs::write(project.last_run().join("agent_outputs/edited.txt"), "SAME\n").unwrap();
    fs::remove_file(project.last_run().join("agent_outputs/deleted.txt")).unwrap();
    let replayed = replay(&project, &["last"]).exits(1);
    for line in [
        "matches  agent_outputs/same.txt",
        "differs  agent_outputs/edited.txt",
        "differs  agent_outputs/random.txt",
        "extra    agent_outputs/deleted.txt",
        "(the replay did not make it)",
        "first diverged at step 2:\n  recorded: drawn: ",
        "Not reproduced: 5 of 6 output files",
    ] {
        assert_contains(&replayed.stdout, line);
    }
    let kept = replayed.stderr.rsplit("The replay's files are in ").next().unwrap().trim();
    assert_eq!(fs::read(Path::new(kept).join("edited.txt")).unwrap(), b"same\n");
}

#[test]
fn printed_output_and_workspace_files_are_reported_and_do_not_decide() {
    for noise in ["echo $RANDOM$RANDOM$RANDOM", "echo $RANDOM$RANDOM$RANDOM > result.txt"] {
        let replayed = replay(&ran(Project::new(), &[bash(noise)]), &["last"]).exits(0);
        assert_contains(&replayed.stdout, "? There are no output files to compare, so judge");
    }
    let project = ran(Project::new(), &[bash("echo $RANDOM$RANDOM$RANDOM | tee log.txt; touch agent_outputs/a")]);
    let replayed = replay(&project, &["last"]).exits(0);
    assert_contains(&replayed.stdout, "diverged at step 1");
    assert_contains(&replayed.stdout, "came out differently: log.txt");
}

#[test]
fn changed_inputs_are_named() {
    let project = ran(with_input(), &[bash("cp input.txt agent_outputs")]);
    project.write("input.txt", "two\n");
    let replayed = replay(&project, &["last"]).exits(1);
    assert_contains(&replayed.stderr, "used as they are now: input.txt");
    assert_contains(&replayed.stdout, "differs  agent_outputs/input.txt");
}

#[test]
fn new_files_and_applied_changes_are_undone_in_the_copy() {
    let code = "mkdir made && echo more >> input.txt && touch made/file && cat *.txt > agent_outputs/all";
    let project = ran(with_input(), &[bash(code)]);
    project.run(&["apply", "last"]).exits(0);
    project.write("later.txt", "later\n");
    assert_contains(&replay(&project, &["last"]).exits(0).stderr, "as they were: input.txt, later.txt, made/file");
}

#[test]
fn a_bind_run_is_replayed_on_a_copy_even_if_its_code_names_the_source() {
    let project = with_input().config(json!({"runtime": {"workspace": {"init_mode": "bind"}}}));
    let code =
        format!("echo a >> log; echo b >> '{}/log'; cat log input.txt > agent_outputs/all", project.dir().display());
    let project = ran(project, &[bash(&code)]);
    replay(&project, &["last"]).exits(0);
    assert_eq!(fs::read(project.path("log")).unwrap(), b"a\nb\n");
}

#[test]
fn on_the_host_the_source_is_not_written_through_a_link_or_by_way_of_the_home() {
    let project = Project::new();
    let source = project.home().canonicalize().unwrap().join("study");
    fs::create_dir_all(source.join("raw")).unwrap();
    std::os::unix::fs::symlink(source.join("log"), source.join("raw/latest")).unwrap();
    let project = project.config(json!({"runtime": {"workspace": {"source_root": source, "init_mode": "bind"}}}));
    let code = "echo a >> raw/latest; echo b >> ~/study/log; echo c >> \"$HOME/study/log\"; cp log agent_outputs";
    let project = ran(project, &[bash(code)]);
    assert_contains(&replay(&project, &["last"]).exits(0).stdout, "matches  agent_outputs/log");
    assert_eq!(fs::read(source.join("log")).unwrap(), b"a\nb\nc\n");
}

#[test]
fn on_the_host_code_may_name_its_copy_by_the_path_that_it_printed() {
    let model = FakeModel::answering(|request| match request.results().as_slice() {
        [] => Turn::bash("pwd"),
        [place] => Turn::bash(&format!("cp input.txt '{}/agent_outputs'", place.trim())),
        _ => Turn::say("done"),
    });
    let project = with_input().model(&model);
    project.run(&["a question"]).exits(0);
    let replayed = replay(&project, &["last"]).exits(0);
    assert_contains(&replayed.stdout, "matches  agent_outputs/input.txt");
    assert_lacks(&replayed.stdout, "diverged");
}

#[test]
fn a_follow_up_starts_with_the_earlier_turns_files() {
    let first = bash("echo $RANDOM$RANDOM$RANDOM | tee agent_outputs/drawn >> input.txt");
    let project = scripted(with_input(), &[first]);
    project.run(&["--chat-id", "chat", "first"]).exits(0);
    let project =
        scripted(project, &[bash("echo more >> input.txt; cat input.txt agent_outputs/drawn > agent_outputs/all")]);
    project.run(&["--chat-id", "chat", "second"]).exits(0);
    for command in ["show", "apply"] {
        project.run(&[command, "last"]).exits(0);
        let replayed = replay(&project, &["last"]).exits(0);
        assert_contains(&replayed.stdout, "matches  agent_outputs/all\nkept     agent_outputs/drawn");
        assert_contains(&replayed.stdout, "1 output file,");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_in_a_living_sandbox_has_the_earlier_variables_and_added_files() {
    use faraday::record::{EventLog, Identity};
    use faraday::run::{Chat, Engine, Extras, Query, Session};

    let model = FakeModel::playing([
        Turn::python("n = 40"),
        Turn::say("set"),
        Turn::python("open('agent_outputs/n', 'w').write(str(n + int(open('added.txt').read())))"),
        Turn::say("saved"),
    ]);
    let project = Project::new().model(&model);
    fs::write(project.outside("added.txt"), "2").unwrap();
    let engine =
        Engine::start(project.settings(), Extras::default(), &faraday::event::Reporter::silent()).await.unwrap();
    let mut session = Session::new(engine.clone(), Chat::default());
    for files in [vec![], vec![project.outside("added.txt")]] {
        let events = EventLog::new(Identity::new(None, None), engine.secrets.clone(), std::sync::Arc::new(|_| {}));
        let query = Query { prompt: "go on".into(), files, ..Query::default() };
        session.ask(query, &events, &Default::default()).await.unwrap();
    }
    session.close().await.unwrap();
    assert_eq!(fs::read(project.last_run().join("agent_outputs/n")).unwrap(), b"42");
    assert_contains(&replay(&project, &["last"]).exits(0).stdout, "matches  agent_outputs/n");
}

#[test]
fn a_resumed_run_loses_its_variables_at_the_same_step_and_skips_the_call_that_was_cut_off() {
    let project = Project::new();
    let started = project.outside("started");
    let calls = [
        python("kept = open('agent_outputs/before', 'w').write('x')"),
        bash(&format!("touch {}; sleep 600", started.display())),
        python("open('agent_outputs/after', 'w').write(str('kept' in globals()))"),
    ];
    let project = scripted(project, &calls);
    let running = project.spawn(&["a question"]);
    wait_until("the long call has started", || started.exists());
    running.signal(Signal::INT);
    running.finish().exits(130);
    project.run(&["resume", "last"]).exits(0);

    assert_eq!(fs::read(project.last_run().join("agent_outputs/after")).unwrap(), b"False");
    let replayed = replay(&project, &["last"]).exits(0);
    assert_contains(&replayed.stdout, "2 output files");
    assert_contains(&replayed.stderr, "step 2 never finished");
}

#[test]
fn a_strangers_run_chooses_neither_backend_nor_environment_nor_source() {
    let theirs = with_input().config(json!({"execution": {"env": {"CHOSEN": "by them"}}}));
    let theirs = ran(theirs, &[bash("echo \"[$CHOSEN]\" $(ls *.txt) > agent_outputs/seen; cat agent_outputs/seen")]);
    let run = theirs.last_run();
    let run = run.to_str().unwrap();

    let ours = Project::new().config(json!({"execution": {"backend": "disabled"}}));
    assert_contains(&replay(&ours, &[run]).exits(2).stderr, "running code is switched off");
    let replayed = replay(&ours, &[run, "--execution-backend", "host"]).exits(1);
    assert_contains(&replayed.stderr, "your own config is used");
    assert_contains(&replayed.stderr, "used as they are now: input.txt");
    assert_contains(&replayed.stdout, "recorded: [by them] input.txt\n  replayed: ls: ");

    fs::write(Path::new(run).join("faraday.yaml"), "execution: {backend: host}").unwrap();
    let inside = ours.command(&["replay", "."]).current_dir(run).output().unwrap();
    assert_contains(&String::from_utf8_lossy(&inside.stderr), "cannot be replayed from inside its own folder");
}

#[test]
fn a_run_whose_code_was_edited_is_no_longer_ones_own() {
    let project = ran(Project::new(), &[bash("echo original")]).config(json!({"execution": {"backend": "disabled"}}));
    replay(&project, &["last"]).exits(0);
    let journal = project.last_run().join("run_artifacts/journal.jsonl");
    fs::write(&journal, fs::read_to_string(&journal).unwrap().replace("original", "edited")).unwrap();
    assert_contains(&replay(&project, &["last"]).exits(2).stderr, "running code is switched off");
}

#[test]
fn the_reason_for_doubting_ones_own_run_is_given() {
    let project = ran(Project::new(), &[bash("touch agent_outputs/a")]);
    let first = project.last_run();
    project.run(&["--previous-context", first.to_str().unwrap(), "go on"]).exits(0);
    fs::remove_dir_all(first).unwrap();
    assert_contains(&replay(&project, &["last"]).exits(0).stderr, "The folder of an earlier turn is gone");
    fs::remove_file(project.last_run().join("run_artifacts/result.json")).unwrap();
    assert_contains(&replay(&project, &["last"]).exits(0).stderr, "This run never ended");
}

#[test]
fn a_colleague_replays_a_follow_up_from_its_journal_alone() {
    let theirs = ran(with_input(), &[bash("cp input.txt copy.txt")]);
    let theirs = scripted(theirs, &[bash("cp copy.txt agent_outputs")]);
    theirs.run(&["--previous-context", theirs.last_run().to_str().unwrap(), "go on"]).exits(0);
    let replayed = replay(&with_input(), &[theirs.last_run().to_str().unwrap()]).exits(0);
    assert_contains(&replayed.stderr, "step 1 of an earlier turn");
    assert_contains(&replayed.stdout, "matches  agent_outputs/copy.txt");
}

#[test]
fn a_run_of_a_batch_is_replayed_on_its_own_items_workspace() {
    let project = scripted(Project::new(), &[bash("cp input.txt agent_outputs")]);
    project.write("case/input.txt", "of this item\n");
    let project = project.config(json!({"batch": {"prompts": [{"prompt": "a task", "workspace": "case"}]}}));
    project.run(&["run"]).exits(0);
    let replayed = replay(&project, &["last"]).exits(0);
    assert_contains(&replayed.stdout, "matches  agent_outputs/input.txt");
    assert_lacks(&replayed.stderr, "changed");
}

#[test]
fn needs_cluster_a_run_in_a_pod_is_replayed_in_one() {
    let namespace = crate::support::cluster::Namespace::new();
    let pod = json!({"containers": [{"name": "sandbox", "imagePullPolicy": "Never"}]});
    let project = namespace.project().config(json!({"execution": {"kubernetes": {"pod": pod}}}));
    project.write("input.txt", "one\n");
    let code = "echo two >> input.txt; cp input.txt agent_outputs; echo ${KUBERNETES_PORT:+pod} > agent_outputs/place";
    let project = ran(project, &[bash(code)]);
    project.run(&["apply", "last"]).exits(0);
    let replayed = replay(&project, &["last"]).exits(0);
    assert_contains(&replayed.stdout, "2 output files");
    assert_lacks(&replayed.stderr, "The image has changed");

    // As if the image's name had stood for other content: first in a node alone, and then in a registry.
    let run = RunFolder::at(project.last_run());
    let record = |id: &str| {
        run.write_metadata(&Metadata { image_id: Some(id.into()), ..run.metadata().unwrap() }).unwrap();
        run.write_result(&RunResult { seal: run.seal(&project.settings().env), ..run.result().unwrap() }).unwrap();
    };
    let digest = format!("sha256:{}", "0".repeat(64));
    record(&digest);
    assert_contains(&replay(&project, &["last"]).exits(0).stderr, "The image has changed");
    let pinned = format!("{}@{digest}", run.metadata().unwrap().image.unwrap().rsplit_once(':').unwrap().0);
    record(&pinned);
    assert_contains(&replay(&project, &["last"]).exits(1).stderr, &format!("cannot pull the image {pinned}"));
}

mod needs_docker {
    use super::*;
    use crate::sandbox::docker_project;

    const DELIVERABLES: &str = "
import matplotlib.pyplot as plt, pandas as pd
from reportlab.pdfgen.canvas import Canvas
table = pd.DataFrame({'name': list({'a', 'b', 'c', 'd'}), 'value': [1.5, 2, 3, 4]})
table.to_csv('agent_outputs/table.csv')
table.to_excel('agent_outputs/table.xlsx')
table.plot.bar(x='name')
for ending in ['png', 'svg', 'pdf']:
    plt.savefig(f'agent_outputs/plot.{ending}')
report = Canvas('agent_outputs/report.pdf')
report.drawString(50, 50, 'A report')
report.save()";

    #[test]
    fn ordinary_deliverables_match() {
        // A workbook's dates are kept to two seconds.
        let project = ran(docker_project(), &[python(DELIVERABLES), bash("sleep 2")]);
        let replayed = replay(&project, &["last"]).exits(0);
        assert_contains(&replayed.stdout, "6 output files");
        assert_lacks(&replayed.stdout, "diverged");
        assert_lacks(&replayed.stderr, "changed");
    }

    #[test]
    fn a_strangers_image_is_used_only_if_it_is_here() {
        let theirs = docker_project().config(json!({"execution": {"workspace": {"mount_path": "/data"}}}));
        let run = ran(theirs, &[bash("pwd > /data/agent_outputs/place")]);
        let (ours, folder) = (docker_project(), run.last_run());
        assert_lacks(&replay(&ours, &[folder.to_str().unwrap()]).exits(0).stderr, "changed");

        let file = folder.join("run_artifacts/metadata.json");
        let mut metadata: Value = read_json(&file);
        let elsewhere = json!({"image": "faraday-absent:1", "image_id": format!("sha256:{}", "0".repeat(64))});
        json_patch::merge(&mut metadata, &elsewhere);
        fs::write(file, metadata.to_string()).unwrap();
        let replayed = replay(&ours, &[folder.to_str().unwrap()]).exits(0);
        assert_contains(&replayed.stderr, "The image has changed: the run was on faraday-absent:1 (sha256:000");
        assert_lacks(&replayed.stderr, "Pulling");
    }
}
