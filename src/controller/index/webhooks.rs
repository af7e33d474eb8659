//! The controller's MutatingWebhookConfiguration.

use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;

use crate::inject::Covered;

pub struct Webhooks {
    pub object: MutatingWebhookConfiguration,
    /// The sets whose pods it has the API server send.
    pub covered: Covered,
}

impl From<MutatingWebhookConfiguration> for Webhooks {
    fn from(object: MutatingWebhookConfiguration) -> Self {
        let conditions = object.webhooks.iter().flatten().flat_map(|webhook| webhook.match_conditions.iter().flatten());
        Self { covered: Covered::by(conditions.map(|condition| condition.expression.as_str())), object }
    }
}

impl Webhooks {
    /// Whether the API server trusts this root, given as PEM, for every webhook.
    pub fn trust(&self, root: &str) -> bool {
        let mut bundles = self.object.webhooks.iter().flatten().map(|webhook| webhook.client_config.ca_bundle.as_ref());
        bundles.all(|bundle| bundle.is_some_and(|bundle| String::from_utf8_lossy(&bundle.0).contains(root)))
    }
}
