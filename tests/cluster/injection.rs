//! Which pods get the reloader, and that they still work as their kind of pod.

use crate::support::objects::{AT_START, LIVE, app, deployment, job, object, set, shell, template, with};
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn pod_in_a_restricted_namespace_is_admitted_and_updated() {
    let tenant = Tenant::new();
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    tenant.objects("Namespace").patch(&tenant.namespace, restricted);
    tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    tenant.apply_set(set("web", json!({})));
    assert_mentions(&tenant.try_apply(object("Pod", "lax", template("web", json!({})))).unwrap_err(), &["restricted"]);

    // Set on the container alone, so that the reloader inherits none of it.
    let strict = json!({"securityContext": {
        "runAsNonRoot": true, "runAsUser": 1234, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    }});
    tenant.apply(object("Pod", "strict", template("web", json!({"containers": [with(app(), strict)]}))));

    tenant.serves("web", AT_START, &[("one", 1)]);
    tenant.repo.greet("two");
    tenant.serves("web", LIVE, &[("two", 1)]);
}

#[test]
#[ignore = "needs a cluster"]
fn pod_selected_by_two_sets_gets_both_through_one_reloader() {
    let tenant = Tenant::new();
    tenant.repo.push("flags/beta", "off");
    tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    tenant.apply_set(set("web", json!({})));
    let mounts = json!([{"name": "app", "mountPath": "/etc/flags"}]);
    tenant.apply_set(set("flags", json!({"selector": {"matchLabels": {"app": "web"}}, "containers": mounts})));
    tenant.apply(deployment("web", 1, json!({})));
    let pod = tenant.ready_pods("web", 1).remove(0);
    assert_eq!(items(&pod.0["spec"]["initContainers"]).len(), 1);
    assert_eq!([pod.answer(LIVE), pod.answer("/etc/flags/beta")], ["one", "off"]);

    tenant.rolled_out("flags", &tenant.repo.push("flags/beta", "on"));
    assert_eq!([pod.answer(LIVE), pod.answer("/etc/flags/beta")], ["one", "on"]);

    tenant.rolled_out("web", &tenant.repo.greet("two"));
    assert_eq!([pod.answer(LIVE), pod.answer("/etc/flags/beta")], ["two", "on"]);
}

#[test]
#[ignore = "needs a cluster"]
fn job_gets_its_files_and_finishes() {
    let tenant = Tenant::new();
    tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    tenant.apply_set(set("web", json!({})));

    tenant.apply(job("once", &format!("cat {LIVE}")));

    assert_eq!(tenant.job_output("once"), "one");
    tenant.status_is("web", "replicas", 0);
}

#[test]
#[ignore = "needs a cluster"]
fn host_network_pod_gets_its_files() {
    let tenant = Tenant::new();
    tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    tenant.apply_set(set("web", json!({})));

    let idle = shell("app", "trap exit TERM; sleep 600 & wait");
    tenant.apply(deployment("web", 2, json!({"hostNetwork": true, "containers": [idle]})));

    let pods = tenant.ready_pods("web", 2);
    tenant.rolled_out("web", &tenant.repo.greet("two"));
    for pod in pods {
        assert_eq!(tenant.exec(&pod, &format!("cat {LIVE}")).succeed(), "two");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn labels_decide_which_pods_are_injected() {
    let tenant = Tenant::new();
    let pod = |name: &str, inject: Option<&str>| {
        let unscheduled = template("web", json!({"nodeSelector": {"no": "where"}}));
        let labelled = with(unscheduled, json!({"metadata": {"labels": {"cmset.dev/inject": inject}}}));
        tenant.try_apply(object("Pod", name, labelled)).map(Pod)
    };
    assert_mentions(&pod("impatient", Some("true")).unwrap_err(), &["ConfigMapSet"]);
    assert!(!pod("early", None).unwrap().is_injected());

    tenant.offer_web(json!({}));

    assert!(pod("selected", None).unwrap().is_injected());
    assert!(pod("impatient", Some("true")).unwrap().is_injected());
    assert!(!pod("opted-out", Some("false")).unwrap().is_injected());
    tenant.status_is("web", "replicas", 2);
    tenant.status_is("web", "notInjectedReplicas", 1);
}

#[test]
#[ignore = "needs a cluster"]
fn selectors_with_several_labels_or_with_expressions_pick_their_pods() {
    let tenant = Tenant::new();
    tenant.repo.write("api/greeting", "one");
    tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    tenant.apply_set(set("web", json!({"selector": {"matchLabels": {"tier": ""}}})));
    let not_batch = json!([{"key": "tier", "operator": "NotIn", "values": ["batch"]}]);
    tenant.apply_set(set("api", json!({"selector": {"matchExpressions": not_batch}})));
    let is_injected = |labels: &Value| {
        let pod = object("Pod", "new", json!({"metadata": {"labels": labels}, "spec": {"containers": [app()]}}));
        Pod(tenant.objects("Pod").dry_run(pod).unwrap()).is_injected()
    };

    for selected in [json!({"app": "web", "tier": ""}), json!({"app": "api"})] {
        eventually_eq(&format!("that {selected} is injected"), true, || is_injected(&selected));
    }
    for other in [json!({"app": "web"}), json!({"app": "api", "tier": "batch"}), json!(null)] {
        assert!(!is_injected(&other), "{other}");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn clash_is_refused_by_name() {
    let tenant = Tenant::new();
    tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    tenant.apply_set(set("web", json!({})));
    let refusal = |spec| tenant.try_apply(object("Pod", "clash", template("web", spec))).unwrap_err();

    let taken = with(app(), json!({"volumeMounts": [{"name": "own", "mountPath": "/etc/web"}]}));
    assert_mentions(&refusal(json!({"containers": [taken], "volumes": [{"name": "own"}]})), &["/etc/web", "own"]);
    assert_mentions(&refusal(json!({"containers": [shell("other", "true")]})), &["container", "app"]);
}

#[test]
#[ignore = "needs a cluster"]
fn pod_without_a_revision_waits_says_why_and_starts_once_there_is_one() {
    let tenant = Tenant::new();
    tenant.repo.push("README.md", "no config yet");
    tenant.apply_repository(json!({}));
    tenant.apply(set("web", json!({})));
    tenant.source_fails("web", "PathNotFound");

    tenant.apply(deployment("web", 1, json!({})));

    eventually("a pod's event to name the cause", || {
        let events = tenant.objects("Event").list("");
        let of_pods = events.iter().filter(|event| event["involvedObject"]["kind"] == "Pod");
        let messages: Vec<_> = of_pods.map(|event| text(&event["message"])).collect();
        if messages.iter().any(|message| message.contains("is not in commit")) { Ok(()) } else { Err(messages) }
    });
    tenant.repo.greet("one");
    tenant.serves("web", AT_START, &[("one", 1)]);
    assert_eq!(tenant.pods("web")[0].all_restarts(), 0);
}
