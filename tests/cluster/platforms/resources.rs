//! The reloader's CPU and memory, under the API server's own rules and the kernel's.

use crate::support::class::Class;
use crate::support::node::Process;
use crate::support::objects::{LIVE, app, deployment, object, with};
use crate::support::*;

fn sized(requests: [&str; 2], limits: [&str; 2]) -> Value {
    let amounts = |[cpu, memory]: [&str; 2]| json!({"cpu": cpu, "memory": memory});
    json!({"containers": [with(app(), json!({"resources": {"requests": amounts(requests), "limits": amounts(limits)}}))]})
}

fn burstable() -> Value {
    sized(["100m", "64Mi"], ["200m", "128Mi"])
}

fn guaranteed() -> Value {
    sized(["200m", "128Mi"], ["200m", "128Mi"])
}

fn pod_level() -> Value {
    with(burstable(), json!({"resources": {"limits": {"cpu": "250m", "memory": "192Mi"}}}))
}

fn reloader(pod: &Value) -> &Value {
    &pod["spec"]["initContainers"][0]["resources"]
}

/// Waits until the controller has seen the latest rule, by what it gives the reloader.
#[track_caller]
fn fitted(tenant: &Tenant, spec: &Value, pointer: &str, expected: &str) -> Value {
    eventually(&format!("the reloader's {pointer} to be {expected}"), || {
        let pod = tenant.admit(spec.clone())?;
        if reloader(&pod).pointer(pointer).is_some_and(|it| it == expected) {
            Ok(pod)
        } else {
            Err(reloader(&pod).to_string())
        }
    })
}

#[track_caller]
fn refusal(tenant: &Tenant, spec: &Value) -> String {
    eventually("cmset's refusal", || match tenant.admit(spec.clone()) {
        Err(refusal) if refusal.contains("cmset's reloader") => Ok(refusal),
        other => Err(other.map(|pod| reloader(&pod).clone())),
    })
}

#[test]
#[ignore = "needs a cluster"]
fn pods_are_admitted_under_their_own_limits_and_each_kind_of_limit_range() {
    let tenant = Tenant::new();
    tenant.offer_web(json!({}));
    let requesting = with(app(), json!({"resources": {"requests": {"cpu": "50m", "memory": "64Mi"}}}));
    fitted(&tenant, &with(pod_level(), json!({"containers": [requesting]})), "/requests/memory", "0");
    let range = |item: Value| tenant.apply(object("LimitRange", "range", json!({"spec": {"limits": [item]}})));

    for (item, pointer, expected) in [
        (json!({"type": "Container", "min": {"cpu": "10m", "memory": "32Mi"}}), "/requests/memory", "32Mi"),
        (json!({"type": "Container", "max": {"cpu": "300m", "memory": "256Mi"}}), "/limits/memory", "256Mi"),
        (
            json!({"type": "Container", "maxLimitRequestRatio": {"cpu": "10", "memory": "4"}}),
            "/requests/memory",
            "48Mi",
        ),
        (json!({"type": "Pod", "max": {"cpu": "250m", "memory": "192Mi"}}), "/limits/memory", "64Mi"),
        (json!({"type": "Pod", "maxLimitRequestRatio": {"cpu": "2500m", "memory": "3"}}), "/requests/cpu", "20m"),
    ] {
        range(item.clone());
        // Each call may meet the replica that has yet to see this range.
        throughout(1, || drop(fitted(&tenant, &burstable(), pointer, expected)));
        let admitted = |spec| tenant.admit(spec).unwrap_or_else(|refusal| panic!("under {item}: {refusal}"));
        assert_eq!(admitted(guaranteed())["status"]["qosClass"], "Guaranteed");
        assert!(Pod(admitted(pod_level())).is_injected());
    }

    range(json!({"type": "Pod", "max": {"memory": "130Mi"}}));
    assert_mentions(&refusal(&tenant, &burstable()), &["LimitRange \"range\"", "Pod max memory: 130Mi", "raise"]);
}

