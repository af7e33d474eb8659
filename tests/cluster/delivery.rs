//! Push, pin and revert reach running pods.

use sha2::{Digest, Sha256};

use crate::support::objects::{AT_START, LIVE, app, deployment, set, shell, with};
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn push_changes_the_files_of_running_pods_without_a_restart() {
    let tenant = Tenant::new();
    tenant.start_web(3, json!({}));
    let before = tenant.pods("web");
    tenant.assert_serves("web", AT_START, &[("one", 3)]);

    let commit = tenant.repo.greet("two");
    let revision = tenant.rolled_out("web", &commit);

    tenant.assert_serves("web", LIVE, &[("two", 3)]);
    tenant.assert_serves("web", AT_START, &[("one", 3)]);
    let after = tenant.pods("web");
    assert_eq!(identities(&after), identities(&before));
    assert_eq!(total_restarts(&after), 0);
    let label = format!("revision.cmset.dev/web={}", revision.strip_prefix("web-").unwrap());
    eventually_eq("the number of labelled pods", 3, || tenant.objects("Pod").list(&label).len());
    assert_mentions(&tenant.exec(&after[0], "touch /etc/web/new").attempt().unwrap_err(), &["Read-only"]);
}

#[test]
#[ignore = "needs a cluster"]
fn pinning_a_short_sha_takes_pods_back_and_unpinning_brings_them_forward() {
    let tenant = Tenant::new();
    let first = tenant.start_web(3, json!({}));
    tenant.rolled_out("web", &tenant.repo.greet("two"));

    tenant.cmset(&["pin", "web", &first[..7]]).succeed();
    tenant.rolled_out("web", &first);
    tenant.assert_serves("web", LIVE, &[("one", 3)]);

    let third = tenant.repo.greet("three");
    throughout(3, || tenant.assert_serves("web", LIVE, &[("one", 3)]));

    tenant.cmset(&["unpin", "web"]).succeed();
    tenant.rolled_out("web", &third);
    tenant.assert_serves("web", LIVE, &[("three", 3)]);
}

#[test]
#[ignore = "needs a cluster"]
fn revert_lands_on_the_existing_revision() {
    let tenant = Tenant::new();
    let first = tenant.start_web(3, json!({}));
    let original = tenant.target("web", &first);
    let second = tenant.repo.greet("two");
    tenant.rolled_out("web", &second);

    let revert = tenant.repo.push_revert();

    assert_eq!(tenant.rolled_out("web", &revert), original);
    tenant.assert_serves("web", LIVE, &[("one", 3)]);
    assert_eq!(tenant.objects("ConfigRevision").names().len(), 2);
    let history: Vec<_> = items(&tenant.status("web")["history"]).iter().map(|entry| text(&entry["commit"])).collect();
    assert_eq!(history, [revert, second, first]);
}

#[test]
#[ignore = "needs a cluster"]
fn commit_elsewhere_makes_no_revision_and_touches_no_pod() {
    let tenant = Tenant::new();
    let revision = tenant.target("web", &tenant.start_web(2, json!({})));
    eventually_eq("the last known goods", [revision.as_str(); 2], || {
        tenant.pods("web").iter().map(|pod| pod.reported("web", "lastKnownGood")).collect::<Vec<_>>()
    });
    let traces = || -> Vec<_> {
        let swap = |pod| tenant.exec(pod, "stat -c '%i %N' /etc/web/..data").succeed();
        tenant.pods("web").iter().map(|pod| (pod.0["metadata"]["resourceVersion"].clone(), swap(pod))).collect()
    };
    let before = traces();

    let elsewhere = tenant.repo.push("README.md", "not config");

    assert_eq!(tenant.rolled_out("web", &elsewhere), revision);
    throughout(2, || assert_eq!(tenant.objects("ConfigRevision").names(), [revision.as_str()]));
    assert_eq!(items(&tenant.status("web")["history"]).len(), 1);
    assert_eq!(traces(), before);
}

