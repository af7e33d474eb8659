//! What the status remembers of each version: its target, its stable revision, its step, and what was rejected.

use jiff::Timestamp;

use super::model::{Candidate, Notice, Sources};
use super::text::{self, MAX_MESSAGE, clip};
use super::track::Track;
use crate::api::{
    ConfigMapSet, ConfigMapSetSpec, ConfigMapSetStatus, HistoryEntry, Outcome, Rejection, RevisionName, VersionStatus,
};

/// The main version's index among the tracks. The others follow in the spec's order.
pub const MAIN: usize = 0;
pub const MAX_REJECTED: usize = 100;
const MIN_HISTORY: usize = 10;
const MAX_CAUSE: usize = 1280;
/// Older rejections keep only the start of their cause, so that the status stays small.
const FULL_CAUSES: usize = 4;
const MAX_LINE: usize = 200;

pub struct Ledger {
    pub tracks: Vec<Track>,
    pub rejected: Vec<Rejection>,
    pub history: Vec<HistoryEntry>,
    pub notices: Vec<Notice>,
    pub steps: usize,
    pub now: Timestamp,
}

impl Ledger {
    pub fn open(set: &ConfigMapSet, status: &ConfigMapSetStatus, now: Timestamp) -> Self {
        let index = |step: Option<i32>| step.and_then(|step| usize::try_from(step).ok());
        let mut tracks = vec![Track {
            name: None,
            commit: status.commit.clone(),
            target: status.target_revision.clone(),
            stable: status.stable_revision.clone(),
            step: index(status.current_step),
            step_started_at: status.step_started_at,
            progress: status.progress.clone(),
            hidden: None,
        }];
        for version in &set.spec.versions {
            let known = status.versions.iter().find(|known| known.name == version.name).cloned().unwrap_or_default();
            tracks.push(Track {
                name: Some(version.name.clone()),
                commit: known.commit,
                target: known.target_revision,
                stable: known.stable_revision,
                step: index(known.current_step),
                step_started_at: known.step_started_at,
                progress: known.progress,
                hidden: None,
            });
        }
        let steps = set.spec.rollout.steps.len();
        for (index, track) in tracks.iter_mut().enumerate() {
            if track.step.is_some_and(|step| step >= steps) {
                track.enter_step(steps, steps, now);
            }
            // The pins of a set that comes back from a backup are not new.
            if status.observed_generation <= 0 {
                track.progress.pin = pin_of(&set.spec, index);
            }
        }
        let (rejected, history) = (status.rejected.clone(), status.history.clone());
        Self { tracks, rejected, history, notices: Vec::new(), steps, now }
    }

    /// Takes what each ref gives now as its version's target.
    pub fn follow(&mut self, spec: &ConfigMapSetSpec, sources: &Sources) {
        for index in 0..self.tracks.len() {
            let resolution = match &self.tracks[index].name {
                Some(name) => sources.versions.get(name),
                None => sources.main.as_ref(),
            };
            if let Some(Ok(candidate)) = resolution {
                self.aim(index, candidate);
                self.notice_pin(index, pin_of(spec, index), candidate);
            }
        }
        self.settle();
    }

    fn aim(&mut self, index: usize, candidate: &Candidate) {
        let track = &mut self.tracks[index];
        track.commit.clone_from(&candidate.commit);
        if track.target.as_ref() == Some(&candidate.revision) {
            return;
        }
        track.target = Some(candidate.revision.clone());
        if track.progress.previous_revision == track.target {
            track.go_back_to(candidate.revision.clone());
        }
        let message = format!("{} is the target", track.describe());
        self.begin(index);
        self.notify(false, "NewTarget", &message);
        if index == MAIN {
            self.record(candidate);
        }
    }

    fn notice_pin(&mut self, index: usize, pin: Option<String>, candidate: &Candidate) {
        let answers = |pin: &String| {
            candidate.revision.as_str() == pin || candidate.commit.as_ref().is_some_and(|commit| commit.matches(pin))
        };
        if self.tracks[index].progress.pin == pin || pin.as_ref().is_some_and(|pin| !answers(pin)) {
            return;
        }
        if pin.is_some() && self.lift(&candidate.revision) {
            let message = format!("{} is pinned, so it is tried again", self.tracks[index].describe());
            self.notify(false, "Retrying", &message);
        }
        self.tracks[index].progress.pin = pin;
    }

    fn begin(&mut self, index: usize) {
        let track = &mut self.tracks[index];
        track.end_rollout();
        track.progress.started_at = Some(self.now);
        track.enter_step(0, self.steps, self.now);
    }

