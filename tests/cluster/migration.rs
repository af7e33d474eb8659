//! A chart that knows nothing of cmset moves in, and out again.

use crate::support::http::Traffic;
use crate::support::objects::{LIVE, set, with};
use crate::support::*;

fn helm_upgrade(tenant: &Tenant, greeting: &str) {
    let mut helm = tenant.command("helm", &["upgrade", "--install", "web", "--set", &format!("greeting={greeting}")]);
    helm.arg(project_file("fixtures/plain-chart")).succeed();
}

#[test]
#[ignore = "needs a cluster"]
fn existing_chart_moves_in_and_out_unchanged_with_no_outage() {
    let tenant = Tenant::new();
    helm_upgrade(&tenant, "one");
    tenant.ready_pods("web", 2);
    let traffic = Traffic::start(tenant.service_url("web", LIVE));

    let source = json!({"git": null, "configMap": {"name": "web"}});
    let takeover = set("web", json!({"source": source, "containers": null, "replaceVolume": "config"}));
    // Not the ConfigMap's name, which the way out must not depend on.
    tenant.apply_set(with(takeover, json!({"metadata": {"name": "site"}})));
    tenant.status_is("site", "notInjectedReplicas", 2);
    let moved_in = tenant.rollout_restart("web", 2);
    assert!(moved_in.iter().all(Pod::is_injected));
    helm_upgrade(&tenant, "two");
    tenant.serves("web", LIVE, &[("two", 2)]);

    let commit = tenant.repo.greet("three");
    tenant.apply_repository(json!({}));
    tenant.change_set("site", json!({"source": {"configMap": null, "git": {"repository": "config", "path": "web"}}}));
    tenant.stable("site", &commit);
    tenant.assert_serves("web", LIVE, &[("three", 2)]);
    assert_eq!(identities(&tenant.pods("web")), identities(&moved_in));

    let exported = tenant.cmset(&["export", "site", "--name", "web"]).output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&exported.stderr), &["volume \"config\"", "--name", "kubectl replace"]);
    tenant.kubectl(&["replace", "--filename=-"]).input(&String::from_utf8_lossy(&exported.stdout)).succeed();
    tenant.objects("ConfigMapSet").delete("site");
    assert!(!tenant.rollout_restart("web", 2).iter().any(Pod::is_injected));
    tenant.assert_serves("web", LIVE, &[("three", 2)]);
    traffic.assert_unbroken(&["one", "three"]);
}
