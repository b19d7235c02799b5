//! The network policy. Address classes are tested as pure functions; every connection goes to loopback.

pub mod clients;
mod consent;
mod gateway;
mod policy;
pub mod site;
