//! Against a real MinIO.

use std::fs;
use std::path::Path;

use faraday::record::store::{Store, fetch};
use serde_json::{Value, json};

use crate::support::minio::{Minio, PASSWORD, block_on};
use crate::support::model::{FakeModel, Turn};
use crate::support::{Project, assert_contains, read};

fn project(minio: &Minio) -> Project {
    Project::new().minio(minio).config(json!({"outputs": {"root": "s3://lab/my runs/"}}))
}

#[track_caller]
fn key_ending(minio: &Minio, ending: &str) -> String {
    let keys = minio.keys();
    keys.iter().find(|key| key.ends_with(ending)).unwrap_or_else(|| panic!("no {ending} in {keys:?}")).clone()
}

fn run_address(minio: &Minio) -> String {
    format!("s3://lab/{}", key_ending(minio, "/result.json").trim_end_matches("/run_artifacts/result.json"))
}

#[test]
fn a_run_ends_in_the_bucket_where_a_colleague_can_read_it_and_go_on() {
    let minio = Minio::start();
    let code =
        "cd agent_outputs; echo 3.61 > 'log P#1 é%20.csv'; ln -s log* latest; head -c 20000000 /dev/urandom > big";
    let mine = project(&minio).script(json!([{"bash": code}, {"say": "Warfarin has 3.61"}]));
    assert_contains(&mine.run(&["run", "Find logP"]).exits(0).stderr, "s3://lab/my%20runs/run_");
    assert_eq!(minio.get(&key_ending(&minio, "agent_outputs/log P#1 é%20.csv")), b"3.61\n");
    assert_eq!(minio.get(&key_ending(&minio, "latest.faraday-link")), "log P#1 é%20.csv".as_bytes());
    assert!(minio.keys().iter().all(|key| key.starts_with("my runs/run_")));
    assert!(!mine.path(".faraday_runtime").exists());

    let model = FakeModel::answering(|_| Turn::say("Yes"));
    let (theirs, address) = (project(&minio).model(&model), run_address(&minio));
    assert_contains(&theirs.run(&["runs"]).exits(0).stdout, "Find logP");
    assert_contains(&theirs.run(&["show", &address]).exits(0).stdout, "Warfarin has 3.61");
    let copy = block_on(fetch(&address.parse().unwrap(), &theirs.settings().env)).unwrap();
    assert!(fs::read(copy.join("agent_outputs/big")).unwrap() == minio.get(&key_ending(&minio, "/big")));
    for context in [format!("{address}/run_artifacts/trajectory.json"), address] {
        theirs.run(&["run", "--previous-context", &context, "Are you sure?"]).exits(0);
        assert_contains(&model.last_request().text, "Warfarin has 3.61");
    }
    assert_contains(&theirs.run(&["show", "s3://lab/my"]).exits(2).stderr, "nothing at s3://lab/my");
}

#[test]
fn a_batch_ends_in_the_bucket() {
    let minio = Minio::start();
    let project = project(&minio).script(json!([{"bash": "date > agent_outputs/date"}, {"say": "Done"}]));
    project.run(&["run", "--batch-query", "One thing", "--batch-query", "Another thing"]).exits(0);
    let summary: Value = serde_json::from_slice(&minio.get(&key_ending(&minio, "batch_summary.json"))).unwrap();
    assert_eq!(summary["runs"].as_array().unwrap().len(), 2);
    for file in ["results.csv", "run_001/agent_outputs/date", "run_002/run_artifacts/trajectory.json"] {
        assert!(!minio.get(&key_ending(&minio, file)).is_empty());
    }
    assert!(!project.path(".faraday_runtime").exists());
}

#[test]
fn a_store_that_cannot_be_written_stops_the_run_before_the_model_is_paid() {
    let (minio, model) = (Minio::start(), FakeModel::playing([]));
    let misnamed = project(&minio).config(json!({"outputs": {"root": "s3://absent"}}));
    let locked_out = project(&minio).env("AWS_SECRET_ACCESS_KEY", "not-the-password");
    for (project, remedy) in [(misnamed, "create the bucket"), (locked_out, "check that the credentials")] {
        let run = project.model(&model).run(&["run", "Say hello"]).exits(1);
        assert_contains(&run.stderr, remedy);
        assert!(!run.stderr.contains(PASSWORD));
    }
    assert!(model.requests().is_empty());
}

