//! What must hold of every plan. It goes by what is true in the world, and shares no arithmetic with the planner.

use jiff::{SignedDuration, Timestamp};

use super::pod::{BUSY, CRASHES, Pod, content, later};
use super::world::World;
use crate::api::{Amount, Request, RevisionName, Strategy, VersionStatus, keys};
use crate::protocol::Assignment;
use crate::rollout::{Plan, Replacement};

/// `world` is as the planner saw it.
pub fn check(world: &World, plan: &Plan) {
    check_budget(world, plan);
    check_starting_pods(world, plan);
    check_rejections(world, plan);
    for version in plan.status.all_versions() {
        check_step(world, plan, &version);
        check_off_stable(world, plan, &version);
        check_manual_steps(world, plan, &version);
    }
    world.pods.iter().for_each(|pod| check_pod(world, plan, pod));
    check_unready_canaries(world, plan);
}

/// `world` has the plan's status and assignments, and nothing else has happened.
pub fn check_at_rest(world: &World, plan: &Plan, changed: bool) {
    let next = plan.look_again.unwrap_or(later(world.now, 100_000));
    assert!(next > world.now, "rest: it asks to look again in the past");
    // Nothing may change now, nor at any time before it asked to look again.
    let again = world.plan_at(if changed { world.now } else { next - SignedDuration::from_nanos(1) });
    assert_eq!(again.status, plan.status, "rest: planning again changes the status");
    assert_eq!(again.assignments, Default::default(), "rest: planning again moves pods");
    assert_eq!(
        (&again.replacements, &again.notices),
        (&plan.replacements, &Vec::new()),
        "rest: planning again does more"
    );
}

/// Every version has its exact share of the pods that selectors leave.
pub fn check_shares(world: &World) {
    let spec = &world.set.spec;
    let pool: Vec<_> = world.pods.iter().filter(|pod| is_member(pod) && selector_of(world, pod).is_none()).collect();
    let pods_of = |name: &str| pool.iter().filter(|pod| version_of(pod) == name).count();
    let mut left = pool.len();
    let mut weights = vec![("", 100 - spec.versions.iter().filter_map(|version| version.weight).sum::<i32>())];
    for version in &spec.versions {
        let count = version.replicas.map_or(0, |count| left.min(count as usize));
        left -= count;
        match version.weight {
            Some(weight) => weights.push((&version.name, weight)),
            None => assert_eq!(pods_of(&version.name), count, "shares: the count of {}", version.name),
        }
    }
    let shares: Vec<_> = weights.iter().map(|(name, weight)| (pods_of(name) as i32, left as i32 * weight)).collect();
    let weighted: Vec<_> = shares.iter().filter(|(_, hundredths)| *hundredths > 0).collect();
    assert_eq!(weighted.iter().map(|(pods, _)| *pods as usize).sum::<usize>(), left, "shares: {shares:?}");
    let enough = left >= weighted.len();
    assert!(!enough || weighted.iter().all(|(pods, _)| *pods > 0), "shares: a weight has no pod in {shares:?}");
    // Largest remainder: handing any one pod to another version would not bring the shares closer.
    for (pods, hundredths) in weighted.iter().filter(|(pods, _)| *pods > i32::from(enough)) {
        let closer = weighted.iter().any(|(other, due)| (pods * 100 - hundredths) - (other * 100 - due) > 100);
        assert!(!closer, "shares: {shares:?} are not exact");
    }
    for pod in world.pods.iter().filter(|pod| is_member(pod)) {
        assert!(selector_of(world, pod).is_none_or(|name| name == version_of(pod)), "shares: a selector is not served");
        let version = world.status().all_versions().into_iter().find(|version| version.name == version_of(pod));
        assert_eq!(pod.own.active, version.unwrap().target_revision, "shares: {} runs something else", pod.seen.name);
    }
}

/// The main version has an empty name.
pub fn version_of(pod: &Pod) -> &str {
    pod.holds().and_then(|held| held.version.as_deref()).unwrap_or("")
}

pub fn is_member(pod: &Pod) -> bool {
    pod.seen.pin.is_none() && !pod.seen.of_job && !pod.seen.terminating && !pod.seen.node_lost
}

fn selector_of<'a>(world: &'a World, pod: &Pod) -> Option<&'a str> {
    let mut versions = world.set.spec.versions.iter();
    versions.find(|it| it.selector.as_ref().is_some_and(|it| it.matches(&pod.seen.labels))).map(|it| it.name.as_str())
}

