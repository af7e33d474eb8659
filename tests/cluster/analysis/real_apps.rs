//! The examples of each source of checks, with real HAProxy, nginx and Prometheus.

use std::time::Instant;

use super::verdict_is;
use crate::support::*;

const HAPROXY_CFG: &str = "examples/haproxy/config/haproxy.cfg";

/// Runs HAProxy until its first revision is stable, with `rollout` laid over the example's.
fn start_haproxy(tenant: &Tenant, rollout: Value) {
    let first = tenant.apply_example("haproxy");
    tenant.change_set("haproxy", json!({"rollout": rollout}));
    tenant.ready_pods("haproxy", 4);
    tenant.stable("haproxy", &first);
}

/// Each client asks the Service up to 50 times a second, 3 times in 10 for /search.
fn start_load(tenant: &Tenant, clients: usize) -> Vec<Repeater<Result<String, String>>> {
    let url = tenant.service_url("haproxy", "");
    http::await_service(&url);
    let client = |_| {
        let (url, mut paths) = (url.clone(), (0..10).cycle().map(|turn| if turn % 3 == 1 { "search" } else { "" }));
        Repeater::start(20, move || http::get(&format!("{url}/{}", paths.next().unwrap())))
    };
    (0..clients).map(client).collect()
}

/// How many requests failed, and how many were made.
fn finish(load: Vec<Repeater<Result<String, String>>>) -> (usize, usize) {
    let outcomes: Vec<_> = load.into_iter().flat_map(Repeater::finish).collect();
    (outcomes.iter().filter(|outcome| outcome.is_err()).count(), outcomes.len())
}

/// A typo that `haproxy -c` cannot see.
fn break_search(tenant: &Tenant) -> String {
    tenant.repo.push_edit(HAPROXY_CFG, "search 127.0.0.1:9002", "search 127.0.0.1:9003")
}

fn broken_pods(tenant: &Tenant) -> usize {
    tenant.pods("haproxy").iter().filter(|pod| pod.answer("/search").contains("503")).count()
}

/// Gives its URL. Debian's build cannot discover pods, so it is told of them.
fn start_prometheus(tenant: &Tenant) -> String {
    let target = |pod: &Pod| json!({"targets": [format!("{}:8405", pod.ip())], "labels": {"pod": pod.name()}});
    let targets = Value::from_iter(tenant.pods("haproxy").iter().map(target));
    let written = tenant.example_file("haproxy/prometheus.yaml");
    let (before, discovery) = written.split_once("kubernetes_sd_configs:").unwrap();
    tenant.apply_yaml(&format!("{before}static_configs: {targets}\n---{}", discovery.split_once("---").unwrap().1));
    format!("http://{}:9090", tenant.ready_pods("metrics", 1)[0].ip())
}

fn short_trial() -> Value {
    json!({"trialPeriod": "2s", "steps": [{"pods": 1}]})
}

#[test]
#[ignore = "needs a cluster"]
fn haproxys_own_counters_stop_a_wrong_port_at_the_canary_and_pass_its_fix() {
    let tenant = Tenant::new();
    start_haproxy(&tenant, json!({"trialPeriod": "2s"}));
    let _load = start_load(&tenant, 1);

    let bad = break_search(&tenant);

    assert_mentions(&tenant.rolled_back("haproxy"), &[&bad[..7], "check errors failed", "the baseline is"]);
    assert_eq!(tenant.status("haproxy")["history"][0]["lastPodAt"], Value::Null);
    tenant.serves("haproxy", "/search", &[("search", 4)]);
    tenant.change_set("haproxy", json!({"rollout": short_trial()}));
    tenant.stable("haproxy", &tenant.repo.push_edit(HAPROXY_CFG, "search 127.0.0.1:9003", "search 127.0.0.1:9001"));
    assert_eq!(verdict_is(&tenant, "haproxy", "errors", "Passed", "")["value"].as_f64(), Some(0.0));
}

