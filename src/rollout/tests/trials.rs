//! Who is blamed, and what happens then.

use serde_json::json;

use super::pod::{BUSY, CRASHES, CRASHES_LATE, REFUSED, later, revision};
use super::world::World;
use crate::rollout::Crash;
use crate::rollout::clock::whole_seconds;

fn with_canary(strategy: &str) -> World {
    World::running(4, json!({"load": {"strategy": strategy}, "rollout": {"steps": [{"pods": 1, "pause": "10s"}]}}))
}

#[test]
fn a_revision_is_stable_one_trial_period_after_its_last_pod_is_ready() {
    let mut world = World::running(4, json!({}));
    world.push(2);
    world.until(|world| world.spread() == [(2, 4)]);
    assert_eq!((world.reason(), world.is("Ready")), ("OnTrial", true));
    assert!(world.pods.iter().all(|pod| pod.own.last_known_good == Some(revision(1))));
    world.change_owner();
    assert_eq!(world.until(|world| world.status().stable_revision == Some(revision(2))), 10);
    world.tick();
    assert!(world.pods.iter().all(|pod| pod.own.last_known_good == Some(revision(2))));
}

#[test]
fn a_crashed_canary_goes_back_in_the_plan_that_sees_the_crash() {
    for strategy in ["None", "RestartAppContainers"] {
        let mut world = with_canary(strategy);
        world.push(CRASHES);
        world.until(|world| world.pods[0].seen.crash.is_some());
        assert_eq!((&world.pods[0].holds().unwrap().revision, world.moves), (&revision(1), 2));
        let message = "commit c000900 (web-000000000900) was rejected: it failed on 1 of 1 pod; pod web-0002: container \
                       app exited with code 1; its pods go back to web-000000000001. Push a fix, or run `cmset retry web -n shop`";
        assert_eq!((world.is("Stalled"), world.reason(), world.message()), (true, "RolledBack", message));

        world.scale(6);
        world.run(30);
        assert_eq!((world.spread(), world.moves, world.noticed("RolledBack")), (vec![(1, 6)], 2, 1));
    }
}

#[test]
fn a_refused_load_is_rejected_in_the_words_of_the_app() {
    let mut world = with_canary("HTTP");
    world.push(REFUSED);
    world.run(3);
    assert!(world.message().contains("its load failed: HTTP 500: bad rule file"), "{}", world.message());
}

#[test]
fn a_retry_at_once_is_judged_afresh() {
    let mut world = with_canary("RestartAppContainers");
    world.push(CRASHES);
    world.until(|world| world.is("Stalled"));
    world.request(json!({"action": "retry"}));
    world.run(30);
    assert_eq!((world.spread(), world.noticed("RolledBack")), (vec![(1, 4)], 2));
}

#[test]
fn a_new_pin_lifts_a_rejection_once() {
    let mut world = with_canary("None");
    world.push(CRASHES);
    world.run(10);
    world.edit(json!({"source": {"git": {"ref": {"commit": "c000900"}}}}));
    world.run(30);
    assert_eq!((world.noticed("Retrying"), world.noticed("RolledBack"), world.moves), (1, 2, 4));
}

#[test]
fn without_auto_rollback_pods_stay_until_a_revert_heals_them_all_at_once() {
    let mut world = World::running(4, json!({"rollout": {"autoRollback": false, "maxUnavailable": "100%"}}));
    world.push(CRASHES);
    world.run(30);
    assert_eq!((world.spread(), world.reason()), (vec![(CRASHES, 4)], "RolloutHalted"));

    world.edit(json!({"rollout": {"maxUnavailable": 1, "paused": true}}));
    world.push(1);
    world.run(4);
    assert_eq!((world.spread(), world.reason()), (vec![(1, 4)], "RolledOut"));
}

#[test]
fn failures_below_the_threshold_reject_nothing() {
    let mut world = World::running(11, json!({"rollout": {"maxUnavailable": "100%", "trialPeriod": "30s"}}));
    world.push(2);
    world.run(3);
    world.pods[0].sick = true;
    world.run(3);
    assert_eq!(world.reason(), "PodsNotReady");
    world.pods[1].sick = true;
    world.tick();
    assert!(world.message().contains("it failed on 2 of 11 pods; pod web-0002: it stopped being Ready"));
}

