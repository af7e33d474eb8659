//! Nothing holds up a return to the stable revision.

use crate::support::objects::{AT_START, LIVE, deployment, reloading_app, reloads, set};
use crate::support::*;

fn start_reloading(scene: &Scene, replicas: usize, rollout: Value) {
    let first = scene.offer_web(json!({"load": reloads(), "rollout": rollout}));
    scene.apply(deployment("web", replicas, json!({"containers": [reloading_app()]})));
    scene.ready_pods("web", replicas);
    scene.stable("web", &first);
}

#[test]
#[ignore = "needs a cluster"]
fn app_that_refuses_a_rollback_once_is_asked_again() {
    let scene = Scene::new();
    start_reloading(&scene, 2, json!({}));
    scene.stable("web", &scene.repo.greet("two"));
    scene.pods("web").iter().for_each(|pod| drop(scene.exec(pod, "touch /tmp/refuse").succeed()));

    scene.cmset(&["rollback", "web"]).succeed();

    scene.serves("web", AT_START, &[("one", 2)]);
    scene.pods("web").iter().for_each(|pod| drop(scene.exec(pod, "test ! -e /tmp/refuse").succeed()));
}

#[test]
#[ignore = "needs a cluster"]
fn canary_that_goes_unready_while_it_answers_503_is_taken_back() {
    let scene = Scene::new();
    start_reloading(&scene, 2, json!({"steps": [{"pods": 1, "pause": "5m"}]}));

    scene.repo.greet("busy");

    assert_mentions(&scene.rolled_back("web"), &["stopped being Ready", "503"]);
    scene.serves("web", AT_START, &[("one", 2)]);
}

#[test]
#[ignore = "needs a cluster"]
fn rollback_passes_a_rolling_update_that_is_stuck_on_its_image() {
    let scene = Scene::new();
    scene.start_web(2, json!({}));
    scene.stable("web", &scene.repo.greet("two"));
    let serving = scene.pods("web");
    scene.kubectl(&["set", "image", "deployment/web", "app=local.test/missing:1"]).succeed();
    scene.status_is("web", "replicas", 3);

    scene.cmset(&["rollback", "web"]).succeed();

    eventually_eq("the serving pods' files", ["one"; 2], || {
        serving.iter().map(|pod| pod.answer(LIVE)).collect::<Vec<_>>()
    });
}

#[test]
#[ignore = "needs a cluster"]
fn set_that_is_made_again_pays_its_restart_and_knows_where_its_pods_came_from() {
    let scene = Scene::new();
    let spec = json!({"load": {"strategy": "RestartAppContainers", "drain": "3s"}});
    scene.start_web(1, spec.clone());
    eventually("the pod's last known good", || {
        Some(scene.pods("web")[0].reported("web", "lastKnownGood")).filter(|it| !it.is_empty()).ok_or("none")
    });
    let is_drained = || scene.pods("web")[0].is_drained();
    let second = scene.repo.greet("two");
    eventually_eq("that the pod is drained", true, is_drained);

    scene.objects("ConfigMapSet").delete("web");
    eventually_eq("that the pod is drained", false, is_drained);
    eventually_eq("the stored revisions", 0, || scene.objects("ConfigRevision").names().len());
    scene.apply(set("web", objects::with(spec, json!({"rollout": {"trialPeriod": "10m"}}))));

    scene.rolled_out("web", &second);
    scene.assert_serves("web", AT_START, &[("two", 1)]);
    assert_mentions(&scene.cmset(&["rollback", "web"]).succeed(), &["own last known good"]);
    scene.serves("web", AT_START, &[("one", 1)]);
}
