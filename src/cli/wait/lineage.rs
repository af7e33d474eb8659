//! What the clone knows of the awaited commit: which commits descend from it, and what it gives each set.

use std::collections::BTreeMap;

use kube::ResourceExt;

use crate::api::{
    Change, CommitId, ConfigMapSet, ConfigMapSetStatus, GitRef, HistoryEntry, Refusal, RevisionName, VersionStatus,
};
use crate::cli::clone::{self, git};
use crate::cli::local;
use crate::git::Checkout;

pub struct Lineage<'a> {
    pub sha: &'a str,
    /// Whether each commit descends from the awaited one; absent where the clone could not tell.
    known: BTreeMap<String, Option<bool>>,
    /// Likewise, whether each of the remote's branches has the awaited commit.
    on_branch: BTreeMap<String, Option<bool>>,
    /// By a set's UID, the revision that the awaited commit gives it; absent where that cannot be told.
    revisions: BTreeMap<Option<String>, Option<RevisionName>>,
    is_in_clone: Option<bool>,
    may_be_in_a_tag: Option<bool>,
}

impl<'a> Lineage<'a> {
    pub fn of(sha: &'a str) -> Self {
        Self {
            sha,
            known: BTreeMap::new(),
            on_branch: BTreeMap::new(),
            revisions: BTreeMap::new(),
            is_in_clone: None,
            may_be_in_a_tag: None,
        }
    }

    /// Whether this is a clone with the awaited commit, and with its parent if it has one.
    pub async fn is_in_clone(&mut self) -> bool {
        if self.is_in_clone.is_none() {
            if clone::commit(self.sha).await.is_err() {
                clone::fetch(&[]).await.ok();
            }
            clone::deepen_until(async || clone::commit(&format!("{}^", self.sha)).await.ok()).await;
            self.is_in_clone = Some(clone::commit(self.sha).await.is_ok());
        }
        self.is_in_clone == Some(true)
    }

    /// Whether the commit changes the set's files, or comes with earlier commits that do and have yet to arrive.
    pub async fn changes(&mut self, set: &ConfigMapSet) -> bool {
        let mut before = vec![format!("{}^", self.sha)];
        if let Some((commit, git)) = last_seen(set).zip(set.spec.source.git.as_ref()) {
            let GitRef { commit: pin, tag, semver, .. } = &git.reference;
            match (self.covers(commit.as_str()).await, git.reference.followed_branch()) {
                // It is of another repository.
                (None, _) => return false,
                (Some(true), _) => {}
                _ if pin.is_some() => {}
                // Another branch may get the commit later, but what it lacks besides is not this push's doing.
                (_, Some(branch)) if self.is_on_branch(branch).await == Some(false) => {}
                _ if (tag.is_some() || semver.is_some()) && !self.may_be_in_a_tag().await => return false,
                _ => before.push(commit.to_string()),
            }
        }
        let Ok(checkout) = Checkout::find() else { return false };
        let build =
            |commit: &str| checkout.tree(Some(commit)).ok().map(|tree| (local::build(&checkout, &tree, set), tree));
        let Some((new, tree)) = build(self.sha) else { return false };
        before
            .iter()
            .any(|commit| build(commit).map_or(new.is_ok(), |old| !local::is_same([(&old.0, &old.1), (&new, &tree)])))
    }

    /// A version that is at the commit shows what it gives, with no clone.
    pub fn note(&mut self, set: &ConfigMapSet, version: &VersionStatus) {
        if version.commit.as_ref().is_some_and(|commit| commit.matches(self.sha)) {
            self.revisions.insert(set.uid(), version.target_revision.clone());
        }
    }

    /// Whether the commit's files are the version's stable revision. That shows a commit that changed none of them to
    /// be delivered, whatever becomes of later ones.
    pub async fn gives_stable(&mut self, set: &ConfigMapSet, version: &VersionStatus) -> bool {
        if !self.revisions.contains_key(&set.uid()) {
            let build = |checkout: Checkout| local::build(&checkout, &checkout.tree(Some(self.sha))?, set);
            let revision = Checkout::find().and_then(build).ok().map(|built| local::revision(set, &built));
            self.revisions.insert(set.uid(), revision);
        }
        version.stable_revision.is_some() && self.revisions.get(&set.uid()) == Some(&version.stable_revision)
    }

    /// Whether the awaited commit is known to be this one, or to come before it.
    pub async fn precedes(&mut self, commit: Option<&CommitId>) -> bool {
        match commit {
            Some(commit) => self.covers(commit.as_str()).await == Some(true),
            None => false,
        }
    }

