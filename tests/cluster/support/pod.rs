//! A pod as it was read from the API server.

use std::fmt;

use serde_json::Value;

use super::{http, items, text};

pub struct Pod(pub Value);

impl Pod {
    pub fn name(&self) -> String {
        text(&self.0["metadata"]["name"])
    }

    pub fn uid(&self) -> String {
        text(&self.0["metadata"]["uid"])
    }

    pub fn ip(&self) -> String {
        text(&self.0["status"]["podIP"])
    }

    pub fn is_ready(&self) -> bool {
        self.has_condition("Ready", "True")
    }

    pub fn is_drained(&self) -> bool {
        self.has_condition("cmset.dev/in-service", "False")
    }

    fn has_condition(&self, kind: &str, status: &str) -> bool {
        items(&self.0["status"]["conditions"]).iter().any(|it| it["type"] == kind && it["status"] == status)
    }

    pub fn is_injected(&self) -> bool {
        items(&self.0["spec"]["initContainers"]).iter().any(|container| container["name"] == "cmset-reloader")
    }

    fn container_statuses(&self) -> impl Iterator<Item = &Value> {
        ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|list| items(&self.0["status"][list]))
    }

    pub fn container_status(&self, container: &str) -> &Value {
        self.container_statuses().find(|status| status["name"] == container).unwrap_or(&Value::Null)
    }

    #[track_caller]
    pub fn restarts(&self, container: &str) -> u64 {
        self.container_status(container)["restartCount"].as_u64().unwrap()
    }

    pub fn all_restarts(&self) -> u64 {
        self.container_statuses().filter_map(|status| status["restartCount"].as_u64()).sum()
    }

    /// One field of what the annotation `cmset.dev/status` says of `set`.
    pub fn reported(&self, set: &str, field: &str) -> String {
        let annotation = text(&self.0["metadata"]["annotations"]["cmset.dev/status"]);
        text(&serde_json::from_str::<Value>(&annotation).unwrap_or_default()[set][field])
    }

    /// What it answers on port 8080, or why not.
    pub fn answer(&self, path: &str) -> String {
        if self.ip().is_empty() {
            return "(no address)".into();
        }
        http::get(&format!("http://{}:8080{path}", self.ip())).unwrap_or_else(|error| format!("({error})"))
    }
}

impl fmt::Debug for Pod {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({}, ready: {})", self.name(), self.0["status"]["phase"], self.is_ready())
    }
}

/// What a pod keeps unless it is replaced.
pub fn identities(pods: &[Pod]) -> Vec<(String, String)> {
    pods.iter().map(|pod| (pod.uid(), pod.ip())).collect()
}

/// The restarts of every container in these pods.
pub fn total_restarts(pods: &[Pod]) -> u64 {
    pods.iter().map(Pod::all_restarts).sum()
}
