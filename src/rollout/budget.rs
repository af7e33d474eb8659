//! `maxUnavailable`: the one budget that all versions share, and the one place that going back always has.

use super::health::{Health, Standing};
use super::seating::{Role, Seating};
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
    pub fn new(seating: &Seating, health: Health) -> Self {
        let (mut pods, mut lost, mut down, mut warming, mut serving) = (0, 0, seating.leaving, 0, 0);
        let mut starting = 0;
        let mut terminating = seating.seats.iter().filter(|seat| seat.role == Role::Terminating);
        let mut is_changing = seating.leaving > 0 && terminating.any(|seat| !health.is_stuck_terminating(seat));
        for seat in seating.seats.iter().filter(|seat| seat.role != Role::Terminating && !seat.pod.of_job) {
            pods += 1;
            let awaits_restart = seat.pod.restarting || (seat.given.is_some() && !seat.is_loaded());
            serving += usize::from(seat.pod.ready_since.is_some() && !awaits_restart);
            let standing = health.standing(seat);
            match standing {
                _ if seat.frozen || seat.is_halted => continue,
                _ if seat.pod.node_lost => lost += 1,
                Standing::Down => down += 1,
                Standing::Warming => warming += 1,
                Standing::Available => {}
            }
            starting += usize::from(!seat.pod.node_lost && health.is_about_to_serve(seat));
            is_changing |= health.is_changing(seat, standing);
        }
        // Pods on lost nodes spend the budget, but never its last place: the rollout has to finish without them.
        let limit = rounded_down(health.spec.rollout.max_unavailable, pods).saturating_sub(lost).max(1);
        Self { limit, down, warming, starting, is_changing, serving: health.restarts().then_some(serving) }
    }

    /// Whether a pod may be changed now. If so, it counts as down from here on.
    pub fn spend(&mut self, standing: Standing, exempt: bool) -> bool {
        match standing {
            Standing::Down => return true,
            // It has its place in the budget already, but it does serve.
            Standing::Warming if exempt || self.down < self.limit => self.warming = self.warming.saturating_sub(1),
            Standing::Available if exempt || self.down + self.warming < self.limit => {}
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
    pub fn spend_going_back(&mut self, standing: Standing, has_failed: bool) -> bool {
        let is_last = self.serving.is_some_and(|serving| serving <= 1);
        let exempt = if has_failed { !(self.is_changing && is_last) } else { !self.is_changing && !is_last };
        let allowed = self.spend(standing, exempt);
        self.is_changing |= allowed;
        allowed
    }

    /// Whether nothing keeps a pod from going back but that no other would serve meanwhile.
    pub fn spares_last_pod(&self) -> bool {
        !self.is_changing && self.serving.is_some_and(|serving| serving <= 1)
    }
}
