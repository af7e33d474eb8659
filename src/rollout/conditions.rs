//! The four conditions, as kstatus reads them, and the events for their changes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::clock::whole_seconds;
use super::context::PlanContext;
use super::model::{Input, Notice};
use super::moves::Moves;
use super::summary::{Finding, MAX_DETAIL};
use super::text::{MAX_MESSAGE, clip, named};
use crate::api::ConditionStatus::{self, False, True, Unknown};
use crate::api::{ConditionExt, ConditionType, ConfigMapSetStatus, Reason, RefusedPods, SourceReason};

/// Only another commit or spec cures these. The other faults of a source are waited out.
const LASTING: [SourceReason; 6] = [
    SourceReason::PathNotFound,
    SourceReason::EmptySource,
    SourceReason::InvalidContent,
    SourceReason::ValidationFailed,
    SourceReason::VerificationFailed,
    SourceReason::TooLarge,
];

/// Replaces the conditions in `status`, and returns the events that the change calls for.
pub fn update(context: &PlanContext, moves: &Moves, status: &mut ConfigMapSetStatus) -> Vec<Notice> {
    let input = context.input;
    let generation = status.observed_generation;
    let (source_state, source) = source(input, status);
    if source_state == True {
        status.resolved_generation = Some(generation);
    }
    // A git host's outage is not the app's, but it cures nothing either.
    let is_unreachable = matches!(source.reason, Reason::Suspended | Reason::Source(SourceReason::FetchFailed));
    let outage = is_unreachable && status.resolved_generation == Some(generation);

    let mut obstacles = Vec::new();
    if let Some(RefusedPods { workload, message, .. }) = &status.refused_pods {
        obstacles.push(Finding::stall(Reason::PodsRefused, format!("the webhook refuses {workload}: {message}")));
    }
    if outage {
        obstacles.extend(
            status.refused.first().map(|refusal| finding(Reason::parse(&refusal.reason), refusal.message.clone())),
        );
    } else if source_state != True {
        obstacles.push(source.clone());
    }
    obstacles.extend(input.injection_pending.map(|why| Finding::new(Reason::InjectionPending, why)));
    obstacles.extend(context.obstacles(moves));
    let stall = obstacles.iter().find(|finding| finding.stalled);
    let headline = obstacles.first().cloned().unwrap_or_else(|| context.all_well());
    // Pods that are recreated now would not come back.
    let hints = if status.refused_pods.is_some() { String::new() } else { context.hints() };
    let hints = context.rollout_hints(&headline.reason) + &hints;
    let message = clip(&headline.message, MAX_MESSAGE.saturating_sub(hints.len())) + &hints;
    let ready = Finding { message, ..headline.clone() };
    let quiet = Finding::new(headline.reason, "");

    let condition =
        |kind: ConditionType, state: ConditionStatus, finding: &Finding| condition(input, kind, state, finding);
    let abnormal = |kind: ConditionType, finding: Option<&Finding>| match finding {
        Some(finding) => condition(kind, True, finding),
        None => condition(kind, False, &quiet),
    };
    let source_ready = condition(ConditionType::SourceReady, source_state, &source);
    let stalled = abnormal(ConditionType::Stalled, stall);

    let mut notices = Vec::new();
    let mut announce = |warning: bool, kind: ConditionType, now: &Condition| {
        let same = |before: &Condition| (&before.reason, &before.status) == (&now.reason, &now.status);
        if !status.condition(kind).is_some_and(same) {
            notices.push(Notice { warning, reason: now.reason(), message: now.message.clone() });
        }
    };
    let was_failing = status.is_false(ConditionType::SourceReady);
    if source_state == False || (source_state == True && was_failing) {
        announce(source_state == False, ConditionType::SourceReady, &source_ready);
    }
    if stall.is_some_and(|stall| stall.reason != source.reason) {
        announce(true, ConditionType::Stalled, &stalled);
    }
    status.conditions = vec![
        condition(ConditionType::Ready, obstacles.is_empty().into(), &ready),
        source_ready,
        abnormal(ConditionType::Reconciling, obstacles.first().filter(|_| stall.is_none())),
        stalled,
    ];
    notices
}

