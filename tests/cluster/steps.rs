//! Steps, pauses, and the download that happens while a pod waits.

use crate::support::objects::{LIVE, app, deployment, with};
use crate::support::*;

fn manual_canary() -> Value {
    json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}})
}

#[test]
#[ignore = "needs a cluster"]
fn manual_step_holds_until_promoted_and_the_request_never_passes_a_later_rollout() {
    let tenant = Tenant::new();
    tenant.start_web(3, manual_canary());
    let held = |old: &str, new: &str| {
        tenant.serves("web", LIVE, &[(old, 2), (new, 1)]);
        // Longer than the trial period, which must not pass the step either.
        throughout(4, || tenant.assert_serves("web", LIVE, &[(old, 2), (new, 1)]));
    };

    let second = tenant.repo.greet("two");
    held("one", "two");
    tenant.cmset(&["promote", "web"]).succeed();
    tenant.stable("web", &second);
    tenant.assert_serves("web", LIVE, &[("two", 3)]);

    tenant.repo.greet("three");
    held("two", "three");
    let annotations = &tenant.objects("ConfigMapSet").get("web")["metadata"]["annotations"];
    assert!(annotations["cmset.dev/request"].is_string(), "the old request is no longer there to be ignored");
}

#[test]
#[ignore = "needs a cluster"]
fn paused_rollout_moves_no_pod_until_resumed() {
    let tenant = Tenant::new();
    tenant.start_web(2, json!({}));
    tenant.change_set("web", json!({"rollout": {"paused": true}}));
    tenant.status("web");

    let commit = tenant.repo.greet("two");
    tenant.target("web", &commit);
    throughout(2, || tenant.assert_serves("web", LIVE, &[("one", 2)]));

    tenant.change_set("web", json!({"rollout": {"paused": false}}));
    tenant.rolled_out("web", &commit);
    tenant.assert_serves("web", LIVE, &[("two", 2)]);
}

/// Whether the pod's reloader has `revision` at hand, by its checkpoint in the kubelet's folder.
fn holds(pod: &Pod, revision: &str) -> bool {
    let checkpoint = std::fs::read(node::state_volume(pod).join("web/checkpoint.json")).unwrap();
    serde_json::from_slice::<Value>(&checkpoint).unwrap()["held"].get(revision).is_some()
}

#[test]
#[ignore = "needs a cluster"]
fn waiting_pod_downloads_the_revision_unseen_and_drops_it_when_the_rollout_ends_without_it() {
    let tenant = Tenant::new();
    tenant.start_web(2, manual_canary());
    let news = random_word();

    let revision = tenant.target("web", &tenant.repo.greet(&news));

    tenant.serves("web", LIVE, &[("one", 1), (&news, 1)]);
    let waiting = tenant.pods("web").into_iter().find(|pod| pod.answer(LIVE) == "one").unwrap();
    eventually_eq("that the waiting pod holds the revision", true, || holds(&waiting, &revision));
    assert_eq!(tenant.exec(&waiting, &format!("grep -rl {news} /etc/web/ | wc -l")).succeed(), "0");

    tenant.rolled_out("web", &tenant.repo.push_revert());
    eventually_eq("that the waiting pod holds the revision", false, || holds(&waiting, &revision));
    tenant.assert_serves("web", LIVE, &[("one", 2)]);
}

#[test]
#[ignore = "needs a cluster"]
fn manual_step_holds_while_commits_arrive_and_pods_start() {
    let tenant = Tenant::new();
    let first = tenant.offer_web(manual_canary());
    let gated =
        with(app(), json!({"readinessProbe": {"tcpSocket": null, "exec": {"command": ["test", "-e", "/tmp/ready"]}}}));
    tenant.apply(deployment("web", 1, json!({"containers": [gated]})));
    let let_in = |count| {
        tenant.pods("web").iter().for_each(|pod| drop(tenant.exec(pod, "touch /tmp/ready").succeed()));
        tenant.ready_pods("web", count);
    };
    tenant.serves("web", LIVE, &[("one", 1)]);
    let_in(1);
    tenant.stable("web", &first);
    tenant.repo.greet("two");
    tenant.serves("web", LIVE, &[("two", 1)]);

    tenant.scale("web", 2);
    tenant.serves("web", LIVE, &[("one", 1), ("two", 1)]);
    tenant.target("web", &tenant.repo.greet("three"));
    let_in(2);

    tenant.serves("web", LIVE, &[("one", 1), ("three", 1)]);
}
