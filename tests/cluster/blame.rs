//! The commit that is named changed the files, and no good one is rejected for something else's fault.

use crate::support::objects::{AT_START, LIVE, app, deployment, object, set, shell, template, with};
use crate::support::*;

fn restarting() -> Value {
    json!({"load": {"strategy": "RestartAppContainers"}})
}

#[test]
#[ignore = "needs a cluster"]
fn bad_commit_among_others_is_named_and_the_advice_undoes_it_alone() {
    let tenant = Tenant::new();
    tenant.start_web(1, restarting());
    tenant.change_set("web", json!({"rollout": {"trialPeriod": "1m"}}));
    tenant.repo.git(&["branch", "--set-upstream-to=origin/main"]);
    let bad = tenant.repo.commit("web/greeting", "crash");
    let tip = tenant.repo.push("README", "unrelated");

    let message = tenant.rolled_back("web");
    assert!(message.contains(&bad[..7]) && !message.contains(&tip[..7]), "{message}");
    let status = tenant.status("web");
    assert_eq!(
        [&status["commit"], &status["history"][0]["commit"], &status["rejected"][0]["commit"]],
        [&tip, &bad, &bad].map(|it| json!(it)).each_ref()
    );
    tenant.events_mention(&["--types=Warning"], &bad[..7]);
    assert!(!tenant.kubectl(&["events"]).succeed().contains(&tip[..7]));

    tenant.serves("web", AT_START, &[("one", 1)]);
    tenant.ready_pods("web", 1);
    let later = tenant.repo.push("web/other", "kept");
    tenant.target("web", &later);
    assert_mentions(&tenant.rolled_back("web"), &[&later[..7], &format!("follows commit {bad:.7}")]);
    tenant.follow_advice("web", "cmset revert ");
    tenant.serves("web", "/etc/web/other", &[("kept", 1)]);
    tenant.serves("web", AT_START, &[("one", 1)]);
    tenant.condition_is("web", "Ready", "True");
}

#[test]
#[ignore = "needs a cluster"]
fn refused_commit_is_named_from_before_the_first_fetch_and_in_a_push_of_several() {
    let tenant = Tenant::new();
    let first = tenant.repo.commit("web/a.json", "1");
    (0..120).for_each(|number| drop(tenant.repo.commit("other", &number.to_string())));
    tenant.repo.push_head();
    tenant.repo.git(&["branch", "--set-upstream-to=origin/main"]);
    let (url, ca) = tenant.repo.over_https();
    tenant.apply(objects::credential("git", json!({"ca.crt": ca})));
    tenant.apply_repository(json!({"url": url, "secretRef": {"name": "git"}}));
    tenant.apply_set(set("web", json!({"validate": [{"files": "*.json"}]})));
    assert_eq!(tenant.status("web")["history"][0]["commit"], first);

    let branch = tenant.repo.git(&["commit-tree", "-m", "Elsewhere", &format!("{first}^{{tree}}")]);
    let unrelated = tenant.repo.git(&["commit-tree", "-m", "Unrelated", "-p", &branch, "HEAD^{tree}"]);
    tenant.repo.git(&["push", "origin", &format!("{unrelated}:refs/heads/next")]);
    tenant.apply_set(set("next", json!({"source": {"git": {"ref": {"branch": "next"}, "path": "web"}}})));
    assert_eq!(tenant.status("next")["history"][0]["commit"], branch);

    tenant.repo.commit("web/b.json", "2");
    let bad = tenant.repo.commit("web/a.json", "{");
    let tip = tenant.repo.push("other", "unrelated");
    let message = tenant.source_fails("web", "ValidationFailed");
    assert!(
        message.starts_with(&format!("commit {bad:.7} (the last of 2 commits")) && !message.contains(&tip[..7]),
        "{message}"
    );
    assert_eq!(tenant.cmset(&["wait", "web", "--commit", &tip]).output().unwrap().status.code(), Some(3));

    tenant.repo.stop_server();
    tenant.source_fails("web", "FetchFailed");
    assert_eq!(tenant.condition("web", "Ready")["reason"], "ValidationFailed");
    tenant.repo.start_server();
    tenant.apply_repository(json!({}));
    tenant.follow_advice("web", "cmset revert ");
    tenant.condition_is("web", "Ready", "True");
}

