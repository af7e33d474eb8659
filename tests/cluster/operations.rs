//! Outages, failover, upgrades and removal of the controller.

use crate::support::installation::{Installation, helm};
use crate::support::objects::{AT_START, LIVE, object, template, with};
use crate::support::*;

fn unscheduled_pod(tenant: &Tenant, name: &str, app: &str) -> Result<Pod, String> {
    let pod = template(app, json!({"nodeSelector": {"no": "where"}}));
    let unlabelled = with(pod, json!({"metadata": {"labels": {"cmset.dev/inject": null}}}));
    tenant.try_apply(object("Pod", name, unlabelled)).map(Pod)
}

#[test]
#[ignore = "needs a cluster"]
fn with_git_down_and_the_controller_restarted_old_and_new_pods_have_their_files() {
    let tenant = Tenant::alone();
    let _installation = Installation::restore_on_drop();
    tenant.start_web(2, json!({}));
    tenant.stable("web", &tenant.repo.greet("two"));
    let before = tenant.pods("web");

    tenant.repo.stop_server();
    controller::stop();

    tenant.assert_serves("web", LIVE, &[("two", 2)]);
    assert_mentions(&unscheduled_pod(&tenant, "selected", "web").unwrap_err(), &["webhook"]);
    unscheduled_pod(&tenant, "bystander", "other").unwrap();

    controller::start();
    tenant.scale("web", 3);

    tenant.serves("web", LIVE, &[("two", 3)]);
    tenant.assert_serves("web", AT_START, &[("one", 2), ("two", 1)]);
    tenant.source_fails("web", "FetchFailed");
    tenant.condition_is("web", "Ready", "True");
    let after = tenant.pods("web");
    assert!(identities(&before).iter().all(|pod| identities(&after).contains(pod)));
    assert_eq!(total_restarts(&after), 0);

    tenant.repo.start_server();
    tenant.rolled_out("web", &tenant.repo.greet("three"));
    tenant.assert_serves("web", LIVE, &[("three", 3)]);
}

#[test]
#[ignore = "needs a cluster"]
fn new_owner_holds_the_step_and_finishes_the_rollout() {
    let tenant = Tenant::alone();
    tenant.start_web(3, json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}}));
    let commit = tenant.repo.greet("two");
    tenant.serves("web", LIVE, &[("one", 2), ("two", 1)]);
    let answers = || tenant.pods("web").iter().map(|pod| pod.answer(LIVE)).collect::<Vec<_>>();
    let before = answers();

    let old = controller::owner(&tenant.namespace);
    api::objects(controller::NAMESPACE, "Pod").delete(&old.name());

    assert_ne!(controller::owner(&tenant.namespace).name(), old.name());
    throughout(3, || assert_eq!(answers(), before));
    tenant.cmset(&["promote", "web"]).succeed();
    tenant.rolled_out("web", &commit);
    tenant.assert_serves("web", LIVE, &[("two", 3)]);
}

