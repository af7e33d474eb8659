//! Which version each pod belongs to. Pods stay where they are unless the shares need them elsewhere.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::model::{Input, PodState};
use super::shares::{Claim, quotas};
use super::state::{MAIN, RolloutState};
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
    Excluded,
    Terminating,
}

/// A pod, with the version that it is in and the one that it belongs to.
pub struct PlacedPod<'a> {
    pub pod: &'a PodState,
    /// The pod's assignment, this plan's changes included.
    pub assignment: Option<&'a Assignment>,
    pub role: Role,
    /// Its revision never changes.
    pub keeps_revision: bool,
    /// It refused a revision that is now rejected, or refuses any, and serves on with what it had.
    pub is_halted: bool,
    /// The version that its assignment names.
    pub current_version: Option<usize>,
    /// The version that it belongs to; absent while that cannot be known.
    pub desired_version: Option<usize>,
}

impl<'a> PlacedPod<'a> {
    pub fn name(&self) -> &'a str {
        &self.pod.name
    }

    pub fn revision(&self) -> Option<&'a RevisionName> {
        self.assignment.map(|assignment| &assignment.revision)
    }

    pub fn active(&self) -> Option<&'a RevisionName> {
        self.pod.report.as_ref()?.active.as_ref()
    }

    pub fn is_heard(&self) -> bool {
        self.pod.connected && self.pod.report.is_some()
    }

    pub fn is_starting(&self) -> bool {
        self.is_heard() && self.assignment.is_none()
    }

    /// Such a pod serves nobody, so a step need not protect it.
    pub fn is_crashing(&self) -> bool {
        self.pod.ready_since.is_none() && self.pod.crash.is_some()
    }

    pub fn is_movable(&self) -> bool {
        self.is_heard() && self.assignment.is_some() && !self.keeps_revision
    }

    /// A starting pod does not count yet, since its assignment may die with this replica.
    pub fn counts_towards(&self, version: usize) -> bool {
        self.current_version == Some(version)
            && self.active().is_some()
            && matches!(self.role, Role::Member | Role::Excluded)
    }

    pub fn is_migrating(&self) -> bool {
        self.role == Role::Member && self.assignment.is_some() && self.current_version != self.desired_version
    }

    /// The report, if it is about the present assignment and not an earlier one.
    pub fn answer(&self) -> Option<&'a Report> {
        let (assignment, report) = (self.assignment?, self.pod.report.as_ref()?);
        let assigned = report.assigned.as_ref()?;
        (assigned.revision == assignment.revision && assigned.at == assignment.at).then_some(report)
    }

    /// Whether nothing has been sent to the pod yet, so that whatever it is given now is its first revision.
    pub fn is_untouched(&self) -> bool {
        self.pod.assignment.is_none() && self.active().is_none()
    }

    /// Whether the app keeps refusing a proved revision, or has refused whatever came since.
    pub fn refuses_everything(&self) -> bool {
        let Some(assignment) = self.assignment.filter(|_| !self.is_loaded()) else { return false };
        if assignment.known_good {
            assignment.refusals >= PERSISTENT_REFUSALS
        } else {
            !assignment.was_healthy && (assignment.refusals > 0 || self.answer().is_some_and(|report| report.refused))
        }
    }

    pub fn is_loading(&self) -> bool {
        self.is_heard() && self.assignment.is_some() && !self.is_loaded()
    }

    /// Whether a restart is due or under way. It has a meaning only under a strategy that restarts.
    pub fn awaits_restart(&self) -> bool {
        self.pod.restarting || (self.assignment.is_some() && !self.is_loaded())
    }

    /// Whether the app has taken up the assigned revision.
    pub fn is_loaded(&self) -> bool {
        self.answer().is_some() && self.active() == self.revision() && !self.pod.restarting
    }
}

/// Every pod of a set, shared out among its versions. A version is named by its index in `RolloutState::versions`.
pub struct Placement<'a> {
    /// In the order of the pods' names.
    pub pods: Vec<PlacedPod<'a>>,
    /// For each version, how many members it has once every pod is in place.
    pub sizes: Vec<usize>,
    /// For each version, whether it has a share of the pods that no selector takes.
    pub has_share: Vec<bool>,
    /// For each version, how many of the running pods that a new replica has not heard from are likely to be its own.
    pub presumed: Vec<usize>,
    /// Pods that will be replaced: the terminating ones under RecreatePod, and any evicted in place of a restart.
    pub leaving: usize,
    /// Every pod keeps its first revision.
    pub is_on_create: bool,
}

/// The first version whose selector takes the pod, as the index of its version.
pub fn selected_by(spec: &ConfigMapSetSpec, pod: &PodState) -> Option<usize> {
    let mut selectors = spec.versions.iter().map(|version| version.selector.as_ref());
    selectors.position(|selector| selector.is_some_and(|selector| selector.matches(&pod.labels))).map(|at| at + 1)
}

