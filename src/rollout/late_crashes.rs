//! Pods that begin to crash soon after a trial. Nothing goes back by itself, since the cause may lie elsewhere.

use jiff::Timestamp;

use super::clock::{after, whole_seconds};
use super::health::Health;
use super::ledger::Ledger;
use super::model::Crash;
use super::seating::{Role, Seat, Seating};
use super::shares::rounded_up;
use crate::api::Duration;

const WATCHED: Duration = Duration::from_secs(3600);

/// The pods that have crashed on the track's stable revision since its trial, and have not recovered.
pub fn crashing<'a>(index: usize, ledger: &Ledger, seating: &'a Seating, health: Health) -> Vec<(&'a str, &'a Crash)> {
    let track = &ledger.tracks[index];
    // With nothing to go back to there was no change; and a new target's own trial judges the pods.
    let is_watched = track.progress.previous_revision.is_some() && ledger.on_trial(index).is_none();
    let Some(stable_at) = track.progress.stable_at.filter(|_| is_watched) else { return Vec::new() };
    let members = seating.seats.iter().filter(|seat| seat.role == Role::Member && seat.home == Some(index));
    let on_stable = members.filter(|seat| seat.revision() == track.stable.as_ref());
    on_stable.filter_map(|seat| Some((seat.name(), crash_since(stable_at, seat, health)?))).collect()
}

fn crash_since<'a>(stable_at: Timestamp, seat: &Seat<'a>, health: Health) -> Option<&'a Crash> {
    let (given, crash) = seat.given.zip(seat.pod.crash.as_ref())?;
    // A pod that came back from a later revision may have brought its crash along.
    let on_it = given.first || if given.at <= stable_at { given.was_healthy } else { crash.started > given.at };
    // One that crashed in the trial, below the threshold, counts for as long as it stays down.
    let since = if seat.pod.ready_since.is_none() { given.at } else { stable_at };
    (on_it && crash.at >= whole_seconds(since) && !health.has_outlasted(seat, crash)).then_some(crash)
}

/// Notes when `failureThreshold` of them began to, and forgets it when they have recovered.
pub fn judge(index: usize, ledger: &mut Ledger, seating: &Seating, health: Health) {
    let (size, crashing) = (seating.sizes[index], crashing(index, ledger, seating, health).len());
    let is_failing = crashing >= rounded_up(health.spec.rollout.failure_threshold, size).min(size).max(1);
    let is_unheard = |seat: &Seat| seat.role == Role::Member && seat.pod.started && seat.given.is_none();
    let (now, on_trial) = (ledger.now, ledger.on_trial(index).is_some());
    let progress = &mut ledger.tracks[index].progress;
    if is_failing && progress.stable_at.is_some_and(|stable_at| now <= after(WATCHED, stable_at)) {
        progress.failing_since.get_or_insert(whole_seconds(now));
    } else if on_trial || !(is_failing || seating.seats.iter().any(is_unheard)) {
        progress.failing_since = None;
    }
}
