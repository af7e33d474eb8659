//! Versions side by side, and a workload's own pin.

use crate::support::objects::{AT_START, LIVE, app, object, set, template, with, workload};
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn shares_are_exact_and_a_change_moves_the_fewest_pods() {
    const RANKING: &str = "/ranking.txt";
    // Starting twenty pods would starve the tests beside it.
    let scene = Scene::alone();
    scene.apply_example("versions");
    for branch in ["next", "experiment"] {
        scene.repo.push_branch(branch, "examples/versions/config/ranking.txt", branch);
    }
    scene.serves("search", RANKING, &[("classic", 14), ("next", 4), ("experiment", 2)]);
    let pods = scene.ready_pods("search", 20);
    scene.condition_is("search", "Ready", "True");
    // A swap makes a new link, so this also counts a pod that moved and came back.
    let swaps = || -> Vec<_> {
        pods.iter().map(|pod| scene.exec(pod, "stat -c '%i %N' /etc/search/..data").succeed()).collect()
    };
    let before = swaps();

    let version = |name: &str, weight: u32| json!({"name": name, "ref": {"branch": name}, "weight": weight});
    scene.change_set("search", json!({"versions": [version("next", 30), version("experiment", 10)]}));

    scene.serves("search", RANKING, &[("classic", 12), ("next", 6), ("experiment", 2)]);
    scene.condition_is("search", "Ready", "True");
    assert_eq!(swaps().iter().zip(&before).filter(|(now, before)| now != before).count(), 2);

    scene.scale("search", 10);
    scene.serves("search", RANKING, &[("classic", 6), ("next", 3), ("experiment", 1)]);
}

#[test]
#[ignore = "needs a cluster"]
fn versions_by_selector_and_by_count_keep_their_pods_while_main_moves() {
    let scene = Scene::new();
    let first = scene.target("web", &scene.start_web(3, json!({})));
    scene.repo.push_branch("next", "web/greeting", "next");
    scene.change_set(
        "web",
        json!({"versions": [
            {"name": "trial", "ref": {"branch": "next"}, "replicas": 1},
            {"name": "batch", "revision": first, "selector": {"matchLabels": {"workload": "batch"}}},
        ]}),
    );
    scene.apply(workload("Deployment", "batch", Some(1), template("web", json!({}))));
    scene.serves("web", LIVE, &[("one", 3), ("next", 1)]);

    scene.rolled_out("web", &scene.repo.greet("two"));

    scene.assert_serves("web", LIVE, &[("one", 1), ("next", 1), ("two", 2)]);
    assert_eq!(Pod(scene.objects("Pod").list("workload=batch").remove(0)).answer(LIVE), "one");
}

#[test]
#[ignore = "needs a cluster"]
fn rollout_undo_brings_back_image_and_config_together() {
    let scene = Scene::new();
    let release = |image: &str, commit: &str| {
        let pods = template("web", json!({"containers": [with(app(), json!({"image": image}))]}));
        let pinned = with(pods, json!({"metadata": {"annotations": {"commit.cmset.dev/web": commit}}}));
        scene.apply(workload("Deployment", "web", Some(2), pinned));
    };
    let assert_runs = |image: &str, greeting: &str| {
        scene.kubectl(&["rollout", "status", "deployment/web", "--timeout=90s"]).succeed();
        for pod in scene.ready_pods("web", 2) {
            assert_eq!(pod.0["spec"]["containers"][0]["image"], image);
            assert_eq!([pod.answer(AT_START), pod.answer(LIVE)], [greeting; 2]);
        }
    };
    let first = scene.repo.greet("one");
    let second = scene.repo.greet("two");
    scene.repo.greet("three");
    scene.apply_repository(json!({}));
    scene.apply_set(set("web", json!({})));

    release("local.test/busybox:1", &first);
    assert_runs("local.test/busybox:1", "one");
    release("local.test/busybox:2", &second[..8]);
    assert_runs("local.test/busybox:2", "two");

    scene.kubectl(&["rollout", "undo", "deployment/web"]).succeed();
    assert_runs("local.test/busybox:1", "one");
}

#[test]
#[ignore = "needs a cluster"]
fn pin_gets_the_quick_gate_only_if_its_commit_is_built() {
    let scene = Scene::new();
    let [skipped, collected] = ["skipped", "one"].map(|word| scene.repo.greet(word));
    scene.apply_repository(json!({}));
    scene.apply_set(set("web", json!({"revisionHistoryLimit": 2})));
    let [earlier, head] = ["two", "three"].map(|word| {
        let commit = scene.repo.greet(word);
        scene.rolled_out("web", &commit);
        commit
    });
    let has_probe = |sha: &str| {
        let pinned =
            with(template("web", json!({})), json!({"metadata": {"annotations": {"commit.cmset.dev/web": sha}}}));
        let pod = scene.objects("Pod").dry_run(object("Pod", "pinned", pinned)).unwrap();
        pod["spec"]["initContainers"][0]["startupProbe"].is_object()
    };

    eventually_eq("which pins get a probe", [false, false, true, true, true], || {
        [&head, &earlier[..7], &collected, &skipped, "0000000"].map(has_probe)
    });
}
