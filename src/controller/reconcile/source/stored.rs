//! Whether a revision is whole in the cluster. It is read back once, and again only when a part is replaced.

use std::collections::HashMap;
use std::sync::Arc;

use crate::api::{ConfigMapSet, RevisionName, SourceError};
use crate::controller::delivery::Contents;
use crate::controller::index::Revisions;
use crate::k8s::Key;
use crate::store::{self, Store};

/// What reads revisions back, for every set.
pub struct Verifier {
    pub store: Store,
    pub revisions: Arc<Revisions>,
    pub contents: Arc<Contents>,
}

/// What is known of one set's revisions.
pub struct Stored<'a> {
    verifier: &'a Verifier,
    set: &'a Key,
    /// The uids of each revision's record and chunks when it was read back. All are immutable.
    verified: HashMap<RevisionName, Vec<String>>,
    /// Whether the set's present keys decrypt each.
    opened: HashMap<RevisionName, Result<(), SourceError>>,
}

impl<'a> Stored<'a> {
    pub fn new(verifier: &'a Verifier, set: &'a Key) -> Self {
        Self { verifier, set, verified: HashMap::new(), opened: HashMap::new() }
    }

    fn parts(&self, revision: &RevisionName) -> Option<Vec<String>> {
        let revisions = &self.verifier.revisions;
        let record = revisions.records.get(&self.set.sibling(revision.as_str()))?;
        let chunks = record.spec.config_maps.iter().map(|chunk| revisions.chunks.uid(&self.set.sibling(chunk)));
        [record.metadata.uid.clone()].into_iter().chain(chunks).collect()
    }

    pub async fn is_intact(&mut self, revision: &RevisionName) -> bool {
        let parts = self.parts(revision);
        if parts.is_some() && parts.as_ref() == self.verified.get(revision) {
            return true;
        }
        // The caches may lag behind a write, so only the API server can say that a part is missing.
        let _permit = self.verifier.contents.reserve(&self.set.namespace, revision).await;
        match self.verifier.store.load(&self.set.namespace, revision).await {
            Ok(_) => {
                self.verified.extend(parts.map(|parts| (revision.clone(), parts)));
                true
            }
            Err(store::Error::Api(_)) => parts.is_some(),
            Err(store::Error::Lost(..)) => false,
        }
    }

    /// Decrypts it afresh, since what is in memory may have been opened with a key that is gone.
    pub async fn opens(&mut self, set: &ConfigMapSet, revision: &RevisionName) -> Result<(), SourceError> {
        if let Some(known) = self.opened.get(revision).or(set.spec.decryption.is_none().then_some(&Ok(()))) {
            return known.clone();
        }
        let _permit = self.verifier.contents.reserve(&self.set.namespace, revision).await;
        let verdict = match self.verifier.contents.load(set, revision, true).await.map_err(|it| it.downcast()) {
            Ok(_) => Ok(()),
            Err(Ok(refusal)) => Err(refusal),
            // It could not be read, which says nothing about the keys.
            Err(Err(_)) => return Ok(()),
        };
        self.opened.insert(revision.clone(), verdict.clone());
        verdict
    }

    pub fn forget_keys(&mut self) {
        self.opened.clear();
    }

    pub fn forget_collected(&mut self) {
        let revisions = &self.verifier.revisions.records;
        self.verified.retain(|revision, _| revisions.get(&self.set.sibling(revision.as_str())).is_some());
        self.opened.retain(|revision, _| revisions.get(&self.set.sibling(revision.as_str())).is_some());
    }
}
