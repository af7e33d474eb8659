//! A private repository on a real git host, through to running pods.

use crate::support::gitea::{Gitea, USER};
use crate::support::objects::{LIVE, credential, deployment, set, with};
use crate::support::*;

/// Makes the repositories `config` and `common`. The tenant's clone is of the first, with the second as a submodule.
fn fill(gitea: &Gitea, tenant: &Tenant) {
    let git = |args: &[&str]| tenant.repo.git(args);
    git(&["init", "--initial-branch=main", "web/common"]);
    for (name, folder) in [("config", "."), ("common", "web/common")] {
        gitea.host(name, tenant, folder);
        git(&["-C", folder, "lfs", "install", "--local"]);
        tenant.repo.write(&format!("{folder}/.gitattributes"), "*.bin filter=lfs -text\n");
    }
    tenant.repo.write("web/common/rules.bin", "rules in LFS");
    for args in [&["add", "--all"][..], &["commit", "--message=Add rules"], &["push", "origin", "main"]] {
        git(&[&["-C", "web/common"], args].concat());
    }
    tenant.repo.write(".gitmodules", "[submodule \"common\"]\npath = web/common\nurl = ../common.git\n");
    tenant.repo.write("web/model.bin", "first weights");
    tenant.repo.greet("unsigned");
}

/// Merges a pull request, which Gitea signs, and gives the merge's sha.
fn merge(gitea: &Gitea, tenant: &Tenant, number: u32, greeting: &str) -> String {
    let branch = format!("change-{number}");
    tenant.repo.write("web/model.bin", format!("weights of {greeting}"));
    tenant.repo.push_branch(&branch, "web/greeting", greeting);
    gitea.merge(&gitea.pull_request(&branch, greeting), tenant)
}

#[test]
#[ignore = "needs a cluster"]
fn signed_merge_with_a_submodule_and_lfs_files_reaches_pods_by_https_and_ssh_at_its_hook() {
    let https = Tenant::new();
    let (ssh, gitea) = (https.neighbour(), Gitea::start());
    fill(&gitea, &https);
    let hooks = text(&api::objects(controller::NAMESPACE, "Service").get("cmset-hooks")["spec"]["clusterIP"]);
    for (tenant, url, login) in [
        (&https, gitea.url(&format!("{USER}/config.git")), json!({"username": USER, "password": gitea.password})),
        (&ssh, gitea.ssh_url(), gitea.add_ssh_key()),
    ] {
        tenant.apply(credential("git", with(login, json!({"caFile": gitea.ca}))));
        tenant.apply(credential("hook", json!({"token": "the hook's secret"})));
        tenant.apply(credential("signers", json!({"gitea.pub": gitea.read("signing.pub")})));
        let secret = |name: &str| json!({"secretRef": {"name": name}});
        let features =
            json!({"submodules": true, "lfs": true, "verify": secret("signers"), "pushHook": secret("hook")});
        tenant.apply_repository(with(with(json!({"url": url, "interval": "1h"}), secret("git")), features));
        tenant.apply(set("web", json!({})));
        let hook = json!({"url": format!("http://{hooks}/hooks/{}/config", tenant.namespace), "content_type": "json", "secret": "the hook's secret"});
        gitea
            .post(
                &format!("repos/{USER}/config/hooks"),
                json!({"type": "gitea", "active": true, "events": ["push"], "config": hook}),
            )
            .unwrap();
        assert_mentions(&tenant.source_fails("web", "VerificationFailed"), &["is not signed"]);
    }
    let both = [&https, &ssh];
    let arrives = |commit: &str, greeting: &str| {
        for tenant in both {
            tenant.rolled_out("web", commit);
            tenant.serves("web", LIVE, &[(greeting, 1)]);
            tenant.assert_serves("web", "/etc/web/model.bin", &[(&format!("weights of {greeting}"), 1)]);
            tenant.assert_serves("web", "/etc/web/common/rules.bin", &[("rules in LFS", 1)]);
        }
    };
    let first = merge(&gitea, &https, 1, "one");
    for tenant in both {
        tenant.rolled_out("web", &first);
        tenant.apply(deployment("web", 1, json!({})));
    }
    arrives(&first, "one");
    both.iter().for_each(|tenant| drop(tenant.stable("web", &first)));
    arrives(&merge(&gitea, &https, 2, "two"), "two");

    let unsigned = https.repo.greet("pushed past the review");
    assert_mentions(&https.source_fails("web", "VerificationFailed"), &[&unsigned[..7]]);
    assert_mentions(&https.cmset(&["status", "web"]).succeed(), &["VerificationFailed", "From config, branch main"]);
    https.assert_serves("web", LIVE, &[("two", 1)]);
    https.cmset(&["rollback", "web"]).succeed();
    https.serves("web", LIVE, &[("one", 1)]);
    assert!(!https.everything_said().contains(&gitea.password));

    // With no rule on signatures, the other two options are seen to take effect by themselves.
    ssh.objects("ConfigRepository").patch("config", json!({"spec": {"verify": null, "lfs": false}}));
    assert_mentions(&ssh.source_fails("web", "InvalidContent"), &["LFS pointer"]);
    ssh.objects("ConfigRepository").patch("config", json!({"spec": {"lfs": true}}));
    ssh.serves("web", LIVE, &[("pushed past the review", 1)]);
}
