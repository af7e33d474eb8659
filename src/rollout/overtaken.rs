//! Targets that reached every pod and were then overtaken. Their trials go on, or a busy branch would never have a
//! stable revision.

use super::health::{Health, Verdict};
use super::ledger::Ledger;
use super::model::Input;
use super::seating::{Role, Seating};
use super::suspects::is_suspected;
use super::track::Track;
use crate::api::{Overtaken, RevisionName};

/// Each keeps its revision from being collected, and one of the ten places in the status's history.
const MAX_OVERTAKEN: usize = 7;

/// The trials that go on when the track takes `next` as its target.
pub fn carried_over(track: &Track, next: &RevisionName) -> Vec<Overtaken> {
    let mut trials = track.progress.overtaken.clone();
    let reached = track.target.clone().zip(track.progress.reached_at).filter(|_| track.step.is_none());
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
pub fn judge(index: usize, input: &Input, ledger: &mut Ledger, seating: &Seating, health: Health) -> bool {
    let progress = &mut ledger.tracks[index].progress;
    progress.overtaken.retain(|trial| !is_suspected(input, &trial.revision));
    if progress.overtaken.is_empty() {
        return false;
    }
    let mut members =
        seating.seats.iter().filter(|seat| seat.role == Role::Member && seat.home.is_none_or(|home| home == index));
    let on_trial = members.clone().filter(|seat| seat.given.is_some_and(|given| !given.known_good));
    if on_trial.map(|seat| health.verdict(seat, None, true)).any(|verdict| matches!(verdict, Verdict::Failed(_))) {
        progress.overtaken.clear();
    }
    if members.any(|seat| seat.pod.started && !seat.is_heard()) {
        return false;
    }
    let has_ended = |trial: &&Overtaken| health.clock.elapsed(health.spec.rollout.trial_period, trial.reached_at);
    let ended = progress.overtaken.iter().take_while(has_ended).count();
    let passed: Vec<_> = progress.overtaken.drain(..ended).collect();
    passed.into_iter().for_each(|trial| ledger.pass(index, trial.revision));
    ended > 0
}
