//! What the controller keeps of a pod.

mod conditions;
mod containers;
mod excuses;
mod workload;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::ResourceExt;

use self::conditions::{condition, is_true};
use self::containers::{failed_start, last_end, pull, read_containers};
pub use self::excuses::PULL_FAILURES;
use self::excuses::is_excused;
pub use self::workload::workload;
use crate::api::{ConfigMapSet, Labels, Resources, Strategy, keys};
use crate::inject::{Injection, RELOADER, is_for_windows, read_resources};
use crate::k8s::Key;
use crate::protocol::SetReport;
use crate::restart::class_upgrade::Pull;
use crate::restart::{Container, Record, Subject, is_rewrite_of};
use crate::rollout::{Crash, PodState};

#[derive(Clone, PartialEq)]
pub struct PodInfo {
    pub key: Key,
    pub uid: String,
    pub resource_version: String,
    pub labels: Arc<Labels>,
    pub injection: Injection,
    /// The uid of the controller that would replace it.
    pub owner: Option<String>,
    /// In words; empty unless it is injected.
    pub workload: Box<str>,
    pub terminating: bool,
    deleted_at: Option<Timestamp>,
    pub finished: bool,
    pub containers_ready: bool,
    pub record: Record,
    /// The annotation `cmset.dev/status`.
    pub status_annotation: Option<String>,
    pub node: Option<String>,
    /// The resources that the kubelet has given the reloader, and why it will not give it others.
    pub granted: Option<Resources>,
    pub resize_refusal: Option<String>,
    /// Why it is waiting with a resize, or failing at it, and since when. Either may pass.
    pub resize_delay: Option<Box<(String, Timestamp)>>,
    /// The attempt for which the leader has marked it for an upgrade.
    pub upgrade_mark: Option<Box<str>>,
    /// For a pod that pulls a class's image.
    pub pull: Option<Pull>,
    /// While the app has not started: the reloader's last run that ended, and why it had no files.
    pub failed_start: Option<Box<(String, String)>>,
    pub created: Timestamp,
    /// By set.
    pins: BTreeMap<String, String>,
    pub of_job: bool,
    pub is_for_windows: bool,
    /// The image that cmset first asked for its reloader. A pod from an earlier release does not say.
    injected_image: Option<String>,
    ready_since: Option<Timestamp>,
    unready_since: Option<Timestamp>,
    /// It is unready for a reason that no revision can have.
    excused: bool,
    pub marked_lost: bool,
    in_service: bool,
    /// Only its reloader, which has ended once, keeps it from being Ready. No revision is to blame for that.
    awaits_reloader: bool,
    /// Only for an injected pod.
    containers: BTreeMap<String, Container>,
    init_containers: Vec<String>,
    /// The plain init container that runs now, and since when.
    running_init: Option<Box<(String, Timestamp)>>,
    /// The failures of plain init containers, by name.
    init_failures: BTreeMap<String, Crash>,
}

impl From<Pod> for PodInfo {
    fn from(mut pod: Pod) -> Self {
        let (spec, status) = (pod.spec.take().unwrap_or_default(), pod.status.take().unwrap_or_default());
        let injection = Injection::of(&spec);
        let (containers, init_failures) =
            if injection.is_injected() { read_containers(&spec, &status) } else { Default::default() };
        let inits = spec.init_containers.iter().flatten().map(|init| &init.name);
        let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
        let created = pod.creation_timestamp().map_or(Timestamp::UNIX_EPOCH, |time| time.0);
        let ready = condition(&status, "Ready");
        let containers_ready = is_true(&status, "ContainersReady");
        let unready = ready.filter(|ready| ready.status != "True");
        let unready_since = unready.map(|ready| ready.last_transition_time.as_ref().map_or(created, |time| time.0));
        // The node controller turns Ready off and leaves the rest, which a kubelet does only for a readiness gate.
        let marked_lost =
            containers_ready && unready.is_some_and(|it| it.reason.as_deref() != Some("ReadinessGatesNotReady"));
        let reloader = status.init_container_statuses.iter().flatten().find(|status| status.name == RELOADER);
        let pin_prefix = keys::commit_pin("");
        let pins = pod
            .annotations()
            .iter()
            .filter_map(|(key, sha)| Some((key.strip_prefix(&pin_prefix)?.to_owned(), sha.clone())));
        Self {
            key: Key::of(&pod.metadata),
            uid: pod.uid().unwrap_or_default(),
            resource_version: pod.resource_version().unwrap_or_default(),
            owner: owner.map(|owner| owner.uid.clone()),
            workload: if injection.is_injected() { workload(&pod.metadata).into() } else { Box::default() },
            of_job: owner.is_some_and(|owner| owner.kind == "Job"),
            is_for_windows: is_for_windows(&spec),
            injected_image: pod.annotations().get(keys::RELOADER_IMAGE).cloned(),
            node: spec.node_name.clone(),
            granted: reloader
                .and_then(|reloader| reloader.resources.as_ref())
                .map(|granted| read_resources(Some(granted))),
            resize_refusal: condition(&status, "PodResizePending")
                .filter(|pending| pending.reason.as_deref() == Some("Infeasible"))
                .map(|pending| pending.message.clone().unwrap_or_default()),
            resize_delay: ["PodResizePending", "PodResizeInProgress"].into_iter().find_map(|kind| {
                let delay =
                    condition(&status, kind).filter(|it| matches!(it.reason.as_deref(), Some("Deferred" | "Error")))?;
                Some(Box::new((delay.message.clone()?, delay.last_transition_time.as_ref()?.0)))
            }),
            upgrade_mark: pod.annotations().get(keys::UPGRADE).map(|attempt| attempt.as_str().into()),
            pull: pod.labels().contains_key(keys::PREDOWNLOAD).then(|| pull(&status)),
            failed_start: reloader
                .filter(|_| !is_true(&status, "Initialized"))
                .and_then(|reloader| failed_start(reloader).map(Box::new)),
            terminating: pod.metadata.deletion_timestamp.is_some(),
            deleted_at: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
            finished: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
            record: pod
                .annotations()
                .get(keys::RESTART)
                .and_then(|text| serde_json::from_str(text).ok())
                .unwrap_or_default(),
            status_annotation: pod.annotations().get(keys::POD_STATUS).cloned(),
            pins: pins.collect(),
            ready_since: ready
                .filter(|ready| ready.status == "True")
                .map(|ready| ready.last_transition_time.as_ref().map_or(created, |time| time.0)),
            unready_since,
            excused: marked_lost || unready_since.is_some_and(|since| is_excused(&spec, &status, since)),
            marked_lost,
            in_service: is_true(&status, keys::IN_SERVICE),
            awaits_reloader: reloader.is_some_and(|reloader| !reloader.ready && last_end(reloader).is_some())
                && status.container_statuses.iter().flatten().all(|container| container.ready),
            init_containers: inits.filter(|name| containers.contains_key(*name)).cloned().collect(),
            running_init: status.init_container_statuses.iter().flatten().find_map(|init| {
                let since = init.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0;
                (injection.is_injected() && !containers.contains_key(&init.name))
                    .then(|| Box::new((init.name.clone(), since)))
            }),
            labels: pod.metadata.labels.unwrap_or_default().into(),
            created,
            containers_ready,
            containers,
            init_failures,
            injection,
        }
    }
}

