//! Tests of custom_tools.
