//! When a set's branch may advance.

use serde_json::json;

use super::pod::{CRASHES, CRASHES_LATE, content};
use super::world::World;
use crate::api::{Advanced, ConditionType, FreezeScope, Reason, SourceReason};
use crate::rollout::Push;

fn advancing(pods: usize, after: &str) -> World {
    World::running(
        pods,
        json!({"advance": {"branch": "stable/web", "after": after}, "rollout": {"steps": [{"pods": 1}]}}),
    )
}

/// The content that may be pushed now.
fn due(world: &World) -> Option<u32> {
    world.status().advance.as_ref().filter(|it| it.due)?.revision.as_ref().map(content)
}

fn reason(world: &World) -> &str {
    &world.status().condition(ConditionType::Advanced).unwrap().reason
}

fn push(world: &mut World, failure: Option<Reason>) {
    world.until(|world| due(world).is_some());
    let advance = world.status().advance.clone().unwrap();
    let (commit, revision) = advance.commit.zip(advance.revision).unwrap();
    let advanced = Advanced { branch: "stable/web".into(), commit, revision, at: world.now };
    world.push = Some(Push { advanced, failure: failure.map(|reason| (reason, "the cause".into())) });
    world.tick();
}

fn never_due(world: &mut World, seconds: usize, expected: &str) {
    for _ in 0..seconds {
        world.tick();
        assert_eq!(due(world), None, "{}", reason(world));
    }
    assert_eq!(reason(world), expected);
}

#[test]
fn a_revision_is_due_when_it_has_been_stable_for_long_enough() {
    let mut world = advancing(3, "1m");
    push(&mut world, None);
    assert_eq!((reason(&world), due(&world)), ("Advanced", None));
    world.push(2);
    never_due(&mut world, 5, "NotStable");
    world.until_stable(2);
    assert_eq!(reason(&world), "Waiting");
    world.change_owner();
    assert_eq!(world.until(|world| due(world) == Some(2)), 60);
    push(&mut world, None);
    assert_eq!(world.noticed("Advanced"), 2);
}

#[test]
fn a_commit_that_changes_no_file_is_due_at_once_and_the_condition_stays_true() {
    let mut world = advancing(2, "1m");
    push(&mut world, None);
    world.push(1);
    world.tick();
    assert_eq!((reason(&world), due(&world)), ("Advanced", Some(1)));
    assert_eq!(world.status().advance.as_ref().unwrap().commit, world.status().commit);
}

#[test]
fn the_stable_commit_is_pushed_while_a_later_one_is_on_trial_and_never_that_one() {
    let mut world = advancing(3, "20s");
    let stable = world.status().commit.clone();
    world.edit(json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}}));
    world.push(2);
    push(&mut world, None);
    assert_eq!(world.status().advance.as_ref().unwrap().last.as_ref().map(|it| &it.commit), stable.as_ref());
    never_due(&mut world, 60, "NotStable");
}

#[test]
fn nothing_is_due_while_the_set_is_frozen_paused_pinned_refused_or_rolled_back() {
    type Step = fn(&mut World);
    let cases: [(&str, Step, Step); 6] = [
        ("Frozen", |it| it.freeze(FreezeScope::Namespace, None), World::thaw),
        (
            "Paused",
            |it| it.edit(json!({"rollout": {"paused": true}})),
            |it| it.edit(json!({"rollout": {"paused": false}})),
        ),
        (
            "Pinned",
            |it| it.edit(json!({"source": {"git": {"ref": {"commit": it.status().commit}}}})),
            |it| it.edit(json!({"source": {"git": {"ref": null}}})),
        ),
        (
            "ValidationFailed",
            |it| it.sources.main = Some(Err(SourceReason::ValidationFailed.because("no"))),
            |it| it.push(1),
        ),
        ("RolledBack", |it| it.push(CRASHES), |it| it.push(1)),
        ("PodsNotReady", |it| it.pods[0].sick = true, |it| it.pods[0].sick = false),
    ];
    for (expected, begin, end) in cases {
        let mut world = advancing(3, "30s");
        begin(&mut world);
        never_due(&mut world, 90, expected);
        end(&mut world);
        world.until(|world| due(world) == Some(1));
    }
}

#[test]
fn a_revision_that_crashes_after_its_trial_or_is_rolled_back_by_hand_is_never_due() {
    let mut world = advancing(3, "1m");
    push(&mut world, None);
    world.push(CRASHES_LATE);
    world.until_stable(CRASHES_LATE);
    never_due(&mut world, 200, "FailingAfterChange");

    let mut world = advancing(3, "1m");
    push(&mut world, None);
    world.push(2);
    world.until_stable(2);
    world.request(json!({"action": "rollback"}));
    never_due(&mut world, 120, "RolledBack");
}

#[test]
fn a_revision_that_no_pod_has_run_waits_for_one_and_for_a_trial_period() {
    let mut world = advancing(1, "0s");
    push(&mut world, None);
    world.scale(0);
    world.push(2);
    never_due(&mut world, 60, "NotRun");
    world.scale(1);
    assert!(world.until(|world| due(world) == Some(2)) >= 10);

    // Going back needs no trial.
    push(&mut world, None);
    world.scale(0);
    world.push(1);
    never_due(&mut world, 60, "NotRun");
    world.scale(1);
    assert!(world.until(|world| due(world) == Some(1)) >= 10);
}

#[test]
fn a_failed_push_is_told_once_and_stays_due() {
    let mut world = advancing(1, "0s");
    push(&mut world, Some(Reason::Diverged));
    world.run(5);
    assert_eq!((reason(&world), due(&world), world.noticed("Diverged")), ("Diverged", Some(1), 1));
    assert!(world.is("Ready"));
    world.edit(json!({"advance": null}));
    world.tick();
    assert!(world.status().advance.is_none() && world.status().condition(ConditionType::Advanced).is_none());
}

#[test]
fn a_revision_that_crashed_is_not_due_while_its_fix_is_on_trial() {
    let mut world = advancing(1, "1m");
    push(&mut world, None);
    world.push(CRASHES_LATE);
    world.until_stable(CRASHES_LATE);
    world.until(|world| reason(world) == "FailingAfterChange");
    world.edit(json!({"rollout": {"trialPeriod": "10m"}}));
    world.push(2);
    never_due(&mut world, 500, "NotStable");
    world.until(|world| due(world) == Some(2));
}

#[test]
fn a_spec_that_gives_the_pushed_commit_another_revision_leaves_nothing_to_push() {
    let mut world = advancing(2, "0s");
    push(&mut world, None);
    let commit = world.status().commit.clone().unwrap();
    world.push(2);
    let candidate = world.sources.main.as_mut().unwrap().as_mut().unwrap();
    (candidate.commit, candidate.change.commit) = (Some(commit.clone()), Some(commit));
    world.until_stable(2);
    never_due(&mut world, 3, "Advanced");
}
