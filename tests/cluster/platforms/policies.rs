//! What platforms, meshes and policy engines do to pods.

use std::process::Command;

use crate::support::class::Class;
use crate::support::objects::{AT_START, BUSYBOX, LIVE, app, deployment, object, template, with};
use crate::support::platform::{Policy, Webhook};
use crate::support::registry::Registry;
use crate::support::*;

const ASSIGNED_UID: i64 = 1_000_650_000;

/// Gives each container that has no UID the namespace's, and refuses any other UID and any seccomp profile.
pub fn assign_uids(namespace: &str) -> (Webhook, Policy) {
    let webhook = Webhook::start(namespace, |container| {
        if container["securityContext"]["runAsUser"].is_null() {
            container["securityContext"]["runAsUser"] = ASSIGNED_UID.into();
        }
    });
    let rule = format!(
        "variables.containers.all(c, c.securityContext.runAsUser == {ASSIGNED_UID} && !has(c.securityContext.seccompProfile)) \
         && !object.spec.?securityContext.?seccompProfile.hasValue() && !object.spec.?securityContext.?runAsUser.hasValue()"
    );
    (webhook, Policy::enforce(namespace, &rule))
}

#[test]
#[ignore = "needs a cluster"]
fn reloaders_validators_and_pulls_run_under_an_assigned_uid_and_a_limit_range() {
    let tenant = Tenant::new();
    let _platform = assign_uids(&tenant.namespace);
    let amounts = |cpu: &str, memory: &str| json!({"cpu": cpu, "memory": memory});
    let range = json!({"type": "Container", "min": amounts("20m", "40Mi"), "default": amounts("200m", "64Mi")});
    tenant.apply(object("LimitRange", "range", json!({"spec": {"limits": [range]}})));
    let class = Class::apply(&tenant, json!({"updateStrategy": {"type": "InPlace"}}));
    let validate = json!([{"container": "app", "command": ["grep", "-qv", "bad", LIVE]}]);
    tenant.offer_web(json!({"reloaderClassName": tenant.namespace, "validate": validate}));
    tenant.apply(deployment("web", 1, json!({})));
    tenant.serves("web", LIVE, &[("one", 1)]);

    tenant.repo.greet("bad");
    assert_mentions(&tenant.source_fails("web", "ValidationFailed"), &["exited with code 1"]);
    let registry = Registry::start();
    class.change(json!({"image": registry.push("2", "")}));
    assert_eq!(class.reaches("UpToDate")["updatedReplicas"], 1);
    tenant.rolled_out("web", &tenant.repo.greet("two"));
    tenant.assert_serves("web", LIVE, &[("two", 1)]);
}

fn digest_of(image: &str) -> String {
    let mut ctr = Command::new("ctr");
    ctr.arg("--address").arg(cluster_dir().join("containerd.sock"));
    let listed = ctr.args(["-n", "k8s.io", "images", "ls", &format!("name=={image}")]).succeed();
    listed.split_whitespace().find(|word| word.starts_with("sha256:")).unwrap().to_owned()
}

