//! Fifty namespaces of a thousand pods, on four replicas. All follow one repository.

use std::time::Instant;

use crate::delivery::{all_at_once, write_small_files};
use crate::load::Load;
use crate::measure::{await_no_writes, await_text, cpu_time, millis, peak_resident, settled_resident};
use crate::origin::{Hook, Origin};
use crate::replicas::Replicas;
use crate::report::{Goal, Report};
use crate::support::*;

const PODS_IN_EACH: usize = 1000;
const REPLICAS: usize = 4;
/// As many pods as the part `fleet` has.
const FEW_NAMESPACES: usize = 5;

struct Rollout {
    millis: f64,
    /// Processor time meanwhile, in ms.
    replicas_cpu: f64,
    reloaders_cpu: f64,
    /// From its end until the last annotation, in seconds.
    annotating: f64,
}

fn roll_out(tenant: &Tenant, replicas: &Replicas, loads: &[Load]) -> Rollout {
    let (word, hook) = (random_word(), Hook::of(tenant));
    tenant.repo.greet(&word);
    let cpu = || -> [f64; 2] {
        [replicas.all().map(|it| cpu_time(it.pid())).sum(), loads.iter().map(|it| cpu_time(it.pid())).sum()]
    };
    let before = cpu();
    let time = millis(|| {
        hook.call();
        loads.iter().for_each(|load| await_text(&load.delivery.files, &word));
    });
    let (after, ended) = (cpu(), Instant::now());
    eprintln!("a rollout to {} namespaces took {time:.0} ms", loads.len());
    let annotating = (await_no_writes() - ended).as_secs_f64();
    Rollout { millis: time, replicas_cpu: after[0] - before[0], reloaders_cpu: after[1] - before[1], annotating }
}

pub fn run(report: &mut Report, tenant: &Tenant) {
    let count: usize = std::env::var("CMSET_BENCH_NAMESPACES").map_or(50, |count| count.parse().unwrap());
    let replicas = Replicas::install(REPLICAS);
    write_small_files(tenant, "web", 3);
    tenant.repo.push_all("Add the files");
    let origin = Origin::serve(tenant);
    let tenants: Vec<Tenant> = (0..count).map(|_| tenant.neighbour()).collect();
    let mut loads = Vec::new();
    let [few, all] = [FEW_NAMESPACES, count].map(|namespaces| {
        for tenant in &tenants[loads.len()..namespaces] {
            origin.declare_in(tenant);
            tenant.apply_set(all_at_once("web", json!({})));
            // The revision is stable before most pods exist, so each of those is annotated only once.
            let mut load = Load::new(tenant, "web", 1);
            load.lower_priority();
            load.delivery.begin_long_trials();
            load.grow_to(PODS_IN_EACH);
            loads.push(load);
            eprintln!("{} of {count} namespaces have their pods", loads.len());
        }
        await_no_writes();
        [(); 3].map(|()| roll_out(tenant, &replicas, &loads))
    });

    let (pods, named) = ((count * PODS_IN_EACH) as f64, format!("{count},000 pods"));
    let [few_times, times] = [&few, &all].map(|rollouts| rollouts.each_ref().map(|it| it.millis));
    let (work, goal) = (format!("A rollout to {named} in {count} namespaces"), 1.2 * (count / FEW_NAMESPACES) as f64);
    report.compare(&work, "ms", &times, ("5,000 pods in 5", &few_times), Goal::Within(goal));
    let [own, reloaders] = [|it: &Rollout| it.replicas_cpu, |it: &Rollout| it.reloaders_cpu]
        .map(|cpu: fn(&Rollout) -> f64| all.each_ref().map(|it| cpu(it) / pods));
    let work = format!("The replicas' processor time for each pod of a rollout to {named}");
    report.compare(&work, "ms", &own, ("the pod's reloader", &reloaders), Goal::None);
    let work = format!("The annotations of {named} follow their rollout by");
    report.figure(&work, "s", &all.each_ref().map(|it| it.annotating), Goal::None);

    let streams = Vec::from_iter(replicas.all().map(|replica| replica.metric("cmset_streams")));
    assert_eq!(streams.iter().sum::<f64>(), pods);
    let shares = Vec::from_iter(streams.iter().map(|own| own * REPLICAS as f64 / pods));
    report.figure(&format!("Each of 4 replicas' share of {named}, over an even one"), "×", &shares, Goal::AtMost(1.5));
    let peaks = Vec::from_iter(replicas.all().map(|replica| peak_resident(replica.pid())));
    report.figure(&format!("Each of 4 replicas' peak memory with {named}"), "MiB", &peaks, Goal::AtMost(512.0));
    let settled: f64 = replicas.all().map(|replica| settled_resident(replica.pid())).sum();
    let work = format!("All replicas' memory at rest, for each of {named}");
    report.figure(&work, "KiB", &[settled * 1024.0 / pods], Goal::None);
}
