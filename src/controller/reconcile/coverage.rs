//! Whether each set's new pods are injected.

use std::collections::HashMap;

use kube::ResourceExt;
use parking_lot::Mutex;

use crate::api::ConfigMapSet;
use crate::controller::settings::NAME;
use crate::k8s::{Key, Notifier};
use crate::rollout;

pub fn not_yet() -> String {
    format!(
        "the webhook does not cover this set yet; if that lasts, see: kubectl describe mutatingwebhookconfiguration {NAME}"
    )
}

#[derive(Default)]
pub struct Coverage {
    /// By each set's uid, why not. Absent until this owner has looked.
    known: Mutex<Option<HashMap<String, Result<(), String>>>>,
    /// By set.
    pub changed: Notifier,
}

impl Coverage {
    /// Why the set's new pods would not be injected, if so.
    pub fn gap(&self, set: &ConfigMapSet) -> Option<String> {
        let known = match &*self.known.lock() {
            Some(sets) => set.metadata.uid.as_ref().and_then(|uid| sets.get(uid)).cloned(),
            // A new owner must not report every set as unready, only because it has not looked yet.
            None => set.status.as_ref().is_some_and(rollout::shows_injection).then_some(Ok(())),
        };
        known.unwrap_or_else(|| Err(not_yet())).err()
    }

    pub fn replace<'a>(&self, sets: impl Iterator<Item = (&'a ConfigMapSet, Result<(), String>)>) {
        let mut known = self.known.lock();
        let before = known.take().unwrap_or_default();
        let after = known.insert(HashMap::new());
        for (set, outcome) in sets {
            let uid = set.uid().unwrap_or_default();
            if before.get(&uid) != Some(&outcome) {
                self.changed.notify(&Key::of(&set.metadata));
            }
            after.insert(uid, outcome);
        }
    }
}
