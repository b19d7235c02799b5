//! Running recorded code again.
