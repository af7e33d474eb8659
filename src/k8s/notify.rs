//! Wakes only the tasks that a change concerns. A wake-up carries no data, so a burst needs no queue.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::key::Key;

/// By the object that each cares for. Those under `None` care for all.
type Listeners = HashMap<Option<Key>, Vec<Arc<Notify>>>;

/// Wakes the listeners to one kind of change.
#[derive(Clone, Default)]
pub struct Notifier(Arc<Mutex<Listeners>>);

impl Notifier {
    pub fn notify(&self, key: &Key) {
        let listeners = self.0.lock();
        if !listeners.is_empty() {
            let concerned = [listeners.get(&None), listeners.get(&Some(key.clone()))];
            concerned.into_iter().flatten().flatten().for_each(|listener| listener.notify_one());
        }
    }

    pub fn notify_all(&self) {
        self.0.lock().values().flatten().for_each(|listener| listener.notify_one());
    }
}

/// One task's end of any number of notifiers. It remembers a change that came while the task was busy, so a task
/// that listens first and reads afterwards misses none.
#[derive(Default)]
pub struct Listener {
    woken: Arc<Notify>,
    subscriptions: Vec<(Notifier, Option<Key>)>,
}

impl Listener {
    pub fn to(key: &Key, notifiers: &[&Notifier]) -> Self {
        let mut listener = Self::default();
        notifiers.iter().for_each(|notifier| listener.add(notifier, key.clone()));
        listener
    }

    pub fn add(&mut self, notifier: &Notifier, key: Key) {
        self.subscribe(notifier, Some(key));
    }

    /// For a change of any object.
    pub fn add_any(&mut self, notifier: &Notifier) {
        self.subscribe(notifier, None);
    }

    fn subscribe(&mut self, notifier: &Notifier, key: Option<Key>) {
        if !self.subscriptions.iter().any(|(known, of)| Arc::ptr_eq(&known.0, &notifier.0) && *of == key) {
            notifier.0.lock().entry(key.clone()).or_default().push(self.woken.clone());
            self.subscriptions.push((notifier.clone(), key));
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

    /// Whether it has been woken since it last waited.
    pub fn is_woken(&self) -> bool {
        futures::FutureExt::now_or_never(self.wait()).is_some()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        for (notifier, key) in &self.subscriptions {
            let mut all = notifier.0.lock();
            let Some(listeners) = all.get_mut(key) else { continue };
            listeners.retain(|listener| !Arc::ptr_eq(listener, &self.woken));
            if listeners.is_empty() {
                all.remove(key);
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
    use super::*;

    #[test]
    fn a_burst_wakes_once_and_only_those_who_listen() {
        let (notifier, web) = (Notifier::default(), Key::new("shop", "web"));
        let (own, other) = (Listener::to(&web, &[&notifier]), Listener::to(&web.sibling("api"), &[&notifier]));
        let mut any = Listener::default();
        any.add_any(&notifier);

        (0..3).for_each(|_| notifier.notify(&web));

        assert_eq!([&own, &own, &other, &any].map(Listener::is_woken), [true, false, false, true]);
        drop((own, other, any));
        assert!(notifier.0.lock().is_empty());
    }
}
