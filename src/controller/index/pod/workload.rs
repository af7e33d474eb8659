//! What a pod belongs to, in words.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;

use crate::rollout::clip;

/// The owner that would replace the pod.
pub fn controller_of(pod: &ObjectMeta) -> Option<&OwnerReference> {
    pod.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

/// The same for every pod of a workload, and for every ReplicaSet of a Deployment; empty for a pod that has none.
pub fn workload(pod: &ObjectMeta) -> String {
    let hash = pod.labels.as_ref().and_then(|labels| labels.get("pod-template-hash")).map(|hash| format!("-{hash}"));
    let Some(owner) = controller_of(pod) else {
        return String::new();
    };
    let deployment = hash.and_then(|hash| owner.name.strip_suffix(&hash));
    let (kind, name) = deployment.map_or((owner.kind.as_str(), owner.name.as_str()), |name| ("Deployment", name));
    clip(&format!("the pods of {kind} {name}"), 300)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_deployment_is_one_workload_through_its_updates() {
        let of = |kind: &str, name: &str, labels: serde_json::Value| {
            let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "", "controller": true});
            workload(&from_value(json!({"labels": labels, "ownerReferences": [owner]})).unwrap())
        };
        assert_eq!(of("ReplicaSet", "web-5d4", json!({"pod-template-hash": "5d4"})), "the pods of Deployment web");
        assert_eq!(of("StatefulSet", "db", json!({})), "the pods of StatefulSet db");
        assert_eq!(workload(&from_value(json!({"name": "probe"})).unwrap()), "");
    }
}
