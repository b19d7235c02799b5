//! A batch on a service. The service runs it; here it is only watched, brought down and summed up.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::download::Destination;
use super::query::{NoRun, unless_cancelled};
use super::{Server, Submitted, request};
use crate::config::{Config, Location, Settings, TextOr};
use crate::error::{Context, Error, Result};
use crate::event::Reporter;
use crate::record::{RunResult, Status};
use crate::run::Finished;
use crate::run::batch::{Audience, Plan, Row, RunState, Summary};
use crate::service::resources::{Batch, BatchSpec, Item, Verify, Workspace, item_of, query_name};
use crate::service::status::{BatchStatus, CANCELLED, Offer, Progress, RUNNING, Reason};
use crate::util::new_id;
use crate::workspace::Origin;

/// Each takes a connection, and files while it comes down.
const FOLLOWED_AT_ONCE: usize = 32;
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// A batch that has ended, and is here.
pub struct Collected {
    pub folder: PathBuf,
    pub summary: Summary,
    /// Why some of its runs were never started.
    pub stopped_by: Option<Error>,
}

impl Server {
    /// Each workspace goes up once, however many runs start from it.
    pub async fn submit_batch(
        &self,
        settings: &Settings,
        files: &[PathBuf],
        notices: &Reporter,
        cancel: &CancellationToken,
    ) -> Result<Submitted> {
        let (spec, origins) = unless_cancelled(cancel, self.describe(settings, files, notices)).await?;
        Ok(Submitted { name: self.submit_until::<Batch>(&spec, cancel, notices).await?, origins })
    }

    async fn describe(
        &self,
        settings: &Settings,
        files: &[PathBuf],
        notices: &Reporter,
    ) -> Result<(BatchSpec, Vec<Origin>)> {
        let (batch, plan) = (&settings.config.batch, Plan::new(settings)?);
        let mut spec = BatchSpec {
            models: model_names(&settings.config, notices)?,
            repeats: batch.repeats.get().try_into().ok(),
            max_concurrency: batch.max_concurrency.map(|most| most.get().min(10_000) as i32),
            stop_on_error: !batch.continue_on_error,
            options: request::options(settings, notices)?,
            ..BatchSpec::default()
        };
        spec.options.retries = Some(batch.max_retries.min(100) as i32);
        spec.options.model = spec.options.model.filter(|_| spec.models.is_empty());
        let verify_files = match &batch.verify_files {
            Some(folder) => self.upload_verifier(folder, settings, notices).await?,
            None => None,
        };
        let verify = |command: &str| Verify { command: command.into(), upload: verify_files.clone() };
        let (secrets, mut uploaded, mut origins) = (settings.secrets(), HashMap::new(), Vec::new());
        for item in &plan.items {
            if !uploaded.contains_key(&item.workspace) {
                let mut own = settings.clone();
                let source = &mut own.config.runtime.workspace.source_root;
                *source = item.workspace.clone().or(source.take());
                uploaded.insert(&item.workspace, self.upload_workspace(&own, files, notices).await?);
            }
            let (workspace, origin): (Option<Workspace>, Origin) = uploaded[&item.workspace].clone();
            let mut prompt = item.prompt.clone();
            secrets.scrub(&mut prompt);
            let (id, verify) = (item.id.as_deref().map(Into::into), item.verify.as_deref().map(verify));
            spec.items.push(Item { id, prompt, verify, workspace, image: item.image.clone() });
            origins.push(origin);
        }
        // Said once, these leave more of the resource's size to the prompts.
        spec.options.workspace = hoist(&mut spec.items, |item| &mut item.workspace);
        spec.options.verify = hoist(&mut spec.items, |item| &mut item.verify);
        Ok((spec, origins))
    }

