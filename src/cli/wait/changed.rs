//! Which sets the awaited commit changes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use kube::ResourceExt;

use super::lineage::{Lineage, last_seen};
use crate::api::{Change, ConditionType, ConfigMapSet, GitRef};

#[derive(Default)]
pub struct Changed {
    /// By UID, what the clone said when the set was first seen.
    by_clone: BTreeMap<Option<String>, bool>,
}

impl Changed {
    /// Those that are known to be changed, and why there may be more.
    pub async fn among<'s>(
        &mut self,
        sets: &'s [ConfigMapSet],
        lineage: &mut Lineage<'_>,
    ) -> (Vec<&'s ConfigMapSet>, Option<String>) {
        let has_clone = lineage.is_in_clone().await;
        for set in sets.iter().filter(|_| has_clone) {
            if let Entry::Vacant(entry) = self.by_clone.entry(set.uid()) {
                entry.insert(lineage.changes(set).await);
            }
        }
        let sha = lineage.sha;
        let changed = sets.iter().filter(|set| self.by_clone.get(&set.uid()) == Some(&true) || names(set, sha));
        (changed.collect(), if has_clone { None } else { yet_to_tell(sets, sha) })
    }
}

/// Whether the set's status has the commit as a change, or as the tip of the push that brought one.
fn names(set: &ConfigMapSet, sha: &str) -> bool {
    let Some(status) = &set.status else { return false };
    let versions = status.all_versions();
    let entries = status.history.iter().chain(versions.iter().filter_map(|version| version.change.as_ref()));
    let next = versions.iter().filter_map(|version| version.progress.next.as_ref()?.commit.as_ref());
    // A refusal's tip moves on with every later commit.
    let refused = status.refused.iter().flat_map(|it| [&it.change.commit, &it.first_commit, &it.first_tip]).flatten();
    entries.map(|entry| &entry.change).any(|change: &Change| change.matches(sha).is_some())
        || next.chain(refused).any(|commit| commit.matches(sha))
}

/// With no clone, only the controller can tell. It has done so once every set of the commit's branch has come as far.
fn yet_to_tell(sets: &[ConfigMapSet], sha: &str) -> Option<String> {
    let followed = |set: &'_ ConfigMapSet| -> Option<(Option<String>, String, GitRef)> {
        set.spec.source.git.as_ref().map(|git| (set.namespace(), git.repository.clone(), git.reference.clone()))
    };
    let is_at_it = |set: &ConfigMapSet| last_seen(set).is_some_and(|it| it.matches(sha));
    let (informed, others): (Vec<_>, Vec<_>) = sets.iter().partition(|set| is_at_it(set) || names(set, sha));
    if informed.is_empty() {
        return Some("no set has the commit; only a clone can tell if a later one descends from it".into());
    }
    let is_behind = |set: &&ConfigMapSet| {
        let status = set.status.clone().unwrap_or_default();
        let is_level = |peer: &&ConfigMapSet| {
            last_seen(peer) == last_seen(set) && peer.status.as_ref().is_some_and(|its| its.progress.next.is_none())
        };
        let mut peers = informed.iter().filter(|peer| followed(peer) == followed(set)).peekable();
        peers.peek().is_some()
            && !peers.any(is_level)
            && (!status.is_false(ConditionType::SourceReady) || status.refusal().is_some())
            && status.progress.next.is_none()
    };
    others.into_iter().find(is_behind).map(|set| format!("{} has not seen the commit yet", set.name_any()))
}
