//! What the chart renders. These need Helm or kubectl, and only the last needs a cluster.

use std::path::Path;
use std::process::Command;

use crate::support::installation::helm;
use crate::support::*;

const CHART: &str = "deploy/helm/cmset";

/// A chart's objects, with this values file and more arguments for Helm.
fn render(chart: &Path, values: &str, args: &[&str]) -> Result<Vec<Value>, String> {
    let mut template = helm(&["template", "cmset", "--kube-version=1.33.0", "--values=-"]);
    let manifests = template.arg(chart).args(args).input(values).attempt()?;
    Ok(manifests.split("\n---\n").map(|object| serde_yaml::from_str(object).unwrap()).collect())
}

fn rendered(values: &str) -> Result<Vec<Value>, String> {
    render(&project_file(CHART), values, &[])
}

fn deployment_spec(objects: &[Value]) -> &Value {
    &objects.iter().find(|it| it["kind"] == "Deployment").unwrap()["spec"]
}

fn pod_spec(objects: &[Value]) -> &Value {
    &deployment_spec(objects)["template"]["spec"]
}

/// The value of one of the controller's environment variables.
fn env(objects: &[Value], name: &str) -> String {
    text(&items(&pod_spec(objects)["containers"][0]["env"]).iter().find(|it| it["name"] == name).unwrap()["value"])
}

#[test]
#[ignore = "needs Helm"]
fn chart_renders_monitoring_objects_that_fit_its_service() {
    let of_kind = |objects: &[Value], kind: &str| objects.iter().find(|it| it["kind"] == kind).cloned();
    let plain = rendered("{}").unwrap();
    assert_eq!([of_kind(&plain, "ServiceMonitor"), of_kind(&plain, "PrometheusRule")], [None, None]);

    let objects = rendered("monitoring: {serviceMonitor: true, prometheusRule: true, labels: {team: a}}").unwrap();
    let [monitor, rule] = ["ServiceMonitor", "PrometheusRule"].map(|kind| of_kind(&objects, kind).unwrap());
    assert_eq!([&monitor, &rule].map(|it| text(&it["metadata"]["labels"]["team"])), ["a", "a"]);
    let alerts = std::fs::read(project_file("deploy/helm/cmset/files/alerts.yaml")).unwrap();
    assert_eq!(rule["spec"], serde_yaml::from_slice::<Value>(&alerts).unwrap());
    let is_scraped = |service: &&Value| {
        let mut labels = monitor["spec"]["selector"]["matchLabels"].as_object().unwrap().iter();
        labels.all(|(name, value)| service["metadata"]["labels"][name] == *value)
            && items(&service["spec"]["ports"]).iter().any(|it| it["name"] == monitor["spec"]["endpoints"][0]["port"])
    };
    assert_eq!(objects.iter().filter(|it| it["kind"] == "Service").filter(is_scraped).count(), 1);
}

#[test]
#[ignore = "needs Helm"]
fn chart_takes_a_number_as_a_tag_and_refuses_bad_values() {
    for (written, tag) in [("1234567", "1234567"), ("0", "0"), ("v1.2", "v1.2"), ("''", env!("CARGO_PKG_VERSION"))] {
        let objects = rendered(&format!("image: {{tag: {written}}}")).unwrap();
        assert_eq!(pod_spec(&objects)["containers"][0]["image"], format!("cmset:{tag}"));
    }
    for (values, field) in [
        ("replicas: 0", "replicas"),
        ("logFormat: xml", "logFormat"),
        ("replicaCount: 2", "replicaCount"),
        ("reloaderImage: {tag: 1.10}", "tag"),
        ("ports: {webhook: 443}", "webhook"),
        ("ports: {metrics: 9000}", "metrics"),
        ("hostNetwork: 'no'", "hostNetwork"),
        ("mesh: {istioNamespace: a/b}", "istioNamespace"),
        ("image: {tag: 1.10}", "tag"),
        ("image: {tag: 12345678901234567}", "tag"),
    ] {
        assert_mentions(&rendered(values).unwrap_err(), &["schema", field]);
    }
}

#[test]
#[ignore = "needs Helm"]
fn reloader_image_takes_what_it_lacks_from_the_controllers() {
    for (tag, reloader, expected) in [
        ("a", "{}", "big:a"),
        ("a", "{repository: small}", "small:a"),
        ("a", "{repository: small, tag: 1234567}", "small:1234567"),
        ("a", "{tag: b}", "big:b"),
        ("a@sha256:00", "{}", "big:a@sha256:00"),
        ("a@sha256:00", "{repository: small}", "small:a"),
    ] {
        let objects =
            rendered(&format!("image: {{repository: big, tag: '{tag}'}}\nreloaderImage: {reloader}")).unwrap();
        assert_eq!(env(&objects, "CMSET_RELOADER_IMAGE"), expected);
        assert_eq!(pod_spec(&objects)["containers"][0]["image"], format!("big:{tag}"));
    }
}

#[test]
#[ignore = "needs Helm"]
fn ports_move_in_the_container_and_not_in_the_services() {
    let objects = rendered("ports: {webhook: 7001, streams: 7002, hooks: 7003, health: 7004}").unwrap();

    let variables = ["WEBHOOK", "STREAM", "HOOKS", "HEALTH"].map(|name| env(&objects, &format!("CMSET_{name}_PORT")));
    assert_eq!(variables, ["7001", "7002", "7003", "7004"]);
    let ports = [("webhook", 7001), ("streams", 7002), ("hooks", 7003), ("health", 7004)];
    let ports = ports.map(|(name, port)| json!({"name": name, "containerPort": port}));
    assert_eq!(pod_spec(&objects)["containers"][0]["ports"], json!(ports));
    let services = |objects: Vec<Value>| objects.into_iter().filter(|it| it["kind"] == "Service").collect::<Vec<_>>();
    assert_eq!(services(objects), services(rendered("{}").unwrap()));
    assert_mentions(&rendered("ports: {hooks: 9443}").unwrap_err(), &["ports", "its own number"]);
}

