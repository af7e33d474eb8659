//! An ordinary ConfigMap as a source.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, ResourceExt};
use tokio_util::task::AbortOnDropHandle;

use crate::api::{ConfigMapSetSpec, SourceError, SourceReason};
use crate::k8s::{Cache, Guarded, Key, Listener, named};
use crate::revision::{File, Files, variables};

pub struct Snapshot {
    pub version: String,
    files: Files,
    /// Those of `binaryData`, which an `envFrom` passes over.
    binary_keys: BTreeSet<String>,
    pub seen: Timestamp,
}

impl From<ConfigMap> for Snapshot {
    fn from(source: ConfigMap) -> Self {
        let version = source.resource_version().unwrap_or_default();
        let binary_keys = source.binary_data.iter().flatten().map(|(key, _)| key.clone()).collect();
        let text = source.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
        let binary = source.binary_data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0));
        let files =
            text.chain(binary).map(|(key, bytes)| (key, File { bytes: bytes.into(), executable: false })).collect();
        Self { version, files, binary_keys, seen: Timestamp::now() }
    }
}

impl Snapshot {
    /// A file for each key. Where the set stands in for this ConfigMap's `envFrom`, the keys also make a dotenv file,
    /// and only that unless the set is mounted.
    pub fn files_for(&self, set: &ConfigMapSetSpec) -> Result<Files, SourceError> {
        let is_there = |path: &str| self.files.contains_key(path) || set.file_of_keys() == Some(path);
        if let Some(entry) = set.env.iter().find(|entry| !is_there(&entry.file)) {
            return Err(SourceReason::PathNotFound.because(format!(
                "the ConfigMap has no key {:?} with a dotenv file; to take its keys as variables, name it in replaceEnvFrom",
                entry.file
            )));
        }
        if self.files.is_empty() && !set.source.allow_empty {
            return Err(
                SourceReason::EmptySource.because("the ConfigMap is empty; set source.allowEmpty if that is meant")
            );
        }
        let Some(path) = set.file_of_keys() else {
            return Ok(self.files.clone());
        };
        let texts = self.files.iter().filter(|(key, _)| !self.binary_keys.contains(*key));
        let file =
            variables::file(texts.filter_map(|(key, file)| Some((key.as_str(), str::from_utf8(&file.bytes).ok()?))));
        let mut files = if set.is_mounted() { self.files.clone() } else { Files::new() };
        match files.insert(path.to_owned(), file) {
            None => Ok(files),
            Some(_) => Err(SourceReason::InvalidContent
                .because(format!("the ConfigMap has a key {path:?} already; give spec.env another file"))),
        }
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
