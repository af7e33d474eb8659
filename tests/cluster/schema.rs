//! What the API server refuses by itself, and that `cmset plan` refuses it too.

use crate::support::objects::{repository, set};
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn revision_cannot_be_edited() {
    let tenant = Tenant::new();
    let commit = tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    tenant.apply_set(set("web", json!({})));
    let revision = tenant.target("web", &commit);

    for edit in [json!({"digest": format!("sha256:{}", "0".repeat(64))}), json!({"files": 9}), json!({"commit": null})]
    {
        let refusal = tenant.objects("ConfigRevision").try_patch(&revision, json!({"spec": edit})).unwrap_err();
        assert_mentions(&refusal, &["immutable"]);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn bad_specs_are_refused_by_the_name_of_the_field() {
    let tenant = Tenant::new();
    tenant.repo.greet("one");
    tenant.repo.push("web/app.env", "A=1");
    let plan = |object: &Value| {
        tenant.repo.write("../manifest.json", object.to_string());
        let mut plan = std::process::Command::new(env!("CARGO_BIN_EXE_cmset"));
        outcome(tenant.as_author(plan.args(["plan", "--filename=../manifest.json", "--base=main", "--no-cluster"]))).0
    };
    assert_eq!(plan(&set("web", json!({}))), 0);
    let version = |name: &str| json!({"name": name, "ref": {"branch": name}, "weight": 60});
    let env = |entry: Value| json!({"env": [entry], "load": {"strategy": "OnCreate"}});
    let rollout = |list: &str, item: Value| json!({"rollout": {list: [item]}});
    let window = |changes: Value| rollout("windows", objects::with(json!({"from": "09:00", "to": "16:00"}), changes));
    let check = |changes: Value| rollout("analysis", crate::analysis::errors(changes));
    for (changes, field) in [
        (json!({"selector": {"matchLabels": null}}), "spec.selector"),
        (json!({"selector": {"matchLabels": null, "matchExpressions": []}}), "spec.selector"),
        (json!({"source": {"git": {"ref": {"tag": "v1"}}}}), "spec.source.git.ref"),
        (json!({"source": {"git": {"ref": {"commit": "4f2a"}}}}), "spec.source.git.ref.commit"),
        (json!({"source": {"git": {"ref": {"name": "refs/pull/7/head"}}}}), "at most one"),
        (json!({"source": {"git": {"ref": {"branch": null, "name": "main"}}}}), "spec.source.git.ref.name"),
        (json!({"source": {"git": {"ref": {"tagPrefix": "web/"}}}}), "tagPrefix needs semver"),
        (json!({"source": {"configMap": {"name": "web"}}}), "spec.source"),
        (json!({"containers": [{"name": "app", "mountPath": "/etc/web", "subPath": "greeting"}]}), "subPath"),
        (json!({"replaceVolume": "config"}), "replaceVolume"),
        (json!({"containers": null}), "or only env"),
        (json!({"env": [{"container": "app", "file": "app.env"}]}), "env needs load.strategy"),
        (env(json!({"file": "app.env"})), "exactly one of container and replaceEnvFrom"),
        (env(json!({"container": "app", "file": "../app.env"})), "spec.env[0].file"),
        (json!({"versions": [version("a"), version("b")]}), "spec.versions"),
        (json!({"load": {"strategy": "HTTP"}}), "spec.load"),
        (json!({"rollout": {"maxUnavailable": 0}}), "spec.rollout.maxUnavailable"),
        (json!({"rollout": {"trialPeriod": "soon"}}), "spec.rollout.trialPeriod"),
        (rollout("steps", json!({"pause": "1m"})), "give pods, by or selector"),
        (rollout("steps", json!({"pods": 1, "by": "zone"})), "not both"),
        (rollout("steps", json!({"by": "a zone"})), "spec.rollout.steps[0].by"),
        (rollout("steps", json!({"pods": 1, "selector": {}})), "spec.rollout.steps[0].selector"),
        (json!({"rollout": {"newCommits": "wait"}}), "spec.rollout.newCommits"),
        (window(json!({"days": ["Monday"]})), "spec.rollout.windows[0].days"),
        (window(json!({"from": "9:00"})), "spec.rollout.windows[0].from"),
        (window(json!({"to": "09:00"})), "must differ"),
        (window(json!({"timeZone": "+01:00"})), "spec.rollout.windows[0].timeZone"),
        (check(json!({"max": "5 %"})), "spec.rollout.analysis[0].max"),
        (check(json!({"max": null})), "give a limit"),
        (check(json!({"interval": "10ms"})), "at least 1s"),
        (check(json!({"scrape": {"count": "rate(errors[1m])"}})), "spec.rollout.analysis[0].scrape.count"),
        (check(json!({"http": {"port": 80}})), "exactly one of scrape"),
        (check(json!({"scrape": null, "http": {"port": 80}})), "http takes no limit"),
        (
            check(json!({"scrape": null, "prometheus": {"url": "http://me:pw@prometheus", "query": "up"}})),
            "prometheus.url",
        ),
    ] {
        let set = set("web", changes);
        assert_eq!(plan(&set), 1, "{set}");
        assert_mentions(&tenant.try_apply(set).unwrap_err(), &[field]);
    }
    for url in ["/srv/config.git", "file:///srv/config.git", "https://me:secret@git.example.com/config.git"] {
        assert_eq!(plan(&json!({"items": [set("web", json!({})), repository(url, json!({}))]})), 1, "{url}");
        assert_mentions(&tenant.try_apply(repository(url, json!({}))).unwrap_err(), &["spec.url"]);
    }

    tenant.apply(set("web", json!({})));
    let reselected = set("web", json!({"selector": {"matchLabels": {"app": "other"}}}));
    assert_mentions(&tenant.try_apply(reselected).unwrap_err(), &["spec.selector", "immutable"]);
}
