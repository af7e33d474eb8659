//! A pod's resources without its reloader, added up as the API server does.

use k8s_openapi::api::core::v1::{Container, PodSpec, ResourceRequirements};

use super::resource::Resource;
use crate::inject::RELOADER;
use crate::inject::pod_spec::containers;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Pair {
    pub request: Option<u64>,
    pub limit: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Totals {
    /// Of the containers.
    pub requests: u64,
    pub limits: u64,
    /// What the pod states for itself as a whole. It counts in place of its containers' sum.
    pub pod_level: Pair,
    /// Of its RuntimeClass, which only a quota counts.
    pub overhead: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodResources {
    cpu: Totals,
    memory: Totals,
    /// Whether the pod is Guaranteed by its containers, and so stays that only if the reloader is.
    pub(super) is_guaranteed: bool,
    pub(super) is_best_effort: bool,
    pub(super) has_pod_level_amounts: bool,
    /// These two decide which quotas apply.
    pub(super) has_deadline: bool,
    pub(super) priority_class: Option<String>,
}

fn pair(resource: Resource, requirements: Option<&ResourceRequirements>) -> Pair {
    Pair {
        request: resource.in_list(requirements.and_then(|all| all.requests.as_ref())),
        limit: resource.in_list(requirements.and_then(|all| all.limits.as_ref())),
    }
}

/// The most that runs at once. The reloader starts first and lasts, so it adds to any of that.
fn sum(spec: &PodSpec, amount: impl Fn(&Container) -> Option<u64>) -> u64 {
    let (mut lasting, mut peak) = (0, 0);
    for init in spec.init_containers.iter().flatten().filter(|init| init.name != RELOADER) {
        let running = amount(init).unwrap_or(0).saturating_add(lasting);
        peak = peak.max(running);
        if init.restart_policy.as_deref() == Some("Always") {
            lasting = running;
        }
    }
    spec.containers.iter().filter_map(amount).fold(lasting, u64::saturating_add).max(peak)
}

impl PodResources {
    pub fn of(spec: &PodSpec) -> Self {
        let totals = |resource: Resource| {
            let own = |container: &Container| pair(resource, container.resources.as_ref());
            Totals {
                requests: sum(spec, |container| own(container).request.or(own(container).limit)),
                limits: sum(spec, |container| own(container).limit),
                pod_level: pair(resource, spec.resources.as_ref()),
                overhead: resource.in_list(spec.overhead.as_ref()).unwrap_or(0),
            }
        };
        let is_fixed = |container: &Container| {
            let pairs = [Resource::Cpu, Resource::Memory].map(|resource| pair(resource, container.resources.as_ref()));
            pairs.iter().all(|Pair { request, limit }| limit.is_some() && (request.is_none() || request == limit))
        };
        let (cpu, memory) = (totals(Resource::Cpu), totals(Resource::Memory));
        let has_pod_level_amounts = [cpu, memory].iter().any(|totals| totals.pod_level != Pair::default());
        let mut own = containers(spec).filter(|container| container.name != RELOADER);
        Self {
            cpu,
            memory,
            is_guaranteed: !has_pod_level_amounts && own.all(is_fixed),
            is_best_effort: !has_pod_level_amounts && [cpu, memory].iter().all(|it| it.requests == 0 && it.limits == 0),
            has_pod_level_amounts,
            has_deadline: spec.active_deadline_seconds.is_some(),
            priority_class: spec.priority_class_name.clone(),
        }
    }

    /// A pod with no other container, in the same quotas as this one.
    pub fn emptied(&self) -> Self {
        Self { priority_class: self.priority_class.clone(), ..Self::default() }
    }

    pub(super) fn totals(&self, resource: Resource) -> Totals {
        if resource == Resource::Cpu { self.cpu } else { self.memory }
    }

    /// The pod-level request that covers one more container's, if the present one does not.
    pub(super) fn request_with(&self, resource: Resource, request: u64) -> Option<u64> {
        let Totals { requests, pod_level, .. } = self.totals(resource);
        Some(requests.saturating_add(request)).filter(|all| pod_level.request.is_some_and(|stated| stated < *all))
    }
}
