//! The snapshots of a batch: one for each source, taken before any run and held until its last run has ended.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::Mutex;

use super::engines::with_workspace;
use super::folder::BatchFolder;
use super::plan::Plan;
use super::summary::Row;
use crate::config::{BatchItem, Settings};
use crate::error::{Context, Result};
use crate::event::Reporter;
use crate::util::{blocking, write_json};
use crate::workspace::{Origin, Snapshot, Tree};

const ORIGIN: &str = "origin.json";

pub(super) struct Snapshots {
    /// By an item's `workspace`.
    slots: HashMap<Option<PathBuf>, Mutex<Slot>>,
}

#[derive(Default)]
struct Slot {
    snapshot: Option<Arc<Snapshot>>,
    runs_left: usize,
}

impl Snapshots {
    /// Freezes the source of every run among `rows` that is still to come.
    pub async fn take(
        plan: &Plan,
        rows: &[Row],
        folder: &BatchFolder,
        settings: &Settings,
        added_files: &[PathBuf],
        reporter: &Reporter,
    ) -> Result<Self> {
        allow_open_files(plan.workspaces());
        let mut slots = HashMap::<_, (PathBuf, Slot)>::new();
        for (run, row) in plan.runs().zip(rows) {
            let number = slots.len();
            let empty = || (folder.workspace(number), Slot::default());
            let (record, slot) = slots.entry(run.item.workspace.clone()).or_insert_with(empty);
            slot.runs_left += usize::from(!row.status.is_answered());
            if slot.runs_left > 0 && slot.snapshot.is_none() {
                let snapshot = freeze(&with_workspace(settings, run.item), added_files, record).await?;
                snapshot.notices().iter().for_each(|notice| reporter.warning(notice));
                slot.snapshot = Some(snapshot);
            }
        }
        Ok(Self { slots: slots.into_iter().map(|(source, (_, slot))| (source, slot.into())).collect() })
    }

    pub async fn of(&self, item: &BatchItem) -> Option<Arc<Snapshot>> {
        self.slots[&item.workspace].lock().await.snapshot.clone()
    }

    /// One of the item's runs has come to its end.
    pub async fn release(&self, item: &BatchItem) {
        let mut slot = self.slots[&item.workspace].lock().await;
        slot.runs_left -= 1;
        if slot.runs_left == 0 {
            let_go(&mut slot, false).await;
        }
    }

    /// Removes the snapshots that unfinished runs need, unless they are to be kept for `resume`.
    pub async fn close(&self, keep: bool) {
        for slot in self.slots.values() {
            let_go(&mut *slot.lock().await, keep).await;
        }
    }
}

/// The snapshot that the folder `record` tells of, or else a new one, of which it then tells.
async fn freeze(settings: &Settings, added_files: &[PathBuf], record: &Path) -> Result<Arc<Snapshot>> {
    std::fs::create_dir_all(record).with_context(|| format!("cannot make {}", record.display()))?;
    let snapshot = match Tree::open(record)?.read_json(ORIGIN)? {
        Some(origin) => {
            Snapshot::reopen(settings, &Origin { added_files: added_files.into(), ..origin }, record).await?
        }
        None => Snapshot::take(settings, added_files).await?,
    };
    write_json(&record.join(ORIGIN), snapshot.origin())?;
    snapshot.record(record).await?;
    Ok(snapshot)
}

/// Each snapshot holds its lock open, and the usual limit is 1,024 files, or 256 on macOS.
fn allow_open_files(more: usize) {
    let limit = getrlimit(Resource::Nofile);
    let raised = limit.current.map(|now| now.saturating_add(more as u64).min(limit.maximum.unwrap_or(u64::MAX)));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: raised, ..limit });
}

async fn let_go(slot: &mut Slot, keep: bool) {
    if let Some(snapshot) = slot.snapshot.take() {
        let _ = blocking(move || {
            snapshot.keep(keep);
            Ok(())
        })
        .await;
    }
}
