//! Blocking, untyped calls to the API server. Polling with kubectl would cost more CPU than the pods get.

use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value;
use tokio::runtime::Runtime;

use super::{cluster_dir, items, text};

static CLIENT: LazyLock<(Runtime, kube::Client)> = LazyLock::new(|| {
    cluster_dir();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let client = runtime.block_on(kube::Client::try_default()).unwrap();
    (runtime, client)
});

/// The objects of one kind in one namespace.
pub struct Objects {
    path: String,
}

/// `namespace` is ignored for a kind that has none.
pub fn objects(namespace: &str, kind: &str) -> Objects {
    let plural = format!("{}s", kind.to_lowercase()).replace("ys", "ies").replace("sss", "sses");
    let version = api_version(kind);
    let root = if version.contains('/') { "apis" } else { "api" };
    let path = match kind {
        _ if version.starts_with("admissionregistration") || ["Namespace", "Node", "ReloaderClass"].contains(&kind) => {
            format!("/{root}/{version}/{plural}")
        }
        _ => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
    };
    Objects { path }
}

fn api_version(kind: &str) -> &'static str {
    match kind {
        "ConfigMapSet" | "ConfigRepository" | "ConfigRevision" | "ConfigHistory" | "ConfigNotifier"
        | "ReloaderClass" => "cmset.dev/v1alpha1",
        "Deployment" | "StatefulSet" | "DaemonSet" => "apps/v1",
        "Job" | "CronJob" => "batch/v1",
        "EndpointSlice" => "discovery.k8s.io/v1",
        "Role" => "rbac.authorization.k8s.io/v1",
        "Lease" => "coordination.k8s.io/v1",
        "PodDisruptionBudget" => "policy/v1",
        "MutatingWebhookConfiguration" | "ValidatingAdmissionPolicy" | "ValidatingAdmissionPolicyBinding" => {
            "admissionregistration.k8s.io/v1"
        }
        _ => "v1",
    }
}

impl Objects {
    #[track_caller]
    pub fn get(&self, name: &str) -> Value {
        self.try_get(name).unwrap()
    }

    pub fn try_get(&self, name: &str) -> Result<Value, String> {
        self.call("GET", &format!("/{name}"), "", &Value::Null)
    }

    #[track_caller]
    pub fn list(&self, labels: &str) -> Vec<Value> {
        self.try_list(labels).unwrap()
    }

    pub fn try_list(&self, labels: &str) -> Result<Vec<Value>, String> {
        let query = url::form_urlencoded::Serializer::new(String::new()).append_pair("labelSelector", labels).finish();
        Ok(items(&self.call("GET", &format!("?{query}"), "", &Value::Null)?["items"]).to_vec())
    }

    #[track_caller]
    pub fn names(&self) -> Vec<String> {
        self.list("").iter().map(|object| text(&object["metadata"]["name"])).collect()
    }

    pub fn try_apply(&self, mut object: Value) -> Result<Value, String> {
        object["apiVersion"] = api_version(&text(&object["kind"])).into();
        let suffix =
            format!("/{}?fieldManager=test&force=true&fieldValidation=Strict", text(&object["metadata"]["name"]));
        self.call("PATCH", &suffix, "application/apply-patch+yaml", &object)
    }

    /// Takes the object through admission, and stores nothing.
    pub fn dry_run(&self, mut object: Value) -> Result<Value, String> {
        object["apiVersion"] = api_version(&text(&object["kind"])).into();
        self.call("POST", "?dryRun=All", "application/json", &object)
    }

    #[track_caller]
    pub fn patch(&self, name: &str, patch: Value) {
        self.try_patch(name, patch).unwrap();
    }

    pub fn try_patch(&self, name: &str, patch: Value) -> Result<Value, String> {
        self.call("PATCH", &format!("/{name}?fieldValidation=Strict"), "application/merge-patch+json", &patch)
    }

    #[track_caller]
    pub fn delete(&self, name: &str) {
        self.try_delete(name).unwrap();
    }

    pub fn try_delete(&self, name: &str) -> Result<Value, String> {
        self.call("DELETE", &format!("/{name}"), "", &Value::Null)
    }

    pub fn call(&self, method: &str, suffix: &str, content_type: &str, body: &Value) -> Result<Value, String> {
        let request = hyper::Request::builder().method(method).uri(format!("{}{suffix}", self.path));
        let request = match body {
            Value::Null => request.body(Vec::new()),
            _ => request.header("content-type", content_type).body(body.to_string().into_bytes()),
        };
        let (runtime, client) = &*CLIENT;
        let answer = runtime.block_on(async {
            tokio::time::timeout(Duration::from_secs(30), client.request::<Value>(request.unwrap())).await
        });
        match answer {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(kube::Error::Api(status))) => Err(status.message),
            failure => Err(format!("{method} {}{suffix}: {failure:?}", self.path)),
        }
    }
}
