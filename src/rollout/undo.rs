//! Which commits to undo in git, to take a set's main version back.

use super::history::settings;
use crate::api::{CommitId, ConfigMapSet, Outcome};

#[derive(Debug, PartialEq)]
pub struct Undo {
    pub commit: CommitId,
    /// Absent in a set that has had no stable revision.
    pub last_good: Option<CommitId>,
    /// Whether the commit is the only change since that.
    pub is_alone: bool,
    /// Whether it was refused or rejected, or pods are failing on it.
    pub is_blamed: bool,
    /// Whether the status names a later commit, which failed for its sake.
    pub has_later: bool,
}

impl Undo {
    /// As `cmset revert --commit` takes it.
    pub fn range(&self) -> String {
        let after = self.last_good.as_ref().map(|good| format!("{}..", good.short()));
        after.unwrap_or_default() + self.commit.short()
    }
}

/// The same, but a lone commit is named alone.
impl std::fmt::Display for Undo {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&if self.is_alone { self.commit.short().into() } else { self.range() })
    }
}

/// What is blamed, or else the changes that gave the target. Absent if the spec made the change, or the status cannot tell.
pub fn undo(set: &ConfigMapSet) -> Option<Undo> {
    undo_before(set, 0)
}

/// What was rejected before the later targets, if those have neither passed a trial nor failed one.
/// The status cannot tell whether they descend from it.
pub fn undo_before_trial(set: &ConfigMapSet) -> Option<Undo> {
    let on_trial = set.status.iter().filter(|status| status.target_revision != status.stable_revision);
    let entries = on_trial.flat_map(|status| &status.history);
    let unproved = entries.take_while(|entry| matches!(entry.outcome, Outcome::Progressing | Outcome::Superseded));
    undo_before(set, unproved.count()).filter(|undo| undo.is_blamed)
}

/// Leaves out the newest `kept` entries of the history.
fn undo_before(set: &ConfigMapSet, kept: usize) -> Option<Undo> {
    let status = set.status.as_ref()?;
    if let Some(refusal) = status.refusal() {
        let (commit, good) = refusal.first_commit.clone().zip(status.commit.clone())?;
        let has_later = refusal.change.commit.as_ref() != Some(&commit);
        let is_alone = !has_later && refusal.change.remark().is_none();
        return Some(Undo { commit, last_good: Some(good), is_alone, is_blamed: true, has_later });
    }
    let is_stable = status.target_revision == status.stable_revision;
    let good = if is_stable { &status.progress.previous_revision } else { &status.stable_revision };
    let at = status.history.iter().position(|entry| Some(&entry.revision) == good.as_ref());
    let since = at.or(status.stable_revision.is_none().then_some(status.history.len()))?;
    let (entries, good) = (status.history.get(kept..since)?, status.history.get(since));
    if entries.iter().chain(good).any(|entry| entry.settings != settings(set)) {
        return None;
    }
    // Commits on top of one that failed fail for its sake, and are kept. If a revert among them has not helped, the
    // first was not the only bad one.
    let failed = entries.iter().take_while(|entry| status.rejection(&entry.revision).is_some_and(|it| !it.requested));
    let was_tried = failed.clone().any(|entry| entry.change.subject.starts_with("Revert "));
    let later = if was_tried { 0 } else { failed.count().saturating_sub(1) };
    let change = &entries.get(later).filter(|it| good.is_some() || !it.change.approximate)?.change;
    Some(Undo {
        commit: change.commit.clone()?,
        last_good: good.and_then(|good| good.change.commit.clone()),
        is_alone: good.is_none() || (later + 1 == entries.len() && change.remark().is_none()),
        is_blamed: entries[0].outcome == Outcome::Rejected || status.progress.failing_since.is_some(),
        has_later: later > 0,
    })
}
