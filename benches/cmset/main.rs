//! The benchmarks. `make bench` runs each part in a throwaway cluster; docs/performance.md gives their method.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a benchmark that goes wrong should stop")]

mod delivery;
mod fleet;
mod https;
mod load;
mod measure;
mod monorepo;
mod peers;
mod plot;
mod real_pods;
mod replicas;
mod report;
#[allow(dead_code, unused_imports, reason = "the cluster tests use the rest")]
#[path = "../../tests/cluster/support/mod.rs"]
mod support;

use report::Report;

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some(part @ "real-pods") => real_pods::run(&mut Report::new(part)),
        Some(part @ "https") => https::run(&mut Report::new(part)),
        Some(part @ "scale") => scale(&mut Report::new(part)),
        Some(load::GENERATOR) => load::generate(),
        Some("report") => report::publish(&["https", "real-pods", "scale"]),
        _ => panic!("run the benchmarks with: make bench"),
    }
}

/// With no node, so that the two cores go to the API server, the controller and the reloaders.
fn scale(report: &mut Report) {
    let mut replicas = replicas::Replicas::install();
    let tenant = support::Tenant::alone();
    fleet::one_pod(report, &tenant.neighbour(), &replicas);
    let many_sets = tenant.neighbour();
    monorepo::run(report, &many_sets, &replicas);
    fleet::many_pods(report, &tenant, &mut replicas);
}
