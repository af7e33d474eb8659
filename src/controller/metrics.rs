//! What a replica counts for Prometheus. Labels are fixed words or the names of live objects, so their number is bounded.

use std::time::Duration;

use jiff::SignedDuration;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};

use crate::api::{NotifierType, Reason, SourceError};

pub type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    pub registry: Registry,
    fetches: Family<Labels, Counter>,
    fetch_seconds: Histogram,
    downloads: Family<Labels, Counter>,
    hooks: Family<Labels, Counter>,
    rollbacks: Family<Labels, Counter>,
    admissions: Family<Labels, Counter>,
    tokens: Family<Labels, Counter>,
    queries: Family<Labels, Counter>,
    variables: Family<Labels, Counter>,
    advances: Family<Labels, Counter>,
    notifications: Family<Labels, Counter>,
    admission_seconds: Histogram,
    commit_to_pod_seconds: Histogram,
    streams: Gauge,
    pub builds: Counter,
    pub failed_checks: Counter,
    pub queued_validators: Counter,
    pub history_failures: Counter,
    pub sent_bytes: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("cmset"),
            fetches: Family::default(),
            fetch_seconds: Histogram::new(exponential_buckets(0.01, 2.0, 14)),
            downloads: Family::default(),
            hooks: Family::default(),
            rollbacks: Family::default(),
            admissions: Family::default(),
            tokens: Family::default(),
            queries: Family::default(),
            variables: Family::default(),
            advances: Family::default(),
            notifications: Family::default(),
            admission_seconds: Histogram::new(exponential_buckets(0.000_312_5, 2.0, 15)),
            commit_to_pod_seconds: Histogram::new(exponential_buckets(0.01, 2.0, 19)),
            streams: Gauge::default(),
            builds: Counter::default(),
            failed_checks: Counter::default(),
            queued_validators: Counter::default(),
            history_failures: Counter::default(),
            sent_bytes: Counter::default(),
        };
        let registry = &mut metrics.registry;
        let mut seconds = |name: &str, help: &str, histogram: &Histogram| {
            registry.register_with_unit(name, help, Unit::Seconds, histogram.clone())
        };
        seconds("fetch_duration", "How long fetches take", &metrics.fetch_seconds);
        seconds("admission_duration", "How long the webhook takes to answer", &metrics.admission_seconds);
        seconds(
            "commit_to_pod",
            "From a fetched commit becoming a set's target until a running pod has its files",
            &metrics.commit_to_pod_seconds,
        );
        registry.register("fetches", "Fetches, by result", metrics.fetches.clone());
        registry.register(
            "downloads",
            "Fetches of large files, submodules or LFS content, by result",
            metrics.downloads.clone(),
        );
        registry.register("push_hooks", "Push hooks at this replica, by result", metrics.hooks.clone());
        registry.register("rollbacks", "Revisions rejected, automatically or on request", metrics.rollbacks.clone());
        registry.register(
            "check_failures",
            "Checks of an analysis that failed a revision",
            metrics.failed_checks.clone(),
        );
        registry.register("prometheus_queries", "Rounds of queries for checks, by result", metrics.queries.clone());
        registry.register(
            "variable_writes",
            "Writes of a pod's Secrets of variables, by result",
            metrics.variables.clone(),
        );
        registry.register("advances", "Attempts to advance a branch, by result", metrics.advances.clone());
        registry.register(
            "notifications",
            "Commit statuses and messages, by the notifier's type and the result",
            metrics.notifications.clone(),
        );
        registry.register("admissions", "Pods reviewed, by result", metrics.admissions.clone());
        registry.register("token_checks", "Reloaders' tokens, by how they were checked", metrics.tokens.clone());
        registry.register("streams", "Reloaders connected to this replica", metrics.streams.clone());
        registry.register("builds", "Times that a set's files were read from its source", metrics.builds.clone());
        registry.register(
            "history_failures",
            "Writes of a ConfigHistory that failed",
            metrics.history_failures.clone(),
        );
        registry.register(
            "validators_queued",
            "Times that a revision's validators had to wait for memory",
            metrics.queued_validators.clone(),
        );
        registry.register("sent_bytes", "Files and their lists sent to reloaders", metrics.sent_bytes.clone());
        // A counter that is born at 1 shows no increase.
        for cause in ["automatic", "requested"] {
            drop(metrics.rollbacks.get_or_create(&vec![("cause", cause.into())]));
        }
        drop(metrics.admissions.get_or_create(&vec![("result", "refused".into())]));
        drop(metrics.variables.get_or_create(&vec![("result", "error".into())]));
        metrics
    }
}

pub enum TokenCheck {
    Keys,
    Review,
}

/// Counts one stream for as long as it is kept.
pub struct OpenStream<'a>(&'a Gauge);

impl Drop for OpenStream<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub fn open_stream(&self) -> OpenStream<'_> {
        self.streams.inc();
        OpenStream(&self.streams)
    }

    pub fn checked_token(&self, how: TokenCheck) {
        let method = match how {
            TokenCheck::Keys => "keys",
            TokenCheck::Review => "review",
        };
        self.tokens.get_or_create(&vec![("method", method.into())]).inc();
    }

    pub fn arrived(&self, after: SignedDuration) {
        self.commit_to_pod_seconds.observe(after.as_secs_f64().max(0.0));
    }

    pub fn fetched(&self, took: Duration, failure: Option<&SourceError>) {
        self.fetches.get_or_create(&result(failure)).inc();
        self.fetch_seconds.observe(took.as_secs_f64());
    }

    pub fn downloaded(&self, failure: Option<&SourceError>) {
        self.downloads.get_or_create(&result(failure)).inc();
    }

    pub fn hooked(&self, accepted: bool) {
        self.hooks.get_or_create(&vec![("result", if accepted { "accepted" } else { "refused" }.into())]).inc();
    }

    pub fn rejected(&self, requested: bool) {
        self.rollbacks.get_or_create(&vec![("cause", if requested { "requested" } else { "automatic" }.into())]).inc();
    }

    pub fn queried(&self, answered: bool) {
        self.queries.get_or_create(&vec![("result", if answered { "answered" } else { "error" }.into())]).inc();
    }

    pub fn wrote_variables(&self, written: bool) {
        self.variables.get_or_create(&vec![("result", if written { "written" } else { "error" }.into())]).inc();
    }

    pub fn advanced(&self, result: &Reason) {
        self.advances.get_or_create(&vec![("result", result.to_string())]).inc();
    }

    /// `result` is the reason of the notifier's `Ready`, or `Dropped`.
    pub fn notified(&self, kind: NotifierType, result: &str, count: u64) {
        self.notifications.get_or_create(&vec![("type", kind.name()), ("result", result.into())]).inc_by(count);
    }

    pub fn reviewed(&self, took: Duration, allowed: bool) {
        self.admissions.get_or_create(&vec![("result", if allowed { "admitted" } else { "refused" }.into())]).inc();
        self.admission_seconds.observe(took.as_secs_f64());
    }
}

fn result(failure: Option<&SourceError>) -> Labels {
    vec![("result", failure.map_or_else(|| "Succeeded".into(), |error| error.reason.to_string()))]
}
