//! The ways in which a pod ends or is unready that no revision can be blamed for.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, PodSpec, PodStatus};

use super::status::{PULL_FAILURES, container_statuses, is_true, running_since, terminated, waiting_reason};

/// A missing Secret or ConfigMap of the pod's own.
const CONFIG_ERROR: &str = "CreateContainerConfigError";

/// The end of the container's present run.
fn ended(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

/// It ended with 0, and is not meant to restart.
fn has_completed(spec: &PodSpec, container: &ContainerStatus) -> bool {
    let is_sidecar = spec.containers.iter().all(|own| own.name != container.name);
    let restarts = is_sidecar || !matches!(spec.restart_policy.as_deref(), Some("Never" | "OnFailure"));
    !restarts && ended(container).is_some_and(|end| end.exit_code == 0)
}

/// The runtime lost it, as when its node restarts.
fn was_lost(end: &ContainerStateTerminated) -> bool {
    matches!(end.reason.as_deref(), Some("Unknown" | "ContainerStatusUnknown"))
}

/// An eviction, a preemption or its node's shutdown is ending the pod.
fn is_disrupted(status: &PodStatus) -> bool {
    is_true(status, "DisruptionTarget")
}

/// Whether the container's last end is no crash.
pub fn ended_blamelessly(spec: &PodSpec, status: &PodStatus, container: &ContainerStatus) -> bool {
    // The kubelet stops the sidecars of a pod whose work is done.
    let own = status.container_statuses.as_deref().unwrap_or_default();
    let is_done = !own.is_empty() && own.iter().all(|container| has_completed(spec, container));
    is_done || is_disrupted(status) || has_completed(spec, container) || terminated(container).is_some_and(was_lost)
}

/// For a pod that has been unready `since` then.
pub fn is_excused(spec: &PodSpec, status: &PodStatus, since: Timestamp) -> bool {
    let is_excuse = |container: &ContainerStatus| {
        let is_coming_back = terminated(container).is_some_and(was_lost)
            && running_since(container).is_none_or(|started| started >= since);
        waiting_reason(container).is_some_and(|reason| PULL_FAILURES.contains(&reason) || reason == CONFIG_ERROR)
            || has_completed(spec, container)
            || is_coming_back
    };
    is_disrupted(status) || container_statuses(status).any(is_excuse)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    const BEFORE: &str = "2026-01-01T00:00:00Z";
    const UNREADY: &str = "2026-01-01T00:01:00Z";
    const AFTER: &str = "2026-01-01T00:02:00Z";

    /// Whether the app's last end is blameless, and whether the pod is excused.
    fn judged(policy: &str, mut app: Value, conditions: &Value) -> (bool, bool) {
        json_patch::merge(
            &mut app,
            &json!({"name": "app", "ready": false, "image": "", "imageID": "", "restartCount": 0}),
        );
        let spec = from_value(json!({"restartPolicy": policy, "containers": [{"name": "app"}]})).unwrap();
        let status = from_value(json!({"containerStatuses": [app], "conditions": conditions})).unwrap();
        (
            ended_blamelessly(&spec, &status, &from_value(app).unwrap()),
            is_excused(&spec, &status, UNREADY.parse().unwrap()),
        )
    }

    #[test]
    fn only_what_no_revision_can_cause_is_excused() {
        let exited = |code: i32| json!({"state": {"terminated": {"exitCode": code}}});
        let waiting = |reason: &str| json!({"state": {"waiting": {"reason": reason}}});
        let lost = |started: &str| {
            let end = json!({"terminated": {"exitCode": 255, "reason": "Unknown"}});
            json!({"state": {"running": {"startedAt": started}}, "lastState": end})
        };
        let (none, evicted) = (&json!([]), &json!([{"type": "DisruptionTarget", "status": "True"}]));
        for (policy, app, conditions, expected) in [
            ("Never", exited(0), none, (true, true)),
            ("OnFailure", exited(0), none, (true, true)),
            ("Always", exited(0), none, (false, false)),
            ("Never", exited(1), none, (false, false)),
            ("Always", exited(137), evicted, (true, true)),
            ("Always", waiting("ImagePullBackOff"), none, (false, true)),
            ("Always", waiting("CrashLoopBackOff"), none, (false, false)),
            ("Always", lost(AFTER), none, (true, true)),
            ("Always", lost(BEFORE), none, (true, false)),
        ] {
            assert_eq!(judged(policy, app.clone(), conditions), expected, "{policy} {app}");
        }
    }
}
