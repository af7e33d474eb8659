//! Which version each pod belongs to. Pods stay where they are unless the shares need them elsewhere.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::ledger::{Ledger, MAIN};
use super::model::{Input, PodState};
use super::shares::{Claim, quotas};
use crate::api::{ConfigMapSetSpec, RevisionName, Strategy};
use crate::protocol::{Assignment, Report};

/// An app that has been asked again this often for a proved revision has a fault of its own.
const PERSISTENT_REFUSALS: u8 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Takes part in shares and steps.
    Member,
    Pinned,
    /// Is given a first revision and then left alone: a pod of a Job, on a lost node, or of a version whose
    /// target is not known.
    Aside,
    Terminating,
}

pub struct Seat<'a> {
    pub pod: &'a PodState,
    /// The pod's assignment, this plan's changes included.
    pub given: Option<&'a Assignment>,
    pub role: Role,
    /// Its revision never changes.
    pub frozen: bool,
    /// It refused a revision that is now rejected, or refuses any, and serves on with what it had.
    pub is_halted: bool,
    /// The track that its assignment names.
    pub from: Option<usize>,
    /// The track that it belongs to; absent while that cannot be known.
    pub home: Option<usize>,
}

impl<'a> Seat<'a> {
    pub fn name(&self) -> &'a str {
        &self.pod.name
    }

    pub fn revision(&self) -> Option<&'a RevisionName> {
        self.given.map(|given| &given.revision)
    }

    pub fn active(&self) -> Option<&'a RevisionName> {
        self.pod.report.as_ref()?.active.as_ref()
    }

    pub fn is_heard(&self) -> bool {
        self.pod.connected && self.pod.report.is_some()
    }

    pub fn is_starting(&self) -> bool {
        self.is_heard() && self.given.is_none()
    }

    /// Such a pod serves nobody, so a step need not protect it.
    pub fn is_crashing(&self) -> bool {
        self.pod.ready_since.is_none() && self.pod.crash.is_some()
    }

    pub fn is_movable(&self) -> bool {
        self.is_heard() && self.given.is_some() && !self.frozen
    }

    /// A starting pod does not count yet, since its assignment may die with this leader.
    pub fn counts_towards(&self, track: usize) -> bool {
        self.from == Some(track) && self.active().is_some() && matches!(self.role, Role::Member | Role::Aside)
    }

    pub fn is_migrating(&self) -> bool {
        self.role == Role::Member && self.given.is_some() && self.from != self.home
    }

    /// The report, if it is about the present assignment and not an earlier one.
    pub fn answer(&self) -> Option<&'a Report> {
        let (given, report) = (self.given?, self.pod.report.as_ref()?);
        let assigned = report.assigned.as_ref()?;
        (assigned.revision == given.revision && assigned.at == given.at).then_some(report)
    }

    /// Whether nothing has been sent to the pod yet, so that whatever it is given now is its first revision.
    pub fn is_untouched(&self) -> bool {
        self.pod.assignment.is_none() && self.active().is_none()
    }

    /// Whether the app keeps refusing a proved revision, or has refused whatever came since.
    pub fn refuses_everything(&self) -> bool {
        let Some(given) = self.given.filter(|_| !self.is_loaded()) else { return false };
        if given.known_good {
            given.refusals >= PERSISTENT_REFUSALS
        } else {
            !given.was_healthy && (given.refusals > 0 || self.answer().is_some_and(|report| report.refused))
        }
    }

    /// Whether the app has taken up the assigned revision.
    pub fn is_loaded(&self) -> bool {
        self.answer().is_some() && self.active() == self.revision() && !self.pod.restarting
    }
}

pub struct Seating<'a> {
    /// In the order of the pods' names.
    pub seats: Vec<Seat<'a>>,
    /// For each track, how many members it has once every pod is in place.
    pub sizes: Vec<usize>,
    /// For each track, whether it has a share of the pods that no selector takes.
    pub has_share: Vec<bool>,
    /// For each track, how many of the running pods that a new leader has not heard from are likely to be its own.
    pub presumed: Vec<usize>,
    /// Pods that will be replaced: the terminating ones under RecreatePod, and any evicted in place of a restart.
    pub leaving: usize,
    /// Every pod keeps its first revision.
    pub is_on_create: bool,
}

/// The first version whose selector takes the pod, as the index of its track.
pub fn selected_by(spec: &ConfigMapSetSpec, pod: &PodState) -> Option<usize> {
    let mut selectors = spec.versions.iter().map(|version| version.selector.as_ref());
    selectors.position(|selector| selector.is_some_and(|selector| selector.matches(&pod.labels))).map(|at| at + 1)
}

impl<'a> Seating<'a> {
    pub fn new(input: &Input<'a>, ledger: &Ledger, changes: &'a BTreeMap<String, Assignment>) -> Self {
        let spec = &input.set.spec;
        let mut seats: Vec<_> = input.pods.iter().map(|pod| seat(spec, ledger, pod, changes.get(&pod.name))).collect();
        seats.sort_by_key(Seat::name);

        let claim = |(index, version): (usize, &crate::api::Version)| {
            let number = |number: Option<i32>| number.and_then(|number| usize::try_from(number).ok());
            match (ledger.tracks[index + 1].target.is_some(), number(version.weight)) {
                (false, _) => Claim::Count(0),
                (true, Some(weight)) => Claim::Percent(weight),
                (true, None) => Claim::Count(number(version.replicas).unwrap_or(0)),
            }
        };
        let claims: Vec<_> = spec.versions.iter().enumerate().map(claim).collect();
        let members = || seats.iter().enumerate().filter(|(_, seat)| seat.role == Role::Member);
        let pool: Vec<_> = members().filter(|(_, seat)| seat.home.is_none()).map(|(at, _)| at).collect();
        let quotas = quotas(pool.len(), &claims);
        let mut sizes = quotas.clone();
        members().filter_map(|(_, seat)| seat.home).for_each(|home| sizes[home] += 1);

        let recreates = spec.load.strategy == Strategy::RecreatePod;
        let replaced = |pod: &&PodState| {
            pod.terminating && (recreates || pod.restarting) && pod.has_owner && !pod.of_job && !pod.node_lost
        };
        let leaving = input.pods.iter().filter(replaced).count();
        let has_share = std::iter::once(true).chain(spec.versions.iter().map(|version| version.selector.is_none()));
        let presumed = presume(input, &seats, &pool);
        let mut seating = Self {
            seats,
            sizes,
            has_share: has_share.collect(),
            presumed,
            leaving,
            is_on_create: spec.load.strategy == Strategy::OnCreate,
        };
        seating.share_out(ledger, &pool, &quotas);
        seating
    }

