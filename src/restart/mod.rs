//! A restart in place, as a state machine whose state is an annotation on the pod, so that any replica can finish it.
//!
//! The kubelet restarts a container whose image string changes, at once and with no back-off. So the image becomes
//! a tag not used before, with the digest of the bytes that already run.

pub mod class_upgrade;
mod container;
mod image;
mod model;
mod record;
#[cfg(test)]
mod tests;
mod upgrade;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

pub use self::container::Container;
pub use self::image::is_rewrite_of;
pub use self::model::{Step, Subject};
pub use self::record::{Due, Record};
use self::record::{KUBELET_LAG, Phase, later};
pub use self::upgrade::{begin_upgrade, refused_upgrade};
use crate::rollout::whole_seconds;

/// How long past `drain` to wait for the kubelet to mark the pod unready.
const UNREADY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long after a container's end the kubelet may take to show its next run, or its back-off.
const KUBELET_RESTART: Duration = Duration::from_secs(5);

pub fn step(pod: &Subject<'_>, due: &[Due], now: Timestamp) -> Step {
    let record = pod.record;
    let due: Vec<&Due> = due.iter().filter(|due| record.is_due(&due.set, due.swapped_at)).collect();
    let serve = |phase: Option<Phase>| Step::Record { record: record.in_phase(phase), in_service: true };
    match &record.phase {
        Some(Phase::Evicting { reason }) => Step::Evict { reason: reason.clone() },
        Some(Phase::Upgrading(upgrade)) => upgrade::step(pod, upgrade, now),
        // A new replica has not heard from the reloader, or the set is gone. Either way the pod must not stay drained.
        Some(Phase::Draining { until, .. }) if due.is_empty() => {
            let limit = later(*until, UNREADY_TIMEOUT);
            if now < limit { Step::Wait(Some(limit)) } else { serve(None) }
        }
        // The kubelet had not seen the gate close, so the pod has just joined its Services.
        Some(Phase::Draining { images, was_unready: true, .. }) if pod.ready => {
            drain_until(pod, later(now, longest_drain(&due)), images.clone())
        }
        Some(Phase::Draining { until, images, .. }) => {
            let limit = if pod.ready { later(*until, UNREADY_TIMEOUT) } else { *until };
            if now < limit { Step::Wait(Some(limit)) } else { retag(pod, &due, images, now) }
        }
        // The run that is coming may have read the files before this swap, and only its start time can tell.
        Some(Phase::Restarting { containers }) => {
            let has_new_run =
                |name: &String| pod.containers.get(name).is_none_or(|container| !record.ended(name, &container.run));
            let is_stuck = |name: &String| pod.containers.get(name).is_some_and(|container| container.pulling);
            let is_unchanged = |name: &String| {
                let both = pod.containers.get(name).zip(record.containers.get(name));
                both.is_some_and(|(it, retagged)| it.running_since.is_some() && it.image == retagged.replaced)
            };
            if containers.iter().all(has_new_run) {
                serve(Some(Phase::Returning { containers: containers.clone() }))
            } else if containers.iter().any(|name| !has_new_run(name) && is_unchanged(name)) {
                cannot_restart(pod, &[], "a policy turned the new image string back into the old one")
            } else if containers.iter().any(is_stuck) {
                put_back(pod, containers)
                    .unwrap_or_else(|| cannot_restart(pod, &[], "its image cannot be pulled by digest"))
            } else {
                Step::Wait(None)
            }
        }
        _ if !due.is_empty() => begin(pod, &due, now),
        Some(Phase::Returning { containers }) => {
            let swapped_at = record.handled.values().max().copied().map(whole_seconds);
            let crashed = |name: &String| {
                let crash = pod.containers.get(name).and_then(|container| record.crash(name, container));
                crash.is_some_and(|crash| Some(crash.started) >= swapped_at)
            };
            if pod.ready || containers.iter().any(crashed) { serve(None) } else { Step::Wait(None) }
        }
        None if pod.in_service == Some(false) => serve(None),
        None => Step::Wait(None),
    }
}

/// Gives up on restarting in place. A pod with no owner would not come back, so it keeps running as it is.
pub fn cannot_restart(pod: &Subject<'_>, due: &[&Due], reason: &str) -> Step {
    let mut record = pod.record.handling(due, pod.has_owner.then(|| Phase::Evicting { reason: reason.to_owned() }));
    record.skipped =
        (!pod.has_owner).then(|| format!("it cannot be restarted in place ({reason}) and has no owner to replace it"));
    Step::Record { record, in_service: true }
}

/// Nothing would replace a pod with no owner, so its stopped containers get the image that they had.
fn put_back(pod: &Subject<'_>, names: &BTreeSet<String>) -> Option<Step> {
    let stuck = pod.containers.iter().filter(|(name, container)| names.contains(*name) && container.pulling);
    let images: BTreeMap<String, String> = stuck
        .map(|(name, container)| (name.clone(), pod.record.original(name, container).clone()))
        .filter(|(name, original)| pod.containers.get(name).is_some_and(|container| container.image != *original))
        .collect();
    (!pod.has_owner && !images.is_empty()).then(|| Step::Retag { record: pod.record.clone(), images })
}

