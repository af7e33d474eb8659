//! Variables under faults, with SOPS, and on a chart's way in and out. `make chaos` runs these.

use std::process::Command;

use super::*;
use crate::support::age::{new_identity, recipient};
use crate::support::installation::Installation;
use crate::support::node::{Process, Signal};
use crate::support::objects::credential;

fn crash(pod: &Pod) {
    Process::of(pod, "app").signal(Signal::KILL);
}

fn has_restarted(tenant: &Tenant, pod: &Pod) {
    eventually("the app to start again", || {
        let now = tenant.pods("web").remove(0);
        if now.restarts("app") > pod.restarts("app") && now.is_ready() { Ok(()) } else { Err(now) }
    });
}

#[test]
#[ignore = "needs a cluster, and is slow"]
fn a_container_keeps_its_variables_with_the_controller_down_and_a_deleted_secret_comes_back() {
    let tenant = Tenant::alone();
    let _installation = Installation::restore_on_drop();
    start(&tenant, 1, json!({}));
    tenant.stable("web", &push(&tenant, "2"));
    let pod = tenant.pods("web").remove(0);
    controller::stop();
    crash(&pod);
    has_restarted(&tenant, &pod);
    let values = pod.answer(VALUES);
    controller::start();
    assert_eq!(values, "2 2");

    tenant.kubectl(&["delete", "secrets", "--selector=cmset.dev/variables-of"]).succeed();
    let pod = tenant.pods("web").remove(0);
    crash(&pod);
    has_restarted(&tenant, &pod);
    tenant.assert_serves("web", VALUES, &[("2 2", 1)]);
}

#[test]
#[ignore = "needs a cluster, and is slow"]
fn files_wait_for_a_secret_that_cannot_be_written_and_anothers_secret_is_never_changed() {
    let tenant = Tenant::new();
    start(&tenant, 1, json!({}));
    let (secrets, pod) = (tenant.objects("Secret"), tenant.pods("web").remove(0));
    let name = secrets.names().remove(0);
    let before = secrets.try_patch(&name, json!({"metadata": {"ownerReferences": null}})).unwrap();

    push(&tenant, "2");
    eventually("the cause", || {
        Some(tenant.pods("web")[0].reported("web", "error")).filter(|it| it.contains(&name)).ok_or("none")
    });
    assert_mentions(&tenant.cmset(&["status", "web"]).succeed(), &["cannot write its variables"]);
    assert!(controller::metric("cmset_variable_writes_total{result=\"error\"}") > 0.0);
    assert_eq!((secrets.get(&name), pod.answer(LIVE)), (before, "1".into()));

    let reverted = tenant.repo.push_revert();
    tenant.rolled_out("web", &reverted);
    tenant.serves("web", VALUES, &[("1 1", 1)]);
    secrets.delete(&name);
    push(&tenant, "3");
    tenant.serves("web", VALUES, &[("3 3", 1)]);
}

#[test]
#[ignore = "needs a cluster, and is slow"]
fn versions_and_replaced_pods_have_their_own_variables() {
    let tenant = Tenant::new();
    start(&tenant, 2, json!({"load": {"strategy": "RecreatePod"}}));
    tenant.repo.push_branch("next", FILE, "A=next\n");
    tenant.change_set("web", json!({"versions": [{"name": "next", "ref": {"branch": "next"}, "weight": 50}]}));
    tenant.serves("web", VALUES, &[("1 1", 1), ("next 1", 1)]);
    push(&tenant, "2");
    tenant.serves("web", VALUES, &[("2 2", 1), ("next 1", 1)]);
    eventually_eq("the number of Secrets", 2, || secrets(&tenant).len());
}

