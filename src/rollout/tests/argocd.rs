//! The Argo CD health check, run by a real Lua on the statuses that the planner writes.

use std::process::Command;

use serde_json::{Value, json};

use super::world::World;
use crate::api::{FreezeScope, SourceReason};

fn to_lua(value: &Value) -> String {
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => format!("\"{}\"", text.bytes().map(|byte| format!("\\{byte:03}")).collect::<String>()),
        Value::Array(items) => format!("{{{}}}", items.iter().map(to_lua).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            let field = |(name, value): (&String, _)| format!("[{}]={},", to_lua(&name.as_str().into()), to_lua(value));
            format!("{{{}}}", fields.iter().map(field).collect::<String>())
        }
        plain => plain.to_string(),
    }
}

/// The health and its message. The script sees less of Lua's library than Argo CD would let it.
fn assess(object: &Value) -> (String, String) {
    let patch: Value = serde_yaml::from_str(include_str!("../../../deploy/argocd/health.yaml")).unwrap();
    let script =
        &patch["data"][format!("resource.customizations.health.cmset.dev_{}", object["kind"].as_str().unwrap())];
    let program = format!(
        "local health = setfenv(assert(loadstring({})), {{obj = {}, ipairs = ipairs}})() io.write(health.status, ' ', health.message)",
        to_lua(script),
        to_lua(object)
    );
    let output = Command::new("lua5.1").args(["-e", &program]).output().expect("install lua5.1");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    str::from_utf8(&output.stdout).unwrap().split_once(' ').map(|(health, why)| (health.into(), why.into())).unwrap()
}

fn health(world: &World) -> String {
    assess(&serde_json::to_value(&world.set).unwrap()).0
}

#[test]
#[ignore = "needs Lua: install lua5.1"]
fn a_set_is_progressing_until_its_present_spec_is_on_its_pods() {
    let mut world = World::new(json!({}));
    assert_eq!(health(&world), "Progressing");
    world.tick();
    assert_eq!(health(&world), "Progressing");

    let mut world = World::running(4, json!({}));
    assert_eq!(health(&world), "Healthy");
    world.edit(json!({"rollout": {"steps": [{"pods": 1, "pause": "1m"}]}}));
    assert_eq!(health(&world), "Progressing");
    world.push(2);
    world.until(|world| world.reason() == "StepPause");
    assert_eq!(health(&world), "Progressing");
    world.until_stable(2);
    assert_eq!(health(&world), "Healthy");
}

#[test]
#[ignore = "needs Lua: install lua5.1"]
fn a_set_that_waits_for_a_person_is_suspended() {
    for rollout in [
        json!({"steps": [{"pods": 1, "manual": true}]}),
        json!({"paused": true}),
        json!({"windows": [{"from": "12:00", "to": "13:00"}]}),
    ] {
        let mut world = World::running(4, json!({}));
        world.edit(json!({"rollout": rollout}));
        world.push(2);
        world.run(10);
        assert_eq!(assess(&serde_json::to_value(&world.set).unwrap()), ("Suspended".into(), world.message().into()));
    }
}

#[test]
#[ignore = "needs Lua: install lua5.1"]
fn a_freeze_suspends_a_set_and_a_check_without_a_verdict_degrades_it_in_the_end() {
    let mut world =
        World::running(4, json!({"rollout": {"progressDeadline": "1m", "analysis": [super::analysis::errors("max")]}}));
    world.pods.iter_mut().for_each(|pod| pod.requests = 0);
    world.freeze(FreezeScope::Set, Some(10));
    world.push(2);
    for (reason, expected) in
        [("Frozen", "Suspended"), ("AwaitingAnalysis", "Progressing"), ("AnalysisInconclusive", "Degraded")]
    {
        world.until(|world| world.reason() == reason);
        assert_eq!(health(&world), expected);
    }
}

#[test]
#[ignore = "needs Lua: install lua5.1"]
fn a_bad_commit_degrades_a_set_and_an_outage_of_git_does_not() {
    let mut world = World::running(4, json!({}));
    for (reason, expected) in [(SourceReason::FetchFailed, "Healthy"), (SourceReason::ValidationFailed, "Degraded")] {
        world.sources.main = Some(Err(reason.because("the cause")));
        world.tick();
        assert_eq!(health(&world), expected);
    }
    world.push(2);
    world.tick();
    world.request(json!({"action": "rollback"}));
    world.until(|world| world.reason() == "RolledBack");
    assert_eq!(health(&world), "Degraded");
}

#[test]
#[ignore = "needs Lua: install lua5.1"]
fn a_repository_is_as_healthy_as_its_last_fetch_and_a_notifier_as_its_last_delivery() {
    let ready = |generation, status| json!({"observedGeneration": generation, "conditions": [{"type": "Ready", "status": status, "message": ""}]});
    for (suspend, status, expected) in [
        (false, json!({"observedGeneration": -1}), "Progressing"),
        (false, ready(1, "True"), "Progressing"),
        (false, ready(2, "True"), "Healthy"),
        (false, ready(2, "False"), "Degraded"),
        (true, ready(2, "True"), "Suspended"),
    ] {
        let object = json!({"kind": "ConfigRepository", "metadata": {"generation": 2}, "spec": {"suspend": suspend}, "status": status});
        assert_eq!(assess(&object).0, expected);
        let notifier = json!({"kind": "ConfigNotifier", "metadata": {"generation": 2}, "status": status});
        assert!(suspend || assess(&notifier).0 == expected);
    }
}