/// The containers that may have read older files. Both times are by the node's clock.
fn stale<'a>(pod: &Subject<'a>, due: &[&Due]) -> Vec<(&'a String, &'a Container)> {
    let is_stale = |name: &String, container: &Container| {
        // When the kubelet restarts a container by itself, it reads `subPath` mounts and variables before the run begins.
        let lead = if pod.record.crash(name, container).is_some() { KUBELET_RESTART } else { Duration::ZERO };
        due.iter().any(|due| {
            due.containers.contains(name)
                && container.running_since.is_none_or(|since| since <= later(due.swapped_at, lead))
        })
    };
    pod.containers.iter().filter(|(name, container)| is_stale(name, container)).collect()
}

fn begin(pod: &Subject<'_>, due: &[&Due], now: Timestamp) -> Step {
    let stale = stale(pod, due);
    // A container that is yet to run has no digest to keep, and its start time will tell which files it read.
    if stale.iter().any(|(_, container)| container.run.is_empty() || container.pulling) {
        return if pod.in_service == Some(false) {
            Step::Record { record: pod.record.clone(), in_service: true }
        } else {
            Step::Wait(None)
        };
    }
    let drain = longest_drain(due);
    let can_retag = stale.iter().all(|(_, container)| image::digest_of(container).is_ok());
    let crashed = || stale.iter().filter(|(name, container)| !pod.ready && pod.record.crash(name, container).is_some());
    // Being unready is not enough: with its gate open, the kubelet may be about to put the pod into its Services.
    let is_down = crashed().any(|(_, container)| container.running_since.is_none());
    if stale.is_empty() || !can_retag || drain.is_zero() || is_down || pod.in_service != Some(true) {
        return retag(pod, due, &BTreeMap::new(), now);
    }
    let images = stale.iter().map(|(name, container)| ((*name).clone(), container.image.clone())).collect();
    let wait = match (pod.ready, crashed().next()) {
        (true, _) => drain,
        (false, None) => drain.max(KUBELET_LAG),
        // The crash has already taken the pod out of its Services.
        (false, Some(_)) => KUBELET_LAG,
    };
    drain_until(pod, later(now, wait), images)
}

fn longest_drain(due: &[&Due]) -> Duration {
    due.iter().map(|due| due.drain).max().unwrap_or_default()
}

fn drain_until(pod: &Subject<'_>, until: Timestamp, images: BTreeMap<String, String>) -> Step {
    let phase = Phase::Draining { until, images, was_unready: !pod.ready };
    Step::Record { record: pod.record.in_phase(Some(phase)), in_service: false }
}

/// Until when the kubelet may be restarting one of these by itself. That run would have the old image string, and
/// would pass for the new run until the kubelet stops it. A node whose clock is far off gets no wait.
fn kubelet_restarts_until(containers: &[(&String, &Container)], now: Timestamp) -> Option<Timestamp> {
    let ends = containers.iter().filter_map(|(_, container)| container.terminated_at);
    let limits = ends.filter(|end| *end < later(now, KUBELET_RESTART)).map(|end| later(end, KUBELET_RESTART));
    limits.max().filter(|limit| now < *limit)
}

fn retag(pod: &Subject<'_>, due: &[&Due], images_before: &BTreeMap<String, String>, now: Timestamp) -> Step {
    let stale = stale(pod, due);
    if stale.is_empty() {
        let containers = due.iter().flat_map(|due| due.containers.iter().cloned()).collect();
        let phase = (!pod.ready).then_some(Phase::Returning { containers });
        return Step::Record { record: pod.record.handling(due, phase), in_service: true };
    }
    if let Some(limit) = kubelet_restarts_until(&stale, now) {
        return Step::Wait(Some(limit));
    }
    let containers = stale.iter().map(|(name, _)| (*name).clone()).collect();
    let mut record = pod.record.handling(due, Some(Phase::Restarting { containers }));
    let count = record.count.wrapping_add(1);
    record.count = count;
    let mut images = BTreeMap::new();
    for (name, container) in stale {
        if let Some((run, _)) = &container.last_end {
            record.note_end(name, run);
        }
        let retagged = record.note_end(name, &container.run);
        retagged.at = Some(now);
        if !retagged.is_in_place(container) {
            retagged.original.clone_from(&container.image);
        }
        retagged.replaced.clear();
        // Someone else's change of the image wins, and restarts the container too.
        if images_before.get(name).is_some_and(|before| *before != container.image) {
            continue;
        }
        match image::digest_of(container) {
            Ok(digest) => retagged.written = image::retagged(&retagged.original, count, digest),
            Err(reason) => return cannot_restart(pod, due, &reason),
        }
        retagged.replaced.clone_from(&container.image);
        images.insert(name.clone(), retagged.written.clone());
    }
    Step::Retag { record, images }
}
