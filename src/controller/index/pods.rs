//! The pods, injected or not: a set must also count those that it selects but that have no reloader.

use std::ops::Deref;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};

use super::pod::PodInfo;
use super::sets::Sets;
use crate::api::{ConfigMapSet, keys};
use crate::inject::selects;
use crate::k8s::{Cache, Guarded, Key, Notifier};

#[derive(Default)]
pub struct Pods {
    cache: Cache<PodInfo>,
    /// By set: a pod that it selects changed in a way that a plan may depend on.
    pub of_set_changed: Notifier,
    /// By set: the commits that its pods pin changed.
    pub pins_changed: Notifier,
}

impl Deref for Pods {
    type Target = Cache<PodInfo>;

    fn deref(&self) -> &Self::Target {
        &self.cache
    }
}

impl Pods {
    pub async fn follow(&self, api: Api<Guarded<Pod>>, sets: &Sets) {
        self.cache.follow(api, Config::default(), |key, before, after| self.note(sets, key, before, after)).await;
    }

    fn note(&self, sets: &Sets, key: &Key, before: Option<&PodInfo>, after: Option<&PodInfo>) {
        if before.zip(after).is_some_and(|(before, after)| after.has_only_new_views(before)) {
            return;
        }
        let relabelled = before.filter(|before| after.is_none_or(|after| after.labels != before.labels));
        for set in after.iter().chain(&relabelled).flat_map(|pod| sets.selecting(&key.namespace, &pod.labels)) {
            let name = set.name_any();
            let [before, after] = [before, after].map(|pod| pod.filter(|pod| selects(&set, &pod.labels)));
            self.of_set_changed.notify(&key.sibling(&name));
            if before.and_then(|pod| pod.pin(&name)) != after.and_then(|pod| pod.pin(&name)) {
                self.pins_changed.notify(&key.sibling(&name));
            }
        }
    }

    /// By name, without those that have finished and those of validators.
    pub fn of_set(&self, set: &ConfigMapSet) -> Vec<Arc<PodInfo>> {
        self.in_namespace(set.metadata.namespace.as_deref().unwrap_or_default(), |pod| {
            !pod.finished && selects(set, &pod.labels) && !pod.labels.contains_key(keys::VALIDATES)
        })
    }

    #[cfg(test)]
    pub fn insert(&self, sets: &Sets, pod: Pod) {
        let key = Key::of(&pod.metadata);
        let before = self.get(&key);
        self.cache.insert(pod);
        self.note(sets, &key, before.as_deref(), self.get(&key).as_deref());
    }
}
