//! What a run leaves behind. The journal is the truth; the trajectory, the history and the reports derive from it.

pub mod atif;
mod contacts;
mod event_log;
pub mod find;
mod folder;
pub mod history;
pub mod import;
mod journal;
mod lines;
pub mod listing;
pub mod store;
mod summary;

pub use contacts::keep_contacts;
pub use event_log::{EventLog, Identity};
pub use folder::{BATCH_SUMMARY, FORMAT, RunFolder, lock_folder};
pub use journal::{Entry, Header, Journal, Transcript};
pub use summary::{Metadata, RunResult, Status, Verdict, Verifier};
