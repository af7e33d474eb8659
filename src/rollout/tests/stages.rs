//! Steps with `selector` and `by`, and commits that wait.

use serde_json::{Value, json};

use super::pod::{CRASHES, ZONE, revision};
use super::world::World;

/// A pod on a node of each of these zones; `-` has none.
fn zoned(zones: &str, steps: Value) -> World {
    let mut world = World::running(zones.len(), json!({"rollout": {"steps": steps, "maxUnavailable": "100%"}}));
    world
        .pods
        .iter_mut()
        .zip(zones.chars())
        .filter(|(_, zone)| *zone != '-')
        .for_each(|(pod, zone)| pod.move_to(&zone.to_string()));
    world
}

/// The content that each pod runs.
fn contents(world: &World) -> String {
    world.pods.iter().map(|pod| pod.active().unwrap_or(0).to_string()).collect()
}

#[test]
fn each_zone_is_a_stage_in_order_a_pods_own_label_goes_first_and_pods_with_none_go_last() {
    let mut world = zoned("-babc", json!([{"by": ZONE, "pause": "20s"}]));
    world.pods[4].label(ZONE, "a");
    world.push(2);
    for (expected, place) in [("11212", "zone=a"), ("12222", "zone=b"), ("22222", "no zone")] {
        world.until(|world| contents(world) == expected);
        world.run(15);
        assert_eq!((contents(&world).as_str(), world.reason()), (expected, "StepPause"));
        assert!(world.message().contains(&format!("step 1 of 1, {place}; pausing until")), "{}", world.message());
    }
    world.until_stable(2);
    assert_eq!(world.noticed("StepPassed"), 3);
}

#[test]
fn a_promotion_passes_one_stage_and_a_new_pod_follows_its_zone() {
    let mut world = zoned("abc", json!([{"by": ZONE, "manual": true}]));
    world.push(2);
    world.run(3);
    for _ in 0..2 {
        world.request(json!({"action": "promote", "step": 0, "stage": "a"}));
        world.run(3);
        assert_eq!(contents(&world), "221");
    }
    ["a", "c"].into_iter().for_each(|zone| world.add_pod().move_to(zone));
    world.change_owner();
    world.run(6);
    assert_eq!((contents(&world).as_str(), world.noticed("RequestIgnored")), ("22121", 1));
    world.push(1);
    world.run(3);
    assert_eq!(contents(&world), "11111");
}

#[test]
fn no_stage_begins_until_every_node_has_been_read() {
    let mut world = zoned("ab", json!([{"by": ZONE}]));
    world.pods[0].seen.node_labels = None;
    world.push(2);
    world.run(30);
    assert!(contents(&world) == "11" && world.message().contains("list and watch nodes"), "{}", world.message());
    world.pods[0].move_to("a");
    world.until_stable(2);
}

#[test]
fn canaries_are_chosen_among_the_selected_pods_and_a_selector_that_matches_none_holds() {
    let mut world =
        zoned("----", json!([{"pods": 1, "selector": {"matchLabels": {"tier": "internal"}}, "pause": "20s"}]));
    world.edit(json!({"rollout": {"progressDeadline": "1m"}}));
    world.push(2);
    world.until(|world| world.reason() == "ProgressDeadlineExceeded");
    assert!(
        contents(&world) == "1111" && world.message().contains("tier=internal, matches none"),
        "{}",
        world.message()
    );

    world.pods[2..].iter_mut().for_each(|pod| pod.label("tier", "internal"));
    world.run(15);
    assert_eq!((contents(&world).as_str(), world.reason()), ("1121", "StepPause"));
    world.until_stable(2);
}

#[test]
fn pods_that_crash_in_a_later_zone_get_their_cure_if_they_hold_the_whole_budget() {
    for (budget, expected) in [(1, "122"), (3, "211")] {
        let mut world = zoned("abb", json!([{"by": ZONE, "manual": true}]));
        world.edit(json!({"rollout": {"maxUnavailable": budget}}));
        let now = world.now;
        world.pods[1..].iter_mut().for_each(|pod| {
            pod.crash(now);
            pod.sick = true;
        });
        world.push(2);
        world.run(10);
        assert_eq!(contents(&world), expected);
    }
}

fn waiting() -> World {
    let mut world =
        World::running(3, json!({"rollout": {"newCommits": "Wait", "steps": [{"pods": 1, "pause": "10s"}]}}));
    world.push(2);
    world.run(2);
    world
}

#[test]
fn under_wait_a_rollout_finishes_and_then_the_newest_commit_follows() {
    let mut world = waiting();
    for content in [3, 4] {
        world.push(content);
        world.change_owner();
        world.reconcile();
        world.run(2);
    }
    assert!(contents(&world) == "211" && world.message().contains("Commit c000004 waits"), "{}", world.message());
    world.until(|world| contents(world) == "222");
    world.run(2);
    assert!(!world.is("Ready") && world.message().contains("its trial lasts until"), "{}", world.message());
    world.until(|world| contents(world) == "422");
    assert_eq!(world.status().stable_revision, Some(revision(2)));
    world.until_stable(4);
    assert!(world.status().change_to(&revision(3)).is_none());
}

#[test]
fn under_wait_neither_going_back_nor_the_fix_of_a_rejected_or_a_first_revision_waits() {
    let mut world = waiting();
    world.push(1);
    world.run(2);
    assert_eq!(contents(&world), "111");

    world.push(CRASHES);
    world.tick();
    world.push(3);
    world.until_stable(3);
    assert!(world.status().rejection(&revision(CRASHES)).is_some());

    let mut world = World::new(json!({"rollout": {"newCommits": "Wait"}}));
    world.push(CRASHES);
    world.scale(2);
    world.run(10);
    world.push(2);
    world.until_stable(2);
}

#[test]
fn under_wait_a_commit_waits_only_while_the_version_has_a_pod_to_end_the_trial_on() {
    for (taken, target) in [(2, 2), (3, 3)] {
        let mut world = waiting();
        world.push(3);
        world.edit(json!({"versions": [{"name": "a", "ref": {"branch": "a"}, "replicas": taken}]}));
        world.push_to("a", 1);
        world.run(5);
        assert_eq!(world.status().target_revision, Some(revision(target)), "{}", world.message());
    }
}

#[test]
fn under_wait_a_rollback_takes_every_pod_back_before_the_commit_that_waited_begins() {
    let mut world = World::running(4, json!({"rollout": {"newCommits": "Wait", "maxUnavailable": 1}}));
    world.push(2);
    world.until(|world| contents(world) == "2222");
    world.push(3);
    world.tick();
    world.request(json!({"action": "rollback"}));
    world.until(|world| contents(world) == "1111");
    assert!(world.status().last_request_result.as_ref().unwrap().message.contains("which has waited, rolls out"));
    world.until_stable(3);
    assert_eq!(world.status().history[1].outcome, crate::api::Outcome::Rejected);
}

#[test]
fn a_new_owner_that_has_not_read_the_nodes_yet_keeps_the_stages_pause() {
    let mut world = zoned("ab", json!([{"by": ZONE, "pause": "20s"}]));
    world.push(2);
    world.run(15);
    world.pods.iter_mut().for_each(|pod| pod.seen.node_labels = None);
    world.run(10);
    assert_eq!(contents(&world), "21");
    world.pods.iter_mut().zip(["a", "b"]).for_each(|(pod, zone)| pod.move_to(zone));
    world.run(2);
    assert_eq!(contents(&world), "22");
}
