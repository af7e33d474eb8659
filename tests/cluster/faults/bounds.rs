//! What tenants and strangers do stays within a replica's memory and connections, and a broken watch costs no list.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use super::causes::Partition;
use super::replicas::streams;
use crate::support::installation::Installation;
use crate::support::objects::{LIVE, deployment, set};
use crate::support::*;

fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::fill(&mut noise);
    noise
}

#[test]
#[ignore = "needs a cluster"]
fn large_revisions_wait_their_turn_for_validators_and_a_revert_does_not() {
    let tenant = Tenant::new();
    let (names, before) = (["a", "b", "c"], controller::restarts());
    let first = tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    for name in names {
        let script = format!("if [ -e /etc/{name}/large ]; then sleep 110; fi");
        let spec = json!({
            "source": {"git": {"path": "web"}},
            "selector": {"matchLabels": {"app": "web"}},
            "containers": [{"name": "app", "mountPath": format!("/etc/{name}")}],
            "validate": [{"container": "app", "command": ["sh", "-c", script]}],
        });
        tenant.apply_set(set(name, spec));
    }
    tenant.apply_set(set("web", json!({})));
    tenant.apply(deployment("web", 1, json!({})));
    tenant.ready_pods("web", 1);
    let stable = names.map(|name| tenant.stable(name, &first));

    // With its archive, each takes more than half of the namespace's share.
    tenant.repo.push("web/large", noise(17 << 20));
    let queued = eventually("two sets to be queued", || {
        let events = tenant.objects("Event").list("").into_iter().filter(|event| event["reason"] == "ValidatorQueued");
        let sets: Vec<String> = events.map(|event| text(&event["involvedObject"]["name"])).collect();
        if sets.len() >= 2 { Ok(sets) } else { Err(sets) }
    });
    let validators = || tenant.objects("Pod").list("cmset.dev/validates").len();
    eventually_eq("the number of validators", 1, validators);
    throughout(2, || assert!(validators() <= 1));

    let (reverted, began) = (tenant.repo.push_revert(), Instant::now());
    queued.iter().for_each(|name| assert!(stable.contains(&tenant.target(name, &reverted))));
    assert!(began.elapsed() < Duration::from_secs(60), "the revert waited for the queue");
    assert_eq!(controller::restarts(), before);
}

#[test]
#[ignore = "needs a cluster"]
fn a_namespace_that_fills_the_git_container_loses_its_own_fetch_and_no_container_dies() {
    let tenant = Tenant::alone();
    let installation = Installation::restore_on_drop();
    installation.upgrade(&["--set", "git.resources.limits.memory=256Mi"]).unwrap();
    controller::scale(1);
    tenant.start_web(1, json!({}));
    let greedy = tenant.neighbour();
    // Each level doubles the errors that are collected.
    let level = |depth: usize| {
        (depth.to_string(), json!({"anyOf": vec![json!({"$ref": format!("#/$defs/{}", depth + 1)}); 2]}))
    };
    let levels: serde_json::Map<_, _> = (0..21).map(level).chain([("21".into(), json!(false))]).collect();
    greedy.repo.write("schema.json", json!({"$ref": "#/$defs/0", "$defs": levels}).to_string());
    greedy.repo.push("web/app.json", "{}");
    greedy.apply_repository(json!({}));
    greedy.apply(set("web", json!({"validate": [{"files": "*.json", "format": "json", "schema": "schema.json"}]})));

    assert_mentions(&greedy.source_fails("web", "FetchFailed"), &["short of memory", "git.resources.limits.memory"]);

    tenant.stable("web", &tenant.repo.greet("two"));
    assert_eq!(controller::restarts(), 0);
}

#[test]
#[ignore = "needs a cluster"]
fn idle_connections_from_one_address_crowd_out_no_pod() {
    let tenant = Tenant::alone();
    tenant.start_web(1, json!({}));
    let owner = controller::owner(&tenant.namespace).ip();
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: files.maximum, ..files },
    )
    .unwrap();
    // More than the port has slots.
    let idle: Vec<_> = (0..1500).map(|_| TcpStream::connect((owner.as_str(), 9444)).unwrap()).collect();

    tenant.scale("web", 2);

    for pod in tenant.ready_pods("web", 2) {
        let log = tenant.kubectl(&["logs", &pod.name(), "--container=cmset-reloader"]).succeed();
        assert!(!log.contains("cannot reach"), "{log}");
    }
    for socket in idle {
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        assert!(matches!(socket.peek(&mut [0]), Ok(0)), "an idle connection is still open");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn watches_that_are_reset_resume_with_no_list_and_miss_nothing() {
    let tenant = Tenant::alone();
    tenant.start_web(1, json!({}));
    let (owner, connected, began) = (controller::owner(&tenant.namespace), streams(&tenant), jiff::Timestamp::now());
    let failures = || controller::kubectl(&["logs", &owner.name(), &format!("--since-time={began}")]).succeed();

    let partition = Partition::resetting(&owner);
    tenant.change_set("web", json!({"rollout": {"trialPeriod": "1s"}}));
    tenant.scale("web", 2);
    eventually("the watches to fail", || {
        let log = failures();
        if ["kind=Pod", "kind=ConfigMapSet"].iter().all(|kind| log.contains(kind)) { Ok(()) } else { Err(log) }
    });
    drop(partition);

    tenant.ready_pods("web", 2);
    tenant.stable("web", &tenant.repo.greet("two"));
    tenant.assert_serves("web", LIVE, &[("two", 2)]);
    // Before it resumes, a watch asks for the newest version with a list of at most one object.
    let is_relist = |call: &audit::Call| {
        call.verb == "list" && call.uri.contains("limit=500") && call.time > began && call.replica == owner.name()
    };
    let lists: Vec<_> = audit::calls().into_iter().filter(is_relist).collect();
    assert!(lists.is_empty(), "{lists:?}");
    assert_eq!(streams(&tenant), connected);
}
