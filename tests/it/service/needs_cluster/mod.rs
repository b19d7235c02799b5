//! The service on a real cluster: mostly as a process of this machine, and once as the chart installs it.

mod api;
mod batches;
mod chart;
mod claim;
mod clients;
pub mod lab;
pub mod relay;
mod resources;
mod restart;
