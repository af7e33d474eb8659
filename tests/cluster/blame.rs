//! The commit that is named changed the files, and no good one is rejected for something else's fault.

use crate::support::objects::{AT_START, LIVE, app, deployment, object, set, shell, template, with};
use crate::support::*;

fn restarting() -> Value {
    json!({"load": {"strategy": "RestartAppContainers"}})
}

#[test]
#[ignore = "needs a cluster"]
fn bad_commit_among_others_is_named_and_the_advice_undoes_it_alone() {
    let scene = Scene::new();
    scene.start_web(1, restarting());
    scene.change_set("web", json!({"rollout": {"trialPeriod": "1m"}}));
    scene.repo.git(&["branch", "--set-upstream-to=origin/main"]);
    let bad = scene.repo.commit("web/greeting", "crash");
    let tip = scene.repo.push("README", "unrelated");

    let message = scene.rolled_back("web");
    assert!(message.contains(&bad[..7]) && !message.contains(&tip[..7]), "{message}");
    let status = scene.status("web");
    assert_eq!(
        [&status["commit"], &status["history"][0]["commit"], &status["rejected"][0]["commit"]],
        [&tip, &bad, &bad].map(|it| json!(it)).each_ref()
    );
    assert!(!scene.kubectl(&["events"]).succeed().contains(&tip[..7]));

    scene.serves("web", AT_START, &[("one", 1)]);
    scene.ready_pods("web", 1);
    let later = scene.repo.push("web/other", "kept");
    scene.target("web", &later);
    assert_mentions(&scene.rolled_back("web"), &[&later[..7], &format!("follows commit {bad:.7}")]);
    scene.follow_advice("web", "cmset revert ");
    scene.serves("web", "/etc/web/other", &[("kept", 1)]);
    scene.serves("web", AT_START, &[("one", 1)]);
    scene.condition_is("web", "Ready", "True");
}

#[test]
#[ignore = "needs a cluster"]
fn refused_commit_is_named_from_before_the_first_fetch_and_in_a_push_of_several() {
    let scene = Scene::new();
    let first = scene.repo.commit("web/a.json", "1");
    (0..120).for_each(|number| drop(scene.repo.commit("other", &number.to_string())));
    scene.repo.push_head();
    scene.repo.git(&["branch", "--set-upstream-to=origin/main"]);
    let (url, ca) = scene.repo.over_https();
    scene.apply(objects::credential("git", json!({"ca.crt": ca})));
    scene.apply_repository(json!({"url": url, "secretRef": {"name": "git"}}));
    scene.apply_set(set("web", json!({"validate": [{"files": "*.json"}]})));
    assert_eq!(scene.status("web")["history"][0]["commit"], first);

    let branch = scene.repo.git(&["commit-tree", "-m", "Elsewhere", &format!("{first}^{{tree}}")]);
    let unrelated = scene.repo.git(&["commit-tree", "-m", "Unrelated", "-p", &branch, "HEAD^{tree}"]);
    scene.repo.git(&["push", "origin", &format!("{unrelated}:refs/heads/next")]);
    scene.apply_set(set("next", json!({"source": {"git": {"ref": {"branch": "next"}, "path": "web"}}})));
    assert_eq!(scene.status("next")["history"][0]["commit"], branch);

    scene.repo.commit("web/b.json", "2");
    let bad = scene.repo.commit("web/a.json", "{");
    let tip = scene.repo.push("other", "unrelated");
    let message = scene.source_fails("web", "ValidationFailed");
    assert!(
        message.starts_with(&format!("commit {bad:.7} (the last of 2 commits")) && !message.contains(&tip[..7]),
        "{message}"
    );
    assert_eq!(scene.cmset(&["wait", "web", "--commit", &tip]).output().unwrap().status.code(), Some(3));

    scene.repo.stop_server();
    scene.source_fails("web", "FetchFailed");
    assert_eq!(scene.condition("web", "Ready")["reason"], "ValidationFailed");
    scene.repo.start_server();
    scene.apply_repository(json!({}));
    scene.follow_advice("web", "cmset revert ");
    scene.condition_is("web", "Ready", "True");
}

#[test]
#[ignore = "needs a cluster"]
fn pod_that_completes_during_a_trial_rejects_nothing() {
    let scene = Scene::new();
    scene.start_web(1, json!({}));
    scene.change_set("web", json!({"rollout": {"trialPeriod": "10m"}}));
    scene.rolled_out("web", &scene.repo.greet("two"));

    let containers = [shell("app", "sleep 2"), shell("wait", "sleep 6")];
    scene.apply(object("Pod", "work", template("web", json!({"restartPolicy": "Never", "containers": containers}))));

    eventually_eq("the pod's phase", "Succeeded", || scene.objects("Pod").get("work")["status"]["phase"].clone());
    scene.condition_is("web", "Ready", "True");
    assert_eq!(scene.status("web")["rejected"], Value::Null);
}

#[test]
#[ignore = "needs a cluster"]
fn good_set_that_fell_with_a_bad_one_arrives_once_that_is_fixed() {
    let scene = Scene::new();
    scene.repo.push("flags/flag", "one");
    scene.apply_repository(json!({}));
    let mount = json!([{"name": "app", "mountPath": "/etc/flags"}]);
    scene.apply_set(set("flags", json!({"selector": {"matchLabels": {"app": "web"}}, "containers": mount})));
    scene.stable("flags", &scene.start_web(1, restarting()));
    ["web", "flags"].into_iter().for_each(|set| scene.change_set(set, json!({"rollout": {"trialPeriod": "1m"}})));

    scene.repo.write("flags/flag", "two");
    scene.repo.greet("crash");
    eventually("each to name the other", || {
        let message = scene.rolled_back("flags");
        message.contains("when web changes").then_some(()).ok_or(message)
    });
    scene.serves("web", "/etc/flags/flag", &[("one", 1)]);

    scene.rolled_out("flags", &scene.repo.greet("two"));
    scene.serves("web", "/etc/flags/flag", &[("two", 1)]);
}

#[test]
#[ignore = "needs a cluster"]
fn crashes_just_after_a_trial_are_tied_to_the_change_and_the_advice_ends_them() {
    let scene = Scene::new();
    scene.offer_web(json!({}));
    let script = format!(
        "trap exit TERM; httpd -p 8080 -h /; until [ -e /dev/shm/go ] && grep -q two {LIVE}; do sleep 0.2; done; exit 1"
    );
    scene.apply(deployment("web", 1, json!({"containers": [with(app(), json!({"command": ["sh", "-c", script]}))]})));
    let pod = scene.ready_pods("web", 1).remove(0);
    eventually("a stable revision", || scene.status("web").get("stableRevision").cloned().ok_or("none"));
    let late = scene.repo.greet("two");
    scene.stable("web", &late);

    // The crash may end the command too.
    drop(scene.exec(&pod, "touch /dev/shm/go").attempt());

    assert_mentions(&scene.ready_reason("web", "FailingAfterChange"), &[&late[..7], "code 1", "cmset rollback web"]);
    scene.follow_advice("web", "cmset rollback ");
    scene.ready_reason("web", "RolledBack");
    scene.serves("web", LIVE, &[("one", 1)]);
}
