//! The checks can fail: each catches a planner that is made to break its rule.

use std::ops::Range;

use serde_json::json;

use super::histories::{GATED, HISTORIES, failure};
use crate::api::{Amount, ConfigMapSet, NewCommits, Strategy};
use crate::rollout::clock::whole_seconds;
use crate::rollout::{Input, Plan, PodState, plan};

/// The real planner, misled about the set or its pods.
fn misled(input: &Input, mislead: fn(&mut ConfigMapSet, &mut [PodState])) -> Plan {
    let (mut set, mut pods) = (input.set.clone(), input.pods.to_vec());
    mislead(&mut set, &mut pods);
    plan(&Input { set: &set, pods: &pods, ..*input })
}

#[track_caller]
fn assert_caught(rule: &str, planner: fn(&Input) -> Plan) {
    assert_caught_among(0..HISTORIES, rule, planner);
}

#[track_caller]
fn assert_caught_among(seeds: Range<u64>, rule: &str, planner: fn(&Input) -> Plan) {
    let caught = seeds.filter_map(|seed| failure(seed, planner)).any(|text| text.contains(rule));
    assert!(caught, "no history breaks {rule:?}");
}

#[test]
fn the_checker_catches_an_overspent_budget() {
    assert_caught("budget:", |input| misled(input, |set, _| set.spec.rollout.max_unavailable = Amount::Count(3)));
}

#[test]
fn the_checker_catches_a_pod_that_passes_its_step() {
    assert_caught("step:", |input| {
        misled(input, |set, _| set.spec.rollout.steps.iter_mut().for_each(|step| step.pods = Some(Amount::Count(2))))
    });
}

#[test]
fn the_checker_catches_a_forgotten_rejection() {
    assert_caught("rejected:", |input| {
        let mut plan = plan(input);
        if let Some(rejection) = plan.status.rejected.first() {
            let starting = plan.assignments.values_mut().filter(|assignment| assignment.first);
            starting.for_each(|assignment| assignment.revision = rejection.revision.clone());
        }
        plan
    });
}

#[test]
fn the_checker_catches_inexact_shares() {
    assert_caught("shares:", |input| {
        misled(input, |set, _| {
            set.spec.versions.iter_mut().for_each(|it| it.weight = it.weight.map(|weight| weight / 2))
        })
    });
}

#[test]
fn the_checker_catches_a_status_that_never_rests() {
    assert_caught("rest:", |input| {
        let mut plan = plan(input);
        plan.status.conditions[0].last_transition_time.0 = whole_seconds(input.now);
        plan
    });
}

#[test]
fn the_checker_catches_a_swap_under_recreate_pod() {
    assert_caught("kept:", |input| misled(input, |set, _| set.spec.load.strategy = Strategy::None));
}

#[test]
fn the_checker_catches_a_pod_that_is_not_asked_again() {
    assert_caught("back:", |input| {
        let mut plan = plan(input);
        plan.assignments.retain(|_, assignment| assignment.refusals == 0);
        plan
    });
}

#[test]
fn the_checker_catches_blame_for_a_pod_that_completes() {
    assert_caught("blame:", |input| misled(input, |_, pods| pods.iter_mut().for_each(|pod| pod.excused = false)));
}

#[test]
fn the_checker_catches_an_unready_canary_that_is_kept() {
    assert_caught("kept:", |input| {
        let load = serde_json::from_value(json!({"port": 80, "path": "/", "timeout": "1h"})).unwrap();
        let mut set = input.set.clone();
        set.spec.load.http = Some(load);
        plan(&Input { set: &set, ..*input })
    });
}

#[test]
fn the_checker_catches_each_gate_that_is_left_open() {
    let caught = |rule: &str, planner: fn(&Input) -> Plan| assert_caught_among(GATED..GATED + HISTORIES, rule, planner);
    caught("freeze:", |input| plan(&Input { namespace_freeze: None, ..*input }));
    caught("window:", |input| misled(input, |set, _| set.spec.rollout.windows.clear()));
    caught("chosen:", |input| {
        misled(input, |set, _| set.spec.rollout.steps.iter_mut().for_each(|it| it.selector = None))
    });
    caught("zone:", |input| {
        misled(input, |_, pods| pods.iter_mut().for_each(|pod| pod.node_labels = Some(Default::default())))
    });
    caught("analysis:", |input| misled(input, |set, _| set.spec.rollout.analysis.clear()));
    caught("wait:", |input| misled(input, |set, _| set.spec.rollout.new_commits = NewCommits::Overtake));
}
