//! The stored revisions: their records, and the metadata of the ConfigMaps with their content.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PartialObjectMeta};
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;

use crate::api::{ConfigRevision, keys};
use crate::k8s::{Cache, Guarded, Key, Notifier};

pub type Chunk = PartialObjectMeta<ConfigMap>;

#[derive(Default)]
pub struct Revisions {
    pub records: Cache<ConfigRevision>,
    pub chunks: Cache<Chunk>,
    /// By set: one of its records or chunks changed.
    pub of_set_changed: Notifier,
    /// By namespace, what its revisions take in the cluster. Forged sizes cannot overflow it.
    stored_bytes: Mutex<HashMap<String, u128>>,
}

fn stored_size(revision: Option<&ConfigRevision>) -> u128 {
    revision.map_or(0, |revision| revision.spec.stored_size.unsigned_abs().into())
}

impl Revisions {
    pub async fn follow(&self, client: &Client) {
        let of_sets = || Config::default().labels(keys::SET);
        tokio::join!(
            self.records.follow::<Guarded<ConfigRevision>>(
                Api::all(client.clone()),
                of_sets(),
                |key, before, after| {
                    self.recount(&key.namespace, before, after);
                    self.notify_set(key, after.or(before).map(Resource::meta));
                }
            ),
            self.chunks.follow::<Chunk>(Api::all(client.clone()), of_sets(), |key, before, after| {
                self.notify_set(key, after.or(before).map(Resource::meta));
            }),
        );
    }

    pub async fn filled(&self) {
        tokio::join!(self.records.filled(), self.chunks.filled());
    }

    fn notify_set(&self, key: &Key, metadata: Option<&ObjectMeta>) {
        if let Some(set) = metadata.and_then(|metadata| metadata.labels.as_ref()?.get(keys::SET)) {
            self.of_set_changed.notify(&key.sibling(set));
        }
    }

    fn recount(&self, namespace: &str, before: Option<&ConfigRevision>, after: Option<&ConfigRevision>) {
        let mut totals = self.stored_bytes.lock();
        let total = (totals.remove(namespace).unwrap_or(0) + stored_size(after)).saturating_sub(stored_size(before));
        if total > 0 {
            totals.insert(namespace.to_owned(), total);
        }
    }

    /// What the other revisions of its namespace take in the cluster.
    pub fn stored_beside(&self, revision: &Key) -> u128 {
        let total = self.stored_bytes.lock().get(&revision.namespace).copied().unwrap_or(0);
        total.saturating_sub(stored_size(self.records.get(revision).as_deref()))
    }

    /// Newest first.
    pub fn of_set(&self, set: &Key) -> Vec<Arc<ConfigRevision>> {
        let is_own = |revision: &ConfigRevision| revision.labels().get(keys::SET) == Some(&set.name);
        let mut revisions = self.records.find(&set.sibling(&format!("{}-", set.name)), is_own);
        revisions.sort_by_key(|revision| std::cmp::Reverse(revision.creation_timestamp()));
        revisions
    }
}