    /// Shows a batch from its first run, and brings it down. Dropping the future leaves it running.
    pub async fn follow_batch(
        &self,
        Submitted { name, origins }: &Submitted,
        settings: &Settings,
        audience: &dyn Audience,
        notices: &Reporter,
    ) -> Result<Collected> {
        let (plan, mut summary) = self.outline(name, notices).await?;
        let folder = request::outputs(settings)?.join(new_id("batch"));
        std::fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        audience.begin(&summary);
        let show = |event: &_| audience.event(event);
        let follow = |index: usize| {
            let origin = origins.get(item_of(&plan, index)).cloned();
            let to = Destination { root: folder.clone(), name: Some(plan.run(index).run_name), origin };
            async move { (index, self.follow(&query_name(name, index), to, &show, notices).await) }
        };

        let look = |pause| async move {
            tokio::time::sleep(pause).await;
            self.status::<Batch>(name, notices).await
        };
        let mut looking = Box::pin(look(Duration::ZERO));
        let (mut following, mut status, mut next) = (FuturesUnordered::new(), BatchStatus::default(), 0);
        loop {
            while next < status.runs.len().min(plan.len()) && following.len() < FOLLOWED_AT_ONCE {
                summary.runs[next].status = RunState::Running;
                audience.row(&summary.runs[next]);
                following.push(follow(next));
                next += 1;
            }
            tokio::select! {
                Some((index, followed)) = following.next() => {
                    // A query that is deleted after its end was not cancelled.
                    let has_ended = status.runs.get(index..).is_some_and(|run| !run.starts_with([RUNNING, CANCELLED]));
                    record(&mut summary.runs[index], followed?, has_ended);
                    audience.row(&summary.runs[index]);
                }
                looked = &mut looking, if !status.progress.phase.is_final() => {
                    match looked? {
                        Ok(latest) => {
                            tell_of_obstacle(&status.progress, &latest.progress, notices);
                            status = latest;
                        }
                        Err(_deleted) => status.progress.advance(Reason::Cancelled, ""),
                    }
                    looking = Box::pin(look(LOOK_EVERY));
                }
                else => break,
            }
        }

        let stopped = Some(status.progress).filter(|ending| next < plan.len() && ending.reason != Reason::Cancelled);
        if stopped.is_some() {
            summary.runs[next..].iter_mut().for_each(|row| row.status = RunState::Skipped);
        }
        summary.tally(true);
        summary.write(&folder)?;
        Ok(Collected { folder: folder.clone(), summary, stopped_by: stopped.map(|ending| ending.to_error()) })
    }

    /// From the service's copy of the spec, so that any machine can pick a batch up.
    async fn outline(&self, name: &str, notices: &Reporter) -> Result<(Plan, Summary)> {
        let spec: BatchSpec = self.get(&["batches", name, "spec"], notices).await??;
        let Offer { models, max_concurrency, .. } = self.get(&["offer"], notices).await??;
        spec.check_size()?;
        let plan = spec.plan(models.first().map_or("", String::as_str));
        let mut batch = Config::default().batch;
        batch.continue_on_error = !spec.stop_on_error;
        batch.max_retries = spec.options.retries.unwrap_or(0).unsigned_abs();
        let concurrency = spec.window(max_concurrency);
        let summary = Summary::new(name.into(), Timestamp::now(), &batch, concurrency, plan.rows());
        Ok((plan, summary))
    }

    /// The verifier's files, chosen as a workspace's are.
    async fn upload_verifier(&self, folder: &Path, settings: &Settings, notices: &Reporter) -> Result<Option<String>> {
        let mut own = settings.clone();
        (own.config.runtime.workspace.source_root, own.config.batch.verify_files) = (Some(folder.into()), None);
        Ok(self.upload_workspace(&own, &[], notices).await?.0.and_then(|files| files.upload))
    }
}

fn model_names(config: &Config, notices: &Reporter) -> Result<Vec<String>> {
    let name = |model: &TextOr<_>| match model {
        TextOr::Text(name) => Ok(name.clone()),
        TextOr::Section(llm) => {
            let name = request::model_name(llm).ok_or_else(|| Error::usage("a server cannot play a local script"))?;
            notices
                .warning(format!("The service uses its own settings for {name}, in place of those in batch.models."));
            Ok(name)
        }
    };
    config.batch.models.iter().map(name).collect()
}

/// Takes out of the items what they all have alike.
fn hoist<T: Clone + PartialEq>(items: &mut [Item], field: fn(&mut Item) -> &mut Option<T>) -> Option<T> {
    let shared = field(items.first_mut()?).clone();
    let is_shared = items.iter_mut().all(|item| *field(item) == shared);
    items.iter_mut().filter(|_| is_shared).for_each(|item| *field(item) = None);
    shared.filter(|_| is_shared)
}

fn tell_of_obstacle(before: &Progress, now: &Progress, notices: &Reporter) {
    if now.reason == Reason::Started && !now.message.is_empty() && now.message != before.message {
        notices.warning(format!("The batch waits, since {}.", now.message));
    }
}

fn record(row: &mut Row, followed: Result<Finished, NoRun>, has_ended: bool) {
    match followed {
        Ok(Finished { result, folder, .. }) => {
            row.record(&result);
            row.place_at(&Location::Folder(folder.path().into()));
        }
        Err(NoRun { is_cancelled: true, .. }) if !has_ended => {
            row.record(&RunResult { status: Status::Interrupted, ..RunResult::default() });
        }
        Err(NoRun { error, .. }) => {
            let mut result = RunResult::default();
            result.fail(error);
            row.record(&result);
        }
    }
}
