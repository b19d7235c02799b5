//! When a sandbox's files are mirrored: its outputs after each call, and the rest in the background and at the end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::keeper::Keeper;
use super::tracker::{Look, Scope, Synced, Tracker};
use crate::error::{Context, Result};
use crate::util::name_some;

/// How long after a call the rest of the workspace is saved.
const DELAY: Duration = Duration::from_secs(1);

pub async fn sync(keeper: &Keeper, scope: Scope, look: Look) -> Result<Synced> {
    let synced = keeper.persist(|session| async move {
        let tracker = if scope == Scope::Outputs { &session.files.outputs } else { &session.files.rest };
        Tracker::sync(tracker, &session.channel, keeper.mirror(), look).await
    });
    synced.await
}

/// As `sync`, but it starts no sandbox that could have nothing new, and tells the user what was left out.
pub async fn save(keeper: &Keeper, scope: Scope) -> Result<()> {
    if keeper.may_hold_work() {
        let problems = sync(keeper, scope, Look::Thorough).await.context("cannot save the sandbox's files")?.problems;
        if !problems.is_empty() {
            keeper.launch.reporter.warning(name_some(&problems, 5));
        }
    }
    Ok(())
}

/// Saves the rest of the workspace soon after calls, so that a crash loses little.
pub async fn keep_saving(keeper: Arc<Keeper>, is_unsaved: watch::Sender<bool>) {
    let (mut changes, mut delay) = (is_unsaved.subscribe(), DELAY);
    while changes.wait_for(|is_unsaved| *is_unsaved).await.is_ok() {
        tokio::time::sleep(delay).await;
        if is_unsaved.send_replace(false) {
            let started = Instant::now();
            // The save at the end of the run reports it, if it lasts.
            let _ = save(&keeper, Scope::Rest).await;
            // A large workspace is listed for a tenth of the time at most.
            delay = (started.elapsed() * 10).clamp(DELAY, DELAY * 120);
        }
    }
}
