//! What a set's status says, for all who read one.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::{
    Change, CheckStatus, CommitId, ConditionExt, ConditionType, ConfigMapSet, ConfigMapSetStatus, HistoryEntry,
    Outcome, Reason, Refusal, Rejection, RevisionName, VersionStatus,
};

impl ConfigMapSet {
    /// Absent while the status describes an earlier spec.
    pub(crate) fn current_status(&self) -> Option<&ConfigMapSetStatus> {
        self.status.as_ref().filter(|status| Some(status.observed_generation) == self.metadata.generation)
    }
}

impl ConfigMapSetStatus {
    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        kind.find(&self.conditions)
    }

    /// Whether the condition is there, and `True`.
    pub fn is_true(&self, kind: ConditionType) -> bool {
        self.condition(kind).is_some_and(Condition::is_true)
    }

    /// Whether the condition is there, and `False`.
    pub fn is_false(&self, kind: ConditionType) -> bool {
        self.condition(kind).is_some_and(Condition::is_false)
    }

    /// Whether `SourceReady` says that the set's ConfigRepository is suspended.
    pub fn is_suspended(&self) -> bool {
        self.condition(ConditionType::SourceReady).is_some_and(|source| source.reason() == Reason::Suspended)
    }

    /// The main version, with an empty name and the counts of the whole set, and then the others.
    pub fn all_versions(&self) -> Vec<VersionStatus> {
        let main = VersionStatus {
            name: String::new(),
            commit: self.commit.clone(),
            target_revision: self.target_revision.clone(),
            stable_revision: self.stable_revision.clone(),
            replicas: self.replicas,
            updated_replicas: self.updated_replicas,
            current_step: self.current_step,
            step_started_at: self.step_started_at,
            progress: self.progress.clone(),
            change: self.history.first().filter(|it| Some(&it.revision) == self.target_revision.as_ref()).cloned(),
        };
        std::iter::once(main).chain(self.versions.iter().cloned()).collect()
    }

    /// The targets, the stable revisions and the pinned ones, but for any that is rejected.
    pub fn revisions_in_use(&self) -> Vec<RevisionName> {
        let of_versions = self.all_versions().into_iter().flat_map(|it| [it.target_revision, it.stable_revision]);
        let named = of_versions.chain(self.pins.iter().map(|pin| pin.revision.clone())).flatten();
        named.filter(|revision| self.rejection(revision).is_none()).collect()
    }

    /// What to compare `revision` with: one that was stable if there is any, as most pods never ran a rejected one.
    pub fn replaced_by(&self, revision: Option<&RevisionName>) -> Option<&RevisionName> {
        let kept = self.history.iter().filter(|entry| entry.outcome == Outcome::Stable);
        let mut earlier = self.stable_revision.iter().chain(kept.chain(&self.history).map(|entry| &entry.revision));
        earlier.find(|earlier| Some(*earlier) != revision)
    }

    /// The newest change that gave `revision`, if the status still has one.
    pub fn change_to(&self, revision: &RevisionName) -> Option<&Change> {
        let mut entries = self.history.iter().chain(self.versions.iter().filter_map(|it| it.change.as_ref()));
        entries.find(|entry| entry.revision == *revision).map(|entry| &entry.change)
    }

    /// The checks of the revisions that are targets now.
    pub fn current_checks(&self) -> impl Iterator<Item = &CheckStatus> {
        let target = |version: &Option<String>| match version {
            None => self.target_revision.as_ref(),
            Some(name) => self.versions.iter().find(|it| it.name == *name)?.target_revision.as_ref(),
        };
        self.analysis.iter().filter(move |check| target(&check.version) == Some(&check.revision))
    }

    /// Those of the version's present attempt; none once its trial has ended.
    pub fn checks_on_trial(&self, version: &VersionStatus) -> impl Iterator<Item = &CheckStatus> {
        let attempt = (version.name.as_str(), version.progress.started_at);
        self.current_checks()
            .filter(move |it| (it.version.as_deref().unwrap_or_default(), Some(it.started_at)) == attempt)
    }

    /// The change that gave `revision` to the main version last.
    pub fn entry_of(&self, revision: &RevisionName) -> Option<&HistoryEntry> {
        self.history.iter().find(|entry| entry.revision == *revision)
    }

    /// For the history's entry at this index, which was overtaken: the first later one that was judged, and whether that
    /// proved it too. One that went back to earlier files proves nothing of it.
    pub fn verdict_after(&self, at: usize) -> Option<(&HistoryEntry, bool)> {
        let (later, older) = self.history.split_at_checked(at)?;
        let judged = later.iter().rfind(|it| matches!(it.outcome, Outcome::Stable | Outcome::Rejected))?;
        let goes_back = older.iter().skip(1).any(|it| it.revision == judged.revision);
        Some((judged, judged.outcome == Outcome::Stable && !goes_back))
    }

    /// The main version's refused commit.
    pub fn refusal(&self) -> Option<&Refusal> {
        self.refused.iter().find(|refusal| refusal.version.is_none())
    }

    pub fn rejection(&self, revision: &RevisionName) -> Option<&Rejection> {
        self.rejected.iter().find(|rejection| rejection.revision == *revision)
    }

    /// Every commit that the status knows, with its revision, the present ones first.
    pub(crate) fn commits(&self) -> impl Iterator<Item = (CommitId, RevisionName)> {
        let targets = self.all_versions().into_iter().map(|version| (version.commit, version.target_revision));
        let pins = self.pins.iter().map(|pin| (pin.commit.clone(), pin.revision.clone()));
        let entries = self.history.iter().chain(self.versions.iter().filter_map(|version| version.change.as_ref()));
        let history = entries.flat_map(|it| {
            [&it.change.commit, &it.change.tip].map(|commit| (commit.clone(), Some(it.revision.clone())))
        });
        let stable = self.versions.iter().map(|it| (it.progress.stable_commit.clone(), it.stable_revision.clone()));
        targets.chain(pins).chain(history).chain(stable).filter_map(|(commit, revision)| commit.zip(revision))
    }

    /// The commit that changed the files to `revision`, or else any that has them.
    pub(crate) fn commit_of(&self, revision: &RevisionName) -> Option<CommitId> {
        let named = || self.commits().find(|(_, its)| its == revision).map(|(commit, _)| commit);
        let mut waiting = self.all_versions().into_iter().filter_map(|version| version.progress.next);
        let next = || waiting.find(|next| next.revision == *revision)?.commit;
        self.change_to(revision).and_then(|change| change.commit.clone()).or_else(named).or_else(next)
    }
}