/// The revision that the plan gives the pod, if it is another than the one it had.
pub fn new_revision<'a>(plan: &'a Plan, pod: &Pod) -> Option<&'a RevisionName> {
    let revision = &plan.assignments.get(&pod.seen.name)?.revision;
    (Some(revision) != pod.seen.assignment.as_ref().map(|old| &old.revision)).then_some(revision)
}

fn is_disturbed(plan: &Plan, pod: &Pod) -> bool {
    plan.replacements.contains_key(&pod.seen.name) || (pod.own.active.is_some() && new_revision(plan, pod).is_some())
}

/// Of a pod that is disturbed. What a replacement will get is not known yet.
fn goes_back(plan: &Plan, pod: &Pod) -> bool {
    let new = plan.assignments.get(&pod.seen.name).filter(|_| !plan.replacements.contains_key(&pod.seen.name));
    let old = plan.status.all_versions().into_iter().find(|version| version.name == version_of(pod));
    let old_stable = old.and_then(|version| version.stable_revision);
    new.is_none_or(|new| {
        new.known_good
            || old_stable.as_ref() == Some(&new.revision)
            || pod.own.last_known_good.as_ref() == Some(&new.revision)
    })
}

/// The pods that the budget is about, and its size.
fn budget(world: &World) -> (impl Iterator<Item = &Pod> + Clone, usize) {
    let recreates = world.set.spec.load.strategy == Strategy::RecreatePod;
    let counted = world.pods.iter().filter(move |pod| !pod.seen.of_job && (recreates || !pod.seen.terminating));
    let limit = match world.set.spec.rollout.max_unavailable {
        Amount::Count(count) => count as usize,
        Amount::Percent(percent) => (counted.clone().count() * percent as usize / 100).max(1),
    };
    (counted, limit)
}

/// A new pod may be Ready by the time that its restart begins, so going forward restarts it within the budget.
fn check_starting_pods(world: &World, plan: &Plan) {
    let is_taken = |pod: &&Pod| {
        let is_new = pod.seen.assignment.as_ref().is_some_and(|held| held.first && world.now < later(held.at, 10));
        let is_fine = pod.seen.ready_since.is_none() && pod.seen.crash.is_none() && !pod.seen.excused;
        let on_trial = |revision| {
            let mut versions = plan.status.all_versions().into_iter();
            versions.any(|it| it.target_revision.as_ref() == Some(revision) && it.progress.started_at.is_some())
        };
        let goes_forward =
            new_revision(plan, pod).is_some_and(on_trial) && !plan.assignments[&pod.seen.name].known_good;
        is_new && is_fine && goes_forward && is_disturbed(plan, pod) && world.now < later(pod.seen.created, 10)
    };
    let (counted, limit) = budget(world);
    let taken = counted.clone().filter(is_taken).count();
    if taken > 0 && world.set.spec.load.strategy.restarts_in_place() {
        let restarting = counted.filter(|pod| pod.seen.restarting && !pod.seen.node_lost).count();
        assert!(taken + restarting <= limit, "budget: {taken} new pods taken with {restarting} restarting, of {limit}");
    }
}

