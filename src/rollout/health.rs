//! What a pod's state says about it, and about the revision that it was given.

use jiff::Timestamp;

use super::clock::{Clock, after, whole_seconds};
use super::model::Crash;
use super::placement::PlacedPod;
use crate::api::{ConfigMapSetSpec, Duration, Strategy};

/// A pod that crashed is trusted again once it has outlasted that run by this much.
const OUTLAST_SECONDS: u64 = 10;
/// The kubelet too forgets a crash after ten minutes.
const LONGEST_LOOP_SECONDS: u64 = 600;
/// How long a pod that is on its way back is left to arrive before it is given something new.
const LANDING: Duration = Duration::from_secs(30);
/// How long a new pod is expected to be Ready at any moment.
const STARTING: Duration = Duration::from_secs(30);
/// A pod that goes unready this soon after a swap does so for that swap's restart.
const OWN_RESTART: Duration = Duration::from_secs(3);
/// An app may be unready while it reloads: for this long, or for as long as one call may take.
const RELOADING: Duration = Duration::from_secs(10);

/// How a pod counts against `maxUnavailable`.
#[derive(Clone, Copy, PartialEq)]
pub enum Availability {
    Available,
    /// Ready, but not yet for `minReady` since it was changed.
    Warming,
    /// Unready, in the middle of a change, or not heard from.
    Down,
}

/// What a pod says about the revision that it was given.
#[derive(PartialEq)]
pub enum PodVerdict {
    Silent,
    Pending,
    Arrived,
    Failed(String),
    /// It is not well, but the revision cannot be blamed for that.
    Excused,
}

#[derive(Clone, Copy)]
pub struct Health<'a> {
    pub spec: &'a ConfigMapSetSpec,
    pub clock: &'a Clock,
}

