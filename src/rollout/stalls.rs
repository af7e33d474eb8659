//! In words, the commits that have failed their pods, and what can be done about it.

use super::context::PlanContext;
use super::health::refusal;
use super::moves::Moves;
use super::placement::PlacedPod;
use super::state::MAIN;
use super::summary::{Finding, MAX_DETAIL};
use super::text::{clip, content, named};
use super::{late_crashes, suspects};
use crate::api::{Outcome, Reason, Rejection};

impl PlanContext<'_> {
    pub fn rejection(&self, index: usize, moves: &Moves) -> Option<Finding> {
        let version = &self.state.versions[index];
        let rejection = self.state.rejection(version.target.as_ref()?)?;
        let goes_back = rejection.requested || self.input.set.spec.rollout.auto_rollback;
        let mut pods = self.placement.pods.iter().filter(|placed| placed.desired_version == Some(index));
        let way_back = match self.state.baseline(index) {
            Some(stable) => Some(stable.to_string()),
            None => pods.find_map(|placed| match self.way_back(placed)? {
                way_back if Some(way_back) == self.own_way_back(placed) => Some("their own last known good".into()),
                way_back => Some(way_back.to_string()),
            }),
        };
        let (reason, fate) = match way_back {
            Some(stable) if goes_back => {
                (Reason::RolledBack, format!("its pods go back to {stable}{}", self.held_up(index, moves)))
            }
            None => (Reason::RolledBack, "its pods stay on it, as there is no stable revision".into()),
            Some(_) => {
                let command = self.command("rollback", index);
                (Reason::RolloutHalted, format!("autoRollback is false, so its pods stay on it until {command}"))
            }
        };
        let (what, cause, retry) = (version.describe(), &rejection.cause, self.command("retry", index));
        let waiting =
            self.names(|placed| placed.desired_version == Some(index) && moves.waiting.contains_key(placed.name()));
        let waiting = waiting.map(|names| format!(" {names} cannot start without another revision."));
        let others = waiting.unwrap_or_default() + &self.other_causes(index, rejection);
        Some(Finding::stall(
            reason,
            format!("{what} was rejected: {cause}; {fate}.{others} Push a fix, or run {retry}"),
        ))
    }

    /// What keeps pods from going back, if it is more than time.
    fn held_up(&self, index: usize, moves: &Moves) -> String {
        let refuses = |placed: &PlacedPod| {
            let asked = placed.assignment.filter(|assignment| {
                assignment.known_good && placed.desired_version == Some(index) && !placed.is_loaded()
            });
            asked.is_some_and(|assignment| assignment.refusals > 0 || refusal(placed).is_some())
        };
        match (self.names(refuses), &moves.spared) {
            (Some(names), _) => format!(", but {names} refused to load it, and will be asked again"),
            (None, Some(pod)) => {
                format!(", but pod {pod} is the last that is Ready, and is restarted only when another is")
            }
            (None, None) => String::new(),
        }
    }

    /// Sentences on what else had changed in the pods that failed.
    fn other_causes(&self, index: usize, rejection: &Rejection) -> String {
        let mut sentences = String::new();
        let stable = self.state.versions[index].stable.as_ref().filter(|_| index == MAIN);
        let since_stable = self.state.history.iter().position(|entry| Some(&entry.revision) == stable);
        let earlier = self.state.history.get(1..since_stable.unwrap_or(0)).unwrap_or_default();
        let rejected = earlier.iter().rfind(|entry| entry.outcome == Outcome::Rejected);
        if let Some(commit) = rejected.or(earlier.last()).and_then(|entry| entry.change.commit.as_ref()) {
            let fate = if rejected.is_some() { "was rejected too" } else { "had not passed its trial" };
            sentences += &format!(" It follows commit {}, which {fate}.", commit.short());
        }
        if let Some(suspect) = rejection.suspects.iter().find(|suspect| suspects::is_rejected(self.input, suspect)) {
            let set = &suspect.set;
            sentences +=
                &format!(" Set {set} was rejected for the same pod, so this is tried once more when {set} changes.");
        }
        sentences
    }

    pub fn late_crashes(&self, index: usize) -> Option<Finding> {
        let version = &self.state.versions[index];
        let (since, stable) = version.progress.failing_since.zip(version.stable.as_ref())?;
        let previous = version.progress.previous_revision.as_ref()?;
        let crashing = late_crashes::crashing(index, self.state, self.placement, self.health);
        let who = named(crashing.iter().map(|(name, _)| *name)).unwrap_or_else(|| "pods".into());
        let how =
            crashing.first().map(|(_, crash)| format!(": {}", clip(&crash.detail, MAX_DETAIL))).unwrap_or_default();
        let entry = version.change.iter().chain(&self.state.history).find(|entry| entry.revision == *stable);
        let what = version.named(content(entry.map(|entry| &entry.change), stable));
        let mut undo = self.command("rollback", index);
        undo.insert_str(undo.len() - 1, &format!(" --to {previous}"));
        let message = format!(
            "{who} began to crash by {since}, soon after {what} passed its trial{how}. If it is the cause, {undo} undoes it"
        );
        Some(Finding::stall(Reason::FailingAfterChange, message))
    }
}
