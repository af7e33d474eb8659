//! Commit statuses and messages, against stand-ins for the hosts. `promotion` has the real Gitea.

use std::process::Command;

use crate::support::hosts::{CHATS, GIT_HOSTS, Hosts, Mode, PATH_SECRET, TOKEN};
use crate::support::objects::{LIVE, credential, object};
use crate::support::*;

/// Each host's word for pending, success, failure and overtaken.
const STATES: [[&str; 4]; 5] = [
    ["pending", "success", "failure", "error"],
    ["running", "success", "failed", "canceled"],
    ["INPROGRESS", "SUCCESSFUL", "FAILED", "STOPPED"],
    ["INPROGRESS", "SUCCESSFUL", "FAILED", "CANCELLED"],
    ["pending", "succeeded", "failed", "notApplicable"],
];

#[track_caller]
fn ends_as(hosts: &Hosts, host: &str, commit: &str, state: &str) {
    eventually(&format!("{host} to show {commit:.7} as {state}"), || {
        let states = hosts.states(host, commit);
        if states.last().is_some_and(|last| last == state) { Ok(()) } else { Err(states) }
    });
}

#[track_caller]
fn assert_nothing_leaked(tenant: &Tenant, hosts: &Hosts) {
    let said = tenant.everything_said();
    let leaks = |line: &&str| [TOKEN, PATH_SECRET, &hosts.authority].iter().any(|secret| line.contains(secret));
    assert_eq!(said.lines().filter(leaks).find(|line| !hosts.old_mentions.iter().any(|old| old == line)), None);
}

