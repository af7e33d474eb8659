//! Versions side by side, and a workload's own pin.

use crate::support::objects::{AT_START, LIVE, app, object, set, template, with, workload};
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn shares_are_exact_and_a_change_moves_the_fewest_pods() {
    const RANKING: &str = "/ranking.txt";
    // Starting twenty pods would starve the tests beside it.
    let tenant = Tenant::alone();
    tenant.apply_example("versions");
    for branch in ["next", "experiment"] {
        tenant.repo.push_branch(branch, "examples/versions/config/ranking.txt", branch);
    }
    tenant.serves("search", RANKING, &[("classic", 14), ("next", 4), ("experiment", 2)]);
    let pods = tenant.ready_pods("search", 20);
    tenant.condition_is("search", "Ready", "True");
    // A swap makes a new link, so this also counts a pod that moved and came back.
    let swaps = || -> Vec<_> {
        pods.iter().map(|pod| tenant.exec(pod, "stat -c '%i %N' /etc/search/..data").succeed()).collect()
    };
    let before = swaps();

    let version = |name: &str, weight: u32| json!({"name": name, "ref": {"branch": name}, "weight": weight});
    tenant.change_set("search", json!({"versions": [version("next", 30), version("experiment", 10)]}));

    tenant.serves("search", RANKING, &[("classic", 12), ("next", 6), ("experiment", 2)]);
    tenant.condition_is("search", "Ready", "True");
    assert_eq!(swaps().iter().zip(&before).filter(|(now, before)| now != before).count(), 2);

    tenant.scale("search", 10);
    tenant.serves("search", RANKING, &[("classic", 6), ("next", 3), ("experiment", 1)]);
}

#[test]
#[ignore = "needs a cluster"]
fn versions_by_selector_and_by_count_keep_their_pods_while_main_moves() {
    let tenant = Tenant::new();
    let first = tenant.target("web", &tenant.start_web(3, json!({})));
    tenant.repo.push_branch("next", "web/greeting", "next");
    tenant.change_set(
        "web",
        json!({"versions": [
            {"name": "trial", "ref": {"branch": "next"}, "replicas": 1},
            {"name": "batch", "revision": first, "selector": {"matchLabels": {"workload": "batch"}}},
        ]}),
    );
    tenant.apply(workload("Deployment", "batch", Some(1), template("web", json!({}))));
    tenant.serves("web", LIVE, &[("one", 3), ("next", 1)]);

    tenant.rolled_out("web", &tenant.repo.greet("two"));

    tenant.assert_serves("web", LIVE, &[("one", 1), ("next", 1), ("two", 2)]);
    assert_eq!(Pod(tenant.objects("Pod").list("workload=batch").remove(0)).answer(LIVE), "one");
}

#[test]
#[ignore = "needs a cluster"]
fn rollout_undo_brings_back_image_and_config_together() {
    let tenant = Tenant::new();
    let release = |image: &str, commit: &str| {
        let pods = template("web", json!({"containers": [with(app(), json!({"image": image}))]}));
        let pinned = with(pods, json!({"metadata": {"annotations": {"commit.cmset.dev/web": commit}}}));
        tenant.apply(workload("Deployment", "web", Some(2), pinned));
    };
    let assert_runs = |image: &str, greeting: &str| {
        tenant.kubectl(&["rollout", "status", "deployment/web", "--timeout=90s"]).succeed();
        for pod in tenant.ready_pods("web", 2) {
            assert_eq!(pod.0["spec"]["containers"][0]["image"], image);
            assert_eq!([pod.answer(AT_START), pod.answer(LIVE)], [greeting; 2]);
        }
    };
    let first = tenant.repo.greet("one");
    let second = tenant.repo.greet("two");
    tenant.repo.greet("three");
    tenant.apply_repository(json!({}));
    tenant.apply_set(set("web", json!({})));

    release("local.test/busybox:1", &first);
    assert_runs("local.test/busybox:1", "one");
    release("local.test/busybox:2", &second[..8]);
    assert_runs("local.test/busybox:2", "two");

    tenant.kubectl(&["rollout", "undo", "deployment/web"]).succeed();
    assert_runs("local.test/busybox:1", "one");
}

#[test]
#[ignore = "needs a cluster"]
fn pin_gets_the_quick_gate_only_if_its_commit_is_built() {
    let tenant = Tenant::new();
    let [skipped, collected] = ["skipped", "one"].map(|word| tenant.repo.greet(word));
    tenant.apply_repository(json!({}));
    tenant.apply_set(set("web", json!({"revisionHistoryLimit": 2})));
    let [earlier, head] = ["two", "three"].map(|word| {
        let commit = tenant.repo.greet(word);
        tenant.rolled_out("web", &commit);
        commit
    });
    let has_probe = |sha: &str| {
        let pinned =
            with(template("web", json!({})), json!({"metadata": {"annotations": {"commit.cmset.dev/web": sha}}}));
        let pod = tenant.objects("Pod").dry_run(object("Pod", "pinned", pinned)).unwrap();
        pod["spec"]["initContainers"][0]["startupProbe"].is_object()
    };

    eventually_eq("which pins get a probe", [false, false, true, true, true], || {
        [&head, &earlier[..7], &collected, &skipped, "0000000"].map(has_probe)
    });
}
