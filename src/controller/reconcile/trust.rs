//! Keeps the CA in a namespace's ConfigMap, and tells its sets whether their new pods are injected.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::coverage::{Coverage, not_yet};
use super::timing::RETRY;
use crate::api::ConfigMapSet;
use crate::controller::admission::Certificates;
use crate::controller::index::{Sets, Webhooks};
use crate::controller::settings::{NAME, STREAM_PORT};
use crate::inject::{TRUST, TRUST_ADDRESS_KEY, TRUST_CA_KEY};
use crate::k8s::{Cache, FairSemaphore, Key, Listener, WithTimeout, error_message, has_code};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const LOOKUP_EVERY: Duration = Duration::from_secs(30);

/// Pods on the host's network cannot resolve a Service's name, so they are given its IP.
#[derive(Clone, Default, PartialEq)]
pub enum ServiceAddress {
    #[default]
    NotLookedUp,
    NotFound,
    Found(String),
}

/// Runs for ever. A failure keeps the last address.
pub async fn look_up_service(host: String, known: watch::Sender<ServiceAddress>) {
    loop {
        let found = timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((host.as_str(), STREAM_PORT))).await;
        let address = match found.ok().and_then(|found| found.ok()?.next()) {
            Some(address) => ServiceAddress::Found(address.to_string()),
            None if *known.borrow() == ServiceAddress::NotLookedUp => ServiceAddress::NotFound,
            None => known.borrow().clone(),
        };
        known.send_if_modified(|known| std::mem::replace(known, address) != *known);
        sleep(LOOKUP_EVERY).await;
    }
}

pub struct TrustReconciler {
    pub client: Client,
    pub sets: Arc<Sets>,
    pub trusts: Arc<Cache<ConfigMap>>,
    pub webhooks: Arc<Cache<Webhooks>>,
    pub certificates: Certificates,
    pub writes: Arc<FairSemaphore>,
    pub address: watch::Receiver<ServiceAddress>,
    pub coverage: Arc<Coverage>,
}

impl TrustReconciler {
    pub async fn run(mut self, namespace: &str) {
        let mut listener = Listener::to(&Key::new(namespace, TRUST), &[&self.trusts.changed]);
        for notifier in [&self.sets.created_or_deleted, &self.webhooks.changed, &self.certificates.changed] {
            listener.add_any(notifier);
        }
        drop(self.address.wait_for(|address| *address != ServiceAddress::NotLookedUp).await);
        while let Some(issued) = self.certificates.current() {
            let sets = self.sets.in_namespace(namespace, |_| true);
            let published = self.publish(namespace, issued.bundle(), !sets.is_empty()).await;
            let published =
                published.map_err(|error| format!("cannot write ConfigMap {TRUST}: {}", error_message(&error)));
            let webhooks = self.webhooks.get(&Key::cluster_scoped(NAME));
            let is_trusted = webhooks.as_ref().is_some_and(|webhooks| webhooks.trust(issued.root()));
            // An injected pod mounts the ConfigMap.
            let outcome =
                |set: &ConfigMapSet| published.clone().and_then(|()| is_sent(webhooks.as_deref(), is_trusted, set));
            self.coverage.replace(sets.iter().map(|set| (set.as_ref(), outcome(set))));
            tokio::select! {
                () = listener.wait_at_most(published.is_err().then_some(RETRY * 2)) => {}
                Ok(()) = self.address.changed() => {}
            }
        }
    }

    /// The ConfigMap has no owner, and stays when the last set goes: running pods still mount it.
    async fn publish(&self, namespace: &str, bundle: String, has_sets: bool) -> Result<(), kube::Error> {
        let mut data = BTreeMap::from([(TRUST_CA_KEY.to_owned(), bundle)]);
        if let ServiceAddress::Found(address) = self.address.borrow().clone() {
            data.insert(TRUST_ADDRESS_KEY.to_owned(), address);
        }
        let api: Api<ConfigMap> = Api::namespaced(self.client.clone(), namespace);
        let is_current = |known: &ConfigMap| {
            data.iter().all(|(key, value)| known.data.as_ref().and_then(|data| data.get(key)) == Some(value))
        };
        let known = self.trusts.get(&Key::new(namespace, TRUST));
        if known.as_deref().map_or(!has_sets, is_current) {
            return Ok(());
        }
        let _permit = self.writes.take(namespace).await;
        if known.is_none() {
            let metadata = ObjectMeta { name: Some(TRUST.into()), ..ObjectMeta::default() };
            let trust = ConfigMap { metadata, data: Some(data.clone()), ..ConfigMap::default() };
            match api.create(&PostParams::default(), &trust).with_timeout().await {
                Err(error) if has_code(&error, 409) => {}
                created => return created.map(drop),
            }
        }
        let patch = Patch::Merge(json!({"data": data}));
        self.trusts.wrote(api.patch(TRUST, &PatchParams::default(), &patch).with_timeout().await?);
        Ok(())
    }
}

/// Whether the API server sends the set's pods to the webhook, or why not. The leader writes the configuration.
fn is_sent(webhooks: Option<&Webhooks>, is_trusted: bool, set: &ConfigMapSet) -> Result<(), String> {
    match webhooks {
        None => Err(format!("MutatingWebhookConfiguration {NAME:?} is missing; install the chart again")),
        Some(webhooks) if is_trusted && webhooks.covered.has(set) => Ok(()),
        Some(_) => Err(not_yet()),
    }
}
