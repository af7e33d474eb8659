//! What a ResourceQuota has left for a pod.

use k8s_openapi::api::core::v1::ResourceQuota;

use super::pod::PodResources;
use super::resource::{List, Resource};
use crate::api::Measure;

/// Each scope with its operator and values, however the quota writes it.
fn scopes(quota: &ResourceQuota) -> impl Iterator<Item = (&str, &str, &[String])> {
    let plain = quota.spec.iter().flat_map(|spec| spec.scopes.iter().flatten());
    let selectors = quota.spec.iter().filter_map(|spec| spec.scope_selector.as_ref());
    let selected = selectors.flat_map(|selector| selector.match_expressions.iter().flatten());
    let selected = selected
        .map(|rule| (rule.scope_name.as_str(), rule.operator.as_str(), rule.values.as_deref().unwrap_or_default()));
    plain.map(|scope| (scope.as_str(), "Exists", &[][..])).chain(selected)
}

/// Whether it leaves BestEffort pods out.
pub(super) fn is_only_for_others(quota: &ResourceQuota) -> bool {
    scopes(quota).any(|(scope, ..)| scope == "NotBestEffort")
}

/// For a pod whose reloader has resources. A scope that is not known here is left to the API server.
pub(super) fn applies(quota: &ResourceQuota, pod: &PodResources) -> bool {
    scopes(quota).all(|(scope, operator, values)| {
        let is_listed = pod.priority_class.as_ref().is_some_and(|class| values.contains(class));
        match (scope, operator) {
            ("NotBestEffort", _) => true,
            ("Terminating", _) => pod.has_deadline,
            ("NotTerminating", _) => !pod.has_deadline,
            ("PriorityClass", "In") => is_listed,
            ("PriorityClass", "NotIn") => !is_listed,
            ("PriorityClass", _) => pod.priority_class.is_some() == (operator == "Exists"),
            _ => false,
        }
    })
}

/// What is unused of `key`, such as `limits.memory`, if the quota counts it.
pub(super) fn unused(quota: &ResourceQuota, resource: Resource, key: &str) -> Option<u64> {
    let amount = |list: Option<&List>| resource.amount(&Measure(list?.get(key)?.clone()));
    let used = amount(quota.status.as_ref().and_then(|status| status.used.as_ref()));
    Some(amount(quota.spec.as_ref()?.hard.as_ref())?.saturating_sub(used.unwrap_or(0)))
}
