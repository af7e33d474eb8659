//! Judges each target on trial: rejects it, takes it through its steps, or makes it stable.

use super::health::Health;
use super::model::Input;
use super::placement::Placement;
use super::shares::rounded_up;
use super::state::RolloutState;
use super::text::{count, pods};
use super::trial_counts::{TrialCounts, off_stable, unheard};
use super::{baseline, checks, late_crashes, overtaken, stages, suspects};
use crate::api::Reason;

/// Whether any target was rejected or moved on.
pub fn judge(input: &Input, state: &mut RolloutState, placement: &Placement, health: Health) -> bool {
    let mut changed = false;
    // All failures come first: two versions may have the same target, and one must not pass what the other fails.
    for index in 0..state.versions.len() {
        changed |= reject_if_failed(index, input, state, placement, health);
        state.versions[index].awaits_baseline = baseline::is_awaited(index, state, placement, health);
        changed |= checks::judge(index, input, state, placement, health);
    }
    changed |= suspects::try_again(input, state);
    for index in 0..state.versions.len() {
        changed |= overtaken::judge(index, input, state, placement, health);
        count_off_stable(index, state, placement, health);
        while state.on_trial(index).is_some() && advance(index, state, placement, health) {
            changed = true;
        }
        state.versions[index].awaits_baseline = baseline::is_awaited(index, state, placement, health);
        late_crashes::judge(index, state, placement, health);
    }
    changed
}

fn reject_if_failed(
    index: usize,
    input: &Input,
    state: &mut RolloutState,
    placement: &Placement,
    health: Health,
) -> bool {
    let counts = TrialCounts::take(index, state, placement, health);
    let Some((placed, cause)) = counts.failures.first() else { return false };
    let threshold = rounded_up(health.spec.rollout.failure_threshold, counts.given).min(placement.sizes[index]);
    let failed = counts.failures.len() >= threshold;
    if failed {
        let (pod, suspects) =
            (placed.name(), suspects::in_pod(input, placed, state.versions[index].progress.second_try));
        let cause = format!("it failed on {} of {}; pod {pod}: {cause}", counts.failures.len(), pods(counts.given));
        state.reject(index, &cause, false, suspects);
    }
    failed
}

/// Whether the version moved on, so that it has to be looked at again.
fn advance(index: usize, state: &mut RolloutState, placement: &Placement, health: Health) -> bool {
    let rollout = &health.spec.rollout;
    let (steps, now) = (state.steps, state.now);
    let counts = TrialCounts::take(index, state, placement, health);
    let nothing_to_protect = state.baseline(index).is_none() && counts.elsewhere == 0;
    let is_first = state.history.len() <= 1;
    let (is_held, checks_passed) = (state.hold.is_some(), counts.given == 0 || state.checks_passed(index));
    let version = &mut state.versions[index];
    if version.step.is_some() && nothing_to_protect && (counts.unknown + counts.later == 0 || is_first) {
        version.enter_step(steps, steps, now);
        return true;
    }
    let step = stages::current(rollout, version);
    let next_stage = step.map(|step| stages::next(step, version.progress.stage.as_deref(), index, placement));
    let next_stage = next_stage.and_then(Result::ok).flatten();
    if version.progress.stage.is_none() && next_stage.is_some() {
        version.enter_stage(next_stage, now);
        return true;
    }

    version.hidden = Some(counts.hidden);
    let progress = &mut version.progress;
    // The place of an evicted canary is kept for the pod that replaces it.
    let kept = progress.given.filter(|_| placement.leaving > 0).unwrap_or(0);
    progress.given = version.step.map(|_| count(counts.given + counts.hidden).max(kept));
    progress.moved_at = if is_held { None } else { progress.moved_at.or(Some(now)).max(counts.last_given) };
    let proven = counts.is_proven() && placement.leaving == 0 && counts.obstacle.is_none();
    // New pods delay the start of a wait but do not restart it, or an autoscaler could keep a trial from ending.
    if counts.is_spreading() {
        progress.reached_at = None;
    } else if proven && counts.starting == 0 {
        progress.reached_at.get_or_insert(now);
    }
    let Some(reached_at) = progress.reached_at.filter(|_| proven && counts.warming == 0) else { return false };

    match version.step.zip(step) {
        _ if !checks_passed => return false,
        Some((_, step)) if step.manual || is_held => return false,
        Some((number, step)) if health.clock.elapsed(step.pause.unwrap_or_default(), reached_at) => {
            let place = stages::describe(rollout, number, version.progress.stage.as_deref());
            let message = version.pass_stage(next_stage, &place, steps, now);
            state.notify(Reason::StepPassed, &message);
        }
        None if health.clock.elapsed(rollout.trial_period, reached_at) => {
            version.target.clone().into_iter().for_each(|target| state.pass(index, target));
        }
        _ => return false,
    }
    true
}

/// It is kept from one target to the next, so that a new replica can allow for the pods that it has not heard from.
fn count_off_stable(index: usize, state: &mut RolloutState, placement: &Placement, health: Health) {
    let known = off_stable(index, state, placement).count();
    let version = &mut state.versions[index];
    let recorded = usize::try_from(version.progress.off_stable.unwrap_or(0)).unwrap_or(0);
    let hidden =
        *version.hidden_off_stable.get_or_insert(recorded.saturating_sub(known).min(unheard(placement, health)));
    version.progress.off_stable = Some(count(known + hidden)).filter(|pods| *pods > 0 && state.steps > 0);
}
