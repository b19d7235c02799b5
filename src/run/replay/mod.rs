//! Running a run's code again, with no model, to see whether the same comes out.

mod compare;
mod inputs;
mod plan;
mod redirect;
mod setup;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use compare::{Divergence, Findings, Outcome};
pub use setup::Choices;
use tokio_util::sync::CancellationToken;

use self::plan::{Action, Plan};
use self::redirect::Redirect;
use crate::config::{Backend, Settings};
use crate::error::{Error, Result};
use crate::event::Reporter;
use crate::network::{Gateway, Network};
use crate::record::{Metadata, RunFolder};
use crate::sandbox::{self, Image, Launcher, Sandbox, SandboxSpec};
use crate::tools::{CallContext, Toolbox, code_tools};
use crate::util::{blocking, new_id};
use crate::workspace::{Mirror, Snapshot, Workspace};

const NODE_REPORT: Duration = Duration::from_secs(60);

/// Replays `run` into the empty folder `into`. `usual` are the user's settings here. `None` means cancelled.
pub async fn replay(
    run: &RunFolder,
    into: &Path,
    usual: Settings,
    choices: Choices,
    reporter: &Reporter,
    cancel: &CancellationToken,
) -> Result<Option<Findings>> {
    let metadata = run.metadata()?;
    if run.is_live() {
        return Err(Error::failed("the run is still under way").hint("wait for it to end"));
    }
    let plan = Plan::of(run, &metadata, &usual.env).await?;
    let prepare = Rehearsal::prepare(run, into, &metadata, &plan, usual, choices, reporter);
    let Some(mut rehearsal) = cancel.run_until_cancelled(prepare).await.transpose()? else { return Ok(None) };
    let performed = cancel.run_until_cancelled(rehearsal.perform(&plan, &metadata)).await;
    rehearsal.leave_sandbox().await?;
    let Some((divergence, written)) = performed.transpose()? else { return Ok(None) };

    let workspace_files = compare::workspace_files(run, into, rehearsal.snapshot.ready().await?)?;
    let (run, into, written) = (run.clone(), into.to_owned(), plan.inherited.is_some().then_some(written));
    let files = blocking(move || compare::outputs(&run, &into, written.as_ref())).await?;
    Ok(Some(Findings { files, workspace_files, divergence }))
}

/// What a replay runs in.
struct Rehearsal {
    settings: Arc<Settings>,
    launcher: Option<Arc<dyn Launcher>>,
    snapshot: Arc<Snapshot>,
    mirror: Mirror,
    gateway: Arc<Gateway>,
    reporter: Reporter,
    /// Started by the first call that needs it.
    place: Option<Place>,
}

struct Place {
    sandbox: Sandbox,
    workspace: Arc<Workspace>,
    /// Only on the host.
    redirect: Option<Redirect>,
}

impl Rehearsal {
    async fn prepare(
        run: &RunFolder,
        into: &Path,
        metadata: &Metadata,
        plan: &Plan,
        usual: Settings,
        choices: Choices,
        reporter: &Reporter,
    ) -> Result<Self> {
        let settings = Arc::new(setup::settings(run, metadata, plan.doubt, usual, choices, reporter).await?);
        let launcher = if plan.actions.is_empty() { None } else { sandbox::launcher(&settings, reporter).await? };
        let added = metadata.workspace.added_files.iter().filter(|file| plan.doubt.is_none() && file.exists());
        let snapshot = Snapshot::take(&settings, &added.cloned().collect::<Vec<_>>()).await?;
        reporter.update(format!("Replaying on a copy of {}", snapshot.origin().source.display()));
        let mirror = inputs::restore(run, plan.inherited.clone(), &snapshot, into, reporter).await?;
        let gateway = Network::new(&settings.config.execution, &settings.env, None)?.gateway(reporter.clone());
        Ok(Self { settings, launcher, snapshot, mirror, gateway, reporter: reporter.clone(), place: None })
    }

