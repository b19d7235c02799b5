//! Test support: minio.