impl Health<'_> {
    pub fn availability(&self, placed: &PlacedPod) -> Availability {
        let (Some(assignment), Some(ready_since), Some(report)) =
            (placed.assignment, placed.pod.ready_since, &placed.pod.report)
        else {
            return Availability::Down;
        };
        if !placed.is_heard() || !placed.is_loaded() {
            return Availability::Down;
        }
        if assignment.first && self.spec.load.strategy != Strategy::RecreatePod {
            return Availability::Available;
        }
        // Just after a swap a pod still looks Ready, so the wait runs from the swap. That time is the node's, which
        // may be wrong; the time of readiness was rounded down.
        let latest = after(self.spec.rollout.progress_deadline, assignment.at);
        let swapped = report.swapped_at.map_or(assignment.at, |swapped| swapped.clamp(assignment.at, latest));
        let since = swapped.max(after(Duration::from_secs(1), ready_since));
        if self.clock.elapsed(self.spec.rollout.min_ready, since) {
            Availability::Available
        } else {
            Availability::Warming
        }
    }

    /// Whether what befalls the pod after a change made now can be put down to that change.
    pub fn is_healthy(&self, placed: &PlacedPod) -> bool {
        let just_crashed = placed.pod.crash.as_ref().is_some_and(|crash| crash.at >= whole_seconds(self.clock.now));
        let is_up = placed.pod.ready_since.is_some() && !placed.pod.restarting && !just_crashed;
        is_up && !self.is_looping(placed) && !placed.refuses_everything()
    }

    /// Without a readiness probe, a pod in a crash loop is Ready between its crashes.
    fn is_looping(&self, placed: &PlacedPod) -> bool {
        let (Some(assignment), Some(crash), Some(_)) = (placed.assignment, &placed.pod.crash, placed.pod.ready_since)
        else {
            return false;
        };
        (assignment.first || crash.started > assignment.at) && !self.has_outlasted(placed, crash)
    }

    /// Whether the pod has been Ready for longer than the run that crashed.
    pub fn has_outlasted(&self, placed: &PlacedPod, crash: &Crash) -> bool {
        let run = crash.at.as_second().abs_diff(crash.started.as_second()).min(LONGEST_LOOP_SECONDS);
        placed
            .pod
            .ready_since
            .is_some_and(|since| self.clock.elapsed(Duration::from_secs(run + OUTLAST_SECONDS), since))
    }

    pub fn has_recovered(&self, placed: &PlacedPod) -> bool {
        placed.pod.ready_since.is_some_and(|since| self.clock.elapsed(Duration::from_secs(OUTLAST_SECONDS), since))
    }

    /// Whether a change takes a pod down.
    pub fn restarts(&self) -> bool {
        self.spec.load.strategy.restarts_in_place() || self.spec.load.strategy == Strategy::RecreatePod
    }

    /// Whether Kubernetes may have marked the pod unready by mistake, and a change would really take it down.
    pub fn is_only_marked(&self, placed: &PlacedPod) -> bool {
        placed.pod.marked_unready && self.restarts()
    }

    /// Whether the pod is new and not Ready yet, with nothing wrong, and a change would restart it.
    pub fn is_about_to_serve(&self, placed: &PlacedPod) -> bool {
        let is_fine = placed.pod.ready_since.is_none() && placed.pod.crash.is_none() && !placed.pod.excused;
        let is_new = placed.assignment.is_none_or(|assignment| assignment.first) && !placed.pod.restarting;
        self.spec.load.strategy.restarts_in_place() && is_fine && is_new && self.is_young(placed)
    }

    /// Whether an earlier replica may have given the pod a revision. The kubelet's word that it has started can lag.
    pub fn is_unheard(&self, placed: &PlacedPod) -> bool {
        placed.assignment.is_none()
            && !placed.is_heard()
            && (placed.pod.started || (placed.pod.scheduled && self.is_young(placed)))
    }

    fn is_young(&self, placed: &PlacedPod) -> bool {
        !self.clock.elapsed(STARTING, placed.pod.created)
    }

    /// Whether the pod is down because cmset is changing it, and can be expected back soon.
    pub fn is_changing(&self, placed: &PlacedPod, availability: Availability) -> bool {
        let deadline = self.spec.rollout.progress_deadline;
        let is_excused = placed.pod.excused && !(self.is_only_marked(placed) && placed.awaits_restart());
        let (since, timeout) = match placed.assignment {
            _ if availability == Availability::Available || is_excused || placed.pod.node_lost => return false,
            // Any new pod may be the replacement of one that was evicted.
            _ if self.spec.load.strategy == Strategy::RecreatePod => (placed.pod.created, deadline),
            Some(assignment) if !assignment.first && assignment.refusals == 0 && refusal(placed).is_none() => {
                (assignment.at, if assignment.was_healthy && self.restarts() { deadline } else { LANDING })
            }
            _ => return false,
        };
        availability == Availability::Warming || !self.clock.elapsed(timeout, since)
    }

    /// As by a finalizer, well past its grace period.
    pub fn is_stuck_terminating(&self, placed: &PlacedPod) -> bool {
        placed.pod.deleted_at.is_some_and(|deleted_at| self.clock.elapsed(LANDING, deleted_at))
    }

    /// Under RestartAppContainers, only a run that began after the swap has read the revision.
    fn has_read_it(&self, placed: &PlacedPod, crash: &Crash) -> bool {
        let swapped_at = placed.answer().and_then(|report| report.swapped_at);
        self.spec.load.strategy != Strategy::RestartAppContainers
            || placed.assignment.is_some_and(|assignment| assignment.first)
            || (placed.is_loaded() && swapped_at.is_none_or(|swapped_at| crash.started >= whole_seconds(swapped_at)))
    }

    /// Whether a pod that is unready before it has loaded the revision is so because of it.
    fn is_failing_to_load(&self, placed: &PlacedPod, since: Timestamp) -> bool {
        if self.spec.load.strategy != Strategy::Http {
            return placed.answer().is_some_and(|report| report.error.is_some());
        }
        // A 0.1 reloader says nothing while the app answers 503, or not at all.
        let call = self.spec.load.http.as_ref().map(|http| http.timeout).unwrap_or_default();
        let unready_since = placed.pod.unready_since.map_or(since, |unready| unready.max(since));
        self.clock.elapsed(Duration(call.0.max(RELOADING.0)), unready_since)
    }

    /// Whether the pod is still on its way back to a stable revision. Changed again now, it would count as
    /// unhealthy, and could not fail the next one.
    pub fn is_landing(&self, placed: &PlacedPod) -> bool {
        placed.assignment.is_some_and(|assignment| {
            let crashed = placed.pod.crash.as_ref().is_some_and(|crash| crash.started > assignment.at);
            let underway =
                assignment.known_good && !assignment.first && !placed.is_loaded() && refusal(placed).is_none();
            underway && !crashed && !self.clock.elapsed(LANDING, assignment.at)
        })
    }

    /// Only what happened since `attempt` counts. A pod that started on the revision can fail it only if there is
    /// a `way_back`, or a broken image would get a set's only revision rejected.
    pub fn verdict(&self, placed: &PlacedPod, attempt: Option<Timestamp>, way_back: bool) -> PodVerdict {
        let Some(assignment) = placed.assignment.filter(|_| placed.is_heard()) else { return PodVerdict::Silent };
        let since = attempt.map_or(assignment.at, |attempt| attempt.max(assignment.at));
        let this_attempt = since == assignment.at;
        let answerable =
            if assignment.first { way_back } else { assignment.was_healthy && !crashed_before_it_heard(placed, since) };
        let blame = |cause: String| if answerable { PodVerdict::Failed(cause) } else { PodVerdict::Excused };
        let error = placed.answer().and_then(|report| report.error.as_deref());
        let ready = placed.pod.ready_since.is_some() && (answerable || !self.is_looping(placed));

        let again = (assignment.refusals > 0 && !placed.is_loaded()).then_some("the app refused it");
        if let Some(words) = refusal(placed).or(again) {
            return if this_attempt { blame(format!("its load failed: {words}")) } else { PodVerdict::Pending };
        }
        let from = if this_attempt { whole_seconds(since) } else { since };
        let is_its_doing = |crash: &&Crash| answerable && crash.at >= from && self.has_read_it(placed, crash);
        if let Some(crash) = placed.pod.crash.as_ref().filter(is_its_doing) {
            return PodVerdict::Failed(crash.detail.clone());
        }
        if ready && placed.is_loaded() {
            return PodVerdict::Arrived;
        }
        if placed.pod.excused {
            return PodVerdict::Excused;
        }
        let reachable = placed.pod.connected_at.map_or(since, |connected| connected.max(since));
        if !ready && this_attempt && !assignment.first && !placed.pod.restarting {
            if placed.is_loaded() {
                return blame("it stopped being Ready".into());
            }
            if answerable && self.is_failing_to_load(placed, reachable) {
                let error = error.map(|error| format!(": {error}")).unwrap_or_default();
                return blame(format!("it stopped being Ready while it was loading the revision{error}"));
            }
        }
        let is_in_place = placed.answer().is_some() && placed.active() == placed.revision();
        // A restart that is slow to begin is cmset's doing, and it may be another set's.
        if ready && is_in_place {
            return PodVerdict::Pending;
        }
        // Neither a later restart nor an image that was slow to come has used up the app's time.
        let running_since = placed.pod.running_since.filter(|_| answerable && assignment.first);
        let swapped_at = placed.answer().and_then(|report| report.swapped_at).unwrap_or(since);
        let is_later = |unready: &Timestamp| is_in_place && answerable && *unready > after(OWN_RESTART, swapped_at);
        let later = [placed.pod.unready_since.filter(is_later), running_since];
        let (deadline, reachable) =
            (self.spec.rollout.progress_deadline, later.into_iter().flatten().fold(reachable, Ord::max));
        match (self.clock.elapsed(deadline, reachable), error) {
            (false, _) => PodVerdict::Pending,
            (true, Some(error)) => blame(format!("it did not load the revision within {deadline}: {error}")),
            // Nothing has read the files yet, as while a large image is pulled.
            (true, None) if assignment.first && is_in_place && placed.pod.running_since.is_none() => {
                PodVerdict::Excused
            }
            (true, None) => blame(format!("it was not Ready on the revision within {deadline}")),
        }
    }
}

/// Whether the pod crashed on its earlier files, while the assignment waited for its stream.
fn crashed_before_it_heard(placed: &PlacedPod, since: Timestamp) -> bool {
    let (Some(crash), Some(connected_at)) = (&placed.pod.crash, placed.pod.connected_at) else { return false };
    let in_place = placed.answer().filter(|_| placed.active() == placed.revision());
    let had_files = in_place.is_some_and(|report| report.swapped_at.is_none_or(|at| whole_seconds(at) <= crash.at));
    (whole_seconds(since)..whole_seconds(connected_at)).contains(&crash.at) && !had_files
}

/// The app's words, if it refused the present assignment.
pub fn refusal<'a>(placed: &PlacedPod<'a>) -> Option<&'a str> {
    let report = placed.answer().filter(|report| report.refused)?;
    Some(report.error.as_deref().unwrap_or("the app refused it"))
}
