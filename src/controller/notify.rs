//! Wakes only the tasks that a change concerns. A wake-up carries no data, so a burst needs no queue.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::k8s::Key;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// A set was made, deleted or given another class, or the webhooks, the CA or a trust ConfigMap changed.
    Scope,
    /// Whether this set's new pods are injected changed.
    CoverageOf(Key),
    Set(Key),
    /// A set of this name was made or deleted.
    Existence(Key),
    /// A pod that this set selects changed, or reported.
    PodsOf(Key),
    /// The commits that this set's pods pin changed.
    PinsOf(Key),
    /// This set's revisions or their content changed.
    RevisionsOf(Key),
    /// This set's source gave something new.
    SourcesOf(Key),
    /// This set's ConfigMap, or one of its refs, changed.
    OriginOf(Key),
    Pod(Key),
    /// This pod's reloader reported.
    Reports(Key),
    /// There is news for this pod's reloader.
    DesiredState(Key),
    Class(String),
    Secret(Key),
    Repository(Key),
    /// This repository was suspended or resumed.
    Suspension(Key),
    /// This repository came or went.
    SessionGuard(Key),
}

#[derive(Clone, Default)]
pub struct Notifications(Arc<Mutex<HashMap<Topic, Vec<Arc<Notify>>>>>);

impl Notifications {
    pub fn raise(&self, topic: &Topic) {
        self.0.lock().get(topic).into_iter().flatten().for_each(|listener| listener.notify_one());
    }

    pub fn listen(&self, topics: impl IntoIterator<Item = Topic>) -> Listener {
        let mut listener = Listener { notifications: self.clone(), woken: Arc::default(), topics: HashSet::new() };
        topics.into_iter().for_each(|topic| listener.add(topic));
        listener
    }
}

/// Remembers a signal that came while its task was busy. Listen first, then read.
pub struct Listener {
    notifications: Notifications,
    woken: Arc<Notify>,
    topics: HashSet<Topic>,
}

impl Listener {
    pub fn add(&mut self, topic: Topic) {
        if self.topics.insert(topic.clone()) {
            self.notifications.0.lock().entry(topic).or_default().push(self.woken.clone());
        }
    }

    pub async fn wait(&self) {
        self.woken.notified().await;
    }

    pub async fn wait_at_most(&self, timeout: Option<Duration>) {
        match timeout {
            Some(timeout) => drop(tokio::time::timeout(timeout, self.wait()).await),
            None => self.wait().await,
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut all = self.notifications.0.lock();
        for topic in &self.topics {
            let Some(listeners) = all.get_mut(topic) else { continue };
            listeners.retain(|listener| !Arc::ptr_eq(listener, &self.woken));
            if listeners.is_empty() {
                all.remove(topic);
            }
        }
    }
}

/// How long it is until `time`; a moment if that is past, so that no loop spins.
pub fn until(time: Timestamp) -> Duration {
    Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default() + Duration::from_millis(5)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_burst_wakes_once_and_only_those_who_listen() {
        let notifications = Notifications::default();
        let (scope, set) =
            (notifications.listen([Topic::Scope]), notifications.listen([Topic::Set(Key::new("a", "b"))]));
        (0..3).for_each(|_| notifications.raise(&Topic::Scope));
        assert!(scope.wait().now_or_never().is_some());
        assert!(scope.wait().now_or_never().is_none() && set.wait().now_or_never().is_none());
        drop((scope, set));
        assert!(notifications.0.lock().is_empty());
    }
}
