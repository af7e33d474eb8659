//! The requests and limits of one resource that a pod's next container may have.

use k8s_openapi::api::core::v1::{LimitRangeItem, ResourceQuota};
use kube::ResourceExt;

use super::pod::{PodResources, Totals};
use super::quota;
use super::resource::{MI, Resource};
use super::rules::{Admission, Rules};

/// An upper bound, with its rule in words and what would lift it.
#[derive(Clone)]
struct Ceiling {
    amount: u64,
    rule: String,
    cure: &'static str,
}

/// `(limits + limit) / (requests + request)` may be at most `thousandths`.
struct Ratio {
    thousandths: u128,
    requests: u128,
    limits: u128,
    rule: String,
}

pub(super) struct Bounds {
    resource: Resource,
    totals: Totals,
    least_request: u64,
    least_limit: u64,
    most_request: Ceiling,
    most_limit: Ceiling,
    ratios: Vec<Ratio>,
    /// A LimitRange requires a limit, or would fill one in.
    needs_limit: bool,
    quota_counts_request: bool,
    quota_counts_limit: bool,
}

impl Ceiling {
    fn lower(&mut self, amount: u64, rule: String, cure: &'static str) {
        if amount < self.amount {
            *self = Self { amount, rule, cure };
        }
    }
}

fn narrow(amount: u128) -> u64 {
    amount.try_into().unwrap_or(u64::MAX)
}

impl Ratio {
    fn least_request(&self, limit: u64) -> u64 {
        narrow(((self.limits + u128::from(limit)) * 1000).div_ceil(self.thousandths).saturating_sub(self.requests))
    }

    fn most_limit(&self, request: u64) -> u64 {
        let all = (self.requests + u128::from(request)).saturating_mul(self.thousandths) / 1000;
        narrow(all.saturating_sub(self.limits))
    }
}

impl Bounds {
    pub fn new(resource: Resource, pod: &PodResources, rules: &Rules, admission: Admission<'_>) -> Self {
        let none = Ceiling { amount: u64::MAX, rule: String::new(), cure: "" };
        let mut bounds = Self {
            resource,
            totals: pod.totals(resource),
            least_request: 0,
            least_limit: 0,
            most_request: none.clone(),
            most_limit: none,
            ratios: Vec::new(),
            needs_limit: false,
            quota_counts_request: false,
            quota_counts_limit: false,
        };
        if pod.is_guaranteed {
            bounds.ratios.push(Ratio { thousandths: 1000, requests: 0, limits: 0, rule: "a Guaranteed pod".into() });
        }
        if let Some(limit) = bounds.totals.pod_level.limit {
            let rule = format!("the pod's own {} limit of {}", resource.name(), resource.format(limit));
            bounds.most_limit.lower(limit, rule.clone(), "raise that limit");
            let cure = "raise that limit, or lower its containers' requests";
            bounds.most_request.lower(limit.saturating_sub(bounds.totals.requests), rule, cure);
        }
        for range in &rules.limit_ranges {
            range.spec.iter().flat_map(|spec| &spec.limits).for_each(|item| bounds.add_range(&range.name_any(), item));
        }
        for quota in rules.quotas.iter().filter(|quota| quota::applies(quota, pod)) {
            bounds.add_quota(quota, admission);
        }
        bounds
    }

    fn add_range(&mut self, name: &str, item: &LimitRangeItem) {
        let (resource, Totals { requests, limits, pod_level, .. }) = (self.resource, self.totals);
        let rule = |field: &str, value: String| {
            format!("LimitRange {name:?} ({} {field} {}: {value})", item.type_, resource.name())
        };
        // What the other containers take of it. An amount that the pod states for itself is not changed by one more.
        let (requests, limits, cure) = match item.type_.as_str() {
            "Container" => (Some(0), Some(0), "raise that maximum"),
            "Pod" => (
                pod_level.request.is_none().then_some(requests),
                pod_level.limit.is_none().then_some(limits),
                "raise that maximum, or lower the limits of the pod's containers",
            ),
            _ => return,
        };
        let (min, max) = (resource.in_list(item.min.as_ref()), resource.in_list(item.max.as_ref()));
        let ratio = item.max_limit_request_ratio.as_ref().and_then(|list| list.get(resource.name()));
        let default = resource.in_list(item.default.as_ref());
        self.needs_limit |= item.type_ == "Container" && (max.is_some() || ratio.is_some() || default.is_some());

        let rest = |all: Option<u64>, others: Option<u64>| Some(all?.saturating_sub(others?));
        self.least_request = self.least_request.max(rest(min, requests).unwrap_or(0));
        self.least_limit = self.least_limit.max(rest(min, limits).unwrap_or(0));
        for (ceiling, others) in [(&mut self.most_request, requests), (&mut self.most_limit, limits)] {
            if let Some((max, room)) = max.zip(rest(max, others)) {
                ceiling.lower(room, rule("max", resource.format(max)), cure);
            }
        }
        let thousandths = ratio.and_then(|ratio| crate::api::Measure(ratio.clone()).thousandths()).filter(|it| *it > 0);
        if let (Some(ratio), Some(thousandths), Some(requests), Some(limits)) = (ratio, thousandths, requests, limits) {
            let rule = rule("maxLimitRequestRatio", ratio.0.clone());
            self.ratios.push(Ratio {
                thousandths: thousandths.into(),
                requests: requests.into(),
                limits: limits.into(),
                rule,
            });
        }
    }

