//! Which pods a trial's checks measure, and what each is asked. Their number is bounded, so that a large set does not
//! drown its owner in reports.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::clock::after;
use super::model::{PodProbes, Query, QueryBaseline};
use super::placement::{PlacedPod, Placement, Role};
use super::state::RolloutState;
use crate::analysis::{Measured, compares_pods};
use crate::api::{Check, RevisionName, Rollout};
use crate::revision::fingerprint;

/// Of the earlier steps together, and again of the present one. The earliest are taken, so that the choice lasts.
const MAX_ON_TARGET: usize = 50;
const MAX_ON_STABLE: usize = 20;

/// One attempt at a version's target, while checks judge it.
pub struct Attempt<'a> {
    pub target: RevisionName,
    pub stable: RevisionName,
    pub started_at: Timestamp,
    stage_started_at: Timestamp,
    pub is_at_step: bool,
    /// In the order in which they were given the target.
    pub on_target: Vec<&'a PlacedPod<'a>>,
    /// Those that will be moved last come first.
    on_stable: Vec<&'a PlacedPod<'a>>,
}

pub fn can_probe(placed: &PlacedPod) -> bool {
    placed.pod.readings.is_some()
}

pub fn serves(placed: &PlacedPod) -> bool {
    placed.is_loaded() && placed.pod.ready_since.is_some()
}

impl<'a> Attempt<'a> {
    /// `None` until there is something to measure. With no stable revision there is no way back, and no analysis.
    pub fn of(index: usize, state: &RolloutState, placement: &'a Placement<'a>) -> Option<Self> {
        let (target, stable) = state.on_trial(index).zip(state.baseline(index)).filter(|_| state.checks > 0)?;
        let version = &state.versions[index];
        let started_at = version.progress.started_at?;
        let members = placement.pods.iter().filter(|it| it.role == Role::Member && it.desired_version == Some(index));
        let mut on_target: Vec<_> = members.clone().filter(|placed| placed.revision() == Some(target)).collect();
        on_target.sort_by_key(|placed| placed.assignment.map(|assignment| assignment.at));
        (!on_target.is_empty() || version.awaits_baseline || state.checks_of(index).next().is_some()).then(|| Self {
            target: target.clone(),
            stable: stable.clone(),
            started_at,
            stage_started_at: version.progress.stage_started_at.unwrap_or(started_at),
            is_at_step: version.step.is_some(),
            on_target,
            on_stable: members.rev().filter(|placed| placed.revision() == Some(stable) && serves(placed)).collect(),
        })
    }

    fn is_recent(&self, placed: &PlacedPod) -> bool {
        placed.assignment.is_some_and(|assignment| assignment.at >= self.stage_started_at)
    }

    fn target_sample(&self, is_fit: fn(&PlacedPod) -> bool) -> impl Iterator<Item = &'a PlacedPod<'a>> {
        let part = move |is_recent: bool| {
            let pods = self.on_target.iter().copied().filter(move |it| is_fit(it) && self.is_recent(it) == is_recent);
            pods.take(MAX_ON_TARGET)
        };
        part(false).chain(part(true))
    }

    fn stable_sample(&self) -> impl Iterator<Item = &'a PlacedPod<'a>> {
        self.on_stable.iter().copied().filter(|placed| can_probe(placed)).take(MAX_ON_STABLE)
    }

    /// Counting begins again with each stage, on all pods, so that both revisions are measured over the same time.
    fn probe_id(&self, check: &Check, revision: &RevisionName) -> String {
        let since = if check.scrape.is_some() { self.stage_started_at } else { self.started_at };
        fingerprint(&(&check.name, &check.scrape, &check.http, revision, since))
    }

    /// Each stage gets answers of its own.
    pub fn query_id(&self, check: &Check) -> String {
        fingerprint(&(&check.name, &check.prometheus, &self.target, self.started_at, self.stage_started_at))
    }

