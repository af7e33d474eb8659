//! A watch's view of one kind of object. Unlike kube's store, it keeps only what the controller needs of each, and
//! it takes in the controller's own writes, so that no decision is made twice on a stale copy.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use kube::api::{ObjectMeta, PartialObjectMeta};
use kube::core::DeserializeGuard;
use kube::core::error_boundary::InvalidObject;
use kube::runtime::watcher::Config;
use kube::{Api, Resource};
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};

use super::key::Key;
use super::notify::Notifier;
use super::watch::{Event, FIRST_PAUSE};

pub type Guarded<K> = DeserializeGuard<K>;

/// A watch of one object.
pub fn named(name: &str) -> Config {
    Config::default().fields(&format!("metadata.name={name}"))
}

struct Entry<V> {
    uid: String,
    version: u64,
    value: Arc<V>,
    /// What was last announced, while `value` is the answer to a write. That answer may hold others' changes too.
    announced: Option<Arc<V>>,
}

/// An object as a watch delivers it.
pub trait Watched<V>: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {
    type Parsed: Resource + Into<V>;

    fn parsed(self) -> Result<Self::Parsed, Box<InvalidObject>>;
}

/// Without the guard, one object that does not parse would stop the whole watch.
impl<V, K> Watched<V> for DeserializeGuard<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Into<V> + 'static,
{
    type Parsed = K;

    fn parsed(self) -> Result<K, Box<InvalidObject>> {
        self.0.map_err(Box::new)
    }
}

/// Metadata always parses, and the guard would make kube ask for whole objects.
impl<V: From<Self>, K: Resource<DynamicType = ()> + Clone + Debug + Send + 'static> Watched<V>
    for PartialObjectMeta<K>
{
    type Parsed = Self;

    fn parsed(self) -> Result<Self, Box<InvalidObject>> {
        Ok(self)
    }
}

pub fn version_of(metadata: &ObjectMeta) -> u64 {
    metadata.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or_default()
}

impl<V> Entry<V> {
    fn new<K: Resource + Into<V>>(mut object: K) -> Self {
        let metadata = object.meta_mut();
        metadata.managed_fields = None;
        let version = version_of(metadata);
        Self { uid: metadata.uid.clone().unwrap_or_default(), version, value: Arc::new(object.into()), announced: None }
    }

    /// Gives the value that was last announced, for an announcement of the present one.
    fn take_announced(&mut self) -> Arc<V> {
        self.announced.take().unwrap_or_else(|| self.value.clone())
    }

    fn is_newer_than(&self, other: &Self) -> bool {
        self.uid == other.uid && self.version > other.version
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Empty,
    /// Others that watch the same objects may lag until then.
    Current {
        settled_at: Instant,
    },
    /// The watch has failed, and has not caught up yet.
    Stale {
        since: Instant,
    },
}

impl State {
    fn after_failure(self) -> Self {
        match self {
            Self::Current { .. } => Self::Stale { since: Instant::now() },
            other => other,
        }
    }

    /// Kubernetes' own watchers double their pause at each failure, add as much in jitter, and stop at a minute.
    fn after_catching_up(self) -> Self {
        let outage = if let Self::Stale { since } = self { since.elapsed() } else { Duration::ZERO };
        Self::Current { settled_at: Instant::now() + (outage * 3).min(Duration::from_secs(60)) }
    }
}

pub struct Cache<V> {
    entries: RwLock<BTreeMap<Key, Entry<V>>>,
    state: watch::Sender<State>,
    /// By the namespace that each follows.
    followers: Mutex<BTreeMap<Option<String>, Vec<Weak<Changes>>>>,
    /// By object. Every listener is also woken when the objects have been listed.
    pub changed: Notifier,
}

impl<V> Default for Cache<V> {
    fn default() -> Self {
        Self {
            entries: RwLock::default(),
            state: watch::Sender::new(State::Empty),
            followers: Mutex::default(),
            changed: Notifier::default(),
        }
    }
}

/// The keys that changed since they were last taken.
#[derive(Default)]
pub struct Changes {
    keys: Mutex<BTreeSet<Key>>,
    woken: Notify,
}

impl Changes {
    pub fn add(&self, key: Key) {
        self.keys.lock().insert(key);
        self.woken.notify_one();
    }

