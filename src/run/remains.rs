//! Clearing up after the process that a resumed run or batch took over from.

use crate::config::Settings;
use crate::sandbox;
use crate::workspace::clean_remains;

/// The overlays of a killed process hold files of root's, which outlast the snapshot until the engine removes them.
/// Whatever fails here is left for `faraday clean`.
pub async fn clear_remains(settings: &Settings) {
    let stuck = clean_remains(settings).await.unwrap_or_default().stuck;
    if !stuck.is_empty() && sandbox::clean(settings, &stuck).await.is_ok() {
        let _ = clean_remains(settings).await;
    }
}
