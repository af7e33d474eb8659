//! Whether a revision is whole in the cluster. One that this owner did not write is read back once, and any
//! is read again when a part is replaced.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::api::{ConfigMapSet, RevisionName, SourceError};
use crate::controller::delivery::Contents;
use crate::controller::index::Revisions;
use crate::k8s::{Key, Listener};
use crate::store::{self, Parts, Store, StoredChunk};

/// How long the caches may take to show what was written or read. After that the API server is asked.
const CACHE_LAG: Duration = Duration::from_secs(2);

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
    /// What each revision was whole in, and by when the caches should show that.
    verified: HashMap<RevisionName, (Parts, Instant)>,
    /// Whether the set's present keys decrypt each.
    opened: HashMap<RevisionName, Result<(), SourceError>>,
}

impl<'a> Stored<'a> {
    pub fn new(verifier: &'a Verifier, set: &'a Key) -> Self {
        Self { verifier, set, verified: HashMap::new(), opened: HashMap::new() }
    }

    /// Whether the caches show the objects that it was whole in.
    fn is_unchanged(&self, revision: &RevisionName) -> bool {
        let Revisions { records, chunks, .. } = &*self.verifier.revisions;
        self.verified.get(revision).is_some_and(|(parts, _)| {
            records.uid(&self.set.sibling(revision.as_str())).as_ref() == Some(&parts.record_uid)
                && parts.chunks.iter().all(|it| chunks.uid(&self.set.sibling(&it.name)).as_ref() == Some(&it.uid))
        })
    }

    fn is_listed(&self, revision: &RevisionName) -> bool {
        let Revisions { records, chunks, .. } = &*self.verifier.revisions;
        let record = records.get(&self.set.sibling(revision.as_str()));
        record.is_some_and(|it| it.spec.config_maps.iter().all(|name| chunks.get(&self.set.sibling(name)).is_some()))
    }

    pub fn note_whole(&mut self, revision: &RevisionName, parts: Parts) {
        self.verified.insert(revision.clone(), (parts, Instant::now() + CACHE_LAG));
    }

    /// Waits for caches that lag.
    async fn is_still_whole(&self, revision: &RevisionName) -> bool {
        let Some((_, due)) = self.verified.get(revision) else { return false };
        let listener = Listener::to(self.set, &[&self.verifier.revisions.of_set_changed]);
        let shown = async {
            while !self.is_unchanged(revision) {
                listener.wait().await;
            }
        };
        timeout_at(*due, shown).await.is_ok()
    }

    pub async fn is_intact(&mut self, revision: &RevisionName) -> bool {
        if self.is_still_whole(revision).await {
            return true;
        }
        // The caches may lag behind a write, so only the API server can say that a part is missing.
        let _permit = self.verifier.contents.reserve(&self.set.namespace, revision).await;
        self.verified.remove(revision);
        match self.verifier.store.load(&self.set.namespace, revision).await {
            Ok(loaded) => {
                self.note_whole(revision, loaded.parts);
                true
            }
            Err(store::Error::Api(_)) => self.is_listed(revision),
            Err(store::Error::Lost(..)) => false,
        }
    }

    /// By name, the ConfigMaps that a new revision may share: those of targets and stable revisions, which are not
    /// collected meanwhile.
    pub fn shareable(&self, set: &ConfigMapSet) -> HashMap<String, StoredChunk> {
        let versions = set.status.iter().flat_map(|status| status.all_versions());
        let kept = versions.flat_map(|version| [version.target_revision, version.stable_revision]).flatten();
        let whole = kept.filter(|revision| self.is_unchanged(revision)).filter_map(|it| self.verified.get(&it));
        whole.flat_map(|(parts, _)| &parts.chunks).map(|chunk| (chunk.name.clone(), chunk.clone())).collect()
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
        self.verified.retain(|revision, (_, due)| {
            Instant::now() < *due || revisions.get(&self.set.sibling(revision.as_str())).is_some()
        });
        self.opened.retain(|revision, _| revisions.get(&self.set.sibling(revision.as_str())).is_some());
    }
}