    pub async fn take(&self) -> BTreeSet<Key> {
        self.woken.notified().await;
        std::mem::take(&mut self.keys.lock())
    }
}

impl<V> Cache<V> {
    pub fn get(&self, key: &Key) -> Option<Arc<V>> {
        self.entries.read().get(key).map(|entry| entry.value.clone())
    }

    pub fn uid(&self, key: &Key) -> Option<String> {
        self.entries.read().get(key).map(|entry| entry.uid.clone())
    }

    pub fn is_older(&self, key: &Key, version: u64) -> bool {
        self.entries.read().get(key).is_some_and(|entry| entry.version < version)
    }

    pub fn all(&self) -> Vec<Arc<V>> {
        self.entries.read().values().map(|entry| entry.value.clone()).collect()
    }

    pub fn has_any_in(&self, namespace: &str) -> bool {
        let entries = self.entries.read();
        entries.range(Key::new(namespace, "")..).next().is_some_and(|(key, _)| key.namespace == namespace)
    }

    pub fn namespaces(&self) -> BTreeSet<String> {
        let entries = self.entries.read();
        entries.keys().map(|key| &key.namespace).collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    /// By name.
    pub fn in_namespace(&self, namespace: &str, is_wanted: impl Fn(&V) -> bool) -> Vec<Arc<V>> {
        self.find(&Key::new(namespace, ""), is_wanted)
    }

    /// Only among the objects whose names begin with that of `start`.
    pub fn find(&self, start: &Key, is_wanted: impl Fn(&V) -> bool) -> Vec<Arc<V>> {
        let is_near = |key: &Key| key.namespace == start.namespace && key.name.starts_with(&start.name);
        let entries = self.entries.read();
        let values = entries.range(start..).take_while(|(key, _)| is_near(key)).map(|(_, entry)| &entry.value);
        values.filter(|value| is_wanted(value)).cloned().collect()
    }

    pub fn is_filled(&self) -> bool {
        *self.state.borrow() != State::Empty
    }

    pub async fn filled(&self) {
        drop(self.state.subscribe().wait_for(|state| *state != State::Empty).await);
    }

    pub async fn current(&self) {
        drop(self.state.subscribe().wait_for(|state| matches!(state, State::Current { .. })).await);
    }

    /// How long other watchers of these objects may still be behind, after an outage of the API server.
    pub fn unsettled_for(&self) -> Duration {
        match *self.state.borrow() {
            State::Current { settled_at } => settled_at.saturating_duration_since(Instant::now()),
            _ => FIRST_PAUSE,
        }
    }

    /// In one namespace, or in all. It starts with every key.
    pub fn changes(&self, namespace: Option<&str>) -> Arc<Changes> {
        let changes = Arc::new(Changes::default());
        self.followers.lock().entry(namespace.map(str::to_owned)).or_default().push(Arc::downgrade(&changes));
        let entries = self.entries.read();
        let keys = entries.range(Key::new(namespace.unwrap_or_default(), "")..).map(|(key, _)| key);
        keys.take_while(|key| namespace.is_none_or(|it| it == key.namespace)).for_each(|key| changes.add(key.clone()));
        changes
    }

    /// Takes in the API server's answer to a write, ahead of the watch.
    pub fn wrote<K: Resource + Into<V>>(&self, object: K) {
        let key = Key::of(object.meta());
        let entry = Entry::new(object);
        if let Some(cached) = self.entries.write().get_mut(&key).filter(|cached| entry.is_newer_than(cached)) {
            *cached = Entry { announced: Some(cached.take_announced()), ..entry };
        }
    }

    /// Follows the objects for ever, and calls `changed` with each one's key and its values before and after.
    pub async fn follow<K: Watched<V>>(
        &self,
        api: Api<K>,
        config: Config,
        changed: impl Fn(&Key, Option<&V>, Option<&V>),
    ) {
        let kind = K::kind(&());
        let read = |object: K| match object.parsed() {
            Ok(object) => Some((Key::of(object.meta()), Entry::new(object))),
            Err(invalid) => {
                tracing::warn!(%kind, object = %Key::of(&invalid.metadata), error = invalid.error, "ignoring an object that does not parse");
                None
            }
        };
        let announce = |key: &Key, before: Option<&V>| {
            changed(key, before, self.get(key).as_deref());
            self.changed.notify(key);
            self.tell_followers(key);
        };
        let mut listed = BTreeMap::new();
        super::watch::watch(api, config, |event| match event {
            Event::ListBegun => listed.clear(),
            Event::Listed(object) => listed.extend(read(object)),
            Event::ListDone => {
                let keys: Vec<Key> = listed.keys().cloned().collect();
                let mut before = std::mem::replace(&mut *self.entries.write(), std::mem::take(&mut listed));
                for key in &keys {
                    announce(key, before.remove(key).map(|mut entry| entry.take_announced()).as_deref());
                }
                before.iter_mut().for_each(|(key, entry)| announce(key, Some(&entry.take_announced())));
                self.state.send_modify(|state| *state = state.after_catching_up());
                self.changed.notify_all();
            }
            Event::Applied(object) => {
                if let Some((key, entry)) = read(object) {
                    let before = self.apply(&key, entry);
                    announce(&key, before.as_deref());
                }
            }
            Event::Deleted(object) => {
                let key = Key::of(object.meta());
                let before = self.entries.write().remove(&key);
                announce(&key, before.map(|mut entry| entry.take_announced()).as_deref());
            }
            Event::Failed => {
                self.state.send_if_modified(|state| std::mem::replace(state, state.after_failure()) != *state);
            }
            Event::CaughtUp => self.state.send_modify(|state| *state = state.after_catching_up()),
        })
        .await;
    }

    fn tell_followers(&self, key: &Key) {
        let mut all = self.followers.lock();
        for namespace in [None, Some(key.namespace.clone())] {
            let Some(followers) = all.get_mut(&namespace) else { continue };
            followers.retain(|follower| follower.upgrade().map(|changes| changes.add(key.clone())).is_some());
            if followers.is_empty() {
                all.remove(&namespace);
            }
        }
    }

    /// As a watch would.
    #[cfg(test)]
    pub fn insert<K: Resource + Into<V>>(&self, object: K) {
        let key = Key::of(object.meta());
        self.entries.write().insert(key.clone(), Entry::new(object));
        self.changed.notify(&key);
    }

    /// Returns the value that was last announced.
    fn apply(&self, key: &Key, entry: Entry<V>) -> Option<Arc<V>> {
        let mut entries = self.entries.write();
        match entries.get_mut(key) {
            Some(cached) if cached.is_newer_than(&entry) => Some(cached.take_announced()),
            _ => entries.insert(key.clone(), entry).map(|mut before| before.take_announced()),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    fn version(number: u64) -> ConfigMap {
        let (name, resource_version) = (Some("web".to_owned()), Some(number.to_string()));
        ConfigMap { metadata: ObjectMeta { name, resource_version, ..ObjectMeta::default() }, ..ConfigMap::default() }
    }

    #[test]
    fn a_change_that_came_with_the_answer_to_a_write_is_still_announced() {
        let (cache, key) = (Cache::<ConfigMap>::default(), Key::of(&version(1).metadata));
        let before = |number| cache.apply(&key, Entry::new(version(number))).map(|it| version_of(&it.metadata));
        assert_eq!(before(1), None);
        cache.wrote(version(3));
        cache.wrote(version(4));

        assert_eq!([2, 3, 4, 5].map(before), [1, 4, 4, 4].map(Some));
    }
}
