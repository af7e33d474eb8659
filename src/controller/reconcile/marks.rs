//! The label by which a revision stays stable or rejected through a backup, which drops its set's status.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use kube::api::ObjectMeta;

use crate::api::{ConfigMapSet, ConfigRevision, RevisionName, keys};
use crate::rollout::Mark;

pub fn label(mark: Mark) -> &'static str {
    match mark {
        Mark::Stable => "stable",
        Mark::Rejected => "rejected",
    }
}

/// The marks on revisions that the set has not adopted yet, or on all if it has lost its status.
pub fn restored_marks(set: &ConfigMapSet, revisions: &[Arc<ConfigRevision>]) -> BTreeMap<RevisionName, Mark> {
    let mark = |revision: &Arc<ConfigRevision>| {
        let written = revision.labels().get(keys::MARK)?;
        let mark = [Mark::Stable, Mark::Rejected].into_iter().find(|mark| label(*mark) == written)?;
        Some((revision.name_any().parse().ok()?, mark))
    };
    let is_planned = set.status.as_ref().is_some_and(|status| status.observed_generation >= 0);
    revisions.iter().filter(|revision| !is_planned || !is_owned(&revision.metadata, set)).filter_map(mark).collect()
}

pub fn is_owned(metadata: &ObjectMeta, set: &ConfigMapSet) -> bool {
    metadata.owner_references.iter().flatten().any(|owner| Some(&owner.uid) == set.metadata.uid.as_ref())
}
