//! The actions on a set whose users the webhook has vouched for.

use std::sync::Arc;

use kube::ResourceExt;

use crate::api::{ConfigMapSet, RecordedAction};
use crate::controller::admission::Certificates;
use crate::controller::index::NamespaceInfo;
use crate::k8s::{Cache, Key};

pub struct Actions {
    pub namespaces: Arc<Cache<NamespaceInfo>>,
    pub certificates: Certificates,
}

impl Actions {
    /// The set's own, and the freezes of its namespace since it was made.
    pub fn signed(&self, set: &ConfigMapSet) -> Vec<RecordedAction> {
        let Some(signer) = self.certificates.signer() else { return Vec::new() };
        let namespace =
            self.namespaces.get(&Key::cluster_scoped(&set.namespace().unwrap_or_default())).unwrap_or_default();
        let created = set.metadata.creation_timestamp.as_ref().map(|time| time.0);
        let of_namespace = namespace.signed.iter().flat_map(|metadata| signer.verified(metadata));
        signer.verified(&set.metadata).into_iter().chain(of_namespace.filter(|it| Some(it.time) >= created)).collect()
    }
}
