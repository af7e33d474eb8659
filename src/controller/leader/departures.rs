//! Evicts pods, and remembers them until they are replaced, so that the gap in between spends budget.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, EvictParams, Preconditions};
use tokio::time::Instant;

use super::Term;
use super::peers::{Member, Roster};
use crate::controller::pod::PodInfo;
use crate::k8s::{WithTimeout, error_message, has_code};
use crate::rollout::{PodState, Replacement};

/// A workload that has not replaced a pod this long after it went was scaled down or deleted.
const PATIENCE: Duration = Duration::from_secs(15);
/// A PodDisruptionBudget sends no word when it has room again.
pub const EVICTION_RETRY: Duration = Duration::from_secs(2);

struct Departure {
    uid: String,
    owner: Option<String>,
    state: PodState,
    last_seen: Instant,
}

#[derive(Default)]
pub struct Departures {
    unreplaced: Vec<Departure>,
    /// The uids in the last roster.
    known: HashSet<String>,
    /// Those that have been noted as leaving, and those whose refusal has had its event.
    noted: HashSet<String>,
    refused: HashSet<String>,
}

impl Departures {
    fn note(&mut self, member: &Member) {
        if self.noted.insert(member.pod.uid.clone()) {
            let state = PodState { terminating: true, connected: false, ..member.state.clone() };
            self.unreplaced.push(Departure {
                uid: member.pod.uid.clone(),
                owner: member.pod.owner.clone(),
                state,
                last_seen: Instant::now(),
            });
        }
    }

    /// The roster's pods for the planner, with those that left and are still missed.
    pub fn among(&mut self, roster: &Roster) -> Vec<PodState> {
        roster.members.iter().filter(|member| member.pod.record.is_evicting()).for_each(|member| self.note(member));
        for newcomer in roster.members.iter().filter(|member| !self.known.contains(&member.pod.uid)) {
            let is_replaced = |gone: &Departure| gone.owner == newcomer.pod.owner && gone.uid != newcomer.pod.uid;
            if let Some(index) = self.unreplaced.iter().position(is_replaced) {
                self.unreplaced.remove(index);
            }
        }
        self.known = roster.members.iter().map(|member| member.pod.uid.clone()).collect();
        self.noted.retain(|uid| self.known.contains(uid));
        self.refused.retain(|uid| self.known.contains(uid));
        self.unreplaced
            .iter_mut()
            .filter(|gone| self.known.contains(&gone.uid))
            .for_each(|gone| gone.last_seen = Instant::now());
        self.unreplaced.retain(|gone| gone.last_seen.elapsed() < PATIENCE);

        // The cache may not show an eviction yet.
        let state = |member: &Member| {
            let is_evicted = self.noted.contains(&member.pod.uid) && !member.pod.record.is_evicting();
            PodState { terminating: member.state.terminating || is_evicted, ..member.state.clone() }
        };
        let is_missed = |gone: &&Departure| !roster.members.iter().any(|member| member.state.name == gone.state.name);
        roster
            .members
            .iter()
            .map(state)
            .chain(self.unreplaced.iter().filter(is_missed).map(|gone| gone.state.clone()))
            .collect()
    }

    /// Returns when to look again.
    pub async fn replace(
        &mut self,
        term: &Term,
        roster: &Roster,
        replacements: &BTreeMap<String, Replacement>,
    ) -> Option<Duration> {
        let mut retry = None;
        for member in &roster.members {
            let Some(how) = replacements.get(&member.state.name) else { continue };
            let first_try = !self.refused.contains(&member.pod.uid);
            if remove(term, &member.pod, *how, "to give it another revision", first_try).await {
                self.note(member);
            } else {
                self.refused.insert(member.pod.uid.clone());
                retry = Some(EVICTION_RETRY);
            }
        }
        retry.or((!self.unreplaced.is_empty()).then_some(PATIENCE))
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
