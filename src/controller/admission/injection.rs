//! The patch that a new pod gets, by what the caches hold now.

use std::sync::Arc;

use json_patch::Patch;
use kube::ResourceExt;
use kube::core::DynamicObject;

use crate::api::{ConfigMapSet, RevisionName, is_commit_prefix, keys};
use crate::controller::index::{Revisions, Sidecars};
use crate::inject::{Sidecar, inject};
use crate::k8s::Key;
use crate::rollout;

#[derive(Clone)]
pub struct Injector {
    pub sidecars: Arc<Sidecars>,
    pub revisions: Arc<Revisions>,
}

impl Injector {
    /// `sets` are those that select the pod. The error is why it is refused.
    pub fn patch_for(&self, namespace: &str, pod: &DynamicObject, sets: &[Arc<ConfigMapSet>]) -> Result<Patch, String> {
        if sets.is_empty() {
            return match pod.labels().get(keys::INJECT).map(String::as_str) {
                Some("true") => Err(format!(
                    "the pod is labelled {}: \"true\", but no ConfigMapSet in its namespace selects it yet; \
                     create one, or remove the label",
                    keys::INJECT
                )),
                _ => Ok(Patch::default()),
            };
        }
        for set in sets {
            let key = keys::commit_pin(&set.name_any());
            if let Some(sha) = pod.annotations().get(&key).filter(|sha| !is_commit_prefix(sha)) {
                return Err(format!("annotation {key} is {sha:?}; give a commit sha of 7 to 40 hex digits"));
            }
        }
        let before = serde_json::to_value(pod).map_err(|error| error.to_string())?;
        let sets: Vec<&ConfigMapSet> = sets.iter().map(Arc::as_ref).collect();
        let is_stored = |name: RevisionName| self.revisions.records.get(&Key::new(namespace, name.as_str())).is_some();
        let expects_files = sets.iter().all(|set| match pod.annotations().get(&keys::commit_pin(&set.name_any())) {
            Some(sha) => rollout::known_pin(set, sha).is_some_and(is_stored),
            None => rollout::serves_new_pods(set),
        });
        let after = inject(&before, &sets, &Sidecar { expects_files, ..self.sidecars.for_new_pod(&sets)? })?;
        Ok(json_patch::diff(&before, &after))
    }
}