fn check_budget(world: &World, plan: &Plan) {
    let spec = &world.set.spec;
    let recreates = spec.load.strategy == Strategy::RecreatePod;
    let (counted, limit) = budget(world);
    let (mut down, mut warming, mut taken, mut taken_warm) = (0, 0, 0, 0);
    let (mut going_back, mut serving) = (0, 0);
    for pod in counted.filter(|pod| !pod.seen.node_lost && (pod.seen.has_owner || !recreates)) {
        serving += usize::from(pod.seen.ready_since.is_some() && !pod.seen.terminating && !is_disturbed(plan, pod));
        let held = pod.seen.assignment.as_ref().filter(|held| Some(&held.revision) == pod.own.active.as_ref());
        let held = held.filter(|held| pod.own.assigned.as_ref().is_some_and(|own| own.at == held.at));
        let up = pod.seen.connected && !pod.seen.restarting && !pod.seen.terminating;
        let (Some(held), Some(ready_since), true) = (held, pod.seen.ready_since, up) else {
            let is_rejected = pod.holds().is_some_and(|held| plan.status.rejection(&held.revision).is_some());
            let asked_again = plan.assignments.get(&pod.seen.name).filter(|new| new.refusals > 0);
            let is_own_fault = asked_again
                .into_iter()
                .chain(pod.holds())
                .any(|held| if held.known_good { held.refusals >= 2 } else { !held.was_healthy });
            let is_halted = pod.own.refused && (is_rejected || is_own_fault) && pod.seen.ready_since.is_some();
            down += usize::from(!is_halted);
            let goes_forward = is_disturbed(plan, pod) && !goes_back(plan, pod);
            taken += usize::from(
                is_halted && goes_forward && pod.holds().map(|it| it.at) == pod.own.assigned.as_ref().map(|it| it.at),
            );
            continue;
        };
        let since = ready_since.max(held.at);
        let warm = (held.first && !recreates) || world.now >= since + spec.rollout.min_ready.0;
        let crashed_on_it = pod.seen.crash.as_ref().is_some_and(|crash| later(crash.at, 1) > held.at);
        if !is_disturbed(plan, pod) {
            warming += usize::from(!warm);
        } else if !(crashed_on_it && plan.status.rejection(&held.revision).is_some()) {
            taken += 1;
            going_back += usize::from(goes_back(plan, pod));
            taken_warm += usize::from(warm && world.now >= later(since, 6) + spec.rollout.min_ready.0);
        }
    }
    // Going back always has one place, unless that restarts the last Ready pod.
    let restarts = recreates || spec.load.strategy.restarts_in_place();
    let ready_for_good =
        world.pods.iter().any(|pod| recreates && !pod.seen.has_owner && pod.seen.ready_since.is_some());
    if (taken, going_back) == (1, 1) && (!restarts || serving > 0 || ready_for_good) {
        return;
    }
    assert!(taken == 0 || down + taken <= limit, "budget: {taken} taken with {down} down, of {limit}");
    assert!(taken_warm == 0 || down + warming + taken_warm <= limit, "budget: minReady, with {warming} warming");
}

/// Whether a pod that has `revision` was troubled by something else, at a time that makes the revision look guilty.
fn looks_guilty(world: &World, revision: &RevisionName, troubled_at: fn(&Pod) -> Option<Timestamp>) -> bool {
    let given_at = |pod: &Pod| pod.holds().filter(|held| held.revision == *revision).map(|held| held.at);
    world
        .pods
        .iter()
        .any(|pod| given_at(pod).zip(troubled_at(pod)).is_some_and(|(given, troubled)| later(troubled, 4) >= given))
}

/// The revisions that this plan rejects for a pod's own failure, which no planner can tell from theirs.
pub fn unlucky(world: &World, plan: &Plan) -> Vec<RevisionName> {
    let new =
        plan.status.rejected.iter().map(|new| &new.revision).filter(|new| world.status().rejection(new).is_none());
    new.filter(|revision| looks_guilty(world, revision, |pod| pod.failed_at)).cloned().collect()
}

fn check_rejections(world: &World, plan: &Plan) {
    let before = world.status();
    let asked = before.last_handled_request != plan.status.last_handled_request;
    for rejection in before.rejected.iter().filter(|old| plan.status.rejection(&old.revision).is_none()) {
        let pinned = before.progress.pin != plan.status.progress.pin;
        let other_failed = !rejection.suspects.is_empty() && !world.neighbours.is_empty();
        assert!(
            asked || pinned || (other_failed && !rejection.requested),
            "rejected: {} was let in again unasked",
            rejection.revision
        );
    }
    for rejection in plan.status.rejected.iter().filter(|new| before.rejection(&new.revision).is_none()) {
        let revision = &rejection.revision;
        let misled = world.unlucky.contains(revision) || looks_guilty(world, revision, |pod| pod.hit_at);
        let deserved = content(revision) >= CRASHES || rejection.requested || misled;
        assert!(deserved, "blame: a good revision was rejected: {}", rejection.cause);
    }
    for version in plan.status.all_versions() {
        let stable = version.stable_revision;
        assert!(stable.is_none_or(|it| plan.status.rejection(&it).is_none()), "rejected: it is still stable");
    }
}

/// A step with no `pods` sets no number.
fn most_pods(world: &World, step: i32, allowance: impl Fn(Amount) -> usize) -> usize {
    let steps = &world.set.spec.rollout.steps[..=step as usize];
    steps
        .last()
        .unwrap()
        .pods
        .map_or(usize::MAX, |_| steps.iter().filter_map(|it| it.pods).map(allowance).max().unwrap())
}

