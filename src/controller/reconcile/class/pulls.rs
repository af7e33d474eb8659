//! The short-lived pods that pull a class's image. They are their own record, so any leader can carry on.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::PostParams;
use kube::core::Status;
use kube::{Api, Client, ResourceExt};

use crate::api::{ReloaderClass, keys};
use crate::controller::index::{PodInfo, Pods, Surroundings};
use crate::inject::{Sidecar, predownload_pod};
use crate::k8s::{WithTimeout, delete, has_code};
use crate::restart::class_upgrade::Pull;
use crate::revision::fingerprint;

const PREFIX: &str = "cmset-pull-";

pub struct Pulls {
    pub by_node: BTreeMap<String, Pull>,
    /// Each with whether it belongs to this attempt.
    pods: Vec<(Arc<PodInfo>, bool)>,
}

fn pod_name(attempt: &str, node: &str) -> String {
    format!("{PREFIX}{}", fingerprint(&(attempt, node)))
}

impl Pulls {
    pub fn find(pods: &Pods, class: &ReloaderClass, attempt: &str) -> Self {
        let (name, timeout) = (class.name_any(), class.spec.update_strategy.predownload.timeout);
        let mut pulls = Self { by_node: BTreeMap::new(), pods: Vec::new() };
        for pod in pods.all() {
            let is_pull = pod.labels.get(keys::PREDOWNLOAD) == Some(&name) && pod.key.name.starts_with(PREFIX);
            let Some((node, pull)) = pod.node.clone().zip(pod.pull.clone()).filter(|_| is_pull && !pod.terminating)
            else {
                continue;
            };
            let is_current = pod.key.name == pod_name(attempt, &node);
            let is_late = pull == Pull::Running
                && pod.created.checked_add(timeout.0).is_ok_and(|deadline| deadline < Timestamp::now());
            if is_current {
                pulls
                    .by_node
                    .insert(node, if is_late { Pull::Failed(format!("it was not pulled in {timeout}")) } else { pull });
            }
            pulls.pods.push((pod, is_current));
        }
        pulls
    }

    /// Deletes those of earlier attempts, and this one's too unless it `goes_on`.
    pub async fn remove(&self, client: &Client, goes_on: bool) -> Result<(), kube::Error> {
        for (pod, is_current) in &self.pods {
            if !(goes_on && *is_current) {
                delete(&Api::<Pod>::namespaced(client.clone(), &pod.key.namespace), &pod.key.name).await?;
            }
        }
        Ok(())
    }
}

/// Pulls on `neighbour`'s node and in its namespace.
pub async fn start(
    client: &Client,
    surroundings: &Surroundings,
    class: &ReloaderClass,
    sidecar: &Sidecar,
    attempt: &str,
    neighbour: &PodInfo,
) -> Result<(), kube::Error> {
    let api = Api::<Pod>::namespaced(client.clone(), &neighbour.key.namespace);
    // The cache keeps too little of a pod.
    let spec = api.get(&neighbour.key.name).with_timeout().await?.spec.unwrap_or_default();
    let name = pod_name(attempt, neighbour.node.as_deref().unwrap_or_default());
    let sidecar = Sidecar { rules: surroundings.rules(&neighbour.key.namespace), ..sidecar.clone() };
    // As the API server would refuse it.
    let refusal = |why: String| kube::Error::Api(Status::failure(&why, "Forbidden").with_code(403).boxed());
    let pod = predownload_pod(&name, class, &sidecar, &spec).map_err(refusal)?;
    let pod: Pod = serde_json::from_value(pod).map_err(kube::Error::SerdeError)?;
    match api.create(&PostParams::default(), &pod).with_timeout().await {
        Err(error) if !has_code(&error, 409) => Err(error),
        _ => Ok(()),
    }
}
