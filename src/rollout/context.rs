//! Everything that one pass over the pods looks at.

use std::collections::BTreeMap;

use super::health::Health;
use super::model::Input;
use super::pins::Pins;
use super::placement::{PlacedPod, Placement};
use super::state::{MAIN, RolloutState};
use super::trial_counts::TrialCounts;
use crate::api::RevisionName;

pub struct PlanContext<'a> {
    pub input: &'a Input<'a>,
    pub state: &'a RolloutState,
    pub pins: &'a Pins,
    pub placement: &'a Placement<'a>,
    pub health: Health<'a>,
    /// For each version; empty unless its target is on trial.
    pub trial_counts: Vec<TrialCounts<'a>>,
}

impl PlanContext<'_> {
    /// Whether a reloader could fetch the revision. One that was just made may not be in `stored` yet.
    pub fn is_stored(&self, revision: &RevisionName) -> bool {
        let sources = self.input.sources;
        let mut fresh = sources.main.iter().chain(sources.versions.values()).chain(sources.pins.values()).flatten();
        self.input.stored.contains(revision) || fresh.any(|candidate| candidate.revision == *revision)
    }

    /// What a pod gets that joins the version and may not have its target: the stable revision, or else what most of
    /// the pods that wait for that target run.
    pub fn fallback(&self, index: usize) -> Option<&RevisionName> {
        if let Some(stable) = self.state.baseline(index).filter(|stable| self.is_stored(stable)) {
            return Some(stable);
        }
        let target = self.state.on_trial(index)?;
        let mut running = BTreeMap::<_, usize>::new();
        let placed_pods = self.placement.pods.iter().filter(|placed| placed.desired_version == Some(index));
        placed_pods
            .filter_map(|placed| placed.revision())
            .for_each(|revision| *running.entry(revision).or_default() += 1);
        running.retain(|revision, _| *revision != target && self.is_usable(revision));
        running.into_iter().max_by_key(|(_, pods)| *pods).map(|(revision, _)| revision)
    }

    /// For a new pod that would otherwise get nothing: its target whatever the step, or the newest that can be had.
    pub fn last_resort(&self, index: usize) -> Option<&RevisionName> {
        let targets = [index, MAIN].into_iter().filter_map(|index| self.state.versions[index].target.as_ref());
        let history = self.state.history.iter().map(|entry| &entry.revision);
        targets.chain(history).find(|revision| self.is_usable(revision))
    }

    /// Its version's stable revision; or else that of the version that it is leaving, or its own.
    pub fn way_back<'s>(&'s self, placed: &PlacedPod<'s>) -> Option<&'s RevisionName> {
        [placed.desired_version, placed.current_version]
            .into_iter()
            .flatten()
            .find_map(|index| self.state.baseline(index))
            .or(self.own_way_back(placed))
    }

    /// The pod's last known good, for when the set has no stable revision. Its reloader has the files.
    pub fn own_way_back<'s>(&self, placed: &PlacedPod<'s>) -> Option<&'s RevisionName> {
        let own = placed.pod.report.as_ref()?.last_known_good.as_ref()?;
        (!self.state.is_rejected(own)).then_some(own)
    }

    pub fn is_usable(&self, revision: &RevisionName) -> bool {
        !self.state.is_rejected(revision) && self.is_stored(revision)
    }
}
