//! A set's two channels: reports come up from its pods, and desired states go down to them. Each holds only the
//! latest value for a pod, so neither can fill up.

use super::table::{Desired, PodReport, SessionTable, Stream};
use crate::controller::index::PodInfo;
use crate::k8s::{Key, Listener};

pub struct Reports<'a> {
    table: &'a SessionTable,
    set: &'a Key,
}

pub struct DesiredStates<'a> {
    table: &'a SessionTable,
    set: &'a Key,
}

impl SessionTable {
    pub fn reports<'a>(&'a self, set: &'a Key) -> Reports<'a> {
        Reports { table: self, set }
    }

    pub fn desired_states<'a>(&'a self, set: &'a Key) -> DesiredStates<'a> {
        DesiredStates { table: self, set }
    }
}

impl Reports<'_> {
    /// Wakes the listener whenever a pod of the set reports, connects or leaves.
    pub fn wake(&self, listener: &mut Listener) {
        listener.add(&self.table.set_reported, self.set.clone());
    }

    /// Is woken whenever a pod of the set waits for its first revision, or refuses one.
    pub fn urgent(&self) -> Listener {
        Listener::to(self.set, &[&self.table.urgently_reported])
    }

    /// `None` if the pod's reloader has not been heard from.
    pub fn latest(&self, pod: &PodInfo) -> Option<PodReport> {
        self.table.report(pod, &self.set.name)
    }
}

impl DesiredStates<'_> {
    /// It is dropped if the pod has reconnected since `stream`: its new report calls for a new plan.
    pub fn send(&self, pod: &PodInfo, stream: Stream, desired: Desired) {
        self.table.send(pod, &self.set.name, stream, desired);
    }
}
