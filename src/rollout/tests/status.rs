//! Conditions, counts and history.

use serde_json::json;

use super::pod::CRASHES;
use super::world::World;
use crate::api::SourceReason;
use crate::rollout::{Sources, advise, shows_injection};

fn conditions(world: &World) -> [bool; 4] {
    ["Ready", "SourceReady", "Reconciling", "Stalled"].map(|kind| world.is(kind))
}

#[test]
fn a_new_set_is_not_ready_until_its_source_and_its_injection_are() {
    let mut world = World::new(json!({}));
    world.injection_pending = Some("the webhook does not cover this set yet");
    world.tick();
    assert_eq!((world.reason(), conditions(&world)), ("Resolving", [false, false, true, false]));
    world.push(1);
    world.tick();
    assert_eq!((world.reason(), conditions(&world)), ("InjectionPending", [false, true, true, false]));
    world.injection_pending = None;
    world.tick();
    assert_eq!((world.reason(), conditions(&world)), ("NoPodsSelected", [true, true, false, false]));
}

#[test]
fn absent_sources_change_nothing_unless_the_spec_is_new() {
    let mut world = World::running(2, json!({}));
    let before = world.status().clone();
    world.sources = Sources::default();
    world.run(3);
    assert_eq!(*world.status(), before);
    world.edit(json!({"source": {"git": {"path": "other"}}}));
    world.tick();
    assert_eq!((world.is("Ready"), world.reason(), world.status().observed_generation), (false, "Resolving", 2));
}

#[test]
fn a_failed_fetch_leaves_ready_true_only_on_an_unchanged_spec() {
    let mut world = World::running(2, json!({}));
    world.sources.main = Some(Err(SourceReason::FetchFailed.because("git is down")));
    world.scale(3);
    world.run(5);
    assert_eq!((world.spread(), conditions(&world)), (vec![(1, 3)], [true, false, false, false]));
    world.edit(json!({"source": {"git": {"path": "other"}}}));
    world.run(2);
    assert_eq!((world.reason(), conditions(&world)), ("FetchFailed", [false, false, true, false]));
    world.push(1);
    world.tick();
    assert_eq!((world.is("Ready"), world.noticed("FetchFailed"), world.noticed("Resolved")), (true, 1, 1));
}

#[test]
fn a_bad_commit_stalls_the_set_with_a_bounded_message() {
    let mut world = World::running(2, json!({}));
    world.sources.main = Some(Err(SourceReason::ValidationFailed.because("é\x1b".repeat(100_000))));
    world.tick();
    assert_eq!((world.reason(), conditions(&world)), ("ValidationFailed", [false, false, false, true]));
    assert!(world.status().conditions.iter().all(|it| it.message.len() <= 2048 && !it.message.contains('\x1b')));
}

#[test]
fn pods_that_are_not_injected_or_outdated_are_counted_and_get_a_hint() {
    let mut world = World::running(2, json!({}));
    world.not_injected = vec!["old-b".into(), "old-a".into()];
    world.pods[0].seen.outdated = Some("its mounts differ".into());
    world.push(2);
    world.until_stable(2);
    let status = world.status();
    assert_eq!((status.updated_replicas, status.not_injected_replicas, status.outdated_replicas), (2, 2, 1));
    for hint in ["Not injected, and so without files: 2 pods (old-a, old-b)", "(web-0002): its mounts differ"] {
        assert!(world.message().contains(hint), "{}", world.message());
    }
}

#[test]
fn history_grows_only_when_content_changes_and_is_bounded() {
    let mut world = World::running(1, json!({}));
    let first = world.status().commit.clone();
    world.push(1);
    world.tick();
    assert_ne!(world.status().commit, first);
    assert_eq!((world.status().history.len(), world.moves), (1, 0));
    for content in 2..30 {
        world.push(content);
        world.tick();
    }
    assert_eq!((world.status().history.len(), world.status().history[0].change.subject.as_str()), (10, "Content 29"));
}

#[test]
fn counts_of_zero_are_written() {
    let mut world = World::new(json!({}));
    world.tick();
    let written = serde_json::to_value(world.status()).unwrap();
    for count in ["replicas", "updatedReplicas", "readyReplicas", "notInjectedReplicas", "outdatedReplicas"] {
        assert_eq!(written[count], 0, "{count}");
    }
}

#[test]
fn the_advice_fits_the_state() {
    let next = |world: &World| advise(&world.set, None, false).command;
    let rollout = json!({"steps": [{"pods": 1, "manual": true}]});
    let mut world =
        World::running(4, json!({"rollout": rollout, "versions": [{"name": "next", "ref": {}, "weight": 50}]}));
    assert_eq!(advise(&world.set, Some("eu west"), false).command, "cmset history web -n shop --context 'eu west'");
    world.push_to("next", 2);
    world.run(3);
    assert_eq!(next(&world), "cmset promote web -n shop --version next");
    world.push(CRASHES);
    world.run(9);
    assert_eq!(next(&world), "cmset revert web -n shop --commit c000900 --push");
    world.edit(json!({"rollout": {"autoRollback": false}}));
    assert!(next(&world).starts_with("kubectl get pods -A"));
    world.tick();
    assert_eq!(next(&world), "cmset rollback web -n shop");
}

#[test]
fn a_rejection_names_the_commit_that_brought_the_revision() {
    let mut world = World::running(2, json!({}));
    let culprit = world.commit(CRASHES);
    world.sources.main = Some(Ok(culprit.clone()));
    world.tick();
    let elsewhere = Some("a".repeat(40).parse().unwrap());
    world.sources.main = Some(Ok(crate::rollout::Candidate { commit: elsewhere, ..culprit.clone() }));
    world.run(10);
    assert_eq!(world.status().rejected[0].commit, culprit.commit);
    assert!(world.message().starts_with("commit c000900"), "{}", world.message());
}

#[test]
fn a_status_shows_injection_only_when_nothing_could_hide_its_lack() {
    let mut world = World::new(json!({}));
    world.injection_pending = Some("no webhook");
    world.tick();
    assert_eq!((world.reason(), shows_injection(world.status())), ("Resolving", false));
    world.push(1);
    world.tick();
    assert_eq!((world.reason(), shows_injection(world.status())), ("InjectionPending", false));
    world.injection_pending = None;
    world.tick();
    assert!(shows_injection(world.status()));
}