fn check_step(world: &World, plan: &Plan, version: &VersionStatus) {
    let (Some(step), Some(target)) = (version.current_step, &version.target_revision) else { return };
    let spec = &world.set.spec;
    let members = || world.pods.iter().filter(|pod| is_member(pod));
    let on_target = || {
        members().filter(|pod| {
            let held = plan.assignments.get(&pod.seen.name).or(pod.holds());
            held.is_some_and(|held| held.revision == *target && held.version.as_deref().unwrap_or("") == version.name)
        })
    };
    // With no stable revision a new pod may have nothing else to start on.
    let has_choice = |pod: &Pod| pod.own.active.is_some() || plan.status.stable_revision.is_some();
    // One that goes back to its own last known good takes no step, even if that is the target.
    let returns = |pod: &Pod| plan.status.stable_revision.is_none() && pod.own.last_known_good.as_ref() == Some(target);
    if !on_target().any(|pod| new_revision(plan, pod).is_some() && has_choice(pod) && !returns(pod)) {
        return;
    }
    let pods = members().count();
    let size = match spec.versions.iter().find(|it| it.name == version.name) {
        Some(it) => {
            it.replicas.map(|count| count as usize).or(it.weight.map(|weight| pods * weight as usize / 100 + 1))
        }
        None => None,
    };
    let allowance = |amount| match amount {
        Amount::Count(count) => count as usize,
        Amount::Percent(percent) => (size.unwrap_or(pods) * percent as usize).div_ceil(100),
    };
    let allowed = most_pods(world, step, allowance);
    // A pod that ran the revision before this rollout, and has been silent since, was not sent past a step.
    let known = |pod: &&Pod| {
        pod.seen.assignment.is_some() || pod.holds().is_none_or(|it| Some(it.at) >= version.progress.started_at)
    };
    let given = on_target().filter(known).filter(|pod| !returns(pod)).count();
    assert!(
        given <= allowed,
        "step: {given} pods of {:?} have {target}, and step {step} allows {allowed}",
        version.name
    );
}

/// No pod leaves a proved revision while the step's pods are on unproved ones, whichever those are.
fn check_off_stable(world: &World, plan: &Plan, version: &VersionStatus) {
    let stable = version.stable_revision.as_ref().or(plan.status.stable_revision.as_ref());
    let (Some(step), Some(stable)) = (version.current_step, stable) else { return };
    // Pods that change their version are on another's revision for a moment.
    if !world.set.spec.versions.is_empty() {
        return;
    }
    // While no pod serves the stable revision, a new pod may be the replacement that brings the cure.
    let on_stable = || world.pods.iter().filter(|pod| is_member(pod) && pod.own.active.as_ref() == Some(stable));
    let is_broken = on_stable().any(|pod| pod.seen.crash.is_some())
        && on_stable().all(|pod| pod.seen.crash.is_some() || pod.seen.ready_since.is_none());
    if world.set.spec.load.strategy == Strategy::RecreatePod && is_broken {
        return;
    }
    let is_off = |held: &Assignment| held.revision != *stable && !held.known_good && held.at >= world.made_at;
    let members = || world.pods.iter().filter(|pod| is_member(pod) && version_of(pod).is_empty());
    let was_on = |pod: &&Pod| {
        pod.holds().map(|held| &held.revision).into_iter().chain(&pod.own.active).all(|it| it == stable)
            && !pod.is_crashing()
    };
    if !members().filter(was_on).any(|pod| plan.assignments.get(&pod.seen.name).is_some_and(is_off)) {
        return;
    }
    // A pod that was crashing on the stable revision leaves it beside the step's pods.
    let is_counted = |pod: &&Pod| {
        let held = plan.assignments.get(&pod.seen.name).or(pod.holds());
        held.is_some_and(|held| is_off(held) && (held.was_healthy || held.first || !pod.is_crashing()))
    };
    // A step with a selector bounds the pods that it selects.
    let selector = &world.set.spec.rollout.steps[step as usize].selector;
    let is_selected = |pod: &&Pod| selector.as_ref().is_none_or(|selector| selector.matches(&pod.seen.labels));
    let off = members().filter(is_counted).filter(is_selected).count();
    let allowance = |amount| match amount {
        Amount::Count(count) => count as usize,
        Amount::Percent(percent) => {
            (world.pods.iter().filter(|pod| is_member(pod)).count() * percent as usize).div_ceil(100)
        }
    };
    let allowed = most_pods(world, step, allowance);
    assert!(off <= allowed, "bound: {off} pods are off the stable revision, and step {step} allows {allowed}");
}

