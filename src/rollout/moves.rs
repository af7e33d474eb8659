//! Which pods change now.

use std::collections::BTreeMap;

use super::budget::Budget;
use super::context::PlanContext;
use super::health::{Availability, PodVerdict, refusal};
use super::model::Replacement;
use super::placement::{PlacedPod, Role, selected_by};
use super::sampling::can_probe;
use super::stages;
use super::state::MAIN;
use super::trial_counts::{StepAllowance, is_off_stable};
use crate::api::{Check, Duration, RevisionName, Rollout, Strategy};
use crate::protocol::Assignment;

/// A pod that refuses a revision that is not rejected is asked again after 2 s, and then ever more rarely.
const LONGEST_PAUSE_SECONDS: u64 = 30;

#[derive(Default)]
pub struct Moves {
    pub assignments: BTreeMap<String, Assignment>,
    pub waiting: BTreeMap<String, String>,
    pub replacements: BTreeMap<String, Replacement>,
    /// The last Ready pod, if it waits to go back because that would restart it.
    pub spared: Option<String>,
}

pub fn choose(context: &PlanContext) -> Moves {
    let spec = &context.input.set.spec;
    let mut mover = Mover {
        context,
        rollout: &spec.rollout,
        recreates: spec.load.strategy == Strategy::RecreatePod,
        is_held: context.state.hold.is_some(),
        budget: Budget::new(context.placement, context.health),
        allowance: context.trial_counts.iter().map(|counts| counts.allowance()).collect(),
        fallbacks: (0..context.state.versions.len()).map(|index| context.fallback(index)).collect(),
        moves: Moves::default(),
    };
    let placed_pods = &context.placement.pods;
    placed_pods.iter().filter(|placed| placed.is_starting()).for_each(|placed| mover.start(placed));
    // The budget goes to the most urgent first: going back, then going forward, then the shares.
    let members = || placed_pods.iter().filter(|placed| placed.role == Role::Member && placed.is_movable());
    members().filter(|placed| !awaits_trial(context, placed)).for_each(|placed| mover.go_back(placed));
    (0..context.state.versions.len()).for_each(|index| mover.go_forward(index));
    members().filter(|placed| awaits_trial(context, placed)).for_each(|placed| mover.go_back(placed));
    members().for_each(|placed| mover.ask_again(placed));
    members().filter(|placed| placed.is_migrating()).for_each(|placed| mover.migrate(placed));
    placed_pods
        .iter()
        .filter(|placed| placed.role == Role::Pinned && placed.is_movable())
        .for_each(|placed| mover.follow_pin(placed));
    placed_pods
        .iter()
        .filter(|placed| placed.is_heard() && placed.role != Role::Terminating)
        .for_each(|placed| mover.refresh(placed));
    mover.moves
}

fn awaits_trial(context: &PlanContext, placed: &PlacedPod) -> bool {
    placed.desired_version.is_some_and(|desired| context.state.on_trial(desired).is_some())
}

struct Mover<'a> {
    context: &'a PlanContext<'a>,
    rollout: &'a Rollout,
    recreates: bool,
    is_held: bool,
    budget: Budget,
    /// For each version.
    allowance: Vec<StepAllowance>,
    fallbacks: Vec<Option<&'a RevisionName>>,
    moves: Moves,
}

impl<'a> Mover<'a> {
    fn start(&mut self, placed: &PlacedPod) {
        // A reloader that lost its checkpoint still has its files, and changing those is a move like any other.
        let usable = |active: &RevisionName| self.context.is_usable(active);
        if let Some(active) = placed.active().filter(|active| placed.keeps_revision || self.recreates || usable(active))
        {
            return self.assign(placed, active, true);
        }
        match self.first_revision(placed) {
            Ok(revision) => self.assign(placed, revision, false),
            Err(reason) => drop(self.moves.waiting.insert(placed.name().into(), reason)),
        }
    }