impl<'a> Placement<'a> {
    pub fn new(input: &Input<'a>, state: &RolloutState, changes: &'a BTreeMap<String, Assignment>) -> Self {
        let spec = &input.set.spec;
        let mut placed_pods: Vec<_> =
            input.pods.iter().map(|pod| place(spec, state, pod, changes.get(&pod.name))).collect();
        placed_pods.sort_by_key(PlacedPod::name);

        let claim = |(index, version): (usize, &crate::api::Version)| {
            let number = |number: Option<i32>| number.and_then(|number| usize::try_from(number).ok());
            match (state.versions[index + 1].target.is_some(), number(version.weight)) {
                (false, _) => Claim::Count(0),
                (true, Some(weight)) => Claim::Percent(weight),
                (true, None) => Claim::Count(number(version.replicas).unwrap_or(0)),
            }
        };
        let claims: Vec<_> = spec.versions.iter().enumerate().map(claim).collect();
        let members = || placed_pods.iter().enumerate().filter(|(_, placed)| placed.role == Role::Member);
        let pool: Vec<_> = members().filter(|(_, placed)| placed.desired_version.is_none()).map(|(at, _)| at).collect();
        let quotas = quotas(pool.len(), &claims);
        let mut sizes = quotas.clone();
        members().filter_map(|(_, placed)| placed.desired_version).for_each(|desired| sizes[desired] += 1);

        let recreates = spec.load.strategy == Strategy::RecreatePod;
        let replaced = |pod: &&PodState| {
            pod.terminating && (recreates || pod.restarting) && pod.has_owner && !pod.of_job && !pod.node_lost
        };
        let leaving = input.pods.iter().filter(replaced).count();
        let has_share = std::iter::once(true).chain(spec.versions.iter().map(|version| version.selector.is_none()));
        let presumed = presume(input, &placed_pods, &pool);
        let mut placement = Self {
            pods: placed_pods,
            sizes,
            has_share: has_share.collect(),
            presumed,
            leaving,
            is_on_create: spec.load.strategy == Strategy::OnCreate,
        };
        placement.share_out(state, &pool, &quotas);
        placement
    }

    fn share_out(&mut self, state: &RolloutState, pool: &[usize], quotas: &[usize]) {
        let mut lacking: Vec<_> = quotas.iter().map(|&quota| quota as i64).collect();
        let (mut staying, mut joining, mut unknown) = (Vec::new(), Vec::new(), 0);
        for &at in pool {
            let placed = &mut self.pods[at];
            let stays = placed.current_version.filter(|&current| self.has_share[current]);
            match stays.or((placed.keeps_revision && placed.assignment.is_some()).then_some(MAIN)) {
                Some(desired) => {
                    placed.desired_version = Some(desired);
                    lacking[desired] -= 1;
                    staying.push((at, desired));
                }
                None if placed.assignment.is_some() || placed.is_starting() => joining.push(at),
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
        for at in joining {
            let desired = neediest(&lacking);
            self.pods[at].desired_version = Some(desired);
            lacking[desired] -= 1;
        }
        // While pods are being replaced their number is off, and a move made now might have to be undone.
        if self.leaving > 0 {
            return;
        }
        staying.retain(|&(at, desired)| lacking[desired] < 0 && self.pods[at].is_movable());
        staying.sort_by_key(|&(at, desired)| {
            let placed = &self.pods[at];
            (placed.revision() == state.on_trial(desired), placed.pod.ready_since.is_some())
        });
        for (at, current) in staying {
            let desired = neediest(&lacking);
            // Each pod that has not been heard from may turn out to fill a place.
            if lacking[current] < 0 && lacking[desired] > unknown {
                self.pods[at].desired_version = Some(desired);
                lacking[current] += 1;
                lacking[desired] -= 1;
            }
        }
    }
}

/// Goes by the counts in the last status. Without this, a pod that starts just after a change of replica would join
/// a version that only seems to lack pods, and another would have to leave it.
fn presume(input: &Input, placed_pods: &[PlacedPod], pool: &[usize]) -> Vec<usize> {
    let is_unheard =
        |placed: &&PlacedPod| placed.assignment.is_none() && !placed.is_heard() && placed.pod.ready_since.is_some();
    let mut unheard = pool.iter().map(|&at| &placed_pods[at]).filter(is_unheard).count();
    let recorded = input.set.status.as_ref().map_or(&[][..], |status| &status.versions);
    let mut presumed = vec![0];
    for (version, index) in input.set.spec.versions.iter().zip(1..) {
        let before = recorded.iter().find(|before| before.name == version.name && version.selector.is_none());
        let before = before.and_then(|before| usize::try_from(before.replicas).ok()).unwrap_or(0);
        let missing = before.saturating_sub(placed_pods.iter().filter(|placed| placed.counts_towards(index)).count());
        presumed.push(missing.min(unheard));
        unheard = unheard.saturating_sub(missing);
    }
    presumed[MAIN] = unheard;
    presumed
}

fn place<'a>(
    spec: &ConfigMapSetSpec,
    state: &RolloutState,
    pod: &'a PodState,
    changed: Option<&'a Assignment>,
) -> PlacedPod<'a> {
    let assignment = changed.or(pod.assignment.as_ref());
    let current =
        assignment.and_then(|assignment| state.versions.iter().position(|version| version.name == assignment.version));
    let resolved = |index: &usize| *index == MAIN || state.versions[*index].target.is_some();
    let selected = selected_by(spec, pod).filter(resolved);
    let (role, desired) = if pod.terminating {
        (Role::Terminating, None)
    } else if pod.pin.is_some() {
        (Role::Pinned, None)
    } else if pod.of_job || pod.node_lost || current.is_some_and(|current| !resolved(&current)) {
        (Role::Excluded, current.or(selected).or(Some(MAIN)))
    } else {
        (Role::Member, selected)
    };
    let mut placed = PlacedPod {
        pod,
        assignment,
        role,
        keeps_revision: pod.keeps_revision(spec.load.strategy),
        is_halted: false,
        current_version: current,
        desired_version: desired,
    };
    let has_refused = placed.answer().is_some_and(|report| report.refused);
    let is_rejected = placed.revision().is_some_and(|revision| state.is_rejected(revision));
    placed.is_halted = pod.ready_since.is_some() && ((has_refused && is_rejected) || placed.refuses_everything());
    placed
}
