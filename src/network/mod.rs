//! The network module.
