//! The admission webhooks. A dry run leaves no trace.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::routing::post;
use axum::{Json, Router};
use kube::api::ListParams;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use kube::core::{DeserializeGuard, DynamicObject};
use kube::{Api, Client, ResourceExt};

use super::certificates::Certificates;
use super::injection::Injector;
use super::refusals::Refusals;
use crate::api::{ConfigMapSet, Labels, Ownership, PROBE, ProbeAnswer};
use crate::controller::index::Sets;
use crate::controller::metrics::Metrics;
use crate::controller::ownership::Owners;
use crate::inject::selects;
use crate::k8s::{WithTimeout, error_message};

/// A pod is at most the API server's 3 MiB.
const MAX_REVIEW_BYTES: usize = 4 << 20;

type Review = Json<AdmissionReview<DynamicObject>>;

pub struct Webhook {
    pub client: Client,
    pub sets: Arc<Sets>,
    pub injector: Injector,
    pub refusals: Arc<Refusals>,
    pub certificates: Certificates,
    pub owners: Owners,
    pub metrics: Arc<Metrics>,
    /// The controller's own.
    pub namespace: String,
}

async fn review_pod(State(webhook): State<Arc<Webhook>>, Json(review): Review) -> Review {
    let began = std::time::Instant::now();
    let response = match TryInto::<AdmissionRequest<DynamicObject>>::try_into(review) {
        Ok(request) if is_probe(&request) => {
            return Json(AdmissionResponse::from(&request).deny(webhook.answer_probe(&request)).into_review());
        }
        Ok(request) => {
            webhook.admit(&request).await.unwrap_or_else(|refusal| AdmissionResponse::from(&request).deny(refusal))
        }
        Err(error) => AdmissionResponse::invalid(error),
    };
    webhook.metrics.reviewed(began.elapsed(), response.allowed);
    Json(response.into_review())
}

async fn review_set(State(webhook): State<Arc<Webhook>>, Path(token): Path<String>, Json(review): Review) -> Review {
    let signer = webhook.certificates.signer().filter(|signer| signer.is_token(&token));
    let response = match TryInto::<AdmissionRequest<DynamicObject>>::try_into(review) {
        Ok(request) => signer.and_then(|it| it.sign(&request)).unwrap_or_else(|| AdmissionResponse::from(&request)),
        Err(error) => AdmissionResponse::invalid(error),
    };
    Json(response.into_review())
}

fn is_probe(request: &AdmissionRequest<DynamicObject>) -> bool {
    request.dry_run && request.object.as_ref().is_some_and(|pod| pod.annotations().contains_key(PROBE))
}

impl Webhook {
    pub fn routes(self) -> Router {
        Router::new()
            .route("/inject", post(review_pod))
            .route("/actions/{token}", post(review_set))
            .layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
            .with_state(Arc::new(self))
    }

    fn answer_probe(&self, request: &AdmissionRequest<DynamicObject>) -> String {
        let namespace = request.namespace.as_deref().unwrap_or_default();
        let ownership = match self.owners.of(namespace).member() {
            Some(owner) => Ownership::Replica(owner.pod().to_owned()),
            None if self.owners.is_needed(namespace) => Ownership::Vacant,
            None => Ownership::NotNeeded,
        };
        let answer = self.certificates.current().map(|issued| ProbeAnswer {
            version: env!("CARGO_PKG_VERSION").into(),
            namespace: self.namespace.clone(),
            has_leader: self.owners.has_leader(),
            ownership: Some(ownership),
            ca: issued.root().into(),
            ca_expires: issued.expires(),
        });
        answer.map(|answer| answer.to_refusal()).unwrap_or_default()
    }

    async fn admit(&self, request: &AdmissionRequest<DynamicObject>) -> Result<AdmissionResponse, String> {
        let pod = request.object.as_ref().ok_or("the review holds no pod")?;
        let namespace = request.namespace.as_deref().unwrap_or_default();
        let sets = self.selecting(namespace, pod.labels()).await?;
        match self.injector.patch_for(namespace, pod, &sets) {
            Ok(_) if sets.is_empty() => Ok(request.into()),
            Ok(patch) => AdmissionResponse::from(request).with_patch(patch).map_err(|error| error.to_string()),
            Err(refusal) => {
                if !request.dry_run {
                    self.refusals.note(namespace, pod, &sets, &refusal);
                }
                Err(refusal)
            }
        }
    }

    async fn selecting(&self, namespace: &str, labels: &Labels) -> Result<Vec<Arc<ConfigMapSet>>, String> {
        let sets = self.sets.selecting(namespace, labels);
        if !sets.is_empty() {
            return Ok(sets);
        }
        // The API server sends only pods that a set should select, so this replica's cache may be behind.
        let api: Api<DeserializeGuard<ConfigMapSet>> = Api::namespaced(self.client.clone(), namespace);
        let listed = api
            .list(&ListParams::default())
            .with_timeout()
            .await
            .map_err(|error| format!("cannot list ConfigMapSets: {}", error_message(&error)))?;
        Ok(listed.into_iter().filter_map(|set| set.0.ok()).filter(|set| selects(set, labels)).map(Arc::new).collect())
    }
}
