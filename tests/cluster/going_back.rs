//! Nothing holds up a return to the stable revision.

use crate::support::objects::{AT_START, LIVE, deployment, reloading_app, reloads, set};
use crate::support::*;

fn start_reloading(tenant: &Tenant, replicas: usize, rollout: Value) {
    let first = tenant.offer_web(json!({"load": reloads(), "rollout": rollout}));
    tenant.apply(deployment("web", replicas, json!({"containers": [reloading_app()]})));
    tenant.ready_pods("web", replicas);
    tenant.stable("web", &first);
}

#[test]
#[ignore = "needs a cluster"]
fn app_that_refuses_a_rollback_once_is_asked_again() {
    let tenant = Tenant::new();
    start_reloading(&tenant, 2, json!({}));
    tenant.stable("web", &tenant.repo.greet("two"));
    tenant.pods("web").iter().for_each(|pod| drop(tenant.exec(pod, "touch /tmp/refuse").succeed()));

    tenant.cmset(&["rollback", "web"]).succeed();

    tenant.serves("web", AT_START, &[("one", 2)]);
    tenant.pods("web").iter().for_each(|pod| drop(tenant.exec(pod, "test ! -e /tmp/refuse").succeed()));
}

#[test]
#[ignore = "needs a cluster"]
fn canary_that_goes_unready_while_it_answers_503_is_taken_back() {
    let tenant = Tenant::new();
    start_reloading(&tenant, 2, json!({"steps": [{"pods": 1, "pause": "5m"}]}));

    tenant.repo.greet("busy");

    assert_mentions(&tenant.rolled_back("web"), &["stopped being Ready", "503"]);
    tenant.serves("web", AT_START, &[("one", 2)]);
}

#[test]
#[ignore = "needs a cluster"]
fn rollback_passes_a_rolling_update_that_is_stuck_on_its_image() {
    let tenant = Tenant::new();
    tenant.start_web(2, json!({}));
    tenant.stable("web", &tenant.repo.greet("two"));
    let serving = tenant.pods("web");
    tenant.kubectl(&["set", "image", "deployment/web", "app=local.test/missing:1"]).succeed();
    tenant.status_is("web", "replicas", 3);

    tenant.cmset(&["rollback", "web"]).succeed();

    eventually_eq("the serving pods' files", ["one"; 2], || {
        serving.iter().map(|pod| pod.answer(LIVE)).collect::<Vec<_>>()
    });
}

#[test]
#[ignore = "needs a cluster"]
fn set_that_is_made_again_pays_its_restart_and_knows_where_its_pods_came_from() {
    let tenant = Tenant::new();
    let spec = json!({"load": {"strategy": "RestartAppContainers", "drain": "3s"}});
    tenant.start_web(1, spec.clone());
    eventually("the pod's last known good", || {
        Some(tenant.pods("web")[0].reported("web", "lastKnownGood")).filter(|it| !it.is_empty()).ok_or("none")
    });
    let is_drained = || tenant.pods("web")[0].is_drained();
    let second = tenant.repo.greet("two");
    eventually_eq("that the pod is drained", true, is_drained);

    tenant.objects("ConfigMapSet").delete("web");
    eventually_eq("that the pod is drained", false, is_drained);
    eventually_eq("the stored revisions", 0, || tenant.objects("ConfigRevision").names().len());
    tenant.apply(set("web", objects::with(spec, json!({"rollout": {"trialPeriod": "10m"}}))));

    tenant.rolled_out("web", &second);
    tenant.assert_serves("web", AT_START, &[("two", 1)]);
    assert_mentions(&tenant.cmset(&["rollback", "web"]).succeed(), &["own last known good"]);
    tenant.serves("web", AT_START, &[("one", 1)]);
}
