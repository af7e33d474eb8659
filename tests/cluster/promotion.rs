//! From a pull request to production, on a real Gitea.

use std::process::Command;

use crate::analysis::{counting, start_traffic};
use crate::support::gitea::{Gitea, USER};
use crate::support::hosts::Hosts;
use crate::support::objects::{LIVE, credential, deployment, set, with};
use crate::support::*;
use crate::ui::Dashboard;

const REPOSITORY: &str = "repos/team/config";

/// A repository whose `main` takes only pull requests from now on, and the Secret for it in each namespace.
fn protect_main(gitea: &Gitea, tenants: &[&Tenant]) {
    gitea.post(&format!("{REPOSITORY}/branch_protections"), json!({"rule_name": "main"})).unwrap();
    let login = json!({"username": USER, "password": gitea.password, "ca.crt": gitea.ca});
    tenants.iter().for_each(|tenant| drop(tenant.apply(credential("git", login.clone()))));
}

fn token(gitea: &Gitea, scope: &str) -> String {
    let made = gitea.post(&format!("users/{USER}/tokens"), json!({"name": random_word(), "scopes": [scope]}));
    text(&serde_json::from_str::<Value>(&made.unwrap()).unwrap()["sha1"])
}

/// Empty if there is no such branch.
fn tip(tenant: &Tenant, branch: &str) -> String {
    tenant.repo.git(&["ls-remote", "origin", &format!("refs/heads/{branch}")]).chars().take(40).collect()
}

/// Waits until the set's status on the commit ends so. Gives all its states, oldest first, and its last description.
#[track_caller]
fn status_is(gitea: &Gitea, tenant: &Tenant, commit: &str, state: &str) -> (Vec<String>, String) {
    eventually(&format!("{commit:.7} to be {state} in {}", tenant.namespace), || {
        let mut own = statuses(gitea, tenant, commit);
        own.sort_by_key(|status| status["id"].as_u64());
        let last = own.last().filter(|last| last["status"] == state).ok_or(own.clone())?;
        Ok::<_, Vec<Value>>((own.iter().map(|it| text(&it["status"])).collect(), text(&last["description"])))
    })
}

fn statuses(gitea: &Gitea, tenant: &Tenant, commit: &str) -> Vec<Value> {
    let all = gitea.get(&format!("{REPOSITORY}/commits/{commit}/statuses"));
    items(&all).iter().filter(|it| it["context"] == format!("cmset/{}/web", tenant.namespace)).cloned().collect()
}

/// Runs the last two steps of the example's workflow on a branch, and gives the pull request's comments.
fn run_workflow(gitea: &Gitea, tenant: &Tenant, branch: &str, number: &str) -> Vec<String> {
    let workflow: Value = serde_yaml::from_str(&tenant.example_file("promotion/gitea.yaml")).unwrap();
    let token = token(gitea, "write:issue");
    let programs = std::path::Path::new(env!("CARGO_BIN_EXE_cmset")).parent().unwrap().display();
    tenant.repo.git(&["switch", "--detach", branch]);
    for step in &items(&workflow["jobs"]["plan"]["steps"])[2..] {
        let mut shell = Command::new("bash");
        shell
            .env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()))
            .env("CURL_CA_BUNDLE", gitea.path("ca.crt"));
        shell.envs([
            ("GITHUB_BASE_REF", "main"),
            ("GITHUB_REPOSITORY", "team/config"),
            ("NUMBER", number),
            ("TOKEN", &token),
        ]);
        shell.env("GITHUB_SERVER_URL", gitea.url("").trim_end_matches('/'));
        tenant.as_author(&mut shell).args(["-eo", "pipefail", "-c", &text(&step["run"])]).succeed();
    }
    std::fs::remove_file(tenant.repo.clone_dir().join("plan.md")).unwrap();
    items(&gitea.get(&format!("{REPOSITORY}/issues/{number}/comments"))).iter().map(|it| text(&it["body"])).collect()
}