    fn first_revision(&mut self, placed: &PlacedPod) -> Result<&'a RevisionName, String> {
        let PlanContext { input, state, pins, .. } = self.context;
        if placed.role == Role::Terminating {
            return Err("the pod is being deleted".into());
        }
        if let Some(sha) = &placed.pod.pin {
            let revision = pins.revision(sha)?;
            let missing = || format!("the pod pins commit {sha}, whose revision {revision} is being rebuilt");
            return self.context.is_stored(revision).then_some(revision).ok_or_else(missing);
        }
        // A version that is about to resolve is worth the wait if it selects the pod, or if the set is new.
        let selected = selected_by(&input.set.spec, placed.pod);
        for (index, version) in state.versions.iter().enumerate().filter(|(_, version)| version.target.is_none()) {
            let awaited = selected == Some(index) || state.versions[MAIN].stable.is_none();
            if let Some(name) =
                version.name.as_ref().filter(|name| awaited && !input.sources.versions.contains_key(*name))
            {
                return Err(format!("version {name} has not been fetched yet"));
            }
        }
        let desired = placed.desired_version.unwrap_or(MAIN);
        let is_member = placed.role == Role::Member;
        if let Some(target) =
            self.open_target(desired, placed).filter(|_| is_member || state.versions[desired].step.is_none())
        {
            if is_member {
                self.allowance[desired].take(false);
            }
            return Ok(target);
        }
        let revision = self.fallbacks[desired].or_else(|| self.context.last_resort(desired));
        if is_member && revision == state.on_trial(desired) {
            self.allowance[desired].take(false);
        }
        revision.ok_or_else(|| match (&state.versions[desired].target, &input.sources.main) {
            (Some(target), _) if state.is_rejected(target) => {
                let retry = self.context.command("retry", desired);
                format!("{target} was rejected and there is no other revision; push a fix, or run {retry}")
            }
            (_, Some(Err(error))) => format!("the source gives no revision: {}: {error}", error.reason),
            _ => "the source has not given a revision yet".into(),
        })
    }

    /// The version's target, if this pod may have it now.
    fn open_target(&self, index: usize, placed: &PlacedPod) -> Option<&'a RevisionName> {
        let may_replace_one = self.recreates && placed.is_starting() && self.context.trial_counts[index].stable_crashes;
        let open = self.allowance[index].admits(may_replace_one || is_off_stable(placed, self.context.state))
            && stages::admits(self.rollout, &self.context.state.versions[index], placed.pod)
            && !self.context.state.versions[index].awaits_baseline
            && !self.is_held;
        self.context.state.on_trial(index).filter(|target| open && self.context.is_stored(target))
    }

    fn go_back(&mut self, placed: &PlacedPod) {
        let state = self.context.state;
        let (Some(desired), Some(assignment)) = (placed.desired_version, placed.assignment) else { return };
        let target = state.versions[desired].target.as_ref();
        let rejection = state.rejection(&assignment.revision);
        let own = self.context.way_back(placed).filter(|_| rejection.is_some());
        let Some(stable) = state.baseline(desired).or(own).filter(|stable| **stable != assignment.revision) else {
            return;
        };
        let failed = || matches!(self.context.health.verdict(placed, None, true), PodVerdict::Failed(_));
        let is_ordered_off =
            || placed.active().and_then(|active| state.rejection(active)).is_some_and(|it| it.requested);
        let due = match rejection {
            Some(rejection) => {
                rejection.requested || is_ordered_off() || self.rollout.auto_rollback || target == Some(stable)
            }
            None if placed.is_migrating() || target.is_none() => false,
            None if state.on_trial(desired).is_none() => true,
            None if target == Some(&assignment.revision) || self.open_target(desired, placed).is_some() => false,
            // A pod keeps an overtaken target until its step comes, unless that fails it. One that is still on a
            // revision that was left by going back does not wait.
            None => assignment.known_good || (self.rollout.auto_rollback && failed()),
        };
        let at_hand = placed.pod.report.as_ref().is_some_and(|report| report.last_known_good.as_ref() == Some(stable));
        if due && !self.is_decided(placed) && ((at_hand && !self.recreates) || self.context.is_stored(stable)) {
            // A pod that crashed on trial may be Ready again for a moment.
            let has_failed = rejection.is_some() && !assignment.known_good && failed();
            if let Some(availability) = self.spend_going_back(placed, has_failed) {
                self.carry_out(placed, stable, availability);
            } else if self.budget.spares_last_pod() {
                self.moves.spared = Some(placed.name().into());
            }
        }
    }

    /// How the pod was counted, if the budget allowed it.
    fn spend_going_back(&mut self, placed: &PlacedPod, has_failed: bool) -> Option<Availability> {
        if self.context.health.is_only_marked(placed) && !has_failed {
            return self.budget.spend_marked_going_back().then_some(Availability::Available);
        }
        let availability = self.context.health.availability(placed);
        self.budget.spend_going_back(availability, has_failed).then_some(availability)
    }

    /// A new time for the same revision makes a reloader load it again.
    fn ask_again(&mut self, placed: &PlacedPod) {
        let Some(assignment) = placed.assignment.filter(|_| refusal(placed).is_some() && !self.is_decided(placed))
        else {
            return;
        };
        let pause = Duration::from_secs((2_u64 << assignment.refusals.min(8)).min(LONGEST_PAUSE_SECONDS));
        let known_good = self.is_known_good(placed, &assignment.revision);
        let on_trial = placed.desired_version.and_then(|desired| self.context.state.on_trial(desired))
            == Some(&assignment.revision);
        if (known_good || (on_trial && !self.is_held)) && self.context.health.clock.elapsed(pause, assignment.at) {
            let (at, refusals) = (self.context.state.now, assignment.refusals.saturating_add(1));
            let again = Assignment { at, refusals, known_good, ..assignment.clone() };
            self.moves.assignments.insert(placed.name().into(), again);
        }
    }

    fn go_forward(&mut self, index: usize) {
        let PlanContext { state, placement, health, trial_counts, .. } = self.context;
        let Some(target) = state.on_trial(index).filter(|target| self.context.is_stored(target)) else { return };
        if self.is_held || state.versions[index].awaits_baseline {
            return;
        }
        if self.recreates || placement.leaving > 0 {
            // Pods that are on their way will start on the target.
            let counts = &trial_counts[index];
            let expected = placement.leaving + counts.unknown + counts.unstarted;
            self.allowance[index] = self.allowance[index].within(counts.allowance(), expected);
        }
        let members =
            placement.pods.iter().filter(|placed| placed.role == Role::Member && placed.desired_version == Some(index));
        let (there, mut behind): (Vec<_>, Vec<_>) =
            members.filter(|placed| placed.is_movable()).partition(|placed| placed.revision() == Some(target));

        let attempt = state.versions[index].progress.started_at;
        for placed in there.into_iter().filter(|placed| refusal(placed).is_some()) {
            if placed.assignment.is_some_and(|assignment| Some(assignment.at) < attempt) {
                self.change(placed, target);
            }
        }
        // Pods that crash while they wait for their turn may hold the whole budget, and so keep their cure from them.
        let is_admitted = |placed: &PlacedPod| stages::admits(self.rollout, &state.versions[index], placed.pod);
        let is_blocked = self.budget.is_used_up() && !self.recreates && behind.iter().any(|placed| is_admitted(placed));
        behind.retain(|placed| is_admitted(placed) || (is_blocked && placed.is_crashing()));
        // Pods that have to leave their revision anyway go first. Then those that can fail it: the healthy ones, and of
        // these the ones whose reloader can run the checks.
        let (fallback, needs_probes) = (self.fallbacks[index], self.rollout.analysis.iter().any(Check::is_local));
        behind.sort_by_cached_key(|placed| {
            (placed.revision() == fallback, !health.is_healthy(placed), needs_probes && !can_probe(placed))
        });
        for placed in behind {
            let is_off = is_off_stable(placed, state);
            // Under RecreatePod its replacement might start on the stable revision, and crash again.
            let is_admitted = self.allowance[index].admits(is_off || (placed.is_crashing() && !self.recreates));
            if is_admitted
                && !health.is_landing(placed)
                && (self.change(placed, target) || (is_off && self.evict_early(placed, index)))
            {
                self.allowance[index].take(is_off);
            }
        }
    }

    /// Pods that crash on the stable revision hold the budget, and only the step's pod can bring their cure.
    fn evict_early(&mut self, placed: &PlacedPod, index: usize) -> bool {
        let is_due = self.recreates && self.context.trial_counts[index].stable_crashes && !self.is_decided(placed);
        let allowed = is_due && self.spend_going_back(placed, false).is_some();
        if allowed {
            self.moves.replacements.insert(placed.name().into(), Replacement::Evict);
        }
        allowed
    }

    /// Takes a pod to another version, where it cannot have the target.
    fn migrate(&mut self, placed: &PlacedPod) {
        let state = self.context.state;
        // Leaving a version for the main one's stable revision is a way back, which only `paused` holds.
        let is_back =
            |desired: usize| desired == MAIN && self.fallbacks[MAIN] == state.baseline(MAIN) && !self.rollout.paused;
        let may_go =
            |desired: &usize| (!self.is_held || is_back(*desired)) && self.open_target(*desired, placed).is_none();
        let Some(desired) = placed.desired_version.filter(may_go) else { return };
        if let Some(revision) = self.fallbacks[desired].filter(|_| !self.fits(placed, desired)) {
            self.change(placed, revision);
        }
    }

    /// Whether the pod's revision is one that the version gives out, so that it can join without a change.
    fn fits(&self, placed: &PlacedPod, index: usize) -> bool {
        [self.context.state.on_trial(index), self.fallbacks[index]].contains(&placed.revision())
    }

    fn follow_pin(&mut self, placed: &PlacedPod) {
        let pinned = placed.pod.pin.as_ref().and_then(|sha| self.context.pins.revision(sha).ok());
        if let Some(revision) = pinned.filter(|_| pinned != placed.revision() && !self.is_held)
            && self.context.is_stored(revision)
        {
            self.change(placed, revision);
        }
    }

    /// Whether the budget allowed it.
    fn change(&mut self, placed: &PlacedPod, revision: &RevisionName) -> bool {
        // A halted pod still serves and is not counted as down, so changing it spends budget.
        let may_serve = placed.is_halted || self.context.health.is_only_marked(placed);
        let availability = if may_serve { Availability::Available } else { self.context.health.availability(placed) };
        let is_starting = !placed.is_untouched() && self.context.health.is_about_to_serve(placed);
        let allowed = !self.is_decided(placed)
            && if is_starting { self.budget.spend_starting() } else { self.budget.spend(availability, false) };
        if allowed {
            self.carry_out(placed, revision, availability);
        }
        allowed
    }

    fn carry_out(&mut self, placed: &PlacedPod, revision: &RevisionName, availability: Availability) {
        if self.recreates && !placed.is_untouched() {
            let unready = availability == Availability::Down && placed.pod.ready_since.is_none();
            let replacement = if unready { Replacement::Delete } else { Replacement::Evict };
            self.moves.replacements.insert(placed.name().into(), replacement);
        } else {
            self.assign(placed, revision, false);
        }
    }

    fn is_decided(&self, placed: &PlacedPod) -> bool {
        self.moves.assignments.contains_key(placed.name()) || self.moves.replacements.contains_key(placed.name())
    }

    fn assign(&mut self, placed: &PlacedPod, revision: &RevisionName, first: bool) {
        let PlanContext { state, health, .. } = self.context;
        let version = placed.desired_version.map(|desired| &state.versions[desired]);
        // An earlier replica's clock may have been ahead of this one's.
        let attempt = version.and_then(|version| version.progress.started_at);
        let assignment = Assignment {
            revision: revision.clone(),
            version: version.and_then(|version| version.name.clone()),
            at: attempt.map_or(state.now, |attempt| attempt.max(state.now)),
            was_healthy: health.is_healthy(placed),
            first: first || placed.is_untouched(),
            known_good: self.is_known_good(placed, revision),
            prefetch: None,
            refusals: 0,
        };
        // An earlier pass of this plan moved it away, and it never heard of that.
        let kept = placed
            .pod
            .assignment
            .as_ref()
            .filter(|old| old.revision == *revision && placed.revision() != Some(revision));
        let assignment =
            kept.map_or(assignment.clone(), |old| Assignment { version: assignment.version, ..old.clone() });
        self.moves.assignments.insert(placed.name().into(), assignment);
    }

    fn is_known_good(&self, placed: &PlacedPod, revision: &RevisionName) -> bool {
        let state = self.context.state;
        placed
            .desired_version
            .map_or_else(|| state.is_stable(revision), |_| self.context.way_back(placed) == Some(revision))
    }

    /// Updates what can change without touching the pod's files.
    fn refresh(&mut self, placed: &PlacedPod) {
        let state = self.context.state;
        let Some(assignment) = placed.assignment.filter(|_| !self.is_decided(placed)) else { return };
        let mut next = Assignment { prefetch: None, ..assignment.clone() };
        next.known_good |= self.is_known_good(placed, &assignment.revision);
        if let Some(desired) = placed.desired_version.filter(|_| placed.role == Role::Member) {
            let version = &state.versions[desired];
            if self.fits(placed, desired) {
                next.version.clone_from(&version.name);
            }
            let target = state.on_trial(desired);
            next.known_good &= target != Some(&assignment.revision);
            let waits = version.step.is_some() || self.is_held || assignment.prefetch.as_ref() == target;
            if waits && !placed.keeps_revision && !self.recreates {
                next.prefetch = target.filter(|target| **target != assignment.revision).cloned();
            }
        }
        if next != *assignment {
            self.moves.assignments.insert(placed.name().into(), next);
        }
    }
}
