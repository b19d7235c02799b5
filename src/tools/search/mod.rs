//! A tool.
