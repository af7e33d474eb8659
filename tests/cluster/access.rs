//! Who gets files: the real reloader, run on the cluster's network with one token after another.

use std::process::Command;

use tempfile::TempDir;

use crate::support::objects::{object, set, template, with};
use crate::support::*;

struct Reloader {
    process: Background,
    dir: TempDir,
}

impl Reloader {
    fn start(tenant: &Tenant, token: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let trust = eventually("the CA", || tenant.objects("ConfigMap").try_get("cmset-trust"));
        std::fs::write(dir.path().join("ca.crt"), text(&trust["data"]["ca.crt"])).unwrap();
        std::fs::write(dir.path().join("token"), token).unwrap();
        std::fs::create_dir(dir.path().join("volume")).unwrap();
        let service = api::objects(controller::NAMESPACE, "Service").get("cmset");
        let process = Background::start(
            Command::new(env!("CARGO_BIN_EXE_cmset-reloader"))
                .current_dir(&dir)
                .args(["run", "--controller", &format!("{}:9444", text(&service["spec"]["clusterIP"]))])
                .args(["--server-name", "cmset.cmset-system.svc", "--ca-file", "ca.crt", "--token-file", "token"])
                .args(["--dir", "volume", "--set", "web"]),
        );
        Self { process, dir }
    }

    fn greeting(&self) -> Result<String, String> {
        std::fs::read_to_string(self.dir.path().join("volume/sets/web/greeting")).map_err(|_| self.process.stderr())
    }

    /// The controller's refusal, as opposed to a refused connection.
    fn was_refused(&self) -> Result<(), String> {
        let log = self.process.stderr();
        if log.replace("Connection refused", "").contains("refused") { Ok(()) } else { Err(log) }
    }

    fn holds(&self, content: &str) -> bool {
        Command::new("grep").args(["-rqF", content]).arg(self.dir.path()).status().unwrap().success()
    }
}

/// A pod that is never scheduled, so that the test's reloader is its only one.
fn pod(tenant: &Tenant, name: &str, metadata: Value) -> Value {
    let unscheduled = template("web", json!({"nodeSelector": {"no": "where"}}));
    tenant.apply(object("Pod", name, with(unscheduled, json!({"metadata": metadata}))))
}

#[test]
#[ignore = "needs a cluster"]
fn only_a_selected_pods_own_token_gets_the_files() {
    let tenant = Tenant::new();
    let content = random_word();
    tenant.repo.greet(&content);
    tenant.apply_repository(json!({}));
    tenant.apply_set(set("web", json!({})));
    let selected = pod(&tenant, "selected", json!({}));
    // These two copy what the webhook wrote, since an annotation must grant nothing.
    let copied = &selected["metadata"]["annotations"];
    let lookalike = |app| json!({"labels": {"app": app, "cmset.dev/inject": null}, "annotations": copied});
    pod(&tenant, "unselected", lookalike("other"));
    pod(&tenant, "relabelled", json!({}));
    tenant.objects("Pod").patch("relabelled", json!({"metadata": {"labels": {"app": "other"}}}));
    tenant.status_is("web", "replicas", 1);
    let elsewhere = tenant.neighbour();
    pod(&elsewhere, "selected", lookalike("web"));
    // This one is injected, for a set of the same name in its own namespace.
    let namesake = tenant.neighbour();
    namesake.repo.greet("its own");
    namesake.apply_repository(json!({}));
    namesake.apply_set(set("web", json!({})));
    pod(&namesake, "selected", json!({}));

    pod(&tenant, "reborn", json!({}));
    let of_a_deleted_pod = tenant.token("cmset.dev", Some("reborn"));
    let while_it_lived = Reloader::start(&tenant, &of_a_deleted_pod);
    eventually("the files of the pod to be deleted", || while_it_lived.greeting());
    tenant.objects("Pod").delete("reborn");
    pod(&tenant, "reborn", json!({}));

    let outsiders = [
        ("a deleted pod whose name is in use again", of_a_deleted_pod),
        ("no token", String::new()),
        ("a made-up token", random_word()),
        ("another audience", tenant.token("https://kubernetes.default.svc", Some("selected"))),
        ("a token of no pod", tenant.token("cmset.dev", None)),
        ("an unselected pod", tenant.token("cmset.dev", Some("unselected"))),
        ("an injected pod that is selected no longer", tenant.token("cmset.dev", Some("relabelled"))),
        ("a pod of another namespace", elsewhere.token("cmset.dev", Some("selected"))),
    ]
    .map(|(who, token)| (who, Reloader::start(&tenant, &token)));
    let insider = Reloader::start(&tenant, &tenant.token("cmset.dev", Some("selected")));

    assert_eq!(eventually("the selected pod's files", || insider.greeting()), content);
    assert!(insider.holds(&content));
    let neighbour = Reloader::start(&namesake, &namesake.token("cmset.dev", Some("selected")));
    assert_eq!(eventually("the neighbour's files", || neighbour.greeting()), "its own");
    assert!(!neighbour.holds(&content));
    for (who, reloader) in &outsiders {
        eventually(&format!("the refusal of {who}"), || reloader.was_refused());
        assert!(!reloader.holds(&content), "{who} got the files");
    }
}
