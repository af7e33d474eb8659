//! What any replica may give a starting pod while its namespace has no owner.

use jiff::Timestamp;

use super::model::PodState;
use super::pins::{Pins, known_pin};
use super::placement::selected_by;
use super::state::{MAIN, RolloutState};
use crate::api::{ConfigMapSet, ConfigMapSetStatus, RevisionName};
use crate::protocol::Assignment;

/// The stable revision, or else a target that is not rejected; or why the pod has to wait. Shares by weight or count
/// need a view of all pods, so the next owner puts those right.
pub fn without_owner(set: &ConfigMapSet, pod: &PodState, now: Timestamp) -> Result<Assignment, String> {
    let status = set.status.clone().unwrap_or_default();
    let state = RolloutState::open(set, &status, now);
    let (revision, version) = match &pod.pin {
        Some(sha) => (known_pin(set, sha).map_or_else(|| pinned(&status, sha), Ok)?, None),
        None => {
            let index = selected_by(&set.spec, pod).unwrap_or(MAIN);
            (safest(&state, &status, index)?.clone(), state.versions[index].name.clone())
        }
    };
    let known_good = state.is_stable(&revision);
    Ok(Assignment { version, known_good, ..Assignment::first(revision, now) })
}

/// Whether every version has a revision for a new pod.
pub fn serves_new_pods(set: &ConfigMapSet) -> bool {
    set.status.as_ref().is_some_and(|status| {
        let state = RolloutState::open(set, status, Timestamp::UNIX_EPOCH);
        (0..state.versions.len()).all(|index| safest(&state, status, index).is_ok())
    })
}

fn pinned(status: &ConfigMapSetStatus, sha: &str) -> Result<RevisionName, String> {
    Pins::recorded(status).revision(sha).cloned().or_else(|reason| {
        let head = status.commit.as_ref().filter(|commit| commit.matches(sha));
        head.and(status.target_revision.clone()).ok_or(reason)
    })
}

fn safest<'a>(state: &'a RolloutState, status: &ConfigMapSetStatus, index: usize) -> Result<&'a RevisionName, String> {
    let is_held = status.freeze.is_some() || status.next_window_at.is_some();
    let version = &state.versions[index];
    if let (Some(name), None) = (&version.name, &version.target) {
        return Err(format!("version {name} has no revision yet, and no replica owns its namespace to fetch one"));
    }
    let target = state.on_trial(index);
    let past_steps = target.filter(|_| version.step.is_none() && !is_held);
    version.stable.as_ref().or(past_steps).or(state.baseline(index)).or(target).ok_or_else(|| match &version.target {
        Some(target) => format!("{target} was rejected, there is no stable revision, and no replica to choose another"),
        None => "the set has no revision yet, and no replica owns its namespace to fetch one".into(),
    })
}
