//! Every integration test, in one binary. A `needs_…` in a path names what that test needs; `tests/run` skips by it.

mod batch;
mod cluster;
mod conversation;
mod custom_tools;
mod model;
mod network;
mod report;
mod sandbox;
mod service;
mod store;
pub mod support;
mod tools;
mod workspace;
