//! What a set's status remembers of commits.

use super::model::Candidate;
use crate::api::{Change, ConfigMapSet};
use crate::revision::{Selection, fingerprint};

/// A fingerprint of what, beside a commit, decides the set's files.
pub fn settings(set: &ConfigMapSet) -> String {
    let source = &set.spec.source;
    fingerprint(&(source.git.as_ref().map(|git| &git.repository), &source.config_map, Selection::of(source)))
}

/// A short sha that has been resolved keeps its commit, even if a later one shares its digits.
pub fn expanded(set: &ConfigMapSet, sha: &str) -> String {
    let Some(status) = &set.status else { return sha.to_owned() };
    let versions = status.versions.iter().map(|version| &version.commit);
    let mut known =
        [&status.commit].into_iter().chain(versions).chain(status.pins.iter().map(|pin| &pin.commit)).flatten();
    known.find(|commit| commit.matches(sha)).map_or_else(|| sha.to_owned(), ToString::to_string)
}

/// What the status remembers of a commit that was built with today's source settings, so that git is not needed.
pub fn remembered(set: &ConfigMapSet, sha: &str) -> Option<Candidate> {
    let status = set.status.as_ref()?;
    let settings = settings(set);
    let sha = expanded(set, sha);
    let mut built_alike = status.history.iter().filter(|entry| entry.settings == settings);
    let listed = built_alike.find_map(|entry| Some((entry, entry.change.matches(&sha)?)));
    // A commit that changed none of the set's files has no entry of its own.
    let head = status.commit.as_ref().filter(|commit| commit.matches(&sha));
    let newest = status
        .history
        .first()
        .filter(|entry| entry.settings == settings && Some(&entry.revision) == status.target_revision.as_ref());
    let (entry, commit) = listed.or(newest.zip(head))?;
    let change = Change {
        tip: Some(commit.clone()).filter(|tip| Some(tip) != entry.change.commit.as_ref()),
        earlier_commits: 0,
        ..entry.change.clone()
    };
    Some(Candidate { revision: entry.revision.clone(), commit: Some(commit.clone()), change, settings })
}
