//! Things that one task offers to others for as long as it holds their `Registration`.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::key::Key;
use super::notify::Notifier;

pub struct Registry<T> {
    values: Mutex<HashMap<Key, Arc<T>>>,
    pub registered: Notifier,
}

pub struct Registration<'a, T> {
    registry: &'a Registry<T>,
    key: Key,
    value: Arc<T>,
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self { values: Mutex::default(), registered: Notifier::default() }
    }
}

impl<T> Registry<T> {
    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.values.lock().get(key).cloned()
    }

    pub fn all(&self) -> Vec<(Key, Arc<T>)> {
        self.values.lock().clone().into_iter().collect()
    }

    pub fn register(&self, key: Key, value: Arc<T>) -> Registration<'_, T> {
        self.values.lock().insert(key.clone(), value.clone());
        self.registered.notify(&key);
        Registration { registry: self, key, value }
    }
}

impl<T> Drop for Registration<'_, T> {
    fn drop(&mut self) {
        let mut all = self.registry.values.lock();
        // The task for a recreated object may already have taken the key.
        if all.get(&self.key).is_some_and(|value| Arc::ptr_eq(value, &self.value)) {
            all.remove(&self.key);
        }
    }
}
