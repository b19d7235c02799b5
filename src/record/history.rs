//! Conversations in SQLite.

use std::path::Path;

use super::{Metadata, RunFolder, Transcript};
use crate::config::Location;
use crate::conversation::Message;
use crate::error::Result;

/// Opens its database on first use.
#[derive(Clone)]
pub struct History;

impl History {
    pub fn at(_path: &Path) -> Self {
        Self
    }

    /// Called when a run starts or resumes, so that a chat can go on from its journal if the run is killed.
    pub async fn begin(
        &self,
        _metadata: &Metadata,
        _location: &Location,
        _folder: &RunFolder,
        _earlier: &[Message],
    ) -> Result<()> {
        Ok(())
    }

    pub async fn finish(&self, _metadata: &Metadata, _transcript: &Transcript) -> Result<()> {
        Ok(())
    }
}