    fn share_out(&mut self, ledger: &Ledger, pool: &[usize], quotas: &[usize]) {
        let mut lacking: Vec<_> = quotas.iter().map(|&quota| quota as i64).collect();
        let (mut placed, mut unplaced, mut unknown) = (Vec::new(), Vec::new(), 0);
        for &at in pool {
            let seat = &mut self.seats[at];
            let stays = seat.from.filter(|&from| self.has_share[from]);
            match stays.or((seat.frozen && seat.given.is_some()).then_some(MAIN)) {
                Some(home) => {
                    seat.home = Some(home);
                    lacking[home] -= 1;
                    placed.push((at, home));
                }
                None if seat.given.is_some() || seat.is_starting() => unplaced.push(at),
                None => unknown += 1,
            }
        }
        // A version with too many pods may just have lost one, which the status still counts.
        let mut presumed: Vec<_> =
            self.presumed.iter().zip(&lacking).map(|(&pods, &lacks)| (pods as i64).min(lacks.max(0))).collect();
        presumed[MAIN] = self.presumed.iter().sum::<usize>() as i64 - presumed[1..].iter().sum::<i64>();
        let neediest = |lacking: &[i64]| {
            let open = (0..lacking.len()).filter(|&at| lacking[at] > 0);
            open.min_by_key(|&at| Reverse(lacking[at] - presumed[at])).unwrap_or(MAIN)
        };
        for at in unplaced {
            let home = neediest(&lacking);
            self.seats[at].home = Some(home);
            lacking[home] -= 1;
        }
        // While pods are being replaced their number is off, and a move made now might have to be undone.
        if self.leaving > 0 {
            return;
        }
        placed.retain(|&(at, home)| lacking[home] < 0 && self.seats[at].is_movable());
        placed.sort_by_key(|&(at, home)| {
            let seat = &self.seats[at];
            (seat.revision() == ledger.on_trial(home), seat.pod.ready_since.is_some())
        });
        for (at, from) in placed {
            let home = neediest(&lacking);
            // Each pod that has not been heard from may turn out to fill a place.
            if lacking[from] < 0 && lacking[home] > unknown {
                self.seats[at].home = Some(home);
                lacking[from] += 1;
                lacking[home] -= 1;
            }
        }
    }
}

/// Goes by the counts in the last status. Without this, a pod that starts just after a change of leader would join
/// a version that only seems to lack pods, and another would have to leave it.
fn presume(input: &Input, seats: &[Seat], pool: &[usize]) -> Vec<usize> {
    let is_unheard = |seat: &&Seat| seat.given.is_none() && !seat.is_heard() && seat.pod.ready_since.is_some();
    let mut unheard = pool.iter().map(|&at| &seats[at]).filter(is_unheard).count();
    let recorded = input.set.status.as_ref().map_or(&[][..], |status| &status.versions);
    let mut presumed = vec![0];
    for (version, index) in input.set.spec.versions.iter().zip(1..) {
        let before = recorded.iter().find(|before| before.name == version.name && version.selector.is_none());
        let before = before.and_then(|before| usize::try_from(before.replicas).ok()).unwrap_or(0);
        let missing = before.saturating_sub(seats.iter().filter(|seat| seat.counts_towards(index)).count());
        presumed.push(missing.min(unheard));
        unheard = unheard.saturating_sub(missing);
    }
    presumed[MAIN] = unheard;
    presumed
}

fn seat<'a>(spec: &ConfigMapSetSpec, ledger: &Ledger, pod: &'a PodState, changed: Option<&'a Assignment>) -> Seat<'a> {
    let given = changed.or(pod.assignment.as_ref());
    let from = given.and_then(|given| ledger.tracks.iter().position(|track| track.name == given.version));
    let resolved = |index: &usize| *index == MAIN || ledger.tracks[*index].target.is_some();
    let selected = selected_by(spec, pod).filter(resolved);
    let (role, home) = if pod.terminating {
        (Role::Terminating, None)
    } else if pod.pin.is_some() {
        (Role::Pinned, None)
    } else if pod.of_job || pod.node_lost || from.is_some_and(|from| !resolved(&from)) {
        (Role::Aside, from.or(selected).or(Some(MAIN)))
    } else {
        (Role::Member, selected)
    };
    let frozen = pod.of_job
        || pod.bound_to_folder
        || match spec.load.strategy {
            Strategy::OnCreate => true,
            Strategy::RecreatePod => !pod.has_owner,
            _ => false,
        };
    let mut seat = Seat { pod, given, role, frozen, is_halted: false, from, home };
    let has_refused = seat.answer().is_some_and(|report| report.refused);
    let is_rejected = seat.revision().is_some_and(|revision| ledger.is_rejected(revision));
    seat.is_halted = pod.ready_since.is_some() && ((has_refused && is_rejected) || seat.refuses_everything());
    seat
}
