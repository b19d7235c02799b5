//! What the tests share.

pub mod cluster;
pub mod minio;
pub mod model;
mod project;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use project::{Finished, Project, Running};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A file of the reference material that is kept beside the repository.
pub fn shared(path: &str) -> PathBuf {
    let path = repository().join("../shared").join(path);
    assert!(path.exists(), "this test reads {}, which is absent", path.display());
    path
}

/// The Python that has the packages of `tests/requirements/`.
pub fn venv_python() -> PathBuf {
    let python = repository().join("target/venv/bin/python");
    assert!(python.exists(), "`make test` creates {}", python.display());
    python
}

/// Property tests that are quick, and the same on every run. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` change that.
pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(0xFA2ADA1);
    let usual = proptest::test_runner::Config { cases: 128, rng_seed, failure_persistence: None, ..Default::default() };
    proptest::test_runner::contextualize_config(usual)
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

#[track_caller]
pub fn read(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    std::fs::read_to_string(path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

#[track_caller]
pub fn read_json(path: impl AsRef<Path>) -> serde_json::Value {
    serde_json::from_str(&read(path)).unwrap()
}

/// Compares a committed file with what the code generates. `make generate` rewrites it.
#[track_caller]
pub fn assert_generated(path: &str, content: &str) {
    let file = repository().join(path);
    if std::env::var_os("FARADAY_GENERATE").is_some() {
        std::fs::write(&file, content).unwrap();
    }
    assert!(read(file) == content, "{path} is stale: run `make generate`");
}
