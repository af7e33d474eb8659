//! A validator's pod that the cluster will not run.

use crate::support::objects::{LIVE, deployment};
use crate::support::platform::{Policy, Webhook};
use crate::support::*;

const IS_VALIDATOR: &str = "object.metadata.name.startsWith('cmset-check-')";

fn start(tenant: &Tenant, spec_changes: Value) {
    tenant.offer_web(json!({"validate": [{"container": "app", "command": ["true"]}]}));
    tenant.apply(deployment("web", 1, spec_changes));
    tenant.ready_pods("web", 1);
}

#[track_caller]
fn assert_blameless(tenant: &Tenant, commit: &str, words: &[&str]) {
    let message = tenant.source_fails("web", "ValidatorNotRun");
    assert_mentions(&message, words);
    assert!(!message.contains(&commit[..7]), "{message}");
    assert_eq!(tenant.condition("web", "Stalled")["status"], "False");
    tenant.assert_serves("web", LIVE, &[("one", 1)]);
}

#[test]
#[ignore = "needs a cluster"]
fn one_that_is_not_admitted_is_reported_and_runs_once_it_is() {
    let tenant = Tenant::new();
    start(&tenant, json!({}));
    let policy = Policy::enforce(&tenant.namespace, &format!("!{IS_VALIDATOR}"));

    let commit = tenant.repo.greet("two");
    assert_blameless(&tenant, &commit, &["was not admitted", "the platform forbids it"]);
    drop(policy);
    tenant.rolled_out("web", &commit);
}

#[test]
#[ignore = "needs a cluster"]
fn one_keeps_its_originals_node_affinity_and_says_when_no_node_fits() {
    let tenant = Tenant::new();
    let label = format!("example.com/{:.8}", random_word());
    let term = json!({"matchExpressions": [{"key": label, "operator": "Exists"}]});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    tenant.kubectl(&["label", "node", "node1", &format!("{label}=yes")]).succeed();
    start(&tenant, json!({"affinity": {"nodeAffinity": required}}));
    tenant.kubectl(&["label", "node", "node1", &format!("{label}-")]).succeed();

    assert_blameless(&tenant, &tenant.repo.greet("two"), &["cannot be scheduled", "affinity"]);
}

#[test]
#[ignore = "needs a cluster"]
fn one_whose_image_cannot_be_pulled_says_so() {
    let tenant = Tenant::new();
    start(&tenant, json!({}));
    let _mirror = Webhook::start(&tenant.namespace, |container| {
        if container["command"] == json!(["true"]) {
            json_patch::merge(container, &json!({"image": "local.test/absent:1", "imagePullPolicy": "Never"}));
        }
    });

    assert_blameless(&tenant, &tenant.repo.greet("two"), &["cannot pull an image", "local.test/absent:1"]);
}
