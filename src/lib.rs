//! Faraday: an AI scientist that you can trust with your files. `docs/architecture.md` is the map.

pub mod agent;
pub mod cli;
pub mod config;
pub mod conversation;
pub mod error;
pub mod event;
pub mod model;
pub mod network;
pub mod record;
pub mod report;
pub mod run;
pub mod sandbox;
pub mod service;
pub mod tools;
pub mod util;
pub mod workspace;
