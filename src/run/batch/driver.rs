//! Running a batch on this machine: so many runs at a time, with the summary kept up to date.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::engines::Engines;
use super::folder::{BatchFolder, StoredPlan};
use super::plan::Plan;
use super::runner::Runner;
use super::snapshots::Snapshots;
use super::summary::{Row, RunState, Summary};
use crate::config::{ConfigSource, Env, InitMode, Location, Settings, TextOr};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::event::{Event, Reporter, Sink};
use crate::record::{EventLog, FORMAT, Identity};
use crate::run::remains::clear_remains;
use crate::run::{Extras, context};

/// Whoever watches a batch. No call may block for long.
pub trait Audience: Send + Sync {
    /// The runs are about to start. Those of an earlier invocation are in `summary` already.
    fn begin(&self, summary: &Summary);
    /// An event of a run, or with no `run_name`, of the batch itself.
    fn event(&self, event: &Event);
    /// A run has started, or has ended and is on record.
    fn row(&self, row: &Row);
}

/// A batch that is ready to run.
pub struct Batch {
    runner: Arc<Runner>,
    summary: Summary,
    audience: Arc<dyn Audience>,
}

pub struct Outcome {
    pub summary: Summary,
    /// The local folder, which `resume` takes. It is gone once a finished batch is in an object store.
    pub folder: PathBuf,
    pub location: Location,
    /// The failure after which no more runs were started.
    pub stopped_by: Option<Error>,
    pub upload_error: Option<Error>,
}

impl Batch {
    /// Checks prompts, keys, images and workspaces. A batch that is refused leaves nothing behind.
    pub async fn create(
        settings: Settings,
        files: &[PathBuf],
        extras: Extras,
        audience: Arc<dyn Audience>,
    ) -> Result<Self> {
        let mut plan = Plan::new(&settings)?;
        let secrets = settings.secrets();
        plan.items.iter_mut().for_each(|item| secrets.scrub(&mut item.prompt));
        let mut recorded = settings.clone();
        recorded.config.batch.prompts = plan.items.iter().cloned().map(TextOr::Section).collect();
        let added_files = files.iter().map(|file| settings.env.path(file)).collect();
        let stored =
            StoredPlan { format: FORMAT, started_at: Timestamp::now(), added_files, settings: recorded.record() };

        let start = Start::new(plan, settings, extras, audience).await?;
        let folder = BatchFolder::create(start.engines.first.outputs(), &stored).await?;
        start.in_folder(folder, stored).await
    }

    /// Goes on with the batch in `path`: each run without an answer, from its last step.
    pub async fn reopen(
        path: &Path,
        config: Option<ConfigSource>,
        env: Env,
        extras: Extras,
        audience: Arc<dyn Audience>,
    ) -> Result<Self> {
        let folder = BatchFolder::open(path).await?;
        let mut stored = StoredPlan::read(path)?;
        let is_own = stored.settings.is_own(&env);
        let settings = stored.settings.recall(config, env)?;
        let plan = if is_own {
            Plan::recorded(&settings)
        } else {
            // Someone else's folder chooses no files, images or commands on this machine.
            stored.added_files.clear();
            same_plan(&settings, path)?
        };
        Start::new(plan, settings, extras, audience).await?.in_folder(folder, stored).await
    }

    pub async fn run(mut self, cancel: &CancellationToken) -> Result<Outcome> {
        self.audience.begin(&self.summary);
        if self.runner.engines.first.store.is_some() {
            // With its plan in the store, the batch can be resumed even if this machine is lost.
            self.write_summary();
            let _ = cancel.run_until_cancelled(self.runner.engines.first.publish(&self.runner.folder.path)).await;
        }
        let stopped_by = self.drive(cancel).await?;
        let Self { runner, mut summary, .. } = self;
        if stopped_by.is_some() && !cancel.is_cancelled() {
            let waiting = summary.runs.iter_mut().filter(|row| row.status == RunState::Pending);
            waiting.for_each(|row| row.status = RunState::Skipped);
        }
        summary.tally(!cancel.is_cancelled() || summary.runs.iter().all(|row| row.status.has_ended()));
        // With no answer yet, nothing depends on the bytes that the batch started from.
        runner.snapshots.close(cancel.is_cancelled() || summary.completed_runs > 0).await;
        clear_remains(&runner.engines.first.settings).await;

        let (engine, folder) = (&runner.engines.first, runner.folder.path.clone());
        let mut place = |locate: &(dyn Fn(&Path) -> Location + Sync)| {
            let local = summary.runs.iter_mut().filter(|row| runner.folder.run(row).exists());
            local.for_each(|row| row.place_at(&locate(runner.folder.run(row).path())));
            summary.write(&folder).map(|()| locate(&folder))
        };
        let mut location = place(&|path| engine.location_of(path))?;
        let upload_error = engine.publish(&folder).await.err();
        if upload_error.is_some() {
            location = place(&|path| Location::Folder(path.into()))?;
        } else if summary.completed_runs == summary.runs.len() {
            engine.discard(&folder);
        }
        Ok(Outcome { summary, folder, location, stopped_by, upload_error })
    }

