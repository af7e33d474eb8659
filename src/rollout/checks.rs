//! Has each check of `rollout.analysis` judge a version's target, and keeps their figures in the status.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::clock::Clock;
use super::health::Health;
use super::model::{Input, PodProbes, Query};
use super::placement::{PlacedPod, Placement, Role};
use super::sampling::Attempt;
use super::shares::rounded_up;
use super::state::{RolloutState, source_of};
use super::suspects;
use super::text::{clip, named};
use crate::analysis::{self, Figure, Judgement, Sample};
use crate::api::{Check, CheckStatus, Duration, Point, Rollout, Verdict};

/// How long a new owner waits for all pods' readings. Some alone might be beyond a limit that all together are not.
const RECONNECTION: Duration = Duration::from_secs(30);
/// New figures are written after a twentieth of the trial so far, within these bounds.
const SHORTEST_WAIT: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const MAX_POINTS: usize = 20;
const MAX_MESSAGE: usize = 640;

/// Whether the target was rejected.
pub fn judge(index: usize, input: &Input, state: &mut RolloutState, placement: &Placement, health: Health) -> bool {
    let awaits_readings =
        state.checks > 0 && state.on_trial(index).is_some() && is_reconnecting(placement, health.clock);
    state.versions[index].awaits_readings = awaits_readings;
    let Some(attempt) = Attempt::of(index, state, placement).filter(|_| !awaits_readings) else { return false };
    let mut failure = None;
    for check in &health.spec.rollout.analysis {
        let version = state.versions[index].name.clone();
        let at = state.analysis.iter().position(|it| it.version == version && it.name == check.name);
        let before = at.map(|at| state.analysis.remove(at));
        let mut judgement = judgement(check, &attempt, input, remembered(before.as_ref(), &attempt));
        if attempt.on_target.is_empty() {
            // The change of words has the baseline written before the last pod leaves it.
            let words = if state.versions[index].awaits_baseline {
                "it measures the stable revision"
            } else {
                "no pod has the revision"
            };
            judgement = Judgement::undecided(Verdict::Pending, words.into(), judgement.baseline);
        }
        if judgement.verdict == Verdict::Failed {
            failure.get_or_insert(format!("check {} failed: {}", check.name, judgement.message));
        }
        let status = CheckStatus { version, ..status_of(check, &attempt, judgement, state.now) };
        let before = before.filter(|it| (&it.revision, it.started_at) == (&attempt.target, attempt.started_at));
        state.analysis.insert(at.unwrap_or(state.analysis.len()), updated(before, status, health.clock));
    }
    let Some((cause, placed)) = failure.zip(attempt.on_target.first()) else { return false };
    let suspects = suspects::in_pod(input, placed, state.versions[index].progress.second_try);
    state.reject(index, &cause, false, suspects);
    true
}

/// Only a new owner has Ready pods that it has never heard from.
fn is_reconnecting(placement: &Placement, clock: &Clock) -> bool {
    let is_unheard =
        |it: &PlacedPod| it.role == Role::Member && it.pod.report.is_none() && it.pod.ready_since.is_some();
    let first_heard = placement.pods.iter().filter_map(|placed| placed.pod.connected_at).min();
    placement.pods.iter().any(is_unheard) && !first_heard.is_some_and(|since| clock.elapsed(RECONNECTION, since))
}

/// What the status has of the stable revision: from its own trial, or as a baseline.
fn remembered(status: Option<&CheckStatus>, attempt: &Attempt) -> Option<Figure> {
    let status = status?;
    let own = status.value.filter(|_| status.revision == attempt.stable);
    let baseline = status.baseline.filter(|_| status.baseline_revision == attempt.stable);
    own.map(|value| Figure { value, events: status.events })
        .or(baseline.map(|value| Figure { value, events: status.baseline_events }))
}

