//! A set is Ready only if all is well, and it keeps moving whatever its pods and its branch do.

use std::process::Command;

use crate::support::installation::Installation;
use crate::support::objects::{app, deployment, object, set, template, with};
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn set_that_refuses_its_pods_says_so_until_the_set_or_the_workload_is_mended() {
    let tenant = Tenant::new();
    tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    let mounting = |name: &str| json!({"containers": [{"name": name, "mountPath": "/etc/web"}]});
    tenant.apply_set(set("web", mounting("ap")));
    eventually_eq("that its pods are refused", true, || {
        tenant.admit(json!({})).is_err_and(|why| why.contains("\"ap\""))
    });
    throughout(2, || assert_eq!(tenant.condition("web", "Ready")["status"], "True", "a dry run counts"));

    tenant.apply(deployment("web", 1, json!({})));
    assert_mentions(&tenant.ready_reason("web", "PodsRefused"), &["Deployment web", "\"ap\""]);
    tenant.change_set("web", mounting("apq"));
    eventually("the new spec's refusal", || {
        let ready = tenant.condition("web", "Ready");
        assert_eq!(ready["reason"], "PodsRefused");
        text(&ready["message"]).contains("\"apq\"").then_some(()).ok_or(ready)
    });

    tenant.apply(deployment("web", 1, json!({"containers": [with(app(), json!({"name": "apq"}))]})));
    tenant.ready_pods("web", 1);
    tenant.condition_is("web", "Ready", "True");
}

#[test]
#[ignore = "needs a cluster"]
fn revision_that_cannot_be_stored_is_no_git_outage() {
    let tenant = Tenant::new();
    tenant.offer_web(json!({}));
    let name = &tenant.namespace;
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]});
    let validations =
        json!([{"expression": format!("request.namespace != '{name}'"), "message": "ask the platform team"}]);
    let policy = json!({"spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": validations}});
    tenant.apply(object("ValidatingAdmissionPolicy", name, policy));
    tenant.apply(object(
        "ValidatingAdmissionPolicyBinding",
        name,
        json!({"spec": {"policyName": name, "validationActions": ["Deny"]}}),
    ));
    eventually_eq("that the policy holds", true, || {
        tenant.objects("ConfigMap").dry_run(object("ConfigMap", "probe", json!({}))).is_err()
    });

    let second = tenant.repo.greet("two");

    assert_mentions(&tenant.ready_reason("web", "StorageFailed"), &["ask the platform team"]);
    ["ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy"]
        .into_iter()
        .for_each(|kind| tenant.objects(kind).delete(name));
    tenant.rolled_out("web", &second);
}

#[test]
#[ignore = "needs a cluster"]
fn suspended_repository_shows_and_the_advice_resumes_it() {
    let tenant = Tenant::new();
    tenant.offer_web(json!({}));
    tenant.apply_repository(json!({"suspend": true}));
    assert_mentions(&tenant.source_fails("web", "Suspended"), &["suspended"]);
    let second = tenant.repo.greet("two");

    assert_mentions(&tenant.cmset(&["status"]).succeed(), &["ConfigRepository config is suspended"]);
    assert_eq!(tenant.cmset(&["wait", "web", "--commit", &second]).output().unwrap().status.code(), Some(5));
    tenant.follow_advice("web", "kubectl patch ");
    tenant.rolled_out("web", &second);
}

#[test]
#[ignore = "needs a cluster"]
fn viewer_is_told_that_the_controller_is_down_and_no_user_is_believed_meanwhile() {
    let tenant = Tenant::alone();
    let _installation = Installation::restore_on_drop();
    let first = tenant.offer_web(json!({}));
    let viewer = user::kubeconfig(&tenant);
    user::grant(&tenant, "view", "configmapsets");
    let status = || tenant.cmset(&["status", "web"]).env("KUBECONFIG", viewer.path()).succeed();
    assert!(status().contains("web: NoPodsSelected"), "{}", status());
    eventually("the history", || tenant.objects("ConfigHistory").try_get("web"));

    controller::stop();
    assert_mentions(&status(), &["web: ControllerDown", "last said NoPodsSelected"]);
    let forged =
        json!([{"action": "pin", "subject": first, "time": "2030-01-01T00:00:00Z", "user": "ada", "signature": "00"}]);
    let annotations = json!({"cmset.dev/actions": forged.to_string()});
    let pin =
        json!({"metadata": {"annotations": annotations}, "spec": {"source": {"git": {"ref": {"commit": first}}}}});
    tenant.objects("ConfigMapSet").patch("web", pin);
    controller::start();

    assert!(!status().contains("ControllerDown"));
    let actions = eventually("the pin on record", || {
        tenant.objects("ConfigHistory").get("web")["spec"].get("actions").cloned().ok_or("none")
    });
    assert_eq!((items(&actions).len(), &actions[0]["action"], &actions[0]["user"]), (1, &json!("pin"), &Value::Null));
}

