//! Carries out the steps of one pod's restarts in place, and opens its readiness gate.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::upgrades::Upgrader;
use crate::api::{Reason, Strategy};
use crate::controller::delivery::SessionTable;
use crate::controller::index::{PodInfo, Sets};
use crate::controller::reconcile::pod_writer::{Attempt, EVICTION_RETRY, PodWriter};
use crate::controller::reconcile::timing::RETRY;
use crate::inject::RELOADER;
use crate::k8s::{Key, Listener, error_message, has_code, is_refusal, until};
use crate::protocol::{SILENCE, SetReport};
use crate::restart::{self, Due, Record, Step};
use crate::revision::one_line;
use crate::rollout::Replacement;

const DELAYED: &str = "it has its new files, and restarts within a minute: the API server was down, so its Services may not know yet that it is drained";

pub struct Restarter {
    pub sets: Arc<Sets>,
    pub sessions: Arc<SessionTable>,
    pub writer: PodWriter,
    pub upgrader: Upgrader,
    /// When this replica took over.
    pub since: Instant,
}

impl Restarter {
    pub async fn run(&self, key: &Key) {
        let pods = &self.sessions.pods;
        let mut listener = Listener::to(key, &[&pods.changed, &self.sessions.pod_reported]);
        let (mut eviction, mut was_delayed) = (Attempt::First, false);
        let mut failed_start = pods.get(key).and_then(|pod| pod.failed_start.clone());
        while let Some(pod) = pods.get(key) {
            // A restart that is owed waits for its set to come back.
            pod.injection.sets().for_each(|set| listener.add(&self.sets.created_or_deleted, key.sibling(set)));
            if std::mem::replace(&mut failed_start, pod.failed_start.clone()) != pod.failed_start {
                self.explain_failed_start(&pod);
            }
            // Boxed, or each pod's task would have room for a whole Pod all its life.
            let requeue_after =
                Box::pin(self.reconcile(&pod, &mut eviction, &mut was_delayed)).await.unwrap_or_else(|error| {
                    if !has_code(&error, 409) && !has_code(&error, 404) {
                        tracing::warn!(error = %error_message(&error), "cannot update pod {key} for a restart");
                    }
                    Some(RETRY)
                });
            listener.wait_at_most(requeue_after).await;
        }
    }

    /// The kubelet's own event says only that the hook failed.
    fn explain_failed_start(&self, pod: &PodInfo) {
        if let Some((_, why)) = pod.failed_start.as_deref().filter(|_| !pod.terminating) {
            self.writer.events.warning(pod.reference(), Reason::NoFiles, why);
        }
    }

    /// Returns how long to wait if the pod does not change.
    async fn reconcile(
        &self,
        pod: &PodInfo,
        eviction: &mut Attempt,
        was_delayed: &mut bool,
    ) -> Result<Option<Duration>, kube::Error> {
        if pod.terminating || pod.finished {
            return Ok(None);
        }
        let due = due(&self.sets, pod, self.sessions.reports_of(pod).unwrap_or_default());
        // A reloader that has not found this replica yet may be connecting.
        let connected = Some(self.sessions.is_connected(pod)).filter(|is| *is || self.since.elapsed() > SILENCE);
        // The pods' watch may have begun after an outage, which the sets' has seen.
        let unsettled = self.sessions.pods.unsettled_for().max(self.sets.unsettled_for());
        match restart::step(&pod.subject(connected), &due, Timestamp::now()) {
            // Its Services may not have heard that it is drained.
            Step::Retag { .. } if !unsettled.is_zero() && pod.record.is_draining() => {
                if !std::mem::replace(was_delayed, true) {
                    self.writer.events.normal(pod.reference(), Reason::RestartDelayed, DELAYED);
                }
                Ok(Some(unsettled))
            }
            Step::Wait(None) => self.upgrader.reconcile(pod).await,
            Step::Wait(Some(time)) => Ok(Some(until(time))),
            Step::Record { record, in_service } => {
                self.writer.write_record(pod, &record, in_service).await.map(|()| None)
            }
            Step::Retag { record, images } => {
                *was_delayed = false;
                self.retag(pod, &due, &record, &images).await.map(|()| None)
            }
            Step::Evict { reason } => {
                let how = if pod.containers_ready { Replacement::Evict } else { Replacement::Delete };
                let why = format!("since it cannot be restarted in place: {reason}");
                self.writer.remove(pod, how, &why, std::mem::replace(eviction, Attempt::Repeated)).await;
                Ok(Some(EVICTION_RETRY))
            }
        }
    }

    async fn retag(
        &self,
        pod: &PodInfo,
        due: &[Due],
        record: &Record,
        images: &BTreeMap<String, String>,
    ) -> Result<(), kube::Error> {
        match self.writer.write_images(pod, record, images).await {
            Ok(()) => {
                let names: Vec<&str> = images.keys().map(String::as_str).collect();
                let message = format!("restarting {} in place", names.join(", "));
                self.writer.events.normal(pod.reference(), Reason::Restarting, &message);
                Ok(())
            }
            // An admission policy does not allow the image.
            Err(error) if is_refusal(&error) => {
                let reason = one_line(&format!("the new image string was refused: {}", error_message(&error)), 300);
                match restart::cannot_restart(&pod.subject(None), &due.iter().collect::<Vec<_>>(), &reason) {
                    Step::Record { record, in_service } => self.writer.write_record(pod, &record, in_service).await,
                    _ => Ok(()),
                }
            }
            Err(error) => Err(error),
        }
    }
}

/// The restarts that the pod's swaps call for.
fn due(sets: &Sets, pod: &PodInfo, set_reports: BTreeMap<String, SetReport>) -> Vec<Due> {
    let swaps = set_reports.into_iter().filter_map(|(set, set_report)| Some((set_report.restart_for?, set)));
    let due = swaps.filter_map(|(swapped_at, name)| {
        let load = sets.get(&pod.key.sibling(&name))?.spec.load.clone();
        let containers: BTreeSet<&str> = match load.strategy {
            Strategy::RestartReloaderContainer => BTreeSet::from([RELOADER]),
            _ => pod.injection.consumers(&name),
        };
        let containers = containers.into_iter().map(str::to_owned).collect();
        Some(Due { set: name, swapped_at, containers, drain: load.drain.unwrap_or_default().0 })
    });
    due.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::controller::samples::{Caches, of_web, pod, running, set};

    #[test]
    fn a_swap_restarts_the_containers_that_the_strategy_names_once_the_set_exists() {
        let swapped = || of_web(SetReport { restart_for: Some(Timestamp::UNIX_EPOCH), ..running('a') });
        for (strategy, container) in [("RestartAppContainers", "app"), ("RestartReloaderContainer", RELOADER)] {
            let web = set(json!({"spec": {"load": {"strategy": strategy}}}));
            let (sets, pod) = (Caches::with(&web).index.sets, PodInfo::from(pod("one", &web, json!({}))));

            assert_eq!(
                Vec::from_iter(due(&sets, &pod, swapped()).into_iter().flat_map(|due| due.containers)),
                [container]
            );
            assert!(due(&sets, &pod, of_web(running('a'))).is_empty());
            assert!(due(&Sets::default(), &pod, swapped()).is_empty());
        }
    }
}
