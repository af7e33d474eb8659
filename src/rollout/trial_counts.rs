//! How far a target on trial has come among its version's pods.

use jiff::Timestamp;

use super::health::{Availability, Health, PodVerdict};
use super::placement::{PlacedPod, Placement, Role};
use super::shares::rounded_up;
use super::stages;
use super::state::RolloutState;
use crate::api::{Rollout, Strategy};

#[derive(Default)]
pub struct TrialCounts<'a> {
    /// How many pods the present step allows on the target; absent after the steps.
    pub allowed: Option<usize>,
    /// Pods that are known to have been given the target.
    pub given: usize,
    /// Pods that an earlier replica may have given it, and that this one has not heard from.
    pub hidden: usize,
    /// Pods that may be on any revision that is not proved, the target among them; none count until one is.
    pub off_stable: usize,
    /// Whether pods crash on the stable revision and none is healthy there, while the step is full of others.
    pub stable_crashes: bool,
    /// Pods that are to get it, now or when the step has room.
    pub lagging: usize,
    /// Pods that the step's `selector` or `by` leaves for later. No other count has them, but for `elsewhere`.
    pub later: usize,
    /// Why the step cannot end by itself.
    pub obstacle: Option<String>,
    /// Pods that run something else, whether or not they can be moved.
    pub elsewhere: usize,
    /// Pods whose reloader has started or is about to, of which nothing is known.
    pub unknown: usize,
    /// Pods with no node, or whose reloader has not started in `progressDeadline`.
    pub unstarted: usize,
    /// Of those that were given the target: how many are Ready on it, and how many hold up the rollout, and why.
    pub arrived: usize,
    pub silent: usize,
    pub changing: usize,
    pub starting: usize,
    pub warming: usize,
    pub failures: Vec<(&'a PlacedPod<'a>, String)>,
    pub last_given: Option<Timestamp>,
}

/// How many more pods a step lets have its target, and how many more it lets leave the stable revision.
#[derive(Clone, Copy)]
pub struct StepAllowance {
    on_target: usize,
    off_stable: usize,
}

impl StepAllowance {
    pub fn admits(self, is_off_stable: bool) -> bool {
        self.on_target > 0 && (is_off_stable || self.off_stable > 0)
    }

    pub fn take(&mut self, is_off_stable: bool) {
        self.on_target = self.on_target.saturating_sub(1);
        self.off_stable = self.off_stable.saturating_sub(usize::from(!is_off_stable));
    }

    /// At most what `whole` leaves after `pods` more have started on the target.
    pub fn within(self, whole: Self, pods: usize) -> Self {
        let on_target = self.on_target.min(whole.on_target.saturating_sub(pods));
        Self { on_target, off_stable: self.off_stable.min(whole.off_stable.saturating_sub(pods)) }
    }
}

/// Whether the pod has a revision that has not passed its trial, or has not yet come back from one.
pub fn is_off_stable(placed: &PlacedPod, state: &RolloutState) -> bool {
    let Some(assignment) = placed.assignment else { return false };
    let stable = placed.desired_version.and_then(|desired| state.baseline(desired));
    let known_good = placed.pod.report.as_ref().and_then(|report| report.last_known_good.as_ref());
    let has_unproved =
        placed.active().is_some_and(|active| ![stable, Some(&assignment.revision), known_good].contains(&Some(active)));
    has_unproved || (Some(&assignment.revision) != stable && !assignment.known_good)
}

/// A pod that keeps its revision among others that do not would hold its place for ever, and is left out.
pub fn off_stable<'a>(
    index: usize,
    state: &RolloutState,
    placement: &'a Placement<'a>,
) -> impl Iterator<Item = &'a PlacedPod<'a>> {
    let members = placement
        .pods
        .iter()
        .filter(move |placed| placed.role == Role::Member && placed.desired_version == Some(index));
    members.filter(|placed| (!placed.keeps_revision || placement.is_on_create) && is_off_stable(placed, state))
}

/// How many of `size` pods the step allows. A step that takes any pods sets a floor for those after it.
fn allowed(rollout: &Rollout, step: usize, size: usize) -> usize {
    let Some(own) = rollout.steps.get(step).and_then(|step| step.pods) else { return usize::MAX };
    let earlier = rollout.steps.iter().take(step).filter(|step| step.selector.is_none()).filter_map(|step| step.pods);
    earlier.chain([own]).map(|pods| rounded_up(pods, size).min(size)).fold(0, Ord::max)
}

/// How many members may have anything, of any version: their labels may have changed since they were given it.
pub fn unheard(placement: &Placement, health: Health) -> usize {
    placement.pods.iter().filter(|placed| placed.role == Role::Member && health.is_unheard(placed)).count()
}

