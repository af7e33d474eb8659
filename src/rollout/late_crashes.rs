//! Pods that begin to crash soon after a trial. Nothing goes back by itself, since the cause may lie elsewhere.

use jiff::Timestamp;

use super::clock::{after, whole_seconds};
use super::health::Health;
use super::model::Crash;
use super::placement::{PlacedPod, Placement, Role};
use super::shares::rounded_up;
use super::state::RolloutState;
use crate::api::Duration;

const WATCHED: Duration = Duration::from_secs(3600);

/// The pods that have crashed on the version's stable revision since its trial, and have not recovered.
pub fn crashing<'a>(
    index: usize,
    state: &RolloutState,
    placement: &'a Placement,
    health: Health,
) -> Vec<(&'a str, &'a Crash)> {
    let version = &state.versions[index];
    // With nothing to go back to there was no change; and a new target's own trial judges the pods.
    let is_watched = version.progress.previous_revision.is_some() && state.on_trial(index).is_none();
    let Some(stable_at) = version.progress.stable_at.filter(|_| is_watched) else { return Vec::new() };
    let members =
        placement.pods.iter().filter(|placed| placed.role == Role::Member && placed.desired_version == Some(index));
    let on_stable = members.filter(|placed| placed.revision() == version.stable.as_ref());
    on_stable.filter_map(|placed| Some((placed.name(), crash_since(stable_at, placed, health)?))).collect()
}

fn crash_since<'a>(stable_at: Timestamp, placed: &PlacedPod<'a>, health: Health) -> Option<&'a Crash> {
    let (assignment, crash) = placed.assignment.zip(placed.pod.crash.as_ref())?;
    // A pod that came back from a later revision may have brought its crash along.
    let on_it = assignment.first
        || if assignment.at <= stable_at { assignment.was_healthy } else { crash.started > assignment.at };
    // One that crashed in the trial, below the threshold, counts for as long as it stays down.
    let since = if placed.pod.ready_since.is_none() { assignment.at } else { stable_at };
    (on_it && crash.at >= whole_seconds(since) && !health.has_outlasted(placed, crash)).then_some(crash)
}

/// Notes when `failureThreshold` of them began to, and forgets it when they have recovered.
pub fn judge(index: usize, state: &mut RolloutState, placement: &Placement, health: Health) {
    let (size, crashing) = (placement.sizes[index], crashing(index, state, placement, health).len());
    let is_failing = crashing >= rounded_up(health.spec.rollout.failure_threshold, size).min(size).max(1);
    let is_unheard =
        |placed: &PlacedPod| placed.role == Role::Member && placed.pod.started && placed.assignment.is_none();
    let (now, on_trial) = (state.now, state.on_trial(index).is_some());
    let progress = &mut state.versions[index].progress;
    if is_failing && progress.stable_at.is_some_and(|stable_at| now <= after(WATCHED, stable_at)) {
        progress.failing_since.get_or_insert(whole_seconds(now));
    } else if on_trial || !(is_failing || placement.pods.iter().any(is_unheard)) {
        progress.failing_since = None;
    }
}
