//! Calls to a cluster that have a deadline and explain their failure.

use std::time::Duration;

use anyhow::{Context, anyhow};
use k8s_openapi::NamespaceResourceScope;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use crate::api::{ConfigMapSet, RevisionName};
use crate::revision::{Files, Limits};
use crate::store::{self, Store};

const CALL_DEADLINE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);
const PAGE: u32 = 500;

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs must not outlast the deadline.
    runtime.shutdown_background();
    outcome
}

pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some("cmset".into()), ..PatchParams::default() }
}

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    pub server: String,
}

impl Cluster {
    pub fn set(&self, name: &str) -> SetClient {
        SetClient { cluster: self.clone(), namespace: self.namespace.clone(), name: name.into(), sets: self.api() }
    }

    /// The objects of one kind in the namespace of `-n`, or else of the context.
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// As `api`, for a command that takes `-A`.
    pub fn api_or_all<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        all_namespaces: bool,
    ) -> Api<K> {
        if all_namespaces { Api::all(self.client.clone()) } else { self.api() }
    }

    /// Hands over the objects a page at a time, so that thousands of pods need not be held whole.
    pub async fn list<K, T>(&self, api: &Api<K>, labels: &str, keep: impl Fn(K) -> Option<T>) -> anyhow::Result<Vec<T>>
    where
        K: Clone + DeserializeOwned + std::fmt::Debug,
    {
        let (mut kept, mut params) = (Vec::new(), ListParams::default().labels(labels).limit(PAGE));
        loop {
            let page = self.call(api.list(&params)).await?;
            kept.extend(page.items.into_iter().filter_map(&keep));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }

    pub async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
        let (server, seconds) = (&self.server, CALL_DEADLINE.as_secs());
        let answer = timeout(CALL_DEADLINE, call).await;
        answer
            .map_err(|_| anyhow!("the cluster at {server} gave no answer in {seconds}s"))?
            .map_err(|it| self.explain(it))
    }

    pub fn explain(&self, error: kube::Error) -> anyhow::Error {
        let Self { namespace, server, .. } = self;
        match error {
            kube::Error::Api(status) => match (status.code, status.details.as_ref().map_or("", |it| &it.name)) {
                (404, "") => {
                    anyhow!("the cluster at {server} has no ConfigMapSets; install cmset, or choose another --context")
                }
                (404, name) => {
                    anyhow!(
                        "there is no ConfigMapSet {name} in namespace {namespace}; `cmset status -A` lists them all"
                    )
                }
                (401, _) => anyhow!("the cluster at {server} does not accept your credentials; log in again"),
                (403, _) => anyhow!("you lack a permission: {}; ask for a Role that grants it", status.message),
                _ => anyhow!("the cluster refused: {}", status.message),
            },
            kube::Error::SerdeError(error) => {
                anyhow!("the answer of {server} cannot be read: {error}; is this program older than the controller?")
            }
            other => {
                let chain = anyhow::Error::from(other);
                anyhow!("cannot reach the cluster at {server}: {}; check --context and the network", chain.root_cause())
            }
        }
    }
}

/// Reads and patches one set in a cluster.
pub struct SetClient {
    pub cluster: Cluster,
    pub namespace: String,
    pub name: String,
    sets: Api<ConfigMapSet>,
}

impl SetClient {
    pub async fn get(&self) -> anyhow::Result<ConfigMapSet> {
        self.cluster.call(self.sets.get(&self.name)).await
    }

    pub async fn merge(&self, patch: Value) -> anyhow::Result<ConfigMapSet> {
        self.cluster.call(self.sets.patch(&self.name, &patch_params(), &Patch::Merge(patch))).await
    }

    /// As committed, so encrypted files stay encrypted.
    pub async fn files(&self, revision: &RevisionName) -> anyhow::Result<Files> {
        match Store::new(self.cluster.client.clone(), Limits::default()).load(&self.namespace, revision).await {
            Ok(loaded) => Ok(loaded.files),
            Err(store::Error::Api(error)) => Err(self.cluster.explain(error)),
            Err(lost) => Err(anyhow!("{lost}; `kubectl get cmrev -n {}` lists the stored ones", self.namespace)),
        }
    }

    /// What `answer` finds in the set, or nothing if it finds nothing in time.
    pub async fn wait<T>(
        &self,
        timeout: crate::api::Duration,
        answer: impl Fn(&ConfigMapSet) -> Option<T>,
    ) -> anyhow::Result<Option<T>> {
        let started = Instant::now();
        loop {
            let found = answer(&self.get().await.context("the change was made, but its outcome could not be read")?);
            if found.is_some() || started.elapsed() >= timeout.0 {
                return Ok(found);
            }
            sleep(POLL).await;
        }
    }
}
