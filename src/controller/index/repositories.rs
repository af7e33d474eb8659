//! The ConfigRepositories, and news of pushes to them.

use std::collections::{BTreeSet, HashMap};
use std::ops::Deref;

use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;

use crate::api::{ConfigRepository, keys};
use crate::git::repository_of;
use crate::k8s::{Cache, Guarded, Key, Notifier};

#[derive(Default)]
pub struct Repositories {
    cache: Cache<ConfigRepository>,
    pub suspended_or_resumed: Notifier,
    pub deleted: Notifier,
    /// Its own push hook has come, or someone has asked for a fetch.
    pub pushed: Notifier,
    /// The same for another ConfigRepository with its URL.
    pub pushed_elsewhere: Notifier,
    by_url: Mutex<HashMap<String, BTreeSet<Key>>>,
    /// The request that this replica last wrote for each. It has announced that push already.
    relayed: Mutex<HashMap<Key, String>>,
}

impl Deref for Repositories {
    type Target = Cache<ConfigRepository>;

    fn deref(&self) -> &Self::Target {
        &self.cache
    }
}

fn url_of(repository: &ConfigRepository) -> Option<String> {
    repository_of(&repository.spec.url)
}

/// A person sets it, and so does a replica that passes a hook on.
fn sync_request(repository: &ConfigRepository) -> Option<&String> {
    repository.annotations().get(keys::SYNC_REQUESTED_AT)
}

impl Repositories {
    pub async fn follow(&self, client: &Client) {
        let api = Api::<Guarded<ConfigRepository>>::all(client.clone());
        self.cache.follow(api, Config::default(), |key, before, after| self.note(key, before, after)).await;
    }

    fn note(&self, key: &Key, before: Option<&ConfigRepository>, after: Option<&ConfigRepository>) {
        if before.is_some_and(|it| it.spec.suspend) != after.is_some_and(|it| it.spec.suspend) {
            self.suspended_or_resumed.notify(key);
        }
        if after.is_none() {
            self.relayed.lock().remove(key);
            self.deleted.notify(key);
        }
        self.reindex(key, before.and_then(url_of), after.and_then(url_of));
        if let Some((before, after)) = before.zip(after)
            && sync_request(before) != sync_request(after)
            && self.relayed.lock().get(key).is_none_or(|own| Some(own) != sync_request(after))
        {
            self.announce_push(key);
        }
    }

    pub fn note_relayed(&self, key: &Key, request: &str) {
        self.relayed.lock().insert(key.clone(), request.to_owned());
    }

    fn reindex(&self, key: &Key, before: Option<String>, after: Option<String>) {
        let mut by_url = self.by_url.lock();
        if let Some(url) = before
            && by_url.get_mut(&url).is_some_and(|keys| keys.remove(key) && keys.is_empty())
        {
            by_url.remove(&url);
        }
        if let Some(url) = after {
            by_url.entry(url).or_default().insert(key.clone());
        }
    }

    /// The other ConfigRepositories with the same URL, in any namespace.
    pub fn sharing_url(&self, key: &Key) -> Vec<Key> {
        let url = self.get(key).as_deref().and_then(url_of);
        let keys = url.and_then(|url| self.by_url.lock().get(&url).cloned()).unwrap_or_default();
        keys.into_iter().filter(|other| other != key).collect()
    }

    pub fn announce_push(&self, key: &Key) {
        self.pushed.notify(key);
        self.sharing_url(key).iter().for_each(|other| self.pushed_elsewhere.notify(other));
    }

    #[cfg(test)]
    pub fn insert(&self, repository: ConfigRepository) {
        let key = Key::of(&repository.metadata);
        let before = self.get(&key);
        self.cache.insert(repository);
        self.note(&key, before.as_deref(), self.get(&key).as_deref());
    }
}