#[test]
#[ignore = "needs a cluster"]
fn upgrade_keeps_the_webhook_and_applies_allowed_git_hosts_and_json_logs() {
    let tenant = Tenant::alone();
    let installation = Installation::restore_on_drop();
    tenant.start_web(1, json!({}));
    let configuration = || api::objects("", "MutatingWebhookConfiguration").get("cmset");
    let webhooks = || configuration()["metadata"]["generation"].clone();
    // Earlier tests' sets leave the webhook some time after their namespaces go.
    eventually("the webhook to cover this set alone", || {
        let expression = text(&configuration()["webhooks"][1]["matchConditions"][0]["expression"]);
        let is_alone = !expression.contains("||") && expression.contains(&format!(r#"["{} web"]"#, tenant.namespace));
        is_alone.then_some(()).ok_or(expression)
    });
    let before = webhooks();

    installation.upgrade(&["--set", "allowedGitHosts={git.example.com,git.example.org},logFormat=json"]).unwrap();

    controller::leader();
    assert_eq!(webhooks(), before, "the webhooks were rewritten");
    assert_mentions(&tenant.source_fails("web", "FetchFailed"), &["10.200.0.1", "allowed-git-hosts"]);
    tenant.scale("web", 2);
    tenant.serves("web", LIVE, &[("one", 2)]);

    let log = controller::kubectl(&["logs", &controller::leader().name()]).succeed();
    let is_record = |line: &str| {
        let record: Value = serde_json::from_str(line).unwrap_or_default();
        ["timestamp", "level", "message"].iter().all(|field| record[field].is_string())
    };
    assert!(!log.is_empty() && log.lines().all(is_record), "{log}");
}

#[test]
#[ignore = "needs a cluster"]
fn uninstall_removes_the_webhook_and_running_pods_survive_a_reinstall_from_the_packaged_chart() {
    let tenant = Tenant::alone();
    let installation = Installation::restore_on_drop();
    let first = tenant.start_web(2, json!({}));
    let before = tenant.pods("web");

    installation.uninstall();

    assert_eq!(api::objects("", "MutatingWebhookConfiguration").names(), [""; 0]);
    assert!(!unscheduled_pod(&tenant, "plain", "web").unwrap().is_injected());
    tenant.objects("Pod").delete("plain");
    assert_eq!(tenant.status("web")["commit"], first);
    tenant.assert_serves("web", LIVE, &[("one", 2)]);

    let folder = tempfile::tempdir().unwrap();
    let mut package = helm(&["package", "--destination"]);
    package.arg(folder.path()).arg(project_file("deploy/helm/cmset")).succeed();
    let archive = folder.path().join(concat!("cmset-", env!("CARGO_PKG_VERSION"), ".tgz"));
    installation.install(&archive, &[]).unwrap();

    tenant.rolled_out("web", &tenant.repo.greet("two"));
    tenant.assert_serves("web", LIVE, &[("two", 2)]);
    assert_eq!(identities(&tenant.pods("web")), identities(&before));
}

/// An overlay of the plain manifests, whose objects go when this is dropped. CRDs and the namespace stay.
struct Overlay(tempfile::TempDir);

impl Overlay {
    fn kubectl(&self, args: &[&str]) -> Result<String, String> {
        controller::kubectl(args).arg("--kustomize").arg(self.0.path()).attempt()
    }
}

impl Drop for Overlay {
    fn drop(&mut self) {
        let _ = self.kubectl(&["delete", "--selector=app.kubernetes.io/name=cmset", "--cascade=foreground"]);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn plain_manifests_install_a_working_controller() {
    let tenant = Tenant::alone();
    let installation = Installation::restore_on_drop();
    let image = text(&controller::leader().0["spec"]["containers"][0]["image"]);
    installation.uninstall();
    let overlay = Overlay(tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(project_file("deploy"), overlay.0.path().join("deploy")).unwrap();
    let (name, tag) = image.rsplit_once(':').unwrap();
    let kustomization = json!({"resources": ["deploy"], "images": [{"name": "cmset", "newName": name, "newTag": tag}]});
    std::fs::write(overlay.0.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();

    overlay.kubectl(&["apply"]).unwrap();

    controller::leader();
    tenant.start_web(1, json!({}));
    tenant.rolled_out("web", &tenant.repo.greet("two"));
    tenant.assert_serves("web", LIVE, &[("two", 1)]);
}

#[test]
#[ignore = "needs a cluster"]
fn built_in_roles_cover_sets_and_let_nobody_write_a_revision() {
    let tenant = Tenant::new();
    for role in ["view", "edit"] {
        tenant.kubectl(&["create", "rolebinding", role, "--clusterrole", role, "--user", role]).succeed();
    }
    let may = |user, verb, kind| tenant.kubectl(&["auth", "can-i", verb, kind, "--as", user]).attempt().is_ok();

    eventually_eq("the editor's right", true, || may("edit", "create", "configmapsets"));
    assert!(may("view", "list", "configrevisions") && may("edit", "patch", "configrepositories"));
    assert!(!may("view", "patch", "configmapsets") && !may("edit", "create", "configrevisions"));
}
