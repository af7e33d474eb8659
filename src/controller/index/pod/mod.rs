//! What the controller keeps of a pod.

mod containers;
mod excuses;
mod from_pod;
mod state;
mod status;
mod workload;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;

pub use self::status::PULL_FAILURES;
pub use self::workload::{controller_of, workload};
use crate::api::{Labels, Resources, keys};
use crate::inject::{Injection, RELOADER};
use crate::k8s::Key;
use crate::restart::class_upgrade::Pull;
use crate::restart::{Container, Record, Subject, is_rewrite_of};
use crate::rollout::Crash;

#[derive(Clone, PartialEq)]
pub struct PodInfo {
    pub key: Key,
    pub uid: String,
    pub resource_version: String,
    pub labels: Arc<Labels>,
    pub injection: Injection,
    /// The uid of the controller that would replace it.
    pub owner: Option<String>,
    /// In words; empty unless it is injected.
    pub workload: Box<str>,
    pub terminating: bool,
    deleted_at: Option<Timestamp>,
    pub finished: bool,
    pub containers_ready: bool,
    /// The annotation `cmset.dev/restart`.
    pub record: Record,
    /// The annotation `cmset.dev/status`.
    pub status_annotation: Option<String>,
    pub node: Option<String>,
    /// The resources that the kubelet has given the reloader, and why it will not give it others.
    pub granted: Option<Resources>,
    pub resize_refusal: Option<String>,
    /// Why it is waiting with a resize, or failing at it, and since when. Either may pass.
    pub resize_delay: Option<Box<(String, Timestamp)>>,
    /// The attempt for which the leader has marked it for an upgrade.
    pub upgrade_mark: Option<Box<str>>,
    /// For a pod that pulls a class's image.
    pub pull: Option<Pull>,
    /// While the app has not started: the reloader's last run that ended, and why it had no files.
    pub failed_start: Option<Box<(String, String)>>,
    pub created: Timestamp,
    /// By set.
    pins: BTreeMap<String, String>,
    pub of_job: bool,
    pub is_for_windows: bool,
    /// The image that cmset first asked for its reloader. A pod from an earlier release does not say.
    injected_image: Option<String>,
    ready_since: Option<Timestamp>,
    unready_since: Option<Timestamp>,
    /// It is unready for a reason that no revision can have.
    excused: bool,
    /// The node controller has marked it unready, as it does when the node stops reporting.
    pub marked_lost: bool,
    /// The condition of the readiness gate `cmset.dev/in-service`.
    in_service: bool,
    /// Only its reloader, which has ended once, keeps it from being Ready. No revision is to blame for that.
    awaits_reloader: bool,
    /// Only for an injected pod.
    containers: BTreeMap<String, Container>,
    /// Those of `containers` that are sidecars.
    init_containers: Vec<String>,
    /// The plain init container that runs now, and since when.
    running_init: Option<Box<(String, Timestamp)>>,
    /// The failures of plain init containers, by name.
    init_failures: BTreeMap<String, Crash>,
}

impl PodInfo {
    pub fn pin(&self, set: &str) -> Option<&String> {
        self.pins.get(set).filter(|_| !self.finished)
    }

    /// Whether nothing but the copy of its reloader's report has been written since `before`. No plan reads those.
    pub fn has_only_new_status_metadata(&self, before: &Self) -> bool {
        let without_it = |pod: &Self| {
            let mut labels = Labels::clone(&pod.labels);
            labels.retain(|key, _| !key.starts_with(keys::REVISION_LABEL_PREFIX));
            Self { resource_version: String::new(), status_annotation: None, labels: labels.into(), ..pod.clone() }
        };
        self.status_annotation != before.status_annotation && without_it(self) == without_it(before)
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: Some(self.key.namespace.clone()),
            name: Some(self.key.name.clone()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }

    pub fn reloader_runs(&self) -> bool {
        self.containers.get(RELOADER).is_some_and(|reloader| reloader.running_since.is_some())
    }

    pub fn reloader_has_restarted(&self) -> bool {
        self.containers.get(RELOADER).is_some_and(|reloader| reloader.last_end.is_some())
    }

    /// Whether the reloader was given `image`, whatever a policy or a restart in place has made of the string since.
    pub fn has_reloader_image(&self, image: &str) -> bool {
        let Some(own) = self.containers.get(RELOADER).map(|it| self.record.original(RELOADER, it)) else {
            return false;
        };
        match self.record.upgraded_to.as_ref().or(self.injected_image.as_ref()) {
            _ if own == image => true,
            Some(asked) => asked == image && is_rewrite_of(own, image),
            None => own.split_once('@').is_some_and(|(named, _)| named == image),
        }
    }

    /// The pod spec's list that holds this container.
    pub fn list_of(&self, container: &str) -> &'static str {
        if self.init_containers.iter().any(|name| name == container) { "initContainers" } else { "containers" }
    }

    /// The pod as a restart in place sees it.
    pub fn subject(&self, connected: Option<bool>) -> Subject<'_> {
        Subject {
            record: &self.record,
            containers: &self.containers,
            in_service: self.injection.has_gate.then_some(self.in_service),
            ready: self.ready_since.is_some(),
            has_owner: self.owner.is_some(),
            connected,
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_rewritten_image_counts_only_as_the_one_that_was_asked_for() {
        let has = |own: &str, annotations: serde_json::Value| {
            let mounts = json!([{"name": "web", "mountPath": "/cmset/sets/web"}]);
            let reloader = json!({"name": RELOADER, "image": own, "restartPolicy": "Always", "volumeMounts": mounts});
            let pod = json!({"metadata": {"annotations": annotations}, "spec": {"initContainers": [reloader]}});
            PodInfo::from(from_value::<Pod>(pod).unwrap()).has_reloader_image("new.test/cmset:2")
        };
        let injected = |image: &str| json!({keys::RELOADER_IMAGE: image});
        assert!(has("mirror.test/cmset@sha256:aa", injected("new.test/cmset:2")));
        assert!(has("mirror.test/cmset:2", json!({keys::RESTART: r#"{"upgradedTo": "new.test/cmset:2"}"#})));
        assert!(has("new.test/cmset:2@sha256:aa", json!({})));
        assert!(!has("old.test/cmset:2", injected("old.test/cmset:2")));
        assert!(!has("old.test/cmset:2", json!({})) && !has("new.test/cmset@sha256:aa", json!({})));
    }
}
