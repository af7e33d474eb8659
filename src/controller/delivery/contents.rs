//! Revisions as pods receive them, in memory. This is the only place in the controller where plaintext stays.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use kube::ResourceExt;
use parking_lot::Mutex;

use crate::api::{ConfigMapSet, Digest, RevisionName};
use crate::controller::index::{Credentials, Revisions};
use crate::k8s::{FairSemaphore, Key, Permit};
use crate::protocol::{Listing, PIECE_BYTES, Part, Sections, sops_fingerprint};
use crate::revision::decrypt::Encrypted;
use crate::revision::{Extent, FileHash, Files, Limits, Manifest};
use crate::store::{Loaded, Store};

/// Past this, the namespace that has the most loses what was asked for longest ago. It can be read again.
const MAX_BYTES: usize = 128 << 20;
const SLOT_BYTES: usize = 512;
/// What even the smallest load counts as, so that few run at once.
const LEAST_LOAD_BYTES: u64 = 32 << 20;
/// So that a thousand pods that ask for a lost revision cause one look-up.
const FAILURE_MEMORY: Duration = Duration::from_secs(1);

pub struct Content {
    whole_listing: Bytes,
    sections: Sections,
    files: HashMap<FileHash, Bytes>,
    size: usize,
    pub extent: Extent,
}

impl Content {
    pub fn new(digest: Digest, files: &Files, manifest: Manifest) -> Result<Self, serde_json::Error> {
        let by_hash = manifest.0.values().zip(files.values()).map(|(entry, file)| (entry.hash, file.bytes.clone()));
        let files: HashMap<FileHash, Bytes> = by_hash.collect();
        let extent = Extent { size: manifest.size(), files: manifest.0.len() as u64 };
        let listing = Listing { digest, manifest };
        let whole_listing = Bytes::from(serde_json::to_vec(&listing)?);
        let size = 2 * whole_listing.len() + files.values().map(Bytes::len).sum::<usize>();
        Ok(Self { whole_listing, sections: Sections::of(&listing)?, files, size, extent })
    }

