//! Which commits are the awaited one or descend from it.

use std::collections::BTreeMap;

use crate::api::{ConfigMapSet, ConfigMapSetStatus, GitRef, HistoryEntry, Refusal, VersionStatus};
use crate::cli::clone::{self, git};

pub struct Lineage<'a> {
    sha: &'a str,
    /// What the clone in the current folder said of each; absent where it could not tell.
    known: BTreeMap<String, Option<bool>>,
    /// Likewise, whether each of the remote's branches has the awaited commit.
    on_branch: BTreeMap<String, Option<bool>>,
}

impl<'a> Lineage<'a> {
    pub fn of(sha: &'a str) -> Self {
        Self { sha, known: BTreeMap::new(), on_branch: BTreeMap::new() }
    }

    async fn covers(&mut self, commit: &str) -> Option<bool> {
        if commit.starts_with(self.sha) || self.sha.starts_with(commit) {
            return Some(true);
        }
        if !self.known.contains_key(commit) {
            let mut answer = clone::is_ancestor(self.sha, commit).await;
            // Someone else pushed after this clone was made.
            if answer.is_none() && self.fetch().await {
                answer = clone::deepen_until(async || clone::is_ancestor(self.sha, commit).await).await;
            }
            self.known.insert(commit.to_owned(), answer);
        }
        self.known.get(commit).copied().flatten()
    }

    /// Whether this is a clone with the awaited commit, and is now up to date.
    async fn fetch(&self) -> bool {
        clone::deepen_until(async || clone::commit(self.sha).await.ok()).await.is_some()
            && git(&["fetch", "--quiet"]).env("GIT_TERMINAL_PROMPT", "0").bytes().await.is_ok()
    }

    /// Whether the version's stable revision came from the awaited commit or a descendant.
    pub async fn covers_stable(&mut self, version: &VersionStatus, status: &ConfigMapSetStatus) -> bool {
        for (index, entry) in status.history.iter().enumerate() {
            if let Some(commit) = entry.change.tip.as_ref().or(entry.change.commit.as_ref())
                && Some(&entry.revision) == version.stable_revision.as_ref()
                && self.covers(commit.as_str()).await.unwrap_or(came_before(&status.history[index..], self.sha))
            {
                return true;
            }
        }
        false
    }

    /// A pin holds only the main version. Another may still bring the commit, unless it is pinned or its branch lacks it.
    pub async fn may_come_by_a_version(&mut self, set: &ConfigMapSet) -> bool {
        for version in set.spec.versions.iter().filter(|version| version.revision.is_none()) {
            let branch = match &version.reference {
                Some(GitRef { commit: Some(_), .. }) => continue,
                reference => reference.as_ref().and_then(GitRef::followed_branch),
            };
            let Some(branch) = branch.filter(|branch| *branch != "HEAD") else { return true };
            if !self.on_branch.contains_key(branch) {
                let theirs = format!("refs/remotes/origin/{branch}");
                let answer = if self.fetch().await { clone::is_ancestor(self.sha, &theirs).await } else { None };
                self.on_branch.insert(branch.to_owned(), answer);
            }
            if self.on_branch.get(branch) != Some(&Some(false)) {
                return true;
            }
        }
        false
    }

    pub fn is_certain(&self) -> bool {
        self.known.values().all(Option::is_some)
    }

    /// The refusal of a ref that has the awaited commit, if there is one.
    pub async fn refusal<'s>(&mut self, status: &'s ConfigMapSetStatus) -> Option<&'s Refusal> {
        for refusal in &status.refused {
            let Some(tip) = refusal.change.tip.as_ref().or(refusal.change.commit.as_ref()) else { continue };
            if refusal.change.matches(self.sha).is_some() || self.covers(tip.as_str()).await == Some(true) {
                return Some(refusal);
            }
        }
        None
    }

    pub async fn is_named_in(&mut self, message: &str) -> bool {
        let words = message.split("commit ").skip(1).filter_map(|rest| rest.get(..7));
        for sha in words.filter(|word| crate::api::is_commit_prefix(word)) {
            if self.covers(sha).await == Some(true) {
                return true;
            }
        }
        false
    }

    pub async fn version_with_it(&mut self, status: &ConfigMapSetStatus) -> Option<VersionStatus> {
        for version in status.all_versions() {
            let Some(commit) = &version.commit else { continue };
            let followed =
                version.name.is_empty() && status.progress.pin.is_none() && came_before(&status.history, self.sha);
            if self.covers(commit.as_str()).await.unwrap_or(followed) {
                return Some(version);
            }
        }
        None
    }
}

/// Without a clone, the history has to do: the set had the commit, and its first entry is no older.
fn came_before(history: &[HistoryEntry], sha: &str) -> bool {
    let entry = history.iter().find(|entry| entry.change.matches(sha).is_some());
    entry.zip(history.first()).is_some_and(|(entry, newest)| newest.change.time >= entry.change.time)
}
