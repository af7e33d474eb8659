//! ReloaderClass: the sidecar's shape, and upgrades in place from a real registry.

use crate::support::class::Class;
use crate::support::registry::Registry;
use crate::support::*;

fn reloader(pod: &Pod) -> &Value {
    &pod.0["spec"]["initContainers"][0]
}

fn in_place(tenant: &Tenant, replicas: usize) -> (Class<'_>, Vec<Pod>) {
    // The set's own budget, one pod, is the tighter.
    let class = Class::apply(tenant, json!({"updateStrategy": {"type": "InPlace", "maxUnavailable": "100%"}}));
    tenant.start_web(replicas, json!({"reloaderClassName": tenant.namespace}));
    let pods = tenant.ready_pods("web", replicas);
    (class, pods)
}

#[test]
#[ignore = "needs a cluster"]
fn a_new_image_and_memory_limit_reach_running_pods_and_restart_no_app() {
    let tenant = Tenant::new();
    let registry = Registry::start();
    let image = registry.push("2", "");
    let (class, before) = in_place(&tenant, 3);

    class.change(json!({"image": image, "resources": {"limits": {"memory": "300Mi"}}}));
    eventually("every reloader to be upgraded", || {
        let pods = tenant.pods("web");
        assert!(pods.iter().filter(|pod| !pod.is_ready()).count() <= 1, "over the set's budget: {pods:?}");
        let granted =
            |pod: &Pod| pod.0["status"]["initContainerStatuses"][0]["resources"]["limits"]["memory"] == "300Mi";
        // The kubelet lowers the limit of a container that has restarted only after tries that fail by chance.
        assert!(pods.iter().all(|pod| granted(pod) || reloader(pod)["image"] != image), "the image went first");
        if pods.iter().all(|pod| reloader(pod)["image"] == image && granted(pod)) { Ok(()) } else { Err(pods) }
    });
    let status = class.reaches("UpToDate");
    assert_eq!(json!([status["image"], status["replicas"], status["updatedReplicas"]]), json!([image, 3, 3]));
    class.pulls_are_gone();
    assert_mentions(&tenant.kubectl(&["events"]).succeed(), &["Pod/cmset-pull-", "Successfully pulled"]);

    tenant.stable("web", &tenant.repo.greet("two"));
    tenant.assert_serves("web", objects::LIVE, &[("two", 3)]);
    let after = tenant.ready_pods("web", 3);
    assert_eq!(identities(&after), identities(&before));
    assert!(after.iter().all(|pod| (pod.restarts("app"), pod.restarts(RELOADER)) == (0, 1)), "{after:?}");
}

#[test]
#[ignore = "needs a cluster"]
fn a_missing_tag_reaches_no_pod_and_a_crashing_image_only_one() {
    let tenant = Tenant::new();
    let registry = Registry::start();
    let script = r#"printf '#!/bin/sh\n[ "$1" = --version ]\n' >usr/local/bin/cmset-reloader"#;
    let crashing = registry.push("crashing", script);
    let (class, before) = in_place(&tenant, 2);
    let original = reloader(&before[0])["image"].clone();

    class.change(json!({"image": registry.image("missing")}));
    assert_mentions(&text(&class.reaches("PullFailed")["halt"]["message"]), &["node1", "missing", "not found"]);
    class.pulls_are_gone();
    tenant.scale("web", 3);
    for pod in tenant.ready_pods("web", 3) {
        assert_eq!((&reloader(&pod)["image"], pod.all_restarts()), (&original, 0), "{pod:?}");
    }

    class.change(json!({"image": crashing}));
    let status = class.reaches("UpgradeFailed");
    assert_mentions(&text(&status["halt"]["message"]), &["pod ", "exited with code 1"]);
    assert_eq!(status["image"], original);
    class.pulls_are_gone();
    let pods = tenant.ready_pods("web", 3);
    assert!(pods.iter().all(|pod| reloader(pod)["image"] == original && pod.restarts("app") == 0));
    assert_eq!(pods.iter().filter(|pod| pod.restarts(RELOADER) > 0).count(), 1);

    class.change(json!({"image": null}));
    class.reaches("UpToDate");
}

#[test]
#[ignore = "needs a cluster"]
fn restarting_the_reloader_runs_its_classs_hook_again() {
    let tenant = Tenant::new();
    let registry = Registry::start();
    let hook = json!({"exec": {"command": ["sh", "-c", "echo $WORD >>/cmset/state/hook"]}});
    let spec = json!({"image": registry.push("shell", ""), "env": [{"name": "WORD", "value": "ran"}], "lifecycle": {"postStart": hook}});
    let class = Class::apply(&tenant, spec);
    tenant
        .start_web(1, json!({"reloaderClassName": tenant.namespace, "load": {"strategy": "RestartReloaderContainer"}}));
    tenant.stable("web", &tenant.repo.greet("two"));

    let pod = &tenant.ready_pods("web", 1)[0];
    let written =
        tenant.kubectl(&["exec", &pod.name(), "--container", RELOADER, "--", "cat", "/cmset/state/hook"]).succeed();
    assert_eq!((written.as_str(), pod.restarts("app")), ("ran\nran", 0));
    class.reaches("UpToDate");
    class.change(json!({"image": registry.image("later")}));
    assert_eq!(class.reaches("OnRecreate")["updatedReplicas"], 0);
    assert_eq!(reloader(&tenant.pods("web")[0])["image"], reloader(pod)["image"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_missing_class_and_two_classes_are_named() {
    let tenant = Tenant::new();
    let pod = objects::object("Pod", "web", objects::template("web", json!({})));
    tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    tenant.apply(objects::set("web", json!({"reloaderClassName": "absent"})));
    eventually("the set to name its class", || {
        let message = text(&tenant.condition("web", "Ready")["message"]);
        if message.contains(r#"ReloaderClass "absent" does not exist"#) { Ok(()) } else { Err(message) }
    });
    assert_mentions(&tenant.try_apply(pod.clone()).unwrap_err(), &["absent", "does not exist"]);

    let second =
        json!({"selector": {"matchLabels": {"app": "web"}}, "containers": [{"name": "app", "mountPath": "/etc/more"}]});
    tenant.apply(objects::set("more", second));
    eventually("a refusal that names both classes", || match tenant.try_apply(pod.clone()) {
        Err(refusal) if refusal.contains("one reloader") && refusal.contains("absent") => Ok(()),
        other => Err(other),
    });
}
