//! Which pods a step may take: those that its `selector` matches, and under `by` those whose value's turn has come.

use super::model::PodState;
use super::placement::{PlacedPod, Placement, Role};
use super::text::clip;
use super::version_state::VersionState;
use crate::api::{Rollout, Step};

/// Its value of the label, which is empty if it has none. `None` while its node has not been read.
fn value<'a>(pod: &'a PodState, label: &str) -> Option<&'a str> {
    match pod.labels.get(label) {
        Some(own) => Some(own),
        None => Some(pod.node_labels.as_ref()?.get(label).map_or("", String::as_str)),
    }
}

/// Pods with no value go last.
fn rank(value: &str) -> (bool, &str) {
    (value.is_empty(), value)
}

fn selects(step: &Step, pod: &PodState) -> bool {
    step.selector.as_ref().is_none_or(|selector| selector.matches(&pod.labels))
}

pub fn current<'a>(rollout: &'a Rollout, version: &VersionState) -> Option<&'a Step> {
    rollout.steps.get(version.step?)
}

/// Whether the version's present step may take the pod, if it has room.
pub fn admits(rollout: &Rollout, version: &VersionState, pod: &PodState) -> bool {
    let Some(step) = current(rollout, version) else { return true };
    let has_turn = |label: &String| {
        value(pod, label).zip(version.progress.stage.as_deref()).is_some_and(|(own, stage)| rank(own) <= rank(stage))
    };
    selects(step, pod) && step.by.as_ref().is_none_or(has_turn)
}

fn members<'a>(index: usize, placement: &'a Placement) -> impl Iterator<Item = &'a PodState> + Clone {
    let may_belong = move |placed: &&PlacedPod| {
        placed.role == Role::Member && placed.desired_version.map_or(placement.has_share[index], |it| it == index)
    };
    placement.pods.iter().filter(may_belong).map(|placed| placed.pod)
}

/// The stage that follows `after`, or the first; `None` if there is no more. The error says why that is not known.
pub fn next(step: &Step, after: Option<&str>, index: usize, placement: &Placement) -> Result<Option<String>, String> {
    let Some(label) = &step.by else { return Ok(None) };
    let mut values = Vec::new();
    for pod in members(index, placement).filter(|pod| pod.scheduled && selects(step, pod)) {
        let unread =
            || format!("the node of pod {} has not been read; may the controller list and watch nodes?", pod.name);
        values.push(value(pod, label).ok_or_else(unread)?);
    }
    let later = values.into_iter().filter(|value| after.is_none_or(|after| rank(value) > rank(after)));
    Ok(later.min_by_key(|value| rank(value)).map(str::to_owned))
}

/// Why the step cannot end by itself, if so. A selector with a typo must not let a revision through.
pub fn obstacle(rollout: &Rollout, version: &VersionState, index: usize, placement: &Placement) -> Option<String> {
    let step = current(rollout, version)?;
    let pods = || members(index, placement);
    match &step.selector {
        Some(selector) if pods().next().is_some() && !pods().any(|pod| selects(step, pod)) => {
            Some(format!("the step's selector, {}, matches none of the pods", clip(&selector.to_string(), 256)))
        }
        _ => match next(step, version.progress.stage.as_deref(), index, placement) {
            Ok(None) if step.by.is_some() && version.progress.stage.is_none() && pods().next().is_some() => {
                Some("none of the step's pods has a node yet".into())
            }
            outcome => outcome.err(),
        },
    }
}

/// Such as `step 2 of 3, topology.kubernetes.io/zone=eu-1a`.
pub fn describe(rollout: &Rollout, step: usize, stage: Option<&str>) -> String {
    let label = rollout.steps.get(step).and_then(|step| step.by.as_ref());
    let stage = match label.zip(stage) {
        Some((label, "")) => format!(", no {label}"),
        Some((label, value)) => format!(", {label}={value}"),
        None => String::new(),
    };
    format!("step {} of {}{stage}", step + 1, rollout.steps.len())
}
