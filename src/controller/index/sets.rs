//! The ConfigMapSets, and which of them select a pod.

use std::ops::Deref;
use std::sync::Arc;

use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};

use super::selectors::Selectors;
use crate::api::{ConfigMapSet, Labels};
use crate::inject::selects;
use crate::k8s::{Cache, Guarded, Key, Notifier};

#[derive(Default)]
pub struct Sets {
    cache: Cache<ConfigMapSet>,
    selectors: Selectors,
    pub created_or_deleted: Notifier,
    /// Also when a set is created or deleted.
    pub class_changed: Notifier,
    /// By repository: one of its sets that have `advance`.
    pub advancing_changed: Notifier,
    /// By namespace.
    pub any_changed: Notifier,
}

impl Deref for Sets {
    type Target = Cache<ConfigMapSet>;

    fn deref(&self) -> &Self::Target {
        &self.cache
    }
}

impl Sets {
    pub async fn follow(&self, client: &Client) {
        let api = Api::<Guarded<ConfigMapSet>>::all(client.clone());
        self.cache.follow(api, Config::default(), |key, before, after| self.note(key, before, after)).await;
    }

    fn note(&self, key: &Key, before: Option<&ConfigMapSet>, after: Option<&ConfigMapSet>) {
        self.selectors.replace(key, before.map(|set| &set.spec.selector), after.map(|set| &set.spec.selector));
        if before.map(ResourceExt::uid) != after.map(ResourceExt::uid) {
            self.created_or_deleted.notify(key);
        }
        let class = |set: &ConfigMapSet| (set.uid(), set.spec.reloader_class_name.clone());
        if before.map(class) != after.map(class) {
            self.class_changed.notify(key);
        }
        let advancing = before.into_iter().chain(after).filter(|set| set.spec.advance.is_some());
        for git in advancing.filter_map(|set| set.spec.source.git.as_ref()) {
            self.advancing_changed.notify(&key.sibling(&git.repository));
        }
        self.any_changed.notify(&Key::cluster_scoped(&key.namespace));
    }

    /// The sets that serve a pod with these labels, by name.
    pub fn selecting(&self, namespace: &str, labels: &Labels) -> Vec<Arc<ConfigMapSet>> {
        let names = self.selectors.candidates(namespace, labels).into_iter();
        names.filter_map(|name| self.get(&Key::new(namespace, &name))).filter(|set| selects(set, labels)).collect()
    }

    #[cfg(test)]
    pub fn insert(&self, set: ConfigMapSet) {
        let key = Key::of(&set.metadata);
        self.note(&key, self.get(&key).as_deref(), Some(&set));
        self.cache.insert(set);
    }
}
