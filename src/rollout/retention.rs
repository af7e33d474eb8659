//! What outlives a plan: the revisions that collection keeps, and the marks that survive a backup.

use std::collections::{BTreeMap, BTreeSet};

use super::model::PodState;
use super::state::MAX_REJECTED;
use crate::api::{ConfigMapSet, ConfigMapSetStatus, Rejection, RevisionName};

/// The revisions to keep; absent until the set has been planned and, if it `waits`, its running pods have reported.
pub fn retained(
    set: &ConfigMapSet,
    pods: &[PodState],
    stored_newest_first: &[RevisionName],
    waits: bool,
) -> Option<BTreeSet<RevisionName>> {
    let status = set.status.as_ref().filter(|status| status.target_revision.is_some())?;
    if waits && pods.iter().any(|pod| pod.report.is_none() && pod.started && !pod.node_lost && !pod.terminating) {
        return None;
    }
    let limit = usize::try_from(set.spec.revision_history_limit).unwrap_or(0).max(1);
    let mut kept: BTreeSet<_> = stored_newest_first.iter().take(limit).collect();
    kept.extend(
        [&status.target_revision, &status.stable_revision, &status.progress.previous_revision].into_iter().flatten(),
    );
    for version in &status.versions {
        let used = [&version.target_revision, &version.stable_revision, &version.progress.previous_revision];
        kept.extend(used.into_iter().flatten());
    }
    let progress = status.versions.iter().map(|version| &version.progress).chain([&status.progress]);
    kept.extend(progress.clone().filter_map(|progress| progress.next.as_ref()).map(|next| &next.revision));
    kept.extend(progress.flat_map(|progress| &progress.overtaken).map(|trial| &trial.revision));
    kept.extend(status.running.iter().map(|running| &running.revision));
    kept.extend(set.spec.versions.iter().filter_map(|version| version.revision.as_ref()));
    kept.extend(status.pins.iter().filter_map(|pin| pin.revision.as_ref()));
    for pod in pods {
        let reported = pod.report.iter().filter_map(|report| report.assigned.as_ref());
        for assignment in pod.assignment.iter().chain(reported) {
            kept.insert(&assignment.revision);
            kept.extend(&assignment.prefetch);
        }
        kept.extend(pod.report.iter().flat_map(|report| [&report.active, &report.last_known_good]).flatten());
    }
    Some(kept.into_iter().cloned().collect())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// The main version's stable revision.
    Stable,
    Rejected,
}

/// What to keep in the revisions' metadata, since backups drop the status.
pub fn marks(status: &ConfigMapSetStatus) -> BTreeMap<RevisionName, Mark> {
    let stable = status.stable_revision.iter().map(|stable| (stable.clone(), Mark::Stable));
    stable.chain(status.rejected.iter().map(|rejection| (rejection.revision.clone(), Mark::Rejected))).collect()
}

/// Takes in the marks of restored revisions, which may arrive before their set or after it.
pub fn restore(mut status: ConfigMapSetStatus, marks: &BTreeMap<RevisionName, Mark>) -> ConfigMapSetStatus {
    let marked = |wanted| marks.iter().filter(move |(_, mark)| **mark == wanted).map(|(name, _)| name.clone());
    let cause = "it had been rejected before the set was restored";
    let rejection = |revision| Rejection {
        revision,
        commit: None,
        cause: cause.into(),
        requested: false,
        at: None,
        second_try: false,
        suspects: Vec::new(),
    };
    let unknown: Vec<_> = marked(Mark::Rejected).filter(|revision| status.rejection(revision).is_none()).collect();
    status.rejected.extend(unknown.into_iter().map(rejection));
    status.rejected.truncate(MAX_REJECTED);
    let is_rejected = |revision: &RevisionName| status.rejection(revision).is_some();
    let mut stables = status.stable_revision.iter().cloned().chain(marked(Mark::Stable));
    let stable = stables.find(|stable| !is_rejected(stable));
    ConfigMapSetStatus { stable_revision: stable.or(status.stable_revision.clone()), ..status }
}
