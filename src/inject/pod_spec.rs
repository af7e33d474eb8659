//! Reading and editing the lists of a pod's spec.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde::Deserialize;
use serde_json::Value;

/// The containers, then the init containers.
pub fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.containers.iter().chain(spec.init_containers.iter().flatten())
}

/// Edits a list of an object, and leaves no empty list behind.
pub(super) fn edit_list(object: &mut Value, key: &str, edit: impl FnOnce(&mut Vec<Value>)) {
    let Some(object) = object.as_object_mut() else { return };
    let mut list = match object.remove(key) {
        Some(Value::Array(list)) => list,
        _ => Vec::new(),
    };
    edit(&mut list);
    if !list.is_empty() {
        object.insert(key.to_owned(), Value::Array(list));
    }
}

pub(super) fn edit_containers(spec: &mut Value, mut edit: impl FnMut(&mut Value)) {
    for list in ["containers", "initContainers"] {
        edit_list(spec, list, |containers| containers.iter_mut().for_each(&mut edit));
    }
}

pub fn read_spec(pod: &Value) -> Result<PodSpec, String> {
    PodSpec::deserialize(&pod["spec"]).map_err(|error| format!("the pod's spec cannot be read: {error}"))
}
