//! Freezes, windows, and commits that wait.

use crate::support::objects::LIVE;
use crate::support::*;

#[track_caller]
fn assert_wait_says_paused(tenant: &Tenant, commit: &str, words: &str) {
    let complaint = tenant.cmset(&["wait", "web", "--commit", commit]).attempt().unwrap_err();
    assert_mentions(&complaint, &["exit status: 5", words]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_freeze_holds_pushes_and_new_pods_but_no_rollback_and_is_in_the_history() {
    let tenant = Tenant::new();
    tenant.start_web(2, json!({}));
    tenant.stable("web", &tenant.repo.greet("two"));

    tenant.cmset(&["freeze", "--for=2h", "--reason=sale"]).succeed();
    assert_wait_says_paused(&tenant, &tenant.repo.greet("three"), "the namespace is frozen until 20");
    tenant.scale("web", 3);
    tenant.serves("web", LIVE, &[("two", 3)]);
    assert_eq!(controller::metric(&format!(r#"cmset_frozen{{object_namespace="{}""#, tenant.namespace)), 1.0);
    tenant.follow_advice("web", "cmset thaw -n");
    tenant.stable("web", &tenant.repo.git(&["rev-parse", "HEAD"]));

    assert_mentions(
        &tenant.cmset(&["rollback", "web", "--freeze", "--reason=incident"]).succeed(),
        &["is frozen until"],
    );
    let fourth = tenant.repo.greet("four");
    assert_wait_says_paused(&tenant, &fourth, "(incident)");
    tenant.serves("web", LIVE, &[("two", 3)]);
    throughout(2, || tenant.assert_serves("web", LIVE, &[("two", 3)]));

    // A new freeze replaces the old, and this one ends by itself.
    tenant.cmset(&["freeze", "web", "--for=3s"]).succeed();
    tenant.stable("web", &fourth);
    let history = json_of(&mut tenant.cmset(&["history", "web"]));
    let freezes = items(&history["actions"]).iter().filter(|it| it["action"] != "rollback");
    let told = freezes.map(|it| ["action", "subject", "user", "reason"].map(|field| text(&it[field])).join(" "));
    assert_eq!(
        Vec::from_iter(told),
        ["freeze set admin ", "freeze set admin incident", "thaw namespace admin ", "freeze namespace admin sale"]
    );
}

#[test]
#[ignore = "needs a cluster"]
fn outside_its_windows_a_set_takes_only_a_revert_and_under_wait_one_commit_at_a_time() {
    let tenant = Tenant::new();
    tenant.start_web(2, json!({}));
    tenant.stable("web", &tenant.repo.greet("two"));
    // Kathmandu is 5 h 45 min ahead of UTC all year.
    let there = |minutes: i64| {
        (jiff::Timestamp::now() + jiff::SignedDuration::from_mins(345 + minutes)).strftime("%H:%M").to_string()
    };
    let open = |from: i64, to: i64, zone: &str| {
        tenant.change_set(
            "web",
            json!({"rollout": {"windows": [{"from": there(from), "to": there(to), "timeZone": zone}]}}),
        );
        tenant.status("web");
    };
    open(-60, 60, "Asia/Katmandoo");
    assert_mentions(&tenant.ready_reason("web", "InvalidRollout"), &["Asia/Katmandoo"]);
    open(60, -60, "Asia/Kathmandu");

    tenant.stable("web", &tenant.repo.push_revert());
    tenant.change_set("web", json!({"rollout": {"newCommits": "Wait", "steps": [{"pods": 1, "manual": true}]}}));
    assert_wait_says_paused(&tenant, &tenant.repo.greet("three"), "outside its windows until 20");
    tenant.assert_serves("web", LIVE, &[("one", 2)]);
    open(-60, 60, "Asia/Kathmandu");
    tenant.serves("web", LIVE, &[("one", 1), ("three", 1)]);

    tenant.repo.greet("four");
    let fifth = tenant.repo.greet("five");
    eventually_eq("the commit that waits", fifth.as_str(), || {
        tenant.status("web")["progress"]["next"]["commit"].clone()
    });
    assert_wait_says_paused(&tenant, &fifth, "waits for this rollout to end");
    tenant.cmset(&["promote", "web"]).succeed();
    tenant.serves("web", LIVE, &[("five", 1), ("three", 1)]);
}
