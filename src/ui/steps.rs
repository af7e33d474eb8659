//! What the page shows of each version's way through the steps.

use serde::Serialize;

use crate::api::{Amount, ConfigMapSet, ConfigMapSetStatus, Step, VersionStatus};
use crate::rollout::rounded_up;

#[derive(Serialize)]
pub struct Rollout {
    version: Option<String>,
    updated: i32,
    replicas: i32,
    /// The index in `steps`, whose last reaches all pods.
    step: usize,
    steps: Vec<StepRow>,
}

#[derive(Serialize)]
struct StepRow {
    reach: String,
    pods: usize,
    hold: String,
}

pub fn rollouts(set: &ConfigMapSet, status: &ConfigMapSetStatus) -> Vec<Rollout> {
    // The set's counts are of all pods, and the main version has those that no other version or pin takes.
    let pinned = status.pins.iter().map(|pin| (pin.replicas, if pin.revision.is_some() { pin.replicas } else { 0 }));
    let others = status.versions.iter().map(|version| (version.replicas, version.updated_replicas)).chain(pinned);
    let mut versions = status.all_versions();
    if let Some(main) = versions.first_mut() {
        for (replicas, updated) in others {
            main.replicas = main.replicas.saturating_sub(replicas);
            main.updated_replicas = main.updated_replicas.saturating_sub(updated).max(0);
        }
    }
    let is_under_way = |it: &&VersionStatus| {
        let is_live = it.target_revision.as_ref().is_some_and(|target| status.rejection(target).is_none());
        it.replicas > 0 && it.target_revision != it.stable_revision && is_live
    };
    versions.iter().filter(is_under_way).map(|version| rollout(set, version)).collect()
}

fn rollout(set: &ConfigMapSet, version: &VersionStatus) -> Rollout {
    let (spec, size) = (&set.spec.rollout, usize::try_from(version.replicas).unwrap_or_default());
    let step = version.current_step.and_then(|step| usize::try_from(step).ok()).unwrap_or(spec.steps.len());
    let stage = |index: usize| version.progress.stage.as_deref().filter(|_| index == step);
    let mut steps: Vec<_> = spec.steps.iter().enumerate().map(|(index, it)| row(it, stage(index), size)).collect();
    steps.push(StepRow {
        reach: "all pods".into(),
        pods: size,
        hold: format!("then a trial of {}", spec.trial_period),
    });
    let name = Some(version.name.clone()).filter(|name| !name.is_empty());
    Rollout { version: name, updated: version.updated_replicas, replicas: version.replicas, step, steps }
}

fn row(step: &Step, stage: Option<&str>, size: usize) -> StepRow {
    let mut reach = match (step.pods, &step.by, stage) {
        (_, Some(label), Some("")) => format!("by {label}, now the pods with none"),
        (_, Some(label), Some(value)) => format!("by {label}, now {value}"),
        (_, Some(label), None) => format!("by {label}"),
        (Some(Amount::Count(1)), ..) => "1 pod".into(),
        (Some(Amount::Count(count)), ..) => format!("{count} pods"),
        (Some(Amount::Percent(percent)), ..) => format!("{percent}%"),
        (None, ..) => "all".into(),
    };
    reach.extend(step.selector.as_ref().map(|selector| format!(" of {selector}")));
    let hold = match step.pause {
        _ if step.manual => "then promotion".into(),
        Some(pause) => format!("then a pause of {pause}"),
        None => String::new(),
    };
    StepRow { reach, pods: step.pods.map_or(size, |pods| rounded_up(pods, size).min(size)), hold }
}
