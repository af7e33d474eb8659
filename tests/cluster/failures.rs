//! A bad commit costs little, and there is always a way back.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::support::http::Traffic;
use crate::support::objects::{AT_START, LIVE, app, deployment, service};
use crate::support::*;

/// Whether a pod that has ever been restarted in place is through with the restart for a swap after `since`.
fn has_restarted(pod: &Pod, since: Timestamp) -> bool {
    let Some(record) = pod.0["metadata"]["annotations"]["cmset.dev/restart"].as_str() else { return true };
    let record: Value = serde_json::from_str(record).unwrap();
    text(&record["handled"]["web"]).parse().is_ok_and(|swapped_at: Timestamp| swapped_at >= since)
        && record["phase"].is_null()
}

#[test]
#[ignore = "needs a cluster"]
fn crashing_commit_reaches_only_the_canary_which_recovers_within_15_seconds() {
    let tenant = Tenant::alone();
    let rollout = json!({"steps": [{"pods": 1, "pause": "1m"}], "maxUnavailable": "100%"});
    tenant.start_web(4, json!({"load": {"strategy": "RestartAppContainers"}, "rollout": rollout}));
    let before = tenant.pods("web");
    tenant.change_set("web", json!({"rollout": {"trialPeriod": "1m"}}));

    let bad = tenant.repo.greet("crash");
    let pushed = Instant::now();

    let message = tenant.rolled_back("web");
    let rejected_at = text(&tenant.status("web")["rejected"][0]["at"]).parse().unwrap();
    let restarts = eventually("every restart to end", || {
        let pods = tenant.pods("web");
        let is_back = |pod: &Pod| has_restarted(pod, rejected_at) && pod.answer(LIVE) == "one";
        if pods.iter().all(is_back) { Ok(total_restarts(&pods)) } else { Err(pods) }
    });
    tenant.serves("web", AT_START, &[("one", 4)]);
    let after = tenant.ready_pods("web", 4);
    let elapsed = pushed.elapsed();
    assert!(elapsed < Duration::from_secs(15), "the canary was healthy only {elapsed:?} after the push");
    println!("the canary was healthy {elapsed:?} after the push");
    assert_mentions(&message, &[&bad[..7], "code 3"]);
    assert_eq!(identities(&after), identities(&before));
    assert_eq!(after.iter().filter(|pod| pod.all_restarts() > 0).count(), 1);
    throughout(3, || tenant.assert_serves("web", LIVE, &[("one", 4)]));
    assert_eq!(total_restarts(&tenant.pods("web")), restarts, "the canary was stopped again after it had come back");
}

#[test]
#[ignore = "needs a cluster"]
fn a_drained_canary_that_crashes_after_a_second_comes_back_without_a_failed_request() {
    let tenant = Tenant::alone();
    let rollout = json!({"steps": [{"pods": 1, "pause": "1m"}]});
    let first =
        tenant.offer_web(json!({"load": {"strategy": "RestartAppContainers", "drain": "2s"}, "rollout": rollout}));
    // So the kubelet's own restart reads the files of the rollback, and turns Ready while cmset drains it.
    let mut slow = app();
    slow["command"][2] = format!("sleep 1; {}", text(&slow["command"][2])).into();
    tenant.apply(service("web"));
    tenant.apply(deployment("web", 2, json!({"containers": [slow]})));
    tenant.ready_pods("web", 2);
    tenant.stable("web", &first);
    tenant.change_set("web", json!({"rollout": {"trialPeriod": "1m"}}));
    let traffic = Traffic::start(tenant.service_url("web", AT_START));

    tenant.repo.greet("crash");

    tenant.rolled_back("web");
    let rejected_at = text(&tenant.status("web")["rejected"][0]["at"]).parse().unwrap();
    eventually("every restart to end", || {
        let pods = tenant.pods("web");
        if pods.iter().all(|pod| has_restarted(pod, rejected_at) && pod.is_ready()) { Ok(()) } else { Err(pods) }
    });
    throughout(3, || tenant.assert_serves("web", AT_START, &[("one", 2)]));
    traffic.assert_unbroken(&["one"]);
}

#[test]
#[ignore = "needs a cluster"]
fn without_auto_rollback_a_revert_heals_pods_that_all_crash() {
    let tenant = Tenant::new();
    let rollout = json!({"autoRollback": false, "maxUnavailable": "100%"});
    tenant.start_web(3, json!({"load": {"strategy": "RestartAppContainers"}, "rollout": rollout}));
    let before = tenant.pods("web");
    tenant.repo.greet("crash");
    eventually("every pod to be in a crash loop", || {
        let pods = tenant.pods("web");
        if pods.iter().all(|pod| pod.restarts("app") >= 2 && !pod.is_ready()) { Ok(()) } else { Err(pods) }
    });
    // The crashing pods now exceed the budget three times over.
    tenant.change_set("web", json!({"rollout": {"maxUnavailable": 1}}));

    tenant.rolled_out("web", &tenant.repo.push_revert());

    tenant.assert_serves("web", AT_START, &[("one", 3)]);
    assert_eq!(identities(&tenant.ready_pods("web", 3)), identities(&before));
}

#[test]
#[ignore = "needs a cluster"]
fn rollback_works_with_git_down_and_holds_until_retry() {
    let tenant = Tenant::new();
    tenant.start_web(2, json!({}));
    let second = tenant.repo.greet("two");
    tenant.stable("web", &second);
    tenant.repo.stop_server();
    tenant.source_fails("web", "FetchFailed");

    tenant.cmset(&["rollback", "web"]).succeed();
    tenant.serves("web", LIVE, &[("one", 2)]);

    tenant.repo.start_server();
    tenant.condition_is("web", "SourceReady", "True");
    throughout(3, || tenant.assert_serves("web", LIVE, &[("one", 2)]));

    tenant.cmset(&["retry", "web"]).succeed();
    tenant.rolled_out("web", &second);
    tenant.assert_serves("web", LIVE, &[("two", 2)]);
}
