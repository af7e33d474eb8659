//! Revisions in the cluster: a ConfigRevision, and its archive cut into immutable ConfigMaps.

mod packed;

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource, ResourceExt};

use self::packed::{Chunk, fits_name};
pub use self::packed::{Packed, StoredChunk, is_shared, shared_prefix};
use crate::api::{CommitId, ConfigMapSet, ConfigRevision, ConfigRevisionSpec, RevisionName, keys};
use crate::k8s::{Object, WithTimeout, delete, has_code};
use crate::revision::{Files, Limits, archive};

const CHUNK_KEY: &str = "archive";
/// Of one revision's ConfigMaps.
const CONCURRENT_CALLS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Only a rebuild from the source helps.
    #[error("revision {0} is {1}")]
    Lost(RevisionName, String),
    /// Another attempt may succeed.
    #[error("the API server failed: {0}")]
    Api(#[from] kube::Error),
}

/// The objects that a revision was whole in. All are immutable, so it still is while they have these uids.
#[derive(Clone, Debug, PartialEq)]
pub struct Parts {
    pub record_uid: String,
    pub chunks: Vec<StoredChunk>,
}

pub struct Loaded {
    pub record: ConfigRevision,
    /// As committed.
    pub files: Files,
    pub parts: Parts,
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

    /// The files are checked against the digest, and so against the name.
    pub async fn load(&self, namespace: &str, name: &RevisionName) -> Result<Loaded, Error> {
        let (records, chunks) = self.apis(namespace);
        let lost = |how: String| Error::Lost(name.clone(), how);
        let record = records.get_opt(name.as_str()).with_timeout().await?.ok_or_else(|| lost("not stored".into()))?;
        if record.spec.digest.short() != name.digits() {
            return Err(lost("damaged: its digest is not the one in its name".into()));
        }
        let limits = self.limits_for(&record.spec);
        let (mut bytes, mut parts) =
            (Vec::new(), Parts { record_uid: record.uid().unwrap_or_default(), chunks: Vec::new() });
        let get = async |chunk: String| chunks.get_opt(&chunk).with_timeout().await.map(|found| (chunk, found));
        let mut answers = stream::iter(record.spec.config_maps.clone()).map(get).buffered(CONCURRENT_CALLS);
        while let Some((chunk, found)) = answers.try_next().await? {
            let (found, data) = found
                .as_ref()
                .and_then(|found| Some((found, data_of(found)?)))
                .ok_or_else(|| lost(format!("damaged: its ConfigMap {chunk} is missing or empty")))?;
            parts.chunks.push(StoredChunk { name: chunk, uid: found.uid().unwrap_or_default(), size: data.len() });
            bytes.extend_from_slice(data);
            if bytes.len() as u64 > limits.max_size.saturating_mul(2) {
                return Err(lost("damaged: its archive is larger than any revision".into()));
            }
        }
        let digest = record.spec.digest.clone();
        let unpacked = tokio::task::spawn_blocking(move || {
            archive::unpack(&bytes, &digest, &limits).map_err(|error| error.to_string())
        });
        let files = unpacked.await.map_err(|error| kube::Error::Service(error.into()))?;
        Ok(Loaded { record, files: files.map_err(|error| lost(format!("damaged: {error}")))?, parts })
    }

    /// Writes the content and then the record, so a record never names what is not there. It replaces whatever
    /// damaged or half-written parts have the same names. The parts are absent if the API server's answers show that
    /// it has stored anything else than it was sent.
    pub async fn save(
        &self,
        set: &ConfigMapSet,
        packed: Packed,
        commit: Option<CommitId>,
    ) -> Result<Option<Parts>, kube::Error> {
        let (records, chunks) = self.apis(&set.namespace().unwrap_or_default());
        let name = RevisionName::new(&set.name_any(), &packed.digest);
        let metadata = |name: String| ObjectMeta {
            name: Some(name),
            labels: Some(BTreeMap::from([(keys::SET.to_owned(), set.name_any())])),
            owner_references: Some(set.owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        };
        let write = async |chunk: Chunk| {
            let (name, bytes) = match chunk {
                Chunk::Stored(stored) => return Ok::<_, kube::Error>((stored, true)),
                Chunk::New { name, bytes } => (name, bytes),
            };
            let chunk = ConfigMap {
                metadata: metadata(name.clone()),
                binary_data: Some(BTreeMap::from([(CHUNK_KEY.to_owned(), ByteString(bytes))])),
                immutable: Some(true),
                data: None,
            };
            let will_do = |found: &ConfigMap| {
                found.binary_data == chunk.binary_data
                    || data_of(found).is_some_and(|data| fits_name(&set.name_any(), &name, data))
            };
            let found = put(&chunks, &chunk, will_do).await?;
            let (uid, size) = (found.uid().unwrap_or_default(), data_of(&found).map_or(0, <[u8]>::len));
            Ok((StoredChunk { name: name.clone(), uid, size }, will_do(&found)))
        };
        let stored_size = packed.stored_size();
        let written: Vec<_> = stream::iter(packed.chunks).map(write).buffered(CONCURRENT_CALLS).try_collect().await?;
        let count = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
        let spec = ConfigRevisionSpec {
            digest: packed.digest,
            commit,
            files: count(packed.files as u64),
            size: count(packed.size),
            stored_size: count(stored_size as u64),
            config_maps: written.iter().map(|(chunk, _)| chunk.name.clone()).collect(),
        };
        let record = ConfigRevision { metadata: metadata(name.to_string()), spec };
        let will_do = |found: &ConfigRevision| {
            (&found.spec.digest, &found.spec.config_maps) == (&record.spec.digest, &record.spec.config_maps)
        };
        let found = put(&records, &record, will_do).await?;
        let chunks: Option<_> = written.into_iter().map(|(chunk, is_right)| is_right.then_some(chunk)).collect();
        Ok(chunks
            .filter(|_| will_do(&found))
            .map(|chunks| Parts { record_uid: found.uid().unwrap_or_default(), chunks }))
    }
}

fn data_of(chunk: &ConfigMap) -> Option<&[u8]> {
    Some(&chunk.binary_data.as_ref()?.get(CHUNK_KEY)?.0)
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