    /// Returns the first step that printed something else, and the outputs that were written.
    async fn perform(&mut self, plan: &Plan, metadata: &Metadata) -> Result<(Option<Divergence>, HashSet<PathBuf>)> {
        let (tools, secrets) = (Toolbox::new(code_tools())?, self.settings.secrets());
        let (mut divergence, mut written) = (None, HashSet::new());
        if let Some(launcher) = self.launcher.clone() {
            self.enter_sandbox().await?;
            let change = setup::change_of_place(metadata, &self.settings, self.image_of(&*launcher).await);
            change.iter().for_each(|text| self.reporter.warning(text));
        }
        for action in &plan.actions {
            if let Action::Restart = action {
                self.save().await?;
                self.leave_sandbox().await?;
            }
            self.enter_sandbox().await?;
            let Self { snapshot, gateway, reporter, .. } = &*self;
            let Some(Place { sandbox, redirect, .. }) = &self.place else { continue };
            match action {
                Action::Restart => {}
                Action::AddFiles(files) => drop(sandbox.add_files(files).await?),
                Action::Skip { step } => {
                    reporter.warning(format!("The call of {step} never finished, so it is left out."))
                }
                Action::Call { step, call, recorded } => {
                    reporter.update(format!("Running {step}"));
                    let context = CallContext {
                        call_id: &call.id,
                        chat_id: "",
                        mode: "",
                        sandbox: Some(sandbox),
                        snapshot,
                        gateway,
                        earlier: &[],
                        reporter,
                    };
                    let redirected = redirect.as_ref().map(|redirect| redirect.code_of(call));
                    let mut result = tools.call(redirected.as_ref().unwrap_or(call), &context).await?;
                    secrets.scrub(&mut result.text);
                    divergence = divergence.or_else(|| Divergence::between(step, recorded, &result));
                    written.extend(result.files.into_iter().map(PathBuf::from));
                }
            }
        }
        self.save().await?;
        Ok((divergence, written))
    }

    /// A node tells what an image's name stands for a moment after the pod has started.
    async fn image_of(&self, launcher: &dyn Launcher) -> Option<Image> {
        let (is_pod, started) = (self.settings.config.execution.backend == Backend::Kubernetes, Instant::now());
        while is_pod && launcher.image()?.id.is_empty() && started.elapsed() < NODE_REPORT {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        launcher.image()
    }

    async fn enter_sandbox(&mut self) -> Result<()> {
        if self.place.is_some() {
            return Ok(());
        }
        let disabled = || Error::usage("running code is switched off").hint("name a backend with --execution-backend");
        let workspace = Workspace::new(self.snapshot.clone());
        let sandbox = Sandbox::start(SandboxSpec {
            launcher: self.launcher.clone().ok_or_else(disabled)?,
            settings: self.settings.clone(),
            workspace: workspace.clone(),
            mirror: self.mirror.clone(),
            gateway: self.gateway.clone(),
            reporter: self.reporter.clone(),
            // Under the run's own name, a launcher might reattach to the run's sandbox.
            name: new_id("replay"),
        });
        let place = self.place.insert(Place { sandbox, workspace, redirect: None });
        place.sandbox.ready().await?;
        if self.settings.config.execution.backend == Backend::Host {
            let redirect =
                Redirect::new(&self.snapshot.origin().source, place.workspace.folder().await?, &self.settings)?;
            place.redirect.insert(redirect).links_of(self.snapshot.ready().await?)?;
        }
        Ok(())
    }

    async fn save(&self) -> Result<()> {
        let Some(Place { sandbox, .. }) = &self.place else { return Ok(()) };
        sandbox.save().await
    }

    async fn leave_sandbox(&mut self) -> Result<()> {
        let Some(Place { sandbox, workspace, .. }) = self.place.take() else { return Ok(()) };
        sandbox.close().await;
        workspace.close(&self.mirror).await.map(drop)
    }
}
