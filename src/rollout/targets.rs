//! Makes what each ref gives its version's target, unless that has to wait for the rollout under way.

use std::collections::BTreeMap;

use super::clock::Clock;
use super::model::{Candidate, Input, PodState};
use super::state::{RolloutState, pin_of};
use super::version_state::VersionState;
use crate::api::{Duration, NewCommits, NextTarget, RevisionName};
use crate::protocol::Assignment;

const MIN_HISTORY: usize = 10;
/// How long a commit that waited leaves the pods of a rejected target to go back. Some may be unable to.
const GOING_BACK: Duration = Duration::from_secs(30);

/// `changes` are this plan's assignments so far.
pub fn follow(input: &Input, state: &mut RolloutState, changes: &BTreeMap<String, Assignment>, clock: &Clock) {
    let (spec, sources) = (&input.set.spec, input.sources);
    for index in 0..state.versions.len() {
        let resolution = match &state.versions[index].name {
            Some(name) => sources.versions.get(name),
            None => sources.main.as_ref(),
        };
        let Some(resolution) = resolution else { continue };
        let has_waited = state.versions[index].progress.next.take().is_some();
        let Ok(candidate @ Candidate { revision, change, .. }) = resolution else { continue };
        let waits = may_wait(index, input, state, revision)
            && (is_under_way(index, input, state, changes)
                || (has_waited && is_going_back(index, input, state, clock)));
        if waits {
            state.versions[index].progress.next =
                Some(NextTarget { revision: revision.clone(), commit: change.commit.clone() });
        } else {
            state.aim(index, candidate);
            state.notice_pin(index, pin_of(spec, index), candidate);
        }
    }
    state.settle();
    state.trim_history(usize::try_from(spec.revision_history_limit).unwrap_or(0).max(MIN_HISTORY));
}

/// Going back and a pin never wait, and nothing waits for a first revision, which may never become stable.
fn may_wait(index: usize, input: &Input, state: &RolloutState, revision: &RevisionName) -> bool {
    let (spec, VersionState { target, progress, .. }) = (&input.set.spec, &state.versions[index]);
    let stable = state.baseline(index);
    // While no pod may move, overtaking would only leave the canary unmeasured.
    (spec.rollout.new_commits == NewCommits::Wait || (state.hold.is_some() && state.checks > 0))
        && stable.is_some()
        && ![target.as_ref(), stable, progress.previous_revision.as_ref()].contains(&Some(revision))
        && pin_of(spec, index).is_none()
}

fn members<'a>(input: &Input<'a>) -> impl Iterator<Item = &'a PodState> {
    input.pods.iter().filter(|pod| pod.pin.is_none() && !pod.of_job && !pod.node_lost)
}

/// Whether the target is on trial and has reached a pod, and the version has pods left on which the trial can end.
fn is_under_way(index: usize, input: &Input, state: &RolloutState, changes: &BTreeMap<String, Assignment>) -> bool {
    let Some(target) = state.on_trial(index) else { return false };
    let VersionState { name, change, .. } = &state.versions[index];
    let has_arrived = change.as_ref().is_some_and(|change| change.times.first_pod_at.is_some());
    members(input).any(|pod| match changes.get(&pod.name).or(pod.assignment.as_ref()) {
        Some(given) => given.version == *name && (has_arrived || given.revision == *target),
        None => has_arrived,
    })
}

/// The commit that waits has the rejected one's changes too, so pods must not go straight from one to the other.
fn is_going_back(index: usize, input: &Input, state: &RolloutState, clock: &Clock) -> bool {
    let Some(rejection) = state.versions[index].target.as_ref().and_then(|it| state.rejection(it)) else {
        return false;
    };
    let has_it = |pod: &PodState| pod.report.as_ref().is_some_and(|it| it.active.as_ref() == Some(&rejection.revision));
    (rejection.requested || input.set.spec.rollout.auto_rollback)
        && members(input).any(has_it)
        && rejection.at.is_some_and(|at| !clock.elapsed(GOING_BACK, at))
}
