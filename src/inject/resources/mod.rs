//! The reloader's CPU and memory: what it asks for, fitted to its pod and to the rules of its namespace.

mod bounds;
mod pod;
mod quota;
mod resource;
mod rules;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::ResourceRequirements;

use self::bounds::Bounds;
pub use self::pod::PodResources;
use self::resource::{List, MI, Resource};
pub use self::rules::{Admission, Rules};
use crate::api::{Amounts, Measure, Resources};
use crate::revision::Extent;

/// The process, the one that waits for its files, and the runtime's own while it starts that.
const PROCESS_MEMORY: u64 = 24 * MI;
/// What the process needs at rest.
const MEMORY_REQUEST: u64 = 16 * MI;

pub fn read(requirements: Option<&ResourceRequirements>) -> Resources {
    let amounts = |list: Option<&List>| {
        let amount = |name: &str| list?.get(name).cloned().map(Measure);
        Amounts { cpu: amount("cpu"), memory: amount("memory") }
    };
    Resources {
        requests: amounts(requirements.and_then(|all| all.requests.as_ref())),
        limits: amounts(requirements.and_then(|all| all.limits.as_ref())),
    }
}

/// A container's limit of one resource.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Need {
    usual: u64,
    /// Where a higher limit means a higher request.
    set_aside: u64,
    /// Where it counts towards a quota.
    counted: u64,
    /// It does not work with less.
    least: u64,
}

const CPU: Need = Need { usual: 500, set_aside: 100, counted: 100, least: 10 };
const CPU_REQUEST: u64 = 5;

/// How large one set's revisions may be, and are.
#[derive(Clone, Copy)]
pub struct SetSize {
    /// By the controller's limits.
    pub allowed: Extent,
    pub max_size: Option<u64>,
    /// The largest that is stored. Pods must be able to go back to it, whatever `maxSize` has become.
    pub stored: Extent,
    /// The largest that pods are given now.
    pub in_use: Extent,
}

impl Need {
    pub const fn fixed(amount: u64, least: u64) -> Self {
        Self { usual: amount, set_aside: amount, counted: amount, least }
    }

    /// The memory of a reloader for these sets.
    pub fn memory(sets: &[SetSize]) -> Self {
        let total = |peak: &dyn Fn(&SetSize) -> u64| {
            sets.iter().map(peak).fold(PROCESS_MEMORY, u64::saturating_add).div_ceil(MI).saturating_mul(MI)
        };
        let peak = |set: &SetSize, extent: Extent| extent.min(set.allowed).peak_memory();
        let usual = |set: &SetSize| peak(set, set.max_size.map_or(set.allowed, Extent::of_max_size).max(set.stored));
        let room_to_grow = |set: &SetSize| Extent::of_max_size(set.in_use.size.saturating_mul(2).max(MI));
        let counted = |set: &SetSize| match set.max_size {
            Some(_) => usual(set),
            None => peak(set, room_to_grow(set).max(set.in_use)),
        };
        // As much as release 0.1 set aside, so that pods still fit on the nodes that held them.
        let set_aside = |set: &SetSize| match set.max_size {
            Some(_) => usual(set),
            None => counted(set).max(set.allowed.size.saturating_mul(5).saturating_add(8 * MI / sets.len() as u64)),
        };
        Self { usual: total(&usual), set_aside: total(&set_aside), counted: total(&counted), least: PROCESS_MEMORY }
    }

    /// For a reloader that gets one revision of each set and ends, where `candidate` is not stored yet.
    pub fn for_validator(self, candidate: Extent) -> Self {
        let amount = self.counted.saturating_add(candidate.peak_memory().div_ceil(MI).saturating_mul(MI));
        Self::fixed(amount.min(self.usual), self.least)
    }
}

/// A container's resources, and the requests that its pod as a whole must have for them, where those are higher.
#[derive(Debug, Default)]
pub struct Fitted {
    pub container: Resources,
    pub pod_requests: Amounts,
}

/// The class's amounts over the built-in ones, moved as little as the rules require; or the rule that leaves no room.
pub fn fit(
    class: &Resources,
    memory: Need,
    pod: &PodResources,
    rules: &Rules,
    admission: Admission<'_>,
) -> Result<Fitted, String> {
    // Any amount would bring a BestEffort pod under that quota, which then asks the same of the app.
    if pod.is_best_effort && rules.quotas.iter().any(|quota| quota::is_only_for_others(quota)) {
        return Ok(Fitted::default());
    }
    let one = |resource: Resource, need: Need, request: u64| {
        let bounds = Bounds::new(resource, pod, rules, admission);
        let (asked_request, asked_limit) = (resource.in_amounts(&class.requests), resource.in_amounts(&class.limits));
        let mut limit = match () {
            () if bounds.limit_is_counted() => need.counted,
            () if bounds.limit_is_set_aside() => need.set_aside,
            () => need.usual,
        };
        // A resize that is refused halts its class, so one that the class does not ask for is made only where it is safe.
        if let Admission::Running(held) = admission {
            let is_safe = !bounds.limit_is_counted() && !bounds.limit_is_set_aside() && !pod.has_pod_level_amounts;
            if !is_safe && asked_request.or(asked_limit).is_none() {
                return Ok((None, None, None));
            }
            // Kubernetes 1.33 refuses to lower a memory limit.
            let held = resource.in_amounts(&held.limits).filter(|_| resource == Resource::Memory);
            limit = limit.max(held.unwrap_or(0));
        }
        let request = asked_request.unwrap_or(request);
        let limit = asked_limit.or(bounds.calls_for_limit().then_some(limit.max(request)));
        let (request, limit) = bounds.choose(request, limit, need.least)?;
        let measure = |amount: u64| Measure::new(&resource.format(amount));
        Ok::<_, String>((Some(measure(request)), limit.map(measure), pod.request_with(resource, request).map(measure)))
    };
    let (cpu, memory) = (one(Resource::Cpu, CPU, CPU_REQUEST)?, one(Resource::Memory, memory, MEMORY_REQUEST)?);
    Ok(Fitted {
        container: Resources {
            requests: Amounts { cpu: cpu.0, memory: memory.0 },
            limits: Amounts { cpu: cpu.1, memory: memory.1 },
        },
        pod_requests: Amounts { cpu: cpu.2, memory: memory.2 },
    })
}