impl<'a> TrialCounts<'a> {
    pub fn take(index: usize, state: &RolloutState, placement: &'a Placement<'a>, health: Health) -> Self {
        let mut counts = Self::default();
        let Some(target) = state.on_trial(index) else { return counts };
        let version = &state.versions[index];
        let rollout = &health.spec.rollout;
        let is_admitted = |placed: &PlacedPod| stages::admits(rollout, version, placed.pod);
        for placed in &placement.pods {
            let is_of_version = placed.desired_version == Some(index);
            if placed.role == Role::Excluded && placed.pod.of_job && is_of_version && placed.revision() == Some(target)
            {
                // A set that only Jobs use gets a stable revision too.
                counts.arrived += usize::from(health.availability(placed) != Availability::Down);
            } else if placed.role != Role::Member {
                continue;
            } else if placed.revision() == Some(target) && (is_of_version || placed.current_version == Some(index)) {
                let verdict = health.verdict(placed, version.progress.started_at, state.baseline(index).is_some());
                counts.count_given(placed, verdict, health);
            } else if !is_admitted(placed) {
                counts.elsewhere += usize::from(is_of_version && placed.assignment.is_some());
                counts.later += usize::from(placed.desired_version.is_none_or(|desired| desired == index));
            } else if placed.assignment.is_some() {
                counts.elsewhere += usize::from(is_of_version);
                counts.lagging += usize::from(is_of_version && !placed.keeps_revision);
            } else if is_of_version || (placed.desired_version.is_none() && placement.has_share[index]) {
                let is_expected = || !health.clock.elapsed(health.spec.rollout.progress_deadline, placed.pod.created);
                let may_run = placed.pod.started || placed.is_heard() || (placed.pod.scheduled && is_expected());
                counts.unknown += usize::from(may_run && !placed.keeps_revision);
                counts.unstarted += usize::from(!may_run && !placed.keeps_revision);
            }
        }
        if let Some(step) = version.step {
            counts.allowed = Some(allowed(rollout, step, placement.sizes[index]));
            counts.obstacle = stages::obstacle(rollout, version, index, placement);
            let recorded = version.progress.given.and_then(|given| usize::try_from(given).ok()).unwrap_or(0);
            counts.hidden =
                version.hidden.unwrap_or(recorded.saturating_sub(counts.given).min(unheard(placement, health)));
            if state.baseline(index).is_some() {
                // Pods that the step may not take could never make room for one that it may.
                let known = off_stable(index, state, placement).filter(|placed| is_admitted(placed)).count();
                counts.off_stable = known + version.hidden_off_stable.unwrap_or(0);
                let members = placement.pods.iter().filter(|placed| placed.role == Role::Member);
                let mut on_stable = members.filter(|placed| placed.revision() == state.baseline(index));
                counts.stable_crashes = counts.allowance().off_stable == 0
                    && on_stable.clone().any(PlacedPod::is_crashing)
                    && !on_stable.any(|placed| health.is_healthy(placed));
            }
        }
        counts
    }

    fn count_given(&mut self, placed: &'a PlacedPod<'a>, verdict: PodVerdict, health: Health) {
        self.given += 1;
        self.last_given = self
            .last_given
            .max(placed.assignment.filter(|assignment| assignment.refusals == 0).map(|assignment| assignment.at));
        let holds = usize::from(!placed.keeps_revision || health.spec.load.strategy == Strategy::OnCreate);
        match verdict {
            PodVerdict::Silent => self.silent += holds,
            PodVerdict::Pending if placed.assignment.is_some_and(|assignment| assignment.first) => {
                self.starting += holds
            }
            PodVerdict::Pending => self.changing += holds,
            PodVerdict::Arrived => {
                self.arrived += 1;
                self.warming += holds * usize::from(health.availability(placed) == Availability::Warming);
            }
            PodVerdict::Failed(cause) => {
                // Below the threshold, a lone canary that has recovered must not hold its step for ever.
                self.arrived += usize::from(placed.is_loaded() && health.has_recovered(placed));
                self.failures.push((placed, cause));
            }
            PodVerdict::Excused => {}
        }
    }

    pub fn allowance(&self) -> StepAllowance {
        let left = |taken: usize| self.allowed.map_or(usize::MAX, |allowed| allowed.saturating_sub(taken));
        StepAllowance { on_target: left(self.given + self.hidden), off_stable: left(self.off_stable) }
    }

    /// Whether running pods are being changed, or are about to be.
    pub fn is_spreading(&self) -> bool {
        self.changing > 0 || (self.lagging > 0 && self.allowance().on_target > 0)
    }

    /// Whether every pod that the step needs has been heard, and the target has shown that it can work.
    pub fn is_proven(&self) -> bool {
        let full = self.allowed.is_some_and(|allowed| self.given >= allowed);
        let all_heard = self.silent == 0 && (full || self.lagging + self.unknown == 0);
        // A step that has no pod to move passes without one; a trial never does.
        let idle_step = self.allowed.is_some() && self.given + self.unstarted == 0;
        all_heard && (self.arrived > 0 || idle_step)
    }
}
