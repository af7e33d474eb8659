//! `cmset doctor`, as the editor of one namespace runs it.

use tempfile::NamedTempFile;

use crate::support::objects::{app, deployment, object, shell, template, with, workload};
use crate::support::platform::Policy;
use crate::support::user::{grant, kubeconfig};
use crate::support::*;

/// Its exit code and its report.
fn doctor(tenant: &Tenant, user: &NamedTempFile, set: &str) -> (i32, Value) {
    let output = tenant.cmset(&["doctor", set, "-o", "json", "--kubeconfig"]).arg(user.path()).output().unwrap();
    (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap())
}

/// `check: message; cure` for each with this result.
fn lines(report: &Value, result: &str) -> Vec<String> {
    let line = |it: &Value| format!("{}: {}; {}", text(&it["check"]), text(&it["message"]), text(&it["cure"]));
    items(&report["checks"]).iter().filter(|it| it["result"] == result).map(line).collect()
}

#[track_caller]
fn assert_problem(report: &Value, words: &[&str]) {
    let problems = lines(report, "problem");
    assert!(problems.iter().any(|line| words.iter().all(|word| line.contains(word))), "no {words:?} in {problems:#?}");
}

#[test]
#[ignore = "needs a cluster"]
fn an_editor_learns_that_all_is_well_and_nothing_changes() {
    let tenant = Tenant::new();
    tenant.start_web(1, json!({}));
    let mounting = with(app(), json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]}));
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let claims = json!({"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]}});
    tenant.apply(with(
        workload("StatefulSet", "db", Some(0), template("web", json!({"containers": [mounting]}))),
        claims,
    ));
    let job = json!({"spec": {"template": template("web", json!({"restartPolicy": "Never"}))}});
    tenant.apply(object(
        "CronJob",
        "nightly",
        json!({"spec": {"schedule": "@daily", "suspend": true, "jobTemplate": job}}),
    ));
    let user = kubeconfig(&tenant);
    assert_problem(&doctor(&tenant, &user, "web").1, &["rights:", "list configmapsets", "edit"]);
    grant(&tenant, "edit", "secrets");
    let names = || tenant.kubectl(&["get", "all,cms,cmrepo,cmrev,configmaps,secrets", "--output=name"]).succeed();
    let before = names();

    let (code, report) = doctor(&tenant, &user, "web");

    assert_eq!((code, &report["ok"]), (0, &json!(true)), "{report:#}");
    let checked = ["crds:", "rights:", "webhook:", "version:", "ca:", "repository:", "set:", "pods:"];
    assert_mentions(&lines(&report, "ok").concat(), &checked);
    assert_mentions(&lines(&report, "ok").concat(), &["Deployment web", "StatefulSet db", "CronJob nightly"]);
    assert!(matches!(&lines(&report, "skipped")[..], [only] if only.starts_with("replicas: one leads")), "{report:#}");
    assert_eq!(names(), before);
    assert_mentions(&tenant.cmset(&["doctor"]).succeed(), &["ok       replicas    2 of 2"]);
}

#[test]
#[ignore = "needs a cluster"]
fn each_fault_of_a_set_gets_a_line_with_its_cure() {
    let tenant = Tenant::new();
    tenant.offer_web(json!({}));
    let (user, password) = (kubeconfig(&tenant), random_word());
    grant(&tenant, "edit", "secrets");
    tenant.apply(object("Secret", "git", json!({"stringData": {"username": "bot", "passwd": password}})));
    tenant.apply_repository(json!({"secretRef": {"name": "git"}, "pushHook": {"secretRef": {"name": "hook"}}}));
    tenant.source_fails("web", "AuthenticationFailed");
    let misnamed = template("web", json!({"containers": [shell("main", "true")]}));
    tenant.apply(workload("Deployment", "misnamed", Some(0), misnamed));
    tenant.apply(workload("Deployment", "forbidden", Some(0), template("web", json!({"hostPID": true}))));
    tenant.apply(deployment("web", 0, json!({})));
    let rule = "variables.containers.all(c, c.image.startsWith('local.test/busybox')) && !has(object.spec.hostPID)";
    let _policy = Policy::enforce(&tenant.namespace, rule);

    let (code, report) = doctor(&tenant, &user, "web");

    assert_eq!((code, &report["ok"]), (1, &json!(false)));
    assert_problem(&report, &["repository:", "AuthenticationFailed"]);
    assert_problem(&report, &["secret:", "label secret git"]);
    assert_problem(&report, &["secret:", "passwd", "key password"]);
    assert_problem(&report, &["secret:", "hook does not exist"]);
    assert_problem(&report, &["Deployment misnamed", "no container \"app\"", "spec.containers"]);
    assert_problem(&report, &["Deployment forbidden", "without a reloader too"]);
    assert_problem(&report, &["Deployment web", "only with cmset", "the platform forbids it", "ReloaderClass"]);
    assert!(!report.to_string().contains(&password));
    assert_problem(&doctor(&tenant, &user, "absent").1, &["there is no ConfigMapSet absent"]);
}
