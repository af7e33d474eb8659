//! Three replicas share a dozen namespaces.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::support::installation::Installation;
use crate::support::node::{Process, Signal};
use crate::support::objects::{LIVE, deployment, service, set};
use crate::support::*;

const NAMESPACES: usize = 12;

/// Runs the app `web` on the greeting `one` in each of a dozen namespaces.
pub fn start_tenants(first: &Tenant, pods: usize, set_changes: impl Fn(usize) -> Value) -> Vec<Tenant> {
    let tenants: Vec<Tenant> = (0..NAMESPACES).map(|_| first.neighbour()).collect();
    let start = |(index, tenant): (usize, &Tenant)| {
        let commit = tenant.repo.greet("one");
        tenant.apply_repository(json!({}));
        tenant.apply_set(set("web", set_changes(index)));
        tenant.apply(service("web"));
        tenant.apply(deployment("web", pods, json!({})));
        commit
    };
    for (tenant, commit) in tenants.iter().zip(Vec::from_iter(tenants.iter().enumerate().map(start))) {
        tenant.ready_pods("web", pods);
        tenant.stable("web", &commit);
    }
    tenants
}

pub fn owners(tenants: &[Tenant]) -> Vec<String> {
    tenants.iter().map(|tenant| eventually("an owner", || controller::owner_name(&tenant.namespace))).collect()
}

/// The replica that owns the most.
pub fn busiest(tenants: &[Tenant]) -> Pod {
    let owners = owners(tenants);
    controller::replicas().into_iter().max_by_key(|pod| owners.iter().filter(|it| **it == pod.name()).count()).unwrap()
}

/// How often the namespace's pod has connected.
pub fn streams(tenant: &Tenant) -> usize {
    tenant.kubectl(&["logs", "deployment/web", "--container", RELOADER]).succeed().matches("connected").count()
}

fn assert_owner_is_shown(tenant: &Tenant) {
    let owner = controller::owner(&tenant.namespace);
    assert_mentions(&tenant.cmset(&["status", "web"]).succeed(), &[&format!("Replica {} owns", owner.name())]);
    assert_mentions(&tenant.cmset(&["doctor"]).succeed(), &[&format!("replica {} owns", owner.name())]);
    let series = format!("cmset_namespace_owner{{object_namespace=\"{}\"}}", tenant.namespace);
    assert_eq!(controller::metric(&series), 1.0);
    assert_mentions(&http::get(&format!("http://{}:8081/metrics", owner.ip())).unwrap(), &[&series]);
}

#[test]
#[ignore = "needs a cluster"]
fn killing_one_drops_only_its_own_streams_and_a_push_at_that_moment_arrives_within_ten_seconds() {
    let first = Tenant::alone();
    let installation = Installation::restore_on_drop();
    // New containers, which the kubelet restarts with no back-off.
    installation.upgrade(&["--set", "podAnnotations.test=shared"]).unwrap();
    controller::scale(3);
    let tenants = start_tenants(&first, 1, |_| json!({}));
    let (before, victim) = (owners(&tenants), busiest(&tenants));
    assert!(BTreeSet::from_iter(&before).len() > 1, "one replica owns all: {before:?}");
    assert_owner_is_shown(&tenants[0]);
    assert_eq!(controller::metric("cmset_leader"), 1.0);
    let pods: Vec<Pod> = tenants.iter().map(|tenant| tenant.pods("web").remove(0)).collect();
    let connected: Vec<usize> = tenants.iter().map(streams).collect();
    let traffic = [0, NAMESPACES - 1].map(|index| http::Traffic::start(tenants[index].service_url("web", LIVE)));
    tenants.iter().for_each(|tenant| drop(tenant.repo.commit("web/greeting", "two")));

    Process::of(&victim, "controller").signal(Signal::KILL);
    let killed = Instant::now();
    tenants.iter().for_each(|tenant| drop(tenant.repo.push_head()));

    pods.iter().for_each(|pod| eventually_eq("the greeting", "two", || pod.answer(LIVE)));
    let took = killed.elapsed();
    println!("the push was on every pod {took:?} after the kill");
    assert!(took < Duration::from_secs(10), "the push took {took:?}");
    // The restarted replica gets its namespaces back.
    eventually_eq("the owners", before.clone(), || owners(&tenants));
    for (tenant, commit) in Vec::from_iter(tenants.iter().map(|tenant| (tenant, tenant.repo.greet("three")))) {
        tenant.stable("web", &commit);
    }
    for ((tenant, owner), connected) in tenants.iter().zip(&before).zip(connected) {
        assert_eq!(streams(tenant) > connected, *owner == victim.name(), "whether {owner}'s stream was dropped");
    }
    traffic.into_iter().for_each(|traffic| traffic.assert_unbroken(&["one", "two"]));
    let calls = audit::calls();
    tenants.iter().for_each(|tenant| drop(audit::assert_one_writer_at_a_time(&calls, &tenant.namespace, &[])));
    let checks = |method: &str| controller::metric(&format!("cmset_token_checks_total{{method=\"{method}\"}}"));
    assert!(checks("keys") > 0.0 && checks("review") < NAMESPACES as f64 / 2.0, "{} reviews", checks("review"));
}
