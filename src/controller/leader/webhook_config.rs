//! Keeps the webhooks scoped to the sets, and a trust ConfigMap in each namespace that has one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;

use super::{RETRY, Term};
use crate::api::ConfigMapSet;
use crate::controller::notify::Topic;
use crate::controller::{NAME, STREAM_PORT, actions};
use crate::inject::{TRUST, TRUST_ADDRESS_KEY, TRUST_CA_KEY, webhooks};
use crate::k8s::{Key, WithTimeout, error_message, has_code};
use crate::rollout;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const LOOKUP_EVERY: Duration = Duration::from_secs(30);

/// By each set's uid, whether its new pods are injected, or why not. Absent until this leader has looked.
#[derive(Default)]
pub struct Coverage(Mutex<Option<HashMap<String, Result<(), String>>>>);

impl Coverage {
    /// Why the set's new pods would not be injected, if so.
    pub fn gap(&self, set: &ConfigMapSet) -> Option<String> {
        let known = match &*self.0.lock() {
            Some(sets) => set.metadata.uid.as_ref().and_then(|uid| sets.get(uid)).cloned(),
            // A new leader must not report every set as unready, only because it has not looked yet.
            None => set.status.as_ref().is_some_and(rollout::shows_injection).then_some(Ok(())),
        };
        known.unwrap_or_else(|| Err("the webhook does not cover this set yet".into())).err()
    }
}

pub async fn run(term: &Term) {
    let context = &term.context;
    let listener = context.notifications.listen([Topic::Scope]);
    let (mut address, mut looked_up) = (None, None);
    // The roots that every namespace and the webhooks have, and since when.
    let mut published: Option<(String, Timestamp)> = None;
    loop {
        if looked_up.is_none_or(|at: Instant| at.elapsed() >= LOOKUP_EVERY) {
            address = service_address(&context.settings.host()).await.or(address);
            looked_up = Some(Instant::now());
        }
        let sets = context.sets.all();
        let Some(issued) = context.certificates.current() else { return };
        let ca = issued.bundle();
        // Trust comes first, since an injected pod mounts it.
        let mut trusts: BTreeMap<String, Result<(), String>> = BTreeMap::new();
        let known = context.trusts.all().into_iter().filter_map(|trust| trust.namespace());
        for namespace in sets.iter().filter_map(|set| set.namespace()).chain(known).collect::<BTreeSet<String>>() {
            let outcome = publish_trust(term, &namespace, &ca, address.as_deref()).await;
            trusts.insert(
                namespace,
                outcome.map_err(|error| format!("cannot write ConfigMap {TRUST}: {}", error_message(&error))),
            );
        }
        let scoped = scope_webhooks(term, &sets, ca.as_bytes()).await;
        let outcome = |set: &Arc<ConfigMapSet>| {
            set.namespace().and_then(|namespace| trusts.get(&namespace).cloned()).unwrap_or(Ok(())).and(scoped.clone())
        };
        let coverage: HashMap<String, Result<(), String>> =
            sets.iter().map(|set| (set.uid().unwrap_or_default(), outcome(set))).collect();
        let failed = scoped.is_err() || coverage.values().any(Result::is_err);
        let before = term.coverage.0.lock().replace(coverage.clone()).unwrap_or_default();
        for set in sets.iter().filter(|set| set.uid().is_some_and(|uid| before.get(&uid) != coverage.get(&uid))) {
            context.notifications.raise(&Topic::CoverageOf(Key::of(&set.metadata)));
        }
        published.take_if(|(bundle, _)| *bundle != ca);
        published = published.or_else(|| (!failed).then(|| (ca, Timestamp::now())));
        let rotation = issued.rotate(context, published.as_ref().map(|(_, since)| *since)).await;
        let retry = if failed { RETRY * 2 } else { LOOKUP_EVERY };
        listener.wait_at_most(Some(rotation.min(retry))).await;
    }
}

/// Pods on the host's network cannot resolve a Service's name, so they are given its IP.
async fn service_address(host: &str) -> Option<String> {
    let found = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((host, STREAM_PORT))).await;
    found.ok()?.ok()?.next().map(|address| address.to_string())
}

/// It has no owner, and stays when the last set goes: running pods still mount it.
async fn publish_trust(term: &Term, namespace: &str, ca: &str, address: Option<&str>) -> Result<(), kube::Error> {
    let context = &term.context;
    let mut data = BTreeMap::from([(TRUST_CA_KEY.to_owned(), ca.to_owned())]);
    data.extend(address.map(|address| (TRUST_ADDRESS_KEY.to_owned(), address.to_owned())));
    let api: Api<ConfigMap> = context.api(namespace);
    let known = context.trusts.get(&Key::new(namespace, TRUST));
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
    context.trusts.wrote(written);
    Ok(())
}

/// The chart owns the configuration and the controller only fills it, so that uninstalling removes every webhook.
async fn scope_webhooks(term: &Term, sets: &[Arc<ConfigMapSet>], ca: &[u8]) -> Result<(), String> {
    let context = &term.context;
    let Some(current) = context.webhooks.get(&Key::new("", NAME)) else {
        return Err(format!("MutatingWebhookConfiguration {NAME:?} is missing; install the chart again"));
    };
    let wanted =
        json!(webhooks(sets.iter().map(Arc::as_ref), &context.settings.namespace, NAME, ca, &actions::token(context)));
    let typed: Vec<MutatingWebhook> = serde_json::from_value(wanted.clone()).map_err(|error| error.to_string())?;
    if current.webhooks.as_deref().is_some_and(|current| is_equivalent(current, typed)) || !term.is_current() {
        return Ok(());
    }
    let api: Api<MutatingWebhookConfiguration> = Api::all(context.client.clone());
    let written =
        api.patch(NAME, &PatchParams::default(), &Patch::Merge(json!({"webhooks": wanted}))).with_timeout().await;
    context.webhooks.wrote(written.map_err(|error| {
        tracing::warn!(%error, "cannot update the webhooks");
        format!("cannot update MutatingWebhookConfiguration {NAME:?}: {}", error_message(&error))
    })?);
    Ok(())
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