#[test]
#[ignore = "needs a cluster"]
fn pod_that_completes_during_a_trial_rejects_nothing() {
    let tenant = Tenant::new();
    tenant.start_web(1, json!({}));
    tenant.change_set("web", json!({"rollout": {"trialPeriod": "10m"}}));
    tenant.rolled_out("web", &tenant.repo.greet("two"));

    let containers = [shell("app", "sleep 2"), shell("wait", "sleep 6")];
    tenant.apply(object("Pod", "work", template("web", json!({"restartPolicy": "Never", "containers": containers}))));

    eventually_eq("the pod's phase", "Succeeded", || tenant.objects("Pod").get("work")["status"]["phase"].clone());
    tenant.condition_is("web", "Ready", "True");
    assert_eq!(tenant.status("web")["rejected"], Value::Null);
}

#[test]
#[ignore = "needs a cluster"]
fn good_set_that_fell_with_a_bad_one_arrives_once_that_is_fixed() {
    let tenant = Tenant::new();
    tenant.repo.push("flags/flag", "one");
    tenant.apply_repository(json!({}));
    let mount = json!([{"name": "app", "mountPath": "/etc/flags"}]);
    tenant.apply_set(set("flags", json!({"selector": {"matchLabels": {"app": "web"}}, "containers": mount})));
    tenant.stable("flags", &tenant.start_web(1, restarting()));
    ["web", "flags"].into_iter().for_each(|set| tenant.change_set(set, json!({"rollout": {"trialPeriod": "1m"}})));

    // A revision that reaches the pod while it restarts or crashes is not blamed, so `flags` goes first.
    tenant.change_set("web", json!({"rollout": {"paused": true}}));
    tenant.status("web");
    tenant.repo.write("flags/flag", "two");
    tenant.rolled_out("flags", &tenant.repo.greet("crash"));
    tenant.change_set("web", json!({"rollout": {"paused": false}}));
    eventually("each to name the other", || {
        let message = tenant.rolled_back("flags");
        message.contains("when web changes").then_some(()).ok_or(message)
    });
    tenant.serves("web", "/etc/flags/flag", &[("one", 1)]);

    tenant.rolled_out("flags", &tenant.repo.greet("two"));
    tenant.serves("web", "/etc/flags/flag", &[("two", 1)]);
}

#[test]
#[ignore = "needs a cluster"]
fn crashes_just_after_a_trial_are_tied_to_the_change_and_the_advice_ends_them() {
    let tenant = Tenant::new();
    tenant.offer_web(json!({}));
    let script = format!(
        "trap exit TERM; httpd -p 8080 -h /; until [ -e /dev/shm/go ] && grep -q two {LIVE}; do sleep 0.2; done; exit 1"
    );
    tenant.apply(deployment("web", 1, json!({"containers": [with(app(), json!({"command": ["sh", "-c", script]}))]})));
    let pod = tenant.ready_pods("web", 1).remove(0);
    eventually("a stable revision", || tenant.status("web").get("stableRevision").cloned().ok_or("none"));
    let late = tenant.repo.greet("two");
    tenant.stable("web", &late);

    // The crash may end the command too.
    drop(tenant.exec(&pod, "touch /dev/shm/go").attempt());

    assert_mentions(&tenant.ready_reason("web", "FailingAfterChange"), &[&late[..7], "code 1", "cmset rollback web"]);
    tenant.follow_advice("web", "cmset rollback ");
    tenant.ready_reason("web", "RolledBack");
    tenant.serves("web", LIVE, &[("one", 1)]);
}
