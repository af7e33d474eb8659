//! The controller's Leases are labelled, edited or deleted, or cannot be written.

use super::replicas::streams;
use crate::support::objects::set;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn a_label_on_the_leases_changes_no_holder_and_ends_no_stream() {
    let tenant = Tenant::new();
    tenant.start_web(1, json!({}));
    let leases = api::objects(controller::NAMESPACE, "Lease");
    let names = ["cmset".to_owned(), format!("cmset-namespace-{}", tenant.namespace)];
    let field = |name: &str, field: &str| text(&leases.get(name)["spec"][field]);
    let terms = || names.each_ref().map(|name| (field(name, "acquireTime"), field(name, "holderIdentity")));
    let before = (terms(), streams(&tenant));

    for team in [json!("platform"), Value::Null] {
        names.iter().for_each(|name| leases.patch(name, json!({"metadata": {"labels": {"team": team}}})));
        let renewed = field("cmset", "renewTime");
        eventually_eq("that the leader has renewed", true, || field("cmset", "renewTime") != renewed);
    }

    tenant.stable("web", &tenant.repo.greet("two"));
    assert_eq!((terms(), streams(&tenant)), before);
}

/// An API server that has just started answers 403 until it has read the Roles.
#[test]
#[ignore = "needs a cluster"]
fn a_renewal_that_is_forbidden_for_a_moment_ends_no_stream() {
    let tenant = Tenant::alone();
    tenant.start_web(1, json!({}));
    let holders = || {
        let leases = api::objects(controller::NAMESPACE, "Lease");
        ["cmset".to_owned(), format!("cmset-namespace-{}", tenant.namespace)]
            .map(|name| text(&leases.get(&name)["spec"]["holderIdentity"]))
    };
    let before = (holders(), streams(&tenant));

    let owner = controller::owner(&tenant.namespace).name();
    let complaints = || controller::kubectl(&["logs", &owner]).succeed().matches("cannot renew the Lease").count();
    let (earlier, role) = (complaints(), RoleWithoutPatch::start());
    eventually_eq("that the owner has tried twice", true, || complaints() >= earlier + 2);
    drop(role);

    tenant.stable("web", &tenant.repo.greet("two"));
    assert_eq!((holders(), streams(&tenant)), before);
}

/// The controller may patch nothing in its own namespace until this is dropped.
struct RoleWithoutPatch(Value);

impl RoleWithoutPatch {
    fn start() -> Self {
        let roles = api::objects(controller::NAMESPACE, "Role");
        let whole = roles.get("cmset")["rules"].clone();
        let mut rules = whole.clone();
        for rule in rules.as_array_mut().unwrap() {
            rule["verbs"].as_array_mut().unwrap().retain(|verb| verb != "patch");
        }
        roles.patch("cmset", json!({"rules": rules}));
        Self(whole)
    }
}

impl Drop for RoleWithoutPatch {
    fn drop(&mut self) {
        let _ = api::objects(controller::NAMESPACE, "Role").try_patch("cmset", json!({"rules": self.0}));
    }
}

#[test]
#[ignore = "needs a cluster"]
fn deleted_or_edited_leases_are_mended_and_that_of_a_deleted_namespace_goes() {
    let first = Tenant::alone();
    let tenant = first.neighbour();
    tenant.start_web(1, json!({}));
    let namespace = tenant.namespace.clone();

    for (lease, greeting) in [(format!("cmset-namespace-{namespace}"), "two"), ("cmset".into(), "three")] {
        api::objects(controller::NAMESPACE, "Lease").delete(&lease);
        tenant.stable("web", &tenant.repo.greet(greeting));
    }

    let connected = streams(&tenant);
    api::objects(controller::NAMESPACE, "Lease").patch("cmset", json!({"spec": {"holderIdentity": "nobody"}}));
    controller::leader();
    tenant.stable("web", &tenant.repo.greet("four"));
    assert_eq!(streams(&tenant), connected);

    audit::assert_one_writer_at_a_time(&audit::calls(), &namespace, &[]);
    drop(tenant);
    let leases = api::objects(controller::NAMESPACE, "Lease");
    eventually_eq("that its Lease is left", false, || leases.names().iter().any(|name| name.ends_with(&namespace)));
}

#[test]
#[ignore = "needs a cluster"]
fn a_viewer_is_told_that_a_namespace_cannot_be_owned_and_why() {
    let tenant = Tenant::alone();
    let viewer = user::kubeconfig(&tenant);
    user::grant(&tenant, "view", "configmapsets");
    let as_viewer = |command: &str| {
        let output = tenant.cmset(&[command, "web"]).env("KUBECONFIG", viewer.path()).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let quota = LeaseQuota::start();
    let commit = tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    tenant.apply(set("web", json!({})));

    let event = eventually("the set's event", || {
        tenant.objects("Event").list("").into_iter().find(|event| event["reason"] == "NoOwner").ok_or("none")
    });
    assert_mentions(&text(&event["message"]), &["exceeded quota"]);
    assert_mentions(&as_viewer("status"), &["web: ControllerDown"]);
    for doctor in [as_viewer("doctor"), String::from_utf8(tenant.cmset(&["doctor"]).output().unwrap().stdout).unwrap()]
    {
        assert_mentions(&doctor, &["no replica owns namespace"]);
    }
    assert_eq!(controller::metric(&format!("cmset_namespace_unowned{{object_namespace=\"{}\"", tenant.namespace)), 1.0);

    drop(quota);
    tenant.target("web", &commit);
    assert_mentions(&as_viewer("doctor"), &[&format!("replica {} owns", controller::owner(&tenant.namespace).name())]);
}

/// No Lease can be created in the controller's namespace until this is dropped.
struct LeaseQuota;

impl LeaseQuota {
    fn start() -> Self {
        controller::kubectl(&["create", "quota", "leases", "--hard=count/leases.coordination.k8s.io=0"]).succeed();
        let quota = Self;
        eventually("the quota to hold", || {
            let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "probe"}});
            match api::objects(controller::NAMESPACE, "Lease").dry_run(lease) {
                Err(refusal) if refusal.contains("exceeded quota") => Ok(()),
                other => Err(other),
            }
        });
        quota
    }
}

impl Drop for LeaseQuota {
    fn drop(&mut self) {
        let _ = controller::kubectl(&["delete", "quota", "leases"]).attempt();
    }
}
