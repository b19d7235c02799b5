//! Test support: cluster.