impl PodInfo {
    pub fn pin(&self, set: &str) -> Option<&String> {
        self.pins.get(set).filter(|_| !self.finished)
    }

    /// Whether nothing but the copy of its reloader's report has been written since `before`. No plan reads those.
    pub fn has_only_new_status_metadata(&self, before: &Self) -> bool {
        let without_it = |pod: &Self| {
            let mut labels = Labels::clone(&pod.labels);
            labels.retain(|key, _| !key.starts_with(keys::REVISION_LABEL_PREFIX));
            Self { resource_version: String::new(), status_annotation: None, labels: labels.into(), ..pod.clone() }
        };
        self.status_annotation != before.status_annotation && without_it(self) == without_it(before)
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: Some(self.key.namespace.clone()),
            name: Some(self.key.name.clone()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }

    pub fn reloader_runs(&self) -> bool {
        self.containers.get(RELOADER).is_some_and(|reloader| reloader.running_since.is_some())
    }

    pub fn reloader_has_restarted(&self) -> bool {
        self.containers.get(RELOADER).is_some_and(|reloader| reloader.last_end.is_some())
    }

    /// Whether the reloader was given `image`, whatever a policy or a restart in place has made of the string since.
    pub fn has_reloader_image(&self, image: &str) -> bool {
        let Some(own) = self.containers.get(RELOADER).map(|it| self.record.original(RELOADER, it)) else {
            return false;
        };
        match self.record.upgraded_to.as_ref().or(self.injected_image.as_ref()) {
            _ if own == image => true,
            Some(asked) => asked == image && is_rewrite_of(own, image),
            None => own.split_once('@').is_some_and(|(named, _)| named == image),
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

    /// The pod spec's list that holds this container.
    pub fn list_of(&self, container: &str) -> &'static str {
        if self.init_containers.iter().any(|name| name == container) { "initContainers" } else { "containers" }
    }

    pub fn subject(&self, connected: Option<bool>) -> Subject<'_> {
        Subject {
            record: &self.record,
            containers: &self.containers,
            in_service: self.injection.has_gate.then_some(self.in_service),
            ready: self.ready_since.is_some(),
            has_owner: self.owner.is_some(),
            connected,
        }
    }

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
}

#[cfg(test)]
mod tests {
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

    #[test]
    fn a_rewritten_image_counts_only_as_the_one_that_was_asked_for() {
        let has = |own: &str, annotations: serde_json::Value| {
            let mounts = json!([{"name": "web", "mountPath": "/cmset/sets/web"}]);
            let reloader = json!({"name": RELOADER, "image": own, "restartPolicy": "Always", "volumeMounts": mounts});
            let pod = json!({"metadata": {"annotations": annotations}, "spec": {"initContainers": [reloader]}});
            PodInfo::from(from_value::<Pod>(pod).unwrap()).has_reloader_image("new.test/cmset:2")
        };
        let injected = |image: &str| json!({keys::RELOADER_IMAGE: image});
        assert!(has("mirror.test/cmset@sha256:aa", injected("new.test/cmset:2")));
        assert!(has("mirror.test/cmset:2", json!({keys::RESTART: r#"{"upgradedTo": "new.test/cmset:2"}"#})));
        assert!(has("new.test/cmset:2@sha256:aa", json!({})));
        assert!(!has("old.test/cmset:2", injected("old.test/cmset:2")));
        assert!(!has("old.test/cmset:2", json!({})) && !has("new.test/cmset@sha256:aa", json!({})));
    }
}
