//! Metrics, read by a real Prometheus, and the alerts that rest on them.

use std::process::Command;

use crate::support::*;

#[test]
#[ignore = "needs promtool"]
fn the_alert_rules_are_valid_and_fire() {
    let alerts = project_file("deploy/helm/cmset/files/alerts.yaml");
    Command::new("promtool").args(["check", "rules"]).arg(alerts).succeed();
    Command::new("promtool").args(["test", "rules"]).arg(project_file("fixtures/alert-tests.yaml")).succeed();
}

#[test]
#[ignore = "needs a cluster"]
fn prometheus_sees_fetches_pods_rollbacks_and_one_leader() {
    let tenant = Tenant::new();
    tenant.start_web(2, json!({}));
    let second = tenant.stable("web", &tenant.repo.greet("two"));
    let first = text(&tenant.status("web")["progress"]["previousRevision"]);
    tenant.cmset(&["rollback", "web"]).succeed();

    let folder = tempfile::tempdir().unwrap();
    let targets: Vec<_> = controller::replicas().iter().map(|pod| format!("{}:8081", pod.ip())).collect();
    let job = json!({"job_name": "cmset", "scrape_interval": "1s", "static_configs": [{"targets": targets}]});
    std::fs::write(folder.path().join("prometheus.yml"), json!({"scrape_configs": [job]}).to_string()).unwrap();
    let address = format!("127.0.0.1:{}", git_server::unused_port());
    let flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address", &address];
    let _prometheus = Background::start(Command::new("prometheus").current_dir(&folder).args(flags));

    let here = format!(r#"object_namespace="{}""#, tenant.namespace);
    for query in [
        "sum(cmset_leader) == 1 and count(cmset_leader) == 2".to_owned(),
        format!(r#"cmset_pods{{{here}, set="web", revision="{first}"}} == 2"#),
        format!(r#"absent(cmset_pods{{{here}, revision="{second}"}})"#),
        format!(r#"cmset_condition{{{here}, name="web", type="Stalled", status="True", reason="RolledBack"}}"#),
        r#"sum(cmset_rollbacks_total{cause="requested"}) > 0"#.to_owned(),
        r#"sum(cmset_fetches_total{result="Succeeded"}) > 0"#.to_owned(),
        "sum(cmset_commit_to_pod_seconds_count) >= 2 and sum(cmset_streams) >= 2".to_owned(),
        "sum(cmset_admission_duration_seconds_count) >= 2".to_owned(),
        "min(cmset_ca_expiry_timestamp_seconds) > time()".to_owned(),
    ] {
        let encoded: String = url::form_urlencoded::byte_serialize(query.as_bytes()).collect();
        eventually(&query, || {
            let answer = http::get(&format!("http://{address}/api/v1/query?query={encoded}"))?;
            let found = serde_json::from_str::<Value>(&answer).unwrap()["data"]["result"][0].is_object();
            if found { Ok(()) } else { Err(answer) }
        });
    }
}
