//! Checks, on an app whose counters the tests control. `real_apps` has the examples.

mod real_apps;

use crate::support::objects::{LIVE, app, deployment, set, with};
use crate::support::*;

/// Always Ready. While /tmp/traffic exists it counts 50 requests a second, and on the greeting `bad` 15 of them fail.
/// The series of errors appears with the first.
const COUNTING: &str = r#"trap exit TERM; mkdir /cgi-bin; ok=0; bad=0
    printf '#!/bin/sh\nsleep 5' >/cgi-bin/hang
    printf '#!/bin/sh\necho Content-Type: text/plain; echo; head -c 1000000000 /dev/zero' >/cgi-bin/gigabyte
    chmod +x /cgi-bin/*; httpd -p 8080 -h /
    while :; do
      if [ -e /tmp/traffic ]; then ok=$((ok + 35)); if grep -q bad /etc/web/greeting; then bad=$((bad + 15)); fi; fi
      { echo "requests_total{code=\"200\"} $ok"; [ $bad = 0 ] || echo "requests_total{code=\"500\"} $bad"; } >/tmp/next
      mv /tmp/next /tmp/metrics; sleep 1 & wait $!
    done"#;

pub fn errors(changes: Value) -> Value {
    let scrape = json!({"port": 8080, "path": "/tmp/metrics", "count": r#"requests_total{code=~"5.."}"#, "outOf": "requests_total"});
    with(json!({"name": "errors", "interval": "1s", "scrape": scrape, "max": "5%"}), changes)
}

pub fn counting(replicas: usize) -> Value {
    deployment("web", replicas, json!({"containers": [with(app(), json!({"command": ["sh", "-c", COUNTING]}))]}))
}

pub fn start_counting(tenant: &Tenant, replicas: usize, rollout: Value) {
    let commit = tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    tenant.apply_set(set("web", json!({"rollout": rollout})));
    tenant.apply(counting(replicas));
    tenant.ready_pods("web", replicas);
    tenant.stable("web", &commit);
}

pub fn start_traffic(tenant: &Tenant) {
    tenant.pods("web").iter().for_each(|pod| drop(tenant.exec(pod, "touch /tmp/traffic").succeed()));
}

/// Waits until the check has this verdict of the target, with these words in its message.
#[track_caller]
pub fn verdict_is(tenant: &Tenant, set: &str, name: &str, verdict: &str, words: &str) -> Value {
    eventually(&format!("check {name} to be {verdict}, and to say {words:?}"), || {
        let status = tenant.status(set);
        let is_it = |it: &&Value| it["name"] == name && it["revision"] == status["targetRevision"];
        let check = items(&status["analysis"]).iter().find(is_it).cloned().unwrap_or_default();
        if check["verdict"] == verdict && text(&check["message"]).contains(words) { Ok(check) } else { Err(check) }
    })
}

#[test]
#[ignore = "needs a cluster"]
fn bad_sources_hold_a_rollout_with_their_cause_and_a_failure_at_a_manual_step_takes_the_canary_back() {
    let tenant = Tenant::new();
    let secret = json!([{"name": "Authorization", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "token"}}}]);
    let faults = [
        ("typo", json!({"count": "request_errors_total"}), "the page has no metric request_errors_total"),
        ("nothing", json!({"outOf": r#"requests_total{code="999"}"#}), "no series that outOf matches"),
        ("hang", json!({"path": "/cgi-bin/hang", "timeout": "1s"}), "gave no whole answer in 1s"),
        ("gigabyte", json!({"path": "/cgi-bin/gigabyte", "timeout": "1m"}), "more than 16 MiB"),
        ("secret", json!({"headers": secret}), r#"Secret "absent" does not exist"#),
    ];
    let checks =
        faults.each_ref().map(|(name, scrape, _)| errors(json!({"name": name, "interval": "1m", "scrape": scrape})));
    start_counting(&tenant, 2, json!({"steps": [{"pods": 1}, {"pods": 1, "manual": true}], "analysis": checks}));
    start_traffic(&tenant);

    let bad = tenant.repo.greet("bad");
    tenant.target("web", &bad);
    faults.iter().for_each(|(name, _, cause)| drop(verdict_is(&tenant, "web", name, "Error", cause)));
    assert_mentions(&tenant.ready_reason("web", "AwaitingAnalysis"), &["step 1 of 2", "check typo is in error"]);
    tenant.change_set("web", json!({"rollout": {"progressDeadline": "2s"}}));
    tenant.ready_reason("web", "AnalysisInconclusive");
    assert_eq!(controller::metric(&format!(r#"cmset_check{{object_namespace="{}""#, tenant.namespace)), 5.0);
    tenant.follow_advice("web", "cmset promote");
    tenant.change_set("web", json!({"rollout": {"progressDeadline": "10m"}}));
    tenant.ready_reason("web", "AwaitingPromotion");
    tenant.assert_serves("web", LIVE, &[("bad", 1), ("one", 1)]);

    tenant.change_set("web", json!({"rollout": {"analysis": [errors(json!({}))]}}));
    assert_mentions(
        &tenant.rolled_back("web"),
        &[&bad[..7], "check errors failed: it is 30% over", "above the limit of 5%"],
    );
    tenant.serves("web", LIVE, &[("one", 2)]);
    assert_mentions(&tenant.cmset(&["status", "web"]).succeed(), &["BASELINE", "30%", "max 5%", "Failed"]);
    assert_eq!(total_restarts(&tenant.pods("web")), 0);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs a cluster, and is slow"]
    fn a_change_of_replica_in_mid_trial_neither_passes_nor_rejects_and_keeps_what_was_counted() {
        let tenant = Tenant::alone();
        start_counting(
            &tenant,
            2,
            json!({"steps": [{"pods": 1}], "analysis": [errors(json!({"minEvents": 1_000_000}))]}),
        );
        start_traffic(&tenant);
        tenant.target("web", &tenant.repo.greet("bad"));
        let events = || verdict_is(&tenant, "web", "errors", "Pending", "fewer than")["events"].as_f64().unwrap_or(0.0);
        let before =
            eventually("the status to show some requests", || Some(events()).filter(|it| *it >= 300.0).ok_or("fewer"));

        let owner = controller::owner(&tenant.namespace).name();
        api::objects(controller::NAMESPACE, "Pod").delete(&owner);
        eventually_eq("that another replica owns it", true, || {
            controller::owner_name(&tenant.namespace).is_ok_and(|it| it != owner)
        });
        let after =
            eventually("the new owner's figures", || Some(events()).filter(|it| *it != before).ok_or("the old"));

        assert!(after > before, "it counted {before} requests, and then {after}");
        tenant.assert_serves("web", LIVE, &[("bad", 1), ("one", 1)]);
        assert_eq!(tenant.status("web")["rejected"], Value::Null);
        tenant.change_set("web", json!({"rollout": {"analysis": [errors(json!({}))]}}));
        tenant.rolled_back("web");
        assert!(verdict_is(&tenant, "web", "errors", "Failed", "")["events"].as_f64() >= Some(after));
        controller::replicas();
    }
}
