//! A source that is wrong, missing or invalid is reported, disturbs no pod, and heals by itself.

use crate::support::objects::{AT_START, LIVE, deployment, object, set};
use crate::support::*;

/// The pods that run, and one more that starts now, all serve `greeting`.
#[track_caller]
fn assert_old_and_new_pods_serve(tenant: &Tenant, greeting: &str) {
    let running = tenant.pods("web").len();
    tenant.assert_serves("web", LIVE, &[(greeting, running)]);
    tenant.scale("web", running + 1);
    tenant.ready_pods("web", running + 1);
    tenant.assert_serves("web", LIVE, &[(greeting, running + 1)]);
}

#[test]
#[ignore = "needs a cluster"]
fn wrong_url_ref_or_path_is_described_and_heals_when_corrected() {
    let tenant = Tenant::new();
    tenant.start_web(1, json!({}));
    let described = |reason: &str, culprit: &str| {
        assert_mentions(&tenant.source_fails("web", reason), &[culprit]);
        eventually(&format!("an event with the reason {reason}"), || {
            let description = tenant.kubectl(&["describe", "cms", "web"]).succeed();
            let is_told = description.split_once("Events:").is_some_and(|(_, events)| events.contains(reason));
            if is_told { Ok(()) } else { Err(description) }
        });
    };

    tenant.apply_repository(json!({"url": tenant.repo.url().replace("config.git", "confg.git")}));
    described("FetchFailed", "confg.git");
    tenant.assert_serves("web", LIVE, &[("one", 1)]);
    tenant.apply_repository(json!({}));
    tenant.rolled_out("web", &tenant.repo.greet("two"));

    tenant.change_set("web", json!({"source": {"git": {"ref": {"branch": "mian"}}}}));
    described("RefNotFound", "mian");
    tenant.assert_serves("web", LIVE, &[("two", 1)]);
    tenant.change_set("web", json!({"source": {"git": {"ref": {"branch": "main"}}}}));
    tenant.rolled_out("web", &tenant.repo.greet("three"));

    tenant.change_set("web", json!({"source": {"git": {"path": "wbe"}}}));
    described("PathNotFound", "wbe");
    tenant.assert_serves("web", LIVE, &[("three", 1)]);
    tenant.change_set("web", json!({"source": {"git": {"path": "web"}}}));
    tenant.rolled_out("web", &tenant.repo.greet("four"));
    tenant.assert_serves("web", LIVE, &[("four", 1)]);
}

/// Takes a source through missing, created, updated, deleted and recreated.
fn follow_through_its_life(tenant: &Tenant, missing: &str, publish: impl Fn(&str), delete: impl Fn()) {
    tenant.source_fails("web", missing);
    assert_eq!(tenant.condition("web", "Ready")["status"], "False");

    publish("one");
    tenant.condition_is("web", "Ready", "True");
    tenant.apply(deployment("web", 1, json!({})));
    tenant.serves("web", AT_START, &[("one", 1)]);

    publish("two");
    tenant.serves("web", LIVE, &[("two", 1)]);

    delete();
    tenant.source_fails("web", missing);
    assert_old_and_new_pods_serve(tenant, "two");

    publish("three");
    tenant.serves("web", LIVE, &[("three", 2)]);
    tenant.condition_is("web", "Ready", "True");
    assert_eq!(total_restarts(&tenant.pods("web")), 0);
}

#[test]
#[ignore = "needs a cluster"]
fn config_map_is_followed_through_its_life() {
    let tenant = Tenant::new();
    tenant.apply(set("web", json!({"source": {"git": null, "configMap": {"name": "plain"}}})));
    let publish = |greeting: &str| {
        tenant.apply(object("ConfigMap", "plain", json!({"data": {"greeting": greeting}})));
    };
    follow_through_its_life(&tenant, "ConfigMapNotFound", publish, || tenant.objects("ConfigMap").delete("plain"));
}

#[test]
#[ignore = "needs a cluster"]
fn repository_is_followed_through_its_life() {
    let tenant = Tenant::new();
    tenant.apply(set("web", json!({})));
    let publish = |greeting: &str| {
        tenant.repo.greet(greeting);
        tenant.apply_repository(json!({}));
    };
    let delete = || tenant.objects("ConfigRepository").delete("config");
    follow_through_its_life(&tenant, "RepositoryNotFound", publish, delete);
}

#[test]
#[ignore = "needs a cluster"]
fn branch_is_followed_through_its_life() {
    let tenant = Tenant::new();
    tenant.repo.greet("on main");
    tenant.apply_repository(json!({}));
    tenant.apply(set("web", json!({"source": {"git": {"ref": {"branch": "live"}}}})));
    let publish = |greeting: &str| drop(tenant.repo.push_branch("live", "web/greeting", greeting));
    let delete = || drop(tenant.repo.git(&["push", "origin", "--delete", "live"]));
    follow_through_its_life(&tenant, "RefNotFound", publish, delete);
}

