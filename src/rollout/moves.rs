//! Which pods change now.

use std::collections::BTreeMap;

use super::budget::Budget;
use super::census::{Room, is_off_stable};
use super::health::{Standing, Verdict, refusal};
use super::ledger::MAIN;
use super::model::Replacement;
use super::scene::Scene;
use super::seating::{Role, Seat, selected_by};
use crate::api::{Duration, RevisionName, Rollout, Strategy};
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

pub fn choose(scene: &Scene) -> Moves {
    let spec = &scene.input.set.spec;
    let mut mover = Mover {
        scene,
        rollout: &spec.rollout,
        recreates: spec.load.strategy == Strategy::RecreatePod,
        budget: Budget::new(scene.seating, scene.health),
        room: scene.censuses.iter().map(|census| census.room()).collect(),
        stand_ins: (0..scene.ledger.tracks.len()).map(|index| scene.stand_in(index)).collect(),
        moves: Moves::default(),
    };
    let seats = &scene.seating.seats;
    seats.iter().filter(|seat| seat.is_starting()).for_each(|seat| mover.start(seat));
    // The budget goes to the most urgent first: going back, then going forward, then the shares.
    let members = || seats.iter().filter(|seat| seat.role == Role::Member && seat.is_movable());
    members().filter(|seat| !awaits_trial(scene, seat)).for_each(|seat| mover.go_back(seat));
    (0..scene.ledger.tracks.len()).for_each(|index| mover.go_forward(index));
    members().filter(|seat| awaits_trial(scene, seat)).for_each(|seat| mover.go_back(seat));
    members().for_each(|seat| mover.ask_again(seat));
    members().filter(|seat| seat.is_migrating()).for_each(|seat| mover.migrate(seat));
    seats.iter().filter(|seat| seat.role == Role::Pinned && seat.is_movable()).for_each(|seat| mover.follow_pin(seat));
    seats.iter().filter(|seat| seat.is_heard() && seat.role != Role::Terminating).for_each(|seat| mover.refresh(seat));
    mover.moves
}

fn awaits_trial(scene: &Scene, seat: &Seat) -> bool {
    seat.home.is_some_and(|home| scene.ledger.on_trial(home).is_some())
}

struct Mover<'a> {
    scene: &'a Scene<'a>,
    rollout: &'a Rollout,
    recreates: bool,
    budget: Budget,
    /// For each track.
    room: Vec<Room>,
    stand_ins: Vec<Option<&'a RevisionName>>,
    moves: Moves,
}

impl<'a> Mover<'a> {
    fn start(&mut self, seat: &Seat) {
        // A reloader that lost its checkpoint still has its files, and changing those is a move like any other.
        let usable = |active: &RevisionName| self.scene.is_stored(active) && !self.scene.ledger.is_rejected(active);
        if let Some(active) = seat.active().filter(|active| seat.frozen || self.recreates || usable(active)) {
            return self.assign(seat, active, true);
        }
        match self.first_revision(seat) {
            Ok(revision) => self.assign(seat, revision, false),
            Err(reason) => drop(self.moves.waiting.insert(seat.name().into(), reason)),
        }
    }

