//! Which pods change now.

use std::collections::BTreeMap;

use super::budget::Budget;
use super::health::{Standing, Verdict, refusal};
use super::ledger::MAIN;
use super::model::{Assignment, Replacement};
use super::scene::Scene;
use super::seating::{Role, Seat, selected_by};
use crate::api::{RevisionName, Rollout, Strategy};

#[derive(Default)]
pub struct Moves {
    pub assignments: BTreeMap<String, Assignment>,
    pub waiting: BTreeMap<String, String>,
    pub replacements: BTreeMap<String, Replacement>,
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
    /// For each track, how many more pods its step allows on the target.
    room: Vec<usize>,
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
        if let Some(target) = self.open_target(home).filter(|_| is_member || ledger.tracks[home].step.is_none()) {
            self.room[home] -= usize::from(is_member);
            return Ok(target);
        }
        self.stand_ins[home].or_else(|| self.scene.last_resort(home)).ok_or_else(|| {
            match (&ledger.tracks[home].target, &input.sources.main) {
                (Some(target), _) if ledger.is_rejected(target) => {
                    format!("{target} was rejected and there is no other revision; push a fix, or run `cmset retry`")
                }
                (_, Some(Err(error))) => format!("the source gives no revision: {}: {error}", error.reason),
                _ => "the source has not given a revision yet".into(),
            }
        })
    }

    /// The track's target, if one more pod may have it now.
    fn open_target(&self, index: usize) -> Option<&'a RevisionName> {
        let open = self.room[index] > 0 && !self.rollout.paused;
        self.scene.ledger.on_trial(index).filter(|target| open && self.scene.is_stored(target))
    }

    fn go_back(&mut self, seat: &Seat) {
        let ledger = self.scene.ledger;
        let (Some(home), Some(given)) = (seat.home, seat.given) else { return };
        let Some(stable) = ledger.baseline(home).filter(|stable| **stable != given.revision) else { return };
        let target = ledger.tracks[home].target.as_ref();
        let rejection = ledger.rejection(&given.revision);
        let failed = || matches!(self.scene.health.verdict(seat, None, true), Verdict::Failed(_));
        let due = match rejection {
            Some(rejection) => rejection.requested || self.rollout.auto_rollback || target == Some(stable),
            None if seat.is_migrating() || target.is_none() => false,
            None if ledger.on_trial(home).is_none() => true,
            None if target == Some(&given.revision) || self.open_target(home).is_some() => false,
            // A pod keeps an overtaken target until its step comes, unless that fails it. One that is still on a
            // revision that was left by going back does not wait.
            None => given.known_good || (self.rollout.auto_rollback && failed()),
        };
        let at_hand = seat.pod.report.as_ref().is_some_and(|report| report.last_known_good.as_ref() == Some(stable));
        if due && ((at_hand && !self.recreates) || self.scene.is_stored(stable)) {
            // A pod that crashed on trial may be Ready again for a moment.
            let exempt = rejection.is_some() && !given.known_good && failed();
            self.change(seat, stable, exempt);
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
            let expected = seating.leaving + census.unknown + census.unscheduled;
            self.room[index] = self.room[index].min(census.room().saturating_sub(expected));
        }
        let members = seating.seats.iter().filter(|seat| seat.role == Role::Member && seat.home == Some(index));
        let (there, mut behind): (Vec<_>, Vec<_>) =
            members.filter(|seat| seat.is_movable()).partition(|seat| seat.revision() == Some(target));

        let attempt = ledger.tracks[index].progress.started_at;
        for seat in there.into_iter().filter(|seat| refusal(seat).is_some()) {
            if seat.given.is_some_and(|given| Some(given.at) < attempt) {
                self.assign(seat, target, false);
            }
        }
        // Pods that have to leave their revision anyway go first. Then healthy ones, since only they can fail it.
        let stand_in = self.stand_ins[index];
        behind.sort_by_cached_key(|seat| (seat.revision() == stand_in, !health.is_healthy(seat)));
        for seat in behind {
            if self.room[index] > 0 && !health.is_landing(seat) && self.change(seat, target, false) {
                self.room[index] -= 1;
            }
        }
    }

    /// Takes a pod to another version, where it cannot have the target.
    fn migrate(&mut self, seat: &Seat) {
        let Some(home) = seat.home.filter(|&home| !self.rollout.paused && self.open_target(home).is_none()) else {
            return;
        };
        if let Some(revision) = self.stand_ins[home].filter(|_| !self.fits(seat, home)) {
            self.change(seat, revision, false);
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
            self.change(seat, revision, false);
        }
    }

    /// Whether the budget allowed it.
    fn change(&mut self, seat: &Seat, revision: &RevisionName, exempt: bool) -> bool {
        let standing = self.scene.health.standing(seat);
        if self.is_decided(seat) || !self.budget.spend(standing, exempt) {
            return false;
        }
        if self.recreates && !seat.is_untouched() {
            let unready = standing == Standing::Down && seat.pod.ready_since.is_none();
            let replacement = if unready { Replacement::Delete } else { Replacement::Evict };
            self.moves.replacements.insert(seat.name().into(), replacement);
        } else {
            self.assign(seat, revision, false);
        }
        true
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
        self.moves.assignments.insert(seat.name().into(), assignment);
    }

    fn is_known_good(&self, seat: &Seat, revision: &RevisionName) -> bool {
        let ledger = self.scene.ledger;
        seat.home.map_or_else(|| ledger.is_stable(revision), |home| ledger.baseline(home) == Some(revision))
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
