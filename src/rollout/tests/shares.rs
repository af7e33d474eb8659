//! Versions side by side, and pins.

use serde_json::{Value, json};

use super::pod::{CRASHES, revision};
use super::world::World;
use crate::api::SourceReason;
use crate::rollout::{Candidate, known_pin, settings, without_owner};

fn weights(a: u32, b: u32) -> Value {
    json!({"versions": [{"name": "a", "ref": {}, "weight": a}, {"name": "b", "ref": {}, "weight": b}]})
}

#[test]
fn weights_give_exact_shares_by_the_fewest_moves() {
    let mut world = World::running(20, weights(20, 10));
    assert_eq!((world.spread(), world.moves), (vec![(1, 14), (101, 4), (102, 2)], 0));

    world.edit(weights(30, 10));
    world.run(10);
    assert_eq!((world.spread(), world.moves), (vec![(1, 12), (101, 6), (102, 2)], 2));

    world.scale(10);
    world.run(10);
    assert_eq!(world.spread(), [(1, 6), (101, 3), (102, 1)]);
    let counts: Vec<_> = world.status().versions.iter().map(|it| (it.replicas, it.updated_replicas)).collect();
    assert_eq!((counts, world.status().updated_replicas), (vec![(3, 3), (1, 1)], 10));
}

#[test]
fn new_pods_start_on_what_keeps_the_shares_right() {
    let mut world = World::running(10, weights(20, 10));
    world.scale(20);
    world.run(5);
    assert_eq!((world.spread(), world.moves), (vec![(1, 14), (101, 4), (102, 2)], 0));
}

#[test]
fn selectors_are_served_first_then_counts_then_weights() {
    let mut world = World::running(
        12,
        json!({"versions": [
            {"name": "half", "ref": {}, "weight": 50},
            {"name": "two", "ref": {}, "replicas": 2},
            {"name": "batch", "ref": {}, "selector": {"matchLabels": {"tier": "batch"}}},
        ]}),
    );
    for _ in 0..3 {
        world.add_pod().label("tier", "batch");
    }
    world.run(5);
    assert_eq!((world.spread(), world.moves), (vec![(1, 5), (101, 5), (102, 2), (103, 3)], 0));
}

#[test]
fn a_new_version_that_fails_falls_back_on_the_main_one() {
    let mut world = World::running(10, json!({}));
    world.edit(json!({"versions": [{"name": "next", "ref": {}, "weight": 20}]}));
    world.push_to("next", CRASHES);
    world.run(10);
    assert_eq!((world.spread(), world.reason()), (vec![(1, 10)], "RolledBack"));
    assert!(world.message().contains("`cmset retry web -n shop --version next`"), "{}", world.message());
}

#[test]
fn a_version_that_gives_no_revision_leaves_its_share_to_the_main_one() {
    let mut world = World::running(4, json!({}));
    world.edit(json!({"versions": [{"name": "next", "ref": {}, "weight": 50}]}));
    world.sources.versions.insert("next".into(), Err(SourceReason::RefNotFound.because("no branch next")));
    world.scale(6);
    world.run(5);
    assert_eq!((world.spread(), world.message()), (vec![(1, 6)], "version next: no branch next"));
}

#[test]
fn a_pinned_pod_waits_for_its_commit_and_stays_outside_rollouts() {
    let mut world = World::running(2, json!({}));
    world.add_pod().seen.pin = Some("c000005".into());
    world.run(2);
    assert_eq!(
        world.waiting.values().collect::<Vec<_>>(),
        ["the pod pins commit c000005, which has not been fetched yet"]
    );
    assert_eq!(world.reason(), "PodsWaiting");

    let pinned = world.commit(5);
    world.sources.pins.insert("c000005".into(), Ok(pinned));
    world.push(2);
    world.until_stable(2);
    assert_eq!(world.spread(), [(2, 2), (5, 1)]);
    assert_eq!(world.status().pins[0].revision, Some(revision(5)));
}

#[test]
fn a_pin_of_a_commit_in_the_history_needs_no_source_and_no_owner() {
    let mut world = World::running(1, json!({}));
    for content in [2, 3, 4] {
        let candidate = Candidate { settings: settings(&world.set), ..world.commit(content) };
        world.sources.main = Some(Ok(candidate));
        world.until_stable(content);
    }
    world.stored.remove(&revision(3));
    let [kept, collected] = ["c000002", "c000003"].map(|sha| {
        let pod = &mut world.add_pod().seen;
        pod.pin = Some(sha.into());
        pod.clone()
    });
    assert_eq!(without_owner(&world.set, &kept, world.now).unwrap().revision, revision(2));

    world.run(5);

    assert_eq!(world.spread(), [(2, 1), (4, 1)]);
    assert_eq!(Vec::from_iter(world.waiting.keys()), [&collected.name]);
    world.edit(json!({"source": {"git": {"path": "elsewhere"}}}));
    assert_eq!(known_pin(&world.set, "c000004"), None);
}

#[test]
fn a_pin_that_is_no_sha_says_so() {
    let mut world = World::running(1, json!({}));
    world.add_pod().seen.pin = Some("main\x1b".repeat(1000));
    world.tick();
    assert!(world.message().ends_with("which is not a sha of 7 to 40 hex digits"), "{}", world.message());
    assert!(world.message().len() < 200 && world.status().pins.is_empty());
}

#[test]
fn five_thousand_pods_get_exact_shares_and_one_budget() {
    let mut world = World::new(weights(20, 10));
    world.push(1);
    world.push_to("a", 101);
    world.push_to("b", 102);
    world.scale(5000);
    world.run(2);
    assert_eq!(world.spread(), [(1, 3500), (101, 1000), (102, 500)]);
    world.pass(5000);
    world.push(2);
    world.push_to("a", 103);
    world.reconcile();
    assert_eq!(world.moves, 1250);
}
