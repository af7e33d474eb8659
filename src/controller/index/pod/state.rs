//! What a plan of one set is told about a pod.

use jiff::Timestamp;

use super::PodInfo;
use crate::api::{ConfigMapSet, Strategy};
use crate::inject::RELOADER;
use crate::protocol::SetReport;
use crate::rollout::PodState;

impl PodInfo {
    /// The pod as the planner sees it, with its reloader's last word if there is one.
    pub fn state(
        &self,
        set: &ConfigMapSet,
        set_report: Option<&SetReport>,
        connected_at: Option<Timestamp>,
    ) -> PodState {
        let name = set.metadata.name.as_deref().unwrap_or_default();
        let consumers = self.injection.consumers(name);
        let containers = || consumers.iter().filter_map(|name| Some((*name, self.containers.get(*name)?)));
        let crashes = containers().filter_map(|(name, container)| self.record.crash(name, container));
        let crashes = crashes.chain(consumers.iter().filter_map(|name| self.init_failures.get(*name)));
        // Without a readiness probe, a pod can stay Ready through a restart.
        let started = containers().filter_map(|(_, container)| container.running_since).max();
        let running_init = self.running_init.as_deref().filter(|(name, _)| consumers.contains(name.as_str()));
        let restart_is_due =
            set_report.and_then(|set_report| set_report.restart_for).is_some_and(|swap| self.record.is_due(name, swap));
        let is_coming_back = containers().any(|(name, container)| {
            let unready_since = self.unready_since.filter(|_| self.record.was_stopped_late(name, container));
            unready_since.is_some_and(|since| container.running_since.is_none_or(|started| started >= since))
        });
        PodState {
            name: self.key.name.clone(),
            labels: self.labels.clone(),
            node_labels: None,
            created: self.created,
            pin: self.pin(name).cloned(),
            of_job: self.of_job,
            bound_to_folder: self.injection.is_bound_to_folder(
                name,
                set.spec.load.strategy,
                self.record.skipped.is_none(),
            ),
            has_owner: self.owner.is_some(),
            terminating: self.terminating,
            deleted_at: self.deleted_at,
            node_lost: self.marked_lost && connected_at.is_none(),
            marked_unready: self.marked_lost,
            outdated: self.injection.misfit(name, &set.spec).or_else(|| self.record.skipped.clone()),
            unready_since: self.unready_since,
            running_since: started.or(running_init.map(|(_, since)| *since)),
            excused: self.excused,
            other_sets: self.injection.sets().filter(|other| *other != name).map(str::to_owned).collect(),
            started: self.containers.get(RELOADER).is_some_and(|reloader| !reloader.run.is_empty()),
            ready_since: self.ready_since.map(|since| since.max(started.unwrap_or(since))),
            crash: crashes.max_by_key(|crash| crash.at).cloned(),
            restarting: restart_is_due || self.record.is_under_way() || self.awaits_reloader || is_coming_back,
            connected: connected_at.is_some(),
            connected_at,
            scheduled: self.node.is_some(),
            assignment: set_report.and_then(|set_report| set_report.report.assigned.clone()),
            report: set_report.map(|set_report| set_report.report.clone()),
            readings: set_report.and_then(|set_report| set_report.readings.clone()),
        }
    }

    /// A `subPath` mount stays on the folder that its container started with, and the reloader keeps that for only
    /// one swap. So no other swap may follow until the restart, as long as that is sure to come.
    pub fn must_restart_first(&self, set: &ConfigMapSet, set_report: &SetReport, state: &PodState) -> bool {
        let name = set.metadata.name.as_deref().unwrap_or_default();
        if set.spec.load.strategy != Strategy::RestartAppContainers
            || self.injection.mounting_part(name).next().is_none()
        {
            return false;
        }
        let report = &set_report.report;
        let assigned = state.assignment.as_ref().map(|assignment| &assignment.revision);
        let is_swapping = report.active.is_some() && assigned != report.active.as_ref() && report.error.is_none();
        let is_due = is_swapping || set_report.restart_for.is_some_and(|swap| self.record.is_due(name, swap));
        let mut consumers = self.injection.consumers(name).into_iter().filter_map(|name| self.containers.get(name));
        let can_restart = consumers.all(|container| !container.run.is_empty() && !container.pulling);
        self.injection.mounting_part(name).any(|name| {
            let running = self.containers.get(name).filter(|container| container.running_since.is_some());
            running.is_some_and(|container| (is_due && can_restart) || self.record.is_ending(name, container))
        })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pod_that_only_its_restarted_reloader_keeps_unready_counts_as_restarting() {
        for app_is_ready in [true, false] {
            let status = |name: &str, ready: bool| {
                let end = json!({"terminated": {"exitCode": 137, "finishedAt": "2026-01-01T00:00:00Z"}});
                json!([{"name": name, "ready": ready, "image": "", "imageID": "", "restartCount": 1, "lastState": end}])
            };
            let statuses = json!({"initContainerStatuses": status(RELOADER, false), "containerStatuses": status("app", app_is_ready)});
            let pod: Pod = from_value(json!({"status": statuses})).unwrap();
            let set = from_value(json!({"metadata": {}, "spec": {"source": {}, "selector": {}}})).unwrap();
            assert_eq!(PodInfo::from(pod).state(&set, None, None).restarting, app_is_ready);
        }
    }
}
