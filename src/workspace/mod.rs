//! The files that a run starts from, its private view of them, and what it made of them.
//!
//! A [`Snapshot`] freezes the source once. Each sandbox gets a [`Workspace`] over it, and a [`Mirror`] keeps the
//! run's outputs and [`Changes`] in the run folder.

mod apply;
mod changes;
mod copy;
mod diff;
mod entry;
mod exclusions;
mod guards;
mod inherit;
mod layer;
mod manifest;
mod mirror;
mod overview;
mod remove;
mod scan;
mod scratch;
mod snapshot;
mod tree;

pub use apply::{Applied, EarlierTurns};
pub use changes::{Change, Changes, INDEX as CHANGES_INDEX};
pub use entry::{Digest, Entry, Item, Kind, is_plain, same};
pub use exclusions::IGNORE_FILE;
pub use layer::{Overlay, Workspace};
pub use manifest::Manifest;
pub use mirror::{Mirror, Restore};
pub use remove::remove_tree;
pub use scratch::{Cleaned, clean, clean_remains};
pub use snapshot::{Origin, Snapshot};
pub use tree::Tree;

/// The folder for deliverables, both in a workspace and in a run folder.
pub const OUTPUTS: &str = "agent_outputs";
/// The folder of a run that holds the files which it changed outside [`OUTPUTS`].
pub const CHANGED_FILES: &str = "workspace_changes";
const ARTIFACTS: &str = "run_artifacts";
