//! Looks after a set's stored revisions: their owner, their marks, and their collection.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::Term;
use crate::api::{ConfigMapSet, ConfigRevision, RevisionName, keys};
use crate::controller::context::Chunk;
use crate::inject::VALIDATOR_PREFIX;
use crate::k8s::{Key, WithTimeout};
use crate::rollout::{self, Mark};
use crate::store;

/// How long a new leader puts collection off for pods that it has not heard from. After that it goes by the status.
const REPORT_TIMEOUT: Duration = Duration::from_secs(60);

fn label(mark: Mark) -> &'static str {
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

/// `building` has the revisions that the source gives and the status may not name yet. Returns whether collection
/// had to wait for pods to report.
pub async fn tidy(term: &Term, set: &ConfigMapSet, building: &BTreeSet<&RevisionName>) -> Result<bool, kube::Error> {
    let Some(status) = set.status.as_ref().filter(|status| status.observed_generation >= 0 && term.is_current()) else {
        return Ok(false);
    };
    let context = &term.context;
    let key = Key::of(&set.metadata);
    let revisions = context.revisions_of(&key);
    // Adoption rewrites a mark, so the status must have taken it in first.
    if rollout::restore(status.clone(), &restored_marks(set, &revisions)) != *status {
        return Ok(false);
    }
    let mut revisions: Vec<(RevisionName, Arc<ConfigRevision>)> =
        revisions.into_iter().filter_map(|revision| Some((revision.name_any().parse().ok()?, revision))).collect();
    // A revert makes an old revision the newest, and creation times keep only whole seconds.
    revisions
        .sort_by_key(|(name, _)| status.history.iter().position(|entry| entry.revision == *name).unwrap_or(usize::MAX));
    let names: Vec<RevisionName> = revisions.iter().map(|(name, _)| name.clone()).collect();
    let chunks = chunks_of(term, &key);
    // Looking at every pod is the costly part, and is needed only if something could go.
    let has_surplus = names.len() > usize::try_from(set.spec.revision_history_limit).unwrap_or_default()
        || chunks.iter().any(|(name, _)| !names.contains(name));
    let retained = has_surplus
        .then(|| rollout::retained(set, &term.snapshot(set).states(), &names, term.began.elapsed() < REPORT_TIMEOUT))
        .flatten();
    let is_kept = |name: &RevisionName| {
        building.contains(name) || retained.as_ref().is_none_or(|retained| retained.contains(name))
    };

    let marks = rollout::marks(status);
    // The old stable loses its mark before the new one gets it, so that no backup has two.
    revisions.sort_by_key(|(name, _)| marks.contains_key(name));
    for (name, revision) in &revisions {
        let mark = marks.get(name).copied().map(label);
        if !is_kept(name) {
            context.store.delete_record(&key.namespace, name.as_str()).await?;
        } else if revision.labels().get(keys::MARK).map(String::as_str) != mark || !is_owned(&revision.metadata, set) {
            let mut patch = adoption(set);
            patch["metadata"]["labels"] = json!({keys::MARK: mark});
            let api = context.api::<ConfigRevision>(&key.namespace);
            context
                .revisions
                .wrote(api.patch(name.as_str(), &PatchParams::default(), &Patch::Merge(patch)).with_timeout().await?);
        }
    }
    for (name, chunk) in chunks {
        if !is_kept(&name) {
            context.store.delete_chunk(&key.namespace, &chunk.name_any()).await?;
        } else if !is_owned(&chunk.metadata, set) {
            let api = context.api::<Chunk>(&key.namespace);
            context.chunks.wrote(
                api.patch(&chunk.name_any(), &PatchParams::default(), &Patch::Merge(adoption(set)))
                    .with_timeout()
                    .await?,
            );
        }
    }
    // Any other is read from the cluster again if a pod asks for it.
    let versions = status.versions.iter().flat_map(|version| [&version.target_revision, &version.stable_revision]);
    let served: Vec<_> =
        [&status.target_revision, &status.stable_revision].into_iter().chain(versions).flatten().collect();
    let is_served = |name: &RevisionName| building.contains(name) || served.contains(&name);
    context.contents.forget(&set.uid().unwrap_or_default(), is_served);
    Ok(has_surplus && retained.is_none())
}

/// A ConfigMap counts only if its name is one that the store gives, since anyone may copy a label.
fn chunks_of(term: &Term, set: &Key) -> Vec<(RevisionName, Arc<Chunk>)> {
    let chunks = term.context.chunks.find(&set.sibling(&format!("{}-", set.name)), |_| true).into_iter();
    let of_revision = |chunk: Arc<Chunk>| {
        let (revision, index) = chunk.metadata.name.as_deref()?.rsplit_once('-')?;
        let revision = revision
            .parse::<RevisionName>()
            .ok()
            .filter(|revision| revision.set() == set.name && index.parse::<u32>().is_ok())?;
        Some((revision, chunk))
    };
    chunks.filter_map(of_revision).collect()
}

fn is_owned(metadata: &ObjectMeta, set: &ConfigMapSet) -> bool {
    metadata.owner_references.iter().flatten().any(|owner| Some(&owner.uid) == set.metadata.uid.as_ref())
}

/// A restored set has a new uid, and finds its revisions by their label.
fn adoption(set: &ConfigMapSet) -> Value {
    json!({"metadata": {"ownerReferences": set.owner_ref(&()).into_iter().collect::<Vec<_>>()}})
}

/// Deletes validators' pods that nothing waits for, such as an earlier leader's.
pub async fn remove_stray_checks(term: &Term, set: &Key) -> Result<(), kube::Error> {
    for pod in term.context.pods.find(&set.sibling(VALIDATOR_PREFIX), |pod| !pod.terminating) {
        let is_stray = pod.labels.get(keys::VALIDATES) == Some(&set.name) && term.checks.get(&pod.key).is_none();
        if is_stray {
            store::delete(&term.context.api::<Pod>(&set.namespace), &pod.key.name).await?;
        }
    }
    Ok(())
}
