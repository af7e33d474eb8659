use std::sync::Arc;

use serde_json::{Value, from_value, json};

use super::*;
use crate::revision::Limits;

fn need(max_size: Option<u64>, stored: u64) -> Need {
    let allowed = Extent::of_limits(&Limits::default());
    Need::memory(&[SetSize { allowed, max_size, stored: Extent { size: stored, files: 3 }, in_use: Extent::default() }])
}

/// `[cpu request, cpu limit, memory request, memory limit]`.
fn resources([cpu, cpu_limit, memory, memory_limit]: [&str; 4]) -> Value {
    json!({"requests": {"cpu": cpu, "memory": memory}, "limits": {"cpu": cpu_limit, "memory": memory_limit}})
}

fn burstable() -> Value {
    json!({"containers": [{"name": "app", "resources": resources(["100m", "200m", "64Mi", "128Mi"])}]})
}

fn guaranteed() -> Value {
    json!({"containers": [{"name": "app", "resources": resources(["1", "1000m", "1Gi", "1073741824"])}]})
}

fn with_pod_level(requests: [&str; 2]) -> Value {
    let app = json!({"name": "app", "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}}});
    json!({"containers": [app], "resources": resources([requests[0], "1", requests[1], "256Mi"])})
}

fn range(item: Value) -> Rules {
    let range = json!({"metadata": {"name": "range"}, "spec": {"limits": [item]}});
    Rules { limit_ranges: vec![Arc::new(from_value(range).unwrap())], ..Rules::default() }
}

fn quota(spec: Value, used: Value) -> Rules {
    let quota = json!({"metadata": {"name": "team"}, "spec": spec, "status": {"used": used}});
    Rules { quotas: vec![Arc::new(from_value(quota).unwrap())], ..Rules::default() }
}

fn fitted(pod: Value, rules: &Rules) -> Result<Fitted, String> {
    let pod = PodResources::of(&from_value(pod).unwrap());
    fit(&Resources::default(), need(None, 10_000), &pod, rules, Admission::New)
}

#[test]
fn memory_follows_max_size_but_covers_what_is_stored() {
    let usual = |max_size, stored| need(max_size, stored).usual / MI;
    assert_eq!([usual(None, 0), usual(Some(MI), 10_000), usual(Some(16 << 10), 10_000)], [509, 60, 32]);
    assert_eq!(usual(Some(1 << 40), 0), usual(None, 0));
    assert!(usual(Some(16 << 10), 20 * MI) > 5 * 20);
    // A large commit that was reverted takes no quota, and gets no pod refused.
    assert_eq!(need(None, 25 * MI), need(None, 0));
}

#[test]
fn each_rule_moves_only_the_amounts_that_it_must() {
    let container = |field: &str, amounts: Value| range(json!({"type": "Container", field: amounts}));
    let pod = |field: &str, amounts: Value| range(json!({"type": "Pod", field: amounts}));
    let hard = |hard: Value| quota(json!({"hard": hard}), json!({"limits.memory": "800Mi"}));
    let other_class = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["a"]}]});
    for (spec, rules, expected) in [
        (burstable(), Rules::default(), ["5m", "500m", "16Mi", "509Mi"]),
        (guaranteed(), Rules::default(), ["100m", "100m", "192Mi", "192Mi"]),
        (burstable(), container("min", json!({"cpu": "10m", "memory": "64Mi"})), ["10m", "500m", "64Mi", "509Mi"]),
        (burstable(), container("max", json!({"cpu": "200m", "memory": "128Mi"})), ["5m", "200m", "16Mi", "128Mi"]),
        (guaranteed(), container("min", json!({"cpu": "250m"})), ["250m", "250m", "192Mi", "192Mi"]),
        (
            burstable(),
            container("maxLimitRequestRatio", json!({"cpu": "10", "memory": "4"})),
            ["10m", "100m", "48Mi", "192Mi"],
        ),
        (burstable(), pod("max", json!({"cpu": "250m", "memory": "192Mi"})), ["5m", "50m", "16Mi", "64Mi"]),
        (burstable(), pod("maxLimitRequestRatio", json!({"cpu": "2"})), ["50m", "100m", "16Mi", "509Mi"]),
        (burstable(), hard(json!({"limits.cpu": "4", "limits.memory": "4Gi"})), ["5m", "100m", "16Mi", "60Mi"]),
        (burstable(), hard(json!({"limits.memory": "968Mi", "cpu": "100m"})), ["0", "500m", "16Mi", "40Mi"]),
        (guaranteed(), hard(json!({"requests.memory": "2Gi"})), ["100m", "100m", "60Mi", "60Mi"]),
        (
            burstable(),
            quota(json!({"hard": {"limits.cpu": "200m"}, "scopeSelector": other_class}), json!({})),
            ["5m", "500m", "16Mi", "509Mi"],
        ),
    ] {
        assert_eq!(json!(fitted(spec, &rules).unwrap().container), resources(expected), "{rules:?}");
    }
}

