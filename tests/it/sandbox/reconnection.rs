//! A guest that outlives its connection, as in a pod. Here it is a local process, so that faults are easy to place.
#![cfg(target_os = "linux")]

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use faraday::error::{Error, Result};
use faraday::sandbox::{Image, Instance, Language, Launch, Launcher, Placement, Streams, guest};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use super::live::Live;
use crate::support::{Project, assert_contains, read, wait_until};

#[derive(Clone)]
struct Pod {
    folder: PathBuf,
    address: String,
    grace: Duration,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    guest: Option<Child>,
    relay: Option<Child>,
    /// How many bytes each of the next connections gives before it is cut.
    cuts: Vec<u64>,
}

fn command(words: &[String]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).kill_on_drop(true);
    command
}

impl Pod {
    fn new(project: &Project, grace: u64) -> Self {
        let (folder, address) = (project.outside("pod"), faraday::util::new_id("test"));
        Self { folder, address, grace: Duration::from_secs(grace), state: Arc::default() }
    }

    async fn start(&self, project: &Project) -> Live {
        Live::start_with(project, Arc::new(self.clone())).await
    }

    fn cut(&self) {
        self.state.lock().unwrap().relay = None;
    }

    fn is_alive(&self) -> bool {
        self.state.lock().unwrap().guest.as_mut().is_some_and(|guest| guest.try_wait().unwrap().is_none())
    }

    fn let_go(&self) {
        std::fs::write(self.folder.join("workspace/go"), "").unwrap();
    }
}

#[async_trait]
impl Launcher for Pod {
    fn image(&self) -> Option<Image> {
        None
    }

    fn describe(&self) -> String {
        String::new()
    }

    async fn launch(&self, launch: &Launch) -> Result<Box<dyn Instance>> {
        if !self.is_alive() {
            let _ = std::fs::remove_dir_all(&self.folder);
            let mut guest = command(&guest::listener(&self.address, Duration::from_secs(120), self.grace));
            guest.envs(guest::startup_env(&launch.settings)?).env("TMPDIR", &self.folder);
            self.state.lock().unwrap().guest = Some(guest.spawn().unwrap());
        }
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Instance for Pod {
    fn placement(&self) -> Placement {
        let root = self.folder.join("workspace");
        Placement { root, is_remote: true, outlives_connection: true, ..Placement::default() }
    }

    async fn connect(&self) -> Result<Streams> {
        if !self.is_alive() {
            return Err(Error::transient("no such pod"));
        }
        let mut relay = command(&guest::relay(&self.address, ""));
        let mut relay = relay.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut state = self.state.lock().unwrap();
        let from_guest = Box::pin(relay.stdout.take().unwrap().take(state.cuts.pop().unwrap_or(u64::MAX)));
        let to_guest = Box::pin(relay.stdin.take().unwrap());
        state.relay = Some(relay);
        Ok(Streams { from_guest, to_guest })
    }

    async fn post_mortem(&self) -> Option<Error> {
        (!self.is_alive()).then(|| Error::transient("the pod was evicted"))
    }

    async fn remove(&self) {
        let guest = self.state.lock().unwrap().guest.take();
        if let Some(mut guest) = guest {
            let _ = guest.kill().await;
        }
    }
}

const COUNT_AND_WAIT: &str = "import os, time
runs = globals().get('runs', 0) + 1
open('started', 'w').close()
while not os.path.exists('go'): time.sleep(0.01)
runs";

#[tokio::test(flavor = "multi_thread")]
async fn a_call_survives_its_connection_and_runs_once() {
    let project = Project::new();
    let pod = Pod::new(&project, 120);
    let live = pod.start(&project).await;
    let (output, ()) = tokio::join!(live.python(COUNT_AND_WAIT), async {
        live.wait_for_file("started").await;
        pod.cut();
        live.wait_for_file("started").await;
        pod.cut();
        pod.let_go();
    });
    assert_eq!(output, "1\n");
    assert_eq!(live.python(COUNT_AND_WAIT).await, "2\n", "the same id and code make a new call");
    live.sandbox.close().await;
    assert!(!pod.is_alive());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transfer_that_is_cut_is_done_again() {
    let project = Project::new();
    project.write("input", "data".repeat(100_000));
    let pod = Pod::new(&project, 120);
    // During the greeting, while the workspace is sent, and twice within the output.
    pod.state.lock().unwrap().cuts = vec![2_000_000, 1_000_000, 130, 20];
    let live = pod.start(&project).await;
    let made =
        live.call("call", Language::Bash, "head -c 3000000 /dev/urandom | cat input - > agent_outputs/out").await;

    assert_eq!((made.output, made.added_files), (String::new(), vec!["agent_outputs/out".into()]));
    let [theirs, ours] = [pod.folder.join("workspace"), live.run_dir.clone()].map(|at| at.join("agent_outputs/out"));
    assert!(std::fs::read(theirs).unwrap() == std::fs::read(&ours).unwrap());
    assert_eq!(ours.metadata().unwrap().len(), 3_400_000);
    assert!(pod.state.lock().unwrap().cuts.is_empty());
    live.sandbox.close().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn another_process_fetches_the_call_in_flight() {
    let project = Project::new();
    let pod = Pod::new(&project, 120);
    let first = pod.start(&project).await;
    assert!(!first.sandbox.is_reattached().await.unwrap());
    tokio::select! {
        biased;
        () = async { first.wait_for_file("started").await; first.sandbox.detach().await } => {}
        () = async { let _ = first.try_call("seven", Language::Python, COUNT_AND_WAIT).await; std::future::pending().await } => {}
    }
    drop(first);

    let second = pod.start(&project).await;
    assert!(second.sandbox.is_reattached().await.unwrap());
    pod.let_go();
    assert_eq!(second.call("seven", Language::Python, COUNT_AND_WAIT).await.output, "1\n");
    assert_eq!(second.saved_changes().await.len(), 2);
    second.sandbox.close().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_sandbox_is_replaced_with_its_files_and_the_model_is_told() {
    let project = Project::new();
    project.write("kept", "kept\n");
    project.write("deleted", "");
    let pod = Pod::new(&project, 120);
    let live = pod.start(&project).await;
    live.bash("echo output > agent_outputs/table; echo edit >> kept; rm deleted").await;
    live.sandbox.save().await.unwrap();

    let cut = live.call("call", Language::Bash, "echo again >> agent_outputs/table; kill -9 $PPID").await;
    assert!(cut.failed && cut.added_files.is_empty(), "{cut:?}");
    assert_contains(&cut.output, "has not been run again");
    assert_contains(&cut.output, "The sandbox was lost (the pod was evicted)");
    assert_eq!(live.bash("ls; cat kept agent_outputs/table").await, "agent_outputs\nkept\nkept\nedit\noutput\n");
    assert_eq!(live.saved_changes().await.len(), 2);
    assert_eq!(read(live.run_dir.join("agent_outputs/table")), "output\n");
    live.sandbox.close().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_guest_ends_when_nobody_talks_to_it() {
    let mut never_contacted = command(&guest::listener(&faraday::util::new_id("test"), Duration::ZERO, Duration::ZERO));
    assert!(never_contacted.status().await.unwrap().success());

    let project = Project::new();
    let pod = Pod::new(&project, 5);
    let live = pod.start(&project).await;
    live.sandbox.ready().await.unwrap();
    drop(live);
    wait_until("the guest ends", || !pod.is_alive());
}
