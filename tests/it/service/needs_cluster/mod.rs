//! The service on a real cluster: mostly as a process of this machine, and once as the chart installs it.

mod api;
mod chart;
mod clients;
mod lab;
mod relay;
mod resources;
mod restart;
