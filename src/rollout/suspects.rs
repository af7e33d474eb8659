//! Two sets that change in one pod are both rejected when it crashes. Each gets a second try when the other changes.

use super::clock::after;
use super::model::Input;
use super::placement::PlacedPod;
use super::state::RolloutState;
use crate::api::{ConfigMapSetStatus, Duration, Outcome, Reason, RevisionName, Suspect, VersionStatus};

/// A rejected revision may still be in a pod for about this long.
const LEAVING: Duration = Duration::from_secs(30);
const MAX_SUSPECTS: usize = 4;

fn status_of<'a>(input: &Input<'a>, set: &str) -> Option<&'a ConfigMapSetStatus> {
    input.neighbours.get(set)?.status.as_ref()
}

/// The unproved revisions of other sets that the failed pod may have had.
pub fn in_pod(input: &Input, placed: &PlacedPod, is_second_try: bool) -> Vec<Suspect> {
    let mut suspects = Vec::new();
    for (set, status) in placed.pod.other_sets.iter().filter_map(|set| Some((set, status_of(input, set)?))) {
        // One that was overtaken a moment ago may still be in the pod.
        let is_overtaken = |revision: &&RevisionName| {
            let pair = status.history.array_windows().find(|[_, entry]| entry.revision == **revision);
            let is_recent = |seen_at| after(input.set.spec.rollout.progress_deadline, seen_at) > input.now;
            pair.is_some_and(|[next, entry]| {
                entry.outcome == Outcome::Superseded && next.times.seen_at.is_some_and(is_recent)
            })
        };
        let overtaken = status.running.iter().map(|running| &running.revision).filter(is_overtaken);
        suspects.extend(overtaken.map(|revision| Suspect {
            set: set.clone(),
            revision: revision.clone(),
            second_try: false,
        }));
        for VersionStatus { target_revision, stable_revision, progress, .. } in status.all_versions() {
            let Some(revision) = target_revision.filter(|target| Some(target) != stable_revision.as_ref()) else {
                continue;
            };
            let rejection = status.rejection(&revision);
            let left_at = rejection.map(|rejection| rejection.at.map(|at| after(LEAVING, at)));
            if left_at.is_none_or(|left_at| left_at >= placed.assignment.map(|assignment| assignment.at)) {
                // Two second tries must not excuse each other for ever.
                let second_try = !is_second_try && rejection.map_or(progress.second_try, |it| it.second_try);
                suspects.push(Suspect { set: set.clone(), revision, second_try });
            }
        }
    }
    suspects.retain(|suspect| !is_stable(input, suspect));
    suspects.truncate(MAX_SUSPECTS);
    suspects
}

fn is_stable(input: &Input, suspect: &Suspect) -> bool {
    let versions = status_of(input, &suspect.set).map(ConfigMapSetStatus::all_versions).unwrap_or_default();
    versions.iter().any(|version| version.stable_revision.as_ref() == Some(&suspect.revision))
}

/// Whether another set saw a pod fail while this revision may have been in it.
pub fn is_suspected(input: &Input, revision: &RevisionName) -> bool {
    let rejections =
        input.neighbours.values().filter_map(|set| set.status.as_ref()).flat_map(|status| &status.rejected);
    rejections.flat_map(|rejection| &rejection.suspects).any(|suspect| suspect.revision == *revision)
}

/// Whether the other set has rejected it too.
pub fn is_rejected(input: &Input, suspect: &Suspect) -> bool {
    status_of(input, &suspect.set).is_some_and(|status| status.rejection(&suspect.revision).is_some())
}

/// Whether it has been replaced on every pod without having proved itself, or has failed a second time and so is the
/// likelier cause. One that was never rejected earns the other set one second try, and no more.
fn is_out_of_the_way(input: &Input, suspect: &Suspect, had_second_try: bool) -> bool {
    let Some(status) = status_of(input, &suspect.set) else { return false };
    let has_proved_itself = |VersionStatus { stable_revision, progress, .. }: &VersionStatus| {
        let overtaken = progress.overtaken.iter().map(|trial| &trial.revision);
        stable_revision.iter().chain(&progress.previous_revision).chain(overtaken).any(|it| *it == suspect.revision)
    };
    let has_moved_on = |version: &VersionStatus| {
        let has_arrived = version.current_step.is_none() && version.progress.reached_at.is_some();
        version.target_revision.as_ref() != Some(&suspect.revision)
            && (has_arrived || version.progress.started_at.is_none())
    };
    let versions = status.all_versions();
    match is_rejected(input, suspect) {
        true => suspect.second_try || versions.iter().all(has_moved_on),
        false => !had_second_try && versions.iter().all(has_moved_on) && !versions.iter().any(has_proved_itself),
    }
}

/// Whether any rejection was lifted.
pub fn try_again(input: &Input, state: &mut RolloutState) -> bool {
    // Whoever asks for a rollback means it, and what is no target is not tried anyway.
    let aimed_at: Vec<_> = state.rejected.iter().map(|it| !state.aiming_at(&it.revision).is_empty()).collect();
    let done = state.rejected.iter_mut().zip(aimed_at).filter(|(it, aimed_at)| it.requested || !aimed_at);
    done.for_each(|(rejection, _)| rejection.suspects.clear());
    state.rejected.iter_mut().for_each(|rejection| rejection.suspects.retain(|suspect| !is_stable(input, suspect)));
    let due = state.rejected.iter().filter_map(|rejection| {
        let suspect =
            rejection.suspects.iter().find(|suspect| is_out_of_the_way(input, suspect, rejection.second_try))?;
        Some((rejection.revision.clone(), suspect.set.clone()))
    });
    let due: Vec<_> = due.collect();
    for (revision, set) in &due {
        state.lift(revision);
        for index in state.aiming_at(revision) {
            state.versions[index].progress.second_try = true;
            let what = state.versions[index].describe();
            state.notify(
                Reason::Retrying,
                &format!("{what} is tried once more, since set {set} may have caused its failure"),
            );
        }
        state.settle();
    }
    !due.is_empty()
}