/// It keeps its time of transition while its state holds.
pub fn condition(input: &Input, kind: ConditionType, state: ConditionStatus, finding: &Finding) -> Condition {
    let before = input.set.status.as_ref().and_then(|status| status.condition(kind));
    Condition {
        type_: kind.to_string(),
        status: state.to_string(),
        reason: finding.reason.to_string(),
        message: clip(&finding.message, MAX_MESSAGE),
        observed_generation: Some(input.set.metadata.generation.unwrap_or(1)),
        last_transition_time: match before.filter(|before| before.status() == state) {
            Some(before) => before.last_transition_time.clone(),
            None => Time(whole_seconds(input.now)),
        },
    }
}

impl PlanContext<'_> {
    /// Why the pods are not all as they should be, the gravest first.
    fn obstacles(&self, moves: &Moves) -> Vec<Finding> {
        let versions = 0..self.state.versions.len();
        let mut found: Vec<_> = versions.clone().filter_map(|index| self.late_crashes(index)).collect();
        found.extend(versions.clone().filter_map(|index| self.rejection(index, moves)));
        found.extend(self.state.flaw.as_ref().map(|flaw| {
            Finding::stall(Reason::InvalidRollout, format!("no pod moves forward, since in spec.rollout, {flaw}"))
        }));
        found.extend(versions.clone().filter_map(|index| self.overdue(index)));
        let held = || self.counted().filter_map(|placed| Some((placed.name(), moves.waiting.get(placed.name())?)));
        if let (Some(names), Some((_, reason))) = (named(held().map(|(name, _)| name)), held().next()) {
            found
                .push(Finding::new(Reason::PodsWaiting, format!("{names} cannot start: {}", clip(reason, MAX_DETAIL))));
        }
        found.extend(versions.filter_map(|index| self.step(index)));
        found.extend(self.pod_trouble());
        found
    }
}

/// Whether the status proves that the set's new pods were being injected. A fault of the source would hide that.
pub fn shows_injection(status: &ConfigMapSetStatus) -> bool {
    let conditions = status.condition(ConditionType::Ready).zip(status.condition(ConditionType::SourceReady));
    conditions
        .is_some_and(|(ready, source)| ready.reason() != Reason::InjectionPending && ready.reason != source.reason)
}

fn finding(reason: Reason, message: String) -> Finding {
    let stalled = matches!(&reason, Reason::Source(fault) if LASTING.contains(fault));
    Finding { stalled, ..Finding::new(reason, message) }
}

fn source(input: &Input, status: &ConfigMapSetStatus) -> (ConditionStatus, Finding) {
    let versions = input.set.spec.versions.iter();
    let mut refs = vec![(String::new(), input.sources.main.as_ref())];
    refs.extend(versions.map(|it| (format!("version {}: ", it.name), input.sources.versions.get(&it.name))));

    let errors = refs.iter().filter_map(|(label, resolution)| Some((label, (*resolution)?.as_ref().err()?)));
    if let Some((label, error)) = errors.min_by_key(|(_, error)| error.reason == SourceReason::FetchFailed) {
        let is_suspended = input.suspended && error.reason == SourceReason::FetchFailed;
        let reason = if is_suspended { Reason::Suspended } else { error.reason.into() };
        return (False, finding(reason, format!("{label}{error}")));
    }
    if input.suspended && refs.iter().all(|(_, resolution)| resolution.is_some()) {
        return (
            True,
            Finding::new(Reason::Suspended, "its ConfigRepository is suspended, and it keeps the commit that it has"),
        );
    }
    if refs.iter().all(|(_, resolution)| resolution.is_some()) {
        return (True, Finding::new(Reason::Resolved, "the source gives a revision"));
    }
    // A new replica, or a new commit that is being checked, changes nothing that is known about this spec.
    let before = status
        .condition(ConditionType::SourceReady)
        .filter(|it| it.observed_generation == Some(status.observed_generation));
    match before.filter(|before| before.status() != Unknown) {
        Some(before) => (before.status(), finding(before.reason(), before.message.clone())),
        None => (Unknown, Finding::new(Reason::Resolving, "the source is being fetched and checked")),
    }
}
