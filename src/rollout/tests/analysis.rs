//! Checks in a rollout: what they hold, what they reject, and whom they ask.

use serde_json::{Value, json};

use super::pod::{ERRORS, revision};
use super::world::World;
use crate::analysis::Answer;
use crate::api::{CheckStatus, FreezeScope, Verdict};
use crate::rollout::QueryBaseline;

pub fn errors(limit: &str) -> Value {
    json!({"name": "errors", "scrape": {"port": 80, "count": "errors", "outOf": "requests"}, limit: "5%"})
}

fn judged(pods: usize, steps: Value) -> World {
    World::running(pods, json!({"rollout": {"steps": steps, "progressDeadline": "1m", "analysis": [errors("max")]}}))
}

fn check(world: &World) -> &CheckStatus {
    &world.status().analysis[0]
}

fn measuring(world: &World) -> usize {
    world.plan_at(world.now).probes.len()
}

#[test]
fn a_check_that_fails_at_a_manual_step_takes_the_canary_back_and_nothing_is_measured_outside_a_trial() {
    let mut world = judged(4, json!([{"pods": 1, "manual": true}]));
    assert_eq!(measuring(&world), 0);
    world.pods.iter_mut().for_each(|pod| pod.requests = 0);
    world.push(ERRORS);
    world.run(20);
    assert_eq!((world.reason(), measuring(&world)), ("AwaitingPromotion", 4));

    world.pods.iter_mut().for_each(|pod| pod.requests = 50);
    world.until(|world| world.reason() == "RolledBack");
    assert!(
        world
            .message()
            .contains("check errors failed: it is 30% over 50 events, above the limit of 5%; the baseline is 2%")
    );
    world.run(2);
    assert_eq!((world.spread(), world.moves, measuring(&world)), (vec![(1, 4)], 2, 0));
    world.push(2);
    world.until(|world| check(world).verdict == Verdict::Passed);
    assert_eq!(world.reason(), "AwaitingPromotion");
}

#[test]
fn no_traffic_holds_each_step_and_the_trial_until_someone_promotes() {
    let mut world = judged(4, json!([{"pods": 1}]));
    world.pods.iter_mut().for_each(|pod| pod.requests = 0);
    world.push(2);
    for spread in [vec![(1, 3), (2, 1)], vec![(2, 4)]] {
        world.run(30);
        assert_eq!((world.reason(), world.spread()), ("AwaitingAnalysis", spread));
        assert!(world.message().contains("check errors is pending: fewer than 20 events"), "{}", world.message());
        world.until(|world| world.reason() == "AnalysisInconclusive" && world.is("Stalled"));
        assert_eq!((world.status().stable_revision.clone(), world.status().rejected.len()), (Some(revision(1)), 0));
        world.request(json!({"action": "promote"}));
    }
    world.until_stable(2);
}

#[test]
fn a_full_promotion_overrules_only_checks_without_a_verdict() {
    let mut world = judged(4, json!([{"pods": 1}]));
    world.pods.iter_mut().for_each(|pod| pod.requests = 0);
    world.push(ERRORS);
    world.run(3);
    world.request(json!({"action": "promote", "full": true}));
    world.until(|world| world.reason() == "OnTrial");
    world.pods[3].requests = 50;
    world.until(|world| world.reason() == "RolledBack");
}

#[test]
fn a_reloader_that_cannot_probe_is_the_last_choice_for_a_canary_and_gives_no_data() {
    let mut world = judged(4, json!([{"pods": 1, "manual": true}]));
    world.pods.iter_mut().for_each(|pod| pod.can_probe = false);
    world.pods[2].can_probe = true;
    world.push(2);
    world.run(5);
    assert_eq!((world.pods[2].active(), check(&world).verdict), (Some(2), Verdict::Passed));
    world.request(json!({"action": "promote"}));
    world.until_stable(2);
    assert!(check(&world).message.starts_with("no data comes from 3 pods"));

    world.pods[2].can_probe = false;
    world.push(ERRORS);
    world.until(|world| world.reason() == "AnalysisInconclusive");
    assert!(world.message().contains("reloader is too old for checks"), "{}", world.message());
}

#[test]
fn a_new_owner_neither_passes_nor_rejects_on_the_readings_of_some_pods() {
    // One pod alone is beyond the limit, and all together are not.
    let mut world = judged(12, json!([]));
    world.pods[0].extra_errors = 20;
    world.push(2);
    world.until(|world| world.reason() == "OnTrial" && check(world).verdict == Verdict::Passed);
    world.run(5);
    world.change_owner();
    world.pods[1..].iter_mut().for_each(|pod| pod.cut_off = true);
    world.run(20);
    assert_eq!((world.status().stable_revision.clone(), world.status().rejected.len()), (Some(revision(1)), 0));
    world.pods.iter_mut().for_each(|pod| pod.cut_off = false);
    world.until_stable(2);
}

