//! Evicts pods, and remembers them until they are replaced, so that the gap in between spends budget.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, EvictParams, Preconditions};
use tokio::time::Instant;

use super::Term;
use super::sessions::{ObservedPod, PodSnapshot};
use crate::controller::pod::PodInfo;
use crate::k8s::{WithTimeout, error_message, has_code};
use crate::rollout::{PodState, Replacement};

/// A workload that has not replaced a pod this long after it went was scaled down or deleted.
const REPLACEMENT_TIMEOUT: Duration = Duration::from_secs(15);
/// A PodDisruptionBudget sends no word when it has room again.
pub const EVICTION_RETRY: Duration = Duration::from_secs(2);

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
    fn note(&mut self, observed: &ObservedPod) {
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
    pub fn among(&mut self, snapshot: &PodSnapshot) -> Vec<PodState> {
        snapshot
            .pods
            .iter()
            .filter(|observed| observed.pod.record.is_evicting())
            .for_each(|observed| self.note(observed));
        for newcomer in snapshot.pods.iter().filter(|observed| !self.known.contains(&observed.pod.uid)) {
            let is_replaced = |gone: &Eviction| gone.owner == newcomer.pod.owner && gone.uid != newcomer.pod.uid;
            if let Some(index) = self.unreplaced.iter().position(is_replaced) {
                self.unreplaced.remove(index);
            }
        }
        self.known = snapshot.pods.iter().map(|observed| observed.pod.uid.clone()).collect();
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
        term: &Term,
        snapshot: &PodSnapshot,
        replacements: &BTreeMap<String, Replacement>,
    ) -> Option<Duration> {
        let mut retry = None;
        for observed in &snapshot.pods {
            let Some(how) = replacements.get(&observed.state.name) else { continue };
            let first_try = !self.refused.contains(&observed.pod.uid);
            if remove(term, &observed.pod, *how, "to give it another revision", first_try).await {
                self.note(observed);
            } else {
                self.refused.insert(observed.pod.uid.clone());
                retry = Some(EVICTION_RETRY);
            }
        }
        retry.or((!self.unreplaced.is_empty()).then_some(REPLACEMENT_TIMEOUT))
    }
}

/// Returns whether the pod is on its way out. A refusal gets an event only on the `first_try`.
pub async fn remove(term: &Term, pod: &PodInfo, how: Replacement, why: &str, first_try: bool) -> bool {
    if !term.is_current() {
        return false;
    }
    let api = term.context.api::<Pod>(&pod.key.namespace);
    // A StatefulSet's next pod has the same name.
    let params =
        DeleteParams::default().preconditions(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
    let (verb, outcome) = match how {
        Replacement::Delete => ("deleted", api.delete(&pod.key.name, &params).with_timeout().await.map(drop)),
        Replacement::Evict => {
            let params = EvictParams { delete_options: Some(params), ..EvictParams::default() };
            ("evicted", api.evict(&pod.key.name, &params).with_timeout().await.map(drop))
        }
    };
    let events = &term.context.events;
    match &outcome {
        Ok(()) => events.emit(pod.reference(), false, "Replacing", &format!("cmset {verb} the pod {why}")),
        Err(error) if has_code(error, 404) => return true,
        Err(error) if first_try => events.emit(
            pod.reference(),
            true,
            "EvictionBlocked",
            &format!("the pod cannot be {verb} yet: {}", error_message(error)),
        ),
        Err(_) => {}
    }
    outcome.is_ok()
}
