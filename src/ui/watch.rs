//! A watch's picture of some objects, and what a page has not yet been told of it.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::runtime::watcher::{self, Config, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::Cluster;
use crate::k8s::has_code;

/// The server ends each watch after this long, so one that has gone silent is noticed and replaced.
const WATCH_SECONDS: u32 = 30;
const PAGE_DEADLINE: Duration = Duration::from_secs(30);

pub type Items<V> = BTreeMap<String, V>;

pub struct Watch<V> {
    events: BoxStream<'static, watcher::Result<Change<V>>>,
    /// `None` until the first list is complete.
    pub items: Option<Items<V>>,
    /// The list that is under way, and when more of it is due.
    listing: Option<(Items<V>, Instant)>,
}

enum Change<V> {
    ListBegins,
    /// `None` for an object that is gone or of no interest.
    Object(String, Option<V>),
    ListEnds,
}

impl<V: Send + 'static> Watch<V> {
    /// Keeps what `read` makes of each object, under its `key`.
    pub fn new<K>(
        api: Api<K>,
        config: Config,
        key: fn(&K) -> String,
        read: impl Fn(K) -> Option<V> + Send + 'static,
    ) -> Self
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let change = move |event| match event {
            Event::Init => Change::ListBegins,
            Event::InitApply(object) | Event::Apply(object) => Change::Object(key(&object), read(object)),
            Event::Delete(object) => Change::Object(key(&object), None),
            Event::InitDone => Change::ListEnds,
        };
        let events = watcher(api, config.timeout(WATCH_SECONDS)).map(move |event| event.map(&change));
        Self { events: events.boxed(), items: None, listing: None }
    }

    /// Takes in one event. It may be cancelled. After an error, the picture cannot be trusted.
    pub async fn advance(&mut self) -> Result<(), kube::Error> {
        let event = match &self.listing {
            None => self.events.next().await,
            Some((_, due)) => timeout_at(*due, self.events.next())
                .await
                .map_err(|_| kube::Error::Service(format!("no answer in {}s", PAGE_DEADLINE.as_secs()).into()))?,
        };
        match event.ok_or_else(|| kube::Error::Service("the watch ended".into()))? {
            Ok(Change::ListBegins) => self.listing = Some((Items::new(), Instant::now() + PAGE_DEADLINE)),
            Ok(Change::Object(key, value)) => self.put(key, value),
            Ok(Change::ListEnds) => self.items = self.listing.take().map(|(items, _)| items),
            // The watch fell too far behind, and lists again by itself.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
            Err(watcher::Error::WatchError(status)) => return Err(kube::Error::Api(status)),
            Err(
                watcher::Error::InitialListFailed(error)
                | watcher::Error::WatchStartFailed(error)
                | watcher::Error::WatchFailed(error),
            ) => return Err(error),
            Err(other) => return Err(kube::Error::Service(other.into())),
        }
        Ok(())
    }

    fn put(&mut self, key: String, value: Option<V>) {
        let listed = self.listing.as_mut().map(|(items, due)| {
            *due = Instant::now() + PAGE_DEADLINE;
            items
        });
        let Some(items) = listed.or(self.items.as_mut()) else { return };
        match value {
            Some(value) => items.insert(key, value),
            None => items.remove(&key),
        };
    }
}

/// A watch that the page can do without, if the user has no right to it, or the cluster no such kind.
pub struct Optional<V> {
    pub watch: Watch<V>,
    pub refused: Option<String>,
}

impl<V: Send + 'static> Optional<V> {
    pub async fn advance(&mut self, cluster: &Cluster) -> Result<(), String> {
        if self.refused.is_some() {
            return std::future::pending().await;
        }
        match self.watch.advance().await {
            Err(error) if has_code(&error, 403) || has_code(&error, 404) => {
                self.watch.items = Some(Items::new());
                self.refused = Some((cluster.explain)(error));
                Ok(())
            }
            outcome => outcome.map_err(&cluster.explain),
        }
    }
}

impl<V> From<Watch<V>> for Optional<V> {
    fn from(watch: Watch<V>) -> Self {
        Self { watch, refused: None }
    }
}

pub fn by_name<K: Resource>(object: &K) -> String {
    object.name_any()
}

pub fn by_namespace_and_name<K: Resource>(object: &K) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}

/// What has changed since a page was last told.
#[derive(Serialize)]
pub struct Delta<V> {
    changed: Vec<(String, V)>,
    gone: Vec<String>,
}

impl<V: Clone + PartialEq> Delta<V> {
    /// Also brings `told` up to date.
    pub fn since(told: &mut Items<V>, now: &Items<V>) -> Self {
        let gone = told.extract_if(.., |key, _| !now.contains_key(key)).map(|(key, _)| key).collect();
        let changed = now.iter().filter(|(key, value)| told.get(*key) != Some(value));
        let changed: Vec<_> = changed.map(|(key, value)| (key.clone(), value.clone())).collect();
        told.extend(changed.iter().cloned());
        Self { changed, gone }
    }

    pub fn is_empty(&self) -> bool {
        self.changed.is_empty() && self.gone.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_told_each_change_once() {
        let items = |pairs: [(&str, u8); 3]| pairs.map(|(key, value)| (key.to_owned(), value)).into();
        let (mut told, now) = (items([("a", 1), ("b", 1), ("c", 1)]), items([("a", 1), ("b", 2), ("d", 1)]));
        let delta = Delta::since(&mut told, &now);
        assert_eq!((delta.changed, delta.gone), (vec![("b".into(), 2), ("d".into(), 1)], vec!["c".into()]));
        assert!(Delta::since(&mut told, &now).is_empty());
    }
}
