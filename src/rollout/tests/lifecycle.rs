//! Pods that keep their revision or are replaced, and what happens around a plan: no owner, collection, a restore.

use serde_json::json;

use super::pod::{CRASHES, Pod, content, revision};
use super::world::World;
use crate::api::ConfigMapSetStatus;
use crate::rollout::{Mark, marks, restore, retained, without_owner};

#[test]
fn recreate_pod_replaces_each_pod_once_and_waits_for_the_disruption_budget() {
    let mut world = World::running(4, json!({"load": {"strategy": "RecreatePod"}}));
    world.evictions_refused = true;
    world.push(2);
    world.run(10);
    assert_eq!((world.spread(), world.plan_at(world.now).replacements.len()), (vec![(1, 4)], 1));
    assert!(world.message().ends_with("their PodDisruptionBudget"), "{}", world.message());
    world.evictions_refused = false;
    world.until_stable(2);
    assert_eq!((world.spread(), world.moves), (vec![(2, 4)], 4));
}

#[test]
fn recreate_pod_costs_one_canary_for_a_bad_commit() {
    let rollout = json!({"maxUnavailable": "100%", "steps": [{"pods": 1, "pause": "10s"}]});
    let mut world = World::running(4, json!({"load": {"strategy": "RecreatePod"}, "rollout": rollout}));
    world.push(CRASHES);
    world.run(30);
    assert_eq!((world.spread(), world.moves, world.reason()), (vec![(1, 4)], 2, "RolledBack"));
}

#[test]
fn a_pod_with_no_owner_and_a_pod_of_a_job_keep_their_files_and_hold_up_nothing() {
    let mut world = World::running(4, json!({"load": {"strategy": "RecreatePod"}}));
    world.pods[0].seen.has_owner = false;
    world.pods[1].seen.of_job = true;
    world.push(2);
    world.until_stable(2);
    assert_eq!(world.spread(), [(1, 2), (2, 2)]);
}

#[test]
fn a_canary_that_is_evicted_in_place_of_a_restart_hands_its_place_to_its_successor() {
    let rollout = json!({"maxUnavailable": "100%", "steps": [{"pods": 1, "manual": true}]});
    let mut world = World::running(4, json!({"load": {"strategy": "RestartAppContainers"}, "rollout": rollout}));
    world.push(2);
    world.run(2);
    assert!(world.pods[0].seen.restarting);
    world.pods[0].seen.terminating = true;
    world.reconcile();
    world.run(10);
    assert_eq!((world.spread(), world.moves), (vec![(1, 3), (2, 1)], 1));
}

#[test]
fn on_create_gives_a_revision_only_to_new_pods() {
    let mut world = World::running(2, json!({"load": {"strategy": "OnCreate"}}));
    world.push(2);
    world.run(30);
    assert_eq!((world.is("Ready"), &world.status().stable_revision), (true, &Some(revision(1))));
    world.scale(3);
    world.until_stable(2);
    assert_eq!(world.spread(), [(1, 2), (2, 1)]);
}

#[test]
fn a_reloader_that_lost_its_checkpoint_keeps_its_files() {
    let mut world = World::running(4, json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}}));
    world.push(2);
    world.run(3);
    world.pods.iter_mut().for_each(|pod| pod.own.assigned = None);
    world.change_owner();
    world.run(3);
    assert_eq!((world.spread(), world.moves), (vec![(1, 3), (2, 1)], 1));
}

#[test]
fn without_an_owner_a_pod_gets_the_stable_revision_of_its_version_or_its_pin() {
    let versions = json!([{"name": "batch", "ref": {}, "selector": {"matchLabels": {"tier": "batch"}}}]);
    let mut world = World::new(json!({"versions": versions}));
    let mut pod = Pod::new("new".into(), world.now).seen;
    let given = |world: &World, pod: &_| {
        without_owner(&world.set, pod, world.now).map(|it| (content(&it.revision), it.known_good))
    };
    assert_eq!(
        given(&world, &pod),
        Err("the set has no revision yet, and no replica owns its namespace to fetch one".into())
    );

    world.push(1);
    world.push_to("batch", 101);
    world.scale(1);
    world.tick();
    assert_eq!(given(&world, &pod), Ok((1, false)));
    world.until_stable(1);
    world.push(2);
    world.tick();
    assert_eq!(given(&world, &pod), Ok((1, true)));
    std::sync::Arc::make_mut(&mut pod.labels).insert("tier".into(), "batch".into());
    assert_eq!(given(&world, &pod), Ok((101, false)));
    pod.pin = Some("c000002".into());
    assert_eq!(given(&world, &pod), Ok((2, false)));
    pod.pin = Some("c000009".into());
    assert!(given(&world, &pod).is_err());
}

#[test]
fn collection_keeps_the_newest_and_all_in_use_once_pods_have_reported() {
    let mut world = World::running(2, json!({"revisionHistoryLimit": 2}));
    world.pods[0].seen.of_job = true;
    for content in 2..=5 {
        world.push(content);
        world.until_stable(content);
    }
    let kept = |world: &World| {
        let pods: Vec<_> = world.pods.iter().map(|pod| pod.seen.clone()).collect();
        let stored: Vec<_> = (1..=9).rev().map(revision).collect();
        retained(&world.set, &pods, &stored, true).map(|kept| kept.iter().map(content).collect::<Vec<_>>())
    };
    assert_eq!(kept(&world), Some(vec![1, 4, 5, 8, 9]));
    world.change_owner();
    assert_eq!(kept(&world), None);
}

#[test]
fn a_restored_set_knows_its_marks_and_replays_neither_request_nor_pin() {
    let mut world = World::running(2, json!({"source": {"git": {"ref": {"commit": "c000900"}}}}));
    world.push(CRASHES);
    world.run(10);
    let kept = marks(world.status());
    assert_eq!(Vec::from_iter(kept.clone()), [(revision(1), Mark::Stable), (revision(CRASHES), Mark::Rejected)]);

    world.request(json!({"action": "retry"}));
    world.set.status = Some(restore(ConfigMapSetStatus { observed_generation: -1, ..Default::default() }, &kept));
    world.scale(0);
    world.scale(2);
    world.run(10);
    assert_eq!((world.spread(), world.reason(), marks(world.status())), (vec![(1, 2)], "RolledBack", kept));
    assert_eq!(world.noticed("Retrying"), 0);
}

#[test]
fn marks_that_are_restored_after_their_set_still_count() {
    let mut world = World::on_second_stable(2, json!({}));
    let late = [(revision(1), Mark::Stable), (revision(2), Mark::Rejected)].into();
    world.set.status = Some(restore(world.status().clone(), &late));
    world.run(10);
    assert_eq!((world.spread(), world.reason(), marks(world.status())), (vec![(1, 2)], "RolledBack", late));
}

#[test]
fn a_pod_whose_mount_a_swap_would_empty_keeps_its_revision_and_holds_up_nothing() {
    let mut world = World::running(3, json!({}));
    world.pods[0].seen.bound_to_folder = true;
    world.push(2);
    world.until_stable(2);
    assert_eq!(world.spread(), [(1, 1), (2, 2)]);
}
