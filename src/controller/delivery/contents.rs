//! Revisions as pods receive them, in memory. This is the only place in the controller where plaintext stays.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::api::{ConfigMapSet, Digest, RevisionName};
use crate::controller::index::Credentials;
use crate::protocol::{Listing, PIECE_BYTES, Part, Sections};
use crate::revision::{Extent, FileHash, Files, Limits, Manifest, decrypt};
use crate::store::Store;

/// Past this, the revisions that were asked for longest ago are dropped. They can be read from the cluster again.
const MAX_BYTES: usize = 128 << 20;
const SLOT_BYTES: usize = 512;
const CONCURRENT_LOADS: usize = 2;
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

    pub fn piece(&self, part: &Part) -> Result<Bytes, String> {
        let listing;
        let (mut offset, sources) = match part {
            Part::Listing { offset, known } => {
                listing = self.sections.abridged(known).map_or_else(|| self.whole_listing.clone(), Bytes::from);
                (*offset, vec![Some(&listing)])
            }
            Part::Files { hashes, offset } => (*offset, hashes.iter().map(|hash| self.files.get(hash)).collect()),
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
}

struct Slot {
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

    fn remember(&mut self, set: &str, id: Id, outcome: Result<Arc<Content>, String>) {
        let slot = Slot { outcome, time: Instant::now() };
        self.remove(set, |other| *other == id);
        while self.size + slot.size() > MAX_BYTES
            && let Some((set, oldest)) = self.oldest()
        {
            self.remove(&set, |other| *other == oldest);
        }
        self.size += slot.size();
        self.of_sets.entry(set.to_owned()).or_default().insert(id, slot);
    }

    fn oldest(&self) -> Option<(String, Id)> {
        let all = self.of_sets.iter().flat_map(|(set, slots)| slots.iter().map(move |(id, slot)| (set, id, slot.time)));
        all.min_by_key(|(_, _, time)| *time).map(|(set, id, _)| (set.clone(), id.clone()))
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
    loads: Semaphore,
}

impl Contents {
    pub fn new(store: Store, credentials: Arc<Credentials>, limits: Limits) -> Self {
        Self { store, credentials, limits, slots: Mutex::default(), loads: Semaphore::new(CONCURRENT_LOADS) }
    }

    /// Keeps what was just built, so that the first pod need not wait for the API server.
    pub fn insert(&self, set: &ConfigMapSet, revision: &RevisionName, content: Arc<Content>) {
        let id = Id { revision: revision.clone(), decrypted: set.spec.decryption.is_some() };
        self.slots.lock().remember(&set.uid().unwrap_or_default(), id, Ok(content));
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
        let (uid, id) = (set.uid().unwrap_or_default(), Id { revision: revision.clone(), decrypted });
        let get = || self.slots.lock().get(&uid, &id);
        if let Some(known) = get() {
            return known;
        }
        let _permit = self.loads.acquire().await;
        if let Some(known) = get() {
            return known;
        }
        let outcome = self.load(set, revision, decrypted).await.map(Arc::new).map_err(|error| error.to_string());
        self.slots.lock().remember(&uid, id, outcome.clone());
        outcome
    }

    /// Reads it from the cluster, and does not keep it.
    pub async fn load(&self, set: &ConfigMapSet, revision: &RevisionName, decrypted: bool) -> anyhow::Result<Content> {
        let (record, mut files) = self.store.load(&set.namespace().unwrap_or_default(), revision).await?;
        // A revision from before the set had encrypted files needs no key.
        let needs_key = decrypted && files.keys().any(|path| decrypt::plain_path(path).is_some());
        let identities = if needs_key { self.credentials.identities(set)? } else { None };
        let limits = self.limits;
        tokio::task::spawn_blocking(move || {
            if let Some(identities) = identities {
                files = decrypt::files(&files, &identities, &limits)?.files;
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
        let id = Id { revision: RevisionName::new("web", &manifest.digest()), decrypted: false };
        let mut slots = Slots::default();
        for set in ["asked", "idle", "idle"] {
            slots.remember(set, id.clone(), Ok(half.clone()));
        }
        slots.of_sets.get_mut("idle").unwrap().get_mut(&id).unwrap().time -= Duration::from_millis(500);
        slots.get("asked", &id);

        slots.remember("new", id.clone(), Ok(half));

        assert_eq!(["asked", "idle", "new"].map(|set| slots.get(set, &id).is_some()), [true, false, true]);
        ["asked", "new"].into_iter().for_each(|set| slots.remove(set, |_| true));
        assert_eq!((slots.size, slots.of_sets.len()), (0, 0));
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
