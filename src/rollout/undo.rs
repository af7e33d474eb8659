//! Which commits to undo in git, to take a set's main version back.

use super::recall::settings;
use crate::api::{CommitId, ConfigMapSet, ConfigMapSetStatus, Outcome};

#[derive(Debug, PartialEq)]
pub struct Undo {
    pub commit: CommitId,
    pub last_good: CommitId,
    /// Whether the commit is the only change since that.
    pub is_alone: bool,
    /// Whether it was refused or rejected, or pods are failing on it.
    pub is_blamed: bool,
}

/// As `cmset revert --commit` takes it.
impl std::fmt::Display for Undo {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let after = if self.is_alone { String::new() } else { format!("{}..", self.last_good.short()) };
        write!(out, "{after}{}", self.commit.short())
    }
}

/// What is blamed, or else the changes that gave the target. Absent if the spec made the change, or the status cannot tell.
pub fn undo(set: &ConfigMapSet) -> Option<Undo> {
    let status = set.status.as_ref()?;
    if let Some(refusal) = status.refusal() {
        let (commit, last_good) = refusal.first_commit.clone().zip(status.commit.clone())?;
        let is_alone = refusal.change.commit.as_ref() == Some(&commit) && refusal.change.remark().is_none();
        return Some(Undo { commit, last_good, is_alone, is_blamed: true });
    }
    since_last_good(status, &settings(set))
}

fn since_last_good(status: &ConfigMapSetStatus, settings: &str) -> Option<Undo> {
    let is_stable = status.target_revision == status.stable_revision;
    let good = if is_stable { &status.progress.previous_revision } else { &status.stable_revision };
    let good = status.history.iter().position(|entry| Some(&entry.revision) == good.as_ref())?;
    let entries =
        Some(&status.history[..=good]).filter(|it| good > 0 && it.iter().all(|it| it.settings == settings))?;
    // Commits on top of a rejected one fail for its sake, and are kept.
    let rejected = entries.iter().take_while(|entry| entry.outcome == Outcome::Rejected).count().min(good);
    // If a revert among them has not helped, the first was not the only bad one.
    let was_tried = entries[..rejected].iter().any(|entry| entry.change.subject.starts_with("Revert "));
    let blamed = if was_tried { 0 } else { rejected.saturating_sub(1) };
    let is_alone = blamed + 1 == good && entries[blamed].change.remark().is_none();
    Some(Undo {
        commit: entries[blamed].change.commit.clone()?,
        last_good: entries[good].change.commit.clone()?,
        is_alone,
        is_blamed: rejected > 0 || status.progress.failing_since.is_some(),
    })
}