/// A lone canary that has been unready on the target for ten seconds has failed it.
fn check_unready_canaries(world: &World, plan: &Plan) {
    let status = &plan.status;
    let Some(target) =
        status.target_revision.as_ref().filter(|it| content(it) == BUSY && status.rejection(it).is_none())
    else {
        return;
    };
    let holders: Vec<_> =
        world.pods.iter().filter(|pod| pod.holds().is_some_and(|held| held.revision == *target)).collect();
    if let ([pod], Some(began), true) = (&holders[..], status.progress.started_at, world.set.spec.versions.is_empty()) {
        let held = pod.holds().unwrap();
        let is_judged = is_member(pod) && pod.seen.connected && held.was_healthy && !held.first && held.at >= began;
        let is_stuck = pod
            .seen
            .unready_since
            .is_some_and(|since| later(since.max(held.at).max(pod.seen.connected_at.unwrap_or(since)), 10) < world.now);
        let decides = world.set.spec.rollout.failure_threshold != Amount::Count(2) && !pod.seen.excused;
        let is_called = world.set.spec.load.strategy == Strategy::Http && new_revision(plan, pod).is_none();
        assert!(!(is_judged && is_stuck && decides && is_called), "kept: {} stays unready on {target}", pod.seen.name);
    }
}

fn check_manual_steps(world: &World, plan: &Plan, version: &VersionStatus) {
    let Some(before) = world.status().all_versions().into_iter().find(|before| before.name == version.name) else {
        return;
    };
    let Some(step) = before.current_step.filter(|_| before.progress.started_at == version.progress.started_at) else {
        return;
    };
    let steps = &world.set.spec.rollout.steps;
    let reached = version.current_step.map_or(steps.len(), |step| step as usize);
    if plan.status.stable_revision.is_some() && steps.iter().take(reached).skip(step as usize).any(|step| step.manual) {
        let request =
            world.set.metadata.annotations.as_ref().and_then(|all| all.get(keys::REQUEST)?.parse::<Request>().ok());
        let fresh = request.filter(|it| Some(&it.nonce) != world.status().last_handled_request.as_ref());
        assert!(fresh.map(|it| it.revision) == version.target_revision, "step: a manual step passed unasked");
    }
}

fn check_pod(world: &World, plan: &Plan, pod: &Pod) {
    let (name, spec) = (&pod.seen.name, &world.set.spec);
    let assignment = plan.assignments.get(name);
    if pod.seen.connected && pod.seen.assignment.is_none() {
        assert!(assignment.is_some() != plan.waiting.contains_key(name), "start: {name} gets no answer, or two");
        assert!(assignment.is_none_or(|it| it.first || pod.own.active.is_some()), "start: {name} would reload");
    }
    if let (Some(revision), None) = (new_revision(plan, pod), &pod.seen.pin) {
        assert!(plan.status.rejection(revision).is_none(), "rejected: {name} is given {revision}");
        let stable =
            plan.status.all_versions().iter().any(|version| version.stable_revision.as_ref() == Some(revision));
        let stable = stable || pod.own.last_known_good.as_ref() == Some(revision);
        assert!(!spec.rollout.paused || stable || pod.own.active.is_none(), "paused: {name} is moved to {revision}");
    }
    if let (Some(new), Some(old), None) = (assignment, &pod.seen.assignment, new_revision(plan, pod)) {
        assert!(new.at == old.at || pod.own.refused, "reload: {name} is told to load its revision again");
    }
    if !is_disturbed(plan, pod) {
        return;
    }
    assert!(pod.seen.connected && !pod.seen.terminating, "silent: {name} is moved");
    assert!(!pod.seen.of_job && spec.load.strategy != Strategy::OnCreate, "kept: {name} is moved");
    let may_serve = pod.seen.ready_since.is_some() || pod.seen.marked_unready;
    let replacement = if may_serve { Replacement::Evict } else { Replacement::Delete };
    let expected = (spec.load.strategy == Strategy::RecreatePod).then_some(&replacement);
    assert_eq!(plan.replacements.get(name), expected, "kept: {name} is changed in the wrong way");
    assert!(expected.is_none() || (pod.seen.has_owner && new_revision(plan, pod).is_none()), "kept: {name} is lost");
}