#[test]
fn a_pod_that_was_unhealthy_before_neither_fails_a_revision_nor_holds_it_up() {
    let mut world = World::running(8, json!({}));
    world.pods[0].sick = true;
    world.push(2);
    world.until(|world| world.status().stable_revision == Some(revision(2)));
    assert_eq!(world.spread(), [(2, 8)]);
}

#[test]
fn a_crash_loop_from_before_is_not_blamed_though_the_pod_was_ready() {
    let mut world = World::running(2, json!({"rollout": {"maxUnavailable": 2}}));
    let crash_now = |world: &mut World| {
        let now = whole_seconds(world.now);
        world.pods[0].seen.crash = Some(Crash { started: later(now, -3), at: now, detail: "out of memory".into() });
        world.pods[0].seen.ready_since = Some(now);
    };
    crash_now(&mut world);
    world.run(2);
    world.push(2);
    world.run(2);
    crash_now(&mut world);
    world.until_stable(2);
}

#[test]
fn a_silent_pod_spends_budget_and_is_not_blamed() {
    let mut world = World::running(4, json!({"rollout": {"progressDeadline": "20s"}}));
    world.push(2);
    world.tick();
    world.pods[0].cut_off = true;
    world.run(30);
    assert_eq!((world.spread(), world.reason()), (vec![(1, 4)], "ProgressDeadlineExceeded"));
    assert!(
        world.message().ends_with("waiting for the reloader of 1 pod (web-0002) to connect"),
        "{}",
        world.message()
    );
    world.pods[0].cut_off = false;
    world.until_stable(2);
}

#[test]
fn a_lost_node_and_an_unscheduled_pod_do_not_keep_a_rollout_from_finishing() {
    let mut world = World::running(8, json!({}));
    world.pods[0].seen.node_lost = true;
    world.push(2);
    world.until(|world| world.status().stable_revision == Some(revision(2)));
    assert_eq!(world.spread(), [(1, 1), (2, 7)]);

    world.pods.remove(0);
    world.add_pod().seen.scheduled = false;
    world.push(3);
    world.until(|world| world.status().stable_revision == Some(revision(3)));
}

#[test]
fn pods_that_are_marked_unready_by_mistake_are_not_all_restarted_at_once() {
    let mut world = World::running(4, json!({"load": {"strategy": "RestartAppContainers"}}));
    world.pods.iter_mut().for_each(|pod| pod.seen.marked_unready = true);
    world.run(1);
    world.push(2);
    world.run(10);
    assert_eq!(world.spread(), [(1, 4)]);

    world.pods.iter_mut().for_each(|pod| pod.seen.marked_unready = false);
    world.until_stable(2);
}

#[test]
fn a_pod_that_never_comes_back_misses_the_deadline() {
    let mut world = with_canary("RestartAppContainers");
    world.push(2);
    world.run(2);
    world.pods[0].sick = true;
    world.pass(598_000);
    world.reconcile();
    assert!(!world.is("Stalled"));
    world.tick();
    assert!(world.message().contains("it was not Ready on the revision within 10m"), "{}", world.message());
}

#[test]
fn new_pods_cannot_get_the_only_revision_rejected() {
    let mut world = World::new(json!({}));
    world.push(CRASHES);
    world.scale(3);
    world.run(60);
    assert_eq!((world.status().rejected.len(), &world.status().stable_revision), (0, &None));
    world.push(2);
    world.until_stable(2);
}

#[test]
fn with_no_stable_revision_failed_pods_halt_and_new_ones_get_the_newest_other() {
    let mut world = World::new(json!({"rollout": {"trialPeriod": "1h", "steps": [{"pods": 1, "pause": "1m"}]}}));
    world.push(1);
    world.scale(4);
    world.run(5);
    world.push(CRASHES);
    world.run(10);
    world.scale(5);
    world.run(5);
    assert_eq!((world.spread(), world.reason()), (vec![(1, 4), (CRASHES, 1)], "RolledBack"));
}

#[test]
fn a_canary_that_is_unready_while_it_loads_has_ten_seconds() {
    let mut world = with_canary("HTTP");
    world.push(BUSY);
    world.until(|world| world.pods[0].seen.ready_since.is_none());
    assert_eq!(world.until(|world| world.is("Stalled")), 10);
    assert!(world.message().contains("it stopped being Ready while it was loading"), "{}", world.message());
}

