//! A rollout that takes all its pods at once leaves none on the stable revision, so its checks measure that first.

use super::health::Health;
use super::placement::{Placement, Role};
use super::sampling::{can_probe, serves};
use super::state::RolloutState;
use super::trial_counts::TrialCounts;
use crate::api::{Check, Duration, Strategy};

const LONGEST_INTERVAL: Duration = Duration::from_secs(15);
/// For the third probe's report.
const MARGIN: Duration = Duration::from_secs(1);

pub fn is_awaited(index: usize, state: &RolloutState, placement: &Placement, health: Health) -> bool {
    // A pod that is swapped makes an `http` check's call just before.
    let is_replaced = health.spec.load.strategy == Strategy::RecreatePod;
    let needs_it =
        |it: &&Check| (it.scrape.is_some() && it.max_increase.is_some()) || (it.http.is_some() && is_replaced);
    let interval = health.spec.rollout.analysis.iter().filter(needs_it).map(|check| check.interval).max();
    let Some((interval, stable)) = interval.zip(state.baseline(index)).filter(|_| state.hold.is_none()) else {
        return false;
    };
    let counts = TrialCounts::take(index, state, placement, health);
    let takes_all = counts.lagging > 0 && counts.later == 0 && counts.allowed.is_none_or(|pods| pods >= counts.lagging);
    let mut members = placement.pods.iter().filter(|it| it.role == Role::Member && it.desired_version == Some(index));
    let wait = Duration(interval.min(LONGEST_INTERVAL).0 * 2 + MARGIN.0);
    counts.given + counts.hidden == 0
        && takes_all
        && members.any(|placed| placed.revision() == Some(stable) && serves(placed) && can_probe(placed))
        && !health.clock.elapsed(wait, state.versions[index].progress.moved_at.unwrap_or(state.now))
}
