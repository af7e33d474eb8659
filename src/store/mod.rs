//! Revisions in the cluster: a ConfigRevision, and its archive cut into immutable ConfigMaps.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource, ResourceExt};

use crate::api::{CommitId, ConfigMapSet, ConfigRevision, ConfigRevisionSpec, Digest, RevisionName, keys};
use crate::k8s::{Object, WithTimeout, delete, has_code};
use crate::revision::{Files, Limits, Manifest, archive};

/// Below the 1 MiB that a ConfigMap holds.
const CHUNK_BYTES: usize = 1000 << 10;
const CHUNK_KEY: &str = "archive";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Only a rebuild from the source helps.
    #[error("revision {0} is {1}")]
    Lost(RevisionName, String),
    /// Another attempt may succeed.
    #[error("the API server failed: {0}")]
    Api(#[from] kube::Error),
}

/// A revision that is ready to be written.
pub struct Packed {
    pub digest: Digest,
    pub archive: Vec<u8>,
    files: usize,
    size: u64,
}

impl Packed {
    /// Takes a while for many megabytes.
    pub fn new(files: &Files, manifest: &Manifest) -> std::io::Result<Self> {
        Ok(Self {
            digest: manifest.digest(),
            archive: archive::pack(files)?,
            files: files.len(),
            size: manifest.size(),
        })
    }
}

#[derive(Clone)]
pub struct Store {
    client: Client,
    limits: Limits,
}

impl Store {
    pub fn new(client: Client, limits: Limits) -> Self {
        Self { client, limits }
    }

    fn apis(&self, namespace: &str) -> (Api<ConfigRevision>, Api<ConfigMap>) {
        (Api::namespaced(self.client.clone(), namespace), Api::namespaced(self.client.clone(), namespace))
    }

    /// A limit that was lowered later must not close what is already stored, and a forged record must not exhaust memory.
    fn limits_for(&self, record: &ConfigRevisionSpec) -> Limits {
        let own = self.limits;
        let usual = Limits::default();
        let ceiling = own.max_size.max(usual.max_size).saturating_mul(4);
        Limits {
            max_size: u64::try_from(record.size).unwrap_or_default().min(ceiling).max(own.max_size),
            max_files: own.max_files.max(usual.max_files).saturating_mul(4),
            max_depth: own.max_depth.max(usual.max_depth).saturating_mul(4),
            ..own
        }
    }

    /// The files as committed, checked against the digest and so against the name.
    pub async fn load(&self, namespace: &str, name: &RevisionName) -> Result<(ConfigRevision, Files), Error> {
        let (records, chunks) = self.apis(namespace);
        let lost = |how: String| Error::Lost(name.clone(), how);
        let record = records.get_opt(name.as_str()).with_timeout().await?.ok_or_else(|| lost("not stored".into()))?;
        if record.spec.digest.short() != name.digits() {
            return Err(lost("damaged: its digest is not the one in its name".into()));
        }
        let limits = self.limits_for(&record.spec);
        let mut bytes = Vec::new();
        for chunk in &record.spec.config_maps {
            let found = chunks.get_opt(chunk).with_timeout().await?;
            let data = found.and_then(|found| found.binary_data?.remove(CHUNK_KEY));
            bytes.extend(data.ok_or_else(|| lost(format!("damaged: its ConfigMap {chunk} is missing or empty")))?.0);
            if bytes.len() as u64 > limits.max_size.saturating_mul(2) {
                return Err(lost("damaged: its archive is larger than any revision".into()));
            }
        }
        let digest = record.spec.digest.clone();
        let unpacked = tokio::task::spawn_blocking(move || {
            archive::unpack(&bytes, &digest, &limits).map_err(|error| error.to_string())
        });
        let files = unpacked.await.map_err(|error| kube::Error::Service(error.into()))?;
        Ok((record, files.map_err(|error| lost(format!("damaged: {error}")))?))
    }

    /// Writes the content and then the record, so a record never names what is not there. It replaces whatever
    /// damaged or half-written parts have the same names.
    pub async fn save(
        &self,
        set: &ConfigMapSet,
        packed: &Packed,
        commit: Option<CommitId>,
    ) -> Result<ConfigRevision, kube::Error> {
        let (records, chunks) = self.apis(&set.namespace().unwrap_or_default());
        let name = RevisionName::new(&set.name_any(), &packed.digest);
        let metadata = |name: String| ObjectMeta {
            name: Some(name),
            labels: Some(BTreeMap::from([(keys::SET.to_owned(), set.name_any())])),
            owner_references: Some(set.owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        };
        let mut config_maps = Vec::new();
        for (index, bytes) in packed.archive.chunks(CHUNK_BYTES).enumerate() {
            let chunk = ConfigMap {
                metadata: metadata(format!("{name}-{index}")),
                binary_data: Some(BTreeMap::from([(CHUNK_KEY.to_owned(), ByteString(bytes.to_vec()))])),
                immutable: Some(true),
                data: None,
            };
            config_maps.push(put(&chunks, &chunk, |found| found.binary_data == chunk.binary_data).await?.name_any());
        }
        let count = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
        let spec = ConfigRevisionSpec {
            digest: packed.digest.clone(),
            commit,
            files: count(packed.files as u64),
            size: count(packed.size),
            stored_size: count(packed.archive.len() as u64),
            config_maps,
        };
        let record = ConfigRevision { metadata: metadata(name.to_string()), spec };
        put(&records, &record, |found| {
            (&found.spec.digest, &found.spec.config_maps) == (&record.spec.digest, &record.spec.config_maps)
        })
        .await
    }
}

/// Creates an immutable object, or keeps the one that is there if it will do.
async fn put<K: Object>(api: &Api<K>, object: &K, will_do: impl Fn(&K) -> bool) -> Result<K, kube::Error> {
    let params = PostParams::default();
    match api.create(&params, object).with_timeout().await {
        Err(error) if has_code(&error, 409) => {
            let found = api.get(&object.name_any()).with_timeout().await?;
            if will_do(&found) {
                return Ok(found);
            }
            delete(api, &object.name_any()).await?;
            api.create(&params, object).with_timeout().await
        }
        created => created,
    }
}
