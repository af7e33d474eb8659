//! `cmset wait`: its exit codes, also for commits that change several sets, or none.

use crate::support::objects::{LIVE, set};
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn all_waits_for_the_sets_that_a_push_changed_and_for_no_other() {
    let tenant = Tenant::new();
    let (foreign, no_clone) = (tenant.neighbour(), tempfile::tempdir().unwrap());
    ["api/a.json", "held/a.json"].iter().for_each(|path| tenant.repo.write(path, "{}"));
    tenant.start_web(1, json!({}));
    tenant.apply_set(set("api", json!({"validate": [{"files": "*.json"}]})));
    tenant.apply_set(set("held", json!({})));
    tenant.cmset(&["pin", "held", &tenant.repo.git(&["rev-parse", "HEAD"])]).succeed();
    tenant.repo.git(&["push", "origin", "HEAD:refs/heads/release", "HEAD:refs/tags/v1"]);
    foreign.repo.greet("of another repository");
    tenant.apply(objects::with(
        objects::repository(&foreign.repo.url(), json!({})),
        json!({"metadata": {"name": "foreign"}}),
    ));
    tenant.apply_set(set("foreign", json!({"source": {"git": {"repository": "foreign", "path": "web"}}})));
    let ends = |commit: &str, code: i32, expected: &[&str]| {
        for folder in [tenant.repo.clone_dir(), no_clone.path().into()] {
            let mut wait = tenant.in_clone(&["wait", "--all", "--commit", commit, "--timeout=90s", "-o", "json"]);
            let output = wait.current_dir(&folder).output().unwrap();
            let said: Value = serde_json::from_slice(&output.stdout).unwrap();
            let sets = Vec::from_iter(
                items(&said["sets"]).iter().map(|it| format!("{} {}", text(&it["set"]), text(&it["outcome"]))),
            );
            assert!(output.status.code() == Some(code) && sets == expected, "in {folder:?}: {said}");
        }
    };

    tenant.condition_is("foreign", "SourceReady", "True");
    let unpushed = tenant.repo.commit("web/greeting", "two");
    let waited = tenant.in_clone(&["wait", "--all", "--commit", &unpushed, "--timeout=10s"]).output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&waited.stderr), &["the commit has not arrived yet"]);
    tenant.repo.commit("api/a.json", "[]");
    ends(&tenant.repo.push("README.md", "The last of three commits"), 0, &["api delivered", "web delivered"]);
    let shown = tenant.cmset(&["status", "--commit", &unpushed]).succeed();
    assert_mentions(shown.split_once("Next, ").unwrap().1, &[" web"]);
    tenant.repo.write("web/greeting", "three");
    ends(&tenant.repo.push("api/a.json", "{"), 3, &["api refused", "web delivered"]);
    // These have older files, and get no commit of main.
    for (name, reference) in
        [("release", json!({"branch": "release"})), ("tagged", json!({"branch": null, "tag": "v1"}))]
    {
        tenant.apply_set(set(name, json!({"source": {"git": {"path": "web", "ref": reference}}})));
        tenant.condition_is(name, "SourceReady", "True");
    }
    ends(&tenant.repo.push("README.md", "Not at fault"), 0, &[]);

    // The controller has refused the push before the wait begins.
    let fault = tenant.repo.commit("api/a.json", "[");
    let tip = tenant.repo.push("README.md", "After another fault");
    eventually_eq("the refusal", fault.as_str(), || tenant.status("api")["refused"][0]["commit"].clone());
    ends(&tip, 3, &["api refused"]);
    tenant.repo.commit("api/a.json", "[1]");
    ends(&tenant.repo.push("README.md", "After the fix"), 0, &["api delivered"]);
    // The tag is made at the host, and its set is not told of it yet.
    tenant.change_set("tagged", json!({"source": {"git": {"ref": {"tag": null, "semver": ">=1.0.0"}}}}));
    tenant.repo.git(&["push", "origin", "HEAD:refs/tags/v1.0.0"]);
    tenant.target("tagged", &tenant.repo.git(&["rev-parse", "HEAD"]));
    let suspend =
        |suspend: bool| tenant.objects("ConfigRepository").patch("config", json!({"spec": {"suspend": suspend}}));
    suspend(true);
    eventually("the suspension", || tenant.status("tagged").to_string().contains("Suspended").then_some(()).ok_or(()));
    let released = tenant.repo.greet("released");
    tenant.repo.git(&["-C", "../config.git", "tag", "v1.1.0", &released]);
    let (code, said) = outcome(&mut tenant.in_clone(&["wait", "--all", "--commit", &released]));
    assert!(code == 5 && said.contains("of tagged is suspended"), "{code}: {said}");
    suspend(false);
    tenant.target("web", &released);
    let (code, said) =
        outcome(&mut tenant.in_clone(&["wait", "--all", "--commit", &tenant.repo.push("held/a.json", "[]")]));
    assert!(code == 5 && said.contains("held is pinned"), "{code}: {said}");
}

