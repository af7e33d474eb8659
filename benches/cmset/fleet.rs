//! From one pod to five thousand, with no node.

use std::time::Duration;

use crate::delivery::{all_at_once, apply_repository};
use crate::load::Load;
use crate::measure::{
    api_writes, await_text, forget_peak, growth, in_parallel, millis, peak_resident, resident_with_children,
    settled_resident, until,
};
use crate::monorepo::SETS;
use crate::replicas::Replicas;
use crate::report::{Goal, Report};
use crate::support::*;

const PODS: usize = 5000;
const SAMPLES: usize = 3;

fn start(tenant: &Tenant, pods: usize) -> Load<'_> {
    (1..3).for_each(|index| tenant.repo.write(&format!("web/file-{index}.yaml"), format!("key: {index}\n").repeat(50)));
    tenant.repo.greet("one");
    apply_repository(tenant);
    tenant.apply_set(all_at_once("web", json!({})));
    let load = Load::new(tenant, "web", pods);
    load.delivery.begin_long_trials();
    load
}

pub fn one_pod(report: &mut Report, tenant: &Tenant, replicas: &Replicas) {
    let (load, owner) = (start(tenant, 1), replicas.owner(tenant).pid());
    report.figure("the owner's memory, idle", "MiB", &[resident_with_children(owner)], Goal::AtMost(40.0));

    let before = resident_with_children(owner);
    let [(tenth_times, tenth_memory), (times, memory)] = [1000, 10_000].map(|files| {
        let sample = |_| {
            (3..files).for_each(|at| tenant.repo.write(&format!("web/{}/{at}", at % 32), random_word().repeat(16)));
            forget_peak(owner);
            (load.delivery.time(), peak_resident(owner) - before)
        };
        (0..SAMPLES).map(sample).unzip::<f64, f64, Vec<f64>, Vec<f64>>()
    });
    report.compare("10,000 new files", "ms", &times, ("1,000", &tenth_times), Goal::Within(12.0));
    report.compare(
        "what they add to the owner's peak memory",
        "MiB",
        &memory,
        ("1,000", &tenth_memory),
        Goal::Within(12.0),
    );
    tenant.objects("ConfigMapSet").delete("web");
    tenant.objects("ConfigRepository").delete("config");
}

/// The times of `SAMPLES` rollouts and of their rollbacks, and the bytes that each rollback sent.
fn there_and_back(load: &Load, replicas: &Replicas) -> (Vec<f64>, Vec<f64>, Vec<f64>) {
    let delivery = &load.delivery;
    let stable = text(&delivery.tenant.status("web")["stableRevision"]);
    delivery.await_views("lastKnownGood", &stable);
    let greeting = std::fs::read_to_string(&delivery.files[0]).unwrap();
    let sample = |_| {
        let (there, mut back) = (delivery.time(), 0.0);
        let roll_back = || {
            back = millis(|| {
                delivery.tenant.cmset(&["rollback", "web"]).succeed();
                await_text(&delivery.files, &greeting);
            });
        };
        let sent = growth(|| replicas.owner(delivery.tenant).metric("cmset_sent_bytes_total"), roll_back);
        delivery.await_views("active", &stable);
        (there, back, sent)
    };
    (0..SAMPLES).map(sample).collect()
}

pub fn many_pods(report: &mut Report, tenant: &Tenant, replicas: &mut Replicas) {
    apply_repository(tenant);
    let owner = replicas.owner(tenant).pid();
    let before = settled_resident(owner);
    let mut load = start(tenant, PODS / 10);
    let (tenth_times, ..) = there_and_back(&load, replicas);
    let tenth_memory = settled_resident(owner) - before;
    load.grow_to(PODS);
    let (rollouts, rollbacks, sent) = there_and_back(&load, replicas);
    let memory = settled_resident(owner) - before;
    report.compare(
        "5,000 pods, a rollout, against a tenth",
        "ms",
        &rollouts,
        ("500 pods", &tenth_times),
        Goal::Within(12.0),
    );
    report.compare(
        "what they add to the owner's memory",
        "MiB",
        &[memory],
        ("500 pods", &[tenth_memory]),
        Goal::Within(12.0),
    );

    let to_the_end_of_a_trial = || {
        load.delivery.time();
        load.delivery.set_trial_period("1s");
        load.delivery.begin_long_trials();
    };
    let writes = growth(|| api_writes(|labels| labels.contains(r#"resource="pods""#)), to_the_end_of_a_trial);
    report.figure("writes to each pod, from a push until it is stable", "", &[writes / PODS as f64], Goal::AtMost(2.0));
    let repositories = tenant.objects("ConfigRepository");
    repositories.patch("config", json!({"spec": {"interval": "10s"}}));
    eventually_eq("the repository's generation", 2, || {
        repositories.get("config")["status"]["observedGeneration"].clone()
    });
    let idle = || std::thread::sleep(Duration::from_secs(35));
    let writes = growth(|| api_writes(|labels| !labels.contains(r#"resource="leases""#)), idle);
    report.figure("API writes in 35 idle seconds with 3 polls, Leases aside", "", &[writes], Goal::AtMost(0.0));

    let mut memory = vec![peak_resident(owner)];
    let failovers = [(); SAMPLES].map(|()| {
        let time = replicas.fail_over(tenant, PODS) / 1e3;
        let owner = replicas.owner(tenant);
        until(Duration::from_secs(1), || owner.metric("cmset_builds_total") > SETS as f64);
        memory.push(peak_resident(owner.pid()));
        replicas.replace_the_killed(tenant, PODS);
        time
    });
    report.figure("5,000 pods attached again, the owner killed", "s", &failovers, Goal::AtMost(45.0));
    report.figure("each owner's peak memory with 5,000 pods and 1,000 sets", "MiB", &memory, Goal::AtMost(350.0));

    // The API server gets the machine to itself.
    let (names, pods) = (std::mem::take(&mut load.pods), tenant.objects("Pod"));
    drop(load);
    replicas.stop();
    let patches = [(); SAMPLES].map(|()| {
        let patch = json!({"metadata": {"annotations": {"patched": random_word()}}});
        millis(|| in_parallel(&names, |pod| pods.patch(pod, patch.clone())))
    });
    let peer = ("one patch to each pod", &patches[..]);
    report.compare("5,000 pods, a rollout", "ms", &rollouts, peer, Goal::Better(5.0));
    report.compare("5,000 pods, a rollback", "ms", &rollbacks, peer, Goal::Better(10.0));
    report.figure("content sent for the rollback", "bytes", &sent, Goal::AtMost(0.0));
}
