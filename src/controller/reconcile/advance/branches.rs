//! Which of a repository's branches are due to advance, by its sets' statuses.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;

use crate::api::{AdvanceStatus, ConfigMapSet, ConfigRepository, Reason, RevisionName};
use crate::git::{Move, Moved};
use crate::k8s::Key;

pub struct Branch {
    pub wanted: Move,
    /// The sets that ask for it, with their stable revisions.
    pub sets: Vec<(Key, RevisionName)>,
    /// Why it is not pushed.
    pub obstacle: Option<(Reason, String)>,
}

fn advance_of(set: &ConfigMapSet) -> Option<&AdvanceStatus> {
    set.current_status()?.advance.as_ref()
}

fn asks(set: &ConfigMapSet) -> Option<(Move, (Key, RevisionName))> {
    let (advance, branch) = (advance_of(set).filter(|it| it.due)?, set.spec.advance.as_ref()?.branch.clone());
    let wanted =
        Move { branch, commit: advance.commit.clone()?, from: set.spec.source.git.as_ref()?.reference.clone() };
    Some((wanted, (Key::of(&set.metadata), advance.revision.clone()?)))
}

/// A commit carries every set's files. So sets that name the same branch move it only to one that each has proved.
pub fn due(repository: &ConfigRepository, sets: &[Arc<ConfigMapSet>]) -> Vec<Branch> {
    let mut by_branch = BTreeMap::<&str, Vec<&ConfigMapSet>>::new();
    for (set, advance) in sets.iter().filter_map(|set| Some((set, set.spec.advance.as_ref()?))) {
        by_branch.entry(&advance.branch).or_default().push(set);
    }
    let branch = |sets: Vec<&ConfigMapSet>| {
        let (moves, asking): (Vec<_>, _) = sets.iter().filter_map(|set| asks(set)).unzip();
        let wanted = moves.into_iter().next()?;
        let agrees =
            |set: &ConfigMapSet| advance_of(set).is_some_and(|it| it.due && it.commit.as_ref() == Some(&wanted.commit));
        let has_it = |set: &ConfigMapSet| {
            advance_of(set).and_then(|it| it.last.as_ref()).is_some_and(|last| last.commit == wanted.commit)
        };
        let awaited = sets.iter().find(|set| !agrees(set) && !has_it(set)).map(|set| {
            let (branch, name) = (&wanted.branch, set.name_any());
            (
                Reason::AwaitingOtherSets,
                format!("set {name} advances branch {branch} too, and has not proved the same commit"),
            )
        });
        Some(Branch { obstacle: unwritable(repository, &wanted.branch).or(awaited), wanted, sets: asking })
    };
    by_branch.into_values().filter_map(branch).collect()
}

fn unwritable(repository: &ConfigRepository, branch: &str) -> Option<(Reason, String)> {
    let message = || format!("add {branch} to writableBranches of ConfigRepository {}", repository.name_any());
    (!repository.spec.is_writable(branch)).then(|| (Reason::NotWritable, message()))
}

pub fn failure(Move { branch, commit, .. }: &Move, moved: Moved) -> Option<(Reason, String)> {
    let commit = commit.short();
    Some(match moved {
        Moved::Done => return None,
        Moved::Diverged(tip) => (
            Reason::Diverged,
            format!(
                "branch {branch} is at commit {tip}, which commit {commit} lacks, and it is never forced; \
                 merge it into the set's own branch, or delete it"
            ),
        ),
        Moved::Refused(words) => (
            Reason::PushRefused,
            format!(
                "the git host refused to move branch {branch} to commit {commit}; let the repository's credentials \
                 write, and push to that branch if it is protected; it says: {words}"
            ),
        ),
        Moved::Failed(why) => {
            (Reason::PushFailed, format!("branch {branch} was not moved to commit {commit}, and is tried again: {why}"))
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::controller::samples::{metadata, object, revision, set};

    fn asking(name: &str, branch: &str, digit: &str, due: bool) -> Arc<ConfigMapSet> {
        let advance = json!({"revision": revision('1'), "commit": digit.repeat(40), "due": due});
        let status = json!({"observedGeneration": 1, "advance": advance});
        set(json!({"metadata": metadata(name), "spec": {"advance": {"branch": branch}}, "status": status})).into()
    }

    fn obstacles(writable: &[&str], sets: &[Arc<ConfigMapSet>]) -> Vec<Option<Reason>> {
        let spec = json!({"spec": {"url": "https://git.test/a", "writableBranches": writable}});
        let branches = due(&object(json!({"metadata": metadata("config")}), spec), sets);
        branches.into_iter().map(|branch| branch.obstacle.map(|(reason, _)| reason)).collect()
    }

    #[test]
    fn only_writable_branches_move() {
        for (writable, branch, moves) in [
            (&[][..], "stable/web", false),
            (&["stable/*"], "stable/web", true),
            (&["stable/*"], "stable/eu/web", false),
            (&["stable/**"], "stable/eu/web", true),
            (&["stable"], "stable/web", false),
            (&["web"], "stable/web", false),
            (&["[", "main"], "main", true),
        ] {
            let expected = [(!moves).then_some(Reason::NotWritable)];
            assert_eq!(obstacles(writable, &[asking("web", branch, "a", true)]), expected, "{writable:?} {branch}");
        }
    }

    #[test]
    fn sets_that_share_a_branch_move_it_only_to_a_commit_that_each_has_proved() {
        let with = |api| obstacles(&["**"], &[api, asking("web", "stable", "b", true)]);
        assert_eq!(with(asking("api", "stable", "b", true)), [None]);
        assert_eq!(with(asking("api", "stable", "b", false)), [Some(Reason::AwaitingOtherSets)]);
        assert_eq!(with(asking("api", "stable", "a", true)), [Some(Reason::AwaitingOtherSets)]);
        assert_eq!(with(asking("api", "other", "a", false)), [None]);
    }
}