#[test]
#[ignore = "needs a cluster"]
fn suspended_repository_is_not_fetched_until_resumed() {
    let tenant = Tenant::new();
    tenant.start_web(1, json!({}));
    tenant.apply_repository(json!({"suspend": true}));
    eventually_eq("the repository's observed generation", 2, || {
        tenant.objects("ConfigRepository").get("config")["status"]["observedGeneration"].clone()
    });
    // The git of a fetch that was just cancelled may still connect.
    let mut last = None;
    let connections = eventually("the connections to end", || {
        let count = tenant.repo.connections();
        if last.replace(count) == Some(count) { Ok(count) } else { Err(count) }
    });

    let commit = tenant.repo.greet("two");
    throughout(3, || tenant.assert_serves("web", LIVE, &[("one", 1)]));
    assert_old_and_new_pods_serve(&tenant, "one");
    assert_eq!(tenant.repo.connections(), connections);

    tenant.apply_repository(json!({"suspend": false}));
    tenant.rolled_out("web", &commit);
    tenant.assert_serves("web", LIVE, &[("two", 2)]);
}

#[test]
#[ignore = "needs a cluster"]
fn invalid_file_reaches_no_pod_and_is_named_with_its_line_or_field() {
    let tenant = Tenant::new();
    let schema = json!({"type": "object", "properties": {"workers": {"type": "integer"}}});
    tenant.repo.write("schemas/web.json", schema.to_string());
    tenant.repo.write("web/app.yaml", "workers: 1");
    tenant.start_web(1, json!({"validate": [{"files": "*.yaml", "schema": "schemas/web.json"}]}));

    tenant.repo.push("web/app.yaml", "name: web\nport: 80\nworkers: a: b\n");
    assert_mentions(&tenant.source_fails("web", "ValidationFailed"), &["app.yaml:3"]);
    tenant.assert_serves("web", "/etc/web/app.yaml", &[("workers: 1", 1)]);

    tenant.rolled_out("web", &tenant.repo.push("web/app.yaml", "workers: 2"));
    tenant.repo.push("web/app.yaml", "workers: many");
    assert_mentions(&tenant.source_fails("web", "ValidationFailed"), &["app.yaml", "workers", "integer"]);
    assert_old_and_new_pods_serve(&tenant, "one");
    tenant.assert_serves("web", "/etc/web/app.yaml", &[("workers: 2", 2)]);
}

#[test]
#[ignore = "needs a cluster"]
fn semver_picks_the_highest_tag_and_overlays_win_over_the_path() {
    let tenant = Tenant::new();
    tenant.repo.write("web/colour", "grey");
    tenant.repo.write("env/prod/colour", "red");
    let release = |tag: &str| {
        let commit = tenant.repo.greet(tag);
        tenant.repo.git(&["push", "origin", &format!("HEAD:refs/tags/{tag}")]);
        commit
    };
    release("v1.9.0");
    release("v2.0.0");
    tenant.apply_repository(json!({}));
    let git = json!({"ref": {"branch": null, "semver": "1.x"}, "overlays": ["env/prod"]});
    tenant.apply_set(set("web", json!({"source": {"git": git}})));
    tenant.apply(deployment("web", 1, json!({})));
    tenant.serves("web", LIVE, &[("v1.9.0", 1)]);

    tenant.rolled_out("web", &release("v1.10.0"));

    tenant.assert_serves("web", LIVE, &[("v1.10.0", 1)]);
    tenant.assert_serves("web", "/etc/web/colour", &[("red", 1)]);
}

/// `make chaos` runs these, and `make test` does not.
mod slow {
    use super::*;
    use crate::support::installation::Installation;

    #[test]
    #[ignore = "needs a cluster, and is slow"]
    fn revisions_that_together_pass_the_namespaces_limit_are_refused_there_alone() {
        let tenant = Tenant::alone();
        let installation = Installation::restore_on_drop();
        installation.upgrade(&["--set", "extraArgs={--max-namespace-size=64KiB}"]).unwrap();
        controller::leader();
        // About 40 KiB when compressed, so one fits and two do not.
        let noise = || std::iter::repeat_with(random_word).take(2500).collect::<String>();
        tenant.repo.write("web/noise", noise());
        tenant.start_web(1, json!({}));

        tenant.repo.write("web/noise", noise());
        tenant.repo.greet("two");

        assert_mentions(&tenant.source_fails("web", "TooLarge"), &["--max-namespace-size", &tenant.namespace]);
        assert_eq!(tenant.objects("ConfigRevision").names().len(), 1);
        assert_old_and_new_pods_serve(&tenant, "one");
        let neighbour = tenant.neighbour();
        neighbour.repo.push("web/noise", noise());
        neighbour.apply_repository(json!({}));
        neighbour.apply_set(set("web", json!({})));

        tenant.rolled_out("web", &tenant.repo.push("web/noise", "little"));
        tenant.assert_serves("web", LIVE, &[("two", 2)]);
    }

    #[test]
    #[ignore = "needs a cluster, and is slow"]
    fn a_change_to_a_file_that_a_schema_refers_to_checks_the_set_again() {
        let tenant = Tenant::new();
        tenant.repo.write("web/a.yaml", "port: 80");
        tenant.repo.write("schemas/web.json", r#"{"properties": {"port": {"$ref": "port.json"}}}"#);
        tenant.repo.write("schemas/port.json", "{}");
        tenant.offer_web(json!({"validate": [{"files": "*.yaml", "schema": "schemas/web.json"}]}));

        let culprit = tenant.repo.commit("schemas/port.json", r#"{"minimum": 1024}"#);
        tenant.repo.push("README.md", "");
        assert_mentions(&tenant.source_fails("web", "ValidationFailed"), &["1024", &culprit[..7]]);
        tenant.repo.git(&["branch", "--set-upstream-to=origin/main"]);
        tenant.follow_advice("web", "cmset revert");
        tenant.condition_is("web", "SourceReady", "True");
    }
}
