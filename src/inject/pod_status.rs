//! The annotation `cmset.dev/status`, and what else people are shown of a pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::{Deserialize, Serialize, Serializer};

use super::{Injection, is_for_windows, selects};
use crate::api::{ConfigMapSet, RevisionName, keys};

/// One set's part of the annotation.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSetStatus {
    pub assigned: Option<RevisionName>,
    pub active: Option<RevisionName>,
    pub last_known_good: Option<RevisionName>,
    pub error: Option<String>,
    /// The version that the pod counts towards; absent for the main one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

impl PodSetStatus {
    /// From each set's part. What is absent is left out.
    pub fn annotation(statuses: &BTreeMap<&String, Self>) -> String {
        let statuses: BTreeMap<_, _> = statuses.iter().map(|(set, set_status)| (set, Sparse(set_status))).collect();
        serde_json::to_string(&statuses).unwrap_or_default()
    }
}

/// Annotations are compared as text, so another order would write every pod again.
struct Sparse<'a>(&'a PodSetStatus);

impl Serialize for Sparse<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let PodSetStatus { assigned, active, last_known_good, error, version } = self.0;
        let revisions = [("assigned", assigned), ("active", active), ("lastKnownGood", last_known_good)];
        let revisions = revisions.into_iter().filter_map(|(key, name)| Some((key, name.as_ref()?.as_str())));
        let texts = [("error", error), ("version", version)]
            .into_iter()
            .filter_map(|(key, text)| Some((key, text.as_deref()?)));
        out.collect_map(revisions.chain(texts))
    }
}

/// A pod as `cmset status` and the dashboard show it.
#[derive(Clone, PartialEq, Serialize)]
pub struct PodSummary {
    pub name: String,
    pub ready: bool,
    pub injected: bool,
    /// Such a pod is left without a reloader.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub windows: bool,
    /// It is out of its Services for a restart, so its app may still run the files from before.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drained: bool,
    #[serde(flatten)]
    pub set_status: PodSetStatus,
}

impl PodSummary {
    /// `None` for a pod that the set's status does not count.
    pub fn of(pod: &Pod, set: &ConfigMapSet) -> Option<Self> {
        let (spec, status, name) = (pod.spec.as_ref()?, pod.status.as_ref()?, set.name_any());
        let is_gone = pod.metadata.deletion_timestamp.is_some()
            || matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        if is_gone || !selects(set, pod.labels()) || pod.labels().contains_key(keys::VALIDATES) {
            return None;
        }
        let statuses = pod.annotations().get(keys::POD_STATUS).and_then(|text| serde_json::from_str(text).ok());
        let has = |kind: &str, value: &str| {
            status.conditions.iter().flatten().any(|it| it.type_ == kind && it.status == value)
        };
        Some(Self {
            name: pod.name_any(),
            ready: has("Ready", "True"),
            drained: has(keys::IN_SERVICE, "False"),
            injected: Injection::of(spec).carries(&name),
            windows: is_for_windows(spec),
            set_status: statuses
                .and_then(|mut statuses: BTreeMap<String, PodSetStatus>| statuses.remove(&name))
                .unwrap_or_default(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_leaves_out_what_is_absent() {
        let (set, set_status) =
            ("web".to_owned(), PodSetStatus { active: "web-0b1c2d3e4f5a".parse().ok(), ..PodSetStatus::default() });
        assert_eq!(PodSetStatus::annotation(&[(&set, set_status)].into()), r#"{"web":{"active":"web-0b1c2d3e4f5a"}}"#);
    }

    #[test]
    fn a_released_annotation_is_written_again_as_it_was() {
        let released = r#"{"web":{"assigned":"web-111111111111","active":"web-222222222222","lastKnownGood":"web-333333333333","error":"full"}}"#;
        let statuses: BTreeMap<String, PodSetStatus> = serde_json::from_str(released).unwrap();
        assert_eq!(
            PodSetStatus::annotation(&statuses.iter().map(|(set, set_status)| (set, set_status.clone())).collect()),
            released
        );
    }
}
