//! Replicas freeze, are cut off, come and go, while a dozen namespaces are in the middle of their rollouts.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use crate::faults::causes::{Frozen, Partition, api_outage, successor_of};
use crate::faults::replicas::{busiest, owners, start_tenants};
use crate::support::installation::Installation;
use crate::support::objects::{AT_START, LIVE};
use crate::support::*;

/// What a namespace's set has to do while the fault lasts.
#[derive(Clone, Copy, PartialEq)]
enum Scenario {
    /// To hold a manual step.
    Step,
    /// To keep a rejected commit off its pods.
    Rejection,
    /// To drain and restart each pod once.
    Restart,
}

impl Scenario {
    fn of(index: usize) -> Self {
        [Self::Step, Self::Rejection, Self::Restart][index % 3]
    }

    fn set_changes(self) -> Value {
        match self {
            Self::Step => json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}}),
            Self::Rejection => json!({}),
            Self::Restart => json!({"load": {"strategy": "RestartAppContainers", "drain": "3s"}}),
        }
    }
}

fn tenants_in(tenants: &[Tenant], scenario: Scenario) -> impl Iterator<Item = &Tenant> {
    tenants.iter().enumerate().filter(move |(index, _)| Scenario::of(*index) == scenario).map(|(_, tenant)| tenant)
}

/// Takes every namespace from the greeting `old` to `new`, with `fault` in the middle.
fn roll_out_during(tenants: &[Tenant], (old, new): (&str, &str), restarts: u64, fault: impl FnOnce()) {
    let traffic: Vec<_> = tenants_in(tenants, Scenario::Restart)
        .map(|it| http::Traffic::start(it.service_url("web", AT_START)))
        .collect();
    tenants_in(tenants, Scenario::Step).for_each(|tenant| drop(tenant.repo.greet(new)));
    let bad: Vec<_> =
        tenants_in(tenants, Scenario::Rejection).map(|tenant| tenant.repo.greet(&format!("bad {new}"))).collect();
    for (tenant, commit) in tenants_in(tenants, Scenario::Rejection).zip(&bad) {
        tenant.stable("web", commit);
        tenant.cmset(&["rollback", "web"]).succeed();
    }
    tenants_in(tenants, Scenario::Step).for_each(|tenant| tenant.serves("web", LIVE, &[(old, 1), (new, 1)]));
    let restarting: Vec<_> =
        tenants_in(tenants, Scenario::Restart).map(|tenant| (tenant, tenant.repo.greet(new))).collect();
    eventually_eq("that a pod is drained", true, || {
        restarting.iter().any(|(it, _)| it.pods("web").iter().any(Pod::is_drained))
    });

    fault();

    for (tenant, commit) in restarting {
        tenant.stable("web", &commit);
        tenant.serves("web", AT_START, &[(new, 2)]);
        assert!(tenant.ready_pods("web", 2).iter().all(|pod| pod.restarts("app") == restarts), "{}", tenant.namespace);
    }
    for tenant in tenants_in(tenants, Scenario::Rejection) {
        tenant.rolled_back("web");
        tenant.assert_serves("web", LIVE, &[(old, 2)]);
        tenant.repo.greet(new);
    }
    for tenant in tenants_in(tenants, Scenario::Step) {
        tenant.assert_serves("web", LIVE, &[(old, 1), (new, 1)]);
        tenant.cmset(&["promote", "web"]).succeed();
    }
    tenants.iter().for_each(|tenant| drop(tenant.stable("web", &tenant.repo.git(&["rev-parse", "HEAD"]))));
    traffic.into_iter().for_each(|traffic| traffic.assert_unbroken(&[old, new]));
}

/// Keeps a fault on the busiest replica until each of its namespaces has another owner, and waits until they return.
fn until_replaced<Fault>(tenants: &[Tenant], start: impl FnOnce(&Pod) -> Fault) {
    let (before, victim) = (owners(tenants), busiest(tenants));
    let fault = start(&victim);
    tenants.iter().for_each(|tenant| drop(successor_of(&victim, &tenant.namespace)));
    for (before, after) in before.iter().zip(owners(tenants)) {
        assert!(*before == after || *before == victim.name(), "a namespace of {before} moved to {after}");
    }
    drop(fault);
    eventually_eq("the owners", before, || owners(tenants));
}

