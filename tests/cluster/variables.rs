//! Environment variables, as the real kubelet gives them to containers.

mod slow;

use crate::support::objects::{self, LIVE, object, set, shell, template, with, workload};
use crate::support::*;

/// Where the app serves what its variables were when it started.
pub const VALUES: &str = "/tmp/values";
const FILE: &str = "web/app.env";

/// Serves `words` as the shell expanded them at its start. It exits if `A` is `crash`.
fn app(words: &str, changes: Value) -> Value {
    let script =
        format!("echo \"{words}\" >{VALUES}; [ \"$A\" != crash ]; trap exit TERM; httpd -f -p 8080 -h / & wait");
    with(objects::app(), with(json!({"command": ["sh", "-ec", script]}), changes))
}

pub fn deployment(name: &str, replicas: usize, words: &str, app_changes: Value) -> Value {
    objects::deployment(name, replicas, json!({"containers": [app(words, app_changes)]}))
}

fn takes_variables(changes: Value) -> Value {
    let env = json!([{"container": "app", "file": "app.env"}]);
    with(set("web", json!({"env": env, "load": {"strategy": "RestartAppContainers"}})), json!({"spec": changes}))
}

/// Pushes variables, and a file that says which.
fn push(tenant: &Tenant, a: &str) -> String {
    tenant.repo.write("web/greeting", a);
    tenant.repo.push(FILE, format!("A={a}\n"))
}

/// Runs pods that serve `A` and that file as they were at their start, on the value 1.
fn start(tenant: &Tenant, replicas: usize, set_changes: Value) -> String {
    let commit = push(tenant, "1");
    tenant.apply_repository(json!({}));
    tenant.apply_set(takes_variables(set_changes));
    tenant.apply(deployment("web", replicas, &format!("$A `cat {LIVE}`"), json!({})));
    tenant.serves("web", VALUES, &[("1 1", replicas)]);
    tenant.stable("web", &commit);
    commit
}

/// The set's Secrets of variables, each by the name of the pod that owns it.
fn secrets(tenant: &Tenant) -> Vec<String> {
    let secrets = tenant.objects("Secret").list("cmset.dev/variables-of=web");
    let mut owners: Vec<_> = secrets.iter().map(|it| text(&it["metadata"]["ownerReferences"][0]["name"])).collect();
    owners.sort();
    owners
}

#[test]
#[ignore = "needs a cluster"]
fn variables_reach_a_canary_in_place_and_a_revert_takes_them_away() {
    let tenant = Tenant::new();
    let first = tenant.repo.push(FILE, "A=1\nOWN=git\n");
    tenant.apply_repository(json!({}));
    let rollout = json!({"steps": [{"pods": 1, "manual": true}]});
    tenant.apply_set(takes_variables(json!({"containers": null, "rollout": rollout})));
    tenant.admit(json!({})).unwrap();
    let own = json!({"env": [{"name": "OWN", "value": "pod"}]});
    tenant.apply(deployment("web", 2, "$A|${B-unset}|${EMPTY-unset}|$OWN", own));
    let (old, before) = ("1|unset|unset|pod", tenant.ready_pods("web", 2));
    tenant.stable("web", &first);
    tenant.assert_serves("web", VALUES, &[(old, 2)]);
    assert!(before.iter().all(|pod| pod.all_restarts() == 0));

    tenant.repo.push(FILE, "\u{feff}# note\r\nexport A=2\r\nB=\"it's\r\n$HOME\"\r\nEMPTY=\r\n");
    tenant.serves("web", VALUES, &[(old, 1), ("2|it's\n$HOME||pod", 1)]);
    assert_mentions(&tenant.cmset(&["status", "web"]).succeed(), &["It takes variables from app.env for app"]);
    tenant.repo.push_revert();
    tenant.serves("web", VALUES, &[(old, 2)]);

    tenant.repo.push(FILE, "A=2\nB C=3\n");
    assert_mentions(&tenant.source_fails("web", "InvalidContent"), &["app.env:2"]);
    tenant.repo.push(FILE, "A=crash\n");
    tenant.rolled_back("web");
    tenant.serves("web", VALUES, &[(old, 2)]);
    assert_eq!(identities(&tenant.pods("web")), identities(&before));

    assert_eq!(secrets(&tenant), before.iter().map(Pod::name).collect::<Vec<_>>());
    tenant.scale("web", 0);
    eventually_eq("the number of Secrets", 0, || secrets(&tenant).len());
}

#[test]
#[ignore = "needs a cluster"]
fn every_kind_of_pod_starts_on_its_own_revisions_variables_and_so_does_a_validator() {
    let tenant = Tenant::new();
    let first = push(&tenant, "1");
    let second = push(&tenant, "2");
    tenant.apply_repository(json!({}));
    let validator = json!({"container": "app", "command": ["sh", "-c", "echo \"A is $A\"; [ \"$A\" -lt 9 ]"]});
    tenant.apply_set(takes_variables(json!({"validate": [validator]})));
    let pod = template("web", json!({"containers": [app(&format!("$A `cat {LIVE}`"), json!({}))]}));
    tenant.apply(workload("StatefulSet", "web", Some(1), pod.clone()));
    tenant.apply(with(
        object("Pod", "pinned", pod),
        json!({"metadata": {"annotations": {"commit.cmset.dev/web": first}}}),
    ));
    tenant.serves("web", VALUES, &[("1 1", 1), ("2 2", 1)]);
    tenant.stable("web", &second);

    push(&tenant, "9");
    assert_mentions(&tenant.source_fails("web", "ValidationFailed"), &["A is 9"]);
    let third = push(&tenant, "3");
    tenant.serves("web", VALUES, &[("1 1", 1), ("3 3", 1)]);
    tenant.stable("web", &third);
    eventually_eq("the Secrets' pods", ["pinned", "web-0"], || secrets(&tenant));

    let job = template("web", json!({"containers": [shell("app", "echo $A")], "restartPolicy": "Never"}));
    tenant.apply(object("Job", "once", json!({"spec": {"template": job}})));
    assert_eq!(tenant.job_output("once"), "3");
}