    /// Whether the awaited commit is known to come after this one.
    pub async fn came_after(&mut self, commit: Option<&CommitId>) -> bool {
        match commit {
            Some(commit) => self.covers(commit.as_str()).await == Some(false),
            None => false,
        }
    }

    /// Whether `commit` is the awaited one or descends from it. Absent if the clone cannot tell.
    async fn covers(&mut self, commit: &str) -> Option<bool> {
        if commit.starts_with(self.sha) || self.sha.starts_with(commit) {
            return Some(true);
        }
        if !self.known.contains_key(commit) {
            let mut answer = clone::is_ancestor(self.sha, commit).await;
            // Someone else pushed after this clone was made.
            if answer.is_none() && self.fetch().await {
                answer = clone::is_ancestor_deepening(self.sha, commit).await;
            }
            self.known.insert(commit.to_owned(), answer);
        }
        self.known.get(commit).copied().flatten()
    }

    /// Whether this is a clone with the awaited commit, and is now up to date.
    async fn fetch(&self) -> bool {
        clone::deepen_until(async || clone::commit(self.sha).await.ok()).await.is_some()
            && clone::fetch(&[]).await.is_ok()
    }

    /// Whether the version's stable revision came from the awaited commit or a descendant.
    pub async fn covers_stable(&mut self, version: &VersionStatus, status: &ConfigMapSetStatus) -> bool {
        for (index, entry) in status.history.iter().enumerate() {
            if let Some(commit) = tip_of(&entry.change)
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
            if self.is_on_branch(branch).await != Some(false) {
                return true;
            }
        }
        false
    }

    async fn is_on_branch(&mut self, branch: &str) -> Option<bool> {
        if !self.on_branch.contains_key(branch) {
            let theirs = format!("refs/remotes/origin/{branch}");
            let answer = if self.fetch().await { clone::is_ancestor(self.sha, &theirs).await } else { None };
            self.on_branch.insert(branch.to_owned(), answer);
        }
        self.on_branch.get(branch).copied().flatten()
    }

    /// Also if the remote's tags cannot be fetched.
    async fn may_be_in_a_tag(&mut self) -> bool {
        if self.may_be_in_a_tag.is_none() {
            let fetched = clone::fetch(&["--tags"]).await;
            let tags = git(&["tag", "--contains", self.sha]).text().await;
            self.may_be_in_a_tag = Some(fetched.is_err() || !tags.is_ok_and(|tags| tags.is_empty()));
        }
        self.may_be_in_a_tag == Some(true)
    }

    /// Whether the clone could tell the ancestry of the commits that the set is at.
    pub fn is_certain(&self, status: &ConfigMapSetStatus) -> bool {
        let mut commits = status.all_versions().into_iter().filter_map(|version| version.commit);
        commits.all(|commit| self.known.get(commit.as_str()) != Some(&None))
    }

    /// The refusal of a ref that has the awaited commit, if there is one.
    pub async fn refusal<'s>(&mut self, status: &'s ConfigMapSetStatus) -> Option<&'s Refusal> {
        for refusal in &status.refused {
            let Some(tip) = tip_of(&refusal.change) else { continue };
            if refusal.change.matches(self.sha).is_some() || self.covers(tip.as_str()).await == Some(true) {
                return Some(refusal);
            }
        }
        None
    }

    /// Whether the message names the awaited commit or a descendant, as `commit 4f2a9c1`.
    pub async fn is_named_in(&mut self, message: &str) -> bool {
        let words = message.split("commit ").skip(1).filter_map(|rest| rest.get(..7));
        for sha in words.filter(|word| crate::api::is_commit_prefix(word)) {
            if self.covers(sha).await == Some(true) {
                return true;
            }
        }
        false
    }

    /// The first version that is at the awaited commit or a descendant.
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

/// The last commit that the set has judged.
pub fn last_seen(set: &ConfigMapSet) -> Option<&CommitId> {
    let status = set.status.as_ref()?;
    let refused = status.refusal().and_then(|it| tip_of(&it.change));
    refused.or(status.commit.as_ref())
}

/// The commit that the ref was at when the change was seen.
fn tip_of(change: &Change) -> Option<&CommitId> {
    change.tip.as_ref().or(change.commit.as_ref())
}

/// Without a clone, the history has to do: the set had the commit, and its first entry is no older.
fn came_before(history: &[HistoryEntry], sha: &str) -> bool {
    let entry = history.iter().find(|entry| entry.change.matches(sha).is_some());
    entry.zip(history.first()).is_some_and(|(entry, newest)| newest.change.time >= entry.change.time)
}
