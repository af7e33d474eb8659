//! Which commit `cmset revert` undoes, by a live set's status. `tests/sync` covers what it does to a clone.

use crate::support::objects::LIVE;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn a_commit_that_a_command_refuses_is_recorded_and_undone_without_later_ones() {
    let tenant = Tenant::new();
    let validator = json!({"container": "app", "command": ["sh", "-c", "! grep -q bad /etc/web/greeting"]});
    tenant.stable("web", &tenant.start_web(1, json!({"validate": [validator]})));
    let is_refused = |commit: &str| {
        eventually_eq("the refused commit", json!(commit), || tenant.status("web")["refused"][0]["commit"].clone())
    };
    let bad = tenant.repo.greet("bad");
    is_refused(&bad);
    is_refused(&tenant.repo.push("web/later", "kept"));
    eventually("the refusal in the history", || {
        let said = tenant.cmset(&["history", "web"]).succeed();
        said.lines().any(|row| row.contains(&bad[..7]) && row.contains("Refused")).then_some(()).ok_or(said)
    });
    let said = tenant.cmset(&["status", "web"]).succeed();
    assert!(said.contains(&format!("..{} --push", &bad[..7])), "{said}");

    tenant.repo.git(&["branch", "--set-upstream-to=origin/main"]);
    tenant.in_clone(&["revert", "web", "--push"]).succeed();
    tenant.serves("web", "/etc/web/later", &[("kept", 1)]);
    tenant.assert_serves("web", LIVE, &[("one", 1)]);
}

#[test]
#[ignore = "needs a cluster"]
fn revert_undoes_a_versions_blamed_commit_on_its_own_branch() {
    let tenant = Tenant::new();
    tenant.stable("web", &tenant.start_web(2, json!({})));
    let on_main = tenant.repo.greet("two");
    tenant.stable("web", &on_main);
    tenant.repo.git(&["branch", "--set-upstream-to=origin/main"]);
    tenant.repo.git(&["switch", "--create", "next"]);
    let push = |greeting: &str| {
        tenant.repo.write("web/greeting", greeting);
        tenant.repo.git(&["commit", "--all", "--message=Greet"]);
        tenant.repo.git(&["push", "--set-upstream", "origin", "next"]);
        tenant.repo.git(&["rev-parse", "HEAD"])
    };
    let good = push("good");
    tenant.change_set("web", json!({"versions": [{"name": "next", "ref": {"branch": "next"}, "replicas": 1}]}));
    tenant.in_clone(&["wait", "web", "--commit", &good, "--stable", "--timeout=90s"]).succeed();
    tenant.change_set("web", json!({"rollout": {"trialPeriod": "1h"}}));
    tenant.status("web");
    push("bad");
    tenant.serves("web", LIVE, &[("bad", 1), ("two", 1)]);
    tenant.cmset(&["rollback", "web", "--version=next"]).succeed();
    tenant.serves("web", LIVE, &[("good", 1), ("two", 1)]);
    let said = tenant.cmset(&["status", "web"]).succeed();
    assert!(said.lines().any(|row| row.contains("stable of next") && row.contains(&good[..7])), "{said}");

    tenant.repo.git(&["switch", "main"]);
    let (code, said) = outcome(&mut tenant.in_clone(&["revert", "web", "--push"]));
    assert!(code == 1 && said.contains("`git switch next` first"), "{said}");
    tenant.repo.git(&["switch", "next"]);
    let reverted = json_of(&mut tenant.in_clone(&["revert", "web", "--push"]));
    assert_eq!(reverted["to"], good);
    tenant.in_clone(&["wait", "web", "--commit", &text(&reverted["commit"]), "--timeout=90s"]).succeed();
    assert_eq!(tenant.status("web")["commit"], on_main);
}

#[test]
#[ignore = "needs a cluster"]
fn revert_keeps_a_commit_on_trial_that_is_built_on_the_rejected_one() {
    let tenant = Tenant::new();
    let good = tenant.start_web(1, json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}}));
    let bad = tenant.repo.greet("bad");
    tenant.target("web", &bad);
    tenant.cmset(&["rollback", "web"]).succeed();
    tenant.target("web", &tenant.repo.push("web/later", "kept"));

    let reverted = json_of(&mut tenant.in_clone(&["revert", "web"]));

    assert_eq!(reverted["paths"], json!(["web/greeting"]));
    assert_eq!([text(&reverted["to"]), text(&reverted["undone"])], [good.as_str(), &bad]);

    // This one replaces the rejected commit, so there is only itself to undo.
    tenant.repo.git(&["reset", "--quiet", "--hard", &good]);
    tenant.target("web", &tenant.repo.greet("amended"));
    assert_eq!(json_of(&mut tenant.in_clone(&["revert", "web"]))["to"], good);
}

#[test]
#[ignore = "needs a cluster"]
fn status_diff_and_revert_pass_over_commits_that_never_were_stable() {
    let tenant = Tenant::new();
    let first = tenant.start_web(1, json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}}));
    let stable = tenant.stable("web", &first);
    tenant.target("web", &tenant.repo.greet("superseded"));
    tenant.target("web", &tenant.repo.greet("rejected"));
    tenant.cmset(&["rollback", "web"]).succeed();
    let fix = tenant.repo.greet("fixed");
    tenant.target("web", &fix);
    tenant.cmset(&["promote", "web", "--full"]).succeed();
    tenant.stable("web", &fix);
    let elsewhere = tenant.repo.push("other/file", "1");
    tenant.target("web", &elsewhere);

    for args in [&["status"][..], &["status", "web"]] {
        let said = tenant.cmset(args).succeed();
        let rows: Vec<_> = said.lines().filter(|line| line.contains("Change web/greeting")).collect();
        assert!(rows.iter().any(|row| row.contains(&fix[..7])), "{said}");
        assert!(!rows.iter().any(|row| row.contains(&elsewhere[..7])), "{said}");
    }
    assert_eq!(json_of(&mut tenant.cmset(&["diff", "web"]))["from"], stable);
    assert_eq!(json_of(&mut tenant.in_clone(&["revert", "web"]))["to"], first);
}
