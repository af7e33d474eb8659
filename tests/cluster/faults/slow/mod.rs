//! Faults that take minutes. `make chaos` runs these, and `make test` does not.

mod chaos;
mod replicas;
mod team;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::causes::{Frozen, api_outage, successor_of};
use super::workload::Workload;
use crate::support::installation::Installation;
use crate::support::objects::LIVE;
use crate::support::*;

#[test]
#[ignore = "needs a cluster, and is slow"]
fn owner_frozen_past_its_lease_assigns_nothing_when_it_resumes() {
    let tenant = Tenant::alone();
    let workload = Workload::rereading(&tenant, 4);
    tenant.change_set("web", json!({"rollout": {"steps": [{"pods": 1, "pause": "8s"}]}}));
    workload.push("two");
    tenant.serves("web", LIVE, &[("one", 3), ("two", 1)]);

    // It wakes with the pause run out and pods still connected, and has yet to hear that the rollout is paused.
    let owner = controller::owner(&tenant.namespace);
    let frozen = Frozen::start(&owner);
    tenant.change_set("web", json!({"rollout": {"paused": true}}));
    let old = owner.name();
    successor_of(&owner, &tenant.namespace);
    drop(frozen);

    eventually_eq("that it has stepped down", true, || {
        controller::kubectl(&["logs", &old, "--since=20s"]).succeed().contains("no longer leading")
    });
    throughout(5, || tenant.assert_serves("web", LIVE, &[("one", 3), ("two", 1)]));
    audit::assert_one_writer_at_a_time(&audit::calls(), &tenant.namespace, &[]);
    tenant.change_set("web", json!({"rollout": {"paused": false}}));
    workload.finish();
}

#[test]
#[ignore = "needs a cluster, and is slow"]
fn after_the_api_server_restarts_pods_reconnect_with_no_stampede() {
    const PODS: usize = 10;
    let tenant = Tenant::alone();
    let workload = Workload::restarting(&tenant, PODS, json!({}));
    let traffic = workload.traffic();

    // Longer than the Lease, so that every stream ends.
    api_outage(16);
    workload.push("two");

    eventually("the status to show the wait", || {
        let status = tenant.cmset(&["status", "web"]).succeed();
        if status.contains("drained for its restart") { Ok(()) } else { Err(status) }
    });
    workload.finish();
    traffic.assert_unbroken(&["one", "two"]);
    assert!(tenant.objects("Event").list("").iter().any(|event| event["reason"] == "RestartDelayed"));
    let metrics = controller::kubectl(&["get", "--raw=/metrics"]).succeed();
    let counters =
        metrics.lines().filter(|it| it.starts_with("apiserver_request_total") && it.contains("tokenreviews"));
    let reviews: usize = counters.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum();
    assert!(reviews <= PODS, "{PODS} pods caused {reviews} token reviews");
    for pod in tenant.pods("web") {
        let log = tenant.kubectl(&["logs", &pod.name(), "--container", RELOADER]).succeed();
        assert!(log.matches("WARN").count() <= 15, "{pod:?} did not back off: {log}");
        assert_eq!((pod.restarts(RELOADER), pod.restarts("app")), (0, 1));
    }
}

fn signing_root() -> String {
    let secret = api::objects(controller::NAMESPACE, "Secret").get("cmset-ca");
    String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"]["ca.crt"])).unwrap()).unwrap()
}

#[test]
#[ignore = "needs a cluster, and is slow"]
fn while_certificates_rotate_pods_are_admitted_carry_on_and_then_reconnect() {
    let tenant = Tenant::alone();
    let installation = Installation::restore_on_drop();
    installation.upgrade(&["--set", "extraArgs={--ca-overlap=5s}"]).unwrap();
    controller::leader();
    let workload = Workload::rereading(&tenant, 2);
    let (old, admissions) = (signing_root(), tenant.start_admissions("web"));
    let trusted = || text(&tenant.objects("ConfigMap").get("cmset-trust")["data"]["ca.crt"]);

    controller::kubectl(&["annotate", "secret/cmset-ca", "cmset.dev/rotate=now"]).succeed();

    eventually_eq("the number of trusted roots", 2, || trusted().matches("BEGIN CERTIFICATE").count());
    eventually_eq("that the old root is trusted", false, || trusted().contains(&old));
    assert_eq!(trusted(), signing_root());
    admissions.successes("pod creations");
    workload.push("two");
    workload.converge();

    // New streams, which only the new root can vouch for.
    api::objects(controller::NAMESPACE, "Pod").delete(&controller::owner(&tenant.namespace).name());
    controller::leader();
    workload.push("three");
    workload.finish();
    assert_eq!(total_restarts(&tenant.pods("web")), 0);
}

#[test]
#[ignore = "needs a cluster, and is slow"]
fn pods_reconnect_after_a_reinstall_with_a_new_ca() {
    let tenant = Tenant::alone();
    let installation = Installation::restore_on_drop();
    let workload = Workload::rereading(&tenant, 2);
    let (old, traffic) = (signing_root(), workload.traffic());

    installation.uninstall();
    api::objects(controller::NAMESPACE, "Secret").delete("cmset-ca");
    workload.push("two");
    installation.upgrade(&[]).unwrap();

    workload.finish();
    assert_ne!(signing_root(), old);
    traffic.assert_unbroken(&["one", "two"]);
    assert_eq!(total_restarts(&tenant.pods("web")), 0);
}
