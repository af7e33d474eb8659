//! The controller's own pods, on other networks and under a platform's rules.

use super::policies::assign_uids;
use crate::support::installation::Installation;
use crate::support::objects::{LIVE, object, template};
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn the_controller_runs_on_the_hosts_network_with_other_ports_an_assigned_uid_and_no_revision_label() {
    let tenant = Tenant::alone();
    tenant.start_web(1, json!({}));
    let has_label =
        || tenant.pods("web").iter().any(|pod| !pod.0["metadata"]["labels"]["revision.cmset.dev/web"].is_null());
    eventually_eq("that the pod is labelled", true, has_label);
    let installation = Installation::restore_on_drop();
    // As other tests do, whose order must not matter to Helm.
    controller::scale(1);
    let _platform = assign_uids(controller::NAMESPACE);

    // The one node has each port once.
    let network =
        "replicas=1,hostNetwork=true,ports.webhook=19443,ports.streams=19444,ports.hooks=18080,ports.health=18081";
    let identity =
        ["runAsUser", "runAsGroup", "seccompProfile"].map(|field| format!("podSecurityContext.{field}=null"));
    installation.upgrade(&["--set", network, "--set", &identity.join(","), "--set", "revisionLabel=false"]).unwrap();
    eventually_eq("the number of replicas", 1, || api::objects(controller::NAMESPACE, "Pod").names().len());

    tenant.scale("web", 2);
    tenant.ready_pods("web", 2);
    let revision = tenant.rolled_out("web", &tenant.repo.greet("two"));
    tenant.assert_serves("web", LIVE, &[("two", 2)]);
    let counted =
        format!("cmset_pods{{object_namespace=\"{}\",set=\"web\",revision=\"{revision}\"}} 2", tenant.namespace);
    eventually("the pods to be counted", || {
        http::get(&format!("http://{NODE_IP}:18081/metrics"))
            .and_then(|all| all.contains(&counted).then_some(()).ok_or(all))
    });
    eventually_eq("that a pod is labelled", false, has_label);
    let skipped = &tenant.admit(json!({})).unwrap()["metadata"]["annotations"]["config.linkerd.io/skip-outbound-ports"];
    assert_eq!(skipped, "9444,19444");
}

fn doctor_finds(tenant: &Tenant, problem: &str) -> String {
    eventually(&format!("the doctor to say {problem:?}"), || match tenant.cmset(&["doctor"]).attempt() {
        Err(report) if report.contains(problem) => Ok(report),
        other => Err(other),
    })
}

/// The controller's Service selects no pod until this is dropped.
struct WrongSelector;

impl WrongSelector {
    fn start() -> Self {
        Self::select("nothing").unwrap();
        Self
    }

    fn select(name: &str) -> Result<Value, String> {
        let patch = json!({"spec": {"selector": {"app.kubernetes.io/name": name}}});
        api::objects(controller::NAMESPACE, "Service").try_patch("cmset", patch)
    }
}

impl Drop for WrongSelector {
    fn drop(&mut self) {
        let _ = Self::select("cmset");
    }
}

/// For a moment after the last replica ends, the Service still leads to its address.
fn doctor_with_a_stale_endpoint(tenant: &Tenant) -> String {
    let slices = api::objects(controller::NAMESPACE, "EndpointSlice");
    let uid = &api::objects("", "Namespace").get(&tenant.namespace)["metadata"]["uid"];
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": tenant.namespace, "uid": uid});
    let slice = json!({
        "kind": "EndpointSlice",
        "metadata": {"name": "stale", "labels": {"kubernetes.io/service-name": "cmset"}, "ownerReferences": [owner]},
        "addressType": "IPv4",
        "ports": [{"name": "https-webhook", "port": 9443}],
        "endpoints": [{"addresses": ["10.200.3.250"]}],
    });
    slices.try_apply(slice).unwrap();
    let report = doctor_finds(tenant, "no route to host");
    slices.delete("stale");
    report
}

#[test]
#[ignore = "needs a cluster"]
fn with_no_controller_a_starting_pod_says_why_in_an_event_and_so_does_the_doctor() {
    let tenant = Tenant::alone();
    let _installation = Installation::restore_on_drop();
    tenant.offer_web(json!({}));
    // No scheduler has that name, so the pod starts only when it is bound.
    tenant.apply(object("Pod", "web", template("web", json!({"schedulerName": "test"}))));
    let selector = WrongSelector::start();
    let report = doctor_finds(&tenant, "Service cmset");
    drop(selector);
    assert_mentions(&report, &["PROBLEM  replicas", "leads to no replica"]);
    controller::stop();
    let binding =
        json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "web"}, "target": {"name": "node1"}});
    tenant.objects("Pod").call("POST", "/web/binding", "application/json", &binding).unwrap();

    let report = tenant.cmset(&["doctor"]).attempt().unwrap_err();
    assert_mentions(&report, &["PROBLEM  replicas", "--replicas=2", "PROBLEM  webhook", "start the controller"]);
    assert_mentions(&doctor_with_a_stale_endpoint(&tenant), &["start the controller"]);
    tenant.events_mention(&["--for=pod/web", "--types=Warning"], "cannot reach the controller");
    controller::start();
    tenant.serves("web", LIVE, &[("one", 1)]);
}
