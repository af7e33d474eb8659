//! The checker's rules for zones, selectors, windows, freezes, checks and commits that wait.

use jiff::Timestamp;

use super::checker::{is_member, new_revision, version_of};
use super::pod::{ERRORS, Pod, ZONE, content};
use super::world::World;
use crate::api::{NewCommits, VersionStatus};
use crate::rollout::Plan;

/// In the histories, it is open for the second minute of the world's time, and from its fourth for an hour.
pub const WINDOWS: [[&str; 2]; 2] = [["05:31", "05:32"], ["05:33", "06:33"]];
pub const TIME_ZONE: &str = "Asia/Kolkata";

fn is_within_windows(time: Timestamp) -> bool {
    matches!(time.as_second() % 86_400 / 60, 1 | 3..63)
}

pub fn check(world: &World, plan: &Plan) {
    let windows = &world.set.spec.rollout.windows;
    let is_outside = windows.first().is_some_and(|it| it.time_zone == TIME_ZONE) && !is_within_windows(world.now);
    let is_frozen = world.freezes.iter().flatten().any(|it| it.until.is_none_or(|until| world.now < until));
    for (rule, holds) in [("window", is_outside), ("freeze", is_frozen)] {
        world.pods.iter().filter(|_| holds).for_each(|pod| check_held(rule, world, plan, pod));
    }
    for version in plan.status.all_versions() {
        check_chosen(world, plan, &version);
        if let Some(before) = world.status().all_versions().into_iter().find(|it| it.name == version.name) {
            check_order(world, plan, &before, &version);
            check_analysis(world, plan, &before, &version);
            check_waiting(world, plan, &before, &version);
        }
    }
}

fn was_asked(world: &World, plan: &Plan) -> bool {
    world.status().last_handled_request != plan.status.last_handled_request
}

/// A running pod only goes back, and a new one starts on a stable revision if there is one.
fn check_held(rule: &str, world: &World, plan: &Plan, pod: &Pod) {
    let versions = plan.status.all_versions();
    let is_stable = |revision| versions.iter().any(|it| it.stable_revision.as_ref() == Some(revision));
    let name = &pod.seen.name;
    if let Some(revision) = new_revision(plan, pod).filter(|_| pod.seen.pin.is_none()) {
        let is_own = [&pod.own.last_known_good, &pod.own.active].contains(&&Some(revision.clone()));
        let has_no_choice = pod.own.active.is_none()
            && !plan.status.stable_revision.as_ref().is_some_and(|it| world.stored.contains(it));
        assert!(is_stable(revision) || is_own || has_no_choice, "{rule}: {name} is given {revision}");
    }
    let own = versions.iter().find(|it| it.name == version_of(pod));
    // A pod may leave another version for the main one's stable revision.
    let is_on_stable = own
        .is_some_and(|it| it.name.is_empty() && it.stable_revision.is_some() && it.stable_revision == pod.own.active);
    assert!(!(is_on_stable && plan.replacements.contains_key(name)), "{rule}: {name} is replaced");
}

/// The pod's own label, or else its node's. Pods with neither come after `z`.
fn zone(pod: &Pod) -> &str {
    pod.seen.labels.get(ZONE).or(pod.node.get(ZONE)).map_or("~", String::as_str)
}

fn stage(version: &VersionStatus) -> Option<&str> {
    version.progress.stage.as_deref().map(|stage| if stage.is_empty() { "~" } else { stage })
}

/// Only the pods that a step names get its target, and those that serve nobody.
fn check_chosen(world: &World, plan: &Plan, version: &VersionStatus) {
    let Some(step) = world.set.spec.rollout.step(version.current_step) else { return };
    let has_stable = version.stable_revision.as_ref().or(plan.status.stable_revision.as_ref()).is_some();
    for pod in world.pods.iter().filter(|pod| is_member(pod) && has_stable && !pod.is_crashing()) {
        let Some(given) = plan.assignments.get(&pod.seen.name).filter(|_| new_revision(plan, pod).is_some()) else {
            continue;
        };
        let is_its = given.version.as_deref().unwrap_or("") == version.name && !given.known_good;
        if is_its
            && Some(&given.revision) == version.target_revision.as_ref()
            && pod.own.active.as_ref() != Some(&given.revision)
        {
            let name = &pod.seen.name;
            assert!(
                step.selector.as_ref().is_none_or(|it| it.matches(&pod.seen.labels)),
                "chosen: {name} is not selected"
            );
            assert!(step.by.is_none() || Some(zone(pod)) <= stage(version), "zone: {name} goes before its turn");
        }
    }
}

