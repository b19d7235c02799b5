//! One query from start to clean-up. Every front door calls this.
//!
//! An [`Engine`] holds what the runs of an invocation share. A [`Session`] is one conversation with its
//! workspace and sandbox, and each [`Query`] put to it is a run with a folder of its own.

pub mod added;
pub mod advice;
pub mod batch;
pub mod context;
mod engine;
mod finish;
mod remains;
pub mod replay;
mod session;
mod stage;
mod start;
mod verify;

use std::path::PathBuf;

pub use engine::{Engine, Extras, connect_model};
pub use session::{Chat, Session};

use crate::config::Location;
use crate::error::Error;
use crate::record::{RunFolder, RunResult, Verifier};

#[derive(Debug, Clone, Default)]
pub struct Query {
    pub prompt: String,
    /// They appear in the workspace.
    pub files: Vec<PathBuf>,
    /// Where the run is recorded: by default, a new folder under [`Engine::outputs`]. A run that is already
    /// there is resumed, or if it has its answer, only returned.
    pub folder: Option<PathBuf>,
    pub verifier: Option<Verifier>,
}

/// A run that has ended, well or badly, and is on record.
#[derive(Debug, Clone)]
pub struct Finished {
    /// The local folder. Once uploaded to an object store, it lasts only until the session is closed.
    pub folder: RunFolder,
    /// Where the run is kept.
    pub location: Location,
    pub result: RunResult,
    /// Why the run is still in the staging folder and not in the object store.
    pub upload_error: Option<Error>,
}
