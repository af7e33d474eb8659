//! Takes a pod of each selected workload through admission, and stores none.

use futures::StreamExt;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::finding::{ApiError, Finding, call_api};
use super::refusal::Refusal;
use crate::api::{ConfigMapSet, keys};
use crate::cli::cluster::Cluster;
use crate::inject::{Injection, is_for_windows, selects};

const CHECK: &str = "workload";
const CURE_THE_WEBHOOK: &str = "cure what the lines for the webhook and the set say";
const CONCURRENT_DRY_RUNS: usize = 8;

pub async fn check(cluster: &Cluster, set: &ConfigMapSet) -> Vec<Finding> {
    let kinds = [
        ApiResource::erase::<Deployment>(&()),
        ApiResource::erase::<StatefulSet>(&()),
        ApiResource::erase::<DaemonSet>(&()),
        ApiResource::erase::<CronJob>(&()),
        ApiResource::erase::<Job>(&()),
        ApiResource::erase::<ReplicaSet>(&()),
    ];
    let mut selected = Vec::new();
    for kind in &kinds {
        let api: Api<DynamicObject> = Api::namespaced_with(cluster.client.clone(), &cluster.namespace, kind);
        let keep = |workload: DynamicObject| {
            let pod = next_pod(&workload)?;
            let labels = serde_json::from_value(pod["metadata"]["labels"].clone()).unwrap_or_default();
            selects(set, &labels).then(|| (format!("{} {}", kind.kind, workload.name_any()), pod))
        };
        match cluster.list(&api, "", keep).await {
            Ok(found) => selected.extend(found),
            Err(error) => return vec![Finding::failure(CHECK, &error)],
        }
    }
    if selected.is_empty() {
        let message = format!("no workload's pod template matches {}", set.spec.selector);
        return vec![Finding::warning(CHECK, message, "create the workload, or give its template those labels")];
    }
    let dry_runs = selected.into_iter().map(|(name, pod)| judge(cluster, set, name, pod));
    futures::stream::iter(dry_runs).buffered(CONCURRENT_DRY_RUNS).collect().await
}

/// The pod that the workload would make next, unless it makes no more, or its owner is checked in its place.
fn next_pod(workload: &DynamicObject) -> Option<Value> {
    let (spec, status) = (&workload.data["spec"], &workload.data["status"]);
    let owner = workload.owner_references().first().map(|owner| owner.kind.as_str());
    let has_ended = |it: &Value| it["status"] == "True" && (it["type"] == "Complete" || it["type"] == "Failed");
    if matches!(owner, Some("Deployment" | "CronJob"))
        || (owner.is_some() && spec["replicas"] == 0)
        || status["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(has_ended))
    {
        return None;
    }
    let mut pod = spec.pointer("/jobTemplate/spec/template").or(spec.get("template"))?.clone();
    json_patch::merge(&mut pod, &json!({"metadata": {"name": null, "generateName": "cmset-doctor-"}}));
    // A StatefulSet adds a volume for each of its claims.
    let mut volumes = pod["spec"]["volumes"].as_array().cloned().unwrap_or_default();
    for name in spec["volumeClaimTemplates"].as_array().into_iter().flatten().map(|claim| &claim["metadata"]["name"]) {
        volumes.retain(|volume| volume["name"] != *name);
        volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    }
    json_patch::merge(&mut pod, &json!({"spec": {"volumes": volumes}}));
    Some(pod)
}

/// The pod is sent as JSON, so that fields from later Kubernetes versions survive.
pub async fn dry_run(cluster: &Cluster, mut pod: Value) -> Result<Pod, ApiError> {
    json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": "Pod"}));
    let request = kube::core::Request::new(format!("/api/v1/namespaces/{}/pods", cluster.namespace));
    let request = request.create(&PostParams { dry_run: true, field_manager: None }, pod.to_string().into_bytes());
    call_api(cluster, cluster.client.request(request.map_err(|error| ApiError::Failed(error.into()))?)).await
}

async fn judge(cluster: &Cluster, set: &ConfigMapSet, name: String, mut pod: Value) -> Finding {
    let status = match dry_run(cluster, pod.clone()).await.map(|admitted| admitted.spec.unwrap_or_default()) {
        Ok(spec) if Injection::of(&spec).carries(&set.name_any()) => {
            return Finding::ok(CHECK, format!("{name}: a new pod is admitted, with its reloader"));
        }
        Ok(spec) if is_for_windows(&spec) => return Finding::ok(CHECK, format!("{name}: Windows pods are left alone")),
        Ok(_) => {
            return Finding::problem(CHECK, format!("{name}: a new pod gets no reloader"), CURE_THE_WEBHOOK);
        }
        Err(ApiError::Refused(status)) => status,
        Err(error) => return Finding::unanswered(CHECK, error),
    };
    let is_from_webhook = match Refusal::parse(&status) {
        Refusal::UserForbidden | Refusal::ControllerForbidden => {
            return Finding::unanswered(CHECK, ApiError::Refused(status));
        }
        Refusal::Denied { cause: Some(cause) } => {
            return Finding::explained(CHECK, &format!("{name}: cmset refuses a new pod: {cause}"), "correct the set");
        }
        Refusal::Denied { cause: None } | Refusal::CallFailed(_) | Refusal::Probe(_) => true,
        Refusal::NamespaceNotFound | Refusal::Other => false,
    };
    let refusal = status.message;
    json_patch::merge(&mut pod, &json!({"metadata": {"labels": {keys::INJECT: "false"}}}));
    let (when, refusal, cure) = match dry_run(cluster, pod).await {
        Ok(_) if is_from_webhook => ("since the webhook fails", refusal, CURE_THE_WEBHOOK),
        Ok(_) => (
            "only with cmset",
            refusal,
            "make the reloader meet that rule with a ReloaderClass, or exempt it from the rule",
        ),
        Err(ApiError::Refused(own)) => ("without a reloader too", own.message, "correct the workload, or the rule"),
        Err(error) => return Finding::unanswered(CHECK, error),
    };
    Finding::problem(CHECK, format!("{name}: a new pod is refused, {when}: {refusal}"), cure)
}
