//! What the kubelets say of the controller's own pods.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Config;
use kube::{Api, Client};

use crate::k8s::lease::Member;
use crate::k8s::{Cache, Guarded, Key, Listener};

const SELECTOR: &str = "app.kubernetes.io/name=cmset";
const CONTAINER: &str = "controller";

struct ReplicaPod {
    is_terminating: bool,
    /// When its last runs started and ended, by its node's clock and in whole seconds.
    ended_runs: Vec<(Timestamp, Timestamp)>,
}

impl From<Pod> for ReplicaPod {
    fn from(pod: Pod) -> Self {
        let containers = pod.status.and_then(|status| status.container_statuses).into_iter().flatten();
        let states = containers.filter(|it| it.name == CONTAINER).flat_map(|it| [it.state, it.last_state]);
        let ends = states.filter_map(|state| state?.terminated);
        Self {
            is_terminating: pod.metadata.deletion_timestamp.is_some(),
            ended_runs: ends.filter_map(|end| Some((end.started_at?.0, end.finished_at?.0))).collect(),
        }
    }
}

pub struct ReplicaPods {
    namespace: String,
    cache: Cache<ReplicaPod>,
}

impl ReplicaPods {
    pub fn new(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), cache: Cache::default() }
    }

    pub async fn follow(&self, client: &Client) {
        let api = Api::<Guarded<Pod>>::namespaced(client.clone(), &self.namespace);
        self.cache.follow(api, Config::default().labels(SELECTOR), |_, _, _| {}).await;
    }

    /// Whether the run in which the member joined has ended. A status may still show the run before, but the member
    /// and its kubelet share a clock. A pod that is gone proves nothing, since a forced deletion waits for no process.
    pub fn has_ended(&self, member: &Member) -> bool {
        let pod = self.cache.get(&Key::new(&self.namespace, member.pod()));
        pod.is_some_and(|pod| pod.ended_runs.iter().any(|(start, end)| (*start..*end).contains(&member.joined)))
    }

    /// Returns when the pod is being deleted; never for a replica that runs in none.
    pub async fn deletion_of(&self, name: &str) {
        let key = Key::new(&self.namespace, name);
        let (listener, mut was_seen) = (Listener::to(&key, &[&self.cache.changed]), false);
        loop {
            match self.cache.get(&key) {
                Some(pod) if pod.is_terminating => return,
                Some(_) => was_seen = true,
                None if was_seen => return,
                None => {}
            }
            listener.wait().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_the_end_of_the_run_in_which_a_replica_joined_counts() {
        let at = |second: &str| format!("2026-01-01T00:00:{second}Z");
        let end = json!({"terminated": {"exitCode": 137, "startedAt": at("10"), "finishedAt": at("20")}});
        let status = |name| json!({"name": name, "image": "", "imageID": "", "ready": false, "restartCount": 1, "lastState": end});
        let pods = ReplicaPods::new("");
        for (pod, container) in [("a", CONTAINER), ("b", "git")] {
            let pod = json!({"metadata": {"name": pod}, "status": {"containerStatuses": [status(container)]}});
            pods.cache.insert(from_value::<Pod>(pod).unwrap());
        }
        let has_ended = |identity: &str, second: &str| {
            pods.has_ended(&Member {
                identity: identity.into(),
                address: String::new(),
                joined: at(second).parse().unwrap(),
            })
        };

        assert!(has_ended("a_1", "10.5") && has_ended("a_1", "19.9"));
        assert!(!has_ended("a_1", "20.1") && !has_ended("a_1", "05"));
        assert!(!has_ended("b_1", "15") && !has_ended("gone_1", "15"));
    }
}
