//! What a run holds of its sandbox.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::channel::garbled;
use super::frame::LARGEST_PAYLOAD;
use super::keeper::Keeper;
use super::output::Outcome;
use super::saving::{keep_saving, save, sync};
use super::tracker::{Look, Scope, Synced};
use super::transfer::{read_file, upload};
use super::{Instance, Launch, Launcher};
use crate::config::Settings;
use crate::error::{Context, Error, Result};
use crate::event::Reporter;
use crate::network::Gateway;
use crate::util::name_some;
use crate::workspace::{Entry, Kind, Mirror, OUTPUTS, Workspace};

/// How far a guest may overrun a call's timeout before it is given up.
const OVERRUN: Duration = Duration::from_secs(120);
const LARGEST_CODE: usize = LARGEST_PAYLOAD / 2;

pub struct SandboxSpec {
    pub launcher: Arc<dyn Launcher>,
    pub settings: Arc<Settings>,
    pub workspace: Arc<Workspace>,
    pub mirror: Mirror,
    pub gateway: Arc<Gateway>,
    pub reporter: Reporter,
    /// The query's id. A launcher may reattach by it.
    pub name: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    Python,
    Bash,
}

#[derive(Debug, Clone)]
pub struct Call {
    pub id: String,
    pub language: Language,
    pub code: String,
}

#[derive(Debug, Clone)]
pub struct Execution {
    /// Cut to its head and tail, and followed by notes in brackets.
    pub output: String,
    pub failed: bool,
    /// The new or changed outputs, relative to the run folder.
    pub added_files: Vec<String>,
}

type Keeping = JoinHandle<Option<Box<dyn Instance>>>;

/// A place to run code, with the run's files in it. Dropping it lets the guest end by itself; `close` removes it now.
pub struct Sandbox {
    keeper: Arc<Keeper>,
    keeping: Mutex<Option<Keeping>>,
    /// Whether code has run since the whole workspace was last saved.
    is_unsaved: watch::Sender<bool>,
    _canceller: DropGuard,
}

impl Sandbox {
    /// Returns at once. The sandbox starts in the background, and gets what the mirror holds.
    pub fn start(spec: SandboxSpec) -> Self {
        let SandboxSpec { launcher, settings, workspace, mirror, gateway, reporter, name } = spec;
        let cancelled = CancellationToken::new();
        let launch = Launch { name, settings, workspace, reporter, cancelled: cancelled.clone() };
        let keeper = Arc::new(Keeper::new(launcher, launch, gateway, mirror));
        let is_unsaved = watch::Sender::new(false);
        tokio::spawn(cancelled.clone().run_until_cancelled_owned(keep_saving(keeper.clone(), is_unsaved.clone())));
        let keeping = Some(tokio::spawn(keeper.clone().run())).into();
        Self { keeper, keeping, is_unsaved, _canceller: cancelled.drop_guard() }
    }

    pub async fn ready(&self) -> Result<()> {
        self.keeper.session().await.map(drop)
    }

    /// Whether this is the sandbox that an earlier process left, with its variables.
    pub async fn is_reattached(&self) -> Result<bool> {
        Ok(self.keeper.session().await?.guest.is_reattached)
    }

    /// Runs code and mirrors the outputs. Dropping the future interrupts the code. It is an error only if no sandbox
    /// can be had.
    pub async fn execute(&self, call: Call) -> Result<Execution> {
        let kind = if call.language == Language::Python { "python" } else { "bash" };
        let mut outcome = self.run(&call.id, kind, &call.code, &[]).await?;
        self.is_unsaved.send_replace(true);
        let synced = sync(&self.keeper, Scope::Outputs, Look::Quick).await;
        let Synced { files, problems } = synced.unwrap_or_else(|error| Synced {
            problems: vec![format!("{OUTPUTS} could not be saved: {error}")],
            ..Synced::default()
        });
        outcome.notes.extend((!problems.is_empty()).then(|| name_some(&problems, 5)));
        outcome.notes.extend(self.keeper.take_losses());
        Ok(Execution { failed: outcome.exit_code != 0, output: outcome.into_output(), added_files: files })
    }

    /// Runs a call at most once, whatever becomes of the connection.
    async fn run(&self, id: &str, kind: &str, code: &str, variables: &[String]) -> Result<Outcome> {
        if code.len() > LARGEST_CODE {
            return Ok(Outcome::failure(format!("Nothing ran: code may have {LARGEST_CODE} bytes at most.")));
        }
        let mut session = self.keeper.session().await?;
        let digest = blake3::hash([id, kind, code].join("\0").as_bytes()).to_hex();
        let number = session.guest.number_call(digest.as_bytes()).to_string();
        let limit = self.keeper.launch.settings.config.execution.limits.timeout;
        let (seconds, label) = (limit.0.as_secs_f64().to_string(), limit.to_string());
        let request = ["execute", &number, &digest, kind, code, &seconds, &label];
        let deadline = tokio::time::Instant::now() + limit.0 + OVERRUN;
        loop {
            let mut stream = session.channel.request(request.into_iter().chain(variables.iter().map(String::as_str)));
            let reply = tokio::time::timeout_at(deadline, stream.receiver.wait()).await;
            match reply.map(|reply| reply?.and_then(Outcome::parse).ok_or_else(garbled)) {
                Ok(Ok(outcome)) => return Ok(outcome),
                Ok(Err(_)) if session.has_ended() => {}
                Ok(Err(error)) => session.condemn(error),
                Err(_) => session.condemn(Error::transient("it did not stop at the timeout")),
            }
            let next = self.keeper.session().await?;
            if !Arc::ptr_eq(&next.guest, &session.guest) {
                return Ok(Outcome::failure("This call was cut off, and has not been run again.".into()));
            }
            session = next;
        }
    }