#[test]
#[ignore = "needs a cluster"]
fn every_type_gets_each_outcome_within_its_hosts_rules() {
    let (tenant, hosts) = (Tenant::new(), Hosts::start());
    let steps = json!({"steps": [{"pods": 1, "manual": true}]});
    tenant.start_web(2, json!({"rollout": steps, "validate": [{"files": "*.json"}]}));
    GIT_HOSTS.iter().chain(&CHATS[..2]).for_each(|host| hosts.add_notifier(&tenant, host, json!({})));
    hosts.add_notifier(
        &tenant,
        "webhook",
        json!({"events": ["Started", "RolledOut", "Stable", "Action"], "context": "cmset/eu"}),
    );
    let everywhere = |commit: &str, state: usize| {
        GIT_HOSTS.iter().zip(STATES).for_each(|(host, states)| ends_as(&hosts, host, commit, states[state]));
    };

    let good = tenant.repo.greet("two");
    everywhere(&good, 0);
    hosts.message("teams", &[&good[..7], "waits for promotion", &format!("cmset promote web -n {}", tenant.namespace)]);
    tenant.cmset(&["promote", "web", "--reason=looks good"]).succeed();
    everywhere(&good, 1);
    hosts.message("webhook", &["Stable", &good]);
    let of_good = hosts.accepted("webhook").into_iter().map(|it| it.body).filter(|it| it["commit"] == good);
    assert_eq!(Vec::from_iter(of_good.map(|it| text(&it["event"]))), ["Started", "Action", "RolledOut", "Stable"]);
    hosts.message("webhook", &["cmset/eu: promote in web", "looks good", " by "]);

    let unrelated = tenant.repo.push("other/file", "1");
    tenant.target("web", &unrelated);
    let overtaken = tenant.repo.greet("three");
    everywhere(&overtaken, 0);
    let rejected = tenant.repo.greet("four");
    tenant.target("web", &rejected);
    tenant.cmset(&["rollback", "web"]).succeed();
    everywhere(&rejected, 2);
    everywhere(&overtaken, 3);

    tenant.repo.write(&format!("web/{}.json", "😀<!here>".repeat(20)), "{");
    let refused = tenant.repo.push_all("Tell <!channel> and <at>all</at> *now*");
    everywhere(&refused, 2);
    hosts.message(
        "slack",
        &[
            &refused[..7],
            "was refused in web",
            "Tell &lt;!channel&gt;",
            "by Test",
            "ValidationFailed",
            "Next: cmset revert web",
        ],
    );

    let name = format!("cmset/{}/web", tenant.namespace);
    assert!(hosts.accepted("github").iter().all(|it| it.body["context"] == name && it.commit != unrelated));
    hosts.assert_no_rule_was_broken();
    assert_nothing_leaked(&tenant, &hosts);
    assert!(controller::metric(r#"cmset_notifications_total{type="azure",result="Delivered"}"#) >= 4.0);
}

#[test]
#[ignore = "needs a cluster"]
fn a_failing_host_holds_up_no_rollout_and_gets_the_newest_state_when_it_is_back() {
    let (tenant, hosts) = (Tenant::new(), Hosts::start());
    tenant.start_web(1, json!({}));
    hosts.add_notifier(&tenant, "github", json!({}));
    hosts.add_notifier(&tenant, "slack", json!({"events": ["Stable"]}));
    for (mode, reason, words) in [
        (Mode::Down, "DeliveryFailed", "HTTP 502"),
        (Mode::Limiting(4), "RateLimited", "asks for a pause"),
        (Mode::Hanging, "DeliveryFailed", "gave no whole answer"),
        (Mode::RefusesTokens, "CredentialsRefused", "Bad credentials"),
    ] {
        hosts.set(mode);
        let commit = tenant.repo.greet(words);
        tenant.stable("web", &commit);
        tenant.assert_serves("web", LIVE, &[(words, 1)]);
        ["github", "slack"].iter().for_each(|name| assert_mentions(&tenant.notifier_is(name, reason), &[words]));
        eventually_eq("the queued state", json!("Success"), || {
            let status = &tenant.objects("ConfigNotifier").get("github")["status"];
            items(&status["statuses"])
                .iter()
                .find(|it| it["commit"] == commit)
                .map(|it| it["state"].clone())
                .unwrap_or_default()
        });
        assert_mentions(&tenant.cmset(&["status", "web"]).succeed(), &["Notifier github has", "queued", reason]);
        assert_mentions(&outcome(&mut tenant.cmset(&["doctor", "web"])).1, &[&format!("github: {reason}")]);
        assert_nothing_leaked(&tenant, &hosts);

        hosts.set(Mode::Up);
        ends_as(&hosts, "github", &commit, "success");
        hosts.message("slack", &[&commit[..7], "is stable"]);
        assert_eq!(hosts.states("github", &commit), ["success"]);
        ["github", "slack"].iter().for_each(|name| drop(tenant.notifier_is(name, "Delivered")));
    }
    hosts.assert_no_rule_was_broken();
}

#[test]
#[ignore = "needs a cluster"]
fn a_notifier_that_cannot_work_says_why_before_any_commit() {
    let tenant = Tenant::new();
    let apply = |spec: Value| tenant.try_apply(object("ConfigNotifier", "it", json!({"spec": spec})));
    let says = |words: &str| {
        eventually(words, || {
            Some(tenant.notifier_is("it", "InvalidNotifier")).filter(|it| it.contains(words)).ok_or("other words")
        })
    };
    assert_mentions(&apply(json!({"type": "github"})).unwrap_err(), &["need repository"]);
    assert_mentions(&apply(json!({"type": "slack"})).unwrap_err(), &["need secretRef"]);
    apply(json!({"type": "slack", "secretRef": {"name": "chat"}, "selector": {}})).unwrap();
    says("does not exist or is not labelled");
    tenant.apply(credential("chat", json!({"url": "http://localhost"})));
    says("needs the key address");
    tenant.apply(credential("chat", json!({"address": "localhost/hook"})));
    says("must be an https or http URL");

    apply(json!({"type": "gitea", "repository": "config"})).unwrap();
    says("\"config\" does not exist");
    tenant.apply_repository(json!({}));
    says("shows no web address");
    // The repository's credentials go to no other host.
    tenant.apply(credential("git", json!({"username": "bot", "password": "of the repository"})));
    tenant.apply_repository(
        json!({"url": format!("http://{NODE_IP}:1/team/config"), "suspend": true, "secretRef": {"name": "git"}}),
    );
    tenant.notifier_is("it", "Configured");
    tenant.apply(credential("chat", json!({"address": format!("http://{NODE_IP}:2/team/config")})));
    apply(json!({"type": "gitea", "repository": "config", "secretRef": {"name": "chat"}})).unwrap();
    says("has no token for this address");
}

#[test]
#[ignore = "needs a cluster"]
fn the_repositorys_github_app_posts_the_statuses() {
    let (tenant, hosts) = (Tenant::new(), Hosts::start());
    tenant.start_web(1, json!({}));
    let (git_url, ca) = tenant.repo.over_https();
    hosts.log.lock().git_url = git_url;
    let (site, key) = (format!("http://{}", hosts.authority), Command::new("openssl").arg("genrsa").succeed());
    tenant.apply(credential(
        "git",
        json!({
            "githubAppID": "42", "githubAppInstallationID": "7", "githubAppPrivateKey": key,
            "githubAppBaseURL": format!("{site}/api/v3"), "ca.crt": ca,
        }),
    ));
    tenant.apply_repository(json!({"url": format!("{site}/team/config.git"), "secretRef": {"name": "git"}}));
    tenant.apply(object("ConfigNotifier", "it", json!({"spec": {"type": "github", "repository": "config"}})));
    tenant.notifier_is_ready("it");
    ends_as(&hosts, "github", &tenant.repo.greet("two"), "success");
    hosts.assert_no_rule_was_broken();
    assert!(!tenant.everything_said().contains(TOKEN));
}

mod slow {
    use super::*;
    use crate::faults::causes::kill_owner;
    use crate::support::installation::Installation;
    use crate::support::objects::set;

    #[test]
    #[ignore = "needs a cluster, and is slow"]
    fn a_change_of_replica_loses_no_final_status_and_repeats_no_message() {
        let (tenant, hosts) = (Tenant::alone(), Hosts::start());
        let _installation = Installation::restore_on_drop();
        tenant.start_web(
            1,
            json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}, "validate": [{"files": "*.json"}]}),
        );
        ["github", "webhook"].iter().for_each(|host| hosts.add_notifier(&tenant, host, json!({})));
        let queued = |count: u64| {
            for name in ["github", "webhook"] {
                eventually_eq(&format!("{name}'s queue"), count, || {
                    tenant.objects("ConfigNotifier").get(name)["status"]["queued"].clone()
                });
            }
        };
        let good = tenant.repo.greet("two");
        hosts.message("webhook", &["AwaitingPromotion"]);
        ends_as(&hosts, "github", &good, "pending");
        queued(0);
        kill_owner(&tenant.namespace);
        tenant.cmset(&["promote", "web"]).succeed();
        ends_as(&hosts, "github", &good, "success");

        // Only the notifiers' own queues remember this one, once it is mended.
        hosts.set(Mode::Down);
        let refused = tenant.repo.push("web/a.json", "{");
        tenant.source_fails("web", "ValidationFailed");
        queued(1);
        tenant.stable("web", &tenant.repo.push_revert());
        controller::stop();
        hosts.set(Mode::Up);
        controller::start();
        ends_as(&hosts, "github", &refused, "failure");
        queued(0);
        kill_owner(&tenant.namespace);
        let last = tenant.repo.push("web/b.json", "{");
        hosts.message("webhook", &[&last]);
        let events = Vec::from_iter(
            hosts.accepted("webhook").iter().map(|it| (text(&it.body["event"]), text(&it.body["commit"]))),
        );
        assert_eq!(events, [("AwaitingPromotion".into(), good), ("Refused".into(), refused), ("Refused".into(), last)]);
        controller::leader();
    }

    #[test]
    #[ignore = "needs a cluster, and is slow"]
    fn a_commit_that_changes_1000_sets_stays_within_githubs_limits() {
        let (tenant, hosts) = (Tenant::alone(), Hosts::start());
        let first = tenant.repo.greet("one");
        tenant.apply_repository(json!({}));
        let source = json!({"source": {"git": {"path": "web"}}, "validate": [{"files": "*.json"}]});
        (0..1000).for_each(|at| drop(tenant.apply(set(&format!("s{at}"), source.clone()))));
        let wait = |commit: &str| outcome(&mut tenant.in_clone(&["wait", "--all", "--commit", commit])).0;
        assert_eq!(wait(&first), 0);
        tenant.apply(objects::deployment("s0", 1, json!({})));
        tenant.stable("s0", &first);
        ["github", "slack"].iter().for_each(|host| hosts.add_notifier(&tenant, host, json!({})));

        let good = tenant.repo.greet("two");
        assert_eq!(wait(&good), 0);
        hosts.message("github", &["Stable in 1 of 1000 sets; the others have no pods"]);
        let bad = tenant.repo.push("web/a.json", "{");
        assert_eq!(wait(&bad), 3);
        hosts.message("github", &["Failed in 1000 of 1000 sets"]);
        hosts.message("slack", &["was refused in", " sets"]);

        let posts = [&good, &bad].map(|commit| hosts.states("github", commit).len());
        println!("statuses for each commit: {posts:?}; messages: {}", hosts.accepted("slack").len());
        assert!(posts.iter().all(|posts| *posts <= 50), "{posts:?}");
        hosts.assert_no_rule_was_broken();
    }
}
