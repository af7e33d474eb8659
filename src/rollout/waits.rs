//! In words, what a version's rollout is waiting for: its pods, its step, its checks, or the end of a hold.

use jiff::Timestamp;

use super::clock::{after, whole_seconds};
use super::context::PlanContext;
use super::placement::Role;
use super::stages;
use super::summary::Finding;
use super::text::pods;
use crate::api::{CheckStatus, Duration, NewCommits, Reason, Verdict};

impl PlanContext<'_> {
    pub fn overdue(&self, index: usize) -> Option<Finding> {
        let (version, counts) = (&self.state.versions[index], &self.trial_counts[index]);
        let rollout = &self.input.set.spec.rollout;
        if let Some(reached_at) = version.progress.reached_at {
            return self.inconclusive(index, reached_at);
        }
        if counts.given + counts.lagging + counts.unknown == 0 && counts.obstacle.is_none() {
            return None;
        }
        let members = self.counted().filter(|placed| placed.role == Role::Member);
        let since = members.map(|placed| placed.pod.created).fold(version.progress.moved_at?, Ord::max);
        let timeout = Duration(rollout.progress_deadline.0.saturating_add(rollout.min_ready.0));
        self.health.clock.elapsed(timeout, since).then(|| {
            let (what, deadline) = (version.describe(), rollout.progress_deadline);
            let message = format!("{what} has made no progress for {deadline}; {}", self.awaited_by(index));
            Finding::stall(Reason::ProgressDeadlineExceeded, message)
        })
    }

    /// The checks that keep the step or the trial from ending, those in error first.
    fn undecided(&self, index: usize) -> Vec<&CheckStatus> {
        let applies = self.trial_counts[index].given > 0 && !self.state.versions[index].progress.promoted;
        let mut checks: Vec<_> =
            self.state.checks_of(index).filter(|it| applies && it.verdict.is_undecided()).collect();
        checks.sort_by_key(|check| check.verdict != Verdict::Error);
        checks
    }

    fn inconclusive(&self, index: usize, reached_at: Timestamp) -> Option<Finding> {
        let version = &self.state.versions[index];
        if version.step.is_some() && self.state.hold.is_some() {
            return None;
        }
        let deadline = self.input.set.spec.rollout.progress_deadline;
        let since = |check: &CheckStatus| check.undecided_since.map_or(reached_at, |since| since.max(reached_at));
        let check = self.undecided(index).into_iter().find(|it| self.health.clock.elapsed(deadline, since(it)))?;
        let (what, promote, rollback) =
            (version.describe(), self.command("promote", index), self.command("rollback", index));
        let message = format!(
            "{what} has had no verdict for {deadline}: {}. {promote} goes on without one, and {rollback} goes back",
            describe(check)
        );
        Some(Finding::stall(Reason::AnalysisInconclusive, message))
    }

    pub fn step(&self, index: usize) -> Option<Finding> {
        let (version, counts) = (&self.state.versions[index], &self.trial_counts[index]);
        let rollout = &self.input.set.spec.rollout;
        let size = self.placement.sizes[index];
        if size == 0 && !self.counted().any(|placed| placed.desired_version == Some(index)) {
            return None;
        }
        let at_least = if counts.hidden > 0 { "at least " } else { "" };
        let mut state = format!("{} is given to {at_least}{} of {}", version.describe(), counts.given, pods(size));
        if let Some(step) = version.step {
            state += &format!(", at {}", stages::describe(rollout, step, version.progress.stage.as_deref()));
        }
        let undecided = self.undecided(index).first().map(|check| describe(check));
        let (reason, wait) = if version.step.is_none() && counts.lagging + counts.changing == 0 {
            self.trial(index, undecided)?
        } else {
            self.within_steps(index, undecided)
        };
        Some(Finding::new(reason, format!("{state}; {wait}")))
    }

    fn within_steps(&self, index: usize, undecided: Option<String>) -> (Reason, String) {
        let version = &self.state.versions[index];
        let also = undecided.as_ref().map(|check| format!("; {check}")).unwrap_or_default();
        let reached = stages::current(&self.input.set.spec.rollout, version).zip(version.progress.reached_at);
        match (reached.map(|(step, at)| (step, step.pause.unwrap_or_default(), at)), undecided) {
            _ if let Some(hold) = &self.state.hold => (hold.reason.clone(), hold.message.clone()),
            _ if version.awaits_baseline => {
                (Reason::AwaitingAnalysis, "its checks measure the stable revision first".into())
            }
            (Some((step, ..)), _) if step.manual => {
                (Reason::AwaitingPromotion, format!("waiting for {}{also}", self.command("promote", index)))
            }
            (Some((_, pause, at)), _) if !self.health.clock.elapsed(pause, at) => {
                (Reason::StepPause, format!("pausing until {}{also}", whole_seconds(after(pause, at))))
            }
            (Some(_), Some(check)) => (Reason::AwaitingAnalysis, check),
            _ => (Reason::Progressing, self.awaited_by(index)),
        }
    }

    /// A revision that is on all its pods waits for nothing, unless its trial is overdue or keeps a commit waiting.
    fn trial(&self, index: usize, undecided: Option<String>) -> Option<(Reason, String)> {
        let (progress, period) = (&self.state.versions[index].progress, self.input.set.spec.rollout.trial_period);
        let reached_at = progress.reached_at?;
        match undecided {
            Some(check) if self.health.clock.elapsed(period, reached_at) => Some((Reason::AwaitingAnalysis, check)),
            _ if progress.next.is_some() => Some((
                Reason::Progressing,
                format!("its trial lasts until {}", whole_seconds(after(period, reached_at))),
            )),
            _ => None,
        }
    }

    fn awaited_by(&self, index: usize) -> String {
        match &self.trial_counts[index].obstacle {
            Some(obstacle) => format!("{obstacle}; mend that, or run {}", self.command("promote", index)),
            None => self.awaited(),
        }
    }

    /// Sentences on the commits that wait, and on a hold or an error that the headline does not tell of.
    pub fn rollout_hints(&self, headline: &Reason) -> String {
        let mut hints = String::new();
        let overtakes = self.input.set.spec.rollout.new_commits == NewCommits::Overtake;
        for next in self.state.versions.iter().filter_map(|version| version.progress.next.as_ref()) {
            let what =
                next.commit.as_ref().map_or_else(|| next.revision.to_string(), |it| format!("Commit {}", it.short()));
            hints += &format!(
                ". {what} waits for this rollout to end{}",
                if overtakes { ", or for pods to be free to move" } else { ", since newCommits is Wait" }
            );
        }
        if let Some(hold) =
            self.state.hold.as_ref().filter(|hold| hold.reason == Reason::Frozen && *headline != hold.reason)
        {
            hints += &format!(". No pod moves forward: {}", hold.message);
        }
        let checks = (0..self.state.versions.len()).flat_map(|index| self.undecided(index));
        if let Some(check) = checks.filter(|_| *headline == Reason::OnTrial).find(|it| it.verdict == Verdict::Error) {
            hints += &format!(". Its {}", describe(check));
        }
        hints
    }
}

fn describe(check: &CheckStatus) -> String {
    let state = if check.verdict == Verdict::Error { "is in error" } else { "is pending" };
    format!("check {} {state}: {}", check.name, check.message)
}
