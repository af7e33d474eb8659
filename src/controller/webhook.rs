//! The admission webhooks. A dry run leaves no trace.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::routing::post;
use axum::{Json, Router};
use kube::api::ListParams;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use kube::core::{DeserializeGuard, DynamicObject};
use kube::{Api, ResourceExt};

use super::actions;
use super::context::Context;
use super::lease::Leadership;
use crate::api::{ConfigMapSet, Labels, PROBE, ProbeAnswer, keys};
use crate::inject::selects;
use crate::k8s::{WithTimeout, error_message};

/// A pod is at most the API server's 3 MiB.
const MAX_REVIEW_BYTES: usize = 4 << 20;

pub fn routes(context: Arc<Context>) -> Router {
    Router::new()
        .route("/inject", post(review))
        .route("/actions/{token}", post(review_set))
        .layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
        .with_state(context)
}

async fn review(
    State(context): State<Arc<Context>>,
    Json(review): Json<AdmissionReview<DynamicObject>>,
) -> Json<AdmissionReview<DynamicObject>> {
    let began = std::time::Instant::now();
    let response = match TryInto::<AdmissionRequest<DynamicObject>>::try_into(review) {
        Ok(request) if is_probe(&request) => {
            return Json(AdmissionResponse::from(&request).deny(answer_probe(&context)).into_review());
        }
        Ok(request) => {
            admit(&context, &request).await.unwrap_or_else(|refusal| AdmissionResponse::from(&request).deny(refusal))
        }
        Err(error) => AdmissionResponse::invalid(error),
    };
    context.metrics.reviewed(began.elapsed(), response.allowed);
    Json(response.into_review())
}

async fn review_set(
    State(context): State<Arc<Context>>,
    Path(token): Path<String>,
    Json(review): Json<AdmissionReview<DynamicObject>>,
) -> Json<AdmissionReview<DynamicObject>> {
    let response = match TryInto::<AdmissionRequest<DynamicObject>>::try_into(review) {
        Ok(request) if !actions::is_token(&context, &token) => AdmissionResponse::from(&request),
        Ok(request) => actions::note(&context, &request).unwrap_or_else(|| AdmissionResponse::from(&request)),
        Err(error) => AdmissionResponse::invalid(error),
    };
    Json(response.into_review())
}

fn is_probe(request: &AdmissionRequest<DynamicObject>) -> bool {
    request.dry_run && request.object.as_ref().is_some_and(|pod| pod.annotations().contains_key(PROBE))
}

fn answer_probe(context: &Context) -> String {
    let answer = context.certificates.current().map(|issued| ProbeAnswer {
        version: env!("CARGO_PKG_VERSION").into(),
        namespace: context.settings.namespace.clone(),
        has_leader: !matches!(*context.leadership.borrow(), Leadership::Vacant),
        ca: issued.root().into(),
        ca_expires: issued.expires(),
    });
    answer.map(|answer| answer.to_refusal()).unwrap_or_default()
}

async fn admit(context: &Context, request: &AdmissionRequest<DynamicObject>) -> Result<AdmissionResponse, String> {
    let pod = request.object.as_ref().ok_or("the review holds no pod")?;
    let namespace = request.namespace.as_deref().unwrap_or_default();
    let sets = selecting(context, namespace, pod.labels()).await?;
    if sets.is_empty() {
        return match pod.labels().get(keys::INJECT).map(String::as_str) {
            Some("true") => Err(format!(
                "the pod is labelled {}: \"true\", but no ConfigMapSet in its namespace selects it yet; \
                 create one, or remove the label",
                keys::INJECT
            )),
            _ => Ok(request.into()),
        };
    }
    let patch = context.patch_for(namespace, pod, &sets);
    if let Some(refusal) = patch.as_ref().err().filter(|_| !request.dry_run) {
        context.refusals.note(namespace, pod, &sets, refusal);
    }
    AdmissionResponse::from(request).with_patch(patch?).map_err(|error| error.to_string())
}

async fn selecting(context: &Context, namespace: &str, labels: &Labels) -> Result<Vec<Arc<ConfigMapSet>>, String> {
    let sets = context.selecting(namespace, labels);
    if !sets.is_empty() {
        return Ok(sets);
    }
    // The API server sends only pods that a set should select, so this replica's cache may be behind.
    let api: Api<DeserializeGuard<ConfigMapSet>> = context.api(namespace);
    let listed = api
        .list(&ListParams::default())
        .with_timeout()
        .await
        .map_err(|error| format!("cannot list ConfigMapSets: {}", error_message(&error)))?;
    Ok(listed.into_iter().filter_map(|set| set.0.ok()).filter(|set| selects(set, labels)).map(Arc::new).collect())
}
