//! Five thousand pods in one namespace.

use std::time::Duration;

use crate::load::Load;
use crate::measure::{
    api_writes, api_writes_of, await_text, growth, in_parallel, millis, peak_resident, settled_resident,
};
use crate::replicas::Replicas;
use crate::report::{Goal, Report};
use crate::support::*;

const PODS: usize = 5000;
const SAMPLES: usize = 3;

/// The times of `SAMPLES` rollouts and of their rollbacks, and the bytes that each rollback sent.
fn there_and_back(load: &Load, replicas: &Replicas) -> (Vec<f64>, Vec<f64>, Vec<f64>) {
    let delivery = &load.delivery;
    let stable = text(&delivery.tenant.status("web")["stableRevision"]);
    delivery.await_annotations("lastKnownGood", &stable);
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
        delivery.await_annotations("active", &stable);
        (there, back, sent)
    };
    (0..SAMPLES).map(sample).collect()
}

fn writes(report: &mut Report, load: &Load) {
    let to_the_end_of_a_trial = || {
        load.delivery.time();
        load.delivery.set_trial_period("1s");
        load.delivery.begin_long_trials();
    };
    let writes = growth(|| api_writes_of(|resource| resource == "pods"), to_the_end_of_a_trial);
    report.figure("Writes to each pod, from a push until it is stable", "", &[writes / PODS as f64], Goal::AtMost(2.0));
    let repositories = load.delivery.tenant.objects("ConfigRepository");
    repositories.patch("config", json!({"spec": {"interval": "5s"}}));
    eventually_eq("the repository's generation", 2, || {
        repositories.get("config")["status"]["observedGeneration"].clone()
    });
    let writes = growth(api_writes, || std::thread::sleep(Duration::from_secs(16)));
    report.figure("API writes in 16 idle seconds with 3 polls, Leases aside", "", &[writes], Goal::AtMost(0.0));
}

/// Gives the times until all pods are back.
fn kill_owners(report: &mut Report, tenant: &Tenant, replicas: &mut Replicas) -> Vec<f64> {
    let mut memory = vec![peak_resident(replicas.owner(tenant).pid())];
    let reviews = || api_writes_of(|resource| resource == "tokenreviews");
    let (before, mut times, mut disturbed) = (reviews(), Vec::new(), Vec::new());
    for _ in 0..SAMPLES {
        let other = replicas.namespace_of_another(tenant);
        let (_origin, bystanders) = Load::of_three_files(&other, 100);
        let streams = bystanders.sockets();
        times.push(replicas.fail_over(tenant, PODS + 100));
        disturbed.push(streams.difference(&bystanders.sockets()).count() as f64);
        memory.push(peak_resident(replicas.owner(tenant).pid()));
        drop(bystanders);
        replicas.add_one(tenant, PODS);
    }
    report.figure("TokenReviews after a replica is killed", "", &[reviews() - before], Goal::AtMost(0.0));
    report.figure("Streams of 100 pods of another replica that end then", "", &disturbed, Goal::AtMost(0.0));
    report.figure("A replica's peak memory with 5,000 pods", "MiB", &memory, Goal::AtMost(350.0));
    times
}

pub fn run(report: &mut Report, tenant: &Tenant) {
    let mut replicas = Replicas::install(2);
    let (_origin, mut load) = Load::of_three_files(tenant, 1);
    let owner = replicas.owner(tenant).pid();
    let before = settled_resident(owner);
    let [((tenth_times, ..), tenth_memory), ((rollouts, rollbacks, sent), memory)] = [PODS / 10, PODS].map(|pods| {
        load.grow_to(pods);
        (there_and_back(&load, &replicas), [settled_resident(owner) - before])
    });
    report.compare("A rollout to 5,000 pods", "ms", &rollouts, ("500 pods", &tenth_times), Goal::Within(12.0));
    report.compare(
        "A replica's memory for 5,000 pods",
        "MiB",
        &memory,
        ("500 pods", &tenth_memory),
        Goal::Within(12.0),
    );
    writes(report, &load);
    let failovers = kill_owners(report, tenant, &mut replicas);

    // The API server gets the machine to itself.
    let (names, pods) = (std::mem::take(&mut load.pods), tenant.objects("Pod"));
    drop(load);
    replicas.stop();
    let patches = [(); SAMPLES].map(|()| {
        let patch = json!({"metadata": {"annotations": {"patched": random_word()}}});
        millis(|| in_parallel(&names, |pod| pods.patch(pod, patch.clone())))
    });
    let peer = ("one patch to each pod", &patches[..]);
    report.compare("A rollout to 5,000 pods", "ms", &rollouts, peer, Goal::Better(12.0));
    report.compare("A rollback of 5,000 pods", "ms", &rollbacks, peer, Goal::Better(20.0));
    report.figure("Content that is sent for a rollback", "bytes", &sent, Goal::AtMost(0.0));
    report.compare("5,000 pods are back after a kill", "ms", &failovers, peer, Goal::Better(3.0));
}
