//! Keeps the webhooks scoped to the sets, and a trust ConfigMap in each namespace that has one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::coverage::Coverage;
use super::timing::RETRY;
use crate::api::ConfigMapSet;
use crate::controller::admission::Certificates;
use crate::controller::index::Sets;
use crate::controller::settings::{NAME, STREAM_PORT, Settings};
use crate::inject::{TRUST, TRUST_ADDRESS_KEY, TRUST_CA_KEY, webhooks};
use crate::k8s::{Cache, Key, Listener, WithTimeout, error_message, has_code};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const LOOKUP_EVERY: Duration = Duration::from_secs(30);

pub struct WebhookReconciler {
    pub client: Client,
    pub settings: Arc<Settings>,
    pub sets: Arc<Sets>,
    pub trusts: Arc<Cache<ConfigMap>>,
    pub webhooks: Arc<Cache<MutatingWebhookConfiguration>>,
    pub certificates: Certificates,
    pub coverage: Arc<Coverage>,
}

impl WebhookReconciler {
    pub async fn run(&self) {
        let mut listener = Listener::default();
        for notifier in
            [&self.sets.class_changed, &self.trusts.changed, &self.webhooks.changed, &self.certificates.changed]
        {
            listener.add_any(notifier);
        }
        let (mut address, mut looked_up) = (None, None);
        // The roots that every namespace and the webhooks have, and since when.
        let mut published: Option<(String, Timestamp)> = None;
        loop {
            if looked_up.is_none_or(|at: Instant| at.elapsed() >= LOOKUP_EVERY) {
                address = service_address(&self.settings.host()).await.or(address);
                looked_up = Some(Instant::now());
            }
            let sets = self.sets.all();
            let Some(issued) = self.certificates.current() else { return };
            let ca = issued.bundle();
            // Trust comes first, since an injected pod mounts it.
            let mut trusts: BTreeMap<String, Result<(), String>> = BTreeMap::new();
            let known = self.trusts.all().into_iter().filter_map(|trust| trust.namespace());
            for namespace in sets.iter().filter_map(|set| set.namespace()).chain(known).collect::<BTreeSet<String>>() {
                let outcome = self.publish_trust(&namespace, &ca, address.as_deref()).await;
                trusts.insert(
                    namespace,
                    outcome.map_err(|error| format!("cannot write ConfigMap {TRUST}: {}", error_message(&error))),
                );
            }
            let scoped = self.scope_webhooks(&sets, ca.as_bytes()).await;
            let outcome = |set: &Arc<ConfigMapSet>| {
                set.namespace()
                    .and_then(|namespace| trusts.get(&namespace).cloned())
                    .unwrap_or(Ok(()))
                    .and(scoped.clone())
            };
            let failed = scoped.is_err() || sets.iter().any(|set| outcome(set).is_err());
            self.coverage.replace(sets.iter().map(|set| (set.as_ref(), outcome(set))));
            published.take_if(|(bundle, _)| *bundle != ca);
            published = published.or_else(|| (!failed).then(|| (ca, Timestamp::now())));
            let rotation =
                issued.rotate(&self.client, self.settings.rotation, published.as_ref().map(|(_, since)| *since)).await;
            let retry = if failed { RETRY * 2 } else { LOOKUP_EVERY };
            listener.wait_at_most(Some(rotation.min(retry))).await;
        }
    }

    /// It has no owner, and stays when the last set goes: running pods still mount it.
    async fn publish_trust(&self, namespace: &str, ca: &str, address: Option<&str>) -> Result<(), kube::Error> {
        let mut data = BTreeMap::from([(TRUST_CA_KEY.to_owned(), ca.to_owned())]);
        data.extend(address.map(|address| (TRUST_ADDRESS_KEY.to_owned(), address.to_owned())));
        let api: Api<ConfigMap> = Api::namespaced(self.client.clone(), namespace);
        let known = self.trusts.get(&Key::new(namespace, TRUST));
        let is_current = |known: &Arc<ConfigMap>| {
            data.iter().all(|(key, value)| known.data.as_ref().and_then(|data| data.get(key)) == Some(value))
        };
        if known.as_ref().is_some_and(is_current) {
            return Ok(());
        }
        if known.is_none() {
            let metadata = ObjectMeta { name: Some(TRUST.into()), ..ObjectMeta::default() };
            let trust = ConfigMap { metadata, data: Some(data.clone()), ..ConfigMap::default() };
            match api.create(&PostParams::default(), &trust).with_timeout().await {
                Err(error) if has_code(&error, 409) => {}
                created => return created.map(drop),
            }
        }
        let written =
            api.patch(TRUST, &PatchParams::default(), &Patch::Merge(json!({"data": data}))).with_timeout().await?;
        self.trusts.wrote(written);
        Ok(())
    }

    /// The chart owns the configuration and the controller only fills it, so that uninstalling removes every webhook.
    async fn scope_webhooks(&self, sets: &[Arc<ConfigMapSet>], ca: &[u8]) -> Result<(), String> {
        let Some(current) = self.webhooks.get(&Key::new("", NAME)) else {
            return Err(format!("MutatingWebhookConfiguration {NAME:?} is missing; install the chart again"));
        };
        let wanted = json!(webhooks(
            sets.iter().map(Arc::as_ref),
            &self.settings.namespace,
            NAME,
            ca,
            &self.certificates.signer().map(|it| it.token()).unwrap_or_default()
        ));
        let typed: Vec<MutatingWebhook> = serde_json::from_value(wanted.clone()).map_err(|error| error.to_string())?;
        if current.webhooks.as_deref().is_some_and(|current| is_equivalent(current, typed)) {
            return Ok(());
        }
        let api: Api<MutatingWebhookConfiguration> = Api::all(self.client.clone());
        let written =
            api.patch(NAME, &PatchParams::default(), &Patch::Merge(json!({"webhooks": wanted}))).with_timeout().await;
        self.webhooks.wrote(written.map_err(|error| {
            tracing::warn!(%error, "cannot update the webhooks");
            format!("cannot update MutatingWebhookConfiguration {NAME:?}: {}", error_message(&error))
        })?);
        Ok(())
    }
}

/// Pods on the host's network cannot resolve a Service's name, so they are given its IP.
async fn service_address(host: &str) -> Option<String> {
    let found = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((host, STREAM_PORT))).await;
    found.ok()?.ok()?.next().map(|address| address.to_string())
}

/// Some managed clusters add their own namespaces to every webhook's selector, and would do so again at each write.
fn is_equivalent(current: &[MutatingWebhook], wanted: Vec<MutatingWebhook>) -> bool {
    let requirements = |webhook: &MutatingWebhook| {
        webhook.namespace_selector.clone().and_then(|selector| selector.match_expressions).unwrap_or_default()
    };
    current.len() == wanted.len()
        && current.iter().zip(wanted).all(|(current, wanted)| {
            requirements(&wanted).iter().all(|requirement| requirements(current).contains(requirement))
                && *current == MutatingWebhook { namespace_selector: current.namespace_selector.clone(), ..wanted }
        })
}