#[test]
#[ignore = "needs Helm"]
fn host_network_keeps_cluster_dns_and_frees_a_nodes_ports_before_it_needs_them() {
    let network = |values: &str| {
        let objects = rendered(values).unwrap();
        let (pod, strategy) = (pod_spec(&objects), &deployment_spec(&objects)["strategy"]);
        json!([pod["hostNetwork"], pod["dnsPolicy"], strategy["rollingUpdate"]])
    };
    assert_eq!(network("{}"), json!([null, null, {"maxUnavailable": 0, "maxSurge": 1}]));
    assert_eq!(
        network("hostNetwork: true"),
        json!([true, "ClusterFirstWithHostNet", {"maxUnavailable": 1, "maxSurge": 0}])
    );
}

#[test]
#[ignore = "needs Helm"]
fn revision_label_and_mesh_namespaces_reach_the_controller() {
    let settings = |values: &str| {
        let objects = rendered(values).unwrap();
        ["CMSET_REVISION_LABEL", "CMSET_ISTIO_NAMESPACE", "CMSET_LINKERD_NAMESPACE"].map(|name| env(&objects, name))
    };
    assert_eq!(settings("{}"), ["true", "istio-system", "linkerd"]);
    assert_eq!(settings("{revisionLabel: false, mesh: {istioNamespace: a, linkerdNamespace: b}}"), ["false", "a", "b"]);
}

#[test]
#[ignore = "needs Helm"]
fn identity_is_left_to_a_platform_that_assigns_it() {
    let context = |values: &str, args: &[&str]| {
        pod_spec(&render(&project_file(CHART), values, args).unwrap())["securityContext"].clone()
    };
    let open_shift = ["--api-versions=security.openshift.io/v1"];
    let without_ids = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});

    assert_eq!(
        context("{}", &[]),
        objects::with(without_ids.clone(), json!({"runAsUser": 65532, "runAsGroup": 65532}))
    );
    assert_eq!(context("{}", &open_shift), without_ids);
    assert_eq!(context("podSecurityContext: {runAsUser: 1000680000}", &open_shift)["runAsUser"], 1_000_680_000);
    let nulls = "podSecurityContext: {runAsUser: null, runAsGroup: null, seccompProfile: null}";
    assert_eq!(context(nulls, &[]), json!({"runAsNonRoot": true}));
}

/// `helm upgrade --reuse-values` renders the new templates with the old chart's values.yaml.
#[test]
#[ignore = "needs Helm"]
fn values_that_the_first_release_lacks_have_their_defaults_when_absent() {
    let folder = tempfile::tempdir().unwrap();
    Command::new("cp").arg("-R").arg(project_file(CHART)).arg(folder.path()).succeed();
    let (chart, file) = (folder.path().join("cmset"), folder.path().join("cmset/values.yaml"));
    let mut values: serde_json::Map<String, Value> = serde_yaml::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    let released = "image imagePullSecrets replicas allowedGitHosts extraArgs extraEnv logFormat monitoring resources \
        cacheVolume podSecurityContext podAnnotations podLabels priorityClassName nodeSelector tolerations affinity";
    values.retain(|key, _| released.split(' ').any(|it| it == key));
    std::fs::write(file, json!(values).to_string()).unwrap();

    assert_eq!(render(&chart, "{}", &[]).unwrap(), rendered("{}").unwrap());
}

#[test]
#[ignore = "needs kubectl"]
fn kustomize_names_one_image_or_two() {
    let images = |components: &[&str]| {
        let overlay = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(project_file("deploy"), overlay.path().join("deploy")).unwrap();
        let images = json!([
            {"name": "cmset", "newName": "big", "newTag": "a"},
            {"name": "cmset-reloader", "newName": "small", "newTag": "b"},
        ]);
        let kustomization = json!({"resources": ["deploy"], "components": components, "images": images});
        std::fs::write(overlay.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();
        let manifests = Command::new("kubectl").arg("kustomize").arg(overlay.path()).succeed();
        let objects: Vec<Value> = manifests.split("\n---\n").map(|it| serde_yaml::from_str(it).unwrap()).collect();
        [text(&pod_spec(&objects)["containers"][0]["image"]), env(&objects, "CMSET_RELOADER_IMAGE")]
    };
    assert_eq!(images(&[]), ["big:a", "big:a"]);
    assert_eq!(images(&["deploy/small-reloader"]), ["big:a", "small:b"]);
}

#[test]
#[ignore = "needs a cluster"]
fn the_network_policy_opens_each_port_to_its_own_peers() {
    let policy = |values: &str| rendered(values).unwrap().into_iter().find(|it| it["kind"] == "NetworkPolicy");
    assert_eq!(policy(""), None);

    let peers = json!([{"ipBlock": {"cidr": "10.0.0.0/24"}}]);
    let policy = policy(&json!({"networkPolicy": {"enabled": true, "from": {"webhook": peers}}}).to_string()).unwrap();

    let rules =
        Vec::from_iter(items(&policy["spec"]["ingress"]).iter().map(|it| json!([it["ports"][0]["port"], it["from"]])));
    assert_eq!(json!(rules), json!([["webhook", peers], ["streams", null], ["hooks", null], ["health", null]]));
    controller::kubectl(&["create", "--dry-run=server", "--filename=-"]).input(&policy.to_string()).succeed();
}