#[test]
fn a_pods_own_requests_are_shared_and_raised_only_for_a_rule() {
    let shown = |fitted: Fitted| json!([fitted.container, fitted.pod_requests]);
    let requests = |cpu: &str, memory: &str| json!({"requests": {"cpu": cpu, "memory": memory}, "limits": {}});
    let (full, roomy) = (with_pod_level(["50m", "64Mi"]), with_pod_level(["1", "70Mi"]));
    assert_eq!(shown(fitted(full.clone(), &Rules::default()).unwrap()), json!([requests("0", "0"), {}]));
    assert_eq!(shown(fitted(roomy, &Rules::default()).unwrap()), json!([requests("5m", "6Mi"), {}]));
    let minimum = range(json!({"type": "Container", "min": {"cpu": "10m"}}));
    assert_eq!(shown(fitted(full.clone(), &minimum).unwrap()), json!([requests("10m", "0"), {"cpu": "60m"}]));
    let default = range(json!({"type": "Container", "default": {"memory": "1Gi"}}));
    assert_eq!(json!(fitted(full, &default).unwrap().container.limits), json!({"memory": "256Mi"}));
}

#[test]
fn where_nothing_fits_the_rule_and_its_cure_are_named() {
    for (spec, rules, words) in [
        (
            burstable(),
            range(json!({"type": "Pod", "max": {"memory": "130Mi"}})),
            ["LimitRange \"range\"", "raise that"],
        ),
        (burstable(), quota(json!({"hard": {"limits.cpu": "200m"}}), json!({})), ["ResourceQuota \"team\"", "raise"]),
        (guaranteed(), quota(json!({"hard": {"memory": "1Gi"}}), json!({})), ["ResourceQuota", "Guaranteed"]),
        (
            with_pod_level(["50m", "64Mi"]),
            range(json!({"type": "Container", "min": {"memory": "200Mi"}})),
            ["the pod's own memory limit of 256Mi", "at least 200Mi"],
        ),
    ] {
        let refusal = fitted(spec, &rules).unwrap_err();
        assert!(words.iter().all(|word| refusal.contains(word)), "{refusal}");
    }
}

#[test]
fn init_containers_count_by_their_peak() {
    let init = |limit: &str, policy: Option<&str>| json!({"name": "i", "restartPolicy": policy, "resources": {"limits": {"memory": limit}}});
    let mut spec = burstable();
    spec["initContainers"] = json!([init("10Mi", Some("Always")), init("200Mi", None)]);
    let rules = range(json!({"type": "Pod", "max": {"memory": "256Mi"}}));
    assert_eq!(json!(fitted(spec, &rules).unwrap().container.limits.memory), "46Mi");
}

#[test]
fn a_best_effort_pod_stays_outside_a_quota_that_is_not_for_it() {
    let rules = quota(json!({"hard": {"limits.memory": "1Gi"}, "scopes": ["NotBestEffort"]}), json!({}));
    assert_eq!(fitted(json!({"containers": [{"name": "app"}]}), &rules).unwrap().container, Resources::default());
    assert_eq!(json!(fitted(burstable(), &rules).unwrap().container.limits.memory), "60Mi");
}

#[test]
fn a_running_reloader_is_resized_only_if_its_class_asks_or_nothing_can_refuse() {
    let held: Resources = from_value(resources(["5m", "500m", "16Mi", "192Mi"])).unwrap();
    let counting = quota(json!({"hard": {"limits.memory": "1Gi"}}), json!({"limits.memory": "1Gi"}));
    let (none, lower) = (json!({}), json!({"limits": {"memory": "64Mi"}}));
    for (class, max_size, spec, rules, expected) in [
        (&none, None, burstable(), &Rules::default(), json!("509Mi")),
        (&none, Some(MI), burstable(), &Rules::default(), json!("192Mi")),
        (&none, None, guaranteed(), &Rules::default(), Value::Null),
        (&none, None, with_pod_level(["1", "70Mi"]), &Rules::default(), Value::Null),
        (&none, None, burstable(), &counting, Value::Null),
        (&lower, None, burstable(), &counting, json!("64Mi")),
    ] {
        let (class, pod) = (from_value(class.clone()).unwrap(), PodResources::of(&from_value(spec).unwrap()));
        let wanted = fit(&class, need(max_size, 0), &pod, rules, Admission::Running(&held)).unwrap().container;
        assert_eq!(json!(wanted.limits.memory), expected);
        assert_eq!(held.include(&wanted), expected.is_null() || expected == "192Mi");
    }
}
