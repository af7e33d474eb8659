//! Which of a set's versions a revert is for.

use anyhow::Context;

use crate::api::{CommitId, ConfigMapSet, Refusal, VersionStatus};
use crate::rollout::undo;

/// The commit that gave the version's target, if that is rejected or pods are failing on it.
pub fn failed_commit(set: &ConfigMapSet, name: &str) -> Option<CommitId> {
    let status = set.status.as_ref()?;
    let version = status.versions.iter().find(|version| version.name == name)?;
    let entry = version.change.as_ref()?;
    let has_failed = status.rejection(&entry.revision).is_some() || version.progress.failing_since.is_some();
    entry.change.commit.clone().filter(|_| has_failed)
}

/// The version that the status blames, unless it blames the main one too. If `commit` is given, only for that one.
pub fn blamed(set: &ConfigMapSet, commit: Option<&str>) -> Option<String> {
    let status = set.status.as_ref()?;
    if commit.is_none() && undo(set).is_some_and(|undo| undo.is_blamed) {
        return None;
    }
    let last = commit.and_then(|range| range.rsplit("..").next());
    let is_asked = |blamed: &CommitId| last.is_none_or(|sha| blamed.matches(sha));
    // Two refs may have the same commit.
    let of_main = status.history.iter().map(|entry| &entry.change).chain(status.refusal().map(|it| &it.change));
    if last.is_some() && of_main.filter_map(|change| change.commit.as_ref()).any(is_asked) {
        return None;
    }
    let is_blamed = |version: &&VersionStatus| {
        let refusals = status.refused.iter().filter(|refusal| refusal.version.as_ref() == Some(&version.name));
        let mut refused = refusals.filter_map(|it| it.first_commit.as_ref().zip(it.change.commit.as_ref()));
        refused.any(|(first, newest)| is_asked(first) || is_asked(newest))
            || failed_commit(set, &version.name).is_some_and(|commit| is_asked(&commit))
    };
    status.versions.iter().find(is_blamed).map(|version| version.name.clone())
}

/// The set as it would be if this version were its main one.
pub fn as_main(set: &ConfigMapSet, name: &str) -> anyhow::Result<ConfigMapSet> {
    let version = set.spec.versions.iter().find(|version| version.name == name);
    let version = version.with_context(|| format!("the set has no version {name:?}"))?;
    let reference = version.reference.clone().with_context(|| {
        format!(
            "version {name} names a revision and follows no commits; `cmset rollback --version {name}` takes it back"
        )
    })?;
    let mut set = set.clone();
    if let Some(git) = &mut set.spec.source.git {
        git.reference = reference;
    }
    if let Some(status) = &mut set.status {
        let version = status.versions.iter().find(|version| version.name == name).cloned().unwrap_or_default();
        let refusals = status.refused.drain(..).filter(|refusal| refusal.version.as_deref() == Some(name));
        status.refused = refusals.map(|refusal| Refusal { version: None, ..refusal }).collect();
        status.history = version.change.into_iter().collect();
        status.commit = version.commit;
        status.target_revision = version.target_revision;
        status.stable_revision = version.stable_revision;
        status.progress = version.progress;
    }
    Ok(set)
}
