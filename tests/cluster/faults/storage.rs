//! Stored revisions are deleted, replaced, or restored from a backup.

use super::bed::Bed;
use super::causes::content_of;
use crate::support::installation::Installation;
use crate::support::objects::{AT_START, LIVE, backed_up, deployment, with};
use crate::support::*;

/// Waits until the revision is stored again, with the bytes that `old` had.
fn assert_rebuilt(scene: &Scene, revision: &str, old: &Value) {
    eventually("the revision to be rebuilt", || {
        let now = content_of(scene, revision)?;
        if now["binaryData"] == old["binaryData"] { Ok(()) } else { Err(now["metadata"].to_string()) }
    });
}

#[test]
#[ignore = "needs a cluster"]
fn deleted_revision_or_content_is_rebuilt() {
    let scene = Scene::new();
    let bed = Bed::rereading(&scene, 1);
    let revision = bed.converge();
    let content = content_of(&scene, &revision).unwrap();

    for (kind, name) in [("ConfigMap", text(&content["metadata"]["name"])), ("ConfigRevision", revision.clone())] {
        scene.objects(kind).delete(&name);
        assert_rebuilt(&scene, &revision, &content);
    }

    scene.scale("web", 2);
    bed.finish();
}

#[test]
#[ignore = "needs a cluster"]
fn replaced_content_is_never_served_and_is_rebuilt() {
    let scene = Scene::alone();
    let _installation = Installation::note();
    let bed = Bed::rereading(&scene, 1);
    let other = content_of(&scene, &bed.converge()).unwrap();
    bed.push("two");
    let revision = bed.converge();
    let content = content_of(&scene, &revision).unwrap();
    // The controller must have nothing else to serve from: no memory, and no git.
    controller::stop();
    scene.repo.stop_server();

    scene.objects("ConfigMap").delete(&text(&content["metadata"]["name"]));
    scene.apply(with(backed_up(&content), json!({"binaryData": other["binaryData"]})));
    controller::start();
    scene.scale("web", 2);

    eventually("the new pod to report the damage", || {
        let errors: Vec<_> = scene.pods("web").iter().map(|pod| pod.reported("web", "error")).collect();
        if errors.iter().any(|error| error.contains(&revision)) { Ok(()) } else { Err(errors) }
    });
    let started: Vec<_> = scene.pods("web").iter().filter(|pod| pod.is_ready()).map(|pod| pod.answer(LIVE)).collect();
    assert_eq!(started, ["two"]);

    scene.repo.start_server();
    assert_rebuilt(&scene, &revision, &content);
    bed.finish();
    scene.assert_serves("web", AT_START, &[("one", 1), ("two", 1)]);
}

#[test]
#[ignore = "needs a cluster"]
fn rejected_commit_at_head_stays_rejected_after_a_restore() {
    let scene = Scene::new();
    let first = scene.start_web(1, json!({"load": {"strategy": "RestartAppContainers"}}));
    let good = scene.target("web", &first);
    scene.change_set("web", json!({"rollout": {"trialPeriod": "1m"}}));
    let bad = scene.repo.greet("crash");
    scene.rolled_back("web");
    eventually_eq("the number of marked revisions", 2, || scene.objects("ConfigRevision").list("cmset.dev/mark").len());

    let restored = scene.neighbour();
    for (kind, labels) in
        [("ConfigMap", "cmset.dev/set"), ("ConfigRevision", ""), ("ConfigRepository", ""), ("ConfigMapSet", "")]
    {
        for object in scene.objects(kind).list(labels) {
            restored.apply(with(backed_up(&object), json!({"kind": kind})));
        }
    }
    restored.apply(deployment("web", 2, json!({})));

    assert_mentions(&restored.rolled_back("web"), &[&bad[..7]]);
    assert_eq!(restored.status("web")["stableRevision"], good);
    assert_eq!(restored.ready_pods("web", 2).iter().map(Pod::all_restarts).sum::<u64>(), 0);
    throughout(2, || restored.assert_serves("web", LIVE, &[("one", 2)]));
    let owner = restored.objects("ConfigMapSet").get("web")["metadata"]["uid"].clone();
    eventually_eq("the revision's owner", owner, || {
        restored.objects("ConfigRevision").get(&good)["metadata"]["ownerReferences"][0]["uid"].clone()
    });
}
