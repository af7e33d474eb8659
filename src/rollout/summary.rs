//! What the pods add up to: the counts, and in words what the set is waiting for.

use kube::ResourceExt;

use super::clock::{after, whole_seconds};
use super::health::refusal;
use super::ledger::MAIN;
use super::moves::Moves;
use super::scene::Scene;
use super::seating::{Role, Seat};
use super::text::{clip, count, named, pods};
use crate::api::{ConfigMapSetStatus, Duration, RevisionName, Strategy};

pub const MAX_DETAIL: usize = 512;

/// A condition's reason and message.
#[derive(Clone)]
pub struct Finding {
    pub reason: String,
    pub message: String,
    /// It will not pass unless someone acts.
    pub stalled: bool,
}

impl Finding {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into(), stalled: false }
    }

    pub fn stall(reason: &str, message: String) -> Self {
        Self { stalled: true, ..Self::new(reason, message) }
    }
}

impl Scene<'_> {
    fn counted(&self) -> impl Iterator<Item = &Seat<'_>> {
        self.seating.seats.iter().filter(|seat| seat.role != Role::Terminating)
    }

    fn goal(&self, seat: &Seat) -> Option<&RevisionName> {
        match &seat.pod.pin {
            Some(sha) => self.pins.revision(sha).ok(),
            None => self.ledger.tracks[seat.home?].target.as_ref(),
        }
    }

    fn is_updated(&self, seat: &Seat) -> bool {
        seat.is_loaded() && seat.revision() == self.goal(seat)
    }

    pub fn names(&self, picked: impl Fn(&Seat) -> bool) -> Option<String> {
        named(self.counted().filter(|seat| !seat.pod.of_job && picked(seat)).map(Seat::name))
    }

    /// A `cmset` command for this set, as it would be typed.
    pub fn command(&self, verb: &str, index: usize) -> String {
        let set = self.input.set;
        let namespace = set.namespace().map(|namespace| format!(" -n {namespace}")).unwrap_or_default();
        let version = self.ledger.tracks[index].name.as_ref().map(|name| format!(" --version {name}"));
        format!("`cmset {verb} {}{namespace}{}`", set.name_any(), version.unwrap_or_default())
    }

    pub fn count_into(&self, status: &mut ConfigMapSetStatus) {
        let number = |picked: &dyn Fn(&Seat) -> bool| count(self.counted().filter(|seat| picked(seat)).count());
        status.replicas = number(&|_| true);
        status.updated_replicas = number(&|seat| self.is_updated(seat));
        status.ready_replicas = number(&|seat| seat.pod.ready_since.is_some());
        status.outdated_replicas = number(&|seat| seat.pod.outdated.is_some());
        status.not_injected_replicas = count(self.input.not_injected.len() + self.input.windows.len());
        for (index, version) in status.versions.iter_mut().enumerate() {
            let belongs = |seat: &Seat| seat.counts_towards(index + 1);
            let target = version.target_revision.as_ref();
            version.replicas = number(&belongs).saturating_add(count(self.seating.presumed[index + 1]));
            version.updated_replicas = number(&|seat| belongs(seat) && seat.is_loaded() && seat.revision() == target);
        }
    }

    /// Why the pods are not all as they should be, the gravest first.
    pub fn obstacles(&self, moves: &Moves) -> Vec<Finding> {
        let tracks = 0..self.ledger.tracks.len();
        let mut found: Vec<_> = tracks.clone().filter_map(|index| self.late_crashes(index)).collect();
        found.extend(tracks.clone().filter_map(|index| self.rejection(index, moves)));
        found.extend(tracks.clone().filter_map(|index| self.overdue(index)));
        let held = || self.counted().filter_map(|seat| Some((seat.name(), moves.waiting.get(seat.name())?)));
        if let (Some(names), Some((_, reason))) = (named(held().map(|(name, _)| name)), held().next()) {
            found.push(Finding::new("PodsWaiting", format!("{names} cannot start: {}", clip(reason, MAX_DETAIL))));
        }
        found.extend(tracks.filter_map(|index| self.step(index)));
        found.extend(self.pod_trouble());
        found
    }

    fn overdue(&self, index: usize) -> Option<Finding> {
        let (track, census) = (&self.ledger.tracks[index], &self.censuses[index]);
        let rollout = &self.input.set.spec.rollout;
        if track.progress.reached_at.is_some() || census.given + census.lagging + census.unknown == 0 {
            return None;
        }
        let members = self.counted().filter(|seat| seat.role == Role::Member);
        let since = members.map(|seat| seat.pod.created).fold(track.progress.moved_at?, Ord::max);
        let patience = Duration(rollout.progress_deadline.0.saturating_add(rollout.min_ready.0));
        self.health.clock.elapsed(patience, since).then(|| {
            let (what, deadline) = (track.describe(), rollout.progress_deadline);
            let message = format!("{what} has made no progress for {deadline}; {}", self.awaited());
            Finding::stall("ProgressDeadlineExceeded", message)
        })
    }

    fn step(&self, index: usize) -> Option<Finding> {
        let (track, census) = (&self.ledger.tracks[index], &self.censuses[index]);
        let rollout = &self.input.set.spec.rollout;
        let size = self.seating.sizes[index];
        let in_use = size > 0 || self.counted().any(|seat| seat.home == Some(index));
        if !in_use || (track.step.is_none() && census.lagging + census.changing == 0) {
            return None;
        }
        let mut state = format!("{} is given to {} of {}", track.describe(), census.given, pods(size));
        if let Some(step) = track.step {
            state += &format!(", at step {} of {}", step + 1, rollout.steps.len());
        }
        let reached = track.step.and_then(|step| rollout.steps.get(step)).zip(track.progress.reached_at);
        let (reason, wait) = match reached.map(|(step, at)| (step, step.pause.unwrap_or_default(), at)) {
            _ if rollout.paused => ("Paused", "spec.rollout.paused is true".into()),
            Some((step, ..)) if step.manual => {
                ("AwaitingPromotion", format!("waiting for {}", self.command("promote", index)))
            }
            Some((_, pause, at)) if !self.health.clock.elapsed(pause, at) => {
                ("StepPause", format!("pausing until {}", whole_seconds(after(pause, at))))
            }
            _ => ("Progressing", self.awaited()),
        };
        Some(Finding::new(reason, format!("{state}; {wait}")))
    }

    /// The pods that spend the budget, and so hold up the rest.
    fn awaited(&self) -> String {
        let leaving = (self.seating.leaving > 0).then(|| format!("{} to terminate", pods(self.seating.leaving)));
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
        let unloaded = |seat: &Seat| seat.is_heard() && seat.given.is_some() && !seat.is_loaded();
        let error = self.counted().filter(|seat| unloaded(seat)).find_map(|seat| {
            let error = refusal(seat).or(seat.pod.report.as_ref()?.error.as_deref())?;
            Some(format!(" ({}: {})", seat.name(), clip(error, MAX_DETAIL)))
        });
        Some(format!("{} to load{}", self.names(unloaded)?, error.unwrap_or_default()))
    }

    fn silent(&self) -> Option<String> {
        let names = self.names(|seat| !seat.is_heard() && seat.pod.ready_since.is_some())?;
        Some(format!("the reloader of {names} to connect"))
    }

    fn unready(&self) -> Option<String> {
        let loading = |seat: &Seat| seat.is_heard() && seat.given.is_some() && !seat.is_loaded();
        Some(format!("{} to be Ready", self.names(|seat| seat.pod.ready_since.is_none() && !loading(seat))?))
    }

    fn pod_trouble(&self) -> Option<Finding> {
        let misplaced = self.names(|seat| {
            let goal = self.goal(seat);
            let elsewhere = seat.revision() != goal && (goal.is_some() || seat.role == Role::Pinned);
            seat.given.is_some() && !seat.frozen && seat.role != Role::Aside && elsewhere
        });
        let (reason, message) = match misplaced {
            Some(names) if self.input.set.spec.rollout.paused && self.unloaded().is_none() => {
                ("Paused", format!("{names} to change; spec.rollout.paused is true"))
            }
            Some(names) => ("Progressing", format!("{names} to change; {}", self.awaited())),
            None if self.unloaded().is_some() || self.seating.leaving > 0 => ("Progressing", self.awaited()),
            None if self.silent().is_some() => ("PodsNotReporting", self.awaited()),
            None => ("PodsNotReady", format!("waiting for {}", self.unready()?)),
        };
        Some(Finding::new(reason, message))
    }

    /// What to say when nothing is in the way.
    pub fn all_well(&self) -> Finding {
        let main = &self.ledger.tracks[MAIN];
        let total = self.counted().count();
        let updated = self.counted().filter(|seat| self.is_updated(seat)).count();
        if total == 0 {
            let selects_none = self.input.not_injected.is_empty() && self.input.windows.is_empty();
            let reason = if selects_none { "NoPodsSelected" } else { "NoPodsInjected" };
            return Finding::new(reason, format!("{} is ready for new pods", main.describe()));
        }
        let mut message = format!("{} is the target; {updated} of {} up to date", main.describe(), pods(total));
        let kept = self.counted().filter(|seat| seat.frozen && seat.is_loaded() && !self.is_updated(seat));
        if let Some(names) = named(kept.map(Seat::name)) {
            message += &format!("; {names} will keep an earlier revision until replaced");
        }
        let on_trial = self.censuses.iter().any(|census| census.given > 0);
        Finding::new(if on_trial { "OnTrial" } else { "RolledOut" }, message)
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
        let outdated = || self.counted().filter_map(|seat| Some((seat.name(), seat.pod.outdated.as_ref()?)));
        if let (Some(names), Some((_, why))) = (named(outdated().map(|(name, _)| name)), outdated().next()) {
            hints += &format!(". Outdated: {names}: {}; {CURE}", clip(why, MAX_DETAIL));
        }
        hints
    }
}