#[test]
#[ignore = "needs a cluster"]
fn images_that_a_policy_rewrites_are_up_to_date_and_restart_in_place() {
    let tenant = Tenant::new();
    let installed = text(&controller::leader().0["spec"]["containers"][0]["image"]);
    let digests = [BUSYBOX, &installed].map(|image| (image.to_owned(), digest_of(image)));
    let _mirror = Webhook::start(&tenant.namespace, move |container| {
        let image = text(&container["image"]).replace("origin.test/", "local.test/");
        let digest = digests.iter().find(|(known, _)| *known == image).map(|(_, digest)| format!("@{digest}"));
        container["image"] = (image + &digest.unwrap_or_default()).into();
    });
    let unmirrored = |image: &str| image.replace("local.test/", "origin.test/");
    let class = Class::apply(&tenant, json!({"image": unmirrored(&installed), "updateStrategy": {"type": "InPlace"}}));
    class.reaches("UpToDate");
    tenant.offer_web(json!({"reloaderClassName": tenant.namespace, "load": {"strategy": "RestartAppContainers"}}));
    tenant.apply(deployment("web", 1, json!({"containers": [with(app(), json!({"image": unmirrored(BUSYBOX)}))]})));
    let before = tenant.ready_pods("web", 1);
    assert_mentions(&text(&before[0].0["spec"]["initContainers"][0]["image"]), &["local.test/", "@sha256:"]);

    for greeting in ["two", "three"] {
        tenant.rolled_out("web", &tenant.repo.greet(greeting));
        tenant.assert_serves("web", AT_START, &[(greeting, 1)]);
    }
    let after = tenant.pods("web");
    assert_eq!(identities(&after), identities(&before));
    assert_eq!((after[0].restarts("app"), after[0].restarts("cmset-reloader")), (2, 0));
    assert_mentions(&text(&after[0].0["spec"]["containers"][0]["image"]), &["busybox:1-cmset.2@"]);
    assert_eq!(class.reaches("UpToDate")["updatedReplicas"], 1);
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_is_replaced_if_a_policy_undoes_its_restart() {
    let tenant = Tenant::new();
    let pinned = format!("local.test/busybox@{}", digest_of(BUSYBOX));
    let _policy = Webhook::start(&tenant.namespace, move |container| {
        if container["name"] == "app" {
            container["image"] = pinned.as_str().into();
        }
    });
    tenant.start_web(1, json!({"load": {"strategy": "RestartAppContainers"}}));

    tenant.repo.greet("two");
    tenant.serves("web", AT_START, &[("two", 1)]);
    tenant.events_mention(&[], "a policy turned the new image string back");
}

#[test]
#[ignore = "needs a cluster"]
fn ports_that_a_namespace_or_a_meshs_installation_skips_stay_skipped() {
    const KEYS: [&str; 2] = ["traffic.sidecar.istio.io/excludeOutboundPorts", "config.linkerd.io/skip-outbound-ports"];
    let tenant = Tenant::new();
    tenant.offer_web(json!({}));
    let skipped = |expected: [&str; 2]| {
        eventually_eq("the pod's skipped ports", expected, || {
            let pod = tenant.admit(json!({})).unwrap();
            KEYS.map(|key| text(&pod["metadata"]["annotations"][key]))
        });
    };
    let settings = [
        ("istio-system", "istio-sidecar-injector", r#"{"global": {"proxy": {"excludeOutboundPorts": "5432"}}}"#),
        ("linkerd", "linkerd-config", "proxyInit:\n  ignoreOutboundPorts: 4567,4568\n"),
    ];
    for (namespace, name, values) in settings {
        tenant.apply(object("Namespace", namespace, json!({})));
        api::objects(namespace, "ConfigMap")
            .try_apply(object("ConfigMap", name, json!({"data": {"values": values}})))
            .unwrap();
    }
    skipped(["5432,9444", "4567,4568,9444"]);

    tenant.objects("Namespace").patch(&tenant.namespace, json!({"metadata": {"annotations": {KEYS[1]: "3306"}}}));
    skipped(["5432,9444", "3306,9444"]);
    settings.iter().for_each(|(namespace, name, _)| api::objects(namespace, "ConfigMap").delete(name));
    skipped(["9444", "3306,9444"]);
}

#[test]
#[ignore = "needs a cluster"]
fn windows_pods_are_left_alone_and_counted() {
    let tenant = Tenant::new();
    tenant.offer_web(json!({}));
    let nodes = json!({"kubernetes.io/os": "windows"});
    for (name, os) in [("declared", json!({"name": "windows"})), ("placed", Value::Null)] {
        let pod = object("Pod", name, template("web", json!({"os": os, "nodeSelector": nodes})));
        assert!(
            !Pod(tenant.apply(with(pod, json!({"metadata": {"labels": {"cmset.dev/inject": null}}})))).is_injected()
        );
    }

    tenant.status_is("web", "notInjectedReplicas", 2);
    let shown = tenant.cmset(&["status", "web"]).succeed();
    assert_mentions(&shown, &["does not run on Windows: ", "Windows pod; left alone"]);
    assert!(!shown.contains("recreate"), "{shown}");
    let series = format!("cmset_pods_not_injected{{object_namespace=\"{}\",set=\"web\"}}", tenant.namespace);
    eventually_eq(&series, 2.0, || controller::metric(&series));
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_cannot_reach_the_controller_says_so_in_an_event() {
    let tenant = Tenant::new();
    tenant.offer_web(json!({}));
    // Sends the reloader to a closed port of its own pod, as if the network refused it.
    let _network = Webhook::start(&tenant.namespace, |container| {
        if let Some(args) = container.get_mut("args").and_then(Value::as_array_mut) {
            args.retain(|arg| !text(arg).starts_with("--controller") && !text(arg).starts_with("--address-file"));
            args.push("--controller=127.0.0.1:1".into());
        }
    });

    let pod = tenant.apply(object("Pod", "web", template("web", json!({}))));

    assert!(pod["spec"]["initContainers"][0]["startupProbe"].is_null());
    tenant.events_mention(&["--for=pod/web", "--types=Warning"], "cannot reach the controller at 127.0.0.1:1");
    let report = tenant.cmset(&["doctor", "web"]).attempt().unwrap_err();
    assert_mentions(&report, &["PROBLEM  pods", "web waits for its reloader", "9444"]);
}
