//! The budget, steps, pauses and requests.

use kube::ResourceExt;
use serde_json::{Value, json};

use super::pod::{CRASHES, REFUSED, later, revision};
use super::world::World;
use crate::api::{Outcome, SourceReason, keys};

fn manual() -> Value {
    json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}})
}

/// Four pods, with content 2 stable and content 1 before it.
fn on_second_stable() -> World {
    let mut world = World::on_second_stable(4, json!({}));
    world.edit(manual());
    world
}

#[test]
fn the_budget_rounds_down_and_min_ready_runs_from_the_swap() {
    let mut world = World::running(11, json!({"rollout": {"minReady": "5s"}}));
    world.push(2);
    world.run(6);
    assert_eq!(world.spread(), [(1, 9), (2, 2)]);
    world.run(2);
    assert_eq!(world.spread(), [(1, 7), (2, 4)]);
}

#[test]
fn steps_are_cumulative_and_waiting_pods_download_meanwhile() {
    let steps = json!([{"pods": 1, "pause": "2m"}, {"pods": "50%", "manual": true}]);
    let mut world = World::running(9, json!({"rollout": {"steps": steps}}));
    world.push(2);
    world.run(2);
    assert_eq!((world.spread(), world.reason()), (vec![(1, 8), (2, 1)], "StepPause"));
    assert_eq!(world.plan_at(world.now).look_again, Some(later(world.now, 120)));
    let prefetching = |world: &World| world.pods.iter().filter(|pod| pod.holds().unwrap().prefetch.is_some()).count();
    assert_eq!(prefetching(&world), 8);

    world.run(300);
    assert_eq!(world.spread(), [(1, 4), (2, 5)]);
    let message = "commit c000002 (web-000000000002) is given to 5 of 9 pods, at step 2 of 2; \
                   waiting for `cmset promote web -n shop`";
    assert_eq!((world.reason(), world.message()), ("AwaitingPromotion", message));

    world.push(1);
    world.run(5);
    assert_eq!((world.spread(), prefetching(&world)), (vec![(1, 9)], 0));
}

#[test]
fn a_new_commit_starts_the_steps_again_on_the_same_canary() {
    let mut world = World::running(4, manual());
    world.push(2);
    world.run(5);
    world.push(3);
    world.run(5);
    assert_eq!((world.spread(), world.status().current_step), (vec![(1, 3), (3, 1)], Some(0)));
    let outcomes: Vec<_> = world.status().history.iter().map(|entry| entry.outcome).collect();
    assert_eq!(outcomes, [Outcome::Progressing, Outcome::Superseded, Outcome::Stable]);
}

#[test]
fn unready_pods_are_exempt_from_the_budget_but_not_from_steps() {
    let mut world =
        World::running(8, json!({"rollout": {"maxUnavailable": 1, "steps": [{"pods": 3, "manual": true}]}}));
    world.pods.iter_mut().for_each(|pod| pod.sick = true);
    world.push(2);
    world.tick();
    assert_eq!(world.moves, 3);
    world.run(30);
    assert_eq!((world.spread(), world.is("Stalled")), (vec![(1, 5), (2, 3)], false));
}

#[test]
fn paused_moves_nobody_and_does_not_run_down_the_deadline() {
    let mut world = World::running(4, json!({"rollout": {"progressDeadline": "20s"}}));
    world.edit(json!({"rollout": {"paused": true}}));
    world.push(2);
    world.scale(5);
    world.run(60);
    assert_eq!((world.spread(), world.reason()), (vec![(1, 5)], "Paused"));
    world.edit(json!({"rollout": {"paused": false}}));
    world.until_stable(2);
    assert_eq!(world.noticed("ProgressDeadlineExceeded"), 0);
}

#[test]
fn a_revert_skips_steps_and_pause_but_what_it_left_does_not() {
    let mut world = on_second_stable();
    world.edit(json!({"rollout": {"paused": true}}));
    world.push(1);
    world.run(6);
    assert_eq!((world.spread(), world.reason(), world.status().history.len()), (vec![(1, 4)], "RolledOut", 3));

    world.edit(json!({"rollout": {"paused": false}}));
    world.push(2);
    world.run(30);
    assert_eq!((world.spread(), world.reason()), (vec![(1, 3), (2, 1)], "AwaitingPromotion"));
}

#[test]
fn a_new_owner_does_not_pick_a_second_canary_while_the_first_is_silent() {
    let mut world = World::running(8, manual());
    world.push(2);
    world.run(3);
    world.pods.iter_mut().for_each(|pod| pod.cut_off = pod.active() == Some(2));
    world.change_owner();
    world.run(10);
    assert_eq!(world.spread(), [(1, 7), (2, 1)]);
    assert!(world.message().contains("is given to at least 0 of 8 pods"), "{}", world.message());
}

