//! Many queries at once, as an experiment that survives a crash.
//!
//! The [`Plan`] and the [`Summary`] are plain values, which the service and the viewer use too. [`Batch`] drives
//! the runs on this machine.

mod driver;
mod engines;
mod folder;
mod plan;
mod prompts;
mod runner;
mod snapshots;
mod spreadsheet;
mod statistics;
mod summary;
mod table;

pub use driver::{Audience, Batch, Outcome};
pub use folder::{is_batch, recorded_settings};
pub use plan::{Contender, Plan, Planned, distinct_ids};
pub use statistics::{Comparison, ModelTotals};
pub use summary::{Row, RunState, Summary};