#[test]
#[ignore = "needs a cluster"]
fn a_commit_that_changed_no_file_is_not_blamed_for_later_ones_and_any_commit_can_be_compared() {
    let tenant = Tenant::new();
    tenant
        .start_web(2, json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}, "validate": [{"files": "*.json"}]}));
    let wait = |commit: &str| outcome(&mut tenant.in_clone(&["wait", "web", "--commit", commit, "--timeout=60s"]));
    // The controller never sees it as the tip.
    let innocent = tenant.repo.commit("README.md", "Words");
    assert_eq!(wait(&tenant.repo.push("web/a.json", "{")).0, 3);
    assert_eq!(wait(&innocent).0, 0);
    tenant.repo.write("web/a.json", "{}");
    assert_eq!(wait(&tenant.repo.greet("two")).0, 5);
    assert_eq!(wait(&innocent).0, 0);
    tenant.cmset(&["rollback", "web"]).succeed();
    assert_eq!(wait(&innocent).0, 0);
    let (code, said) = wait(&tenant.repo.push("README.md", "More words"));
    assert!(code == 4 && said.contains("changes none of the files"), "{code}: {said}");

    let diff = |sides: &[&str]| tenant.in_clone(&[&["diff", "web"], sides].concat()).succeed();
    tenant.repo.commit("web/greeting", "not pushed");
    assert_mentions(&diff(&["stable", "HEAD"]), &["-one", "+not pushed", "+{}"]);
    assert_mentions(&diff(&[&innocent, "stable"]), &["0 files differ"]);
    assert_mentions(&diff(&["HEAD~1", "target"]), &["0 files differ"]);
}

#[test]
#[ignore = "needs a cluster"]
fn wait_tells_each_end_by_its_exit_code_and_revert_undoes_a_bad_commit() {
    let tenant = Tenant::new();
    let changes = json!({"load": {"strategy": "RestartAppContainers"}, "validate": [{"files": "*.json"}]});
    let first = tenant.start_web(1, changes);
    let wait =
        |commit: &str, flags: &[&str]| outcome(tenant.in_clone(&["wait", "web", "--commit", commit]).args(flags));
    let ends = |commit: &str, code: i32, words: &str| {
        let (exit, said) = wait(commit, &["--timeout=90s"]);
        assert!(exit == code && said.contains(words), "{exit}: {said}");
    };
    ends(&tenant.repo.push("web/a.json", "{"), 3, "ValidationFailed");

    // The controller never sees the first of these two, and only the clone knows that the second descends from it.
    tenant.repo.write("web/a.json", "{}");
    tenant.repo.git(&["commit", "--all", "--message=Fix"]);
    let fix = tenant.repo.git(&["rev-parse", "HEAD"]);
    let good = tenant.repo.greet("two");
    assert_eq!(wait(&fix, &["--stable", "--timeout=90s"]).0, 0);
    assert_eq!(tenant.status("web")["stableRevision"], tenant.target("web", &good));
    let elsewhere = tempfile::tempdir().unwrap();
    tenant.cmset(&["wait", "web", "--commit", &first, "--timeout=20s"]).current_dir(&elsewhere).succeed();
    assert_eq!(wait("abcdef0", &["--timeout=1s"]).0, 6);
    let unlisted = tenant.repo.push("other", "1");
    tenant.rolled_out("web", &tenant.repo.push("other", "2"));
    for kind in ["--depth=1", "--filter=tree:0"] {
        let clone = tempfile::tempdir().unwrap();
        tenant.repo.git(&["-C", "../config.git", "config", "uploadpack.allowFilter", "true"]);
        tenant.repo.git(&["clone", "--sparse", kind, &tenant.repo.url(), clone.path().to_str().unwrap()]);
        tenant.cmset(&["wait", "web", "--commit", &unlisted, "--timeout=20s"]).current_dir(&clone).succeed();
    }

    ends(&tenant.repo.greet("crash"), 4, "exited with code 3");
    tenant.repo.push("web/later", "kept");
    tenant.repo.git(&["branch", "--set-upstream-to=origin/main"]);
    let reverted = json_of(&mut tenant.in_clone(&["revert", "web", "--push"]));
    assert_eq!(reverted["to"], good);
    ends(&text(&reverted["commit"]), 0, "is on all its pods");
    tenant.assert_serves("web", LIVE, &[("two", 1)]);
    tenant.assert_serves("web", "/etc/web/later", &[("kept", 1)]);

    // Undoing a revert must not bring back what was rejected.
    let rejected = tenant.repo.greet("crash");
    ends(&rejected, 4, "was rejected");
    tenant.rolled_out("web", &tenant.repo.push_revert());
    assert_ne!(json_of(&mut tenant.in_clone(&["revert", "web"]))["to"], rejected);
    tenant.repo.git(&["reset", "--quiet", "--hard", "origin/main"]);

    tenant.change_set("web", json!({"rollout": {"paused": true}}));
    ends(&tenant.repo.greet("three"), 5, "paused");
}

#[test]
#[ignore = "needs a cluster"]
fn wait_is_not_failed_by_a_later_commit_and_sees_a_pin_beside_versions() {
    let tenant = Tenant::new();
    let first = tenant.start_web(1, json!({}));
    tenant.stable("web", &first);
    let second = tenant.repo.greet("two");
    tenant.stable("web", &second);
    tenant.change_set("web", json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}}));
    let wait = |commit: &str| tenant.in_clone(&["wait", "web", "--commit", commit, "--timeout=60s"]);
    let no_clone = tempfile::tempdir().unwrap();
    let third = tenant.repo.greet("three");
    let ends = |code_of_third: i32| {
        assert_eq!(outcome(&mut wait(&third)).0, code_of_third);
        for earlier in [&first, &second] {
            wait(earlier).succeed();
            wait(earlier).current_dir(&no_clone).succeed();
        }
    };
    ends(5);
    tenant.cmset(&["rollback", "web"]).succeed();
    ends(4);

    tenant.repo.push_branch("next", "web/greeting", "next");
    tenant.change_set("web", json!({"versions": [{"name": "next", "ref": {"branch": "next"}, "weight": 0}]}));
    tenant.cmset(&["pin", "web", &second]).succeed();
    let (code, said) = outcome(&mut wait(&tenant.repo.greet("four")));
    assert!(code == 5 && said.contains("is pinned"), "{code}: {said}");
}
