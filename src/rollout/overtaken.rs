//! Targets that reached every pod and were then overtaken. Their trials go on, or a busy branch would never have a
//! stable revision.

use super::health::{Health, Verdict};
use super::model::Input;
use super::placement::{Placement, Role};
use super::state::RolloutState;
use super::suspects::is_suspected;
use super::version_state::VersionState;
use crate::api::{Overtaken, RevisionName};

/// Each keeps its revision from being collected, and one of the ten places in the status's history.
const MAX_OVERTAKEN: usize = 7;

/// The trials that go on when the version takes `next` as its target.
pub fn carried_over(version: &VersionState, next: &RevisionName) -> Vec<Overtaken> {
    let mut trials = version.progress.overtaken.clone();
    let reached = version.target.clone().zip(version.progress.reached_at).filter(|_| version.step.is_none());
    trials.extend(reached.map(|(revision, reached_at)| Overtaken { revision, reached_at }));
    // A commit that returns to one of them may be undoing those after it.
    trials.truncate(trials.iter().position(|trial| trial.revision == *next).unwrap_or(trials.len()));
    let gap = |at: &usize| trials[*at].reached_at.duration_since(trials[at - 1].reached_at);
    if let Some(closest) = (1..trials.len()).min_by_key(gap).filter(|_| trials.len() > MAX_OVERTAKEN) {
        trials.remove(closest);
    }
    trials
}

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
    if on_trial.map(|placed| health.verdict(placed, None, true)).any(|verdict| matches!(verdict, Verdict::Failed(_))) {
        progress.overtaken.clear();
    }
    if members.any(|placed| placed.pod.started && !placed.is_heard()) {
        return false;
    }
    let has_ended = |trial: &&Overtaken| health.clock.elapsed(health.spec.rollout.trial_period, trial.reached_at);
    let ended = progress.overtaken.iter().take_while(has_ended).count();
    let passed: Vec<_> = progress.overtaken.drain(..ended).collect();
    passed.into_iter().for_each(|trial| state.pass(index, trial.revision));
    ended > 0
}