#[test]
#[ignore = "needs a cluster"]
fn replicas_share_a_quota_and_a_full_one_is_named() {
    let tenant = Tenant::new();
    tenant.offer_web(json!({}));
    // Room for two apps, their modest reloaders, and a third app alone.
    let hard = json!({"limits.cpu": "1", "limits.memory": "504Mi", "requests.memory": "1Gi"});
    tenant.apply(object("ResourceQuota", "team", json!({"spec": {"hard": hard}})));
    fitted(&tenant, &burstable(), "/limits/memory", "60Mi");

    tenant.apply(deployment("web", 2, burstable()));
    tenant.serves("web", LIVE, &[("one", 2)]);
    assert_mentions(&refusal(&tenant, &burstable()), &["ResourceQuota \"team\"", "limits.memory", "raise the quota"]);
}

#[test]
#[ignore = "needs a cluster"]
fn the_most_wasteful_revisions_within_max_size_arrive_and_a_larger_one_is_refused() {
    let tenant = Tenant::new();
    tenant.start_web(1, json!({"source": {"maxSize": "8 MiB"}}));

    // Each file takes two pages. A long trial keeps the first such revision beside the others.
    let push = |greeting: &str, files: usize| {
        for file in 0..files {
            tenant.repo.write(&format!("web/{}/{file}", file % 16), format!("{:4097}", format!("{greeting} {file}")));
        }
        tenant.repo.greet(greeting)
    };
    tenant.stable("web", &push("two", 2040));
    tenant.change_set("web", json!({"rollout": {"trialPeriod": "1h"}}));
    for greeting in ["three", "four"] {
        tenant.rolled_out("web", &push(greeting, 2040));
    }
    assert_eq!(tenant.pods("web")[0].all_restarts(), 0);

    push("five", 2050);
    assert_mentions(&tenant.source_fails("web", "TooLarge"), &["source.maxSize is 8 MiB", "raise it"]);
    tenant.assert_serves("web", LIVE, &[("four", 1)]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_revision_beyond_a_running_reloaders_memory_is_reported_and_arrives_after_a_resize() {
    let tenant = Tenant::new();
    let class = Class::apply(&tenant, json!({}));
    tenant.start_web(1, json!({"source": {"maxSize": "16Ki"}, "reloaderClassName": tenant.namespace}));
    assert_eq!(reloader(&tenant.admit(guaranteed()).unwrap())["requests"]["memory"], "32Mi");

    tenant.change_set("web", json!({"source": {"maxSize": "16Mi"}}));
    let commit = push_beyond_32_mib(&tenant);

    class.change(json!({"updateStrategy": {"type": "InPlace"}}));
    arrives_without_a_restart(&tenant, &commit);
}

/// In a resize, the kubelet may write the new limit into the pod's volume before the kernel has it.
#[test]
#[ignore = "needs a cluster"]
fn a_revision_waits_until_the_kernel_has_the_limit_that_the_pod_shows() {
    let tenant = Tenant::new();
    tenant.start_web(1, json!({"source": {"maxSize": "16Mi"}}));
    let file = Process::of(&tenant.pods("web")[0], "cmset-reloader").memory_limit_file();
    let limit = std::fs::read(&file).unwrap();

    std::fs::write(&file, (32 << 20).to_string()).unwrap();
    let commit = push_beyond_32_mib(&tenant);

    std::fs::write(&file, limit).unwrap();
    arrives_without_a_restart(&tenant, &commit);
}

#[track_caller]
fn push_beyond_32_mib(tenant: &Tenant) -> String {
    tenant.repo.write("web/large", "x".repeat(15 << 20));
    let commit = tenant.repo.greet("two");
    eventually("the pod to say why", || {
        let error = unrestarted_pod(tenant).reported("web", "error");
        if error.contains("the reloader's limit is 32Mi") { Ok(()) } else { Err(error) }
    });
    tenant.assert_serves("web", LIVE, &[("one", 1)]);
    commit
}

#[track_caller]
fn arrives_without_a_restart(tenant: &Tenant, commit: &str) {
    tenant.rolled_out("web", commit);
    unrestarted_pod(tenant);
}

/// The only pod, in which nothing has restarted.
#[track_caller]
fn unrestarted_pod(tenant: &Tenant) -> Pod {
    let pod = tenant.pods("web").remove(0);
    assert_eq!(pod.all_restarts(), 0, "{}", pod.0["status"]);
    pod
}
