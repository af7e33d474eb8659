//! Writes a pod's environment variables into its own Secrets, when its reloader asks.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{from_value, json};

use super::contents::Content;
use crate::api::{ConfigMapSet, keys};
use crate::controller::index::PodInfo;
use crate::controller::metrics::Metrics;
use crate::inject::EnvSecret;
use crate::k8s::{FairSemaphore, WithTimeout, error_message, has_code};
use crate::protocol::VariablesWrite;
use crate::revision::variables::{self, Variables};

/// No `Debug`.
type Data = BTreeMap<String, ByteString>;

pub struct VariablesWriter {
    client: Client,
    metrics: Arc<Metrics>,
    writes: FairSemaphore,
}

impl VariablesWriter {
    pub fn new(client: Client, metrics: Arc<Metrics>) -> Self {
        Self { client, metrics, writes: FairSemaphore::new(16, 8) }
    }

    /// `content` is awaited only in its turn, so that waiting pods keep none in memory. The error is for the pod's status.
    pub async fn write(
        &self,
        pod: &PodInfo,
        set: &ConfigMapSet,
        write: &VariablesWrite,
        content: impl Future<Output = Result<Arc<Content>, String>>,
    ) -> Result<(), String> {
        let _permit = self.writes.take(&pod.key.namespace).await;
        let outcome = self.write_all(pod, set, write, &*content.await?).await;
        self.metrics.wrote_variables(outcome.is_ok());
        outcome
    }

    async fn write_all(
        &self,
        pod: &PodInfo,
        set: &ConfigMapSet,
        write: &VariablesWrite,
        content: &Content,
    ) -> Result<(), String> {
        let secrets = pod.injection.secrets(&set.name_any());
        // A pod whose second Secret is refused must not be left with a new first one.
        let passes = if secrets.len() > 1 { &[true, false][..] } else { &[false] };
        for dry_run in passes {
            for secret in secrets {
                let written = self.put(pod, set, &secret.name, data(set, secret, write, content)?, *dry_run).await;
                written.map_err(|it| {
                    format!("cannot write its variables to Secret {}: {}", secret.name, error_message(&it))
                })?;
            }
        }
        let annotations = json!({keys::VARIABLES_WRITTEN_AT: Timestamp::now()});
        let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid, "annotations": annotations}}));
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.key.namespace);
        let annotated = pods.patch_metadata(&pod.key.name, &PatchParams::default(), &patch).with_timeout().await;
        annotated
            .map(drop)
            .map_err(|error| format!("cannot tell the kubelet of its variables: {}", error_message(&error)))
    }

    /// The API server itself refuses to change a Secret that this pod does not own.
    async fn put(&self, pod: &PodInfo, set: &ConfigMapSet, name: &str, data: Data, dry_run: bool) -> kube::Result<()> {
        let api = Api::<Secret>::namespaced(self.client.clone(), &pod.key.namespace);
        let operations = json!([
            {"op": "test", "path": "/metadata/ownerReferences/0/uid", "value": pod.uid},
            {"op": "add", "path": "/data", "value": data},
        ]);
        let patch = Patch::<()>::Json(from_value(operations).map_err(kube::Error::SerdeError)?);
        match api.patch_metadata(name, &PatchParams { dry_run, ..PatchParams::default() }, &patch).with_timeout().await
        {
            Err(error) if has_code(&error, 404) => {}
            patched => return patched.map(drop),
        }
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.key.name, "uid": pod.uid});
        let metadata =
            json!({"name": name, "labels": {keys::VARIABLES_OF: set.name_any()}, "ownerReferences": [owner]});
        let metadata = from_value(metadata).map_err(kube::Error::SerdeError)?;
        let secret = Secret { metadata, data: Some(data), ..Secret::default() };
        api.create(&PostParams { dry_run, ..PostParams::default() }, &secret).with_timeout().await.map(drop)
    }
}

fn data(set: &ConfigMapSet, secret: &EnvSecret, write: &VariablesWrite, content: &Content) -> Result<Data, String> {
    let path = &secret.entry.file;
    let mut variables = match write.files.get(path).copied().flatten() {
        Some(hash) => variables::read(path, content.file(&hash).ok_or("the revision has no such file")?)?,
        // A revision from before the set named the file. Going back to it must work.
        None if set.spec.env.iter().any(|entry| entry.file == *path) => Variables::new(),
        None => {
            return Err(format!(
                "it has no {path:?}, from which this pod was made to take variables; recreate the pod"
            ));
        }
    };
    variables.insert(keys::VARIABLES_ID.into(), write.id.to_string());
    Ok(variables.into_iter().map(|(name, value)| (name, ByteString(value.into()))).collect())
}
