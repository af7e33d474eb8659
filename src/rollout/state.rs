//! What the status remembers of each version: its target, its stable revision, its step, and what was rejected.

use jiff::Timestamp;

use super::holds::Hold;
use super::model::{Candidate, Notice};
use super::text::{self, MAX_MESSAGE, clip};
use super::version_state::VersionState;
use crate::api::{
    Change, Check, CheckStatus, ConfigMapSet, ConfigMapSetSpec, ConfigMapSetStatus, HistoryEntry, Outcome, Reason,
    Rejection, RevisionName, Suspect, Times, Verdict, VersionStatus,
};
use crate::revision::fingerprint;

/// The main version's index among the versions. The others follow in the spec's order.
pub const MAIN: usize = 0;
pub const MAX_REJECTED: usize = 100;
const MAX_CAUSE: usize = 1280;
/// Older rejections keep only the start of their cause, so that the status stays small.
const FULL_CAUSES: usize = 4;
const MAX_LINE: usize = 200;

pub struct RolloutState {
    pub versions: Vec<VersionState>,
    pub rejected: Vec<Rejection>,
    pub history: Vec<HistoryEntry>,
    pub notices: Vec<Notice>,
    pub analysis: Vec<CheckStatus>,
    pub hold: Option<Hold>,
    /// What cmset cannot use in `spec.rollout`.
    pub flaw: Option<String>,
    /// How many the spec has of each.
    pub steps: usize,
    pub checks: usize,
    pub now: Timestamp,
}

impl RolloutState {
    pub fn open(set: &ConfigMapSet, status: &ConfigMapSetStatus, now: Timestamp) -> Self {
        let index = |step: Option<i32>| step.and_then(|step| usize::try_from(step).ok());
        let known = status.all_versions();
        let version = |name: Option<&String>| {
            let known =
                known.iter().find(|known| known.name == name.map_or("", String::as_str)).cloned().unwrap_or_default();
            VersionState {
                name: name.cloned(),
                commit: known.commit,
                change: known.change,
                target: known.target_revision,
                stable: known.stable_revision,
                step: index(known.current_step),
                step_started_at: known.step_started_at,
                progress: known.progress,
                hidden: None,
                hidden_off_stable: None,
                awaits_readings: false,
                awaits_baseline: false,
            }
        };
        let names = std::iter::once(None).chain(set.spec.versions.iter().map(|version| Some(&version.name)));
        let mut versions: Vec<_> = names.map(version).collect();
        let steps = set.spec.rollout.steps.len();
        for (index, version) in versions.iter_mut().enumerate() {
            if version.step.is_some_and(|step| step >= steps) {
                version.enter_step(steps, steps, now);
            }
            // The pins of a set that comes back from a backup are not new.
            if status.observed_generation <= 0 {
                version.progress.pin = pin_of(&set.spec, index);
            }
        }
        let (rejected, history) = (status.rejected.clone(), status.history.clone());
        let checks = &set.spec.rollout.analysis;
        let is_in_spec = |status: &&CheckStatus| {
            checks.iter().any(|check| check.name == status.name && source_of(check) == status.source)
                && versions.iter().any(|version| version.name == status.version)
        };
        let analysis = status.analysis.iter().filter(is_in_spec).cloned().collect();
        Self {
            versions,
            rejected,
            history,
            notices: Vec::new(),
            analysis,
            hold: None,
            flaw: None,
            steps,
            checks: checks.len(),
            now,
        }
    }

    /// However many commits have come since, what pods may go back to keeps its entry.
    pub fn trim_history(&mut self, limit: usize) {
        let VersionState { stable, progress, .. } = &self.versions[MAIN];
        let overtaken = progress.overtaken.iter().map(|trial| &trial.revision);
        let newest = |revision: &RevisionName| self.history.iter().position(|entry| entry.revision == *revision);
        let needed: Vec<_> =
            stable.iter().chain(&progress.previous_revision).chain(overtaken).filter_map(newest).collect();
        let spare = (1..self.history.len()).rev().filter(|at| !needed.contains(at));
        spare.take(self.history.len().saturating_sub(limit)).for_each(|at| drop(self.history.remove(at)));
    }

    pub fn aim(&mut self, index: usize, candidate: &Candidate) {
        let checks_passed = self.checks_passed(index);
        let version = &mut self.versions[index];
        version.commit.clone_from(&candidate.commit);
        if version.target.as_ref() == Some(&candidate.revision) {
            // An earlier release kept no change for a version.
            version.change.get_or_insert_with(|| entry(candidate, None));
            return;
        }
        let overtaken = version.overtaken_by(&candidate.revision, checks_passed);
        version.target = Some(candidate.revision.clone());
        let entry = version.change.insert(entry(candidate, Some(self.now))).clone();
        if version.progress.previous_revision == version.target {
            version.go_back_to(candidate.revision.clone());
        }
        let message = format!("{} is the target", version.describe());
        self.begin(index);
        self.versions[index].progress.overtaken = overtaken;
        self.notify(Reason::NewTarget, &message);
        if index == MAIN {
            if let Some(last) = self.history.first_mut().filter(|last| last.outcome == Outcome::Progressing) {
                let is_rejected = self.rejected.iter().any(|rejection| rejection.revision == last.revision);
                last.outcome = if is_rejected { Outcome::Rejected } else { Outcome::Superseded };
            }
            self.history.insert(0, entry);
        }
    }

