//! What any replica may give a starting pod while there is no leader.

use jiff::Timestamp;

use super::ledger::{Ledger, MAIN};
use super::model::PodState;
use super::pins::{Pins, known_pin};
use super::seating::selected_by;
use crate::api::{ConfigMapSet, ConfigMapSetStatus, RevisionName};
use crate::protocol::Assignment;

/// The stable revision, or else a target that is not rejected; or why the pod has to wait. Shares by weight or count
/// need a view of all pods, so the next leader puts those right.
pub fn without_leader(set: &ConfigMapSet, pod: &PodState, now: Timestamp) -> Result<Assignment, String> {
    let status = set.status.clone().unwrap_or_default();
    let ledger = Ledger::open(set, &status, now);
    let (revision, version) = match &pod.pin {
        Some(sha) => (known_pin(set, sha).map_or_else(|| pinned(&status, sha), Ok)?, None),
        None => {
            let index = selected_by(&set.spec, pod).unwrap_or(MAIN);
            (safest(&ledger, index)?.clone(), ledger.tracks[index].name.clone())
        }
    };
    let known_good = ledger.is_stable(&revision);
    Ok(Assignment {
        revision,
        version,
        at: now,
        was_healthy: false,
        first: true,
        known_good,
        prefetch: None,
        refusals: 0,
    })
}

/// Whether every version has a revision for a new pod.
pub fn serves_new_pods(set: &ConfigMapSet) -> bool {
    set.status.as_ref().is_some_and(|status| {
        let ledger = Ledger::open(set, status, Timestamp::UNIX_EPOCH);
        (0..ledger.tracks.len()).all(|index| safest(&ledger, index).is_ok())
    })
}

fn pinned(status: &ConfigMapSetStatus, sha: &str) -> Result<RevisionName, String> {
    Pins::recorded(status).revision(sha).cloned().or_else(|reason| {
        let head = status.commit.as_ref().filter(|commit| commit.matches(sha));
        head.and(status.target_revision.clone()).ok_or(reason)
    })
}

fn safest(ledger: &Ledger, index: usize) -> Result<&RevisionName, String> {
    let track = &ledger.tracks[index];
    if let (Some(name), None) = (&track.name, &track.target) {
        return Err(format!("version {name} has no revision yet, and there is no leader to fetch one"));
    }
    let target = ledger.on_trial(index);
    let past_steps = target.filter(|_| track.step.is_none());
    track.stable.as_ref().or(past_steps).or(ledger.baseline(index)).or(target).ok_or_else(|| match &track.target {
        Some(target) => format!("{target} was rejected, there is no stable revision, and no leader to choose another"),
        None => "the set has no revision yet, and there is no leader to fetch one".into(),
    })
}
