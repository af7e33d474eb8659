//! Copies a reloader's report onto its pod, for people and metrics. No rollout waits for these writes; to the leader, one
//! shows that the reloader has connected.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use crate::api::{RevisionName, keys};
use crate::controller::delivery::SessionTable;
use crate::controller::index::PodInfo;
use crate::controller::reconcile::timing::RETRY;
use crate::inject::PodSetStatus;
use crate::k8s::{Activity, Key, Listener, WithTimeout, error_message, has_code, version_of};
use crate::protocol::SetReport;

/// Reports that follow one another this closely become one write.
const COALESCE: Duration = Duration::from_millis(300);
/// How long the watch may take to show a write, before it is made again.
const LONGEST_ECHO: Duration = Duration::from_secs(30);
pub const CONCURRENT_WRITES: usize = 8;

pub struct Annotator {
    pub client: Client,
    pub sessions: Arc<SessionTable>,
    pub writes: Arc<Semaphore>,
    /// Writes keep the API server and the watch busy, so they wait while a revision is sent to many pods.
    pub activity: Arc<Activity>,
    pub revision_label: bool,
}

impl Annotator {
    pub async fn run(&self, key: &Key) {
        let pods = &self.sessions.pods;
        let listener = Listener::to(key, &[&pods.changed, &self.sessions.pod_reported]);
        loop {
            sleep(COALESCE).await;
            match self.reconcile(key).await {
                Ok(None) => listener.wait().await,
                Ok(Some(written)) => {
                    let echo = async {
                        while pods.is_older(key, written) {
                            listener.wait().await;
                        }
                    };
                    drop(timeout(LONGEST_ECHO, echo).await);
                }
                Err(error) => {
                    if !has_code(&error, 404) {
                        tracing::warn!(error = %error_message(&error), "cannot annotate pod {key}");
                    }
                    sleep(RETRY * 5).await;
                }
            }
        }
    }

    /// Returns the pod's new resourceVersion, if it was written.
    async fn reconcile(&self, key: &Key) -> Result<Option<u64>, kube::Error> {
        // Even the comparison waits for a permit, since a burst brings one for each pod.
        let (due, _permit) = (Instant::now(), self.writes.acquire().await);
        self.activity.quiet(due).await;
        let pod = self.sessions.pods.get(key).filter(|pod| !pod.terminating);
        let Some(patch) = pod.and_then(|pod| patch(&pod, &self.sessions.reports_of(&pod)?, self.revision_label)) else {
            return Ok(None);
        };
        // Boxed, or each pod's task would have room for a request all its life.
        let write = Box::pin(async {
            let api = Api::<Pod>::namespaced(self.client.clone(), &key.namespace);
            api.patch_metadata(&key.name, &PatchParams::default(), &Patch::Merge(patch)).with_timeout().await
        });
        write.await.map(|written| Some(version_of(&written.metadata)))
    }
}

/// `None` if the pod shows the reports already.
fn patch(pod: &PodInfo, set_reports: &BTreeMap<String, SetReport>, revision_label: bool) -> Option<Value> {
    let mut statuses = BTreeMap::new();
    let mut labels = Map::new();
    for (set, set_report) in set_reports.iter().filter(|(_, set_report)| set_report.report != Default::default()) {
        let report = &set_report.report;
        let set_status = PodSetStatus {
            assigned: report.assigned.as_ref().map(|assigned| assigned.revision.clone()),
            active: report.active.clone(),
            last_known_good: report.last_known_good.clone(),
            error: report.error.clone(),
            version: report.assigned.as_ref().and_then(|assigned| assigned.version.clone()),
        };
        statuses.insert(set, set_status);
        let (label, digits) =
            (keys::revision_label(set), report.active.as_ref().filter(|_| revision_label).map(RevisionName::digits));
        if pod.labels.get(&label).map(String::as_str) != digits {
            labels.insert(label, json!(digits));
        }
    }
    let annotation = (!statuses.is_empty()).then(|| PodSetStatus::annotation(&statuses))?;
    let lags = !labels.is_empty() || pod.status_annotation.as_ref() != Some(&annotation);
    lags.then(|| json!({"metadata": {"uid": pod.uid, "labels": labels, "annotations": {keys::POD_STATUS: annotation}}}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::samples::{of_web, pod, running, set};

    #[test]
    fn a_pod_is_written_only_while_it_shows_another_report() {
        let with = |changes: Value| PodInfo::from(pod("one", &set(json!({})), changes));
        let label = keys::revision_label("web");
        assert_eq!(patch(&with(json!({})), &of_web(SetReport::default()), true), None);

        let first = patch(&with(json!({})), &of_web(running('a')), true).unwrap();
        assert_eq!(first["metadata"]["labels"][&label], "aaaaaaaaaaaa");
        let written = with(first);
        assert_eq!(patch(&written, &of_web(running('a')), true), None);
        assert!(patch(&written, &of_web(running('b')), true).is_some());
        let unlabelled = patch(&written, &of_web(running('a')), false).unwrap();
        assert_eq!(unlabelled["metadata"]["labels"], json!({label: null}));
    }
}
