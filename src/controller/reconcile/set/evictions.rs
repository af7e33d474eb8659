//! Evicts pods, and remembers them until they are replaced, so that the gap in between spends budget.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::controller::reconcile::pod_writer::{Attempt, EVICTION_RETRY, PodWriter};
use crate::controller::reconcile::snapshot::{ObservedPod, PodSnapshot};
use crate::rollout::{PodState, Replacement};

/// A workload that has not replaced a pod this long after it went was scaled down or deleted.
const REPLACEMENT_TIMEOUT: Duration = Duration::from_secs(15);

struct Eviction {
    uid: String,
    owner: Option<String>,
    state: PodState,
    last_seen: Instant,
}

#[derive(Default)]
pub struct EvictionTracker {
    unreplaced: Vec<Eviction>,
    /// The uids in the last snapshot.
    known: HashSet<String>,
    /// Those that have been noted as leaving, and those whose refusal has had its event.
    noted: HashSet<String>,
    refused: HashSet<String>,
}

impl EvictionTracker {
    /// Records that the pod has been evicted.
    pub fn note(&mut self, observed: &ObservedPod) {
        if self.noted.insert(observed.pod.uid.clone()) {
            let state = PodState { terminating: true, connected: false, ..observed.state.clone() };
            self.unreplaced.push(Eviction {
                uid: observed.pod.uid.clone(),
                owner: observed.pod.owner.clone(),
                state,
                last_seen: Instant::now(),
            });
        }
    }

    /// The snapshot's pods for the planner, with those that left and are still missed.
    pub fn pod_states(&mut self, snapshot: &PodSnapshot) -> Vec<PodState> {
        snapshot
            .pods
            .iter()
            .filter(|observed| observed.pod.record.is_evicting())
            .for_each(|observed| self.note(observed));
        let newcomers = Vec::from_iter(snapshot.pods.iter().filter(|observed| !self.known.contains(&observed.pod.uid)));
        for newcomer in &newcomers {
            let is_replaced = |gone: &Eviction| gone.owner == newcomer.pod.owner && gone.uid != newcomer.pod.uid;
            if let Some(index) = self.unreplaced.iter().position(is_replaced) {
                self.unreplaced.remove(index);
            }
        }
        if !newcomers.is_empty() || self.known.len() != snapshot.pods.len() {
            self.known = snapshot.pods.iter().map(|observed| observed.pod.uid.clone()).collect();
        }
        self.noted.retain(|uid| self.known.contains(uid));
        self.refused.retain(|uid| self.known.contains(uid));
        self.unreplaced
            .iter_mut()
            .filter(|gone| self.known.contains(&gone.uid))
            .for_each(|gone| gone.last_seen = Instant::now());
        self.unreplaced.retain(|gone| gone.last_seen.elapsed() < REPLACEMENT_TIMEOUT);

        // The cache may not show an eviction yet.
        let state = |observed: &ObservedPod| {
            let is_evicted = self.noted.contains(&observed.pod.uid) && !observed.pod.record.is_evicting();
            PodState { terminating: observed.state.terminating || is_evicted, ..observed.state.clone() }
        };
        let is_missed = |gone: &&Eviction| !snapshot.pods.iter().any(|observed| observed.state.name == gone.state.name);
        snapshot
            .pods
            .iter()
            .map(state)
            .chain(self.unreplaced.iter().filter(is_missed).map(|gone| gone.state.clone()))
            .collect()
    }

    /// Returns when to look again.
    pub async fn replace(
        &mut self,
        writer: &PodWriter,
        snapshot: &PodSnapshot,
        replacements: &BTreeMap<String, Replacement>,
    ) -> Option<Duration> {
        let mut retry = None;
        for observed in &snapshot.pods {
            let Some(how) = replacements.get(&observed.state.name) else { continue };
            let attempt = if self.refused.contains(&observed.pod.uid) { Attempt::Repeated } else { Attempt::First };
            if writer.remove(&observed.pod, *how, "to give it another revision", attempt).await {
                self.note(observed);
            } else {
                self.refused.insert(observed.pod.uid.clone());
                retry = Some(EVICTION_RETRY);
            }
        }
        retry.or((!self.unreplaced.is_empty()).then_some(REPLACEMENT_TIMEOUT))
    }
}
