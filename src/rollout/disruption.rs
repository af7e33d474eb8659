//! A set's budget, for changes that are not the planner's.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::budget::Budget;
use super::clock::Clock;
use super::health::Health;
use super::model::{Input, PodState, Sources};
use super::placement::Placement;
use super::state::RolloutState;
use crate::api::ConfigMapSet;

/// Whether the pod `name` may be unready for a moment now. One that is in the middle of a change is left to finish it.
pub fn allows_disruption(set: &ConfigMapSet, pods: &[PodState], name: &str, now: Timestamp) -> bool {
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
        namespace_freeze: None,
        push: None,
        answers: &BTreeMap::new(),
        now,
    };
    let state = RolloutState::open(set, &set.status.clone().unwrap_or_default(), now);
    let clock = Clock::new(now);
    let health = Health { spec: &set.spec, clock: &clock };
    let placement = Placement::new(&input, &state, &changes);
    let placed = placement.pods.iter().find(|placed| placed.name() == name && placed.is_loaded());
    placed.is_some_and(|placed| Budget::new(&placement, health).spend(health.availability(placed), false))
}
