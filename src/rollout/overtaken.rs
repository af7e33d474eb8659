//! Targets that reached every pod and were then overtaken. Their trials go on, or a busy branch would never have a
//! stable revision.

use super::health::{Health, PodVerdict};
use super::model::Input;
use super::placement::{Placement, Role};
use super::state::RolloutState;
use super::suspects::is_suspected;
use crate::api::Overtaken;

/// Makes the newest whose trial has ended stable, unless a pod has failed. Returns whether it did.
pub fn judge(index: usize, input: &Input, state: &mut RolloutState, placement: &Placement, health: Health) -> bool {
    let progress = &mut state.versions[index].progress;
    progress.overtaken.retain(|trial| !is_suspected(input, &trial.revision));
    if progress.overtaken.is_empty() {
        return false;
    }
    let mut members = placement
        .pods
        .iter()
        .filter(|placed| placed.role == Role::Member && placed.desired_version.is_none_or(|desired| desired == index));
    let on_trial = members.clone().filter(|placed| placed.assignment.is_some_and(|assignment| !assignment.known_good));
    if on_trial.map(|placed| health.verdict(placed, None, true)).any(|verdict| matches!(verdict, PodVerdict::Failed(_)))
    {
        progress.overtaken.clear();
    }
    // Only the target is measured. While its checks are in doubt, the cause may be one of these.
    if members.any(|placed| placed.pod.started && !placed.is_heard()) || !state.checks_passed(index) {
        return false;
    }
    let progress = &mut state.versions[index].progress;
    let has_ended = |trial: &&Overtaken| health.clock.elapsed(health.spec.rollout.trial_period, trial.reached_at);
    let ended = progress.overtaken.iter().take_while(has_ended).count();
    let passed: Vec<_> = progress.overtaken.drain(..ended).collect();
    passed.into_iter().for_each(|trial| state.pass(index, trial.revision));
    ended > 0
}
