//! What a container is given, and that it goes away.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::proxy::{Proxy, Rules};
use super::{docker, with_many_files};
use crate::sandbox::docker_project;
use crate::sandbox::live::Live;
use crate::sandbox::play::{bash, limited, play, python, replies, scripted};
use crate::support::{Project, Running, assert_contains, read, read_json, wait_until};

/// A run that is in the middle of a call, with what Docker says of its container.
struct Busy {
    running: Running,
    proxy: Proxy,
    facts: Value,
    project: Project,
}

impl Busy {
    fn start(project: Project) -> Self {
        let calls =
            [bash("touch agent_outputs/started"), bash("until [ -e /tmp/go ]; do sleep 0.05; done"), bash("ls")];
        let (project, proxy) = Proxy::start(scripted(project, &calls), Rules::default());
        let mut running = project.spawn(&["--json", "a question"]);
        running.wait_for("/tmp/go");
        let facts: Value = docker(&["container", "inspect", &proxy.containers()[0]]).unwrap().parse().unwrap();
        Self { running, proxy, facts: facts[0].clone(), project }
    }

    fn name(&self) -> &str {
        self.facts["Id"].as_str().unwrap()
    }

    fn volume(&self) -> Option<String> {
        docker(&["volume", "inspect", self.facts["Mounts"][0]["Name"].as_str().unwrap()])
    }
}

#[test]
fn a_container_is_limited_labelled_and_unlogged() {
    let project = limited(with_many_files(docker_project()), json!({"memory": "300Mi", "cpus": 0.5, "pids": 99}));
    let busy = Busy::start(project.config(json!({"execution": {"env": {"TOKEN": "not-for-the-engine"}}})));
    let host = &busy.facts["HostConfig"];
    let limits = [&host["Memory"], &host["MemorySwap"], &host["NanoCpus"], &host["PidsLimit"]];
    assert_eq!(limits, [300 << 20, 300 << 20, 500_000_000, 99]);
    assert_eq!([&host["NetworkMode"], &host["LogConfig"]["Type"]], ["none", "none"]);
    assert_eq!(busy.facts["Config"]["Labels"]["app.kubernetes.io/managed-by"], "faraday");
    assert!(!busy.facts.to_string().contains("not-for-the-engine"));
    assert_contains(&busy.volume().unwrap(), r#""app.kubernetes.io/managed-by": "faraday""#);
    busy.running.signal(Signal::INT);
    busy.running.finish().exits(130);
}

#[test]
fn a_signal_in_a_call_leaves_nothing() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let mut busy = Busy::start(with_many_files(docker_project()));
        busy.running.signal(signal);
        busy.running.child.wait().unwrap();
        if signal == Signal::KILL {
            wait_until("the sandbox goes by itself", || busy.proxy.containers().is_empty() && busy.volume().is_none());
        } else {
            assert!(busy.proxy.containers().is_empty() && busy.volume().is_none());
            assert_eq!(read_json(busy.project.last_run().join("run_artifacts/result.json"))["status"], "interrupted");
        }
        busy.project.run(&["clean"]).exits(0);
        assert!(!busy.project.path(".faraday_runtime").exists());
    }
}

#[test]
fn a_signal_during_start_up_leaves_nothing() {
    let moments = ["/containers/create", "/attach", "/start"].map(|request| (request, Signal::INT));
    for (request, signal) in moments.into_iter().chain([("/attach", Signal::KILL)]) {
        let rules = Rules { hold: Some(request), ..Rules::default() };
        let (project, proxy) = Proxy::start(scripted(docker_project(), &[bash("sleep 600")]), rules);
        let running = project.spawn(&["a question"]);
        wait_until("the request is held", || proxy.count(request) > 0);
        running.signal(signal);
        proxy.release();
        let finished = running.finish();
        if signal == Signal::KILL {
            wait_until("the container that never started is removed", || proxy.containers().is_empty());
        } else {
            finished.exits(130);
            assert_eq!(proxy.containers(), [""; 0], "at {request}");
        }
    }
}

#[test]
fn neither_another_run_nor_clean_removes_a_living_sandbox() {
    let busy = Busy::start(docker_project());
    let (_, other) = play(docker_project(), [bash("true")]);
    other.project.run(&["clean"]).exits(0);
    docker(&["exec", busy.name(), "touch", "/tmp/go"]).unwrap();
    let [_, waited, _] = replies(&busy.running.finish().exits(0));
    waited.is("(no output)");
}

#[test]
fn a_killed_container_is_replaced_over_the_same_files() {
    let busy = Busy::start(with_many_files(docker_project()));
    docker(&["exec", busy.name(), "mv", "/workspace/data", "/workspace/renamed"]).unwrap();
    docker(&["exec", busy.name(), "bash", "-c", "until pgrep -f 'call-[2]'; do sleep 0.01; done"]).unwrap();
    docker(&["kill", busy.name()]).unwrap();
    let [_, cut, listed] = replies(&busy.running.finish().exits(0));
    cut.fails_with("The sandbox was lost (its container stopped)");
    listed.is("agent_outputs\nrenamed");
    assert_eq!(busy.proxy.containers(), [""; 0]);
}