#[test]
fn when_the_store_goes_away_the_files_stay_and_resume_uploads_them() {
    let mut minio = Minio::start();
    let model = FakeModel::playing([Turn::bash("echo 42 > agent_outputs/answer"), Turn::say("It is 42").held()]);
    let project = project(&minio).model(&model);
    let running = project.spawn(&["run", "Find the answer"]);
    model.wait_for_requests(2);
    minio.stop();
    model.release();
    let run = running.finish().exits(1);
    assert_contains(&run.stdout, "It is 42");
    let folder = run.stderr.split("`faraday resume ").nth(1).unwrap().split('`').next().unwrap().trim_matches('\'');
    assert_eq!(read(project.path(folder).join("agent_outputs/answer")), "42\n");

    minio.restart();
    let project = project.minio(&minio);
    project.run(&["resume", folder]).exits(0);
    assert_eq!(minio.get(&key_ending(&minio, "agent_outputs/answer")), b"42\n");
    assert_eq!(model.requests().len(), 2);
    assert!(!project.path(folder).exists());
}

#[test]
fn uploads_and_downloads_carry_only_what_changed() {
    let minio = Minio::start();
    let (project, root) = (project(&minio), "s3://lab/runs".parse().unwrap());
    let env = project.settings().env;
    let write = |name: &str, content: &[u8]| {
        project.write(Path::new(".faraday_runtime/uploads/s3/lab/runs/r").join(name), content)
    };
    let upload = || {
        block_on(async {
            let store = Store::connect(&root, &env).await.unwrap();
            store.upload(&store.staging().join("r")).await.unwrap();
        })
    };
    let reader = self::project(&minio);
    let download =
        || block_on(fetch(&"s3://lab/runs/r".parse().unwrap(), &reader.settings().env)).unwrap().join("agent_outputs");
    let big = || minio.objects().into_iter().find(|object| object.location.filename() == Some("big")).unwrap();

    write("run_artifacts/metadata.json", b"{}");
    write("agent_outputs/big", &vec![7; 9 << 20]);
    write("agent_outputs/line\nbreak", b"odd");
    write("agent_outputs/table", b"old");
    let draft = write("agent_outputs/draft", b"x");
    upload();
    let first = big();
    assert_eq!([read(download().join("table")), read(download().join("line%0Abreak"))], ["old", "odd"]);

    write("agent_outputs/table", b"new");
    fs::remove_file(draft).unwrap();
    upload();
    assert_eq!(big(), first);
    assert_eq!(read(download().join("table")), "new");
    assert!(!download().join("draft").exists());

    write("agent_outputs/big", &vec![8; 9 << 20]);
    upload();
    assert_eq!(fs::read(download().join("big")).unwrap()[0], 8);
}

#[test]
fn an_interrupted_run_is_resumed_from_its_address_and_uploaded_again() {
    let minio = Minio::start();
    let turns = [Turn::bash("echo 42 > agent_outputs/answer"), Turn::say("Well").held(), Turn::say("It is 42")];
    let model = FakeModel::playing(turns);
    let project = project(&minio).model(&model);
    let running = project.spawn(&["run", "Find the answer"]);
    model.wait_for_requests(2);
    running.signal(rustix::process::Signal::INT);
    running.finish().exits(130);

    fs::remove_dir_all(project.path(".faraday_runtime/uploads")).unwrap();
    assert_contains(&project.run(&["resume", "s3://lab"]).exits(2).stderr, "neither a run nor a batch");
    project.run(&["resume", &run_address(&minio)]).exits(0);
    let result: Value = serde_json::from_slice(&minio.get(&key_ending(&minio, "/result.json"))).unwrap();
    assert_eq!(result["solution"], "It is 42");
    assert_eq!(minio.get(&key_ending(&minio, "agent_outputs/answer")), b"42\n");
}
