//! What `/metrics` shows.

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::queue::Queue;
use super::status::QueryStatus;

pub struct Metrics {
    registry: Registry,
    finished: Family<[(&'static str, String); 1], Counter>,
    seconds: Histogram,
    tokens: Counter,
    running: Gauge,
    queued: Gauge,
    warm: Gauge,
    pub streams: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let (finished, tokens) = (Family::default(), Counter::default());
        let [running, queued, warm, streams] = [(); 4].map(|()| Gauge::default());
        let seconds = Histogram::new(exponential_buckets(0.25, 2.0, 16));
        let mut registry = Registry::with_prefix("faraday");
        registry.register("queries", "Queries that have ended, by phase", finished.clone());
        registry.register("query_duration_seconds", "From a query's arrival to its end", seconds.clone());
        registry.register("tokens", "Tokens that ended queries have used", tokens.clone());
        registry.register("queries_running", "Queries under way", running.clone());
        registry.register("queries_queued", "Queries that wait for their turn", queued.clone());
        registry.register("warm_pods", "Pods that are ready for a query", warm.clone());
        registry.register("event_streams", "Clients that are reading events", streams.clone());
        Self { registry, finished, seconds, tokens, running, queued, warm, streams }
    }
}

impl Metrics {
    pub fn count(&self, ended: &QueryStatus, took: std::time::Duration) {
        self.finished.get_or_create(&[("phase", format!("{:?}", ended.progress.phase))]).inc();
        self.seconds.observe(took.as_secs_f64());
        self.tokens.inc_by(ended.tokens.unwrap_or(0).unsigned_abs());
    }

    pub fn text(&self, queue: &Queue, warm_pods: usize) -> String {
        self.warm.set(warm_pods as i64);
        self.running.set(queue.running() as i64);
        self.queued.set(queue.waiting() as i64);
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &self.registry);
        text
    }
}
