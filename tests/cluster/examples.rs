//! The examples, applied as written, with real nginx and Prometheus. The others are in `analysis::real_apps`,
//! `many_sets`, `promotion` and `versions`.

use crate::support::http::Traffic;
use crate::support::*;

const NGINX_CONF: &str = "examples/nginx/config/nginx.conf";

#[test]
#[ignore = "needs a cluster"]
fn quickstart_serves_a_push() {
    let tenant = Tenant::new();
    tenant.apply_example("quickstart");
    tenant.serves("web", "/greeting.txt", &[("hello", 3)]);

    tenant.repo.push("examples/quickstart/config/greeting.txt", "bonjour");

    tenant.serves("web", "/greeting.txt", &[("bonjour", 3)]);
    let url = tenant.service_url("web", "/greeting.txt");
    assert_eq!(eventually("the Service to answer", || http::get(&url)), "bonjour");
}

#[test]
#[ignore = "needs a cluster"]
fn nginx_reloads_by_signal_under_load_with_no_failed_request() {
    let tenant = Tenant::new();
    tenant.apply_example("nginx");
    let before = tenant.ready_pods("nginx", 2);
    let url = tenant.service_url("nginx", "/");
    let traffic = [Traffic::start(url.clone()), Traffic::start(url)];

    for (old, new) in [("hello", "bonjour"), ("bonjour", "hola")] {
        tenant.rolled_out("nginx", &tenant.repo.push_edit(NGINX_CONF, old, new));
        tenant.serves("nginx", "/", &[(new, 2)]);
    }

    throughout(1, || tenant.assert_serves("nginx", "/", &[("hola", 2)]));
    traffic.into_iter().for_each(|client| client.assert_unbroken(&["hello", "bonjour", "hola"]));
    let after = tenant.pods("nginx");
    assert_eq!(identities(&after), identities(&before));
    assert_eq!(total_restarts(&after), 0);
}

#[test]
#[ignore = "needs a cluster"]
fn nginx_stops_a_broken_config_before_any_pod_gets_it() {
    let tenant = Tenant::new();
    let first = tenant.apply_example("nginx");
    let pods = tenant.ready_pods("nginx", 2);
    let good = tenant.rolled_out("nginx", &first);

    tenant.repo.push_edit(NGINX_CONF, "listen", "lisen");

    assert_mentions(&tenant.source_fails("nginx", "ValidationFailed"), &[r#"unknown directive "lisen""#]);
    assert_eq!(tenant.status("nginx")["targetRevision"], good);
    let names: Vec<_> = pods.iter().map(Pod::name).collect();
    eventually_eq("the namespace's pods", names.clone(), || tenant.objects("Pod").names());
    for name in &names {
        let conf =
            tenant.kubectl(&["exec", name, "--container=nginx", "--", "cat", "/etc/nginx/live/nginx.conf"]).succeed();
        assert_mentions(&conf, &["listen 8080"]);
    }

    tenant.repo.push_edit(
        NGINX_CONF,
        "lisen 8080;\n\n        location / {\n            return 200 \"hello",
        "listen 8080;\n\n        location / {\n            return 200 \"fixed",
    );
    tenant.serves("nginx", "/", &[("fixed", 2)]);
}

#[test]
#[ignore = "needs a cluster"]
fn prometheus_reloads_by_http_and_a_rule_that_it_refuses_is_rolled_back() {
    const RULES: &str = "examples/prometheus/config/rules/alerts.yml";
    let tenant = Tenant::new();
    tenant.apply_example("prometheus");
    let pod = tenant.ready_pods("prometheus", 1).remove(0);
    let get = |path: &str| http::get(&format!("http://{}:9090{path}", pod.ip())).unwrap();
    assert_mentions(&get("/api/v1/rules"), &["TargetDown"]);

    let good = tenant.stable("prometheus", &tenant.repo.push_edit(RULES, "TargetDown", "TargetGone"));
    assert_mentions(&get("/api/v1/rules"), &["TargetGone"]);

    let bad = tenant.repo.push_edit(RULES, "up == 0", "up ==");

    assert_mentions(&tenant.rolled_back("prometheus"), &[&bad[..7], "failed to reload config"]);
    eventually_eq("the pod's revision", [good.as_str(); 2], || {
        ["assigned", "active"].map(|field| tenant.pods("prometheus")[0].reported("prometheus", field))
    });
    eventually_eq("that the good rules are loaded again", true, || {
        get("/metrics").contains("prometheus_config_last_reload_successful 1")
    });
    assert_mentions(&get("/api/v1/rules"), &["TargetGone", "up == 0"]);
    assert_eq!(tenant.pods("prometheus")[0].all_restarts(), 0);
}

#[test]
#[ignore = "needs a cluster"]
fn restart_example_takes_a_push_through_its_canary() {
    let tenant = Tenant::new();
    let first = tenant.apply_example("restart");
    let before = tenant.ready_pods("shop", 3);
    tenant.stable("shop", &first);

    let commit = tenant.repo.push("examples/restart/config/shop.env", "GREETING=bonjour\n");

    tenant.serves("shop", "/greeting.txt", &[("bonjour", 1), ("hello", 2)]);
    tenant.rolled_out("shop", &commit);
    tenant.assert_serves("shop", "/greeting.txt", &[("bonjour", 3)]);
    assert_eq!(identities(&tenant.pods("shop")), identities(&before));
}

#[test]
#[ignore = "needs a cluster"]
fn each_run_of_the_cronjob_gets_the_current_config() {
    let tenant = Tenant::new();
    let run = |job: &str, commit: &str| {
        tenant.rolled_out("report", commit);
        tenant.kubectl(&["create", "job", job, "--from=cronjob/report"]).succeed();
        tenant.job_output(job)
    };
    assert_eq!(run("first", &tenant.apply_example("cronjob")), "Daily report");
    assert_eq!(run("second", &tenant.repo.push("examples/cronjob/config/title.txt", "News")), "News");
}

/// This cluster's network enforces no policy, so only their fit to the installation is shown.
#[test]
#[ignore = "needs a cluster"]
fn network_policies_are_accepted_and_name_the_controllers_labels_and_ports() {
    let tenant = Tenant::new();
    let apply = |file: &str| -> Value {
        let mut kubectl = tenant.kubectl(&["apply", "--output=json", "--filename"]);
        serde_json::from_str(&kubectl.arg(project_file(file)).succeed()).unwrap()
    };
    let (egress, ingress) = (apply("examples/network-policy.yaml"), apply("examples/network-policy-controller.yaml"));
    let replica = controller::leader().0;

    for selector in [&egress["spec"]["egress"][0]["to"][0]["podSelector"], &ingress["spec"]["podSelector"]] {
        for (label, value) in selector["matchLabels"].as_object().unwrap() {
            assert_eq!(&replica["metadata"]["labels"][label], value);
        }
    }
    let served: Vec<_> =
        items(&replica["spec"]["containers"][0]["ports"]).iter().map(|it| &it["containerPort"]).collect();
    let allowed =
        items(&ingress["spec"]["ingress"]).iter().flat_map(|rule| items(&rule["ports"])).map(|it| &it["port"]);
    assert_eq!(allowed.collect::<Vec<_>>(), served);
    assert_eq!(&egress["spec"]["egress"][0]["ports"][0]["port"], served[1]);
}
