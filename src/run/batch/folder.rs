//! The layout of a batch folder, and what it tells of the runs so far.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::summary::{Row, Summary};
use crate::config::RecordedSettings;
use crate::error::{Context, Error, Result};
use crate::record::{BATCH_SUMMARY, FORMAT, RunFolder, RunResult, lock_folder};
use crate::util::{new_id, write_json};
use crate::workspace::Tree;

const ARTIFACTS: &str = "batch_artifacts";
const PLAN: &str = "batch_artifacts/plan.json";
/// The rows of runs whose folders have moved on to the object store.
const UPLOADED: &str = "batch_artifacts/uploaded.jsonl";
const FAILED_ATTEMPTS: &str = "failed_attempts";

pub fn is_batch(folder: &Path) -> bool {
    [BATCH_SUMMARY, PLAN].iter().any(|file| folder.join(file).is_file())
}

/// The settings that the batch started with. Reading them does not claim the folder.
pub fn recorded_settings(folder: &Path) -> Result<RecordedSettings> {
    Ok(StoredPlan::read(folder)?.settings)
}

/// All that `resume` needs, whatever has become of the config and the prompts file.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredPlan {
    pub format: u32,
    pub started_at: Timestamp,
    pub added_files: Vec<PathBuf>,
    /// Their `batch.prompts` lists every item.
    pub settings: RecordedSettings,
}

impl StoredPlan {
    pub fn read(folder: &Path) -> Result<Self> {
        let absent = || Error::usage(format!("{} has no {PLAN}", folder.display())).hint("start the batch again");
        let plan: Self = Tree::open(folder)?.read_json(PLAN)?.ok_or_else(absent)?;
        if plan.format > FORMAT {
            return Err(Error::usage(format!("a newer Faraday wrote {}", folder.display())).hint("upgrade Faraday"));
        }
        Ok(plan)
    }
}

/// No other process can run the batch while this exists.
pub(super) struct BatchFolder {
    pub path: PathBuf,
    /// Until this is cleared, dropping the folder removes it: the batch was refused or cancelled before it began.
    pub is_tentative: bool,
    _lock: File,
}

impl Drop for BatchFolder {
    fn drop(&mut self) {
        if self.is_tentative {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

impl BatchFolder {
    pub async fn create(root: &Path, plan: &StoredPlan) -> Result<Self> {
        let path = root.join(new_id("batch"));
        fs::create_dir_all(path.join(ARTIFACTS)).map_err(|error| {
            Error::setup(format!("cannot make a batch folder in {}: {error}", root.display()))
                .hint("set outputs.root to a folder that you can write to")
        })?;
        let mut folder = Self::open(&path).await?;
        folder.is_tentative = true;
        write_json(&path.join(PLAN), plan)?;
        Ok(folder)
    }

    pub async fn open(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), is_tentative: false, _lock: lock_folder(path).await? })
    }

    pub fn id(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn run(&self, row: &Row) -> RunFolder {
        RunFolder::at(self.path.join(&row.run_name))
    }

    /// Where the batch records the start of one of its workspaces.
    pub fn workspace(&self, index: usize) -> PathBuf {
        self.path.join(ARTIFACTS).join(format!("workspace_{}", index + 1))
    }

    fn attempt(&self, row: &Row, number: u32) -> RunFolder {
        RunFolder::at(self.path.join(FAILED_ATTEMPTS).join(format!("{}_attempt_{number}", row.run_name)))
    }

    /// Moves the attempt that `row` has just recorded out of the next one's way.
    pub fn set_aside(&self, row: &Row, result: &RunResult) -> Result<()> {
        let failed = RunFolder::create(self.run(row).path().into())?;
        failed.write_result(result)?;
        fs::create_dir_all(self.path.join(FAILED_ATTEMPTS))
            .and_then(|()| fs::rename(failed.path(), self.attempt(row, row.attempts).path()))
            .with_context(|| format!("cannot move {}", failed.path().display()))
    }

    pub fn note_upload(&self, row: &Row) -> Result<()> {
        let path = self.path.join(UPLOADED);
        let append = || {
            // The break comes first, to part this line from one that a crash cut short.
            let line = format!("\n{}", serde_json::to_string(row)?);
            File::options().create(true).append(true).open(&path)?.write_all(line.as_bytes())
        };
        append().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Fills pending rows in from the runs' own results. The summary may be behind those, so it is asked only
    /// for what they do not hold.
    pub fn catch_up(&self, rows: &mut [Row]) {
        let ledger = fs::read(self.path.join(UPLOADED)).unwrap_or_default();
        let uploaded = ledger.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Row>(line).ok());
        let mut uploaded: HashMap<_, _> = uploaded.map(|row| (row.run_name.clone(), row)).collect();
        for row in &mut *rows {
            if let Some(stored) = uploaded.remove(&row.run_name) {
                *row = stored;
                continue;
            }
            while self.attempt(row, row.attempts + 1).path().exists() {
                row.record(&self.attempt(row, row.attempts + 1).result().unwrap_or_default());
            }
            match self.run(row).result().filter(|result| result.status.is_final()) {
                Some(result) => row.record(&result),
                None => row.status = Default::default(),
            }
        }
        for (row, earlier) in rows.iter_mut().zip(Summary::read(&self.path).unwrap_or_default().runs) {
            row.workspace_copy = earlier.workspace_copy;
        }
    }
}