fn judgement(check: &Check, attempt: &Attempt, input: &Input, remembered: Option<Figure>) -> Judgement {
    if let Some(flaw) = analysis::flaw(check) {
        return Judgement::undecided(Verdict::Error, flaw, remembered);
    }
    if !check.is_local() {
        let answers = input.answers.get(&attempt.query_id(check)).map_or(&[][..], Vec::as_slice);
        return analysis::judge_answers(check, answers, remembered);
    }
    let [on_target, on_stable] = attempt.measured(check);
    let threshold = rounded_up(input.set.spec.rollout.failure_threshold, on_target.len()).min(on_target.len()).max(1);
    let sample =
        Sample { on_target: &on_target, on_stable: &on_stable, remembered, threshold, is_at_step: attempt.is_at_step };
    let mut judgement = match check.http {
        Some(_) => analysis::judge_calls(&sample),
        None => analysis::judge_counts(check, &sample),
    };
    if let Some(names) = named(attempt.unable()).filter(|_| judgement.verdict != Verdict::Failed) {
        let note =
            format!("no data comes from {names}, whose reloader is too old for checks; upgrade it, or recreate them");
        let has_more = !on_target.is_empty() && !judgement.message.is_empty();
        judgement.message = if has_more { format!("{}; {note}", judgement.message) } else { note };
    }
    judgement
}

fn status_of(check: &Check, attempt: &Attempt, judgement: Judgement, now: Timestamp) -> CheckStatus {
    let Judgement { verdict, message, value, baseline } = judgement;
    CheckStatus {
        name: check.name.clone(),
        version: None,
        revision: attempt.target.clone(),
        verdict,
        message: clip(&message, MAX_MESSAGE),
        value: value.map(|figure| figure.value),
        events: value.and_then(|figure| figure.events),
        baseline: baseline.map(|figure| figure.value),
        baseline_events: baseline.and_then(|figure| figure.events),
        baseline_revision: attempt.stable.clone(),
        limit: analysis::describe_limits(check),
        unit: analysis::unit(check),
        source: source_of(check),
        started_at: attempt.started_at,
        undecided_since: verdict.is_undecided().then_some(now),
        at: now,
        points: Vec::new(),
    }
}

/// `new`, with the points and times of `old`; or `old`, if only figures differ and it is fresh enough.
fn updated(old: Option<CheckStatus>, mut new: CheckStatus, clock: &Clock) -> CheckStatus {
    if let Some(old) = old {
        let words = |it: &CheckStatus| {
            (
                it.verdict,
                it.message.clone(),
                it.limit.clone(),
                it.baseline.map(|_| it.baseline_revision.clone()),
                it.value.is_some(),
            )
        };
        let figures = |it: &CheckStatus| [it.value, it.events, it.baseline, it.baseline_events];
        let age = old.at.duration_since(old.started_at).unsigned_abs();
        let wait = Duration(age / 20).clamp(SHORTEST_WAIT, LONGEST_WAIT);
        if words(&old) == words(&new) && (figures(&old) == figures(&new) || !clock.elapsed(wait, old.at)) {
            return old;
        }
        new.undecided_since = new.undecided_since.map(|now| old.undecided_since.unwrap_or(now));
        new.points = old.points;
    }
    new.points.retain(|point| point.at < new.at);
    new.points.extend(new.value.map(|value| Point { at: new.at, value, baseline: new.baseline }));
    // The point that leaves the smallest gap goes.
    let gap = |at: &usize| new.points[at + 1].at.duration_since(new.points[at - 1].at);
    if let Some(at) = (1..MAX_POINTS).filter(|_| new.points.len() > MAX_POINTS).min_by_key(gap) {
        new.points.remove(at);
    }
    new
}

/// What reloaders are to probe, by pod; and what Prometheus is to be asked, by id.
pub fn requests(
    rollout: &Rollout,
    state: &RolloutState,
    placement: &Placement,
) -> (BTreeMap<String, PodProbes>, BTreeMap<String, Query>) {
    let (mut probes, mut queries) = (BTreeMap::new(), BTreeMap::new());
    for index in 0..state.versions.len() {
        let Some(attempt) = Attempt::of(index, state, placement) else { continue };
        attempt.add_probes(rollout, &mut probes);
        for check in rollout.analysis.iter().filter(|check| !check.is_local()) {
            queries.extend(attempt.query(check, rollout).map(|query| (attempt.query_id(check), query)));
        }
    }
    (probes, queries)
}
