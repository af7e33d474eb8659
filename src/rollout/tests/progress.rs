//! What must come to hold in a bounded time. Each check says what is still missing.

use super::checker::version_of;
use super::pod::{CRASHES, Pod, content};
use super::world::World;
use crate::api::{RevisionName, Strategy, VersionStatus};
use crate::rollout::retained;

fn can_be_moved(pod: &&Pod) -> bool {
    let seen = &pod.seen;
    seen.connected && seen.pin.is_none() && !seen.of_job && !seen.terminating && pod.own.active.is_some()
}

fn version(world: &World, pod: &Pod) -> Option<VersionStatus> {
    world.status().all_versions().into_iter().find(|it| it.name == version_of(pod) && it.target_revision.is_some())
}

/// Where a pod of a version whose target is rejected belongs, if it is to go back and can.
fn way_back(world: &World, pod: &Pod, version: &VersionStatus) -> Option<RevisionName> {
    let status = world.status();
    let rejection = status.rejection(pod.own.active.as_ref()?)?;
    // One that is on its way to a target that may yet be good does not go back.
    let held = pod.holds().map(|held| &held.revision).filter(|held| status.rejection(held).is_none());
    if held.is_some() && held == version.target_revision.as_ref() && version.target_revision != version.stable_revision
    {
        return None;
    }
    let own = pod.own.last_known_good.clone().filter(|_| world.set.spec.load.strategy != Strategy::RecreatePod);
    let back = version.stable_revision.clone().or(status.stable_revision.clone()).or(own)?;
    let is_due = rejection.requested || world.set.spec.rollout.auto_rollback;
    // An app may never take up a revision that it could start on.
    (is_due && status.rejection(&back).is_none() && content(&back) < CRASHES).then_some(back)
}

/// No pod that can be reached is on a rejected revision, but for the last Ready one, if going back restarts it.
pub fn has_gone_back(world: &World) -> Result<(), String> {
    let strategy = world.set.spec.load.strategy;
    let ready = world
        .pods
        .iter()
        .filter(|pod| pod.seen.ready_since.is_some() && !pod.seen.of_job && !pod.seen.terminating)
        .count();
    let is_spared = ready <= 1 && (strategy.restarts_in_place() || strategy == Strategy::RecreatePod);
    let is_left = |pod: &&Pod| version(world, pod).and_then(|version| way_back(world, pod, &version)).is_some();
    match world.pods.iter().filter(can_be_moved).find(is_left) {
        Some(pod) if !is_spared => Err(format!("back: {} stays on a rejected revision", pod.seen.name)),
        _ => Ok(()),
    }
}

/// A pod whose reloader has never run holds up no collection.
pub fn collects(world: &World) -> Result<(), String> {
    let pods: Vec<_> = world.pods.iter().filter(|pod| !pod.cut_off).map(|pod| pod.seen.clone()).collect();
    let waits = world.status().target_revision.is_some() && retained(&world.set, &pods, &[], true).is_none();
    (!waits).then_some(()).ok_or("collection: it waits for a pod".into())
}

/// Every pod has gone back, or has its version's good target. A pod that stays on bad files may use up the budget.
pub fn is_settled(world: &World) -> Result<(), String> {
    has_gone_back(world)?;
    let all = || [world].into_iter().chain(world.twin.as_deref());
    let is_waiting = |pod: &Pod| pod.holds().is_none() && pod.seen.pin.is_none();
    if world.status().stable_revision.is_some() && world.pods.iter().any(is_waiting) {
        return Err("start: a pod gets no revision".into());
    }
    let is_bad = |pod: &Pod| pod.holds().is_none_or(|held| content(&held.revision) >= CRASHES);
    if all().any(|set| set.pods.iter().any(is_bad)) {
        return Ok(());
    }
    for pod in world.pods.iter().filter(can_be_moved) {
        let Some(VersionStatus { target_revision: Some(target), stable_revision, .. }) = version(world, pod) else {
            continue;
        };
        // A pod that is due for the main version stays where it is while that has nothing to give.
        let main = world.status();
        if main.stable_revision.is_none()
            && main.target_revision.as_ref().is_some_and(|it| main.rejection(it).is_some())
        {
            continue;
        }
        let is_rejected = world.status().rejection(&target).is_some();
        let goal =
            if is_rejected { stable_revision.filter(|_| world.set.spec.rollout.auto_rollback) } else { Some(target) };
        if goal.is_some_and(|goal| content(&goal) < CRASHES && pod.own.active != Some(goal)) {
            return Err(format!("stuck: {} does not reach its revision", pod.seen.name));
        }
    }
    Ok(())
}
