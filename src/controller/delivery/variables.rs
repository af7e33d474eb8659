//! Writes a pod's environment variables into its own Secrets, when its reloader asks.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{from_value, json};

use super::content::Content;
use crate::api::{ConfigMapSet, keys};
use crate::controller::index::PodInfo;
use crate::controller::metrics::Metrics;
use crate::inject::EnvSecret;
use crate::k8s::{FairSemaphore, WithTimeout, error_message, has_code};
use crate::protocol::VariablesWrite;
use crate::revision::variables;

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
                let written = self.put(pod, set, &secret.name, data(secret, write, content)?, *dry_run).await;
                written.map_err(|error| refusal(&secret.name, &error))?;
            }
        }
        Ok(())
    }

    /// A kubelet looks at a pod's Secrets when the pod changes, and otherwise about once a minute.
    pub async fn refresh(&self, pod: &PodInfo) -> Result<(), String> {
        let _permit = self.writes.take(&pod.key.namespace).await;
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

/// Short, since `cmset status` shows it beside the pod.
fn refusal(secret: &str, error: &kube::Error) -> String {
    match error_message(error) {
        message if message.contains(secret) => format!("cannot write its variables: {message}"),
        message => format!("cannot write its variables to Secret {secret}: {message}"),
    }
}

fn data(secret: &EnvSecret, write: &VariablesWrite, content: &Content) -> Result<Data, String> {
    let path = &secret.entry.file;
    let bytes = write.files.get(path).and_then(|hash| content.file(hash));
    let mut variables = variables::read(
        path,
        bytes.ok_or_else(|| format!("its {path:?} is no longer decrypted as it was; recreate the pod"))?,
    )?;
    variables.insert(keys::VARIABLES_ID.into(), write.id.to_string());
    Ok(variables.into_iter().map(|(name, value)| (name, ByteString(value.into()))).collect())
}
