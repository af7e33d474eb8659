//! What a touched set's place among the other manifests means for it.

use super::manifests::{Declared, Manifests, SetId};

/// `is_changed` tells the sets whose files the change changes.
pub fn notes(id: &SetId, manifests: &Manifests, is_changed: impl Fn(&SetId) -> bool) -> Vec<String> {
    let Some([old, Some(set)]) = manifests.sets.get(id) else { return Vec::new() };
    let mut notes = Vec::new();
    if id.file.is_some() {
        notes.push("another file has a set of this name and namespace, so they must go to different clusters".into());
    }
    if let Some(git) = set.spec.source.git.as_ref().filter(|_| set.has_other_repositories) {
        notes.push(format!("its ConfigRepository {} is not among these manifests", git.repository));
    }
    if old.as_ref().and_then(Declared::address).zip(set.address()).is_some_and(|(old, new)| old != new) {
        notes.push("its ConfigRepository has another URL, and pods get that repository's files".into());
    }
    if let Some((advance, repository)) = set.spec.advance.as_ref().zip(set.repository.as_ref())
        && !repository.is_writable(&advance.branch)
    {
        notes.push(format!("it cannot advance branch {}, which is not among writableBranches", advance.branch));
    }
    if let Some(branch) = set.reference().and_then(|it| it.followed_branch()).filter(|_| is_changed(id)) {
        let advances = |other: &Declared| other.spec.advance.as_ref().is_some_and(|it| it.branch == branch);
        let ahead = manifests.sets.iter().filter(|(_, [_, other])| other.as_ref().is_some_and(advances));
        let ahead: Vec<_> = ahead.map(|(id, _)| id).collect();
        if let Some(first) = ahead.first().filter(|_| !ahead.iter().any(|id| is_changed(id))) {
            let first = first.label();
            notes
                .push(format!("no earlier trial: the files of {first} stay the same, so it advances {branch} at once"));
        }
    }
    notes
}