    pub fn notice_pin(&mut self, index: usize, pin: Option<String>, candidate: &Candidate) {
        let answers = |pin: &String| {
            candidate.revision.as_str() == pin || candidate.commit.as_ref().is_some_and(|commit| commit.matches(pin))
        };
        if self.versions[index].progress.pin == pin || pin.as_ref().is_some_and(|pin| !answers(pin)) {
            return;
        }
        if pin.is_some() && self.lift(&candidate.revision) {
            let message = format!("{} is pinned, so it is tried again", self.versions[index].describe());
            self.notify(Reason::Retrying, &message);
        }
        self.versions[index].progress.pin = pin;
    }

    fn begin(&mut self, index: usize) {
        let version = &mut self.versions[index];
        version.end_rollout();
        version.progress.started_at = Some(self.now);
        version.enter_step(0, self.steps, self.now);
    }

    /// The revision has passed its trial on the version's pods.
    pub fn pass(&mut self, index: usize, revision: RevisionName) {
        let version = &mut self.versions[index];
        let mut entry = self.history.iter_mut().find(|entry| index == MAIN && entry.revision == revision);
        entry.iter_mut().for_each(|entry| entry.outcome = Outcome::Stable);
        let what = match version.target.as_ref() == Some(&revision) {
            true => version.describe(),
            false => version.named(text::content(entry.map(|entry| &entry.change), &revision)),
        };
        version.make_stable(Some(revision), Some(self.now));
        self.notify(Reason::Stable, &format!("{what} passed its trial"));
        self.settle();
    }

    pub fn reject(&mut self, index: usize, cause: &str, requested: bool, suspects: Vec<Suspect>) {
        let VersionState { target: Some(revision), change, progress, .. } = self.versions[index].clone() else {
            return;
        };
        self.rejected.retain(|rejection| rejection.revision != revision);
        let rejection = Rejection {
            revision,
            commit: change.and_then(|entry| entry.change.commit),
            cause: clip(cause, MAX_CAUSE),
            requested,
            at: Some(self.now),
            second_try: progress.second_try,
            suspects,
        };
        self.rejected.insert(0, rejection);
        if let Some(older) = self.rejected.get_mut(FULL_CAUSES) {
            older.cause = clip(&older.cause, MAX_LINE);
        }
        let unused = |rejection: &Rejection| self.aiming_at(&rejection.revision).is_empty();
        if let Some(oldest) = self.rejected.iter().rposition(unused).filter(|_| self.rejected.len() > MAX_REJECTED) {
            self.rejected.remove(oldest);
        }
        self.settle();
    }

    /// Whether the revision had been rejected.
    pub fn lift(&mut self, revision: &RevisionName) -> bool {
        let was_rejected = self.is_rejected(revision);
        if was_rejected {
            self.rejected.retain(|rejection| rejection.revision != *revision);
            self.aiming_at(revision).into_iter().for_each(|index| self.begin(index));
        }
        was_rejected
    }

    /// Restores what the rest relies on: no stable revision is rejected, what is stable for the main version
    /// needs no trial in another, and only a target on trial has a rollout under way.
    pub fn settle(&mut self) {
        for index in 0..self.versions.len() {
            let mut version = std::mem::take(&mut self.versions[index]);
            version.progress.overtaken.retain(|trial| !self.is_rejected(&trial.revision));
            version.progress.previous_revision.take_if(|previous| self.is_rejected(previous));
            if version.stable.as_ref().is_some_and(|stable| self.is_rejected(stable)) {
                (version.stable, version.progress.stable_commit) = (version.progress.previous_revision.take(), None);
                (version.progress.stable_at, version.progress.failing_since) = (None, None);
            }
            let proven = index != MAIN && version.target.is_some() && version.target == self.versions[MAIN].stable;
            // A freeze holds that too, unless the version has no stable revision for its pods to leave.
            let is_held =
                self.hold.as_ref().is_some_and(|hold| hold.reason != Reason::Paused) && version.stable.is_some();
            if proven && version.stable != version.target && !is_held {
                version.make_stable(version.target.clone(), None);
            }
            self.versions[index] = version;
            if self.on_trial(index).is_none() {
                self.versions[index].end_rollout();
            }
        }
    }

    pub fn rejection(&self, revision: &RevisionName) -> Option<&Rejection> {
        self.rejected.iter().find(|rejection| rejection.revision == *revision)
    }