/// Each context's user sees one namespace, as if they were two clusters.
fn each_environment_alone_shows_its_half(staging: &Tenant, production: &Tenant, commit: &str) {
    let files = [("staging", staging), ("production", production)].map(|(name, tenant)| {
        user::grant(tenant, "view", "cms");
        let file = user::kubeconfig(tenant);
        let mut config: Value = serde_json::from_reader(file.reopen().unwrap()).unwrap();
        for at in ["/users/0/name", "/contexts/0/name", "/contexts/0/context/user", "/current-context"] {
            *config.pointer_mut(at).unwrap() = name.into();
        }
        std::fs::write(&file, config.to_string()).unwrap();
        file
    });
    let cmset = |args: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cmset"));
        command.args(args).env("KUBECONFIG", std::env::join_paths(files.iter().map(|file| file.path())).unwrap());
        command
    };
    assert_mentions(&cmset(&["status", "web"]).succeed(), &["it has commit", "--context adds a cluster"]);
    let both = json_of(&mut cmset(&["status", "--commit", commit, "--context=staging", "--context=production"]));
    let [promotion] = items(&both["promotions"]) else { panic!("not one promotion: {both}") };
    let last = items(&promotion["stages"]).last().unwrap();
    assert_eq!(
        (text(&last["place"]), text(&last["state"])),
        (format!("production: {}/web", production.namespace), "done".into())
    );
    let (_dashboard, browser) = Dashboard::opened(&mut cmset(&["ui", "web", "--port=0"]));
    browser.mentions(".promotion", &["branch stable/web", "No set that you may list"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_good_pull_request_reaches_production_and_a_bad_one_is_taken_back_and_healed() {
    let staging = Tenant::new();
    let (production, gitea, chat) = (staging.neighbour(), Gitea::start(), Hosts::start());
    gitea.host("config", &staging, ".");
    for (name, tenant) in [("staging", &staging), ("production", &production)] {
        let manifests = staging.example_file(&format!("promotion/deploy/{name}.yaml"));
        let changes = [
            (format!("namespace: {name}"), format!("namespace: {}", tenant.namespace)),
            (staging.repo.url(), gitea.url(&format!("{USER}/config.git\n  interval: 1s"))),
            ("pause: 2m}]".into(), "pause: 3s}]\n    trialPeriod: 2s".into()),
            ("after: 1h".into(), "after: 2s".into()),
            ("path: /metrics".into(), "path: /tmp/metrics".into()),
            ("max: 5%".into(), "max: 5%\n        interval: 1s".into()),
        ];
        staging.repo.write(
            &format!("deploy/{name}.yaml"),
            changes.iter().fold(manifests, |text, (from, to)| text.replace(from, to)),
        );
    }
    let first = staging.repo.greet("one");
    protect_main(&gitea, &[&staging, &production]);
    for tenant in [&staging, &production] {
        tenant.apply(with(chat.secret("slack"), json!({"metadata": {"name": "chat"}})));
    }
    Command::new("kubectl").args(["apply", "--filename=deploy"]).current_dir(staging.repo.clone_dir()).succeed();
    staging.advanced("web", "NotRun");
    assert_eq!(tip(&staging, "stable/web"), "");
    staging.apply(counting(2));
    production.rolled_out("web", &first);
    production.apply(deployment("web", 1, json!({})));
    production.serves("web", LIVE, &[("one", 1)]);
    production.stable("web", &first);
    start_traffic(&staging);

    // A good change.
    let greeting = "two ``` @team <b>";
    staging.repo.push_branch("good", "web/greeting", &format!("{greeting}\n{}\n@team\n", "`".repeat(12)));
    let number = gitea.pull_request("good", "Greet twice");
    run_workflow(&gitea, &staging, "good", &number);
    let [plan] = &run_workflow(&gitea, &staging, "good", &number)[..] else { panic!("not one comment") };
    assert_mentions(
        plan,
        &[
            "touches 2 of 2 sets",
            "-one",
            &format!("+{greeting}"),
            "2 pods will get the files",
            "follows branch stable/web",
        ],
    );
    let html = gitea
        .post("markdown", json!({"Text": format!("{plan}\n@team"), "Mode": "comment", "Context": "team/config"}))
        .unwrap();
    assert!(html.matches(">@team</a>").count() == 1 && !html.contains("<b>"), "{html}");
    let good = gitea.merge(&number, &staging);
    assert_eq!(status_is(&gitea, &staging, &good, "success").0, ["pending", "success"]);
    production
        .in_clone(&["wait", "--all", "--stable", "--commit", &good])
        .current_dir(staging.repo.clone_dir())
        .succeed();
    assert_eq!(tip(&staging, "stable/web"), good);
    status_is(&gitea, &production, &good, "success");
    let served = production.pods("web")[0].answer(LIVE);
    assert!(served.starts_with(greeting), "{served}");
    let stages = |args: &[&str]| {
        let promotion = &json_of(&mut staging.cmset(args))["promotions"][0];
        Vec::from_iter(
            items(&promotion["stages"]).iter().map(|it| format!("{} {}", text(&it["name"]), text(&it["state"]))),
        )
        .join(", ")
    };
    assert_eq!(stages(&["status", "web"]), "merged done, on trial done, stable done, advanced done, stable done");
    each_environment_alone_shows_its_half(&staging, &production, &good);
    let (_dashboard, browser) = Dashboard::of_web(&staging);
    browser.mentions(".promotion", &[&good[..7], "branch stable/web", &format!("{}/web", production.namespace)]);
    browser.shows(".promotion [data-state=done] strong", &["merged", "on trial", "stable", "advanced", "stable"]);

    // One that raises the error rate.
    staging.repo.push_branch("bad", "web/greeting", "bad");
    let bad = gitea.merge(&gitea.pull_request("bad", "Fail more"), &staging);
    assert_mentions(&status_is(&gitea, &staging, &bad, "failure").1, &["Rejected", "errors"]);
    let advice =
        format!("cmset revert web -n {} --commit {bad:.7} --branch revert-web-{bad:.7} --push", staging.namespace);
    chat.message("slack", &[&format!("commit {bad:.7} was rolled back in web"), "Fail more", "errors", &advice]);
    let label = format!("pair={}", staging.namespace);
    [&staging, &production].iter().for_each(|it| drop(it.kubectl(&["label", "cms", "web", &label]).succeed()));
    let everywhere = ["wait", "--all", "-A", "-l", &label, "--commit", &bad, "--timeout=5m", "-o", "json"];
    let mut wait = Command::new(env!("CARGO_BIN_EXE_cmset"));
    let (code, said) = outcome(staging.as_author(wait.args(everywhere)));
    assert!(code == 4 && said.contains("does not advance to the commit"), "{code}: {said}");
    staging.serves("web", LIVE, &[(&served, 2)]);
    staging.advanced("web", "RolledBack");
    browser.mentions(".promotion [data-state=failed]", &["on trial", "errors"]);
    browser.screenshot("promotion");
    assert_eq!(tip(&staging, "stable/web"), good);

    // Its revert.
    staging.paste(&advice);
    let healed = gitea.merge(&gitea.pull_request(&format!("revert-web-{bad:.7}"), "Fail less"), &staging);
    status_is(&gitea, &staging, &healed, "success");
    staging.condition_is("web", "Ready", "True");
    production.stable("web", &healed);
    assert_eq!(items(&production.status("web")["history"]).len(), 2);
    assert_eq!(statuses(&gitea, &production, &bad).len(), 0);
    assert_eq!(
        stages(&["status", "--commit", &bad]),
        "merged done, on trial failed, stable later, advanced later, stable later"
    );
    assert_eq!(chat.accepted("slack").len(), 1);
    chat.assert_no_rule_was_broken();
    browser.assert_quiet();
    assert!(!staging.everything_said().contains(&gitea.password));
}

#[test]
#[ignore = "needs a cluster"]
fn a_branch_is_never_forced_and_two_sets_that_advance_it_do_no_harm() {
    let one = Tenant::new();
    let (other, gitea) = (one.neighbour(), Gitea::start());
    gitea.host("config", &one, ".");
    let first = one.repo.greet("one");
    let log_in = |scope: &str| {
        one.apply(credential("git", json!({"username": USER, "password": token(&gitea, scope), "ca.crt": gitea.ca})))
    };
    log_in("read:repository");
    other.apply(credential("git", gitea.add_ssh_key()));
    for (tenant, url) in [(&one, gitea.url(&format!("{USER}/config.git"))), (&other, gitea.ssh_url())] {
        tenant.apply_repository(json!({"url": url, "secretRef": {"name": "git"}}));
        tenant.apply_set(set("web", json!({"advance": {"branch": "stable/web"}})));
        tenant.apply(deployment("web", 1, json!({})));
    }
    gitea.post(&format!("{REPOSITORY}/branch_protections"), json!({"rule_name": "stable/*"})).unwrap();
    for tenant in [&one, &other] {
        assert_mentions(&tenant.advanced("web", "NotWritable"), &["add stable/web to writableBranches"]);
        tenant.objects("ConfigRepository").patch("config", json!({"spec": {"writableBranches": ["stable/*"]}}));
    }
    assert_mentions(&one.advanced("web", "PushRefused"), &["let the repository's credentials write", "403"]);
    assert_mentions(&other.advanced("web", "PushRefused"), &["protected branch"]);
    one.condition_is("web", "SourceReady", "True");
    log_in("write:repository");
    assert_mentions(&one.cmset(&["status"]).succeed(), &["has failed in branch stable/web"]);
    gitea.delete(&format!("{REPOSITORY}/branch_protections/stable%2F*"));
    [&one, &other].iter().for_each(|it| assert_mentions(&it.advanced("web", "Advanced"), &[&first[..7]]));

    // The other lags, and later finds the branch ahead of its own commit.
    other.cmset(&["freeze", "web"]).succeed();
    let second = one.repo.push("unrelated", "1");
    other.target("web", &second);
    other.advanced("web", "Frozen");
    other.change_set("web", json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}}));
    let third = one.repo.greet("three");
    eventually_eq("the branch", third.as_str(), || tip(&one, "stable/web"));
    other.cmset(&["thaw", "web"]).succeed();
    eventually_eq("the other's last commit", second.as_str(), || {
        other.status("web")["advance"]["last"]["commit"].clone()
    });
    assert_eq!(tip(&one, "stable/web"), third);

    let hotfix = one.repo.push_branch("stable/web", "hotfix", "by hand");
    one.stable("web", &one.repo.greet("four"));
    assert_mentions(&one.advanced("web", "Diverged"), &[&hotfix[..7], "merge it"]);
    let (code, findings) = outcome(&mut one.cmset(&["doctor", "web"]));
    assert!(code == 1 && findings.contains("Diverged"), "{findings}");
    assert_eq!(tip(&one, "stable/web"), hotfix);
    one.repo.git(&["merge", "--no-edit", "stable/web"]);
    let merged = one.repo.push_head();
    eventually_eq("the branch", merged.as_str(), || tip(&one, "stable/web"));
    assert!(controller::metric(r#"cmset_advances_total{result="Diverged"}"#) >= 1.0);
}
