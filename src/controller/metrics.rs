//! Prometheus metrics. Labels are fixed words or the names of live objects, so their number is bounded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};

use super::context::Context;
use super::lease::Leadership;
use crate::api::{ConfigMapSet, RevisionName, SourceError};
use crate::inject::View;
use crate::k8s::Key;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    registry: Registry,
    fetches: Family<Labels, Counter>,
    fetch_seconds: Histogram,
    downloads: Family<Labels, Counter>,
    hooks: Family<Labels, Counter>,
    rollbacks: Family<Labels, Counter>,
    admissions: Family<Labels, Counter>,
    admission_seconds: Histogram,
    pub commit_to_pod_seconds: Histogram,
    pub streams: Gauge,
    pub builds: Counter,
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
            admission_seconds: Histogram::new(exponential_buckets(0.000_312_5, 2.0, 15)),
            commit_to_pod_seconds: Histogram::new(exponential_buckets(0.01, 2.0, 19)),
            streams: Gauge::default(),
            builds: Counter::default(),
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
        registry.register("admissions", "Pods reviewed, by result", metrics.admissions.clone());
        registry.register("streams", "Reloaders connected to this replica", metrics.streams.clone());
        registry.register("builds", "Times that a set's files were read from its source", metrics.builds.clone());
        registry.register(
            "history_failures",
            "Writes of a ConfigHistory that failed",
            metrics.history_failures.clone(),
        );
        registry.register("sent_bytes", "Files and their lists sent to reloaders", metrics.sent_bytes.clone());
        // A counter that is born at 1 shows no increase.
        for cause in ["automatic", "requested"] {
            drop(metrics.rollbacks.get_or_create(&vec![("cause", cause.into())]));
        }
        drop(metrics.admissions.get_or_create(&vec![("result", "refused".into())]));
        metrics
    }
}

impl Metrics {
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

    pub fn reviewed(&self, took: Duration, allowed: bool) {
        self.admissions.get_or_create(&vec![("result", if allowed { "admitted" } else { "refused" }.into())]).inc();
        self.admission_seconds.observe(took.as_secs_f64());
    }
}

fn result(failure: Option<&SourceError>) -> Labels {
    vec![("result", failure.map_or_else(|| "Succeeded".into(), |error| error.reason.to_string()))]
}

/// The counters, and gauges read from the caches now. Only the leader reports on objects, so a sum counts each once.
pub fn scrape(context: &Context) -> Result<String, std::fmt::Error> {
    let mut now = Registry::with_prefix("cmset");
    let mut gauge = |name: &str, help: &str, values: Vec<(Labels, i64)>| {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).set(value);
        }
        now.register(name, help, family);
    };
    let leads = matches!(*context.leadership.borrow(), Leadership::Mine(_));
    gauge("leader", "1 while this replica leads", vec![(Vec::new(), leads.into())]);
    let expiry = context.certificates.current().map(|issued| (Vec::new(), issued.expires().as_second()));
    gauge("ca_expiry_timestamp_seconds", "When the CA in use expires", expiry.into_iter().collect());
    if leads {
        gauge("condition", "1 for each condition that an object has now", conditions(context));
        gauge("pods", "Pods by the revision that is active in them", pods(context));
        gauge(
            "pods_not_injected",
            "Selected pods that have no reloader, Windows pods among them",
            not_injected(context),
        );
    }
    let mut text = String::new();
    encode_registry(&mut text, &context.metrics.registry)?;
    encode_registry(&mut text, &now)?;
    encode_eof(&mut text)?;
    Ok(text)
}

fn conditions(context: &Context) -> Vec<(Labels, i64)> {
    let mut values = Vec::new();
    let mut add = |kind: &str, metadata: &ObjectMeta, conditions: Option<&Vec<Condition>>| {
        let Key { namespace, name } = Key::of(metadata);
        for condition in conditions.into_iter().flatten() {
            let reason = condition.reason.chars().filter(char::is_ascii_alphanumeric).collect();
            let status = if condition.status == "True" { "True" } else { "False" };
            let kind_of = condition.type_.chars().filter(char::is_ascii_alphanumeric).collect();
            // Prometheus keeps `namespace` for the target's own.
            let object = [("kind", kind.to_owned()), ("object_namespace", namespace.clone()), ("name", name.clone())];
            values.push((
                object.into_iter().chain([("type", kind_of), ("status", status.into()), ("reason", reason)]).collect(),
                1,
            ));
        }
    };
    for set in context.sets.all() {
        add("ConfigMapSet", &set.metadata, set.status.as_ref().map(|status| &status.conditions));
    }
    for repository in context.repositories.all() {
        add("ConfigRepository", &repository.metadata, repository.status.as_ref().map(|status| &status.conditions));
    }
    for class in context.classes.all() {
        add("ReloaderClass", &class.metadata, class.status.as_ref().map(|status| &status.conditions));
    }
    values
}

/// Only stored revisions count, since a pod's owner can write any annotation.
fn pods(context: &Context) -> Vec<(Labels, i64)> {
    let mut counts: BTreeMap<Labels, i64> = BTreeMap::new();
    for pod in context.pods.all().into_iter().filter(|pod| !pod.finished && !pod.terminating) {
        let views = pod.view.as_deref().and_then(|text| serde_json::from_str::<BTreeMap<String, View>>(text).ok());
        for (set, view) in views.into_iter().flatten().filter(|(set, _)| pod.injection.carries(set)) {
            let is_stored = |name: &RevisionName| context.revisions.get(&pod.key.sibling(name.as_str())).is_some();
            let Some(revision) = view.active.filter(|name| name.set() == set && is_stored(name)) else { continue };
            let labels =
                vec![("object_namespace", pod.key.namespace.clone()), ("set", set), ("revision", revision.to_string())];
            *counts.entry(labels).or_default() += 1;
        }
    }
    counts.into_iter().collect()
}

fn not_injected(context: &Context) -> Vec<(Labels, i64)> {
    let count = |set: &Arc<ConfigMapSet>| {
        let labels = vec![("object_namespace", set.namespace()?), ("set", set.name_any())];
        Some((labels, set.status.as_ref()?.not_injected_replicas.into()))
    };
    context.sets.all().iter().filter_map(count).collect()
}
