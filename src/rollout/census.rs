//! How far a target on trial has come among its version's pods.

use jiff::Timestamp;

use super::health::{Health, Standing, Verdict};
use super::ledger::Ledger;
use super::seating::{Role, Seat, Seating};
use super::shares::rounded_up;
use crate::api::Strategy;

#[derive(Default)]
pub struct Census<'a> {
    /// How many pods the present step allows on the target; absent after the steps.
    pub allowed: Option<usize>,
    /// Pods that are known to have been given the target.
    pub given: usize,
    /// Pods that an earlier leader may have given it, and that this one has not heard from.
    pub hidden: usize,
    /// Pods that may be on any revision that is not proved, the target among them; none count until one is.
    pub off_stable: usize,
    /// Whether pods crash on the stable revision and none is healthy there, while the step is full of others.
    pub stable_crashes: bool,
    /// Pods that are to get it, now or later.
    pub lagging: usize,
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
    pub failures: Vec<(&'a Seat<'a>, String)>,
    pub last_given: Option<Timestamp>,
}

/// How many more pods a step lets have its target, and how many more it lets leave the stable revision.
#[derive(Clone, Copy)]
pub struct Room {
    on_target: usize,
    off_stable: usize,
}

impl Room {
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
pub fn is_off_stable(seat: &Seat, ledger: &Ledger) -> bool {
    let Some(given) = seat.given else { return false };
    let stable = seat.home.and_then(|home| ledger.baseline(home));
    let known_good = seat.pod.report.as_ref().and_then(|report| report.last_known_good.as_ref());
    let has_unproved =
        seat.active().is_some_and(|active| ![stable, Some(&given.revision), known_good].contains(&Some(active)));
    has_unproved || (Some(&given.revision) != stable && !given.known_good)
}

/// A pod that keeps its revision among others that do not would hold its place for ever, and is left out.
pub fn off_stable(index: usize, ledger: &Ledger, seating: &Seating) -> usize {
    let members = seating.seats.iter().filter(|seat| seat.role == Role::Member && seat.home == Some(index));
    members.filter(|seat| (!seat.frozen || seating.is_on_create) && is_off_stable(seat, ledger)).count()
}

/// How many members may have anything, of any version: their labels may have changed since they were given it.
pub fn unheard(seating: &Seating, health: Health) -> usize {
    seating.seats.iter().filter(|seat| seat.role == Role::Member && health.is_unheard(seat)).count()
}

impl<'a> Census<'a> {
    pub fn take(index: usize, ledger: &Ledger, seating: &'a Seating<'a>, health: Health) -> Self {
        let mut census = Self::default();
        let Some(target) = ledger.on_trial(index) else { return census };
        let track = &ledger.tracks[index];
        for seat in &seating.seats {
            let at_home = seat.home == Some(index);
            if seat.role == Role::Aside && seat.pod.of_job && at_home && seat.revision() == Some(target) {
                // A set that only Jobs use gets a stable revision too.
                census.arrived += usize::from(health.standing(seat) != Standing::Down);
            } else if seat.role != Role::Member {
                continue;
            } else if seat.revision() == Some(target) && (at_home || seat.from == Some(index)) {
                let verdict = health.verdict(seat, track.progress.started_at, ledger.baseline(index).is_some());
                census.count_given(seat, verdict, health);
            } else if seat.given.is_some() {
                census.elsewhere += usize::from(at_home);
                census.lagging += usize::from(at_home && !seat.frozen);
            } else if at_home || (seat.home.is_none() && seating.has_share[index]) {
                let is_expected = || !health.clock.elapsed(health.spec.rollout.progress_deadline, seat.pod.created);
                let may_run = seat.pod.started || seat.is_heard() || (seat.pod.scheduled && is_expected());
                census.unknown += usize::from(may_run && !seat.frozen);
                census.unstarted += usize::from(!may_run && !seat.frozen);
            }
        }
        if let Some(step) = track.step {
            let size = seating.sizes[index];
            let steps = health.spec.rollout.steps.iter().take(step + 1);
            census.allowed = steps.map(|step| rounded_up(step.pods, size).min(size)).max();
            let recorded = track.progress.given.and_then(|given| usize::try_from(given).ok()).unwrap_or(0);
            census.hidden = track.hidden.unwrap_or(recorded.saturating_sub(census.given).min(unheard(seating, health)));
            if ledger.baseline(index).is_some() {
                census.off_stable = off_stable(index, ledger, seating) + track.hidden_off_stable.unwrap_or(0);
                let members = seating.seats.iter().filter(|seat| seat.role == Role::Member);
                let mut on_stable = members.filter(|seat| seat.revision() == ledger.baseline(index));
                census.stable_crashes = census.room().off_stable == 0
                    && on_stable.clone().any(Seat::is_crashing)
                    && !on_stable.any(|seat| health.is_healthy(seat));
            }
        }
        census
    }

    fn count_given(&mut self, seat: &'a Seat<'a>, verdict: Verdict, health: Health) {
        self.given += 1;
        self.last_given = self.last_given.max(seat.given.filter(|given| given.refusals == 0).map(|given| given.at));
        let holds = usize::from(!seat.frozen || health.spec.load.strategy == Strategy::OnCreate);
        match verdict {
            Verdict::Silent => self.silent += holds,
            Verdict::Pending if seat.given.is_some_and(|given| given.first) => self.starting += holds,
            Verdict::Pending => self.changing += holds,
            Verdict::Arrived => {
                self.arrived += 1;
                self.warming += holds * usize::from(health.standing(seat) == Standing::Warming);
            }
            Verdict::Failed(cause) => {
                // Below the threshold, a lone canary that has recovered must not hold its step for ever.
                self.arrived += usize::from(seat.is_loaded() && health.has_recovered(seat));
                self.failures.push((seat, cause));
            }
            Verdict::Excused => {}
        }
    }

    pub fn room(&self) -> Room {
        let left = |taken: usize| self.allowed.map_or(usize::MAX, |allowed| allowed.saturating_sub(taken));
        Room { on_target: left(self.given + self.hidden), off_stable: left(self.off_stable) }
    }

    /// Whether running pods are being changed, or are about to be.
    pub fn is_spreading(&self) -> bool {
        self.changing > 0 || (self.lagging > 0 && self.room().on_target > 0)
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
