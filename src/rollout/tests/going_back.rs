//! The way back, and the commits that undoing a change takes.

use serde_json::json;

use super::pod::{CRASHES, Pod, revision};
use super::world::World;
use crate::api::{Change, Culprit, SourceError, SourceReason};
use crate::rollout::{undo, undo_before_trial};

#[test]
fn pods_go_back_one_at_a_time_beside_those_that_fill_the_budget() {
    for strategy in ["None", "RestartAppContainers", "RecreatePod"] {
        let mut world = World::on_second_stable(3, json!({"load": {"strategy": strategy}}));
        (0..2).for_each(|_| world.add_pod().image_is_missing = true);
        world.run(3);
        world.request(json!({"action": "rollback"}));
        world.until(|world| {
            assert!(world.pods.iter().filter(|pod| pod.seen.ready_since.is_some()).count() >= 2);
            world.spread() == [(1, 5)]
        });
    }
}

#[test]
fn pods_that_are_marked_unready_by_mistake_go_back_one_at_a_time() {
    for strategy in ["RestartAppContainers", "RecreatePod"] {
        let mut world = World::on_second_stable(4, json!({"load": {"strategy": strategy}}));
        world.pods.iter_mut().for_each(|pod| pod.seen.marked_unready = true);
        world.run(1);
        world.request(json!({"action": "rollback"}));
        for _ in 0..100 {
            world.tick();
            world.reconcile();
            // The kubelet's next status ends the mark.
            world.pods.iter_mut().for_each(|pod| pod.seen.marked_unready &= !pod.seen.restarting);
            let is_left_alone = |pod: &&Pod| pod.seen.marked_unready && pod.holds().unwrap().revision == revision(2);
            let running = world.pods.iter().filter(|pod| is_left_alone(pod) || pod.seen.ready_since.is_some());
            assert!(running.filter(|pod| !pod.seen.terminating).count() >= 3, "{strategy}");
        }
        assert_eq!(world.spread(), [(1, 4)], "{strategy}");
    }
}

#[test]
fn the_last_ready_pod_is_not_restarted_beside_a_stuck_one_and_the_set_says_so() {
    let mut world = World::on_second_stable(1, json!({"load": {"strategy": "RestartAppContainers"}}));
    world.add_pod().image_is_missing = true;
    world.run(3);
    world.request(json!({"action": "rollback"}));
    world.run(60);
    assert!(world.message().contains("pod web-0002 is the last that is Ready"), "{}", world.message());
    world.pods[1].image_is_missing = false;
    world.until(|world| world.spread() == [(1, 2)]);
}

#[test]
fn an_app_that_refuses_to_go_back_is_asked_ever_more_rarely() {
    let mut world = World::on_second_stable(1, json!({"load": {"strategy": "HTTP"}}));
    world.pods[0].refusals = 6;
    world.request(json!({"action": "rollback"}));
    world.run(2);
    assert!(world.message().contains("1 pod (web-0002) refused to load it"), "{}", world.message());
    assert_eq!(world.until(|world| world.spread() == [(1, 1)]), 2 + 4 + 8 + 16 + 30 + 30);
}

#[test]
fn in_a_set_that_is_made_again_a_pod_goes_back_to_its_own_last_known_good() {
    let mut world = World::running(4, json!({"rollout": {"steps": [{"pods": 1, "pause": "1m"}]}}));
    world.push(CRASHES);
    world.until(|world| world.is("Stalled"));
    world.run(10);
    world.make_again();
    world.run(20);
    assert_eq!((world.spread(), world.noticed("RolledBack")), (vec![(1, 4)], 2));
    assert!(!world.stored.contains(&revision(1)) && world.message().contains("their own last known good"));
    assert_eq!(undo(&world.set).unwrap().to_string(), "c000900");
    world.scale(5);
    world.run(2);
    assert!(world.message().contains("cannot start"), "{}", world.message());
}

#[test]
fn undoing_takes_the_first_rejected_commit_with_what_was_unproved_before_it() {
    let undone = |world: &World| undo(&world.set).map(|undo| (undo.to_string(), undo.is_blamed));
    let mut world = World::running(2, json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}}));
    assert_eq!(undone(&world), None);
    let mut by_hand = World::on_second_stable(1, json!({}));
    by_hand.request(json!({"action": "rollback"}));
    by_hand.run(5);
    by_hand.push(CRASHES);
    by_hand.run(20);
    assert_eq!(undone(&by_hand), Some(("c000001..c000900".into(), true)));
    for (content, expected) in
        [(2, ("c000002", false)), (CRASHES, ("c000001..c000900", true)), (CRASHES + 1, ("c000001..c000900", true))]
    {
        world.push(content);
        world.run(20);
        assert_eq!(undone(&world), Some((expected.0.into(), expected.1)));
    }
    world.edit(json!({"source": {"git": {"path": "elsewhere"}}}));
    world.push(CRASHES + 2);
    world.run(20);
    assert_eq!(undone(&world), None);
}

#[test]
fn a_rejected_commit_stays_blamed_until_a_later_one_has_passed_its_trial() {
    let blamed = |world: &World| undo_before_trial(&world.set).map(|undo| undo.range());
    let mut world = World::running(2, json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}}));
    world.push(CRASHES);
    world.run(20);
    for later in [2, 3] {
        world.push(later);
        world.run(20);
        assert_eq!(blamed(&world).as_deref(), Some("c000001..c000900"));
    }
    world.request(json!({"action": "promote", "full": true}));
    world.until(|world| world.status().stable_revision == Some(revision(3)));
    assert_eq!(blamed(&world), None);
    world.push(4);
    world.run(20);
    assert_eq!(blamed(&world), None);
}

#[test]
fn undoing_takes_the_first_refused_commit_only_while_the_fault_is_the_same() {
    let mut world = World::running(1, json!({}));
    for (content, earlier_commits, fault, expected) in [
        (2, 0, "a.yaml", "c000002"),
        (3, 1, "a.yaml", "c000001..c000002"),
        (4, 2, "b.yaml", "c000001..c000004"),
        (5, 0, "b.yaml", "c000005"),
    ] {
        let change = Change { earlier_commits, ..world.commit(content).change };
        let error = SourceReason::ValidationFailed.because(format!("{}: {fault}", change.name().unwrap()));
        world.sources.main = Some(Err(SourceError { culprit: Some(Culprit { change, is_new: true }.into()), ..error }));
        world.tick();
        assert_eq!(undo(&world.set).unwrap().to_string(), expected);
    }
}