    fn record(&mut self, candidate: &Candidate) {
        if let Some(last) = self.history.first_mut().filter(|last| last.outcome == Outcome::Progressing) {
            last.outcome = Outcome::Superseded;
        }
        let entry = HistoryEntry {
            change: candidate.change.clone(),
            revision: candidate.revision.clone(),
            times: Default::default(),
            settings: candidate.settings.clone(),
            outcome: Outcome::Progressing,
        };
        self.history.insert(0, entry);
    }

    pub fn reject(&mut self, index: usize, cause: &str, requested: bool) {
        let Track { target: Some(revision), commit, .. } = self.tracks[index].clone() else { return };
        // Later commits elsewhere move the track's commit, and are not to blame.
        let brought = self.history.first().filter(|entry| index == MAIN && entry.revision == revision);
        let commit = brought.and_then(|entry| entry.change.commit.clone()).or(commit);
        self.rejected.retain(|rejection| rejection.revision != revision);
        self.rejected.insert(
            0,
            Rejection {
                revision,
                commit,
                cause: clip(cause, MAX_CAUSE),
                requested,
                at: None,
                second_try: false,
                suspects: Vec::new(),
            },
        );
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
        for index in 0..self.tracks.len() {
            let mut track = std::mem::take(&mut self.tracks[index]);
            track.progress.previous_revision.take_if(|previous| self.is_rejected(previous));
            if track.stable.as_ref().is_some_and(|stable| self.is_rejected(stable)) {
                track.stable = track.progress.previous_revision.take();
            }
            let proven = index != MAIN && track.target.is_some() && track.target == self.tracks[MAIN].stable;
            if proven && track.stable != track.target {
                track.make_target_stable();
            }
            self.tracks[index] = track;
            if self.on_trial(index).is_none() {
                self.tracks[index].end_rollout();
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
        self.tracks.iter().any(|track| track.stable.as_ref() == Some(revision))
    }

    pub fn aiming_at(&self, revision: &RevisionName) -> Vec<usize> {
        (0..self.tracks.len()).filter(|&index| self.tracks[index].target.as_ref() == Some(revision)).collect()
    }

    /// The track's target, unless it is stable or rejected.
    pub fn on_trial(&self, index: usize) -> Option<&RevisionName> {
        let track = &self.tracks[index];
        track.target.as_ref().filter(|target| track.stable != track.target && !self.is_rejected(target))
    }

    /// What the track's pods go back to.
    pub fn baseline(&self, index: usize) -> Option<&RevisionName> {
        self.tracks[index].stable.as_ref().or(self.tracks[MAIN].stable.as_ref())
    }

    pub fn notify(&mut self, warning: bool, reason: &str, message: &str) {
        self.notices.push(Notice { warning, reason: reason.into(), message: clip(message, MAX_MESSAGE) });
    }

    /// Writes what it remembers into `status`, leaving the counts at zero.
    pub fn close(&self, spec: &ConfigMapSetSpec, status: &mut ConfigMapSetStatus) {
        let main = self.tracks[MAIN].clone();
        status.history.clone_from(&self.history);
        status.history.truncate(usize::try_from(spec.revision_history_limit).unwrap_or(0).max(MIN_HISTORY));
        if let Some(entry) = status.history.first_mut() {
            entry.outcome = match &entry.revision {
                revision if self.is_rejected(revision) => Outcome::Rejected,
                revision if main.stable.as_ref() == Some(revision) => Outcome::Stable,
                _ => Outcome::Progressing,
            };
        }
        status.rejected.clone_from(&self.rejected);
        status.short_commit = main.commit.as_ref().map(|commit| commit.short().to_owned());
        status.commit = main.commit;
        status.target_revision = main.target;
        status.stable_revision = main.stable;
        status.current_step = main.step.map(text::count);
        status.step_started_at = main.step_started_at;
        status.progress = main.progress;
        let version = |track: Track| VersionStatus {
            name: track.name.unwrap_or_default(),
            commit: track.commit,
            target_revision: track.target,
            stable_revision: track.stable,
            replicas: 0,
            updated_replicas: 0,
            current_step: track.step.map(text::count),
            step_started_at: track.step_started_at,
            progress: track.progress,
            change: None,
        };
        status.versions = self.tracks.iter().skip(1).cloned().map(version).collect();
    }
}

fn pin_of(spec: &ConfigMapSetSpec, index: usize) -> Option<String> {
    match index.checked_sub(1).map(|index| &spec.versions[index]) {
        None => spec.source.git.as_ref()?.reference.commit.clone(),
        Some(version) => {
            version.revision.as_ref().map(ToString::to_string).or_else(|| version.reference.as_ref()?.commit.clone())
        }
    }
}
