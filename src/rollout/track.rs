//! One version's way from revision to revision.

use jiff::Timestamp;

use super::text;
use crate::api::{CommitId, Progress, RevisionName};

#[derive(Clone, Default)]
pub struct Track {
    /// Absent for the main version.
    pub name: Option<String>,
    pub commit: Option<CommitId>,
    pub target: Option<RevisionName>,
    pub stable: Option<RevisionName>,
    pub step: Option<usize>,
    pub step_started_at: Option<Timestamp>,
    pub progress: Progress,
    /// How many unheard pods may have the target. Worked out once a plan, before it gives the target to others.
    pub hidden: Option<usize>,
}

impl Track {
    pub fn enter_step(&mut self, step: usize, steps: usize, now: Timestamp) {
        self.step = (step < steps).then_some(step);
        self.step_started_at = self.step.map(|_| now);
        self.progress.moved_at = Some(now);
        self.progress.reached_at = None;
        if self.step.is_none() {
            self.progress.given = None;
        }
    }

    pub fn end_rollout(&mut self) {
        let Progress { previous_revision, pin, .. } = std::mem::take(&mut self.progress);
        self.progress = Progress { previous_revision, pin, ..Progress::default() };
        (self.step, self.step_started_at) = (None, None);
    }

    pub fn make_target_stable(&mut self) {
        self.progress.previous_revision = std::mem::replace(&mut self.stable, self.target.clone());
    }

    /// The revision that is left gets no favour later, so it does not become the previous one.
    pub fn go_back_to(&mut self, revision: RevisionName) {
        if self.stable.as_ref() != Some(&revision) {
            self.stable = Some(revision);
            self.progress.previous_revision = None;
        }
    }

    /// The target, as messages name it.
    pub fn describe(&self) -> String {
        let content = self.target.as_ref().map(|target| text::content(self.commit.as_ref(), target));
        let content = content.unwrap_or_else(|| "no revision".into());
        match &self.name {
            Some(name) => format!("{content} of version {name}"),
            None => content,
        }
    }
}
