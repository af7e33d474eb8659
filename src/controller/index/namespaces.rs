//! What is kept of a namespace.

use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use kube::api::ObjectMeta;

use crate::api::{Freeze, keys};
use crate::inject::{Mesh, SkippedPorts};

#[derive(Default)]
pub struct NamespaceInfo {
    pub skipped_ports: SkippedPorts,
    pub freeze: Option<Freeze>,
    /// Its uid and its signed actions, if it has any.
    pub signed: Option<Box<ObjectMeta>>,
}

impl From<Namespace> for NamespaceInfo {
    fn from(namespace: Namespace) -> Self {
        let ports = |mesh: Mesh| Some((mesh, namespace.annotations().get(mesh.annotation())?.clone()));
        let signed = namespace.annotations().get_key_value(keys::ACTIONS).map(|(key, actions)| {
            let annotations = Some([(key.clone(), actions.clone())].into());
            Box::new(ObjectMeta { uid: namespace.uid(), annotations, ..ObjectMeta::default() })
        });
        Self {
            skipped_ports: Mesh::ALL.into_iter().filter_map(ports).collect(),
            freeze: Freeze::of(&namespace.metadata),
            signed,
        }
    }
}