    fn first_revision(&mut self, seat: &Seat) -> Result<&'a RevisionName, String> {
        let Scene { input, ledger, pins, .. } = self.scene;
        if seat.role == Role::Terminating {
            return Err("the pod is being deleted".into());
        }
        if let Some(sha) = &seat.pod.pin {
            let revision = pins.revision(sha)?;
            let missing = || format!("the pod pins commit {sha}, whose revision {revision} is being rebuilt");
            return self.scene.is_stored(revision).then_some(revision).ok_or_else(missing);
        }
        // A version that is about to resolve is worth the wait if it selects the pod, or if the set is new.
        let selected = selected_by(&input.set.spec, seat.pod);
        for (index, track) in ledger.tracks.iter().enumerate().filter(|(_, track)| track.target.is_none()) {
            let awaited = selected == Some(index) || ledger.tracks[MAIN].stable.is_none();
            if let Some(name) =
                track.name.as_ref().filter(|name| awaited && !input.sources.versions.contains_key(*name))
            {
                return Err(format!("version {name} has not been fetched yet"));
            }
        }
        let home = seat.home.unwrap_or(MAIN);
        let is_member = seat.role == Role::Member;
        if let Some(target) = self.open_target(home, seat).filter(|_| is_member || ledger.tracks[home].step.is_none()) {
            if is_member {
                self.room[home].take(false);
            }
            return Ok(target);
        }
        self.stand_ins[home].or_else(|| self.scene.last_resort(home)).ok_or_else(|| {
            match (&ledger.tracks[home].target, &input.sources.main) {
                (Some(target), _) if ledger.is_rejected(target) => {
                    let retry = self.scene.command("retry", home);
                    format!("{target} was rejected and there is no other revision; push a fix, or run {retry}")
                }
                (_, Some(Err(error))) => format!("the source gives no revision: {}: {error}", error.reason),
                _ => "the source has not given a revision yet".into(),
            }
        })
    }

    /// The track's target, if this pod may have it now.
    fn open_target(&self, index: usize, seat: &Seat) -> Option<&'a RevisionName> {
        let may_replace_one = self.recreates && seat.is_starting() && self.scene.censuses[index].stable_crashes;
        let open =
            self.room[index].admits(may_replace_one || is_off_stable(seat, self.scene.ledger)) && !self.rollout.paused;
        self.scene.ledger.on_trial(index).filter(|target| open && self.scene.is_stored(target))
    }

    fn go_back(&mut self, seat: &Seat) {
        let ledger = self.scene.ledger;
        let (Some(home), Some(given)) = (seat.home, seat.given) else { return };
        let target = ledger.tracks[home].target.as_ref();
        let rejection = ledger.rejection(&given.revision);
        let own = self.scene.way_back(seat).filter(|_| rejection.is_some());
        let Some(stable) = ledger.baseline(home).or(own).filter(|stable| **stable != given.revision) else { return };
        let failed = || matches!(self.scene.health.verdict(seat, None, true), Verdict::Failed(_));
        let is_ordered_off =
            || seat.active().and_then(|active| ledger.rejection(active)).is_some_and(|it| it.requested);
        let due = match rejection {
            Some(rejection) => {
                rejection.requested || is_ordered_off() || self.rollout.auto_rollback || target == Some(stable)
            }
            None if seat.is_migrating() || target.is_none() => false,
            None if ledger.on_trial(home).is_none() => true,
            None if target == Some(&given.revision) || self.open_target(home, seat).is_some() => false,
            // A pod keeps an overtaken target until its step comes, unless that fails it. One that is still on a
            // revision that was left by going back does not wait.
            None => given.known_good || (self.rollout.auto_rollback && failed()),
        };
        let at_hand = seat.pod.report.as_ref().is_some_and(|report| report.last_known_good.as_ref() == Some(stable));
        if due && !self.is_decided(seat) && ((at_hand && !self.recreates) || self.scene.is_stored(stable)) {
            // A pod that crashed on trial may be Ready again for a moment.
            let has_failed = rejection.is_some() && !given.known_good && failed();
            let standing = self.scene.health.standing(seat);
            if self.budget.spend_going_back(standing, has_failed) {
                self.carry_out(seat, stable, standing);
            } else if self.budget.spares_last_pod() {
                self.moves.spared = Some(seat.name().into());
            }
        }
    }

    /// A new time for the same revision makes a reloader load it again.
    fn ask_again(&mut self, seat: &Seat) {
        let Some(given) = seat.given.filter(|_| refusal(seat).is_some() && !self.is_decided(seat)) else { return };
        let pause = Duration::from_secs((2_u64 << given.refusals.min(8)).min(LONGEST_PAUSE_SECONDS));
        let known_good = self.is_known_good(seat, &given.revision);
        let on_trial = seat.home.and_then(|home| self.scene.ledger.on_trial(home)) == Some(&given.revision);
        if (known_good || (on_trial && !self.rollout.paused)) && self.scene.health.clock.elapsed(pause, given.at) {
            let (at, refusals) = (self.scene.ledger.now, given.refusals.saturating_add(1));
            let again = Assignment { at, refusals, known_good, ..given.clone() };
            self.moves.assignments.insert(seat.name().into(), again);
        }
    }

    fn go_forward(&mut self, index: usize) {
        let Scene { ledger, seating, health, censuses, .. } = self.scene;
        let Some(target) = ledger.on_trial(index).filter(|target| self.scene.is_stored(target)) else { return };
        if self.rollout.paused {
            return;
        }
        if self.recreates || seating.leaving > 0 {
            // Pods that are on their way will start on the target.
            let census = &censuses[index];
            let expected = seating.leaving + census.unknown + census.unstarted;
            self.room[index] = self.room[index].within(census.room(), expected);
        }
        let members = seating.seats.iter().filter(|seat| seat.role == Role::Member && seat.home == Some(index));
        let (there, mut behind): (Vec<_>, Vec<_>) =
            members.filter(|seat| seat.is_movable()).partition(|seat| seat.revision() == Some(target));

        let attempt = ledger.tracks[index].progress.started_at;
        for seat in there.into_iter().filter(|seat| refusal(seat).is_some()) {
            if seat.given.is_some_and(|given| Some(given.at) < attempt) {
                self.change(seat, target);
            }
        }
        // Pods that have to leave their revision anyway go first. Then healthy ones, since only they can fail it.
        let stand_in = self.stand_ins[index];
        behind.sort_by_cached_key(|seat| (seat.revision() == stand_in, !health.is_healthy(seat)));
        for seat in behind {
            let is_off = is_off_stable(seat, ledger);
            // Under RecreatePod its replacement might start on the stable revision, and crash again.
            let is_admitted = self.room[index].admits(is_off || (seat.is_crashing() && !self.recreates));
            if is_admitted
                && !health.is_landing(seat)
                && (self.change(seat, target) || (is_off && self.evict_early(seat, index)))
            {
                self.room[index].take(is_off);
            }
        }
    }

    /// Pods that crash on the stable revision hold the budget, and only the step's pod can bring their cure.
    fn evict_early(&mut self, seat: &Seat, index: usize) -> bool {
        let standing = self.scene.health.standing(seat);
        let is_due = self.recreates && self.scene.censuses[index].stable_crashes && !self.is_decided(seat);
        let allowed = is_due && self.budget.spend_going_back(standing, false);
        if allowed {
            self.moves.replacements.insert(seat.name().into(), Replacement::Evict);
        }
        allowed
    }

    /// Takes a pod to another version, where it cannot have the target.
    fn migrate(&mut self, seat: &Seat) {
        let Some(home) = seat.home.filter(|&home| !self.rollout.paused && self.open_target(home, seat).is_none())
        else {
            return;
        };
        if let Some(revision) = self.stand_ins[home].filter(|_| !self.fits(seat, home)) {
            self.change(seat, revision);
        }
    }

    /// Whether the pod's revision is one that the track gives out, so that it can join without a change.
    fn fits(&self, seat: &Seat, index: usize) -> bool {
        [self.scene.ledger.on_trial(index), self.stand_ins[index]].contains(&seat.revision())
    }

    fn follow_pin(&mut self, seat: &Seat) {
        let pinned = seat.pod.pin.as_ref().and_then(|sha| self.scene.pins.revision(sha).ok());
        if let Some(revision) = pinned.filter(|_| pinned != seat.revision() && !self.rollout.paused)
            && self.scene.is_stored(revision)
        {
            self.change(seat, revision);
        }
    }

    /// Whether the budget allowed it.
    fn change(&mut self, seat: &Seat, revision: &RevisionName) -> bool {
        // One that is halted serves, and has had no place in the budget.
        let standing = if seat.is_halted { Standing::Available } else { self.scene.health.standing(seat) };
        let is_starting = !seat.is_untouched() && self.scene.health.is_about_to_serve(seat);
        let allowed = !self.is_decided(seat)
            && if is_starting { self.budget.spend_starting() } else { self.budget.spend(standing, false) };
        if allowed {
            self.carry_out(seat, revision, standing);
        }
        allowed
    }

    fn carry_out(&mut self, seat: &Seat, revision: &RevisionName, standing: Standing) {
        if self.recreates && !seat.is_untouched() {
            let unready = standing == Standing::Down && seat.pod.ready_since.is_none();
            let replacement = if unready { Replacement::Delete } else { Replacement::Evict };
            self.moves.replacements.insert(seat.name().into(), replacement);
        } else {
            self.assign(seat, revision, false);
        }
    }

    fn is_decided(&self, seat: &Seat) -> bool {
        self.moves.assignments.contains_key(seat.name()) || self.moves.replacements.contains_key(seat.name())
    }

    fn assign(&mut self, seat: &Seat, revision: &RevisionName, first: bool) {
        let Scene { ledger, health, .. } = self.scene;
        let track = seat.home.map(|home| &ledger.tracks[home]);
        // An earlier leader's clock may have been ahead of this one's.
        let attempt = track.and_then(|track| track.progress.started_at);
        let assignment = Assignment {
            revision: revision.clone(),
            version: track.and_then(|track| track.name.clone()),
            at: attempt.map_or(ledger.now, |attempt| attempt.max(ledger.now)),
            was_healthy: health.is_healthy(seat),
            first: first || seat.is_untouched(),
            known_good: self.is_known_good(seat, revision),
            prefetch: None,
            refusals: 0,
        };
        // An earlier pass of this plan moved it away, and it never heard of that.
        let kept =
            seat.pod.assignment.as_ref().filter(|old| old.revision == *revision && seat.revision() != Some(revision));
        let assignment =
            kept.map_or(assignment.clone(), |old| Assignment { version: assignment.version, ..old.clone() });
        self.moves.assignments.insert(seat.name().into(), assignment);
    }

    fn is_known_good(&self, seat: &Seat, revision: &RevisionName) -> bool {
        let ledger = self.scene.ledger;
        seat.home.map_or_else(|| ledger.is_stable(revision), |_| self.scene.way_back(seat) == Some(revision))
    }

    /// Updates what can change without touching the pod's files.
    fn refresh(&mut self, seat: &Seat) {
        let ledger = self.scene.ledger;
        let Some(given) = seat.given.filter(|_| !self.is_decided(seat)) else { return };
        let mut next = Assignment { prefetch: None, ..given.clone() };
        next.known_good |= self.is_known_good(seat, &given.revision);
        if let Some(home) = seat.home.filter(|_| seat.role == Role::Member) {
            let track = &ledger.tracks[home];
            if self.fits(seat, home) {
                next.version.clone_from(&track.name);
            }
            let target = ledger.on_trial(home);
            next.known_good &= target != Some(&given.revision);
            let waits = track.step.is_some() || self.rollout.paused || given.prefetch.as_ref() == target;
            if waits && !seat.frozen && !self.recreates {
                next.prefetch = target.filter(|target| **target != given.revision).cloned();
            }
        }
        if next != *given {
            self.moves.assignments.insert(seat.name().into(), next);
        }
    }
}
