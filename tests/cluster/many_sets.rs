//! The example of ten services in staging and production.

use std::collections::BTreeMap;
use std::process::Command;

use serde::Deserialize;

use crate::support::*;
use crate::variables::{VALUES, deployment};

const EXAMPLE: &str = "examples/many-sets";

fn by_helm(tenant: &Tenant, flags: &[&str]) -> String {
    Command::new("helm")
        .current_dir(tenant.repo.clone_dir().join(EXAMPLE))
        .args(["template", "helm"])
        .args(flags)
        .succeed()
}

fn by_kustomize(tenant: &Tenant, environment: &str) -> String {
    let folder = tenant.repo.clone_dir().join(EXAMPLE).join("kustomize").join(environment);
    Command::new("kubectl").arg("kustomize").arg(folder).succeed()
}

fn objects(manifests: &str) -> BTreeMap<String, Value> {
    let read = serde_yaml::Deserializer::from_str(manifests).map(|document| Value::deserialize(document).unwrap());
    read.map(|object| (text(&object["metadata"]["name"]), object)).collect()
}

#[test]
#[ignore = "needs a cluster"]
fn ten_services_go_through_staging_to_production_and_another_is_one_line() {
    let staging = Tenant::new();
    let (production, repo) = (staging.neighbour(), &staging.repo);
    let file = |path: &str| format!("{EXAMPLE}/{path}");
    let add_line = |path: &str| {
        let lines = std::fs::read_to_string(repo.clone_dir().join(file(path))).unwrap();
        repo.write(&file(path), format!("{lines}{}\n", lines.lines().last().unwrap().replace("shipping", "tax")));
    };
    repo.copy_from_project(EXAMPLE);
    add_line("helm/values.yaml");
    add_line("kustomize/base/services.yaml");
    let first = repo.push(&file("config/base/tax/app.env"), "RATE=19\n");
    repo.git(&["push", "origin", "main:production"]);

    let (for_staging, for_production) = (by_helm(&staging, &[]), by_kustomize(&staging, "production"));
    assert_eq!(objects(&for_staging), objects(&by_kustomize(&staging, "staging")));
    assert_eq!(objects(&for_production), objects(&by_helm(&staging, &["--values=helm/production.yaml"])));
    let mut check = Command::new(env!("CARGO_BIN_EXE_cmset"));
    assert_eq!(
        check.current_dir(repo.clone_dir()).args(["check", "-f", "-"]).input(&for_staging).succeed().lines().count(),
        11
    );
    for (tenant, manifests) in [(&staging, &for_staging), (&production, &for_production)] {
        tenant.apply_yaml(&manifests.replace("https://git.example.com/team/config.git", &repo.url()));
    }
    for tenant in [&staging, &production] {
        let sets = tenant.objects("ConfigMapSet").names();
        assert_eq!(sets.len(), 11);
        sets.iter().for_each(|set| drop(tenant.rolled_out(set, &first)));
        tenant.apply(deployment("payments", 1, "$LOG_LEVEL $PROVIDER ${RETRIES-}", json!({})));
    }
    staging.serves("payments", VALUES, &[("debug sandbox", 1)]);
    production.serves("payments", VALUES, &[("info live", 1)]);

    repo.push_edit(&file("config/base/payments/app.env"), "PROVIDER", "RETRIES=3\nPROVIDER");
    staging.serves("payments", VALUES, &[("debug sandbox 3", 1)]);
    production.assert_serves("payments", VALUES, &[("info live", 1)]);
    repo.git(&["push", "origin", "main:production"]);
    production.serves("payments", VALUES, &[("info live 3", 1)]);
    assert_eq!(production.cmset(&["cat", "payments", "app.env"]).succeed(), "LOG_LEVEL=info\nRETRIES=3\nPROVIDER=live");
    assert_mentions(&production.cmset(&["diff", "payments"]).succeed(), &["+RETRIES=3", " PROVIDER=live"]);
    assert_eq!(production.objects("ConfigRevision").names().len(), 12);
}