/// A stage ends only when its pods have the target, and no zone is left out.
fn check_order(world: &World, plan: &Plan, before: &VersionStatus, version: &VersionStatus) {
    let is_same_attempt = before.progress.started_at == version.progress.started_at;
    let Some(left) = stage(before).filter(|left| is_same_attempt && Some(*left) != stage(version)) else { return };
    let step = world.set.spec.rollout.step(before.current_step);
    let is_plain = world.set.spec.versions.is_empty() && plan.status.stable_revision.is_some();
    if was_asked(world, plan) || !is_plain || step.is_none_or(|step| step.selector.is_some()) {
        return;
    }
    for pod in world.pods.iter().filter(|pod| is_member(pod) && pod.seen.connected && pod.seen.assignment.is_some()) {
        let has_it = pod.holds().map(|held| &held.revision) == version.target_revision.as_ref();
        let is_passed = stage(version).is_none_or(|next| zone(pod) < next);
        assert!(has_it || !is_passed, "zone: the rollout leaves {left} without {}", pod.seen.name);
    }
}

/// A revision that fails requests passes no step and no trial, unless someone says so.
fn check_analysis(world: &World, plan: &Plan, before: &VersionStatus, version: &VersionStatus) {
    let Some(target) = before.target_revision.as_ref().filter(|it| content(it) == ERRORS) else { return };
    let has_it = |pod: &Pod| {
        let is_its =
            pod.seen.assignment.as_ref().is_some_and(|it| it.revision == *target) && version_of(pod) == version.name;
        is_member(pod) && is_its && world.set.spec.versions.is_empty()
    };
    let is_judged = !world.set.spec.rollout.analysis.is_empty()
        && before.stable_revision.is_some()
        && world.pods.iter().any(has_it);
    if is_judged
        && !before.progress.promoted
        && !was_asked(world, plan)
        && before.stable_revision.as_ref() != Some(target)
    {
        assert_ne!(version.stable_revision.as_ref(), Some(target), "analysis: it passes its trial");
        let is_same_attempt = before.progress.started_at == version.progress.started_at;
        assert!(!is_same_attempt || version.current_step == before.current_step, "analysis: it passes its step");
    }
}

/// Under `newCommits: Wait`, a target that is on a pod gives way only once it is stable or rejected, to going back,
/// or when its version loses the last pod on which the trial could end.
fn check_waiting(world: &World, plan: &Plan, before: &VersionStatus, version: &VersionStatus) {
    let Some((old, stable)) = before.target_revision.as_ref().zip(before.stable_revision.as_ref()) else { return };
    let has_it = |pod: &Pod| {
        is_member(pod)
            && version_of(pod) == before.name
            && pod.seen.assignment.as_ref().is_some_and(|it| it.revision == *old)
    };
    let stays = |pod: &Pod| {
        let given = plan.assignments.get(&pod.seen.name);
        is_member(pod) && given.map_or(version_of(pod), |it| it.version.as_deref().unwrap_or("")) == before.name
    };
    let is_under_way = world.pods.iter().any(has_it) && world.pods.iter().any(stays);
    let is_live = old != stable && [world.status(), &plan.status].iter().all(|status| status.rejection(old).is_none());
    if world.set.spec.rollout.new_commits == NewCommits::Wait && is_live && is_under_way {
        let has_ended =
            version.stable_revision != before.stable_revision || version.target_revision.as_ref() == Some(stable);
        assert!(version.target_revision == before.target_revision || has_ended, "wait: {old} is overtaken");
    }
}
