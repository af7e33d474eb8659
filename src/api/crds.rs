//! The CustomResourceDefinitions.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSON};
use kube::CustomResourceExt;

use super::{ConfigHistory, ConfigMapSet, ConfigNotifier, ConfigRepository, ConfigRevision, ReloaderClass};

pub fn crds() -> [CustomResourceDefinition; 6] {
    [
        ConfigMapSet::crd(),
        ConfigRepository::crd(),
        ConfigRevision::crd(),
        ConfigHistory::crd(),
        ConfigNotifier::crd(),
        ReloaderClass::crd(),
    ]
    .map(start_unobserved)
}

/// Tools that follow kstatus take an object with no status for a healthy one, so a new object gets one that lags.
fn start_unobserved(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let statuses = crd.spec.versions.iter_mut().filter_map(|version| {
        version.schema.as_mut()?.open_api_v3_schema.as_mut()?.properties.as_mut()?.get_mut("status")
    });
    for status in statuses {
        status.default = Some(JSON(serde_json::json!({"observedGeneration": -1})));
    }
    crd
}
