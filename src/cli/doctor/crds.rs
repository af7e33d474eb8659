//! Whether the API server knows every field that this program does. Its OpenAPI document tells that to any user,
//! while the CRDs themselves need a right on the cluster.

use serde_json::{Value, json};

use super::finding::{ApiError, Finding, call_api};
use crate::api::crds;
use crate::cli::cluster::Cluster;

const CHECK: &str = "crds";
const CURE: &str = "install or upgrade cmset as you did before, with the chart or the manifests of this release";

pub async fn check(cluster: &Cluster) -> Finding {
    let document = async {
        let request = hyper::Request::get("/openapi/v3/apis/cmset.dev/v1alpha1").header("accept", "application/json");
        let request = request.body(Vec::new()).map_err(|error| ApiError::Failed(error.into()))?;
        call_api(cluster, cluster.client.request::<Value>(request)).await
    };
    match document.await {
        Ok(document) => judge(&document["components"]["schemas"]),
        Err(error) if error.is_not_found() => Finding::problem(CHECK, "cmset's CRDs are not installed", CURE),
        Err(error) => Finding::unanswered(CHECK, error),
    }
}

fn judge(schemas: &Value) -> Finding {
    let all = crds();
    for crd in &all {
        let (kind, own) = (&crd.spec.names.kind, &json!(crd.spec.versions)[0]["schema"]["openAPIV3Schema"]);
        let Some(served) = schemas.get(format!("dev.cmset.v1alpha1.{kind}")) else {
            return Finding::problem(CHECK, format!("the CRD of {kind} is not installed"), CURE);
        };
        if let Some(field) = lacking(own, served) {
            return Finding::problem(
                CHECK,
                format!("the CRD of {kind} is older than this program: it lacks {field}"),
                CURE,
            );
        }
    }
    Finding::ok(CHECK, format!("all {} are installed, with every field", all.len()))
}

/// The first field of `own` that `served` does not have.
fn lacking(own: &Value, served: &Value) -> Option<String> {
    if let Some(items) = own.get("items") {
        return lacking(items, &served["items"]);
    }
    own["properties"].as_object()?.iter().find_map(|(name, field)| match served["properties"].get(name) {
        Some(served) => Some(format!(".{name}{}", lacking(field, served)?)),
        None => Some(format!(".{name}")),
    })
}