#[test]
fn a_pod_that_completes_or_lacks_its_image_neither_fails_a_revision_nor_holds_it_up() {
    let mut world = World::running(8, json!({"rollout": {"maxUnavailable": 4}}));
    world.push(2);
    world.run(2);
    world.pods[0].completed = true;
    world.add_pod().image_is_missing = true;
    world.until(|world| world.status().stable_revision == Some(revision(2)));
}

#[test]
fn an_overtaken_revision_is_stable_when_its_trial_would_have_ended_unless_a_pod_has_failed() {
    for (next, stable) in [(3, 2), (CRASHES, 1)] {
        let mut world = World::running(2, json!({"rollout": {"maxUnavailable": 2}}));
        world.push(2);
        world.until(|world| world.reason() == "OnTrial");
        world.run(3);
        world.push(next);
        world.run(6);
        assert_eq!(world.status().stable_revision, Some(revision(1)));
        world.change_owner();
        world.tick();
        assert_eq!(world.status().stable_revision, Some(revision(stable)));
    }
}

#[test]
fn a_branch_far_busier_than_the_trial_keeps_its_stable_revision_near_and_named() {
    let mut world = World::running(1, json!({"rollout": {"trialPeriod": "100s"}}));
    for content in 2..=150 {
        world.push(content);
        world.run(2);
    }
    let stable = world.status().stable_revision.clone().unwrap();
    assert!((revision(70)..=revision(101)).contains(&stable), "{stable}");
    assert_eq!((world.status().history.len(), world.status().change_to(&stable).is_some()), (10, true));
}

#[test]
fn crashes_after_a_trial_are_tied_to_the_change_only_if_they_begin_within_an_hour() {
    for (minutes, reason) in [(59, "FailingAfterChange"), (61, "PodsNotReady")] {
        let mut world = World::on_second_stable(2, json!({}));
        world.pass(minutes * 60_000);
        let now = world.now;
        world.pods[0].crash(now);
        world.pods[0].sick = true;
        world.tick();
        world.pass(3_600_000);
        world.tick();
        assert_eq!(world.reason(), reason);
        world.pods[0].sick = false;
        world.tick();
        world.pass(610_000);
        world.until_stable(2);
    }
}

#[test]
fn a_second_try_that_fails_does_not_keep_the_other_sets_fix_out() {
    let mut world = World::running(1, json!({}));
    world.add_twin();
    world.run(10);
    world.push(2);
    world.twin.as_mut().unwrap().push(CRASHES);
    world.run(10);
    assert!(world.message().contains("tried once more when flags changes"), "{}", world.message());

    world.push(3);
    world.until_stable(3);
    world.run(60);
    let flags = world.twin.as_ref().unwrap();
    assert_eq!((flags.noticed("RolledBack"), flags.spread(), world.spread()), (2, vec![(1, 1)], vec![(3, 1)]));
}

#[test]
fn late_crashes_are_tied_to_their_change_after_the_next_commit_took_the_blame() {
    let mut world = World::running(1, json!({}));
    world.push(CRASHES_LATE);
    world.until_stable(CRASHES_LATE);
    world.push(2);
    world.run(2);
    let now = world.now;
    world.pods[0].crash(now);
    world.until(|world| world.reason() == "FailingAfterChange");
    assert!(world.message().contains("after commit c000980"), "{}", world.message());
}

#[test]
fn a_pod_that_refuses_every_load_gets_no_later_commit_rejected() {
    let rollout = json!({"steps": [{"pods": 1}], "failureThreshold": "50%", "maxUnavailable": 1});
    let mut world = World::running(5, json!({"load": {"strategy": "HTTP"}, "rollout": rollout}));
    world.pods[4].refusals = u8::MAX;
    for content in [2, 3] {
        world.push(content);
        world.until(|world| world.status().stable_revision == Some(revision(content)));
        world.run(10);
    }
    assert_eq!(world.status().rejected, []);
}

#[test]
fn a_crash_before_the_pod_heard_of_a_revision_is_never_put_down_to_it() {
    for strategy in ["None", "HTTP"] {
        let mut world = World::running(1, json!({"load": {"strategy": strategy}}));
        world.push(2);
        world.reconcile();
        world.pods[0].cut_off = true;
        world.run(2);
        let now = world.now;
        world.pods[0].crash(now);
        // Its stream comes back twice during the trial.
        for is_cut_off in [true, false, true, false] {
            world.pods[0].cut_off = is_cut_off;
            world.run(3);
        }
        world.until_stable(2);
    }
}
