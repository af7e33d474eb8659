//! The controller is killed, upgraded or gone.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::causes::{kill_container, kill_owner};
use super::workload::Workload;
use crate::support::installation::Installation;
use crate::support::node::Process;
use crate::support::objects::{AT_START, BUSYBOX, object, set, shell};
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn owner_killed_in_mid_drain_and_in_mid_restart_leaves_each_pod_restarted_once() {
    let tenant = Tenant::alone();
    let workload = Workload::restarting(&tenant, 3, json!({}));
    let traffic = workload.traffic();
    let is_retagged = |pod: &Pod| pod.0["spec"]["containers"][0]["image"] != BUSYBOX;

    workload.push("two");
    let first =
        eventually("a pod to be drained", || tenant.pods("web").into_iter().find(Pod::is_drained).ok_or("none"));
    kill_owner(&tenant.namespace);
    eventually_eq("that another pod's restart has begun", true, || {
        tenant.pods("web").iter().any(|pod| pod.uid() != first.uid() && pod.is_drained() && is_retagged(pod))
    });
    kill_owner(&tenant.namespace);

    workload.finish();
    traffic.assert_unbroken(&["one", "two"]);
    assert_eq!(tenant.pods("web").iter().map(|pod| pod.restarts("app")).collect::<Vec<_>>(), [1, 1, 1]);
    controller::leader();
}

/// Samples whether the Lease names a process that is alive.
fn watch_leadership() -> Repeater<(Instant, Option<String>)> {
    let mut processes = HashMap::new();
    Repeater::start(50, move || {
        let holder = controller::lease_holder().ok().filter(|name| {
            if !processes.contains_key(name) {
                let pod = api::objects(controller::NAMESPACE, "Pod").try_get(name).map(Pod);
                processes
                    .extend(pod.ok().and_then(|pod| Process::find(&pod, "controller")).map(|it| (name.clone(), it)));
            }
            // A new pod may lead before its status names its container.
            processes.get(name).is_none_or(|process| process.is_alive())
        });
        (Instant::now(), holder)
    })
}

#[test]
#[ignore = "needs a cluster"]
fn upgrade_during_a_scale_up_fails_no_pod_and_passes_the_lease_within_two_seconds() {
    let tenant = Tenant::alone();
    let installation = Installation::restore_on_drop();
    let workload = Workload::rereading(&tenant, 1);
    tenant.apply_set(set("idle", json!({"source": {"git": {"path": "web"}}})));
    let ready_since = || tenant.condition("idle", "Ready")["lastTransitionTime"].clone();
    let before = ready_since();
    let (admissions, leadership) = (tenant.start_admissions("web"), watch_leadership());
    let (deployments, mut replicas) = (tenant.objects("Deployment"), 1);
    let scaling = Repeater::start(1000, move || {
        replicas = 10.min(replicas + 1);
        deployments.try_patch("web", json!({"spec": {"replicas": replicas}}))
    });

    installation.upgrade(&["--set", "podAnnotations.upgraded=once"]).unwrap();
    controller::leader();

    scaling.successes("scalings");
    admissions.successes("pod creations");
    let mut led = leadership.finish();
    led.retain(|(_, holder)| holder.is_some());
    assert_ne!(led[0].1, led[led.len() - 1].1, "the Lease did not pass");
    let vacancy = led.windows(2).filter(|it| it[0].1 != it[1].1).map(|it| it[1].0 - it[0].0).max().unwrap();
    assert!(vacancy < Duration::from_secs(2), "nobody led for {vacancy:?}");
    println!("the Lease passed within {vacancy:?}");
    assert!(!tenant.objects("Event").list("").iter().any(|event| event["reason"] == "FailedCreate"));
    tenant.rolled_out("idle", &workload.push("two"));
    assert_eq!(ready_since(), before, "the new owner took a settled set for unready");
    workload.finish();
}

#[test]
#[ignore = "needs a cluster"]
fn with_every_replica_down_reloader_and_app_restart_from_the_checkpoint() {
    let tenant = Tenant::alone();
    let _installation = Installation::restore_on_drop();
    let workload = Workload::rereading(&tenant, 1);
    workload.push("two");
    workload.converge();
    controller::stop();

    for container in [RELOADER, "app"] {
        kill_container(&workload, &tenant.ready_pods("web", 1)[0], container);
    }

    tenant.ready_pods("web", 1);
    tenant.assert_serves("web", AT_START, &[("two", 1)]);
    let unselected = object("Pod", "other", json!({"spec": {"containers": [shell("other", "true")]}}));
    tenant.objects("Pod").dry_run(unselected).unwrap();

    workload.push("three");
    controller::start();
    workload.finish();
}
