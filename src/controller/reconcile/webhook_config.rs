//! The leader's part in injection: it keeps the webhooks scoped to the sets, and rotates the CA.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

use super::timing::RETRY;
use crate::api::Reason;
use crate::controller::admission::Certificates;
use crate::controller::index::{Sets, Webhooks};
use crate::controller::settings::{NAME, Settings};
use crate::inject::{TRUST, TRUST_CA_KEY, webhooks};
use crate::k8s::{Cache, Events, Key, Listener, WithTimeout, error_message, has_code};

/// The time of the next step of a rotation is worked out again this often.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub struct WebhookReconciler {
    pub client: Client,
    pub settings: Arc<Settings>,
    pub sets: Arc<Sets>,
    pub trusts: Arc<Cache<ConfigMap>>,
    pub webhooks: Arc<Cache<Webhooks>>,
    pub certificates: Certificates,
    pub events: Events,
}

impl WebhookReconciler {
    pub async fn run(&self) {
        let mut listener = Listener::default();
        for notifier in
            [&self.sets.class_changed, &self.trusts.changed, &self.webhooks.changed, &self.certificates.changed]
        {
            listener.add_any(notifier);
        }
        // The roots that every namespace and the webhooks have, and since when.
        let mut published: Option<(String, Timestamp)> = None;
        while let Some(issued) = self.certificates.current() {
            let bundle = issued.bundle();
            let is_scoped = self.scope_webhooks(&bundle).await;
            published.take_if(|(roots, _)| *roots != bundle);
            if published.is_none() && is_scoped && self.is_trusted_everywhere(&bundle) {
                published = Some((bundle, Timestamp::now()));
            }
            let since = published.as_ref().map(|(_, since)| *since);
            let rotation = issued.rotate(&self.client, self.settings.rotation, since).await;
            listener.wait_at_most(Some(rotation.min(if is_scoped { LONGEST_WAIT } else { RETRY * 2 }))).await;
        }
    }

    /// Each namespace's owner writes the roots there.
    fn is_trusted_everywhere(&self, bundle: &str) -> bool {
        let has_bundle = |trust: Arc<ConfigMap>| {
            trust.data.as_ref().and_then(|data| data.get(TRUST_CA_KEY)).is_some_and(|roots| roots == bundle)
        };
        self.sets
            .namespaces()
            .iter()
            .all(|namespace| self.trusts.get(&Key::new(namespace, TRUST)).is_some_and(has_bundle))
    }

    /// Returns whether they are as they should be. The chart owns the configuration and the controller only fills it,
    /// so that uninstalling removes every webhook.
    async fn scope_webhooks(&self, bundle: &str) -> bool {
        let Some(current) = self.webhooks.get(&Key::cluster_scoped(NAME)) else { return false };
        let (sets, token) = (self.sets.all(), self.certificates.signer().map(|it| it.token()).unwrap_or_default());
        let wanted = webhooks(sets.iter().map(Arc::as_ref), &self.settings.namespace, NAME, bundle.as_bytes(), &token);
        let Some(patch) = patch(&current.object, wanted) else { return true };
        let api: Api<MutatingWebhookConfiguration> = Api::all(self.client.clone());
        let written = api.patch(NAME, &PatchParams::default(), &Patch::Merge(patch)).with_timeout().await;
        if let Some(error) = written.as_ref().err().filter(|error| !has_code(error, 409)) {
            let message = format!("cannot update its webhooks: {}", error_message(error));
            self.events.warning(current.object.object_ref(&()), Reason::WebhooksNotWritten, &message);
        }
        written.map(|written| self.webhooks.wrote(written)).is_ok()
    }
}

/// `None` if nothing is to change. With the resourceVersion, a replica that has just lost the Lease cannot undo its
/// successor's write.
fn patch(current: &MutatingWebhookConfiguration, wanted: Vec<Value>) -> Option<Value> {
    let typed = serde_json::from_value::<Vec<MutatingWebhook>>(json!(wanted)).ok();
    let is_current =
        current.webhooks.as_deref().zip(typed).is_some_and(|(current, typed)| is_equivalent(current, typed));
    (!is_current).then(|| json!({"metadata": {"resourceVersion": current.resource_version()}, "webhooks": wanted}))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::samples::{object, set};

    #[test]
    fn only_the_version_that_was_seen_is_rewritten_and_not_for_what_a_platform_adds() {
        let web = set(json!({}));
        let wanted = |ca: &[u8]| webhooks([&web].into_iter(), "cmset-system", NAME, ca, "token");
        let mut stored = wanted(b"old");
        stored[0]["namespaceSelector"] =
            json!({"matchExpressions": [{"key": "control-plane", "operator": "DoesNotExist"}]});
        let current = object(json!({"metadata": {"resourceVersion": "7"}}), json!({"webhooks": stored}));

        assert_eq!(patch(&current, wanted(b"old")), None);
        assert_eq!(patch(&current, wanted(b"new")).unwrap()["metadata"], json!({"resourceVersion": "7"}));
    }
}
