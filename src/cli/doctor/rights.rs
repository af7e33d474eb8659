//! Whether the user may do, in the namespace, what cmset's commands do.

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::Api;
use kube::api::PostParams;

use super::finding::{ApiError, Finding, call_api};
use crate::cli::cluster::Cluster;

const CHECK: &str = "rights";
/// Each verb, group and resource. The role `edit` has them all.
const NEEDED: [(&str, &str, &str); 11] = [
    ("list", "cmset.dev", "configmapsets"),
    ("watch", "cmset.dev", "configmapsets"),
    ("patch", "cmset.dev", "configmapsets"),
    ("get", "cmset.dev", "configrepositories"),
    ("list", "cmset.dev", "configrevisions"),
    ("get", "cmset.dev", "confighistories"),
    ("get", "", "configmaps"),
    ("get", "", "secrets"),
    ("list", "", "pods"),
    ("create", "", "pods"),
    ("list", "apps", "deployments"),
];

pub async fn check(cluster: &Cluster) -> Finding {
    let namespace = &cluster.namespace;
    match try_join_all(NEEDED.map(|right| lacks(cluster, right))).await {
        Ok(lacked) if lacked.iter().all(Option::is_none) => {
            Finding::ok(CHECK, format!("you may use every command in namespace {namespace}"))
        }
        Ok(lacked) => Finding::problem(
            CHECK,
            format!(
                "in namespace {namespace} you may not {}",
                lacked.into_iter().flatten().collect::<Vec<_>>().join(", ")
            ),
            "choose your own namespace with -n, or ask for a RoleBinding to the ClusterRole edit, which covers sets once cmset is installed",
        ),
        Err(error) => Finding::unanswered(CHECK, error),
    }
}

/// The right in words, if the user does not have it.
async fn lacks(cluster: &Cluster, (verb, group, resource): (&str, &str, &str)) -> Result<Option<String>, ApiError> {
    let attributes = ResourceAttributes {
        namespace: Some(cluster.namespace.clone()),
        verb: Some(verb.into()),
        group: Some(group.into()),
        resource: Some(resource.into()),
        ..ResourceAttributes::default()
    };
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), non_resource_attributes: None };
    let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
    let answer = call_api(cluster, Api::all(cluster.client.clone()).create(&PostParams::default(), &review)).await?;
    Ok((!answer.status.is_some_and(|status| status.allowed)).then(|| format!("{verb} {resource}")))
}
