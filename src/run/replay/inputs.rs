//! Bringing a copy of today's source back to what the run started from, as far as the record allows.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::Result;
use crate::event::Reporter;
use crate::record::RunFolder;
use crate::util::{blocking, name_some};
use crate::workspace::{Changes, Item, Manifest, Mirror, OUTPUTS, Snapshot, same};

const MOST_NAMED: usize = 20;

/// A mirror in `into` that turns `snapshot` into the run's starting workspace. Says what has changed since.
pub async fn restore(
    run: &RunFolder,
    inherited: Option<RunFolder>,
    snapshot: &Arc<Snapshot>,
    into: &Path,
    reporter: &Reporter,
) -> Result<Mirror> {
    let (run, snapshot, into, reporter) = (run.clone(), snapshot.clone(), into.to_owned(), reporter.clone());
    let runtime = tokio::runtime::Handle::current();
    blocking(move || {
        let (now, mirror) = (runtime.block_on(snapshot.ready())?, Mirror::open(&into, snapshot.clone())?);
        let recorded = Manifest::read(run.path())?;
        let recorded = recorded.as_ref().unwrap_or(now);
        let lost = roll_back(&mirror, now, recorded, &Changes::read(run.path())?)?;
        if let Some(earlier) = inherited {
            inherit(&mirror, now, recorded, &earlier)?;
        }
        let mut restored = recorded.differences(now);
        restored.retain(|path| lost.binary_search(path).is_err());
        let named = |paths: &[PathBuf]| {
            name_some(&paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(), MOST_NAMED)
        };
        if !lost.is_empty() {
            reporter
                .warning(format!("Inputs have changed since the run, and are used as they are now: {}.", named(&lost)));
        }
        if !restored.is_empty() {
            reporter.warning(format!(
                "Inputs have changed since the run, and the copy has them as they were: {}.",
                named(&restored)
            ));
        }
        Ok(mirror)
    })
    .await
}

/// Removes what is new, and puts back what the run folder has the earlier bytes of, as after `apply`.
/// Returns the paths that cannot be put back, sorted.
fn roll_back(mirror: &Mirror, now: &Manifest, recorded: &Manifest, changes: &Changes) -> Result<Vec<PathBuf>> {
    for item in now.items().iter().filter(|item| recorded.get(&item.path).is_none()) {
        mirror.remove(&item.path)?;
    }
    // A manifest that brought outputs along would make them match.
    let inputs = recorded.items().iter().filter(|item| !item.path.starts_with(OUTPUTS));
    let changed = inputs.filter(|item| !same(Some(item), now.get(&item.path)));
    let lost = changed.filter(|item| put(mirror, item, || changes.open_before(item)).is_err());
    Ok(lost.map(|item| item.path.clone()).collect())
}

fn inherit(mirror: &Mirror, now: &Manifest, recorded: &Manifest, earlier: &RunFolder) -> Result<()> {
    mirror.inherit(earlier.path())?;
    // That has judged the earlier edits by today's source, and the run judged them by its own.
    let changes = Changes::read(earlier.path())?;
    for change in &changes.list {
        let then = recorded.get(change.path());
        if same(change.before.as_ref(), then) && !same(then, now.get(change.path())) {
            // Where the stored bytes are gone, the comparison will show it.
            let _ = match &change.after {
                Some(item) => put(mirror, item, || changes.open_after(item)),
                None => mirror.remove(change.path()),
            };
        }
    }
    Ok(())
}

fn put(mirror: &Mirror, item: &Item, open: impl FnOnce() -> Result<File>) -> Result<()> {
    if item.is_file() { mirror.put(item, open()?) } else { mirror.put(item, std::io::empty()) }.map(drop)
}
