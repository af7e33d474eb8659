use serde_json::{Value, json};

use super::pod_spec::read_spec;
use super::*;
use crate::api::{ConfigMapSet, Labels};

fn sidecar() -> Sidecar {
    Sidecar {
        image: "cmset:1".into(),
        pull_policy: "Never".into(),
        host: "cmset.test".into(),
        port: 1,
        replica_port: 1,
        memory: Need::memory(&[]),
        rules: Rules::default(),
        skipped_ports: SkippedPorts::new(),
        class: Default::default(),
        expects_files: false,
        allows_variables: true,
    }
}

fn merged(mut base: Value, changes: Value) -> Value {
    json_patch::merge(&mut base, &changes);
    base
}

fn set(name: &str, spec: Value) -> ConfigMapSet {
    let base = json!({
        "source": {"git": {"repository": "config"}},
        "selector": {"matchLabels": {"app": "web"}},
        "containers": [{"name": "app", "mountPath": format!("/etc/{name}")}],
    });
    let metadata = json!({"name": name, "namespace": "shop", "uid": name});
    serde_json::from_value(json!({"metadata": metadata, "spec": merged(base, spec)})).unwrap()
}

fn pod(spec: Value) -> Value {
    let base =
        json!({"initContainers": [{"name": "init", "novel": 1}], "containers": [{"name": "app", "image": "app:1"}]});
    json!({"metadata": {"name": "web-0", "labels": {"app": "web"}}, "spec": merged(base, spec)})
}

