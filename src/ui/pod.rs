//! What the page shows of a pod.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::watcher::Config;
use serde::Serialize;

use super::Cluster;
use super::watch::{Watch, by_name};
use crate::api::{ConfigMapSet, keys};
use crate::inject::PodSummary;
use crate::revision::one_line;

const MAX_ERROR: usize = 1024;

#[derive(Clone, PartialEq, Serialize)]
pub struct PodRow {
    #[serde(flatten)]
    shown: PodSummary,
    node: Option<String>,
    pin: Option<String>,
}

pub fn watch(cluster: &Cluster, set: ConfigMapSet) -> Watch<PodRow> {
    let selected = Config::default().labels(&set.spec.selector.to_string());
    Watch::new(cluster.api(set.namespace().as_deref()), selected, by_name, move |pod| row(&pod, &set))
}

fn row(pod: &Pod, set: &ConfigMapSet) -> Option<PodRow> {
    let mut shown = PodSummary::of(pod, set)?;
    shown.set_status.error = shown.set_status.error.map(|error| one_line(&error, MAX_ERROR));
    let pin = pod.annotations().get(&keys::commit_pin(&set.name_any())).map(|sha| one_line(sha, 40));
    Some(PodRow { shown, node: pod.spec.as_ref()?.node_name.clone(), pin })
}