    /// The readings of the pods on the target, and of those on the stable revision.
    pub fn measured(&self, check: &Check) -> [Vec<Measured<'a>>; 2] {
        let measured = |placed: &'a PlacedPod<'a>, id: &String| Measured {
            pod: placed.name(),
            reading: placed.pod.readings.as_ref().and_then(|readings| readings.get(id)),
            is_recent: self.is_recent(placed),
        };
        let [of_target, of_stable] = [&self.target, &self.stable].map(|revision| self.probe_id(check, revision));
        [
            self.target_sample(can_probe).map(|placed| measured(placed, &of_target)).collect(),
            self.stable_sample().map(|placed| measured(placed, &of_stable)).collect(),
        ]
    }

    /// The pods on the target whose reloader is from before there were checks.
    pub fn unable(&self) -> impl Iterator<Item = &'a str> {
        self.on_target.iter().filter(|placed| !can_probe(placed)).map(|placed| placed.name())
    }

    pub fn add_probes(&self, rollout: &Rollout, probes: &mut BTreeMap<String, PodProbes>) {
        let samples = [
            (&self.target, Vec::from_iter(self.target_sample(can_probe))),
            (&self.stable, self.stable_sample().collect()),
        ];
        for (revision, pods) in samples {
            let local = rollout.analysis.iter().enumerate().filter(|(_, check)| check.is_local());
            let ids: Arc<BTreeMap<_, _>> = Arc::new(local.map(|(at, it)| (self.probe_id(it, revision), at)).collect());
            let asked =
                |placed: &PlacedPod| (placed.name().into(), PodProbes { ids: ids.clone(), is_due: serves(placed) });
            probes.extend(pods.into_iter().filter(|_| !ids.is_empty()).map(asked));
        }
    }

    /// `None` until a pod serves the target, and one of the present stage if that has any.
    pub fn query(&self, check: &Check, rollout: &Rollout) -> Option<Query> {
        let prometheus = check.prometheus.as_ref()?;
        let loaded_at = |placed: &PlacedPod| loaded_at(placed, rollout);
        let mut pods: Vec<_> = self.target_sample(serves).collect();
        let recent = pods.iter().filter(|it| self.is_recent(it)).filter_map(|it| loaded_at(it)).min();
        if recent.is_none() && self.on_target.iter().any(|placed| self.is_recent(placed)) {
            return None;
        }
        pods.retain(|placed| self.is_recent(placed) || recent.is_none() || !self.is_at_step);
        let since = recent.or_else(|| pods.iter().filter_map(|it| loaded_at(it)).min())?;
        // One that has just come back would bring another revision's samples.
        let is_settled = |it: &&&PlacedPod| it.assignment.is_some_and(|it| it.first) || loaded_at(it) <= Some(since);
        let on_stable = self.on_stable.iter().filter(is_settled).take(MAX_ON_STABLE);
        let on_stable: Vec<String> = on_stable.map(|placed| placed.name().into()).collect();
        let baseline = match on_stable.is_empty() {
            _ if !compares_pods(&prometheus.query) => QueryBaseline::None,
            false => QueryBaseline::Pods(on_stable),
            true => QueryBaseline::Before(self.started_at),
        };
        let pods = pods.into_iter().filter_map(|placed| Some((placed.name().into(), loaded_at(placed)?))).collect();
        Some(Query { prometheus: prometheus.clone(), interval: check.interval, pods, since, baseline })
    }
}

/// When its app took up its revision. Two of these times are the node's, which may be wrong.
fn loaded_at(placed: &PlacedPod, rollout: &Rollout) -> Option<Timestamp> {
    let given_at = placed.assignment?.at;
    let on_node = placed.answer().and_then(|report| report.swapped_at).max(placed.pod.running_since);
    Some(on_node.map_or(given_at, |time| time.clamp(given_at, after(rollout.progress_deadline, given_at))))
}
