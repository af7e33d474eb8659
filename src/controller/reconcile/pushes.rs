//! What the reconciler of branches passes to those of the sets.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::k8s::{Key, Notifier};
use crate::rollout::Push;

/// By set, the last attempt to advance its branch.
#[derive(Default)]
pub struct Pushes {
    last: Mutex<HashMap<Key, Push>>,
    pub changed: Notifier,
}

impl Pushes {
    pub fn get(&self, set: &Key) -> Option<Push> {
        self.last.lock().get(set).cloned()
    }

    pub fn set(&self, set: &Key, push: Push) {
        let before = self.last.lock().insert(set.clone(), push.clone());
        if before.is_none_or(|before| before.failure.is_none() || before.failure != push.failure) {
            self.changed.notify(set);
        }
    }

    /// The set's entry goes when the result is dropped, so that a later set of its name starts afresh.
    pub fn entry_of<'a>(&'a self, set: &'a Key) -> Entry<'a> {
        Entry(self, set)
    }
}

pub struct Entry<'a>(&'a Pushes, &'a Key);

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.0.last.lock().remove(self.1);
    }
}
