//! Revisions as pods receive them, in memory. This is the only place in the controller where plaintext stays.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::ResourceExt;
use parking_lot::Mutex;

use super::cache::{CacheKey, ContentCache};
use super::content::Content;
use crate::api::{ConfigMapSet, RevisionName};
use crate::controller::index::{Credentials, Revisions};
use crate::k8s::{FairSemaphore, Key, Permit};
use crate::protocol::Preload;
use crate::revision::decrypt::Encrypted;
use crate::revision::{Limits, Manifest};
use crate::store::{Loaded, Store};

/// What even the smallest load counts as, so that few run at once.
const LEAST_LOAD_BYTES: u64 = 32 << 20;
/// What a pod is about to ask for.
pub struct Download {
    pub set: Arc<ConfigMapSet>,
    pub revision: RevisionName,
    pub decrypted: bool,
    /// The revisions whose files it has.
    pub held: BTreeSet<RevisionName>,
}

pub struct Contents {
    store: Store,
    credentials: Arc<Credentials>,
    limits: Limits,
    cache: Mutex<ContentCache>,
    revisions: Arc<Revisions>,
    /// In bytes.
    loads: FairSemaphore,
}

impl Contents {
    pub fn new(store: Store, credentials: Arc<Credentials>, revisions: Arc<Revisions>, limits: Limits) -> Self {
        Self {
            store,
            credentials,
            limits,
            cache: Mutex::default(),
            revisions,
            loads: FairSemaphore::new(160 << 20, 96 << 20),
        }
    }

    /// Waits for the memory that it takes to read a stored revision: its archive, its files, and their plaintext.
    pub async fn reserve(&self, namespace: &str, revision: &RevisionName) -> Permit {
        let record = self.revisions.records.get(&Key::new(namespace, revision.as_str()));
        let size = record.map_or(self.limits.max_size, |record| record.spec.size.unsigned_abs());
        self.loads.take_many(namespace, size.saturating_mul(3).max(LEAST_LOAD_BYTES)).await
    }

    /// Keeps what was just built, so that the first pod need not wait for the API server.
    pub fn insert(&self, set: &ConfigMapSet, revision: &RevisionName, content: Arc<Content>) {
        let key = CacheKey::new(set, revision, set.spec.decryption.is_some());
        self.cache.lock().remember(
            (&set.namespace().unwrap_or_default(), &set.uid().unwrap_or_default()),
            key,
            Ok(content),
        );
    }

    /// Drops a set's contents, but for those that `keep` names.
    pub fn forget(&self, set_uid: &str, keep: impl Fn(&RevisionName) -> bool) {
        self.cache.lock().remove(set_uid, |key| !keep(&key.revision));
    }

    /// Only from what is in memory, since an assignment must not wait for content.
    pub fn preload(&self, download: &Download) -> Option<Preload> {
        let Download { set, revision, decrypted, held } = download;
        let uid = set.metadata.uid.as_deref()?;
        let get = |revision: &RevisionName| self.cache.lock().get(uid, &CacheKey::new(set, revision, *decrypted))?.ok();
        let (listing, files) = get(revision)?.beyond(&Vec::from_iter(held.iter().filter_map(get)))?;
        Some(Preload { revision: revision.clone(), decrypted: *decrypted, listing, files })
    }

    pub async fn get(
        &self,
        set: &ConfigMapSet,
        revision: &RevisionName,
        decrypted: bool,
    ) -> Result<Arc<Content>, String> {
        let (uid, key) = (set.uid().unwrap_or_default(), CacheKey::new(set, revision, decrypted));
        let get = || self.cache.lock().get(&uid, &key);
        if let Some(known) = get() {
            return known;
        }
        let _permit = self.reserve(&set.namespace().unwrap_or_default(), revision).await;
        if let Some(known) = get() {
            return known;
        }
        let outcome = self.load(set, revision, decrypted).await.map(Arc::new).map_err(|error| error.to_string());
        self.cache.lock().remember((&set.namespace().unwrap_or_default(), &uid), key, outcome.clone());
        outcome
    }

    /// Reads it from the cluster, and does not keep it.
    pub async fn load(&self, set: &ConfigMapSet, revision: &RevisionName, decrypted: bool) -> anyhow::Result<Content> {
        let Loaded { record, mut files, .. } = self.store.load(&set.namespace().unwrap_or_default(), revision).await?;
        // A revision from before the set had encrypted files needs no key.
        let encrypted = Encrypted::new(set.spec.sops_globs())?;
        let needs_key = decrypted && files.iter().any(|(path, file)| encrypted.includes(path, file));
        let identities = if needs_key { self.credentials.identities(set)? } else { None };
        let limits = self.limits;
        tokio::task::spawn_blocking(move || {
            if let Some(identities) = identities {
                files = encrypted.decrypt(&files, &identities, &limits)?.files;
            }
            Ok(Content::new(record.spec.digest, &files, Manifest::of(&files))?)
        })
        .await?
    }
}
