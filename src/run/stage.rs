//! Where a turn's code runs: the workspace, the sandbox, and the files that earlier turns left.

use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;

use super::{Session, added};
use crate::conversation::Message;
use crate::error::Result;
use crate::record::store::fetch;
use crate::record::{Metadata, RunFolder};
use crate::sandbox::{Sandbox, SandboxSpec};
use crate::tools::code_of;
use crate::util::{blocking, name_some};
use crate::workspace::{Mirror, Snapshot, Workspace};

/// Replay starts a new sandbox at a note that says this.
pub(super) const FRESH_SANDBOX: &str =
    "This is a new sandbox: Python variables, imports and running processes are gone.";

/// The first turn sets it up.
pub(super) struct Stage {
    pub workspace: Arc<Workspace>,
    /// Of the latest turn.
    pub mirror: Mirror,
    pub sandbox: Option<Sandbox>,
}

impl Stage {
    /// Returns where the workspace copy is, if it is kept. The snapshot goes with the last of its holders.
    pub async fn close(self) -> Result<Option<PathBuf>> {
        if let Some(sandbox) = self.sandbox {
            sandbox.close().await;
        }
        self.workspace.close(&self.mirror).await
    }

    /// A sandbox that has failed stays so, and without one, files can only come with a snapshot.
    fn can_serve(&self, added_files: &[PathBuf]) -> bool {
        match &self.sandbox {
            Some(sandbox) => !matches!(sandbox.ready().now_or_never(), Some(Err(_))),
            None => added_files.is_empty(),
        }
    }
}

impl Session {
    /// Gives up a stage that is of no use to the next turn, which then starts as it would in a new process.
    pub(super) async fn clear_useless_stage(&mut self, added_files: &[PathBuf]) {
        let Some(stage) = self.stage.take_if(|stage| !stage.can_serve(added_files)) else { return };
        if self.chat.snapshot.is_none() {
            stage.workspace.snapshot().keep(false);
        }
        let closed = stage.close().await;
        self.warn_of(closed.map(drop));
    }

    /// The folder of the chat's last turn, if it can still be had.
    pub(super) async fn previous_folder(&self) -> Option<RunFolder> {
        let fetched = fetch(self.chat.earlier.run.as_ref()?, &self.engine.settings.env).await;
        let folder = fetched.ok().map(RunFolder::at).filter(|folder| folder.path().is_dir());
        if folder.is_none() {
            self.reporter.warning("The previous turn's run folder is gone, so its files are not brought back.");
        }
        folder
    }

    pub(super) async fn snapshot_with(&self, files: &[PathBuf], previous: Option<&RunFolder>) -> Result<Arc<Snapshot>> {
        if let Some(stage) = &self.stage {
            return Ok(stage.workspace.snapshot().clone());
        }
        if let Some(shared) = &self.chat.snapshot {
            return Ok(shared.clone());
        }
        // A stranger's run cannot name files of this machine.
        let settings = &self.engine.settings;
        let previous = previous.filter(|folder| folder.is_own(&settings.env)).and_then(|folder| folder.metadata().ok());
        let earlier = previous.map(|metadata| metadata.workspace.added_files).unwrap_or_default();
        let snapshot = Snapshot::take(settings, &added::with_earlier(&earlier, files)).await?;
        snapshot.notices().iter().for_each(|notice| self.reporter.warning(notice));
        Ok(snapshot)
    }

    /// Gives the run a sandbox with its files. Returns what the model should know about them.
    pub(super) async fn furnish(
        &mut self,
        folder: &RunFolder,
        snapshot: &Arc<Snapshot>,
        previous: Option<RunFolder>,
        metadata: &Metadata,
    ) -> Result<Vec<String>> {
        let has_previous = previous.is_some();
        let (path, base) = (folder.path().to_owned(), snapshot.clone());
        let (mirror, left_out) = blocking(move || {
            let mirror = Mirror::open(&path, base)?;
            let left_out = previous.map(|previous| mirror.inherit(previous.path())).transpose()?;
            Ok((mirror, left_out.unwrap_or_default()))
        })
        .await?;

        if let Some(stage) = &mut self.stage {
            stage.mirror = mirror.clone();
            let Some(sandbox) = &stage.sandbox else { return Ok(Vec::new()) };
            sandbox.switch_mirror(mirror);
            return Ok(Vec::from_iter(note_of_added(&sandbox.add_files(&metadata.added_files).await?)));
        }
        let added: Vec<_> =
            metadata.added_files.iter().filter_map(|file| file.file_name().map(PathBuf::from)).collect();
        let notes =
            [note_of_added(&added), self.note_of_return(&mirror, has_previous), self.note_of_left_out(&left_out)];
        let workspace = Workspace::new(snapshot.clone());
        let sandbox = self.engine.launcher.clone().map(|launcher| {
            Sandbox::start(SandboxSpec {
                launcher,
                settings: self.engine.settings.clone(),
                workspace: workspace.clone(),
                mirror: mirror.clone(),
                gateway: self.gateway.clone(),
                reporter: self.reporter.clone(),
                name: metadata.query_id.clone(),
            })
        });
        self.stage = Some(Stage { workspace, mirror, sandbox });
        Ok(notes.into_iter().flatten().collect())
    }

    /// What is left of the earlier turns in a new sandbox, if they did anything in one.
    fn note_of_return(&self, mirror: &Mirror, has_previous: bool) -> Option<String> {
        let runs_code = |message: &Message| matches!(message, Message::Assistant(reply) if reply.calls.iter().any(|call| code_of(call).is_some()));
        let has_files = has_previous && !(mirror.outputs().is_empty() && mirror.changes().is_empty());
        let files = match has_previous {
            true => "agent_outputs and your edits to the workspace are back from the earlier turns.",
            false => "The files of the earlier turns are not here.",
        };
        (has_files || self.chat.earlier.messages.iter().any(runs_code)).then(|| format!("{FRESH_SANDBOX} {files}"))
    }

    fn note_of_left_out(&self, files: &[PathBuf]) -> Option<String> {
        let names = name_files(files)?;
        self.reporter.warning(format!("Earlier edits are left out where you have changed the file since: {names}."));
        Some(format!("The user's version stands, since they changed it after your edit: {names}."))
    }
}

fn note_of_added(files: &[PathBuf]) -> Option<String> {
    name_files(files).map(|names| format!("With this question the user added: {names}."))
}

fn name_files(files: &[PathBuf]) -> Option<String> {
    let names: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
    (!names.is_empty()).then(|| name_some(&names, 30))
}
