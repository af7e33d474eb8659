//! Mounts inside a set's mount, and mounts of a part of it.

use crate::support::objects::{AT_START, LIVE, app, deployment, object, set, shell, with};
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn folders_and_files_mounted_inside_the_set_outlive_swaps_and_restarts() {
    let tenant = Tenant::new();
    tenant.apply(object("Secret", "tls", json!({"stringData": {"key": "secret"}})));
    tenant.repo.write("web/conf.d/site", "first");
    tenant.repo.write("web/key", "a placeholder in git");
    tenant.repo.write("flags/beta", "on");
    let inside = json!([{"name": "app", "mountPath": "/etc/web/flags"}]);
    tenant.apply(set("flags", json!({"selector": {"matchLabels": {"app": "web"}}, "containers": inside})));
    tenant.offer_web(json!({}));
    tenant.condition_is("flags", "Ready", "True");
    eventually_eq("that both sets are mounted", true, || {
        let mounts = tenant.admit(json!({})).unwrap()["spec"]["containers"][0]["volumeMounts"].clone();
        ["/etc/web", "/etc/web/flags"].iter().all(|path| items(&mounts).iter().any(|it| it["mountPath"] == *path))
    });

    let mount = |name: &str, path: &str, part: Option<&str>| json!({"name": name, "mountPath": format!("/etc/web/{path}"), "subPath": part});
    let mounts = [
        mount("tls", "tls", None),
        mount("tls", "key", Some("key")),
        mount("tls", "conf.d/key", Some("key")),
        mount("tls", "conf.d/more/tls", None),
        mount("made", "made", Some("file")),
    ];
    let init = with(
        shell("init", "echo secret >/made/file"),
        json!({"volumeMounts": [{"name": "made", "mountPath": "/made"}]}),
    );
    let read_only = json!({"volumeMounts": mounts, "securityContext": {"readOnlyRootFilesystem": true}});
    let serving = with(with(app(), shell("app", "trap exit TERM; httpd -f -p 8080 -h / & wait")), read_only);
    let volumes = json!([{"name": "tls", "secret": {"secretName": "tls"}}, {"name": "made"}]);
    tenant.apply(deployment("web", 1, json!({"initContainers": [init], "containers": [serving], "volumes": volumes})));
    let pod = tenant.ready_pods("web", 1).remove(0);
    let all_is_there = |site: &str| {
        let read = |path: &str| pod.answer(&format!("/etc/web/{path}"));
        assert_eq!(["tls/key", "key", "conf.d/key", "conf.d/more/tls/key", "made"].map(read), ["secret"; 5]);
        assert_eq!(["conf.d/site", "flags/beta"].map(read), [site, "on"]);
    };
    all_is_there("first");

    // The second swap deletes the folder that the container started with.
    for site in ["second", "third"] {
        tenant.rolled_out("web", &tenant.repo.push("web/conf.d/site", site));
        all_is_there(site);
    }
    assert_mentions(&tenant.exec(&pod, "touch /etc/web/new").attempt().unwrap_err(), &["Read-only"]);

    tenant.change_set("web", json!({"load": {"strategy": "RestartAppContainers"}}));
    tenant.rolled_out("web", &tenant.repo.push("web/conf.d/site", "fourth"));
    all_is_there("fourth");
    assert_eq!(tenant.pods("web")[0].restarts("app"), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn a_sub_path_folder_is_never_empty_between_two_swaps() {
    let tenant = Tenant::new();
    let push = |greeting: &str| tenant.repo.push("web/part/greeting", greeting);
    push("one");
    let mounts = json!([{"name": "app", "mountPath": "/etc/web", "subPath": "part"}]);
    tenant.offer_web(json!({"containers": mounts, "load": {"strategy": "RestartAppContainers", "drain": "10s"}}));
    tenant.apply(deployment("web", 1, json!({})));
    tenant.ready_pods("web", 1);

    push("two");
    eventually_eq("that the pod is drained", true, || tenant.pods("web")[0].is_drained());
    tenant.target("web", &push("three"));

    eventually("the last revision", || {
        let pod = tenant.pods("web").remove(0);
        assert_ne!(pod.answer(LIVE), "(404 Not Found)");
        Some(pod.answer(AT_START)).filter(|greeting| greeting == "three").ok_or(pod)
    });
}

#[test]
#[ignore = "needs a cluster"]
fn going_back_does_not_wait_for_the_restart_of_a_pod_with_a_sub_path() {
    let tenant = Tenant::new();
    let push = |greeting: &str| tenant.repo.push("web/part/greeting", greeting);
    push("one");
    let mounts = json!([{"name": "app", "mountPath": "/etc/web", "subPath": "part"}]);
    let commit =
        tenant.offer_web(json!({"containers": mounts, "load": {"strategy": "RestartAppContainers", "drain": "1h"}}));
    tenant.apply(deployment("web", 1, json!({})));
    tenant.ready_pods("web", 1);
    let stable = tenant.stable("web", &commit);

    let bad = tenant.target("web", &push("two"));
    eventually_eq("the pod's revision", bad, || tenant.pods("web")[0].reported("web", "active"));
    tenant.cmset(&["rollback", "web"]).succeed();

    eventually_eq("the pod's revision", stable, || tenant.pods("web")[0].reported("web", "active"));
    tenant.assert_serves("web", LIVE, &[("one", 1)]);
}

#[test]
#[ignore = "needs a cluster"]
fn an_init_container_reads_the_file_that_the_app_mounts_over() {
    let tenant = Tenant::new();
    let mounts = ["init", "app"].map(|name| json!({"name": name, "mountPath": "/etc/web"}));
    tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    tenant.apply_set(set("web", json!({"containers": mounts})));
    let render = shell("init", &format!("tr a-z A-Z <{LIVE} >/made/greeting"));
    let init = with(render, json!({"volumeMounts": [{"name": "made", "mountPath": "/made"}]}));
    let app = with(app(), json!({"volumeMounts": [{"name": "made", "mountPath": LIVE, "subPath": "greeting"}]}));

    tenant.apply(deployment(
        "web",
        1,
        json!({"initContainers": [init], "containers": [app], "volumes": [{"name": "made"}]}),
    ));

    tenant.serves("web", LIVE, &[("ONE", 1)]);
}
