//! The port for probes and Prometheus.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::admission::Certificates;
use super::delivery::Tables;
use super::index::Index;
use super::metrics::{Labels, Metrics};
use super::ownership::{Owner, Owners};
use super::rollout_gauges;
use crate::api::{ConfigMapSet, RevisionName};
use crate::inject::PodSetStatus;
use crate::k8s::Key;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Health {
    pub index: Index,
    pub tables: Arc<Tables>,
    pub owners: Owners,
    pub certificates: Certificates,
    pub metrics: Arc<Metrics>,
    /// It never turns false again: a replica that has its caches can admit pods without the API server.
    pub is_ready: AtomicBool,
}

impl Health {
    pub fn routes(self: Arc<Self>) -> Router {
        let scraped = self.clone();
        let scrape = move || async move {
            let text = scraped.scrape().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
            text.map(|text| ([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
        };
        let ready = move || async move {
            match self.is_ready.load(Ordering::Relaxed) {
                true => (StatusCode::OK, "ok"),
                false => (StatusCode::SERVICE_UNAVAILABLE, "filling caches"),
            }
        };
        Router::new()
            .route("/healthz", get(|| async { "ok" }))
            .route("/readyz", get(ready))
            .route("/metrics", get(scrape))
    }

    /// The counters, and gauges read from the caches now. The leader reports on objects and each owner on its pods, so a
    /// sum counts each once.
    fn scrape(&self) -> Result<String, std::fmt::Error> {
        let mut now = Registry::with_prefix("cmset");
        let mut gauge = |name: &str, help: &str, values: Vec<(Labels, i64)>| {
            let family = Family::<Labels, Gauge>::default();
            for (labels, value) in values {
                family.get_or_create(&labels).set(value);
            }
            now.register(name, help, family);
        };
        let leads = self.owners.election.leads();
        gauge("leader", "1 while this replica leads", vec![(Vec::new(), leads.into())]);
        let expiry = self.certificates.current().map(|issued| (Vec::new(), issued.expires().as_second()));
        gauge("ca_expiry_timestamp_seconds", "When the CA in use expires", expiry.into_iter().collect());
        let owned = self.tables.all().into_iter().map(|(key, _)| (vec![("object_namespace", key.name)], 1));
        gauge("namespace_owner", "1 for each namespace that this replica owns", owned.collect());
        gauge("pods", "Pods by the revision that is active in them", self.pods());
        if leads {
            let unowned =
                self.owners.needed().into_iter().filter(|namespace| self.owners.of(namespace) == Owner::Nobody);
            let unowned = unowned.map(|namespace| (vec![("object_namespace", namespace)], 1));
            gauge("namespace_unowned", "1 for each namespace that needs an owner and has none", unowned.collect());
            gauge("condition", "1 for each condition that an object has now", self.conditions());
            gauge(
                "pods_not_injected",
                "Selected pods that have no reloader, Windows pods among them",
                self.not_injected(),
            );
            rollout_gauges::register(&self.index.sets.all(), &mut now);
        }
        let mut text = String::new();
        encode_registry(&mut text, &self.metrics.registry)?;
        encode_registry(&mut text, &now)?;
        encode_eof(&mut text)?;
        Ok(text)
    }

    fn conditions(&self) -> Vec<(Labels, i64)> {
        let mut values = Vec::new();
        let mut add = |kind: &str, metadata: &ObjectMeta, conditions: Option<&Vec<Condition>>| {
            let Key { namespace, name } = Key::of(metadata);
            for condition in conditions.into_iter().flatten() {
                let reason = condition.reason.chars().filter(char::is_ascii_alphanumeric).collect();
                let status = if condition.status == "True" { "True" } else { "False" };
                let kind_of = condition.type_.chars().filter(char::is_ascii_alphanumeric).collect();
                // Prometheus keeps `namespace` for the target's own.
                let object =
                    [("kind", kind.to_owned()), ("object_namespace", namespace.clone()), ("name", name.clone())];
                values.push((
                    object
                        .into_iter()
                        .chain([("type", kind_of), ("status", status.into()), ("reason", reason)])
                        .collect(),
                    1,
                ));
            }
        };
        for set in self.index.sets.all() {
            add("ConfigMapSet", &set.metadata, set.status.as_ref().map(|status| &status.conditions));
        }
        for repository in self.index.repositories.all() {
            add("ConfigRepository", &repository.metadata, repository.status.as_ref().map(|status| &status.conditions));
        }
        for notifier in self.index.notifiers.all() {
            add("ConfigNotifier", &notifier.metadata, notifier.status.as_ref().map(|status| &status.conditions));
        }
        for class in self.index.classes.all() {
            add("ReloaderClass", &class.metadata, class.status.as_ref().map(|status| &status.conditions));
        }
        values
    }

    /// Only stored revisions count, since a pod's owner can write any annotation.
    fn pods(&self) -> Vec<(Labels, i64)> {
        let mut counts: BTreeMap<Labels, i64> = BTreeMap::new();
        for pod in self
            .tables
            .all()
            .into_iter()
            .flat_map(|(_, table)| table.pods.all())
            .filter(|pod| !pod.finished && !pod.terminating)
        {
            let statuses = pod
                .status_annotation
                .as_deref()
                .and_then(|text| serde_json::from_str::<BTreeMap<String, PodSetStatus>>(text).ok());
            for (set, set_status) in statuses.into_iter().flatten().filter(|(set, _)| pod.injection.carries(set)) {
                let is_stored =
                    |name: &RevisionName| self.index.revisions.records.get(&pod.key.sibling(name.as_str())).is_some();
                let Some(revision) = set_status.active.filter(|name| name.set() == set && is_stored(name)) else {
                    continue;
                };
                let labels = vec![
                    ("object_namespace", pod.key.namespace.clone()),
                    ("set", set),
                    ("revision", revision.to_string()),
                ];
                *counts.entry(labels).or_default() += 1;
            }
        }
        counts.into_iter().collect()
    }

    fn not_injected(&self) -> Vec<(Labels, i64)> {
        let count = |set: &Arc<ConfigMapSet>| {
            let labels = vec![("object_namespace", set.namespace()?), ("set", set.name_any())];
            Some((labels, set.status.as_ref()?.not_injected_replicas.into()))
        };
        self.index.sets.all().iter().filter_map(count).collect()
    }
}
