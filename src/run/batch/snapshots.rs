//! The snapshots of a batch: one for each source, held until its last run has ended.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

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
/// So many sources are frozen before the first run. Any more wait for their own, to spare the disk.
const FROZEN_AT_ONCE: usize = 32;

pub(super) struct Snapshots {
    /// By an item's `workspace`.
    slots: HashMap<Option<PathBuf>, Mutex<Slot>>,
    settings: Settings,
    added_files: Vec<PathBuf>,
    reporter: Reporter,
}

struct Slot {
    record: PathBuf,
    snapshot: Option<Arc<Snapshot>>,
    runs_left: usize,
}

impl Snapshots {
    /// For the runs among `rows` that are still to come.
    pub async fn take(
        plan: &Plan,
        rows: &[Row],
        folder: &BatchFolder,
        settings: Settings,
        added_files: Vec<PathBuf>,
        reporter: Reporter,
    ) -> Result<Self> {
        let (mut slots, mut needed) = (HashMap::new(), Vec::new());
        for (run, row) in plan.runs().zip(rows) {
            let number = slots.len();
            let empty = || Mutex::new(Slot { record: folder.workspace(number), snapshot: None, runs_left: 0 });
            let slot = slots.entry(run.item.workspace.clone()).or_insert_with(empty).get_mut();
            if !row.status.is_answered() {
                needed.extend((slot.runs_left == 0).then_some(run.item));
                slot.runs_left += 1;
            }
        }
        let snapshots = Self { slots, settings, added_files, reporter };
        for item in needed.into_iter().take(FROZEN_AT_ONCE) {
            snapshots.of(item).await?;
        }
        Ok(snapshots)
    }

    pub async fn of(&self, item: &BatchItem) -> Result<Arc<Snapshot>> {
        let mut slot = self.slots[&item.workspace].lock().await;
        if let Some(snapshot) = &slot.snapshot {
            return Ok(snapshot.clone());
        }
        let settings = with_workspace(&self.settings, item);
        std::fs::create_dir_all(&slot.record).with_context(|| format!("cannot make {}", slot.record.display()))?;
        let snapshot = match Tree::open(&slot.record)?.read_json(ORIGIN)? {
            Some(origin) => {
                let origin = Origin { added_files: self.added_files.clone(), ..origin };
                Snapshot::reopen(&settings, &origin, &slot.record).await?
            }
            None => Snapshot::take(&settings, &self.added_files).await?,
        };
        snapshot.notices().iter().for_each(|notice| self.reporter.warning(notice));
        write_json(&slot.record.join(ORIGIN), snapshot.origin())?;
        snapshot.record(&slot.record).await?;
        Ok(slot.snapshot.insert(snapshot).clone())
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

async fn let_go(slot: &mut Slot, keep: bool) {
    if let Some(snapshot) = slot.snapshot.take() {
        let _ = blocking(move || {
            snapshot.keep(keep);
            Ok(())
        })
        .await;
    }
}
