//! Copies a reloader's report onto its pod, for people and metrics. Nothing waits for these writes or reads them back.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::{RETRY, Term};
use crate::api::{RevisionName, keys};
use crate::controller::notify::Topic;
use crate::controller::pod::PodInfo;
use crate::inject::View;
use crate::k8s::{Key, WithTimeout, has_code, version_of};

/// Reports that follow one another this closely become one write.
const COALESCE: Duration = Duration::from_millis(300);
const LONGEST_HOLD: Duration = Duration::from_secs(5);
/// How long the watch may take to show a write, before it is made again.
const LONGEST_ECHO: Duration = Duration::from_secs(30);
const CONCURRENT_WRITES: usize = 8;

/// Writes keep the API server and the watch busy, so they wait while a revision is sent to many pods.
pub struct WriteLimiter {
    semaphore: Semaphore,
    /// The first and the last moment of the latest burst.
    burst: Mutex<(Instant, Instant)>,
}

impl Default for WriteLimiter {
    fn default() -> Self {
        Self { semaphore: Semaphore::new(CONCURRENT_WRITES), burst: Mutex::new((Instant::now(), Instant::now())) }
    }
}

impl WriteLimiter {
    pub fn hold_back(&self) {
        let (now, mut burst) = (Instant::now(), self.burst.lock());
        *burst = (if now > burst.1 + COALESCE { now } else { burst.0 }, now);
    }

    async fn acquire(&self) -> Option<SemaphorePermit<'_>> {
        let permit = self.semaphore.acquire().await.ok();
        let end_of_hold = || {
            let (first, last) = *self.burst.lock();
            Some((last + COALESCE).min(first + LONGEST_HOLD)).filter(|end| Instant::now() < *end)
        };
        while let Some(end) = end_of_hold() {
            tokio::time::sleep_until(end).await;
        }
        permit
    }
}

pub async fn run(term: &Term, key: &Key) {
    let context = &term.context;
    let listener = context.notifications.listen([Topic::Pod(key.clone()), Topic::Reports(key.clone())]);
    loop {
        tokio::time::sleep(COALESCE).await;
        // Even the comparison waits for a permit, since a burst brings one for each pod.
        let permit = term.pod_annotations.acquire().await;
        let Some(patch) = context.pods.get(key).and_then(|pod| patch(term, &pod)).filter(|_| term.is_current()) else {
            drop(permit);
            listener.wait().await;
            continue;
        };
        let api = context.api::<Pod>(&key.namespace);
        let (patch, params) = (Patch::Merge(patch), PatchParams::default());
        // Boxed, or each pod's task would have room for a request all its life.
        let outcome = Box::pin(api.patch_metadata(&key.name, &params, &patch).with_timeout())
            .await
            .map(|written| version_of(&written.metadata));
        drop(permit);
        if let Ok(written) = &outcome {
            let echo = async {
                while context.pods.is_older(key, *written) {
                    listener.wait().await;
                }
            };
            drop(tokio::time::timeout(LONGEST_ECHO, echo).await);
        }
        if let Err(error) = outcome {
            if !has_code(&error, 404) {
                tracing::warn!(%error, "cannot annotate pod {key}");
            }
            tokio::time::sleep(RETRY * 5).await;
        }
    }
}

/// `None` if the pod shows the report already.
fn patch(term: &Term, pod: &PodInfo) -> Option<Value> {
    let set_reports = term.set_reports(pod).filter(|_| !pod.terminating)?;
    let mut views = BTreeMap::new();
    let mut labels = Map::new();
    for (set, set_report) in set_reports.iter().filter(|(_, set_report)| set_report.report != Default::default()) {
        let report = &set_report.report;
        let view = View {
            assigned: report.assigned.as_ref().map(|assigned| assigned.revision.clone()),
            active: report.active.clone(),
            last_known_good: report.last_known_good.clone(),
            error: report.error.clone(),
            version: report.assigned.as_ref().and_then(|assigned| assigned.version.clone()),
        };
        views.insert(set, view);
        let (label, digits) = (
            keys::revision_label(set),
            report.active.as_ref().filter(|_| term.context.settings.revision_label).map(RevisionName::digits),
        );
        if pod.labels.get(&label).map(String::as_str) != digits {
            labels.insert(label, json!(digits));
        }
    }
    let annotation = (!views.is_empty()).then(|| View::annotation(&views))?;
    let lags = !labels.is_empty() || pod.view.as_ref() != Some(&annotation);
    lags.then(|| json!({"metadata": {"uid": pod.uid, "labels": labels, "annotations": {keys::POD_STATUS: annotation}}}))
}