#[test]
#[ignore = "needs a cluster, and is slow"]
fn a_charts_env_from_moves_in_and_out_unchanged() {
    let tenant = Tenant::new();
    let config = |a: &str| object("ConfigMap", "chart", json!({"data": {"A": a, "B": "it's \"$B\"\n#"}}));
    let replace_pod = || tenant.rollout_restart("web", 1).remove(0);
    let serves = |a: &str| tenant.serves("web", VALUES, &[(&format!("{a} it's \"$B\"\n#"), 1)]);
    tenant.apply(config("1"));
    let plain =
        deployment("web", 1, "$P_A $P_B", json!({"envFrom": [{"prefix": "P_", "configMapRef": {"name": "chart"}}]}));
    tenant.apply(with(plain, json!({"spec": {"template": {"metadata": {"labels": {"cmset.dev/inject": null}}}}})));
    serves("1");

    let (source, env) =
        (json!({"git": null, "configMap": {"name": "chart"}}), json!([{"replaceEnvFrom": "chart", "file": "app.env"}]));
    tenant.apply_set(takes_variables(json!({"source": source, "containers": null, "env": env})));
    let moved_in = replace_pod();
    tenant.apply(config("2"));
    serves("2");

    let revision = tenant.status("web")["targetRevision"].clone();
    let commit = tenant.repo.push(FILE, tenant.cmset(&["cat", "web", "app.env"]).output().unwrap().stdout);
    tenant.apply_repository(json!({}));
    tenant.change_set("web", json!({"source": {"configMap": null, "git": {"repository": "config", "path": "web"}}}));
    assert_eq!(revision, tenant.stable("web", &commit));
    tenant.stable("web", &tenant.repo.push_edit(FILE, "A=2", "A=3"));
    serves("3");
    assert_eq!(tenant.pods("web")[0].uid(), moved_in.uid());

    tenant.kubectl(&["replace", "--filename=-"]).input(&tenant.cmset(&["export", "web"]).succeed()).succeed();
    tenant.objects("ConfigMapSet").delete("web");
    assert!(!replace_pod().is_injected());
    serves("3");
    eventually_eq("the number of Secrets", 0, || secrets(&tenant).len());
}

#[test]
#[ignore = "needs a cluster, and is slow"]
fn sops_files_give_files_and_variables_whose_plaintext_is_in_no_other_object() {
    let tenant = Tenant::new();
    let (identity, words) = (new_identity(), [random_word(), random_word()]);
    let recipient = recipient(&identity);
    let push_encrypted = |path: &str, plaintext: &str| {
        tenant.repo.write(path, plaintext);
        Command::new("sops")
            .current_dir(tenant.repo.clone_dir())
            .args(["encrypt", "-i", "--age", &recipient, path])
            .succeed();
        tenant.repo.push_all("Change a secret")
    };
    let globs = |globs: Value| tenant.change_set("web", json!({"decryption": {"sops": globs}}));
    tenant.apply(credential("age", json!({"identity": identity})));
    start(&tenant, 1, json!({"decryption": {"secretRef": {"name": "age"}}}));

    // The glob comes late, and changes no revision.
    let revision = tenant.stable("web", &push_encrypted("web/db.yaml", &format!("password: x{}\n", words[0])));
    tenant.events_mention(&[], "StillEncrypted");
    globs(json!(["db.yaml"]));
    tenant.serves("web", "/etc/web/db.yaml", &[(&format!("password: x{}", words[0]), 1)]);

    push_encrypted(FILE, &format!("A={}\n", words[1]));
    assert_mentions(&tenant.source_fails("web", "InvalidContent"), &["app.env", "decryption.sops"]);
    globs(json!(["db.yaml", "*.env"]));
    tenant.serves("web", VALUES, &[(&format!("{} 1", words[1]), 1)]);
    tenant.stable("web", &tenant.repo.git(&["rev-parse", "HEAD"]));
    let diff = tenant.cmset(&["diff", "web"]).succeed();
    assert!(tenant.cmset(&["export", "web", "--env=app.env"]).attempt().unwrap_err().contains("is encrypted"));

    tenant.repo.push_edit("web/db.yaml", "password", "token");
    assert_mentions(&tenant.source_fails("web", "DecryptionFailed"), &["db.yaml", "was changed"]);
    // The revision before has that file as plaintext, which the glob now matches.
    tenant.cmset(&["rollback", "web", "--to", &revision]).succeed();
    tenant.serves("web", VALUES, &[("1 1", 1)]);
    let visible = diff + &tenant.everything_said();
    assert!(words.iter().all(|word| !visible.contains(word)));
}