    /// In memory.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn file(&self, hash: &FileHash) -> Option<&Bytes> {
        self.files.get(hash)
    }

    pub fn piece(&self, part: &Part) -> Result<Bytes, String> {
        let listing;
        let (mut offset, sources) = match part {
            Part::Listing { offset, known } => {
                listing = self.sections.abridged(known).map_or_else(|| self.whole_listing.clone(), Bytes::from);
                (*offset, vec![Some(&listing)])
            }
            Part::Files { hashes, offset } => (*offset, hashes.iter().map(|hash| self.files.get(hash)).collect()),
            Part::Variables(_) | Part::Refresh => return Err("variables are not sent".into()),
        };
        let mut piece = BytesMut::new();
        for source in sources {
            let rest = source
                .and_then(|bytes| bytes.get(std::mem::take(&mut offset)..))
                .ok_or("the revision has no such part")?;
            piece.extend_from_slice(&rest[..rest.len().min(PIECE_BYTES - piece.len())]);
        }
        Ok(piece.freeze())
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Id {
    revision: RevisionName,
    decrypted: bool,
    sops: Option<String>,
}

struct Slot {
    namespace: String,
    outcome: Result<Arc<Content>, String>,
    /// The last use of a content; the time of a failure.
    time: Instant,
}

impl Slot {
    /// A failure counts too, so that those of deleted sets cannot pile up.
    fn size(&self) -> usize {
        self.outcome.as_ref().map_or_else(|error| error.len() + SLOT_BYTES, |content| content.size)
    }
}

#[derive(Default)]
struct Slots {
    /// By the set's uid, which keeps a set from reading what an earlier one of its name decrypted.
    of_sets: HashMap<String, HashMap<Id, Slot>>,
    size: usize,
}

impl Slots {
    fn get(&mut self, set: &str, id: &Id) -> Option<Result<Arc<Content>, String>> {
        let slot = self.of_sets.get_mut(set)?.get_mut(id)?;
        if slot.outcome.is_ok() {
            slot.time = Instant::now();
        }
        (slot.time.elapsed() < FAILURE_MEMORY).then(|| slot.outcome.clone())
    }

    fn remember(&mut self, (namespace, set): (&str, &str), id: Id, outcome: Result<Arc<Content>, String>) {
        let slot = Slot { namespace: namespace.to_owned(), outcome, time: Instant::now() };
        self.remove(set, |other| *other == id);
        while self.size + slot.size() > MAX_BYTES
            && let Some((set, oldest)) = self.next_to_drop()
        {
            self.remove(&set, |other| *other == oldest);
        }
        self.size += slot.size();
        self.of_sets.entry(set.to_owned()).or_default().insert(id, slot);
    }

    fn next_to_drop(&self) -> Option<(String, Id)> {
        let all = || self.of_sets.iter().flat_map(|(set, slots)| slots.iter().map(move |(id, slot)| (set, id, slot)));
        let mut sizes: HashMap<&str, usize> = HashMap::new();
        all().for_each(|(_, _, slot)| *sizes.entry(&slot.namespace).or_default() += slot.size());
        let rank = |slot: &Slot| (std::cmp::Reverse(sizes.get(slot.namespace.as_str()).copied()), slot.time);
        all().min_by_key(|(_, _, slot)| rank(slot)).map(|(set, id, _)| (set.clone(), id.clone()))
    }

    fn remove(&mut self, set: &str, goes: impl Fn(&Id) -> bool) {
        let Some(slots) = self.of_sets.get_mut(set) else { return };
        self.size -= slots.extract_if(|id, _| goes(id)).map(|(_, slot)| slot.size()).sum::<usize>();
        if slots.is_empty() {
            self.of_sets.remove(set);
        }
    }
}

pub struct Contents {
    store: Store,
    credentials: Arc<Credentials>,
    limits: Limits,
    slots: Mutex<Slots>,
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
            slots: Mutex::default(),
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
        let id = Id {
            revision: revision.clone(),
            decrypted: set.spec.decryption.is_some(),
            sops: sops_fingerprint(&set.spec),
        };
        self.slots.lock().remember(
            (&set.namespace().unwrap_or_default(), &set.uid().unwrap_or_default()),
            id,
            Ok(content),
        );
    }

    /// Drops a set's contents, but for those that `keep` names.
    pub fn forget(&self, set_uid: &str, keep: impl Fn(&RevisionName) -> bool) {
        self.slots.lock().remove(set_uid, |id| !keep(&id.revision));
    }

    pub async fn get(
        &self,
        set: &ConfigMapSet,
        revision: &RevisionName,
        decrypted: bool,
    ) -> Result<Arc<Content>, String> {
        let (uid, id) = (
            set.uid().unwrap_or_default(),
            Id { revision: revision.clone(), decrypted, sops: sops_fingerprint(&set.spec) },
        );
        let get = || self.slots.lock().get(&uid, &id);
        if let Some(known) = get() {
            return known;
        }
        let _permit = self.reserve(&set.namespace().unwrap_or_default(), revision).await;
        if let Some(known) = get() {
            return known;
        }
        let outcome = self.load(set, revision, decrypted).await.map(Arc::new).map_err(|error| error.to_string());
        self.slots.lock().remember((&set.namespace().unwrap_or_default(), &uid), id, outcome.clone());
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::revision::text_files;

    #[test]
    fn the_content_asked_for_longest_ago_makes_room() {
        let manifest = Manifest::default();
        let empty = || Content::new(manifest.digest(), &Files::new(), manifest.clone()).unwrap();
        let half = Arc::new(Content { size: MAX_BYTES / 2, ..empty() });
        let id = Id { revision: RevisionName::new("web", &manifest.digest()), decrypted: false, sops: None };
        let mut slots = Slots::default();
        for set in ["asked", "idle", "idle"] {
            slots.remember(("shop", set), id.clone(), Ok(half.clone()));
        }
        slots.of_sets.get_mut("idle").unwrap().get_mut(&id).unwrap().time -= Duration::from_millis(500);
        slots.get("asked", &id);

        slots.remember(("shop", "new"), id.clone(), Ok(half));

        assert_eq!(["asked", "idle", "new"].map(|set| slots.get(set, &id).is_some()), [true, false, true]);
        ["asked", "new"].into_iter().for_each(|set| slots.remove(set, |_| true));
        assert_eq!((slots.size, slots.of_sets.len()), (0, 0));
    }

    #[test]
    fn a_namespace_that_fills_the_cache_pushes_out_only_its_own() {
        let manifest = Manifest::default();
        let id = Id { revision: RevisionName::new("web", &manifest.digest()), decrypted: false, sops: None };
        let of_size = |size| {
            Ok(Arc::new(Content { size, ..Content::new(manifest.digest(), &Files::new(), manifest.clone()).unwrap() }))
        };
        let mut slots = Slots::default();
        slots.remember(("quiet", "small"), id.clone(), of_size(1000));

        (0..10).for_each(|set| slots.remember(("busy", &set.to_string()), id.clone(), of_size(MAX_BYTES / 4)));

        assert!(slots.get("small", &id).is_some() && slots.size <= MAX_BYTES);
    }

    #[test]
    fn a_piece_runs_across_files_and_stops_at_its_size() {
        let big = "b".repeat(PIECE_BYTES);
        let files = text_files(&[("a", "hello"), ("big", &big)]);
        let manifest = Manifest::of(&files);
        let content = Content::new(manifest.digest(), &files, manifest).unwrap();
        let hashes = vec![FileHash::of(b"hello"), FileHash::of(big.as_bytes())];

        let piece = content.piece(&Part::Files { hashes: hashes.clone(), offset: 3 }).unwrap();
        assert_eq!((&piece[..4], piece.len()), (&b"lobb"[..], PIECE_BYTES));
        assert!(content.piece(&Part::Files { hashes, offset: 6 }).is_err());
        assert!(content.piece(&Part::Files { hashes: vec![FileHash::of(b"other")], offset: 0 }).is_err());
        assert!(content.piece(&Part::Listing { offset: usize::MAX, known: Vec::new() }).is_err());
    }
}