#[test]
fn a_request_never_replays() {
    let mut world = World::running(4, manual());
    world.push(2);
    world.run(3);
    world.request(json!({"action": "promote", "step": 0}));
    let promotion = world.set.annotations()[keys::REQUEST].clone();
    world.until_stable(2);

    // The same revision comes to the same step again, and the annotation is put back after another.
    world.push(1);
    world.until_stable(1);
    world.push(2);
    world.run(5);
    world.request(json!({"action": "retry"}));
    world.tick();
    world.annotate(&promotion);
    world.run(20);
    assert_eq!((world.spread(), world.noticed("Promoted")), (vec![(1, 3), (2, 1)], 1));
}

#[test]
fn a_request_for_another_target_or_step_is_consumed_and_ignored() {
    let mut world = World::running(4, manual());
    world.push(2);
    world.tick();
    for request in [json!({"action": "promote", "revision": revision(3)}), json!({"action": "promote", "step": 1})] {
        world.request(request);
        world.tick();
        assert!(!world.status().last_request_result.as_ref().unwrap().accepted);
    }
    world.push(3);
    world.run(5);
    assert_eq!((world.status().current_step, world.noticed("RequestIgnored")), (Some(0), 2));
}

#[test]
fn a_malformed_request_is_noticed_once() {
    let mut world = World::running(1, json!({}));
    world.annotate("promote");
    world.run(5);
    assert_eq!((world.noticed("RequestIgnored"), world.reason()), (1, "RolledOut"));
}

#[test]
fn rollback_works_with_git_down_and_holds_until_other_content_comes() {
    let mut world = on_second_stable();
    world.sources.main = Some(Err(SourceReason::FetchFailed.because("git is down")));
    world.request(json!({"action": "rollback"}));
    world.run(6);
    assert_eq!((world.spread(), world.is("Stalled")), (vec![(1, 4)], true));

    world.push(2);
    world.run(5);
    assert_eq!((world.spread(), world.reason()), (vec![(1, 4)], "RolledBack"));
    world.push(3);
    world.run(5);
    assert_eq!((world.spread(), world.is("Stalled")), (vec![(1, 3), (3, 1)], false));
}

#[test]
fn rollback_goes_to_the_revision_that_it_names_if_that_is_stored() {
    let mut world = on_second_stable();
    world.request(json!({"action": "rollback", "to": revision(5)}));
    world.run(6);
    assert_eq!(world.spread(), [(2, 4)]);
    world.commit(5);
    world.request(json!({"action": "rollback", "to": revision(5)}));
    world.run(6);
    assert_eq!(world.spread(), [(5, 4)]);
}

#[test]
fn rollback_of_the_only_revision_is_refused() {
    let mut world = World::running(2, json!({}));
    world.request(json!({"action": "rollback"}));
    world.tick();
    let result = world.status().last_request_result.clone().unwrap();
    assert_eq!(result.message, "there is no earlier revision than web-000000000001 to go back to");
    assert!(world.is("Ready"));
}

#[test]
fn a_pod_that_is_about_to_be_ready_is_restarted_within_the_budget_and_a_stuck_one_whatever_it() {
    let spec = json!({"load": {"strategy": "RestartAppContainers"}, "rollout": {"maxUnavailable": 1}});
    let mut world = World::running(2, spec);
    world.pods[0].sick = true;
    world.push(2);
    world.add_pod().sick = true;
    world.run(2);
    world.push(3);
    world.run(20);
    assert_eq!(world.spread(), [(1, 1), (2, 1), (3, 1)]);
    world.run(10);
    assert_eq!(world.spread(), [(1, 1), (3, 2)]);
}

#[test]
fn a_pod_whose_reloader_never_starts_does_not_keep_the_place_of_a_canary_that_went_back() {
    let mut world = World::running(8, json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}}));
    world.add_pod().held_up = true;
    world.push(CRASHES);
    world.until(|world| world.reason() == "RolledBack" && world.spread() == [(1, 8)]);
    world.run(30);
    world.push(2);
    world.run(2);
    assert_eq!(world.spread(), [(1, 7), (2, 1)]);
}

#[test]
fn a_pod_that_refused_a_rejected_revision_takes_its_turn_for_the_next() {
    let rollout = json!({"maxUnavailable": 1, "autoRollback": false});
    let mut world = World::running(3, json!({"load": {"strategy": "HTTP"}, "rollout": rollout}));
    world.push(REFUSED);
    world.until(|world| world.reason() == "RolloutHalted");
    world.push(CRASHES);
    world.run(2);
    assert_eq!(world.spread(), [(1, 2), (CRASHES, 1)]);
}

#[test]
fn one_pod_that_crashes_on_the_stable_revision_does_not_open_the_step_to_new_pods() {
    let rollout = json!({"steps": [{"pods": 1, "manual": true}], "maxUnavailable": 2});
    let mut world = World::running(4, json!({"load": {"strategy": "RecreatePod"}, "rollout": rollout}));
    world.push(2);
    world.until(|world| world.reason() == "AwaitingPromotion");
    world.evictions_refused = true;
    let (now, pod) = (world.now, world.pods.iter_mut().find(|pod| pod.active() == Some(1)).unwrap());
    pod.crash(now);
    pod.sick = true;
    for content in [3, 4] {
        world.push(content);
        world.add_pod();
        world.run(5);
    }
    assert_eq!(world.spread(), [(1, 5), (2, 1)]);
}
