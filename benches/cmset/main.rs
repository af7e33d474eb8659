//! The benchmarks. `make bench` runs each part in a throwaway cluster; docs/performance.md gives their method.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a benchmark that goes wrong should stop")]

mod delivery;
mod load;
mod measure;
mod origin;
mod parts;
mod peers;
mod plot;
mod replicas;
mod report;
#[allow(dead_code, unused_imports, reason = "the cluster tests use the rest")]
#[path = "../../tests/cluster/support/mod.rs"]
mod support;

use parts::PARTS;
use report::Report;

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("list") => PARTS.iter().for_each(|(name, node, _)| println!("{name} {node:?}")),
        Some("report") => report::publish(&PARTS.map(|(name, ..)| name)),
        Some(load::GENERATOR) => load::generate(),
        name => {
            let part = PARTS.into_iter().find(|(own, ..)| Some(*own) == name);
            let (name, _, run) = part.expect("run the benchmarks with: make bench");
            run(&mut Report::new(name), &support::Tenant::alone());
        }
    }
}
