//! The writes that restart, resize or replace a pod.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{DeleteParams, EvictParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::api::{Reason, Resources, keys};
use crate::controller::index::{PodInfo, Pods};
use crate::inject::RELOADER;
use crate::k8s::{Events, WithTimeout, error_message, has_code};
use crate::restart::Record;
use crate::rollout::Replacement;

/// A PodDisruptionBudget sends no word when it has room again.
pub const EVICTION_RETRY: Duration = Duration::from_secs(2);

/// Only the first refusal of an eviction gets an event.
#[derive(Clone, Copy, PartialEq)]
pub enum Attempt {
    First,
    Repeated,
}

#[derive(Clone)]
pub struct PodWriter {
    pub client: Client,
    pub pods: Arc<Pods>,
    pub events: Events,
}

/// The resourceVersion makes each step a compare-and-swap, so anyone else's change of an image wins.
fn metadata(pod: &PodInfo, record: &Record) -> Value {
    let mut metadata = json!({"resourceVersion": pod.resource_version});
    if *record != pod.record {
        metadata["annotations"] = json!({keys::RESTART: json!(record).to_string()});
    }
    metadata
}

impl PodWriter {
    fn api(&self, pod: &PodInfo) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &pod.key.namespace)
    }

    pub async fn write_record(&self, pod: &PodInfo, record: &Record, in_service: bool) -> Result<(), kube::Error> {
        let api = self.api(pod);
        let mut patch = json!({"metadata": metadata(pod, record)});
        let params = PatchParams::default();
        let written = if pod.subject(None).in_service.is_some_and(|now| now != in_service) {
            // The status subresource takes annotations too, so no pod is drained without its record.
            let (status, reason) = if in_service { ("True", Reason::InService) } else { ("False", Reason::Draining) };
            let condition = json!({"type": keys::IN_SERVICE, "status": status, "reason": reason.as_str(), "lastTransitionTime": Time(Timestamp::now())});
            patch["status"] = json!({"conditions": [condition]});
            api.patch_status(&pod.key.name, &params, &Patch::Strategic(patch)).with_timeout().await?
        } else {
            api.patch(&pod.key.name, &params, &Patch::Strategic(patch)).with_timeout().await?
        };
        self.pods.wrote(written);
        if let Some(reason) = record.skipped.as_ref().filter(|_| pod.record.skipped.is_none()) {
            self.events.warning(
                pod.reference(),
                Reason::RestartSkipped,
                &format!("the app still runs older config: {reason}"),
            );
        }
        Ok(())
    }

    pub async fn write_images(
        &self,
        pod: &PodInfo,
        record: &Record,
        images: &BTreeMap<String, String>,
    ) -> Result<(), kube::Error> {
        let mut lists: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
        for (name, image) in images {
            lists.entry(pod.list_of(name)).or_default().push(json!({"name": name, "image": image}));
        }
        let patch = Patch::Strategic(json!({"metadata": metadata(pod, record), "spec": lists}));
        let api = self.api(pod);
        self.pods.wrote(api.patch(&pod.key.name, &PatchParams::default(), &patch).with_timeout().await?);
        Ok(())
    }

    /// Returns whether the pod is on its way out.
    pub async fn remove(&self, pod: &PodInfo, how: Replacement, why: &str, attempt: Attempt) -> bool {
        let api = self.api(pod);
        // A StatefulSet's next pod has the same name.
        let params =
            DeleteParams::default().preconditions(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
        let (verb, outcome) = match how {
            Replacement::Delete => ("deleted", api.delete(&pod.key.name, &params).with_timeout().await.map(drop)),
            Replacement::Evict => {
                let params = EvictParams { delete_options: Some(params), ..EvictParams::default() };
                ("evicted", api.evict(&pod.key.name, &params).with_timeout().await.map(drop))
            }
        };
        let events = &self.events;
        match &outcome {
            Ok(()) => events.normal(pod.reference(), Reason::Replacing, &format!("cmset {verb} the pod {why}")),
            Err(error) if has_code(error, 404) => return true,
            Err(error) if attempt == Attempt::First => events.warning(
                pod.reference(),
                Reason::EvictionBlocked,
                &format!("the pod cannot be {verb} yet: {}", error_message(error)),
            ),
            Err(_) => {}
        }
        outcome.is_ok()
    }

    /// Needs no restart, and so no place in a set's budget.
    pub async fn resize_reloader(&self, pod: &PodInfo, resources: &Resources) -> Result<(), kube::Error> {
        let container = json!({"name": RELOADER, "resources": resources});
        let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid}, "spec": {"initContainers": [container]}}));
        let (api, params) = (self.api(pod), PatchParams::default());
        self.pods.wrote(api.patch_subresource("resize", &pod.key.name, &params, &patch).with_timeout().await?);
        Ok(())
    }
}
