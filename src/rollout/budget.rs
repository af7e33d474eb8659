//! `maxUnavailable`: the one budget that all versions share, and the one place that going back always has.

use super::health::{Availability, Health};
use super::placement::{Placement, Role};
use super::shares::rounded_down;

pub struct Budget {
    limit: usize,
    down: usize,
    warming: usize,
    /// Of those that are down, the new pods that may be Ready at any moment.
    starting: usize,
    /// Whether cmset is changing a pod. Going back waits for that one, and for no other.
    is_changing: bool,
    /// The Ready pods that no restart awaits; absent if a change restarts nothing.
    serving: Option<usize>,
}

impl Budget {
    pub fn new(placement: &Placement, health: Health) -> Self {
        let (mut pods, mut lost, mut down, mut warming, mut serving) = (0, 0, placement.leaving, 0, 0);
        let mut starting = 0;
        let mut terminating = placement.pods.iter().filter(|placed| placed.role == Role::Terminating);
        let mut is_changing = placement.leaving > 0 && terminating.any(|placed| !health.is_stuck_terminating(placed));
        for placed in placement.pods.iter().filter(|placed| placed.role != Role::Terminating && !placed.pod.of_job) {
            pods += 1;
            serving += usize::from(placed.pod.ready_since.is_some() && !placed.awaits_restart());
            let availability = health.availability(placed);
            match availability {
                _ if placed.keeps_revision || placed.is_halted => continue,
                _ if placed.pod.node_lost => lost += 1,
                Availability::Down => down += 1,
                Availability::Warming => warming += 1,
                Availability::Available => {}
            }
            starting += usize::from(!placed.pod.node_lost && health.is_about_to_serve(placed));
            is_changing |= health.is_changing(placed, availability);
        }
        // Pods on lost nodes spend the budget, but never its last place: the rollout has to finish without them.
        let limit = rounded_down(health.spec.rollout.max_unavailable, pods).saturating_sub(lost).max(1);
        Self { limit, down, warming, starting, is_changing, serving: health.restarts().then_some(serving) }
    }

    /// Whether a pod may be changed now. If so, it counts as down from here on.
    pub fn spend(&mut self, availability: Availability, exempt: bool) -> bool {
        match availability {
            Availability::Down => return true,
            // It has its place in the budget already, but it does serve.
            Availability::Warming if exempt || self.down < self.limit => self.warming = self.warming.saturating_sub(1),
            Availability::Available if exempt || self.down + self.warming < self.limit => {}
            _ => return false,
        }
        (self.down, self.is_changing) = (self.down + 1, true);
        self.serving = self.serving.map(|serving| serving.saturating_sub(1));
        true
    }

    /// The same for a new pod, which may be Ready before its restart begins. Other new pods take no place from it.
    pub fn spend_starting(&mut self) -> bool {
        let allowed = self.down.saturating_sub(self.starting) + self.warming < self.limit;
        self.starting = self.starting.saturating_sub(usize::from(allowed));
        allowed
    }

    /// The same for a pod that goes back, which pods that are down for other reasons cannot keep waiting.
    /// One that `has_failed` waits only if no other serves while another is changed.
    pub fn spend_going_back(&mut self, availability: Availability, has_failed: bool) -> bool {
        let is_last = self.serving.is_some_and(|serving| serving <= 1);
        let exempt = if has_failed { !(self.is_changing && is_last) } else { !self.is_changing && !is_last };
        let allowed = self.spend(availability, exempt);
        self.is_changing |= allowed;
        allowed
    }

    /// The same for one that is only marked unready. It is in no Service, so it is never spared as the last.
    pub fn spend_marked_going_back(&mut self) -> bool {
        self.spend(Availability::Available, !self.is_changing)
    }

    /// Whether pods that are down for other reasons than a change leave no place.
    pub fn is_used_up(&self) -> bool {
        !self.is_changing && self.down.saturating_sub(self.starting) >= self.limit
    }

    /// Whether nothing keeps a pod from going back but that no other would serve meanwhile.
    pub fn spares_last_pod(&self) -> bool {
        !self.is_changing && self.serving.is_some_and(|serving| serving <= 1)
    }
}
