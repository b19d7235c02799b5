//! The service as its clients use it: workspace up, live events, run folder down.

mod batch;
mod connection;
mod download;
mod query;
mod request;

pub use batch::Collected;
pub use connection::Server;
pub use query::Turn;

use crate::workspace::Origin;

/// A Query or a Batch that the service has accepted.
#[derive(Debug, Clone)]
pub struct Submitted {
    pub name: String,
    /// For each prompt, the local folder that its workspace came from. Empty for work that is picked up later.
    pub origins: Vec<Origin>,
}
