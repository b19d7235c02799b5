//! Traffic from a sandbox that is nearly right, since pure noise never gets past the first check.

mod guest;
mod proxy;

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;

#[derive(Debug, Clone)]
enum Damage {
    Replace(Index, u8),
    Insert(Index, Vec<u8>),
    Truncate(Index),
}

impl Damage {
    fn any() -> impl Strategy<Value = Self> {
        let byte = || prop_oneof![any::<u8>(), prop::sample::select(&b"\0\r\n :/.-9\xff"[..])];
        prop_oneof![
            (any::<Index>(), byte()).prop_map(|(place, byte)| Self::Replace(place, byte)),
            (any::<Index>(), prop::collection::vec(byte(), 1..9)).prop_map(|(place, new)| Self::Insert(place, new)),
            any::<Index>().prop_map(Self::Truncate),
        ]
    }

    fn apply(&self, bytes: &mut Vec<u8>) {
        let length = bytes.len();
        match self {
            _ if length == 0 => {}
            Self::Replace(place, byte) => *place.get_mut(bytes) = *byte,
            Self::Insert(place, new) => {
                *bytes = [&bytes[..place.index(length)], new, &bytes[place.index(length)..]].concat()
            }
            Self::Truncate(place) => bytes.truncate(place.index(length)),
        }
    }
}

/// Runs `work`, and fails if it hangs or if a task panics, which tokio would keep to itself.
fn survive<T>(work: impl Future<Output = T>) -> T {
    static WATCH: Once = Once::new();
    static HAS_PANICKED: AtomicBool = AtomicBool::new(false);
    WATCH.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.fetch_or(std::thread::current().name() == Some("fuzzed"), Relaxed);
            report(panic);
        }));
    });
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(1).thread_name("fuzzed").enable_all().build().unwrap();
    let outcome = runtime.block_on(async { tokio::time::timeout(Duration::from_secs(100), work).await });
    runtime.shutdown_timeout(Duration::from_secs(10));
    assert!(!HAS_PANICKED.swap(false, Relaxed), "a task has panicked");
    outcome.expect("it hangs")
}
