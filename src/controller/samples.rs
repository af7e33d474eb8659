//! Objects for the controller's unit tests, and caches that hold them. All are in the namespace `shop`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, Command, FromArgMatches};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::delivery::SessionTable;
use super::index::{Index, PodInfo, Sidecars};
use super::settings::Settings;
use crate::api::{ConfigMapSet, RevisionName};
use crate::inject::inject;
use crate::k8s::{Fence, Key};
use crate::protocol::{Assignment, Report, SetReport};

pub fn object<T: DeserializeOwned>(mut base: Value, changes: Value) -> T {
    json_patch::merge(&mut base, &changes);
    serde_json::from_value(base).unwrap()
}

pub fn key(name: &str) -> Key {
    Key::new("shop", name)
}

pub fn metadata(name: &str) -> Value {
    json!({"name": name, "namespace": "shop", "uid": format!("uid-{name}"), "generation": 1})
}

pub fn settings() -> Settings {
    let flags = ["-", "--namespace=cmset-system", "--pod-name=a", "--pod-ip=127.0.0.1", "--reloader-image=cmset:1"];
    Settings::from_arg_matches(&Settings::augment_args(Command::new("-")).get_matches_from(flags)).unwrap()
}

/// The set `web`, for the pods labelled `app: web`.
pub fn set(changes: Value) -> ConfigMapSet {
    let spec = json!({
        "source": {"git": {"repository": "config"}},
        "selector": {"matchLabels": {"app": "web"}},
        "containers": [{"name": "app", "mountPath": "/etc/web"}],
    });
    object(
        json!({"apiVersion": "cmset.dev/v1alpha1", "kind": "ConfigMapSet", "metadata": metadata("web"), "spec": spec}),
        changes,
    )
}

/// A revision of `web`.
pub fn revision(digit: char) -> RevisionName {
    format!("web-{}", digit.to_string().repeat(12)).parse().unwrap()
}

/// As its workload makes it.
pub fn plain_pod(name: &str, changes: Value) -> Value {
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata(name)});
    pod["metadata"]["labels"] = json!({"app": "web"});
    pod["spec"] = json!({"containers": [{"name": "app", "image": "app:1"}]});
    object(pod, changes)
}

/// A Ready pod, injected for `set`.
pub fn pod(name: &str, set: &ConfigMapSet, changes: Value) -> Pod {
    let mut pod = inject(&plain_pod(name, json!({})), &[set], &settings().sidecar()).unwrap();
    pod["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    object(pod, changes)
}

pub fn assignment(digit: char) -> Assignment {
    object(json!({"revision": revision(digit), "at": Timestamp::UNIX_EPOCH}), json!({}))
}

/// A reloader's report that it runs what it was assigned.
pub fn running(digit: char) -> SetReport {
    let report = Report { assigned: Some(assignment(digit)), active: Some(revision(digit)), ..Report::default() };
    SetReport { report, ..SetReport::default() }
}

pub fn of_web(set_report: SetReport) -> BTreeMap<String, SetReport> {
    [("web".to_owned(), set_report)].into()
}

/// What a replica that holds the Lease has in memory.
pub struct Caches {
    pub index: Index,
    pub sessions: Arc<SessionTable>,
    pub fence: Arc<Fence>,
}

impl Caches {
    pub fn with(set: &ConfigMapSet) -> Self {
        let (index, fence) = (Index::default(), Fence::until(Instant::now() + Duration::from_secs(3600)));
        index.sets.insert(set.clone());
        Self { index, sessions: SessionTable::new(Arc::default(), fence.clone(), Arc::default()), fence }
    }

    pub fn add_pod(&self, pod: Pod) -> Arc<PodInfo> {
        let key = Key::of(&pod.metadata);
        self.sessions.pods.insert(&self.index.sets, pod);
        self.sessions.pods.get(&key).unwrap()
    }

    pub fn sidecars(&self) -> Arc<Sidecars> {
        self.index.sidecars(settings().sidecar(), settings().limits)
    }
}