    /// A file as code sees it. A relative path starts at the workspace.
    pub async fn read_file(&self, path: impl AsRef<Path>, limit: u64) -> Result<Vec<u8>> {
        let path = path.as_ref();
        let read = self.keeper.persist(|session| async move { read_file(&session.channel, path, limit).await });
        read.await.with_context(|| format!("cannot read {}", path.display()))
    }

    /// Puts the user's files or folders into a living sandbox, and returns their paths there.
    pub async fn add_files(&self, files: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let snapshot = self.keeper.launch.workspace.snapshot();
        let mut places = Vec::new();
        for file in files {
            let inside = file.strip_prefix(&snapshot.origin().source).ok().filter(|path| path.file_name().is_some());
            let name = inside.or(file.file_name().map(Path::new));
            let name = name.ok_or_else(|| Error::usage(format!("cannot add {}: name a file", file.display())))?;
            let added = self.keeper.persist(|session| async move {
                let place = match (snapshot.is_bound(), inside) {
                    (true, Some(_)) => return Ok(name.into()),
                    // The workspace is the user's own folder, and no place for a copy.
                    (true, None) => session.guest.scratch.join("added").join(name),
                    (false, _) => name.into(),
                };
                let (file, target) = (file.clone(), place.clone());
                upload(&session.channel, Path::new(""), move |upload| upload.tree(&file, &target, false)).await?;
                Ok(place)
            });
            places.push(added.await?);
        }
        self.is_unsaved.send_replace(true);
        Ok(places)
    }

    /// Mirrors everything now. What cannot be saved is reported as a warning.
    pub async fn save(&self) -> Result<()> {
        self.is_unsaved.send_replace(false);
        tokio::try_join!(save(&self.keeper, Scope::Outputs), save(&self.keeper, Scope::Rest)).map(drop)
    }

    /// For a chat's next turn, whose mirror has inherited from this one's.
    pub fn switch_mirror(&self, mirror: Mirror) {
        self.keeper.switch_mirror(mirror);
    }

    /// Ends all of the model's processes, and only then sends in the verifier. Returns its exit code and output.
    pub async fn verify(&self, command: &str, answer: &str, files: Option<&Path>) -> Result<(i32, String)> {
        self.is_unsaved.send_replace(false);
        let guest = self.keeper.session().await?.guest.clone();
        if self.run("", "quiet", "", &[]).await?.exit_code != 0 {
            return Err(Error::transient("the verifier was not run, since the model's processes could not be ended"));
        }
        let folder = guest.scratch.join(format!("verify-{}", uuid::Uuid::new_v4().simple()));
        let sent = self.keeper.persist(|session| {
            let (folder, answer, files) = (&folder, answer.to_owned(), files.map(Path::to_owned));
            async move {
                let sent = upload(&session.channel, folder, move |upload| {
                    let kind = Kind::File { size: answer.len() as u64 };
                    upload.file(&Entry { path: "answer".into(), kind, mode: 0o644, mtime: 0 }, answer.as_bytes())?;
                    upload.entry(&Entry::folder("files"), Path::new(""))?;
                    files.iter().try_for_each(|files| upload.tree(files, Path::new("files"), true))
                });
                sent.await
            }
        });
        sent.await.context("cannot send the verifier")?;
        let variables = [("FARADAY_ANSWER", "answer"), ("FARADAY_VERIFY", "files")]
            .map(|(variable, name)| format!("{variable}={}", folder.join(name).display()));
        let outcome = self.run("", "verify", command, &variables).await?;
        if !Arc::ptr_eq(&self.keeper.session().await?.guest, &guest) {
            return Err(Error::transient("the sandbox was lost while the verifier ran"));
        }
        Ok((outcome.exit_code, outcome.into_verdict()))
    }

    /// Lets go without interrupting the call in flight, so that another process can reattach to a pod.
    pub async fn detach(&self) {
        self.stop().await;
    }

    /// Returns when the sandbox is gone. It does not save.
    pub async fn close(&self) {
        if let Some(instance) = self.stop().await {
            instance.remove().await;
        }
        let snapshot = self.keeper.launch.workspace.snapshot();
        if snapshot.is_bound() {
            // Only if it is empty.
            let _ = std::fs::remove_dir(snapshot.root().join(OUTPUTS));
        }
    }

    async fn stop(&self) -> Option<Box<dyn Instance>> {
        self.keeper.launch.cancelled.cancel();
        let mut keeping = self.keeping.lock().await;
        let instance = keeping.as_mut()?.await.ok().flatten();
        *keeping = None;
        instance
    }
}