#[test]
#[ignore = "needs a cluster"]
fn a_real_prometheus_rejects_the_wrong_port_and_holds_while_it_cannot_tell() {
    let tenant = Tenant::new();
    start_haproxy(&tenant, short_trial());
    let _load = start_load(&tenant, 1);
    let (url, written) = (start_prometheus(&tenant), tenant.example_file("haproxy/query.yaml"));
    let patch: Value = serde_yaml::from_str(&written.replace("http://metrics.default.svc", &url)).unwrap();
    let ask = |changes: Value| {
        let check = patch["spec"]["rollout"]["analysis"][0].clone();
        let check = objects::with(check, json!({"interval": "2s", "prometheus": changes}));
        tenant.change_set("haproxy", json!({"rollout": {"analysis": [check]}}));
    };
    ask(json!({"url": url.replace("9090", "9091")}));
    let bad = break_search(&tenant);
    tenant.target("haproxy", &bad);
    verdict_is(&tenant, "haproxy", "errors", "Error", "cannot reach");
    for (changes, verdict, cause) in [
        (json!({"query": "up"}), "Error", "several results"),
        (json!({"query": "sum(up"}), "Error", "parse error"),
        (json!({"query": r#"sum(no_such_series{pod=~"$pods"})"#}), "Pending", "gives no number"),
        (json!({"url": format!("{url}/other")}), "Error", "check the url"),
        (json!({"secretRef": {"name": "absent"}}), "Error", "is not labelled"),
    ] {
        ask(changes);
        verdict_is(&tenant, "haproxy", "errors", verdict, cause);
    }
    assert_eq!((broken_pods(&tenant), tenant.status("haproxy")["rejected"].clone()), (1, Value::Null));

    ask(json!({}));
    assert_mentions(&tenant.rolled_back("haproxy"), &[&bad[..7], "3 times in a row; the baseline is 0%"]);
    // The canary's errors on the last revision are in Prometheus still, and do not count against this one.
    tenant.stable("haproxy", &tenant.repo.push_edit(HAPROXY_CFG, "search 127.0.0.1:9003", "search 127.0.0.1:9001"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_call_to_nginx_stops_a_broken_checkout_with_no_traffic_at_all() {
    let tenant = Tenant::new();
    let first = tenant.apply_example("nginx");
    tenant.change_set("nginx", json!({"rollout": {"trialPeriod": "2s"}}));
    tenant.ready_pods("nginx", 2);
    tenant.stable("nginx", &first);

    let conf = "examples/nginx/config/nginx.conf";
    let bad = tenant.repo.push_edit(conf, r#"return 200 "paid\n""#, "proxy_pass http://127.0.0.1:9");

    assert_mentions(&tenant.rolled_back("nginx"), &[&bad[..7], "check checkout failed", "GET /checkout answered 502"]);
    assert_eq!(tenant.status("nginx")["history"][0]["lastPodAt"], Value::Null);
    tenant.serves("nginx", "/checkout", &[("paid", 2)]);
    tenant.stable("nginx", &tenant.repo.push_edit(conf, "proxy_pass http://127.0.0.1:9", r#"return 200 "thanks\n""#));
}

mod slow {
    use super::*;

    /// The figures of docs/analysis.md.
    #[test]
    #[ignore = "needs a cluster, and is slow"]
    fn haproxy_fails_few_requests_with_analysis_and_many_without() {
        let run = |name: &str, rollout: Value| {
            let tenant = Tenant::alone();
            start_haproxy(&tenant, rollout);
            let load = start_load(&tenant, 4);
            let revision = tenant.target("haproxy", &break_search(&tenant));
            let (began, mut most, mut rejected_after) = (Instant::now(), 0, None);
            throughout(120, || {
                let status = tenant.status("haproxy");
                let running = items(&status["running"]).iter().filter(|it| it["revision"] == revision);
                most = running.filter_map(|it| it["pods"].as_u64()).fold(most, u64::max);
                rejected_after = rejected_after.or(status["rejected"].is_array().then(|| began.elapsed()));
            });
            let ((failed, all), is_stable) = (finish(load), tenant.status("haproxy")["stableRevision"] == revision);
            println!(
                "{name}: {failed} of {all} requests failed; {most} pods had it; rejected after {rejected_after:.1?}; stable: {is_stable}"
            );
            (failed, most, rejected_after, is_stable)
        };
        let (few, pods, rejected_after, _) = run("with analysis", json!({}));
        assert!(pods == 1 && rejected_after.is_some_and(|it| it.as_secs() < 15));
        let (many, pods, _, is_stable) = run("without", json!({"analysis": null}));
        assert!(pods == 4 && is_stable && many > 10 * few);
    }
}
