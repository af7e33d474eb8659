//! The pods, injected or not: a set must also count those that it selects but that have no reloader.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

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
    fn note(&self, sets: &Sets, key: &Key, before: Option<&PodInfo>, after: Option<&PodInfo>) {
        if before.zip(after).is_some_and(|(before, after)| after.has_only_new_status_metadata(before)) {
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

/// The pods are followed for as long as this is kept.
pub struct PodWatch {
    pub pods: Arc<Pods>,
    _task: AbortOnDropHandle<()>,
}

/// Starts watches of pods, which a replica has only where it needs them.
pub struct PodWatches {
    client: Client,
    sets: Arc<Sets>,
    shared: Mutex<HashMap<Option<String>, Weak<PodWatch>>>,
}

impl PodWatches {
    pub fn new(client: Client, sets: Arc<Sets>) -> Self {
        Self { client, sets, shared: Mutex::default() }
    }

    /// Of one namespace, or of all. It lists them afresh, so it has all that was written before this call.
    pub fn start(&self, namespace: Option<&str>) -> PodWatch {
        let client = self.client.clone();
        let api: Api<Guarded<Pod>> = match namespace {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::all(client),
        };
        let pods = Arc::<Pods>::default();
        let (followed, sets) = (pods.clone(), self.sets.clone());
        let task = tokio::spawn(async move {
            let note =
                |key: &Key, before: Option<&PodInfo>, after: Option<&PodInfo>| followed.note(&sets, key, before, after);
            followed.cache.follow(api, Config::default(), note).await;
        });
        PodWatch { pods, _task: AbortOnDropHandle::new(task) }
    }

    /// The same, but one that is running already will do.
    pub fn shared(&self, namespace: Option<&str>) -> Arc<PodWatch> {
        let (mut shared, key) = (self.shared.lock(), namespace.map(str::to_owned));
        shared.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let watch = Arc::new(self.start(namespace));
            shared.retain(|_, other| other.strong_count() > 0);
            shared.insert(key, Arc::downgrade(&watch));
            watch
        })
    }
}
