//! Every integration test, in one binary. A `needs_…` in a path names what that test needs; `tests/run` skips by it.

mod agent;
mod batch;
mod cli;
mod cluster;
mod config;
mod conversation;
mod custom_tools;
mod endings;
mod faults;
mod formats;
mod layout;
mod model;
mod network;
mod record;
mod report;
mod sandbox;
mod service;
mod store;
pub mod support;
mod tools;
mod workspace;