#[test]
fn a_rollout_that_takes_every_pod_measures_the_stable_revision_first() {
    for strategy in ["None", "RecreatePod"] {
        let mut world = World::running(
            1,
            json!({"load": {"strategy": strategy}, "rollout": {"analysis": [errors("maxIncrease")]}}),
        );
        world.push(ERRORS);
        world.run(10);
        assert_eq!((world.spread(), world.reason()), (vec![(1, 1)], "AwaitingAnalysis"));
        world.until(|world| world.reason() == "RolledBack");
        assert_eq!((check(&world).baseline, &check(&world).baseline_revision), (Some(0.02), &revision(1)));
    }
    // The stable revision passed at 2%, and something else has taken it to 30%. A commit that gets it to 10% is no rise.
    let mut world = World::running(1, json!({"rollout": {"trialPeriod": "1m", "analysis": [errors("maxIncrease")]}}));
    world.push(2);
    world.until_stable(2);
    world.pods[0].extra_errors = 28;
    world.push(3);
    world.until(|world| world.spread() == [(3, 1)]);
    world.pods[0].extra_errors = 8;
    world.until_stable(3);
}

#[test]
fn an_overtaken_revision_becomes_stable_only_if_checks_have_passed_it() {
    let mut world = judged(2, json!([]));
    for (requests, stable) in [(0, 1), (50, 4)] {
        world.pods.iter_mut().for_each(|pod| pod.requests = requests);
        world.push(stable + if requests == 0 { 1 } else { 0 });
        world.until(|world| world.reason() == "OnTrial");
        world.run(5);
        world.push(stable + 2);
        world.run(8);
        assert_eq!(world.status().stable_revision, Some(revision(stable)));
    }
}

#[test]
fn a_large_set_is_sampled_and_a_long_trial_writes_its_status_rarely() {
    let mut world = judged(150, json!([{"pods": "50%", "manual": true}]));
    world.push(2);
    world.run(5);
    assert_eq!(measuring(&world), 50 + 20);

    let mut world = judged(2, json!([{"pods": 1, "manual": true}]));
    world.push(2);
    let mut writes = 0;
    for _ in 0..3600 {
        let before = world.status().clone();
        world.tick();
        writes += usize::from(before != *world.status());
    }
    assert!((20..100).contains(&writes), "{writes}");
    assert_eq!(check(&world).points.len(), 20);
}

#[test]
fn a_flawed_check_stalls_the_set_at_once_and_holds_every_pod() {
    let mut world = judged(2, json!([{"pods": 1}]));
    let mut flawed = errors("max");
    flawed["scrape"]["count"] = "errors{code=500}".into();
    world.edit(json!({"rollout": {"analysis": [flawed]}}));
    world.tick();
    assert!(
        world.reason() == "InvalidRollout" && world.message().contains("check errors: count is no series selector")
    );
    world.push(2);
    world.run(60);
    assert_eq!(world.spread(), [(1, 2)]);
}

#[test]
fn prometheus_is_asked_about_the_pods_of_each_revision() {
    let latency =
        json!({"name": "latency", "prometheus": {"url": "http://prometheus", "query": "$pods"}, "max": "0.3"});
    let mut world = World::running(3, json!({"rollout": {"steps": [{"pods": 1}], "analysis": [latency]}}));
    world.push(2);
    world.run(30);
    let plan = world.plan_at(world.now);
    let (id, query) = plan.queries.first_key_value().unwrap();
    let name = |at: usize| world.pods[at].seen.name.clone();
    assert_eq!((query.pods.len(), &query.pods[0].0, query.since), (1, &name(0), world.pods[0].own.swapped_at.unwrap()));
    assert_eq!((&query.baseline, plan.probes.len()), (&QueryBaseline::Pods(vec![name(2), name(1)]), 0));

    world.answers.insert(id.clone(), vec![Answer { value: Ok(Some(0.1)), baseline: None }; 3]);
    world.tick();
    assert_eq!(world.plan_at(world.now).queries.len(), 0, "the next pods do not serve it yet");
    world.run(30);
    // Those answers say nothing of the pods that followed.
    assert_eq!((world.spread(), world.reason()), (vec![(2, 3)], "AwaitingAnalysis"));
}

#[test]
fn an_outage_that_all_pods_share_early_in_a_stage_is_no_increase() {
    let steps = json!([{"pods": 1, "pause": "5m"}, {"pods": 3, "pause": "2m"}]);
    let mut world = World::running(6, json!({"rollout": {"steps": steps, "analysis": [errors("maxIncrease")]}}));
    world.push(2);
    world.until(|world| world.spread() == [(1, 3), (2, 3)]);
    world.run(20);
    world.pods.iter_mut().for_each(|pod| pod.extra_errors = 40);
    world.run(10);
    world.pods.iter_mut().for_each(|pod| pod.extra_errors = 0);
    world.until_stable(2);
}

#[test]
fn a_commit_that_comes_during_a_freeze_does_not_leave_the_canary_unmeasured() {
    let mut world = judged(3, json!([{"pods": 1, "manual": true}]));
    world.push(2);
    world.run(3);
    world.freeze(FreezeScope::Namespace, None);
    world.push(3);
    world.run(3);
    (world.pods[0].extra_errors, world.pods[0].failed_at) = (50, Some(world.now));
    world.until(|world| world.spread() == [(1, 3)]);
    world.pods[0].extra_errors = 0;
    world.thaw();
    world.until(|world| world.spread() == [(1, 2), (3, 1)]);
}
