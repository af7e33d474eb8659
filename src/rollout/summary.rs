//! What the pods add up to: the counts, and in words what the set is waiting for.

use kube::ResourceExt;

use super::context::PlanContext;
use super::health::refusal;
use super::placement::{PlacedPod, Role};
use super::state::MAIN;
use super::text::{clip, count, named, pods};
use crate::api::{ConfigMapSetStatus, Duration, Reason, RevisionName, Strategy};

pub const MAX_DETAIL: usize = 512;

/// A condition's reason and message.
#[derive(Clone)]
pub struct Finding {
    pub reason: Reason,
    pub message: String,
    /// It will not pass unless someone acts.
    pub stalled: bool,
}

impl Finding {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), stalled: false }
    }

    pub fn stall(reason: Reason, message: String) -> Self {
        Self { stalled: true, ..Self::new(reason, message) }
    }
}

impl PlanContext<'_> {
    pub fn counted(&self) -> impl Iterator<Item = &PlacedPod<'_>> {
        self.placement.pods.iter().filter(|placed| placed.role != Role::Terminating)
    }

    fn goal(&self, placed: &PlacedPod) -> Option<&RevisionName> {
        match &placed.pod.pin {
            Some(sha) => self.pins.revision(sha).ok(),
            None => self.state.versions[placed.desired_version?].target.as_ref(),
        }
    }

    fn is_updated(&self, placed: &PlacedPod) -> bool {
        placed.is_loaded() && placed.revision() == self.goal(placed)
    }

    pub fn names(&self, picked: impl Fn(&PlacedPod) -> bool) -> Option<String> {
        named(self.counted().filter(|placed| !placed.pod.of_job && picked(placed)).map(PlacedPod::name))
    }

    /// A `cmset` command for this set, as it would be typed.
    pub fn command(&self, verb: &str, index: usize) -> String {
        let set = self.input.set;
        let namespace = set.namespace().map(|namespace| format!(" -n {namespace}")).unwrap_or_default();
        let version = self.state.versions[index].name.as_ref().map(|name| format!(" --version {name}"));
        format!("`cmset {verb} {}{namespace}{}`", set.name_any(), version.unwrap_or_default())
    }

    pub fn count_into(&self, status: &mut ConfigMapSetStatus) {
        let number =
            |picked: &dyn Fn(&PlacedPod) -> bool| count(self.counted().filter(|placed| picked(placed)).count());
        status.replicas = number(&|_| true);
        status.updated_replicas = number(&|placed| self.is_updated(placed));
        status.ready_replicas = number(&|placed| placed.pod.ready_since.is_some());
        status.outdated_replicas = number(&|placed| placed.pod.outdated.is_some());
        status.not_injected_replicas = count(self.input.not_injected.len() + self.input.windows.len());
        for (index, version) in status.versions.iter_mut().enumerate() {
            let belongs = |placed: &PlacedPod| placed.counts_towards(index + 1);
            let target = version.target_revision.as_ref();
            version.replicas = number(&belongs).saturating_add(count(self.placement.presumed[index + 1]));
            version.updated_replicas =
                number(&|placed| belongs(placed) && placed.is_loaded() && placed.revision() == target);
        }
    }

    /// The pods that spend the budget, and so hold up the rest.
    pub fn awaited(&self) -> String {
        let leaving = (self.placement.leaving > 0).then(|| format!("{} to terminate", pods(self.placement.leaving)));
        let waits: Vec<_> = [self.unloaded(), self.silent(), self.unready(), leaving].into_iter().flatten().collect();
        let spec = &self.input.set.spec;
        if !waits.is_empty() {
            format!("waiting for {}", waits.join(", and for "))
        } else if spec.load.strategy == Strategy::RecreatePod {
            "waiting for pods to be replaced, within minReady and their PodDisruptionBudget".into()
        } else if spec.rollout.min_ready > Duration::default() {
            format!("waiting until pods have been Ready for {}", spec.rollout.min_ready)
        } else {
            "waiting for a revision that pods can be given".into()
        }
    }

    fn unloaded(&self) -> Option<String> {
        let error = self.counted().filter(|placed| placed.is_loading()).find_map(|placed| {
            let error = refusal(placed).or(placed.pod.report.as_ref()?.error.as_deref())?;
            Some(format!(" ({}: {})", placed.name(), clip(error, MAX_DETAIL)))
        });
        Some(format!("{} to load{}", self.names(|placed| placed.is_loading())?, error.unwrap_or_default()))
    }

    fn silent(&self) -> Option<String> {
        let names = self.names(|placed| !placed.is_heard() && placed.pod.ready_since.is_some())?;
        Some(format!("the reloader of {names} to connect"))
    }

    fn unready(&self) -> Option<String> {
        Some(format!("{} to be Ready", self.names(|placed| placed.pod.ready_since.is_none() && !placed.is_loading())?))
    }

    pub fn pod_trouble(&self) -> Option<Finding> {
        let misplaced = self.names(|placed| {
            let goal = self.goal(placed);
            let elsewhere = placed.revision() != goal && (goal.is_some() || placed.role == Role::Pinned);
            placed.assignment.is_some() && !placed.keeps_revision && placed.role != Role::Excluded && elsewhere
        });
        let (reason, message) = match misplaced {
            Some(names) if let Some(hold) = self.state.hold.as_ref().filter(|_| self.unloaded().is_none()) => {
                (hold.reason.clone(), format!("{names} to change; {}", hold.message))
            }
            Some(names) => (Reason::Progressing, format!("{names} to change; {}", self.awaited())),
            None if self.unloaded().is_some() || self.placement.leaving > 0 => (Reason::Progressing, self.awaited()),
            None if self.silent().is_some() => (Reason::PodsNotReporting, self.awaited()),
            None => (Reason::PodsNotReady, format!("waiting for {}", self.unready()?)),
        };
        Some(Finding::new(reason, message))
    }

    /// What to say when nothing is in the way.
    pub fn all_well(&self) -> Finding {
        let main = &self.state.versions[MAIN];
        let total = self.counted().count();
        let updated = self.counted().filter(|placed| self.is_updated(placed)).count();
        if total == 0 {
            let selects_none = self.input.not_injected.is_empty() && self.input.windows.is_empty();
            let reason = if selects_none { Reason::NoPodsSelected } else { Reason::NoPodsInjected };
            return Finding::new(reason, format!("{} is ready for new pods", main.describe()));
        }
        let mut message = format!("{} is the target; {updated} of {} up to date", main.describe(), pods(total));
        let kept =
            self.counted().filter(|placed| placed.keeps_revision && placed.is_loaded() && !self.is_updated(placed));
        if let Some(names) = named(kept.map(PlacedPod::name)) {
            message += &format!("; {names} will keep an earlier revision until replaced");
        }
        let on_trial = self.trial_counts.iter().any(|counts| counts.given > 0);
        Finding::new(if on_trial { Reason::OnTrial } else { Reason::RolledOut }, message)
    }

    /// Advice on pods that only their owner can put right.
    pub fn hints(&self) -> String {
        const CURE: &str = "recreate them, for instance with `kubectl rollout restart`";
        let mut hints = String::new();
        if let Some(git) = self.input.set.spec.source.git.as_ref().filter(|_| self.input.suspended) {
            hints += &format!(". ConfigRepository {} is suspended, so no new commit arrives", git.repository);
        }
        if let Some(names) = named(self.input.not_injected.iter().map(String::as_str)) {
            hints += &format!(". Not injected, and so without files: {names}; {CURE}");
        }
        if let Some(names) = named(self.input.windows.iter().map(String::as_str)) {
            hints += &format!(". Left alone, since the reloader does not run on Windows: {names}");
        }
        let outdated = || self.counted().filter_map(|placed| Some((placed.name(), placed.pod.outdated.as_ref()?)));
        if let (Some(names), Some((_, why))) = (named(outdated().map(|(name, _)| name)), outdated().next()) {
            hints += &format!(". Outdated: {names}: {}; {CURE}", clip(why, MAX_DETAIL));
        }
        hints
    }
}