#[test]
#[ignore = "needs a cluster, and is slow"]
fn the_chart_turns_variables_off_with_the_right_to_write_secrets() {
    let tenant = Tenant::alone();
    let may = |verb: &str| {
        tenant
            .kubectl(&["auth", "can-i", verb, "secrets", "--as=system:serviceaccount:cmset-system:cmset"])
            .attempt()
            .is_ok()
    };
    assert_eq!(["create", "patch", "delete"].map(may), [true, true, false]);
    let installation = Installation::restore_on_drop();
    installation.upgrade(&["--set=variables=false"]).unwrap();
    controller::leader();
    assert_eq!(["create", "patch"].map(may), [false, false]);

    push(&tenant, "1");
    tenant.apply_repository(json!({}));
    tenant.apply(takes_variables(json!({})));
    eventually("the cause", || {
        Some(tenant.condition("web", "Ready")).filter(|it| text(&it["message"]).contains("turned off")).ok_or("none")
    });
    eventually("a refusal", || tenant.admit(json!({})).err().filter(|it| it.contains("turned off")).ok_or("none"));
}

/// The kubelet starts a container that has crashed again at once, which is just when its pod is sent back.
#[test]
#[ignore = "needs a cluster, and is slow"]
fn no_run_of_an_app_sees_variables_and_files_of_two_revisions() {
    let tenant = Tenant::new();
    let first = push(&tenant, "0");
    tenant.apply_repository(json!({}));
    tenant.apply_set(takes_variables(json!({"rollout": {"maxUnavailable": "100%", "trialPeriod": "3s"}})));
    let note = format!("echo \"$A $(cat {LIVE})\" >>/log/runs");
    let script =
        format!("{note}; case $A in crash*) exit 1; esac; trap '{note}; exit' TERM; httpd -f -p 8080 -h / & wait");
    let mounts = json!([{"name": "log", "mountPath": "/log"}, {"name": "log", "mountPath": "/etc/web/inner"}]);
    let app = with(objects::app(), json!({"command": ["sh", "-c", script], "volumeMounts": mounts}));
    tenant.apply(objects::deployment(
        "web",
        3,
        json!({"containers": [app], "volumes": [{"name": "log", "emptyDir": {}}]}),
    ));
    tenant.ready_pods("web", 3);
    tenant.stable("web", &first);

    for round in 1..=8 {
        push(&tenant, &format!("crash{round}"));
        tenant.rolled_back("web");
        tenant.target("web", &push(&tenant, &format!("overtaken{round}")));
        tenant.stable("web", &push(&tenant, &round.to_string()));
    }
    let logs =
        tenant.ready_pods("web", 3).iter().map(|pod| pod.answer("/etc/web/inner/runs") + "\n").collect::<String>();
    let mixed: Vec<&str> = logs.lines().filter(|run| run.split_once(' ').is_none_or(|(a, file)| a != file)).collect();
    println!("{} starts and stops", logs.lines().count());
    assert!(mixed.is_empty() && logs.contains("crash8"), "{mixed:?}");
}

#[test]
#[ignore = "needs a cluster, and is slow"]
fn no_app_starts_on_a_revision_from_before_its_variables() {
    let tenant = Tenant::new();
    let before = tenant.start_web(2, json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}}));
    tenant.scale("web", 0);
    eventually_eq("the number of pods", 0, || tenant.objects("Pod").names().len());
    push(&tenant, "1");
    tenant.apply(takes_variables(json!({"rollout": {"steps": [{"pods": 1, "pause": "10s"}]}})));
    eventually("the webhook to know", || {
        tenant.admit(json!({})).ok().filter(|it| it.to_string().contains("cmset-env")).ok_or("no")
    });
    tenant.apply(deployment("web", 2, "$A", json!({})));
    tenant.serves("web", VALUES, &[("1", 2)]);
    assert!(tenant.pods("web").iter().all(|pod| pod.restarts("app") == 0));

    tenant.cmset(&["pin", "web", &before]).succeed();
    eventually("the cause", || {
        Some(tenant.cmset(&["status", "web"]).succeed()).filter(|it| it.contains("app.env\"")).ok_or("none")
    });
    throughout(2, || tenant.assert_serves("web", VALUES, &[("1", 2)]));
}