    fn add_quota(&mut self, quota: &ResourceQuota, admission: Admission<'_>) {
        const CURE: &str = "raise the quota, or make reloaders smaller with source.maxSize or a ReloaderClass";
        let (resource, Totals { requests, limits, pod_level, overhead }) = (self.resource, self.totals);
        let rule = |key: &str| format!("what ResourceQuota {:?} has left of {key}", quota.name_any());
        // A pod that is over the quota without a reloader is refused by the API server, in its own words.
        let room = |key: &str, pods_own: u64, held: Option<u64>| {
            let unused = quota::unused(quota, resource, key)?;
            match admission {
                Admission::New => unused.checked_sub(pods_own.saturating_add(overhead)),
                Admission::Running(_) => Some(unused.saturating_add(held.unwrap_or(0))),
            }
        };
        let held = match admission {
            Admission::New => [None, None],
            Admission::Running(held) => [&held.requests, &held.limits].map(|amounts| resource.in_amounts(amounts)),
        };
        for key in [format!("requests.{}", resource.name()), resource.name().to_owned()] {
            if let Some(room) = room(&key, requests, held[0]) {
                self.quota_counts_request = true;
                self.most_request.lower(room, rule(&key), CURE);
            }
        }
        let key = format!("limits.{}", resource.name());
        if let Some(room) = room(&key, limits, held[1]).filter(|_| pod_level.limit.is_none()) {
            self.quota_counts_limit = true;
            self.most_limit.lower(room, rule(&key), CURE);
        }
    }

    /// Whether a higher limit means a higher request.
    pub fn limit_is_set_aside(&self) -> bool {
        !self.ratios.is_empty()
    }

    /// Whether a higher limit takes more of a quota.
    pub fn limit_is_counted(&self) -> bool {
        self.quota_counts_limit || (self.quota_counts_request && self.limit_is_set_aside())
    }

    /// A limit on the pod as a whole covers its containers.
    pub fn calls_for_limit(&self) -> bool {
        self.needs_limit || self.totals.pod_level.limit.is_none()
    }

    /// The request and the limit that are nearest to these. The limit goes no lower than `workable`.
    pub fn choose(&self, request: u64, limit: Option<u64>, workable: u64) -> Result<(u64, Option<u64>), String> {
        let limit = limit.map(|limit| self.choose_limit(limit, workable)).transpose()?;
        let by_ratio = self.ratios.iter().filter_map(|ratio| Some(ratio.least_request(limit?)));
        let least = by_ratio.fold(self.least_request, u64::max);
        if least > self.most_request.amount {
            return Err(self.refusal("request", least, &self.most_request));
        }
        let unit = if self.resource == Resource::Memory { MI } else { 1 };
        // What the pod requests as a whole is shared, and is raised only if a rule asks for more.
        let spare = self.totals.pod_level.request.map_or(u64::MAX, |all| all.saturating_sub(self.totals.requests));
        let request = request.min(spare).max(least.div_ceil(unit).saturating_mul(unit));
        Ok((request.min(self.most_request.amount).min(limit.unwrap_or(u64::MAX)), limit))
    }

    fn choose_limit(&self, limit: u64, workable: u64) -> Result<u64, String> {
        let mut most = self.most_limit.clone();
        if self.most_request.amount < u64::MAX {
            let Ceiling { amount, rule, cure } = &self.most_request;
            for ratio in &self.ratios {
                most.lower(ratio.most_limit(*amount), format!("{rule}, for {}", ratio.rule), cure);
            }
        }
        let least = workable.min(limit).max(self.least_limit).max(self.least_request);
        if least > most.amount {
            return Err(self.refusal("limit", least, &most));
        }
        Ok(limit.clamp(least, most.amount))
    }

    fn refusal(&self, what: &str, least: u64, Ceiling { amount, rule, cure }: &Ceiling) -> String {
        let (name, least, left) = (self.resource.name(), self.resource.format(least), self.resource.format(*amount));
        format!(
            "cmset's reloader needs a {name} {what} of at least {least}, but gets only {left} within {rule}; {cure}"
        )
    }
}
