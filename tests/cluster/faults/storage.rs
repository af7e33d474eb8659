//! Stored revisions are deleted, replaced, or restored from a backup.

use std::collections::BTreeSet;

use super::causes::content_of;
use super::workload::Workload;
use crate::support::installation::Installation;
use crate::support::objects::{AT_START, LIVE, backed_up, deployment, with};
use crate::support::*;

/// Waits until the revision is stored again, with the bytes that `old` had.
fn assert_rebuilt(tenant: &Tenant, revision: &str, old: &Value) {
    eventually("the revision to be rebuilt", || {
        let now = content_of(tenant, revision)?;
        if now["binaryData"] == old["binaryData"] { Ok(()) } else { Err(now["metadata"].to_string()) }
    });
}

#[test]
#[ignore = "needs a cluster"]
fn deleted_revision_or_content_is_rebuilt() {
    let tenant = Tenant::new();
    let workload = Workload::rereading(&tenant, 1);
    let revision = workload.converge();
    let content = content_of(&tenant, &revision).unwrap();

    for (kind, name) in [("ConfigMap", text(&content["metadata"]["name"])), ("ConfigRevision", revision.clone())] {
        tenant.objects(kind).delete(&name);
        assert_rebuilt(&tenant, &revision, &content);
    }

    tenant.scale("web", 2);
    workload.finish();
}

#[test]
#[ignore = "needs a cluster"]
fn the_stable_revision_of_a_named_version_is_rebuilt_after_its_target_has_moved_on() {
    let tenant = Tenant::new();
    tenant.start_web(1, json!({}));
    tenant.repo.git(&["switch", "--create", "next"]);
    let version = |field: &str| tenant.status("web")["versions"][0][field].clone();
    let first = tenant.repo.greet("first");
    tenant.change_set("web", json!({"versions": [{"name": "next", "ref": {"branch": "next"}, "replicas": 1}]}));
    tenant.in_clone(&["wait", "web", "--commit", &first, "--stable", "--timeout=90s"]).succeed();
    tenant.change_set("web", json!({"rollout": {"trialPeriod": "1h"}}));
    eventually_eq("the version's commit", json!(tenant.repo.greet("second")), || version("commit"));
    let stable = text(&version("stableRevision"));
    let content = content_of(&tenant, &stable).unwrap();

    tenant.objects("ConfigRevision").delete(&stable);

    assert_rebuilt(&tenant, &stable, &content);
}

#[test]
#[ignore = "needs a cluster"]
fn replaced_content_is_never_served_and_is_rebuilt() {
    let tenant = Tenant::alone();
    let _installation = Installation::restore_on_drop();
    let workload = Workload::rereading(&tenant, 1);
    let other = content_of(&tenant, &workload.converge()).unwrap();
    workload.push("two");
    let revision = workload.converge();
    let content = content_of(&tenant, &revision).unwrap();
    // The controller must have nothing else to serve from: no memory, and no git.
    controller::stop();
    tenant.repo.stop_server();

    tenant.objects("ConfigMap").delete(&text(&content["metadata"]["name"]));
    tenant.apply(with(backed_up(&content), json!({"binaryData": other["binaryData"]})));
    controller::start();
    tenant.scale("web", 2);

    eventually("the new pod to report the damage", || {
        let errors: Vec<_> = tenant.pods("web").iter().map(|pod| pod.reported("web", "error")).collect();
        if errors.iter().any(|error| error.contains(&revision)) { Ok(()) } else { Err(errors) }
    });
    let started: Vec<_> = tenant.pods("web").iter().filter(|pod| pod.is_ready()).map(|pod| pod.answer(LIVE)).collect();
    assert_eq!(started, ["two"]);

    tenant.repo.start_server();
    assert_rebuilt(&tenant, &revision, &content);
    workload.finish();
    tenant.assert_serves("web", AT_START, &[("one", 1), ("two", 1)]);
}

#[test]
#[ignore = "needs a cluster"]
fn rejected_commit_at_head_stays_rejected_after_a_restore() {
    let tenant = Tenant::new();
    let first = tenant.start_web(1, json!({"load": {"strategy": "RestartAppContainers"}}));
    let good = tenant.target("web", &first);
    tenant.change_set("web", json!({"rollout": {"trialPeriod": "1m"}}));
    let bad = tenant.repo.greet("crash");
    tenant.rolled_back("web");
    eventually_eq("the number of marked revisions", 2, || {
        tenant.objects("ConfigRevision").list("cmset.dev/mark").len()
    });

    let restored = tenant.restored();
    restored.apply(deployment("web", 2, json!({})));

    assert_mentions(&restored.rolled_back("web"), &[&bad[..7]]);
    assert_eq!(restored.status("web")["stableRevision"], good);
    assert_eq!(total_restarts(&restored.ready_pods("web", 2)), 0);
    throughout(2, || restored.assert_serves("web", LIVE, &[("one", 2)]));
    let owner = restored.objects("ConfigMapSet").get("web")["metadata"]["uid"].clone();
    eventually_eq("the revision's owner", owner, || {
        restored.objects("ConfigRevision").get(&good)["metadata"]["ownerReferences"][0]["uid"].clone()
    });
}

#[test]
#[ignore = "needs a cluster"]
fn large_revisions_share_their_content_and_each_stays_whole_through_collection_and_a_deletion() {
    let tenant = Tenant::new();
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = || String::from_iter((0..16_000).map(|_| random.alphanumeric()));
    (0..300).for_each(|at| tenant.repo.write(&format!("web/file-{at:03}"), noise()));
    tenant.start_web(1, json!({"revisionHistoryLimit": 2, "rollout": {"trialPeriod": "1s"}}));
    let names_in = |record: &Value| BTreeSet::from_iter(items(&record["spec"]["configMaps"]).iter().map(text));
    let parts = |revision: &str| names_in(&tenant.objects("ConfigRevision").get(revision));
    let mut revisions = vec![text(&tenant.status("web")["stableRevision"])];
    for at in [20, 150, 280, 20] {
        revisions.push(tenant.stable("web", &tenant.repo.push(&format!("web/file-{at:03}"), noise())));
        let [before, after] = [2, 1].map(|back| parts(&revisions[revisions.len() - back]));
        assert!(after.len() > 6 && (1..=3).contains(&after.difference(&before).count()), "{before:?} {after:?}");
    }
    let kept = &revisions[3..];
    let assert_exactly_those_of_the_kept = || {
        let named = json!(BTreeSet::from_iter(kept.iter().flat_map(|revision| parts(revision))));
        eventually_eq("the ConfigMaps", named, || {
            let all = tenant.objects("ConfigMap").list("cmset.dev/set");
            json!(BTreeSet::from_iter(all.iter().map(|it| text(&it["metadata"]["name"]))))
        });
        // It reads both from the cluster, and checks them against their digests.
        assert_mentions(&tenant.cmset(&["diff", "web", &kept[0], &kept[1]]).succeed(), &["file-020", "1 file"]);
    };
    assert_exactly_those_of_the_kept();

    tenant.objects("ConfigMap").delete(parts(&kept[0]).intersection(&parts(&kept[1])).next().unwrap());
    assert_exactly_those_of_the_kept();
}
