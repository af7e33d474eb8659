//! Judges each target on trial: rejects it, takes it through its steps, or makes it stable.

use super::census::{Census, off_stable, unheard};
use super::health::Health;
use super::ledger::Ledger;
use super::model::Input;
use super::seating::Seating;
use super::shares::rounded_up;
use super::text::{count, pods};
use super::{late_crashes, overtaken, suspects};

/// Whether any target was rejected or moved on.
pub fn judge(input: &Input, ledger: &mut Ledger, seating: &Seating, health: Health) -> bool {
    let mut changed = false;
    // All failures come first: two versions may have the same target, and one must not pass what the other fails.
    for index in 0..ledger.tracks.len() {
        changed |= reject_if_failed(index, input, ledger, seating, health);
    }
    changed |= suspects::try_again(input, ledger);
    for index in 0..ledger.tracks.len() {
        changed |= overtaken::judge(index, input, ledger, seating, health);
        count_off_stable(index, ledger, seating, health);
        while ledger.on_trial(index).is_some() && advance(index, ledger, seating, health) {
            changed = true;
        }
        late_crashes::judge(index, ledger, seating, health);
    }
    changed
}

fn reject_if_failed(index: usize, input: &Input, ledger: &mut Ledger, seating: &Seating, health: Health) -> bool {
    let census = Census::take(index, ledger, seating, health);
    let Some((seat, cause)) = census.failures.first() else { return false };
    let threshold = rounded_up(health.spec.rollout.failure_threshold, census.given).min(seating.sizes[index]);
    let failed = census.failures.len() >= threshold;
    if failed {
        let (pod, suspects) = (seat.name(), suspects::in_pod(input, seat, ledger.tracks[index].progress.second_try));
        let cause = format!("it failed on {} of {}; pod {pod}: {cause}", census.failures.len(), pods(census.given));
        ledger.reject(index, &cause, false, suspects);
    }
    failed
}

/// Whether the track moved on, so that it has to be looked at again.
fn advance(index: usize, ledger: &mut Ledger, seating: &Seating, health: Health) -> bool {
    let rollout = &health.spec.rollout;
    let (steps, now) = (ledger.steps, ledger.now);
    let census = Census::take(index, ledger, seating, health);
    let nothing_to_protect = ledger.baseline(index).is_none() && census.elsewhere == 0;
    let is_first = ledger.history.len() <= 1;
    let track = &mut ledger.tracks[index];
    if track.step.is_some() && nothing_to_protect && (census.unknown == 0 || is_first) {
        track.enter_step(steps, steps, now);
        return true;
    }

    track.hidden = Some(census.hidden);
    let progress = &mut track.progress;
    // The place of an evicted canary is kept for the pod that replaces it.
    let kept = progress.given.filter(|_| seating.leaving > 0).unwrap_or(0);
    progress.given = track.step.map(|_| count(census.given + census.hidden).max(kept));
    progress.moved_at = if rollout.paused { None } else { progress.moved_at.or(Some(now)).max(census.last_given) };
    let proven = census.is_proven() && seating.leaving == 0;
    // New pods delay the start of a wait but do not restart it, or an autoscaler could keep a trial from ending.
    if census.is_spreading() {
        progress.reached_at = None;
    } else if proven && census.starting == 0 {
        progress.reached_at.get_or_insert(now);
    }
    let Some(reached_at) = progress.reached_at.filter(|_| proven && census.warming == 0) else { return false };

    match track.step.and_then(|step| Some((step, rollout.steps.get(step)?))) {
        Some((_, step)) if step.manual || rollout.paused => return false,
        Some((number, step)) if health.clock.elapsed(step.pause.unwrap_or_default(), reached_at) => {
            track.enter_step(number + 1, steps, now);
            let message = format!("{} passed step {} of {steps}", track.describe(), number + 1);
            ledger.notify(false, "StepPassed", &message);
        }
        None if health.clock.elapsed(rollout.trial_period, reached_at) => {
            track.target.clone().into_iter().for_each(|target| ledger.pass(index, target));
        }
        _ => return false,
    }
    true
}

/// It is kept from one target to the next, so that a new leader can allow for the pods that it has not heard from.
fn count_off_stable(index: usize, ledger: &mut Ledger, seating: &Seating, health: Health) {
    let known = off_stable(index, ledger, seating);
    let track = &mut ledger.tracks[index];
    let recorded = usize::try_from(track.progress.off_stable.unwrap_or(0)).unwrap_or(0);
    let hidden = *track.hidden_off_stable.get_or_insert(recorded.saturating_sub(known).min(unheard(seating, health)));
    track.progress.off_stable = Some(count(known + hidden)).filter(|pods| *pods > 0 && ledger.steps > 0);
}