    pub fn is_rejected(&self, revision: &RevisionName) -> bool {
        self.rejection(revision).is_some()
    }

    pub fn is_stable(&self, revision: &RevisionName) -> bool {
        self.versions.iter().any(|version| version.stable.as_ref() == Some(revision))
    }

    pub fn aiming_at(&self, revision: &RevisionName) -> Vec<usize> {
        (0..self.versions.len()).filter(|&index| self.versions[index].target.as_ref() == Some(revision)).collect()
    }

    /// The version's target, unless it is stable or rejected.
    pub fn on_trial(&self, index: usize) -> Option<&RevisionName> {
        let version = &self.versions[index];
        version.target.as_ref().filter(|target| version.stable != version.target && !self.is_rejected(target))
    }

    /// What the version's pods go back to.
    pub fn baseline(&self, index: usize) -> Option<&RevisionName> {
        self.versions[index].stable.as_ref().or(self.versions[MAIN].stable.as_ref())
    }

    /// What the checks say of the version's present attempt.
    pub fn checks_of(&self, index: usize) -> impl Iterator<Item = &CheckStatus> {
        let VersionState { name, target, progress, .. } = &self.versions[index];
        self.analysis.iter().filter(move |it| {
            (&it.version, Some(&it.revision), Some(it.started_at)) == (name, target.as_ref(), progress.started_at)
        })
    }

    /// Whether no check holds the version's target: all have passed, or are overruled, or there is no analysis.
    pub fn checks_passed(&self, index: usize) -> bool {
        let version = &self.versions[index];
        let passed = self.checks_of(index).filter(|check| check.verdict == Verdict::Passed).count();
        self.baseline(index).is_none()
            || (!version.awaits_readings && (version.progress.promoted || passed == self.checks))
    }

    pub fn notify(&mut self, reason: Reason, message: &str) {
        self.notices.push(Notice { warning: false, reason, message: clip(message, MAX_MESSAGE) });
    }

    pub fn warn(&mut self, reason: Reason, message: &str) {
        self.notices.push(Notice { warning: true, reason, message: clip(message, MAX_MESSAGE) });
    }

    /// Writes what it remembers into `status`, leaving the counts at zero.
    pub fn close(&self, status: &mut ConfigMapSetStatus) {
        let main = self.versions[MAIN].clone();
        status.history.clone_from(&self.history);
        let outcome = |version: &VersionState, revision: &RevisionName| match revision {
            revision if self.is_rejected(revision) => Outcome::Rejected,
            revision if version.stable.as_ref() == Some(revision) => Outcome::Stable,
            _ => Outcome::Progressing,
        };
        if let Some(entry) = status.history.first_mut() {
            entry.outcome = outcome(&main, &entry.revision);
        }
        status.rejected.clone_from(&self.rejected);
        status.analysis.clone_from(&self.analysis);
        status.short_commit = main.commit.as_ref().map(|commit| commit.short().to_owned());
        status.commit = main.commit;
        status.target_revision = main.target;
        status.stable_revision = main.stable;
        status.current_step = main.step.map(text::count);
        status.step_started_at = main.step_started_at;
        status.progress = main.progress;
        let version = |version: VersionState| VersionStatus {
            change: version
                .change
                .clone()
                .map(|entry| HistoryEntry { outcome: outcome(&version, &entry.revision), ..entry }),
            name: version.name.unwrap_or_default(),
            commit: version.commit,
            target_revision: version.target,
            stable_revision: version.stable,
            replicas: 0,
            updated_replicas: 0,
            current_step: version.step.map(text::count),
            step_started_at: version.step_started_at,
            progress: version.progress,
        };
        status.versions = self.versions.iter().skip(1).cloned().map(version).collect();
    }
}

/// A fingerprint of what a check measures.
pub fn source_of(check: &Check) -> String {
    let scraped = check.scrape.as_ref().map(|it| (it.port, &it.path, &it.count, &it.out_of));
    let called = check.http.as_ref().map(|it| (it.port, &it.path, &it.method));
    fingerprint(&(scraped, called, check.prometheus.as_ref().map(|it| &it.query)))
}

fn entry(candidate: &Candidate, seen_at: Option<Timestamp>) -> HistoryEntry {
    let Candidate { change, revision, settings, .. } = candidate.clone();
    let change = Change { author: clip(&change.author, MAX_LINE), subject: clip(&change.subject, MAX_LINE), ..change };
    HistoryEntry {
        change,
        revision,
        settings,
        outcome: Outcome::Progressing,
        times: Times { seen_at, ..Times::default() },
    }
}

pub fn pin_of(spec: &ConfigMapSetSpec, index: usize) -> Option<String> {
    match index.checked_sub(1).map(|index| &spec.versions[index]) {
        None => spec.source.git.as_ref()?.reference.commit.clone(),
        Some(version) => {
            version.revision.as_ref().map(ToString::to_string).or_else(|| version.reference.as_ref()?.commit.clone())
        }
    }
}
