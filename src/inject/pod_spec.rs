//! Reading a pod's spec.

use k8s_openapi::api::core::v1::{Container, PodSpec};

/// The containers, then the init containers.
pub fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.containers.iter().chain(spec.init_containers.iter().flatten())
}