    /// Returns the failure that stopped the batch, if one did. Runs that are under way then still finish.
    async fn drive(&mut self, cancel: &CancellationToken) -> Result<Option<Error>> {
        let (mut running, mut next, mut stopped_by) = (JoinSet::new(), 0, None);
        let (mut write_at, mut is_stale) = (None, false);
        loop {
            while running.len() < self.summary.max_concurrency && stopped_by.is_none() && !cancel.is_cancelled() {
                let Some(row) = self.summary.runs.get_mut(next) else { break };
                if !row.status.is_answered() {
                    row.status = RunState::Running;
                    self.audience.row(row);
                    let (runner, index, row, cancel) = (self.runner.clone(), next, row.clone(), cancel.clone());
                    running.spawn(async move { (index, runner.run(index, row, &cancel).await) });
                }
                next += 1;
            }
            let due = *write_at.get_or_insert_with(|| self.write_summary());
            tokio::select! {
                ended = running.join_next() => {
                    let Some(ended) = ended else { return Ok(stopped_by) };
                    let (index, (row, failure)) = ended.context("a run stopped unexpectedly")?;
                    self.audience.row(&row);
                    self.summary.runs[index] = row;
                    let stops = |error: &Error| error.kind == ErrorKind::Setup || !self.summary.continue_on_error;
                    stopped_by = stopped_by.or(failure.filter(stops));
                    is_stale = true;
                }
                () = tokio::time::sleep_until(due), if is_stale => (write_at, is_stale) = (None, false),
            }
        }
    }

    /// Returns when it may be written again: seldom enough that a long batch spends 2% of a core on it at most.
    fn write_summary(&mut self) -> Instant {
        let start = Instant::now();
        self.summary.tally(false);
        // A disk that refuses this fails the runs too, and the last writing reports it.
        let _ = self.summary.write(&self.runner.folder.path);
        Instant::now() + (start.elapsed() * 50).max(Duration::from_millis(500))
    }
}

/// What a new batch and a resumed one both need before their folder is looked at.
struct Start {
    plan: Plan,
    settings: Settings,
    engines: Engines,
    audience: Arc<dyn Audience>,
    sink: Sink,
    reporter: Reporter,
}

impl Start {
    async fn new(plan: Plan, mut settings: Settings, extras: Extras, audience: Arc<dyn Audience>) -> Result<Self> {
        // Each run records its config, and a thousand runs must not each record a thousand prompts.
        settings.config.batch.prompts = Vec::new();
        settings.config.batch.enabled = Some(true);
        let listener = audience.clone();
        let sink: Sink = Arc::new(move |event| listener.event(event));
        let reporter = EventLog::new(Identity::default(), settings.secrets(), sink.clone()).reporter();
        let engines = Engines::start(&plan, settings.clone(), extras, &reporter).await?;
        Ok(Self { plan, settings, engines, audience, sink, reporter })
    }

    async fn in_folder(self, mut folder: BatchFolder, stored: StoredPlan) -> Result<Batch> {
        let Self { plan, settings, engines, audience, sink, reporter } = self;
        let mut rows = plan.rows();
        folder.catch_up(&mut rows);
        let policy = &settings.config.batch;
        let usual = if settings.config.runtime.workspace.init_mode == InitMode::Bind { 1 } else { 4 };
        let concurrency = policy.max_concurrency.map_or(usual, |most| most.get() as usize);
        let summary = Summary::new(folder.id(), stored.started_at, policy, concurrency, rows);
        let earlier = context::recall(&engines.first, None, &reporter).await?;
        let snapshots =
            Snapshots::take(&plan, &summary.runs, &folder, &settings, &stored.added_files, &reporter).await?;
        folder.is_tentative = false;
        Ok(Batch { runner: Arc::new(Runner { plan, engines, snapshots, folder, earlier, sink }), summary, audience })
    }
}

/// The plan of the user's own config, provided that it is the batch in `folder`.
fn same_plan(settings: &Settings, folder: &Path) -> Result<Plan> {
    let recorded = Summary::read(folder)?.runs;
    let key = |row: &Row| (row.id.clone(), row.query.clone(), row.model.clone());
    let plan = Plan::new(settings).ok().filter(|plan| plan.rows().iter().map(key).eq(recorded.iter().map(key)));
    plan.ok_or_else(|| {
        Error::usage(format!("{} was started elsewhere or by someone else", folder.display()))
            .hint("to finish it here, pass --config with the same prompts, models and repeats")
    })
}
