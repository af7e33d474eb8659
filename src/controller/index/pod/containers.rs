//! What the kubelet says of a pod's containers.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ContainerStatus, PodSpec, PodStatus};

use super::excuses::ended_blamelessly;
use super::status::{PULL_FAILURES, container_statuses, running_since, terminated, terminated_at, waiting_reason};
use crate::restart::Container;
use crate::restart::class_upgrade::Pull;
use crate::revision::one_line;
use crate::rollout::Crash;

/// A clean exit, SIGKILL and SIGTERM.
const STOPPED: [i32; 3] = [0, 137, 143];

/// Enough of a container's id to tell its runs apart.
fn run_id(id: Option<&String>) -> String {
    id.and_then(|id| id.rsplit("://").next()).unwrap_or_default().chars().take(12).collect()
}

/// The last run that ended: its id, its exit code, and the end in words.
pub fn last_end(status: &ContainerStatus) -> Option<(String, i32, Crash)> {
    let end = terminated(status)?;
    let at = end.finished_at.as_ref()?.0;
    let cause = end.reason.as_deref().filter(|reason| !matches!(*reason, "Error" | "Completed"));
    let detail = format!(
        "container {} exited with code {}{}",
        status.name,
        end.exit_code,
        cause.map(|cause| format!(" ({cause})")).unwrap_or_default()
    );
    let started = end.started_at.as_ref().map_or(at, |started| started.0);
    Some((run_id(end.container_id.as_ref()), end.exit_code, Crash { started, at, detail }))
}

/// Those that the kubelet would restart, and the failures of plain init containers.
pub fn read_containers(spec: &PodSpec, pod: &PodStatus) -> (BTreeMap<String, Container>, BTreeMap<String, Crash>) {
    let sidecars =
        spec.init_containers.iter().flatten().filter(|init| init.restart_policy.as_deref() == Some("Always"));
    let read = |name: &str, image: Option<&String>| {
        let image = image.cloned().unwrap_or_default();
        let Some(status) = container_statuses(pod).find(|status| status.name == name) else {
            return Container { image, ..Container::default() };
        };
        Container {
            image,
            image_id: status.image_id.clone(),
            run: run_id(status.container_id.as_ref()),
            running_since: running_since(status),
            terminated_at: terminated_at(status),
            pulling: waiting_reason(status).is_some_and(|reason| PULL_FAILURES.contains(&reason)),
            was_stopped: terminated(status)
                .is_some_and(|end| STOPPED.contains(&end.exit_code) && end.reason.as_deref() != Some("OOMKilled")),
            last_end: last_end(status)
                .filter(|_| !ended_blamelessly(spec, pod, status))
                .map(|(run, _, crash)| (run, crash)),
        }
    };
    let lasting = spec.containers.iter().chain(sidecars);
    let containers: BTreeMap<String, Container> =
        lasting.map(|one| (one.name.clone(), read(&one.name, one.image.as_ref()))).collect();
    let failures = container_statuses(pod)
        .filter(|init| !containers.contains_key(&init.name) && !ended_blamelessly(spec, pod, init))
        .filter_map(|status| {
            last_end(status).filter(|(_, code, _)| *code != 0).map(|(_, _, crash)| (status.name.clone(), crash))
        });
    let failures = failures.collect();
    (containers, failures)
}

/// The run of a reloader that ended before its pod had files, and its last words.
pub fn failed_start(reloader: &ContainerStatus) -> Option<(String, String)> {
    let end = terminated(reloader)?;
    let words = end.message.as_deref().or(end.reason.as_deref().filter(|reason| *reason == "OOMKilled"));
    let words = words.unwrap_or("the reloader got no files; its log says why");
    Some((run_id(end.container_id.as_ref()), one_line(words, 700)))
}

/// How far a pod that pulls a class's image has come.
pub fn pull(status: &PodStatus) -> Pull {
    let state = status.container_statuses.iter().flatten().find_map(|container| container.state.as_ref());
    let waiting = state.and_then(|state| state.waiting.as_ref());
    let stuck =
        waiting.filter(|waiting| waiting.reason.as_deref().is_some_and(|reason| PULL_FAILURES.contains(&reason)));
    let why = match (status.phase.as_deref(), stuck) {
        (Some("Succeeded"), _) => return Pull::Done,
        (Some("Failed"), _) => {
            state.and_then(|state| state.terminated.as_ref()?.message.as_ref()).or(status.message.as_ref())
        }
        (_, Some(stuck)) => stuck.message.as_ref().or(stuck.reason.as_ref()),
        _ => return Pull::Running,
    };
    Pull::Failed(one_line(why.map_or("its pod failed", String::as_str), 500))
}
