//! Which replica owns the namespace.

use super::finding::Finding;
use crate::api::{Ownership, ProbeAnswer};
use crate::cli::cluster::Cluster;
use crate::liveness::{self, Liveness, Service};

pub const CHECK: &str = "owner";

fn owned(namespace: &str, pod: &str) -> Finding {
    Finding::ok(CHECK, format!("replica {pod} owns namespace {namespace}"))
}

fn unowned(namespace: &str) -> Finding {
    let cure = format!(
        "see that the controller runs; an event NoOwner (kubectl -n {namespace} events) or an ERROR in its log says why it cannot write a Lease"
    );
    Finding::problem(CHECK, format!("no replica owns namespace {namespace}, so no commit is delivered there"), cure)
}

pub fn from_probe(namespace: &str, answer: Option<&ProbeAnswer>) -> Finding {
    match answer.and_then(|answer| answer.ownership.as_ref()) {
        Some(Ownership::Replica(pod)) => owned(namespace, pod),
        Some(Ownership::NotNeeded) => Finding::ok(CHECK, format!("namespace {namespace} has no set, and needs none")),
        Some(Ownership::Vacant) => unowned(namespace),
        None => Finding::skipped(CHECK, "the controller did not say who owns the namespace"),
    }
}

/// For a user who may not make the probe.
pub async fn from_leases(cluster: &Cluster, set: &str) -> Option<Finding> {
    let (namespace, status) = (&cluster.namespace, cluster.set(set).get().await.ok()?.status.unwrap_or_default());
    let services =
        liveness::look(&cluster.client, status.controller_namespace.as_deref(), [namespace.clone()].into()).await;
    match services.get(namespace)? {
        Service { owner: Some(pod), .. } => Some(owned(namespace, pod)),
        Service { liveness: Liveness::Down, .. } => Some(unowned(namespace)),
        _ => None,
    }
}
