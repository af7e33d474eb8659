//! The strategies that restart, replace or leave a pod. The examples cover Signal and HTTP.

use std::time::{Duration, Instant};

use crate::support::http::Traffic;
use crate::support::objects::{AT_START, LIVE, deployment, job, object, service, set, template, workload};
use crate::support::*;

/// Three rollouts of the two pods of `app`, under traffic.
fn restart_three_times(tenant: &Tenant, app: &str, push: impl Fn(&str) -> String) {
    let before = tenant.ready_pods(app, 2);
    let traffic = Traffic::start(tenant.service_url(app, AT_START));

    let times = ["two", "three", "four"].map(|greeting| {
        let commit = push(greeting);
        tenant.target(app, &commit);
        let started = Instant::now();
        tenant.rolled_out(app, &commit);
        tenant.assert_serves(app, AT_START, &[(greeting, 2)]);
        started.elapsed()
    });

    traffic.assert_unbroken(&["one", "two", "three", "four"]);
    let after = tenant.pods(app);
    assert_eq!(identities(&after), identities(&before), "{app}");
    for pod in after {
        assert_eq!([pod.restarts("app"), pod.restarts("cmset-reloader")], [3, 0], "{pod:?}");
    }
    // The kubelet's relist and the probe each tick once a second, for each pod. Back-off would add 20 s for each.
    assert!(times[2] <= times[0] + Duration::from_secs(4), "{app}'s rollouts took {times:?}");
    println!("{app}'s rollouts took {times:?}");
}

#[test]
#[ignore = "needs a cluster"]
fn restarts_in_place_fail_no_request_keep_the_pods_and_do_not_slow_down() {
    let alone = Tenant::alone();
    // One node has one pod of a DaemonSet, so two of them stand behind that Service.
    let kinds =
        [("Deployment", &["web"][..], Some(2)), ("StatefulSet", &["web"], Some(2)), ("DaemonSet", &["a", "b"], None)];
    std::thread::scope(|threads| {
        for (kind, names, replicas) in kinds {
            let alone = &alone;
            threads.spawn(move || {
                let (tenant, app) = (alone.neighbour(), kind.to_lowercase());
                let push = |greeting: &str| tenant.repo.push(&format!("{app}/greeting"), greeting);
                push("one");
                tenant.apply_repository(json!({}));
                tenant.apply_set(set(&app, json!({"load": {"strategy": "RestartAppContainers", "drain": "2s"}})));
                tenant.apply(service(&app));
                for name in names {
                    tenant.apply(workload(kind, name, replicas, template(&app, json!({}))));
                }
                restart_three_times(&tenant, &app, push);
            });
        }
    });
}

#[test]
#[ignore = "needs a cluster"]
fn restarting_the_reloader_leaves_the_app_running() {
    let tenant = Tenant::new();
    tenant.start_web(1, json!({"load": {"strategy": "RestartReloaderContainer"}}));
    let before = tenant.pods("web");

    tenant.stable("web", &tenant.repo.greet("two"));

    let after = tenant.pods("web");
    assert_eq!(identities(&after), identities(&before));
    assert_eq!([after[0].restarts("cmset-reloader"), after[0].restarts("app")], [1, 0]);
    assert_eq!([after[0].answer(AT_START), after[0].answer(LIVE)], ["one", "two"]);
}

#[test]
#[ignore = "needs a cluster"]
fn recreating_pods_respects_their_disruption_budget() {
    let tenant = Tenant::new();
    tenant.start_web(2, json!({"load": {"strategy": "RecreatePod"}, "rollout": {"maxUnavailable": "100%"}}));
    let before = identities(&tenant.pods("web"));
    let keep_available = |pods: u32| {
        let spec = json!({"minAvailable": pods, "selector": {"matchLabels": {"app": "web"}}});
        tenant.apply(object("PodDisruptionBudget", "web", json!({"spec": spec})));
    };
    keep_available(2);

    let commit = tenant.repo.greet("two");
    tenant.target("web", &commit);
    throughout(4, || {
        assert_eq!(identities(&tenant.pods("web")), before);
        tenant.assert_serves("web", LIVE, &[("one", 2)]);
    });

    keep_available(1);
    eventually("both pods to be replaced", || {
        let pods = tenant.pods("web");
        assert!(pods.iter().any(Pod::is_ready), "no pod is left: {pods:?}");
        if identities(&pods).iter().any(|pod| before.contains(pod)) { Err(pods) } else { Ok(()) }
    });
    tenant.ready_pods("web", 2);
    tenant.rolled_out("web", &commit);
    tenant.assert_serves("web", AT_START, &[("two", 2)]);
}

#[test]
#[ignore = "needs a cluster"]
fn files_never_change_under_a_job() {
    let tenant = Tenant::new();
    tenant.start_web(1, json!({}));
    tenant.apply(job("long", &format!("cat {LIVE}; until [ -e /tmp/finish ]; do sleep 0.2; done; echo; cat {LIVE}")));
    let worker = tenant.ready_pods("web", 2).into_iter().find(|pod| pod.name().starts_with("long")).unwrap();

    tenant.stable("web", &tenant.repo.greet("two"));

    tenant.exec(&worker, "touch /tmp/finish").succeed();
    assert_eq!(tenant.job_output("long"), "one\none");
}

#[test]
#[ignore = "needs a cluster"]
fn on_create_gives_a_new_revision_to_new_pods_only() {
    let tenant = Tenant::new();
    tenant.start_web(1, json!({"load": {"strategy": "OnCreate"}}));

    tenant.target("web", &tenant.repo.greet("two"));
    tenant.scale("web", 2);

    tenant.ready_pods("web", 2);
    throughout(2, || tenant.assert_serves("web", LIVE, &[("one", 1), ("two", 1)]));
}

#[test]
#[ignore = "needs a cluster"]
fn sub_path_mount_is_renewed_by_the_restart() {
    let tenant = Tenant::new();
    tenant.repo.write("web/unmounted", "hidden");
    tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    let mounts = json!([{"name": "app", "mountPath": LIVE, "subPath": "greeting"}]);
    tenant.apply_set(set("web", json!({"containers": mounts, "load": {"strategy": "RestartAppContainers"}})));
    tenant.apply(deployment("web", 1, json!({})));
    let before = tenant.ready_pods("web", 1);
    assert_eq!(tenant.exec(&before[0], "ls -A /etc/web").succeed(), "greeting");
    tenant.assert_serves("web", AT_START, &[("one", 1)]);

    for greeting in ["two", "three"] {
        tenant.rolled_out("web", &tenant.repo.greet(greeting));
        tenant.assert_serves("web", AT_START, &[(greeting, 1)]);
    }
    assert_eq!(identities(&tenant.pods("web")), identities(&before));
}
