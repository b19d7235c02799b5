//! Carrying one turn's files over to the next.

use std::io;
use std::path::{Path, PathBuf};

use super::changes::Changes;
use super::entry::{Entry, Item, parents, same, shown};
use super::mirror::Mirror;
use super::tree::Tree;
use super::{CHANGED_FILES, OUTPUTS};
use crate::config::InitMode;
use crate::error::{Context, Result};

impl Mirror {
    /// Takes over the outputs and changes of an earlier run. Returns the paths that the user has changed since,
    /// for which the user's version stands.
    pub fn inherit(&self, earlier_run_dir: &Path) -> Result<Vec<PathBuf>> {
        let (earlier, changes) = (Tree::open(earlier_run_dir)?, Changes::read(earlier_run_dir)?);
        for output in earlier.walk(Path::new(OUTPUTS)).iter().filter(|output| self.wants(output).is_ok()) {
            self.take_over(&earlier, output, &output.path)?;
        }
        let manifest = self.snapshot.manifest()?;
        let was_changed = |item: &Item| {
            let found = changes.list.binary_search_by(|change| change.path().cmp(&item.path));
            found.is_ok_and(|index| same(changes.list[index].before.as_ref(), Some(item)))
        };
        let mut left_out = Vec::new();
        for change in changes.list.iter().filter(|_| changes.mode == InitMode::Copy) {
            let (path, now) = (change.path(), manifest.get(change.path()));
            if same(now, change.after.as_ref()) {
                continue;
            }
            let mut in_the_way = parents(path).filter_map(|parent| manifest.get(parent)).filter(|p| !p.is_folder());
            let is_as_it_was = same(now, change.before.as_ref()) && manifest.within(path).all(was_changed);
            if self.snapshot.is_bound() || !is_as_it_was || !in_the_way.all(was_changed) {
                left_out.push(path.to_owned());
                continue;
            }
            match &change.after {
                Some(item) => self.take_over(&earlier, item, &Path::new(CHANGED_FILES).join(path))?,
                None => self.remove(path)?,
            }
        }
        self.commit()?;
        Ok(left_out)
    }

    fn take_over(&self, earlier: &Tree, entry: &Entry, place: &Path) -> Result<()> {
        if !entry.is_file() {
            return self.put(entry, io::empty()).map(drop);
        }
        // The user may have edited or deleted the stored file.
        let Some(stored) = earlier.entry(place).filter(Entry::is_file) else { return Ok(()) };
        let bytes = earlier.read(place).with_context(|| format!("cannot read {}", shown(&earlier.path.join(place))))?;
        self.put(&Entry { kind: stored.kind, ..entry.clone() }, bytes).map(drop)
    }
}
