//! An ordinary ConfigMap as a source.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, ResourceExt};
use tokio_util::task::AbortOnDropHandle;

use crate::api::{SourceError, SourceReason};
use crate::k8s::{Cache, Guarded, Key, Listener, named};
use crate::revision::{File, Files};

pub struct Snapshot {
    pub version: String,
    pub files: Files,
    pub seen: Timestamp,
}

impl From<ConfigMap> for Snapshot {
    fn from(source: ConfigMap) -> Self {
        let version = source.resource_version().unwrap_or_default();
        let text = source.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
        let binary = source.binary_data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0));
        let files =
            text.chain(binary).map(|(key, bytes)| (key, File { bytes: bytes.into(), executable: false })).collect();
        Self { version, files, seen: Timestamp::now() }
    }
}

/// A watch of its own for each source, since one on all ConfigMaps would hold every one of the cluster in memory.
pub struct Watched {
    key: Key,
    cache: Arc<Cache<Snapshot>>,
    _task: AbortOnDropHandle<()>,
}

impl Watched {
    /// The listener is woken by each change.
    pub fn start(client: &Client, key: Key, listener: &mut Listener) -> Self {
        let cache = Arc::new(Cache::default());
        listener.add(&cache.changed, key.clone());
        let api = Api::<Guarded<ConfigMap>>::namespaced(client.clone(), &key.namespace);
        let (config, followed) = (named(&key.name), cache.clone());
        let task = tokio::spawn(async move { followed.follow(api, config, |_, _, _| {}).await });
        Self { key, cache, _task: AbortOnDropHandle::new(task) }
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    /// `None` until the watch has looked.
    pub fn current(&self) -> Option<Result<Arc<Snapshot>, SourceError>> {
        let Key { namespace, name } = &self.key;
        let missing = || {
            SourceReason::ConfigMapNotFound
                .because(format!("ConfigMap {name:?} is not in namespace {namespace}; create it"))
        };
        self.cache.is_filled().then(|| self.cache.get(&self.key).ok_or_else(missing))
    }
}
