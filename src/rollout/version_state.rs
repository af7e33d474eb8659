//! One version's way from revision to revision.

use jiff::Timestamp;

use super::text;
use crate::api::{CommitId, HistoryEntry, Overtaken, Progress, RevisionName};

/// Each overtaken target keeps its revision from being collected, and takes one of the ten places in
/// the status's history.
const MAX_OVERTAKEN: usize = 7;

#[derive(Clone, Default)]
pub struct VersionState {
    /// Absent for the main version.
    pub name: Option<String>,
    pub commit: Option<CommitId>,
    /// The change that gave the target.
    pub change: Option<HistoryEntry>,
    pub target: Option<RevisionName>,
    pub stable: Option<RevisionName>,
    pub step: Option<usize>,
    pub step_started_at: Option<Timestamp>,
    pub progress: Progress,
    /// How many unheard pods may have the target. Worked out once a plan, before it gives the target to others.
    pub hidden: Option<usize>,
    /// Likewise, how many may have any revision that is not proved.
    pub hidden_off_stable: Option<usize>,
    /// A new owner lacks some pods' readings, so the verdicts in the status are not its own.
    pub awaits_readings: bool,
    /// Its first move would leave no pod to compare with, so the stable revision is being measured first.
    pub awaits_baseline: bool,
}

impl VersionState {
    /// The trials that go on when the version takes `next` as its target.
    pub fn overtaken_by(&self, next: &RevisionName, checks_passed: bool) -> Vec<Overtaken> {
        let mut trials = self.progress.overtaken.clone();
        let reached =
            self.target.clone().zip(self.progress.reached_at).filter(|_| self.step.is_none() && checks_passed);
        trials.extend(reached.map(|(revision, reached_at)| Overtaken { revision, reached_at }));
        // A commit that returns to one of them may be undoing those after it.
        trials.truncate(trials.iter().position(|trial| trial.revision == *next).unwrap_or(trials.len()));
        let gap = |at: &usize| trials[*at].reached_at.duration_since(trials[at - 1].reached_at);
        if let Some(closest) = (1..trials.len()).min_by_key(gap).filter(|_| trials.len() > MAX_OVERTAKEN) {
            trials.remove(closest);
        }
        trials
    }

    pub fn enter_step(&mut self, step: usize, steps: usize, now: Timestamp) {
        self.step = (step < steps).then_some(step);
        self.step_started_at = self.step.map(|_| now);
        self.enter_stage(None, now);
        if self.step.is_none() {
            self.progress.given = None;
        }
    }

    pub fn enter_stage(&mut self, stage: Option<String>, now: Timestamp) {
        self.progress.stage = stage;
        self.progress.stage_started_at = Some(now);
        self.progress.moved_at = Some(now);
        self.progress.reached_at = None;
    }

    /// Goes on to `next_stage` if there is one, or else to the next step. Says what has passed.
    pub fn pass_stage(&mut self, next_stage: Option<String>, place: &str, steps: usize, now: Timestamp) -> String {
        match next_stage {
            Some(stage) => self.enter_stage(Some(stage), now),
            None => self.enter_step(self.step.map_or(steps, |step| step + 1), steps, now),
        }
        format!("{} passed {place}", self.describe())
    }

    pub fn end_rollout(&mut self) {
        let Progress { stable_commit, previous_revision, pin, off_stable, stable_at, failing_since, next, .. } =
            std::mem::take(&mut self.progress);
        self.progress = Progress {
            stable_commit,
            previous_revision,
            pin,
            off_stable,
            stable_at,
            failing_since,
            next,
            ..Progress::default()
        };
        (self.step, self.step_started_at) = (None, None);
    }

    /// `at` is when it passed a trial on this version's pods, if it did.
    pub fn make_stable(&mut self, revision: Option<RevisionName>, at: Option<Timestamp>) {
        let change = self.change.as_ref().filter(|it| self.name.is_some() && Some(&it.revision) == revision.as_ref());
        self.progress.stable_commit = change.and_then(|entry| entry.change.commit.clone());
        self.progress.previous_revision = std::mem::replace(&mut self.stable, revision);
        (self.progress.stable_at, self.progress.failing_since) = (at, None);
    }

    /// The revision that is left gets no favour later, so it does not become the previous one.
    pub fn go_back_to(&mut self, revision: RevisionName) {
        if self.stable.as_ref() != Some(&revision) {
            self.make_stable(Some(revision), None);
            self.progress.previous_revision = None;
        }
    }

    /// The target, as messages name it.
    pub fn describe(&self) -> String {
        let change = self.change.as_ref().map(|entry| &entry.change);
        self.named(self.target.as_ref().map_or_else(|| "no revision".into(), |target| text::content(change, target)))
    }

    /// `content` with the version's name.
    pub fn named(&self, content: String) -> String {
        match &self.name {
            Some(name) => format!("{content} of version {name}"),
            None => content,
        }
    }
}
