//! Reads a `PodInfo` from the API server's object.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::PodInfo;
use super::containers::{failed_start, last_end, pull, read_containers};
use super::excuses::is_excused;
use super::status::{condition, is_true, running_since};
use super::workload::{controller_of, workload};
use crate::api::keys;
use crate::inject::{Injection, RELOADER, is_for_windows, read_resources};
use crate::k8s::Key;

impl From<Pod> for PodInfo {
    fn from(mut pod: Pod) -> Self {
        let (spec, status) = (pod.spec.take().unwrap_or_default(), pod.status.take().unwrap_or_default());
        let injection = Injection::of(&spec);
        let (containers, init_failures) =
            if injection.is_injected() { read_containers(&spec, &status) } else { Default::default() };
        let inits = spec.init_containers.iter().flatten().map(|init| &init.name);
        let owner = controller_of(&pod.metadata);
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
                let since = running_since(init)?;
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
