//! The annotation `cmset.dev/status`, and what else people are shown of a pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Shape, selects};
use crate::api::{ConfigMapSet, RevisionName, keys};

/// One set's part of the annotation.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct View {
    pub assigned: Option<RevisionName>,
    pub active: Option<RevisionName>,
    pub last_known_good: Option<RevisionName>,
    pub error: Option<String>,
}

impl View {
    /// From each set's view. What is absent is left out.
    pub fn annotation(views: &BTreeMap<&String, Self>) -> String {
        let mut annotation = json!({});
        json_patch::merge(&mut annotation, &json!(views));
        annotation.to_string()
    }
}

/// A pod as `cmset status` and the dashboard show it.
#[derive(Clone, PartialEq, Serialize)]
pub struct PodView {
    pub name: String,
    pub ready: bool,
    pub injected: bool,
    #[serde(flatten)]
    pub view: View,
}

impl PodView {
    /// `None` for a pod that the set's status does not count.
    pub fn of(pod: &Pod, set: &ConfigMapSet) -> Option<Self> {
        let (spec, status, name) = (pod.spec.as_ref()?, pod.status.as_ref()?, set.name_any());
        let is_gone = pod.metadata.deletion_timestamp.is_some()
            || matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        if is_gone || !selects(set, pod.labels()) || pod.labels().contains_key(keys::VALIDATES) {
            return None;
        }
        let views = pod.annotations().get(keys::POD_STATUS).and_then(|text| serde_json::from_str(text).ok());
        Some(Self {
            name: pod.name_any(),
            ready: status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True"),
            injected: Shape::of(spec).carries(&name),
            view: views.and_then(|mut views: BTreeMap<String, View>| views.remove(&name)).unwrap_or_default(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_leaves_out_what_is_absent() {
        let (set, view) = ("web".to_owned(), View { active: "web-0b1c2d3e4f5a".parse().ok(), ..View::default() });
        assert_eq!(View::annotation(&[(&set, view)].into()), r#"{"web":{"active":"web-0b1c2d3e4f5a"}}"#);
    }
}
