//! A set's budget, for changes that are not the planner's.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::budget::Budget;
use super::clock::Clock;
use super::health::Health;
use super::ledger::Ledger;
use super::model::{Input, PodState, Sources};
use super::seating::Seating;
use crate::api::ConfigMapSet;

/// Whether the pod `name` may be unready for a moment now. One that is in the middle of a change is left to finish it.
pub fn can_spare(set: &ConfigMapSet, pods: &[PodState], name: &str, now: Timestamp) -> bool {
    let (sources, stored, changes) = (Sources::default(), BTreeSet::new(), BTreeMap::new());
    let input = Input {
        set,
        sources: &sources,
        stored: &stored,
        pods,
        not_injected: &[],
        windows: &[],
        injection_pending: None,
        neighbours: &BTreeMap::new(),
        suspended: false,
        now,
    };
    let ledger = Ledger::open(set, &set.status.clone().unwrap_or_default(), now);
    let clock = Clock::new(now);
    let health = Health { spec: &set.spec, clock: &clock };
    let seating = Seating::new(&input, &ledger, &changes);
    let seat = seating.seats.iter().find(|seat| seat.name() == name && seat.is_loaded());
    seat.is_some_and(|seat| Budget::new(&seating, health).spend(health.standing(seat), false))
}
