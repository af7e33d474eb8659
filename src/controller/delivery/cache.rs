//! Which revisions stay in memory, within a limit that the namespaces share.

use super::content::Content;
use crate::api::{ConfigMapSet, RevisionName};
use crate::protocol::sops_fingerprint;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Past this, the namespace that has the most loses what was asked for longest ago. It can be read again.
const MAX_BYTES: usize = 128 << 20;
const ENTRY_BYTES: usize = 512;
/// So that a thousand pods that ask for a lost revision cause one look-up.
const FAILURE_MEMORY: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CacheKey {
    pub revision: RevisionName,
    decrypted: bool,
    sops: Option<String>,
}

impl CacheKey {
    pub fn new(set: &ConfigMapSet, revision: &RevisionName, decrypted: bool) -> Self {
        Self { revision: revision.clone(), decrypted, sops: sops_fingerprint(&set.spec) }
    }
}

struct Entry {
    namespace: String,
    outcome: Result<Arc<Content>, String>,
    /// The last use of a content; the time of a failure.
    time: Instant,
}

impl Entry {
    /// A failure counts too, so that those of deleted sets cannot pile up.
    fn size(&self) -> usize {
        self.outcome.as_ref().map_or_else(|error| error.len() + ENTRY_BYTES, |content| content.size())
    }
}

#[derive(Default)]
pub struct ContentCache {
    /// By the set's uid, which keeps a set from reading what an earlier one of its name decrypted.
    of_sets: HashMap<String, HashMap<CacheKey, Entry>>,
    size: usize,
}

impl ContentCache {
    pub fn get(&mut self, set: &str, key: &CacheKey) -> Option<Result<Arc<Content>, String>> {
        let entry = self.of_sets.get_mut(set)?.get_mut(key)?;
        if entry.outcome.is_ok() {
            entry.time = Instant::now();
        }
        (entry.time.elapsed() < FAILURE_MEMORY).then(|| entry.outcome.clone())
    }

    pub fn remember(&mut self, (namespace, set): (&str, &str), key: CacheKey, outcome: Result<Arc<Content>, String>) {
        let entry = Entry { namespace: namespace.to_owned(), outcome, time: Instant::now() };
        self.remove(set, |other| *other == key);
        while self.size + entry.size() > MAX_BYTES
            && let Some((set, oldest)) = self.next_to_drop()
        {
            self.remove(&set, |other| *other == oldest);
        }
        self.size += entry.size();
        self.of_sets.entry(set.to_owned()).or_default().insert(key, entry);
    }

    fn next_to_drop(&self) -> Option<(String, CacheKey)> {
        let all =
            || self.of_sets.iter().flat_map(|(set, cache)| cache.iter().map(move |(key, entry)| (set, key, entry)));
        let mut sizes: HashMap<&str, usize> = HashMap::new();
        all().for_each(|(_, _, entry)| *sizes.entry(&entry.namespace).or_default() += entry.size());
        let rank = |entry: &Entry| (std::cmp::Reverse(sizes.get(entry.namespace.as_str()).copied()), entry.time);
        all().min_by_key(|(_, _, entry)| rank(entry)).map(|(set, key, _)| (set.clone(), key.clone()))
    }

    pub fn remove(&mut self, set: &str, goes: impl Fn(&CacheKey) -> bool) {
        let Some(cache) = self.of_sets.get_mut(set) else { return };
        self.size -= cache.extract_if(|key, _| goes(key)).map(|(_, entry)| entry.size()).sum::<usize>();
        if cache.is_empty() {
            self.of_sets.remove(set);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::revision::Manifest;

    #[test]
    fn the_content_asked_for_longest_ago_makes_room() {
        let manifest = Manifest::default();
        let half = Arc::new(Content::of_size(MAX_BYTES / 2));
        let key = CacheKey { revision: RevisionName::new("web", &manifest.digest()), decrypted: false, sops: None };
        let mut cache = ContentCache::default();
        for set in ["asked", "idle", "idle"] {
            cache.remember(("shop", set), key.clone(), Ok(half.clone()));
        }
        cache.of_sets.get_mut("idle").unwrap().get_mut(&key).unwrap().time -= Duration::from_millis(500);
        cache.get("asked", &key);

        cache.remember(("shop", "new"), key.clone(), Ok(half));

        assert_eq!(["asked", "idle", "new"].map(|set| cache.get(set, &key).is_some()), [true, false, true]);
        ["asked", "new"].into_iter().for_each(|set| cache.remove(set, |_| true));
        assert_eq!((cache.size, cache.of_sets.len()), (0, 0));
    }

    #[test]
    fn a_namespace_that_fills_the_cache_pushes_out_only_its_own() {
        let manifest = Manifest::default();
        let key = CacheKey { revision: RevisionName::new("web", &manifest.digest()), decrypted: false, sops: None };
        let of_size = |size| Ok(Arc::new(Content::of_size(size)));
        let mut cache = ContentCache::default();
        cache.remember(("quiet", "small"), key.clone(), of_size(1000));

        (0..10).for_each(|set| cache.remember(("busy", &set.to_string()), key.clone(), of_size(MAX_BYTES / 4)));

        assert!(cache.get("small", &key).is_some() && cache.size <= MAX_BYTES);
    }
}
