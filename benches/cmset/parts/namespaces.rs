//! Fifty namespaces of a thousand pods, on four replicas. All follow one repository.

use crate::delivery::{all_at_once, write_small_files};
use crate::load::Load;
use crate::measure::{QUIET, await_no_writes, await_text, millis, peak_resident, settled_resident};
use crate::origin::{Hook, Origin};
use crate::replicas::Replicas;
use crate::report::{Goal, Report};
use crate::support::*;

const NAMESPACES: usize = 50;
const PODS_IN_EACH: usize = 1000;
const REPLICAS: usize = 4;

fn rollout(tenant: &Tenant, loads: &[Load]) -> f64 {
    await_no_writes();
    let (word, hook) = (random_word(), Hook::of(tenant));
    tenant.repo.greet(&word);
    millis(|| {
        hook.call();
        loads.iter().for_each(|load| await_text(&load.delivery.files, &word));
    })
}

pub fn run(report: &mut Report, tenant: &Tenant) {
    let replicas = Replicas::install(REPLICAS);
    write_small_files(tenant, "web", 3);
    tenant.repo.push_all("Add the files");
    let origin = Origin::serve(tenant);
    let tenants: Vec<Tenant> = (0..NAMESPACES).map(|_| tenant.neighbour()).collect();
    let mut loads = Vec::new();
    let [tenth_times, times] = [NAMESPACES / 10, NAMESPACES].map(|namespaces| {
        for tenant in &tenants[loads.len()..namespaces] {
            origin.declare_in(tenant);
            tenant.apply_set(all_at_once("web", json!({})));
            // The revision is stable before most pods exist, so each of those is annotated only once.
            let mut load = Load::new(tenant, "web", 1);
            load.delivery.begin_long_trials();
            load.grow_to(PODS_IN_EACH);
            loads.push(load);
        }
        [(); 3].map(|()| rollout(tenant, &loads))
    });
    let tenth = ("5,000 pods in 5", &tenth_times[..]);
    report.compare("A rollout to 50,000 pods in 50 namespaces", "ms", &times, tenth, Goal::Within(12.0));
    let annotated = millis(await_no_writes) / 1e3 - QUIET.as_secs_f64();
    report.figure("The annotations of 50,000 pods follow their rollout by", "s", &[annotated], Goal::None);

    let streams = Vec::from_iter(replicas.all().map(|replica| replica.metric("cmset_streams")));
    let pods = (NAMESPACES * PODS_IN_EACH) as f64;
    assert_eq!(streams.iter().sum::<f64>(), pods);
    let shares = Vec::from_iter(streams.iter().map(|own| own * REPLICAS as f64 / pods));
    report.figure("Each of 4 replicas' share of 50,000 pods, over an even one", "×", &shares, Goal::AtMost(1.5));
    let peaks = Vec::from_iter(replicas.all().map(|replica| peak_resident(replica.pid())));
    report.figure("Each of 4 replicas' peak memory with 50,000 pods", "MiB", &peaks, Goal::AtMost(512.0));
    let settled: f64 = replicas.all().map(|replica| settled_resident(replica.pid())).sum();
    report.figure(
        "All replicas' memory at rest, for each of 50,000 pods",
        "KiB",
        &[settled * 1024.0 / pods],
        Goal::None,
    );
}
