//! What the page shows of a pod.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use serde::Serialize;

use super::Cluster;
use super::watch::{Watch, by_name};
use crate::api::{ConfigMapSet, keys};
use crate::inject::PodSummary;
use crate::revision::one_line;

const MAX_ERROR: usize = 1024;
const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Clone, PartialEq, Serialize)]
pub struct PodRow {
    #[serde(flatten)]
    shown: PodSummary,
    node: Option<String>,
    /// Its own value of `zone_label`, which goes before its node's.
    zone: Option<String>,
    pin: Option<String>,
}

pub fn watch(cluster: &Cluster, set: ConfigMapSet) -> Watch<PodRow> {
    let selected = Config::default().labels(&set.spec.selector.to_string());
    Watch::new(cluster.api(set.namespace().as_deref()), selected, by_name, move |pod| row(&pod, &set))
}

/// The label that the page groups pods by: that of the set's stages, if it has any.
pub fn zone_label(set: &ConfigMapSet) -> &str {
    set.spec.rollout.stage_label().unwrap_or(ZONE)
}

/// Each node's value of that label.
pub fn watch_zones(cluster: &Cluster, set: &ConfigMapSet) -> Watch<String> {
    let (nodes, label) = (Api::<PartialObjectMeta<Node>>::all(cluster.client.clone()), zone_label(set).to_owned());
    Watch::new(nodes, Config::default().labels(&label), by_name, move |node| node.labels().get(&label).cloned())
}

fn row(pod: &Pod, set: &ConfigMapSet) -> Option<PodRow> {
    let mut shown = PodSummary::of(pod, set)?;
    shown.set_status.error = shown.set_status.error.map(|error| one_line(&error, MAX_ERROR));
    let pin = pod.annotations().get(&keys::commit_pin(&set.name_any())).map(|sha| one_line(sha, 40));
    let zone = pod.labels().get(zone_label(set)).cloned();
    Some(PodRow { shown, node: pod.spec.as_ref()?.node_name.clone(), zone, pin })
}