/// Adds a second set to each namespace, or changes its files, and waits until that is the target.
fn push_everywhere(tenants: &[Tenant], word: &str) {
    let push = |tenant: &Tenant| {
        tenant.apply(objects::set("other", json!({})));
        tenant.repo.push("other/word", word)
    };
    for (tenant, commit) in tenants.iter().zip(Vec::from_iter(tenants.iter().map(push))) {
        tenant.target("other", &commit);
    }
}

/// By its end, TCP would wait a minute or more before it sent the replica's watches what they have missed.
fn long_partition(tenants: &[Tenant]) {
    let (before, victim) = (owners(tenants), busiest(tenants));
    let partition = Partition::silent(&victim);
    push_everywhere(tenants, "in-the-partition");
    throughout(45, || assert!(!owners(tenants).contains(&victim.name())));
    drop(partition);
    eventually_eq("the owners", before, || owners(tenants));
    let began = std::time::Instant::now();
    push_everywhere(tenants, "after-the-partition");
    assert!(began.elapsed().as_secs() < 20, "the replica came back with old caches");
}

fn api_outage_moves_no_namespace(tenants: &[Tenant]) {
    controller::scale(3);
    let replicas = Vec::from_iter(controller::replicas().iter().map(Pod::name));
    let by_hash = |tenant: &Tenant| {
        let hash = |pod: &&String| <[u8; 32]>::from(Sha256::digest(format!("{pod}/{}", tenant.namespace)));
        replicas.iter().max_by_key(hash).unwrap().clone()
    };
    let before = Vec::from_iter(tenants.iter().map(by_hash));
    eventually_eq("the owners, once each replica has its share", before.clone(), || owners(tenants));
    let began = jiff::Timestamp::now();
    api_outage(20);
    push_everywhere(tenants, "after-the-outage");
    let taken = |call: &&audit::Call| {
        call.time > began && call.resource == "leases" && call.name.starts_with("cmset-namespace-")
    };
    let moved = |call: &&audit::Call| {
        tenants
            .iter()
            .zip(&before)
            .any(|(tenant, owner)| call.name.ends_with(&tenant.namespace) && call.replica != *owner)
    };
    assert_eq!(audit::calls().iter().filter(taken).filter(moved).count(), 0, "the outage moved namespaces");
}

#[test]
#[ignore = "needs a cluster, and is slow"]
fn no_namespace_gets_two_writers_and_no_step_rejection_or_restart_is_lost() {
    let first = Tenant::alone();
    let _installation = Installation::restore_on_drop();
    controller::scale(3);
    let tenants = start_tenants(&first, 2, |index| Scenario::of(index).set_changes());

    roll_out_during(&tenants, ("one", "two"), 1, || until_replaced(&tenants, Frozen::start));
    roll_out_during(&tenants, ("two", "three"), 2, || until_replaced(&tenants, Partition::silent));
    long_partition(&tenants);
    roll_out_during(&tenants, ("three", "four"), 3, || controller::scale(1));
    roll_out_during(&tenants, ("four", "five"), 4, || {
        controller::scale(4);
        eventually_eq("that the new replicas have namespaces", true, || {
            BTreeSet::from_iter(owners(&tenants)).len() > 1
        });
    });
    roll_out_during(&tenants, ("five", "six"), 5, || controller::scale(1));
    // Last, since Kubernetes itself may take pods out of their Services after it.
    api_outage_moves_no_namespace(&tenants);

    let calls = audit::calls();
    let turns: Vec<_> =
        tenants.iter().map(|it| audit::assert_one_writer_at_a_time(&calls, &it.namespace, &[]).len()).collect();
    println!("the namespaces' writers took {turns:?} turns");
    assert!(turns.iter().any(|turns| *turns > 2));
}
