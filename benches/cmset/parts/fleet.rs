//! Five thousand pods in one namespace.

use std::time::Duration;

use crate::load::Load;
use crate::measure::{
    api_writes, api_writes_of, await_text, growth, in_parallel, millis, peak_resident, settled_resident,
};
use crate::replicas::Replicas;
use crate::report::{Goal, Report};
use crate::support::objects::{backed_up, with};
use crate::support::*;

const PODS: usize = 5000;
const SAMPLES: usize = 3;
const PATCHES: &str = "one patch to each pod";

/// The API server's own time: one patch to each of so many pods. They are copies of the load's, in a namespace that
/// has no set, so cmset can stay up and the sides take turns.
struct Patches {
    tenant: Tenant,
    pods: Vec<String>,
}

impl Patches {
    fn to_copies_of(load: &Load) -> Self {
        let (original, tenant) = (load.delivery.tenant.objects("Pod"), load.delivery.tenant.neighbour());
        let (pod, copies) = (original.get(&load.pods[0]), tenant.objects("Pod"));
        in_parallel(&load.pods, |name| {
            // With that label, a pod that no set selects is refused.
            let metadata = json!({"name": name, "labels": {"cmset.dev/inject": null}});
            tenant.apply(with(backed_up(&pod), json!({"metadata": metadata})));
            copies.patch(&format!("{name}/status"), json!({"status": pod["status"]}));
        });
        Self { tenant, pods: load.pods.clone() }
    }

    fn time(&self) -> f64 {
        let (pods, patch) =
            (self.tenant.objects("Pod"), json!({"metadata": {"annotations": {"patched": random_word()}}}));
        millis(|| in_parallel(&self.pods, |pod| pods.patch(pod, patch.clone())))
    }
}

/// The times of a rollout and of its rollback, and the bytes that the rollback sent.
fn there_and_back(load: &Load, replicas: &Replicas) -> (f64, f64, f64) {
    let delivery = &load.delivery;
    let stable = text(&delivery.tenant.status("web")["stableRevision"]);
    delivery.await_annotations("lastKnownGood", &stable);
    let greeting = std::fs::read_to_string(&delivery.files[0]).unwrap();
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

fn kill_owners(report: &mut Report, tenant: &Tenant, replicas: &mut Replicas, patches: &Patches) {
    let mut memory = vec![peak_resident(replicas.owner(tenant).pid())];
    let reviews = || api_writes_of(|resource| resource == "tokenreviews");
    let (before, [mut times, mut patched, mut disturbed]) = (reviews(), <[Vec<f64>; 3]>::default());
    for _ in 0..SAMPLES {
        let other = replicas.namespace_of_another(tenant);
        let (_origin, bystanders) = Load::of_three_files(&other, 100);
        let streams = bystanders.sockets();
        times.push(replicas.fail_over(tenant, PODS + 100));
        disturbed.push(streams.difference(&bystanders.sockets()).count() as f64);
        memory.push(peak_resident(replicas.owner(tenant).pid()));
        drop(bystanders);
        replicas.add_one(tenant, PODS);
        patched.push(patches.time());
    }
    report.compare(
        "5,000 pods are back after their replica is killed",
        "ms",
        &times,
        (PATCHES, &patched),
        Goal::Better(3.0),
    );
    report.figure("TokenReviews after a replica is killed", "", &[reviews() - before], Goal::AtMost(0.0));
    report.figure("Streams that end when another replica is killed, of 100", "", &disturbed, Goal::AtMost(0.0));
    report.figure("A replica's peak memory with 5,000 pods", "MiB", &memory, Goal::AtMost(350.0));
}

pub fn run(report: &mut Report, tenant: &Tenant) {
    let mut replicas = Replicas::install(2);
    let (_origin, mut load) = Load::of_three_files(tenant, 1);
    let owner = replicas.owner(tenant).pid();
    let before = settled_resident(owner);
    load.grow_to(PODS / 10);
    let tenth_times = [(); SAMPLES].map(|()| there_and_back(&load, &replicas).0);
    let tenth_memory = [settled_resident(owner) - before];

    load.grow_to(PODS);
    let patches = Patches::to_copies_of(&load);
    let (own, patched): (Vec<_>, Vec<f64>) =
        (0..SAMPLES).map(|_| (there_and_back(&load, &replicas), patches.time())).unzip();
    let (rollouts, rollbacks, sent): (Vec<f64>, Vec<f64>, Vec<f64>) = own.into_iter().collect();
    report.compare("A rollout to 5,000 pods", "ms", &rollouts, (PATCHES, &patched), Goal::Better(12.0));
    report.compare("A rollout to 5,000 pods", "ms", &rollouts, ("500 pods", &tenth_times), Goal::Within(12.0));
    report.compare("A rollback of 5,000 pods", "ms", &rollbacks, (PATCHES, &patched), Goal::Better(20.0));
    report.figure("Content that is sent for a rollback", "bytes", &sent, Goal::AtMost(0.0));
    let (memory, tenth) = ([settled_resident(owner) - before], ("500 pods", &tenth_memory[..]));
    report.compare("A replica's memory for 5,000 pods", "MiB", &memory, tenth, Goal::Within(12.0));
    writes(report, &load);
    kill_owners(report, tenant, &mut replicas, &patches);
}
