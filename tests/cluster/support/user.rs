//! A user with few rights.

use tempfile::NamedTempFile;

use super::*;

/// A kubeconfig for the tenant's default service account, which has no rights yet.
pub fn kubeconfig(tenant: &Tenant) -> NamedTempFile {
    let own = tenant.kubectl(&["config", "view", "--minify", "--flatten", "--output=json"]).succeed();
    let mut config: Value = serde_json::from_str(&own).unwrap();
    config["users"][0]["user"] = json!({"token": tenant.kubectl(&["create", "token", "default"]).succeed()});
    config["contexts"][0]["context"]["namespace"] = tenant.namespace.as_str().into();
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    file
}

pub fn grant(tenant: &Tenant, role: &str, resource: &str) {
    let account = format!("{}:default", tenant.namespace);
    tenant.kubectl(&["create", "rolebinding", role, "--clusterrole", role, "--serviceaccount", &account]).succeed();
    let user = format!("system:serviceaccount:{account}");
    eventually("the grant", || tenant.kubectl(&["auth", "can-i", "watch", resource, "--as", &user]).attempt());
}
