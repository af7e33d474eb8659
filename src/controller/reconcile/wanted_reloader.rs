//! What a class wants of a running pod's reloader. The leader and the pod's owner each work it out for themselves, so
//! a mark on a pod only says when.

use std::sync::Arc;

use kube::ResourceExt;

use crate::api::{ConfigMapSet, ReloaderClass, keys};
use crate::controller::index::{PodInfo, Sets};
use crate::inject::{Sidecar, selects};
use crate::revision::fingerprint;

/// The sets that serve the pod, by name. While they disagree on its class the first decides, so that two classes
/// never fight over it.
pub fn sets_of(sets: &Sets, pod: &PodInfo) -> Vec<Arc<ConfigMapSet>> {
    let sets = pod.injection.sets().filter_map(|name| sets.get(&pod.key.sibling(name)));
    sets.filter(|set| selects(set, &pod.labels)).collect()
}

/// Names what is being rolled out. A halt and a mark hold for one attempt.
pub fn attempt(class: &ReloaderClass, sidecar: &Sidecar) -> String {
    fingerprint(&(class.uid(), class.metadata.generation, &sidecar.image, class.annotations().get(keys::RETRY)))
}
