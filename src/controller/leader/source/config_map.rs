//! An ordinary ConfigMap as a source.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{SourceError, SourceReason};
use crate::controller::context::{Context, named};
use crate::controller::notify::Topic;
use crate::k8s::{Cache, Guarded, Key};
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
    pub fn start(context: Arc<Context>, set: &Key, name: &str) -> Self {
        let (key, topic, cache) = (set.sibling(name), Topic::OriginOf(set.clone()), Arc::new(Cache::default()));
        let (api, config, followed) = (context.api::<Guarded<ConfigMap>>(&key.namespace), named(name), cache.clone());
        let task = tokio::spawn(async move {
            let first = async {
                followed.filled().await;
                context.notifications.raise(&topic);
            };
            tokio::join!(followed.follow(api, config, |_, _, _| context.notifications.raise(&topic)), first);
        });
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