#[test]
fn an_overlay_is_private_and_leaves_nothing() {
    let edits = "grep -c ' /workspace overlay' /proc/mounts; echo after > data/1; rm data/2; mv other renamed";
    let project = with_many_files(docker_project());
    project.write("other/file", "moved");
    let ([edited], played) = play(project, [bash(edits)]);
    edited.is("1");
    assert_eq!(played.changes(), ["modified data/1", "removed data/2", "removed other/file", "added renamed/file"]);
    assert_eq!(read(played.project.path("data/1")), "before");
    assert!(!played.project.path(".faraday_runtime").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn every_change_in_an_overlay_is_found() {
    let project = with_many_files(docker_project());
    for name in ["deep/emptied/old", "deep/left/same", "deep/right/same", "deep/quiet/file", "deep/__pycache__/a.pyc"] {
        project.write(name, name.replace("right", "rite"));
    }
    let live = Live::start(&project).await;
    live.bash("touch deep/quiet/passing deep/__pycache__/b.pyc").await;
    assert_eq!(live.saved_changes().await.len(), 1);

    live.bash("cd deep; rm -r quiet/passing emptied left; mv right left; mkdir emptied; touch emptied/new").await;
    let changes: Vec<_> = live.saved_changes().await.iter().map(ToString::to_string).collect();
    let expected =
        ["added deep/emptied/new", "removed deep/emptied/old", "modified deep/left/same", "removed deep/right/same"];
    assert_eq!(changes, expected);
    live.sandbox.close().await;
}

#[test]
fn bind_mode_hides_keys_and_protects_the_config() {
    let project = docker_project().config(json!({"runtime": {"workspace": {"init_mode": "bind"}}}));
    project.write(".env", "TOKEN=hidden-from-code");
    project.write(".ssh/id", "hidden-from-code");
    project.write("data.csv", "1");
    let ([shown, config, _], played) = play(
        project,
        [bash("cat .env; ls .ssh run_outputs"), bash("echo >> faraday.yaml"), bash("mkdir a; touch a/b")],
    );
    shown.is(".ssh:\n\nrun_outputs:");
    config.fails_with("Read-only");
    assert_eq!(played.changes(), ["added a/b"]);
    assert_eq!(played.project.path("a/b").metadata().unwrap().uid(), rustix::process::geteuid().as_raw());
    assert!(!played.project.path("agent_outputs").exists());
}

#[test]
fn mounts_are_read_only_and_no_changes() {
    let project = docker_project();
    let data = project.outside("reference");
    std::fs::create_dir(&data).unwrap();
    std::fs::write(data.join("genome"), "ACGT").unwrap();
    let mounts = json!([{"source": data, "target": "/data"}, {"source": data.join("genome"), "target": "./genome"}]);
    let project = project.config(json!({"execution": {"mounts": mounts, "workspace": {"mount_path": "/srv/work"}}}));
    let ([shown, written], played) = play(project, [bash("pwd; cat /data/genome genome"), bash("touch /data/new")]);
    shown.is("/srv/work\nACGTACGT");
    written.fails_with("Read-only");
    assert_eq!(played.changes(), [""; 0]);
}

#[test]
fn only_direct_gives_a_network_of_its_own() {
    let look = || [bash("ls /sys/class/net | grep -c eth; echo ${https_proxy:+proxied}")];
    play(docker_project(), look()).0[0].is("0\nproxied");
    play(docker_project().config(json!({"execution": {"network": "direct"}})), look()).0[0].is("1");
}

#[test]
fn a_fork_bomb_is_survived() {
    let fill = "import os, time\ntry:\n    while os.fork(): pass\n    time.sleep(600)\nexcept OSError: print('full')";
    let bomb = "import os\nwhile True:\n    try: os.fork()\n    except OSError: pass";
    let ([filled, shell, bombed, after, kept], _) = play(
        limited(docker_project(), json!({"pids": 40, "timeout": 4, "cpus": 0.5})),
        [
            python(fill),
            bash("echo $(echo works)"),
            bash(&format!("python3 -c '{bomb}'")),
            bash("pgrep -c python"),
            python("1 + 1"),
        ],
    );
    filled.is("full");
    shell.has("works").has("limit on processes").has("variables and imports are lost");
    bombed.fails_with("timeout");
    after.is("1");
    kept.is("2");
}

#[test]
fn gpus_are_asked_for() {
    let project = scripted(limited(docker_project(), json!({"gpus": 2})), &[bash("true")]);
    let (project, proxy) = Proxy::start(project, Rules::default());
    project.run(&["a question"]);
    assert!(proxy.count(r#""DeviceRequests":[{"Count":2,"Capabilities":[["gpu"]]}]"#) > 0);
    assert_eq!(proxy.containers(), [""; 0]);
}