#[test]
#[ignore = "needs a cluster"]
fn five_mebibytes_of_nested_files_arrive_whole() {
    let tenant = Tenant::new();
    tenant.start_web(1, json!({}));
    let mut expected = vec![format!("{}  ./greeting", hex::encode(Sha256::digest("one")))];
    for number in 0..40 {
        let path = format!("d{}/e{}/file {number}.bin", number % 3, number % 5);
        // Random bytes do not compress, so they need several ConfigMaps.
        let mut content = vec![0; 128 << 10];
        fastrand::Rng::with_seed(number).fill(&mut content);
        expected.push(format!("{}  ./{path}", hex::encode(Sha256::digest(&content))));
        tenant.repo.write(&format!("web/{path}"), content);
    }
    expected.sort();

    tenant.rolled_out("web", &tenant.repo.push_all("Add data"));
    // One pod got it as a change, and the other starts with it.
    tenant.scale("web", 2);

    for pod in tenant.ready_pods("web", 2) {
        let sums = tenant.exec(&pod, "cd /etc/web/..data && find . -type f -exec sha256sum {} + | sort").succeed();
        assert_eq!(sums.lines().collect::<Vec<_>>(), expected);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn reader_in_a_tight_loop_never_sees_a_mix_of_two_revisions() {
    const READER: &str = r#"trap exit TERM
        while :; do
          cd -P /etc/web/..data && read first <greeting && read last <z/deep/last || continue
          [ "$first $last" = "$seen" ] || { seen="$first $last"; echo "$seen"; }
        done 2>/dev/null"#;
    let tenant = Tenant::new();
    let push = |round: usize| {
        for path in (0..100).map(|filler| format!("m/{filler}")).chain(["greeting".into(), "z/deep/last".into()]) {
            tenant.repo.write(&format!("web/{path}"), format!("{round}\n"));
        }
        tenant.repo.push_all("Change every file")
    };
    push(0);
    tenant.apply_repository(json!({}));
    tenant.apply_set(set("web", json!({})));
    let reader = with(shell("app", READER), json!({"resources": {"limits": {"cpu": "500m"}}}));
    tenant.apply(deployment("web", 1, json!({"containers": [reader]})));
    let pod = tenant.ready_pods("web", 1).remove(0);

    let mut expected = Vec::new();
    for round in 0..8 {
        if round > 0 {
            push(round);
        }
        expected.push(format!("{round} {round}"));
        let seen = eventually("the reader to see the push", || {
            let log = tenant.kubectl(&["logs", &pod.name(), "--container=app"]).succeed();
            if log.ends_with(&expected[round]) { Ok(log) } else { Err(log) }
        });
        assert_eq!(seen.lines().collect::<Vec<_>>(), expected);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn init_containers_already_see_the_files() {
    let tenant = Tenant::new();
    tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    let mounts = json!([{"name": "prepare", "mountPath": "/config"}, {"name": "app", "mountPath": "/etc/web"}]);
    tenant.apply_set(set("web", json!({"containers": mounts})));

    let prepare = shell("prepare", "cat /config/greeting");
    tenant.apply(deployment("web", 1, json!({"initContainers": [prepare], "containers": [app()]})));

    let pod = tenant.ready_pods("web", 1).remove(0);
    assert_eq!(tenant.kubectl(&["logs", &pod.name(), "--container=prepare"]).succeed(), "one");
    assert_eq!(pod.all_restarts(), 0);
}

#[test]
#[ignore = "needs a cluster"]
fn old_revisions_are_collected_and_a_deleted_set_leaves_its_pods_serving() {
    let tenant = Tenant::new();
    tenant.start_web(1, json!({"revisionHistoryLimit": 1, "rollout": {"trialPeriod": "1s"}}));
    let revisions = ["two", "three", "four"].map(|greeting| tenant.stable("web", &tenant.repo.greet(greeting)));

    let mut stable_and_the_one_before = revisions[1..].to_vec();
    stable_and_the_one_before.sort();
    eventually_eq("the revisions", stable_and_the_one_before, || tenant.objects("ConfigRevision").names());

    tenant.objects("ConfigMapSet").delete("web");
    eventually_eq("the number of revisions", 0, || tenant.objects("ConfigRevision").names().len());
    eventually_eq("the number of their ConfigMaps", 0, || tenant.objects("ConfigMap").list("cmset.dev/set").len());
    tenant.assert_serves("web", LIVE, &[("four", 1)]);
    assert!(tenant.pods("web")[0].is_ready());
}