fn injected(pod: &Value, sets: &[&ConfigMapSet]) -> Value {
    inject(pod, sets, &sidecar()).unwrap()
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

#[test]
fn two_sets_share_one_reloader_ahead_of_the_init_containers() {
    let (web, long) = (set("web", json!({})), set(&format!("a.{}", "b".repeat(61)), json!({})));
    let pod = injected(&pod(json!({})), &[&web, &long]);
    assert_eq!(names(&pod["spec"]["initContainers"]), ["cmset-reloader", "init"]);
    assert_eq!(pod["spec"]["initContainers"][1]["novel"], 1);
    assert_eq!(
        pod["spec"]["containers"][0]["volumeMounts"][0],
        json!({"name": "cmset-set-web", "mountPath": "/etc/web", "readOnly": true})
    );
    assert!(names(&pod["spec"]["volumes"]).iter().all(|name| name.len() <= 63 && !name.contains('.')));
    assert_eq!(injected(&pod, &[&web, &long]), pod);
}

#[test]
fn a_copy_of_an_injected_pod_is_injected_anew_with_none_of_its_state() {
    let (before, now) =
        (set("web", json!({})), set("web", json!({"containers": [{"name": "app", "mountPath": "/srv"}]})));
    let state =
        json!({"metadata": {"labels": {"revision.cmset.dev/web": "0"}, "annotations": {"cmset.dev/restart": "{}"}}});
    let copy = merged(injected(&pod(json!({})), &[&before]), state);
    assert_eq!(
        Injection::of(&read_spec(&copy).unwrap()).misfit("web", &now.spec).unwrap(),
        "its mounts are not the set's"
    );
    let again = injected(&copy, &[&now]);
    assert_eq!(again["spec"], injected(&pod(json!({})), &[&now])["spec"]);
    assert_eq!(again["metadata"], injected(&pod(json!({})), &[&now])["metadata"]);
}

#[test]
fn each_clash_is_named() {
    let signal = || json!({"load": {"strategy": "Signal", "signal": {"process": "app"}}});
    let replace = || json!({"containers": null, "replaceVolume": "config", "source": {"git": null, "configMap": {"name": "web"}}});
    let mounting = |mount: Value, source: Value| {
        let mount = merged(json!({"name": "config", "mountPath": "/etc/web/"}), mount);
        let source = merged(json!({"name": "web"}), source);
        json!({"containers": [{"name": "app", "volumeMounts": [mount]}], "volumes": [{"name": "config", "configMap": source}]})
    };
    for (set_spec, pod_spec, words) in [
        (json!({}), json!({"containers": [{"name": "main"}]}), r#"no container "app"; name one of ["main", "init"]"#),
        (json!({}), mounting(json!({}), json!({})), r#"taken by volume "config""#),
        (json!({}), json!({"volumes": [{"name": "cmset-state"}]}), "is cmset's"),
        (signal(), json!({}), "runAsUser"),
        (signal(), json!({"hostPID": true}), "hostPID"),
        (replace(), json!({}), r#"no volume "config""#),
        (replace(), mounting(json!({"subPath": "a"}), json!({})), "never updates"),
        (replace(), mounting(json!({}), json!({"items": [{"key": "a", "path": "b"}]})), r#"shows key "a" as "b""#),
        (replace(), mounting(json!({}), json!({"defaultMode": 0o755})), "executable"),
    ] {
        let refusal = inject(&pod(pod_spec), &[&set("web", set_spec)], &sidecar()).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn a_volume_is_replaced_only_if_the_set_stands_in_for_all_of_it() {
    let from_git = set("web", json!({"containers": null, "replaceVolume": "config"}));
    let mut from_config_map = from_git.clone();
    from_config_map.spec.source = serde_json::from_value(json!({"configMap": {"name": "web"}})).unwrap();
    let of = |name: &str| json!({"configMap": {"name": name}});
    let projected = |sources: Value| json!({"projected": {"sources": sources}});
    let with_secret = || projected(json!([of("web"), {"secret": {"name": "tls"}}]));
    let renaming = json!({"configMap": {"name": "web", "items": [{"key": "a", "path": "b"}]}});
    let executable = json!({"projected": {"sources": [of("web")], "defaultMode": 0o755}});
    for (set, volume, refusal) in [
        (&from_config_map, of("web"), None),
        (&from_config_map, projected(json!([of("web")])), None),
        (&from_git, of("other"), None),
        (&from_git, with_secret(), Some("projected from 2 sources")),
        (&from_config_map, with_secret(), Some("projected from 2 sources")),
        (&from_config_map, of("other"), Some(r#"is of ConfigMap "other", but the source is ConfigMap "web""#)),
        (&from_config_map, projected(json!([of("other")])), Some(r#"is of ConfigMap "other""#)),
        (&from_config_map, json!({"secret": {"secretName": "web"}}), Some("is not of the source")),
        (&from_config_map, projected(json!([renaming])), Some(r#"shows key "a" as "b""#)),
        (&from_config_map, executable, Some("executable")),
    ] {
        let app = json!({"name": "app", "volumeMounts": [{"name": "config", "mountPath": "/etc/web"}]});
        let pod = pod(json!({"containers": [app], "volumes": [merged(json!({"name": "config"}), volume)]}));
        match (inject(&pod, &[set], &sidecar()), refusal) {
            // A validator's pod is made from an injected one, whose volume is already replaced.
            (Ok(pod), None) => drop(validator_pod(&pod, set, &[set], "app", &[], &sidecar()).unwrap()),
            (Err(message), Some(words)) => assert!(message.contains(words), "{message}"),
            (outcome, _) => panic!("expected {refusal:?}, got {outcome:?}"),
        }
    }
}

#[test]
fn a_signalling_reloader_runs_as_the_app() {
    let web = set("web", json!({"load": {"strategy": "Signal", "signal": {"process": "app"}}}));
    let pod = injected(&pod(json!({"containers": [{"name": "app", "securityContext": {"runAsUser": 101}}]})), &[&web]);
    assert_eq!(pod["spec"]["initContainers"][0]["securityContext"]["runAsUser"], 101);
    assert_eq!(pod["spec"]["shareProcessNamespace"], true);
    assert!(Injection::of(&read_spec(&pod).unwrap()).can_signal("web", &web.spec));
}

#[test]
fn the_reloader_has_the_identity_of_the_container_that_mounts_the_set() {
    let profile = json!({"type": "RuntimeDefault"});
    for (of_pod, of_app, expected) in [
        (json!({}), json!({}), json!([65532, null, null])),
        (json!({}), json!({"runAsUser": 0}), json!([65532, null, null])),
        (json!({"runAsUser": 7, "seccompProfile": profile}), json!({}), json!([7, null, profile])),
        (json!({"runAsUser": 7}), json!({"runAsUser": 8, "runAsGroup": 9}), json!([8, 9, null])),
        (json!({}), json!({"seccompProfile": {"type": "Localhost"}}), json!([65532, null, profile])),
    ] {
        let proxy = json!({"name": "proxy", "securityContext": {"runAsUser": 2102}});
        let spec =
            json!({"securityContext": of_pod, "containers": [proxy, {"name": "app", "securityContext": of_app}]});
        let context = &injected(&pod(spec), &[&set("web", json!({}))])["spec"]["initContainers"][0]["securityContext"];
        assert_eq!(json!([context["runAsUser"], context["runAsGroup"], context["seccompProfile"]]), expected);
    }
}

#[test]
fn a_second_call_follows_what_a_later_webhook_gave_the_app() {
    let web = set("web", json!({}));
    let mut pod = injected(&pod(json!({"volumes": [{"name": "tls", "secret": {}}]})), &[&web]);
    let app = &mut pod["spec"]["containers"][0];
    app["securityContext"] = json!({"runAsUser": 1_000_650_000});
    app["volumeMounts"].as_array_mut().unwrap().push(json!({"name": "tls", "mountPath": "/etc/web/$(tls)"}));
    pod["spec"]["initContainers"][0]["image"] = json!("mirror/cmset:1");

    let again = injected(&pod, &[&web]);
    let reloader = &again["spec"]["initContainers"][0];
    assert_eq!(reloader["securityContext"]["runAsUser"], 1_000_650_000);
    assert_eq!(reloader["env"][0]["value"], r#"{"web":{"$$(tls)":{"type":"folder"}}}"#);
    assert_eq!(reloader["image"], "mirror/cmset:1");
    assert_eq!(injected(&again, &[&web]), again);
}

#[test]
fn a_second_call_leaves_room_for_a_later_webhooks_sidecar() {
    let range = json!({"metadata": {}, "spec": {"limits": [{"type": "Pod", "max": {"memory": "1Gi"}}]}});
    let rules =
        Rules { limit_ranges: vec![std::sync::Arc::new(serde_json::from_value(range).unwrap())], quotas: Vec::new() };
    let sidecar = Sidecar { rules, memory: Need::fixed(500 << 20, 24 << 20), ..sidecar() };
    let limited = |name: &str, memory: &str| json!({"name": name, "resources": {"limits": {"memory": memory}}});
    let web = set("web", json!({}));
    let mut pod = inject(&pod(json!({"containers": [limited("app", "512Mi")]})), &[&web], &sidecar).unwrap();
    pod["spec"]["containers"].as_array_mut().unwrap().push(limited("proxy", "256Mi"));
    let pod = inject(&pod, &[&web], &sidecar).unwrap();
    assert_eq!(pod["spec"]["initContainers"][0]["resources"]["limits"]["memory"], "256Mi");
}

#[test]
fn a_windows_pod_is_left_alone_unless_it_asks_for_injection() {
    let (web, pod) = (set("web", json!({})), pod(json!({"os": {"name": "windows"}})));
    assert_eq!(injected(&pod, &[&web]), pod);
    let asking = merged(pod, json!({"metadata": {"labels": {"cmset.dev/inject": "true"}}}));
    assert!(inject(&asking, &[&web], &sidecar()).unwrap_err().contains("only on Linux"));
}

#[test]
fn a_class_is_laid_over_the_built_in_reloader() {
    let class = json!({
        "image": "mirror/cmset:2",
        "imagePullSecrets": [{"name": "mirror"}],
        "resources": {"requests": {"cpu": 1}, "limits": {"memory": "12Mi"}},
        "env": [{"name": "A", "value": "b"}],
        "securityContext": {"runAsUser": 7, "readOnlyRootFilesystem": false},
    });
    let sidecar = sidecar().of_class(&serde_json::from_value(class).unwrap());
    let pod =
        inject(&pod(json!({"imagePullSecrets": [{"name": "own"}]})), &[&set("web", json!({}))], &sidecar).unwrap();
    let reloader = &pod["spec"]["initContainers"][0];
    assert_eq!(names(&pod["spec"]["imagePullSecrets"]), ["own", "mirror"]);
    assert_eq!((&reloader["image"], names(&reloader["env"])), (&json!("mirror/cmset:2"), vec!["A"]));
    let both = json!({"cpu": "1", "memory": "12Mi"});
    assert_eq!(reloader["resources"], json!({"requests": both, "limits": both}));
    let context = &reloader["securityContext"];
    assert_eq!(
        json!([context["runAsUser"], context["readOnlyRootFilesystem"], context["runAsNonRoot"]]),
        json!([7, false, true])
    );
}

#[test]
fn the_streams_ports_join_those_that_bypass_a_mesh() {
    let (istio, linkerd) = (Mesh::Istio.annotation(), Mesh::Linkerd.annotation());
    let pod = merged(pod(json!({})), json!({"metadata": {"annotations": {istio: "5432"}}}));
    let pod = inject(&pod, &[&set("web", json!({}))], &Sidecar { replica_port: 2, ..sidecar() }).unwrap();
    assert_eq!([istio, linkerd].map(|key| &pod["metadata"]["annotations"][key]), ["5432,1,2", "1,2"]);
}

#[test]
fn the_inject_label_overrides_the_selector_and_kube_system_needs_it() {
    let mut system = set("web", json!({}));
    system.metadata.namespace = Some("kube-system".into());
    for (label, in_shop, in_system) in [(None, true, false), (Some("true"), true, true), (Some("false"), false, false)]
    {
        let labels: Labels =
            serde_json::from_value(merged(json!({"app": "web"}), json!({"cmset.dev/inject": label}))).unwrap();
        assert_eq!(
            (selects(&set("web", json!({})), &labels), selects(&system, &labels)),
            (in_shop, in_system),
            "{label:?}"
        );
    }
}

#[test]
fn a_thousand_sets_need_few_webhooks_and_plain_selectors_one_look_up() {
    let exists = json!([{"key": "tier", "operator": "Exists"}]);
    for (more, clauses) in [(json!(null), 1), (exists, 1000)] {
        let selector = |index| json!({"matchLabels": {"app": format!("web-{index}")}, "matchExpressions": more});
        let sets: Vec<_> = (0..1000).map(|index| set("web", json!({"selector": selector(index)}))).collect();
        let entries = webhooks(sets.iter(), "cmset-system", "cmset", &[0; 700], "");
        let expressions: Vec<&str> =
            entries[1..].iter().map(|entry| entry["matchConditions"][0]["expression"].as_str().unwrap()).collect();
        let count = |words: &str| expressions.concat().matches(words).count();
        assert_eq!((count("web-"), count("request.namespace")), (1000, clauses));
        assert!(entries.len() < 8 && expressions.iter().all(|expression| expression.len() < 100_000));
    }
}

#[test]
fn a_huge_selector_takes_little_room_in_the_webhooks() {
    let huge = set("web", json!({"selector": {"matchLabels": {"k".repeat(200_000): "v"}}}));
    let entries = webhooks([&huge].into_iter(), "cmset-system", "cmset", &[], "");
    let expression = entries[1]["matchConditions"][0]["expression"].as_str().unwrap();
    assert!(expression.len() < 200 && expression.contains("shop") && expression.contains(r#"["web"]"#));
}

#[test]
fn a_pod_is_held_back_by_a_hook_only_if_its_files_are_at_hand_and_its_class_has_none() {
    let own = json!({"postStart": {"exec": {"command": ["own"]}}});
    for (expects_files, lifecycle, by_hook) in
        [(true, json!(null), true), (false, json!(null), false), (true, own, false)]
    {
        let class = serde_json::from_value(json!({"lifecycle": lifecycle})).unwrap();
        let sidecar = Sidecar { expects_files, class, ..sidecar() };
        let pod = inject(&pod(json!({})), &[&set("web", json!({}))], &sidecar).unwrap();
        let reloader = &pod["spec"]["initContainers"][0];
        let gates = [&reloader["lifecycle"]["postStart"], &reloader["startupProbe"]];
        assert_eq!(gates.map(|gate| gate["exec"]["command"][1] == "wait"), [by_hook, !by_hook]);
    }
}

#[test]
fn a_validator_pod_has_no_labels_claims_ports_or_token() {
    let web = set("web", json!({"load": {"strategy": "RestartAppContainers", "drain": "1s"}}));
    let mounts = json!([{"name": "data", "mountPath": "/data"}, {"name": "kube-api-access-x", "mountPath": "/token"}]);
    let original = pod(json!({
        "nodeName": "node1",
        "schedulerName": "batch",
        "affinity": {"nodeAffinity": {}, "podAntiAffinity": {}},
        "containers": [{"name": "app", "args": ["serve"], "ports": [{"containerPort": 80}], "volumeMounts": mounts}, {"name": "log"}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}, {"name": "kube-api-access-x", "projected": {}}],
    }));
    let original = injected(&original, &[&web]);
    let copy = validator_pod(&original, &web, &[&web], "app", &["check".into()], &sidecar()).unwrap();
    assert_eq!(copy["metadata"]["labels"], json!({"cmset.dev/inject": "false", "cmset.dev/validates": "web"}));
    assert_eq!(names(&copy["spec"]["initContainers"]), ["cmset-reloader"]);
    assert_eq!(names(&copy["spec"]["containers"][0]["volumeMounts"]), ["data", "cmset-set-web"]);
    assert_eq!(copy["spec"]["volumes"][0], json!({"name": "data", "emptyDir": {}}));
    assert_eq!(
        json!([copy["spec"]["schedulerName"], copy["spec"]["affinity"]]),
        json!(["batch", {"nodeAffinity": {}}])
    );
    for absent in [
        "/spec/nodeName",
        "/spec/readinessGates",
        "/spec/containers/0/args",
        "/spec/containers/0/ports",
        "/spec/containers/1",
    ] {
        assert_eq!(copy.pointer(absent), None, "{absent}");
    }
    let refusal = validator_pod(&original, &web, &[&web], "log", &[], &sidecar()).unwrap_err();
    assert!(matches!(&refusal, Unfit::Validator(why) if why.contains("does not mount the set")), "{refusal:?}");
}

#[test]
fn the_webhooks_cover_the_sets_that_they_were_made_for_and_no_others() {
    let by_label = |value: &str| set("web", json!({"selector": {"matchLabels": {"app": value}}}));
    let by_expression = |value: &str| {
        set("web", json!({"selector": {"matchExpressions": [{"key": "tier", "operator": "In", "values": [value]}]}}))
    };
    let odd = "a || b) in c";
    let mut sets: Vec<_> = (0..3000).map(|index| by_label(&format!("web-{index}"))).collect();
    sets.extend([by_expression("front"), by_label(odd), by_expression(odd)]);

    let webhooks = webhooks(sets.iter(), "cmset-system", "cmset", b"", "");
    let covered = Covered::by(webhooks.iter().filter_map(|it| it["matchConditions"][0]["expression"].as_str()));

    assert!(webhooks.len() > 3 && sets.iter().all(|set| covered.has(set)));
    let elsewhere = serde_json::from_value(merged(json!(sets[0]), json!({"metadata": {"namespace": "bank"}}))).unwrap();
    assert!(![by_label("web"), by_expression("back"), elsewhere].iter().any(|set| covered.has(set)));
}

fn with_variables() -> (Value, ConfigMapSet) {
    let sources = json!([{"prefix": "P_", "configMapRef": {"name": "chart", "optional": true}}, {"secretRef": {"name": "chart"}}]);
    let env = json!([{"replaceEnvFrom": "chart", "file": "$(a)/b.env"}, {"container": "app", "file": "c.env"}]);
    let pod = pod(json!({"containers": [{"name": "app", "envFrom": sources}, {"name": "other"}]}));
    (pod, set("web", json!({"containers": null, "env": env, "load": {"strategy": "OnCreate"}})))
}

fn secret_names(pod: &Value) -> Vec<String> {
    Injection::of(&read_spec(pod).unwrap()).secrets("web").iter().map(|secret| secret.name.clone()).collect()
}

#[test]
fn variables_keep_a_replaced_sources_place_and_no_two_pods_share_a_secret() {
    let (plain, web) = with_variables();
    let first = inject(&plain, &[&web], &Sidecar { expects_files: true, ..sidecar() }).unwrap();
    let copy = injected(&first, &[&web]);
    assert!(secret_names(&copy).iter().all(|name| !secret_names(&first).contains(name)));
    for pod in [first, copy] {
        let (secrets, injection) = (secret_names(&pod), Injection::of(&read_spec(&pod).unwrap()));
        let from = |name: &str| json!({"secretRef": {"name": name}});
        let expected = json!([merged(from(&secrets[0]), json!({"prefix": "P_"})), from("chart"), from(&secrets[1])]);
        assert_eq!(pod["spec"]["containers"][0], json!({"name": "app", "envFrom": expected}));
        assert_eq!((injection.consumers("web"), injection.misfit("web", &web.spec)), (["app"].into(), None));
        let reloader = &pod["spec"]["initContainers"][0];
        assert!(reloader["startupProbe"].is_object() && reloader["args"].to_string().contains("chart/$$(a)/b.env"));
    }
}

#[test]
fn a_set_without_env_leaves_no_trace_of_variables() {
    let (plain, web) = with_variables();
    let files_only = set("web", json!({}));
    let copy = injected(&injected(&plain, &[&web]), &[&files_only]);
    assert!(!copy.to_string().contains("variables") && !copy.to_string().contains("cmset-env"));
    assert_eq!(copy["spec"]["containers"][0]["envFrom"][0], json!({"prefix": "P_", "configMapRef": {"name": "chart"}}));
}

#[test]
fn an_entry_of_env_that_fits_no_container_is_named() {
    let entry = json!({"container": "app", "file": "a"});
    for (env, words) in [
        (json!([{"container": "ap", "file": "a"}]), "no container \"ap\""),
        (json!([{"replaceEnvFrom": "chrat", "file": "a"}]), "name one of [\"chart\"]"),
        (json!([entry, entry]), "twice"),
    ] {
        let refusal = inject(&with_variables().0, &[&set("web", json!({"env": env}))], &sidecar()).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn a_validator_gets_secrets_of_its_own() {
    let (plain, web) = with_variables();
    let model = injected(&plain, &[&web]);
    let copy = validator_pod(&model, &web, &[&web], "app", &["true".into()], &sidecar()).unwrap();
    assert!(secret_names(&copy).len() == 2 && secret_names(&model).iter().all(|name| !copy.to_string().contains(name)));
    assert!(validator_pod(&model, &web, &[&web], "other", &["true".into()], &sidecar()).is_err());
}

#[test]
fn a_container_with_variables_keeps_the_folder_that_it_started_on() {
    let mounts = json!([{"name": "config", "mountPath": "/etc/web"}, {"name": "tls", "mountPath": "/etc/web/tls"}]);
    let containers = ["app", "log"].map(|name| json!({"name": name, "volumeMounts": mounts}));
    let volumes = json!([{"name": "config", "configMap": {"name": "web"}}, {"name": "tls", "secret": {}}]);
    let replaces = json!({"containers": null, "replaceVolume": "config", "load": {"strategy": "RestartAppContainers"}});
    let web = set("web", merged(replaces.clone(), json!({"env": [{"container": "app", "file": "a"}]})));
    let sub_paths = |pod: &Value| [0, 1].map(|n| pod["spec"]["containers"][n]["volumeMounts"][0]["subPath"].clone());

    let pod = injected(&pod(json!({"containers": containers, "volumes": volumes})), &[&web]);
    assert_eq!(sub_paths(&pod), [json!("..data"), Value::Null]);
    assert_eq!(pod["spec"]["initContainers"][0]["env"][0]["value"], r#"{"web":{"tls":{"type":"unknown"}}}"#);
    assert_eq!(sub_paths(&injected(&pod, &[&set("web", replaces)])), [Value::Null, Value::Null]);
}