#[test]
#[ignore = "needs a cluster"]
fn busy_branch_gets_a_stable_revision_and_a_stuck_pod_holds_up_no_collection() {
    let tenant = Tenant::new();
    tenant.start_web(1, json!({"revisionHistoryLimit": 2}));
    let stable = || tenant.status("web")["stableRevision"].clone();
    let (first, mut pushes) = (stable(), 0);
    tenant.change_set("web", json!({"rollout": {"trialPeriod": "10s", "maxUnavailable": 2}}));
    let mut push = || {
        pushes += 1;
        tenant.repo.greet(&pushes.to_string())
    };
    eventually("another stable revision", || {
        tenant.rolled_out("web", &push());
        (stable() != first).then_some(()).ok_or("the first")
    });
    assert_eq!(tenant.condition("web", "Ready")["reason"], "OnTrial");

    let volumes = json!([{"name": "missing", "secret": {"secretName": "missing"}}]);
    let container = with(app(), json!({"volumeMounts": [{"name": "missing", "mountPath": "/missing"}]}));
    tenant.apply(object("Pod", "stuck", template("web", json!({"volumes": volumes, "containers": [container]}))));
    tenant.status_is("web", "replicas", 2);
    (0..6).for_each(|_| drop(tenant.target("web", &push())));
    // The two newest, the stable one, the one before that, and the pod's last known good.
    eventually("old revisions to go", || {
        Some(tenant.objects("ConfigRevision").names()).filter(|it| it.len() <= 5).ok_or("more")
    });
}

#[test]
#[ignore = "needs a cluster"]
fn review_that_is_not_the_api_servers_gets_no_signature_and_marks_no_set() {
    let tenant = Tenant::new();
    tenant.offer_web(json!({}));
    let post = |path: &str, object: Value, old: Value| {
        let (kind, resource) =
            (json!({"group": "", "version": "", "kind": ""}), json!({"group": "", "version": "", "resource": ""}));
        let request = json!({"uid": "1", "kind": kind, "resource": resource, "name": "web", "namespace": tenant.namespace,
            "operation": "UPDATE", "userInfo": {"username": "ada"}, "object": object, "oldObject": old});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        let url = format!("https://{}:9443{path}", controller::leader().ip());
        let flags = ["--silent", "--insecure", "--noproxy", "*", "--max-time", "30", "--json", "@-", &url];
        Command::new("curl").args(flags).input(&review.to_string()).succeed()
    };
    let before = tenant.objects("ConfigMapSet").get("web");
    let pinned = with(before.clone(), json!({"spec": {"source": {"git": {"ref": {"commit": "abcdef0"}}}}}));
    let webhooks = api::objects("", "MutatingWebhookConfiguration").get("cmset")["webhooks"].take();
    let path = text(&items(&webhooks).last().unwrap()["clientConfig"]["service"]["path"]);
    assert!(post(&path, pinned.clone(), before.clone()).contains("patch"));
    let answer = post("/actions/00", pinned, before);
    assert!(answer.contains(r#""allowed":true"#) && !answer.contains("patch"), "{answer}");

    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "0", "controller": true});
    let metadata = json!({"apiVersion": "v1", "metadata": {"ownerReferences": [owner]}});
    let pod = with(object("Pod", "web", template("web", json!({"containers": [{"name": "other"}]}))), metadata);
    assert_mentions(&post("/inject", pod, Value::Null), &[r#""allowed":false"#]);
    throughout(3, || assert_eq!(tenant.condition("web", "Ready")["status"], "True"));
}
