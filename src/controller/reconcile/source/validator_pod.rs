//! Follows a validator's pod to its end, and tells the command's verdict from the cluster's trouble.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ContainerState, Pod, PodStatus};
use kube::Api;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::watch_object;
use tokio::time::{Instant, timeout_at};

use crate::controller::index::PULL_FAILURES;
use crate::revision::one_line;

/// For getting the command started, and then again for its run.
pub const TIMEOUT: Duration = Duration::from_secs(120);
/// How long a pod may be refused a node or its image before that is reported. An autoscaler has seen it by then.
const STUCK_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, PartialEq)]
pub enum End {
    Exited {
        code: i32,
        output: String,
    },
    StillRunning,
    /// What follows "the pod".
    NotRun(String),
}

pub async fn end_of(api: Api<Pod>, name: &str) -> End {
    let mut changes = watch_object(api, name).default_backoff().boxed();
    let mut deadline = Instant::now() + TIMEOUT;
    let (mut last, mut stuck_since) = (None::<PodStatus>, None::<Instant>);
    while let Ok(Some(change)) =
        timeout_at(stuck_since.map_or(deadline, |since| deadline.min(since + STUCK_TIMEOUT)), changes.next()).await
    {
        let status = match change {
            Ok(Some(pod)) => pod.status.unwrap_or_default(),
            Ok(None) if last.is_some() => return End::NotRun("was deleted".into()),
            _ => continue,
        };
        if let Some(end) = ended(&status) {
            return end;
        }
        if is_running(&status) && !last.as_ref().is_some_and(is_running) {
            deadline = Instant::now() + TIMEOUT;
        }
        stuck_since = obstacle(&status).map(|_| stuck_since.unwrap_or_else(Instant::now));
        last = Some(status);
    }
    unfinished(&last.unwrap_or_default())
}

fn command_state(status: &PodStatus) -> Option<&ContainerState> {
    status.container_statuses.iter().flatten().find_map(|container| container.state.as_ref())
}

fn is_running(status: &PodStatus) -> bool {
    command_state(status).is_some_and(|state| state.running.is_some())
}

fn ended(status: &PodStatus) -> Option<End> {
    // An eviction or a preemption ends the command too.
    let mut conditions = status.conditions.iter().flatten();
    if let Some(disruption) = conditions.find(|it| it.type_ == "DisruptionTarget" && it.status == "True") {
        return Some(End::NotRun(format!("was removed: {}", words(&disruption.message, &disruption.reason))));
    }
    let end = command_state(status).and_then(|state| state.terminated.as_ref());
    match end.filter(|end| end.reason.as_deref() != Some("ContainerStatusUnknown") && status.reason.is_none()) {
        Some(end) if end.reason.as_deref() == Some("StartError") => {
            Some(End::NotRun(format!("cannot start its command: {}", words(&end.message, &end.reason))))
        }
        Some(end) => Some(End::Exited { code: end.exit_code, output: end.message.clone().unwrap_or_default() }),
        None if status.phase.as_deref() == Some("Failed") => {
            Some(End::NotRun(format!("was ended by its node: {}", words(&status.message, &status.reason))))
        }
        None => None,
    }
}

fn words(message: &Option<String>, reason: &Option<String>) -> String {
    one_line(message.as_deref().or(reason.as_deref()).unwrap_or("no cause was given").trim_end_matches('.'), 400)
}

/// What Kubernetes has refused the pod so far.
fn obstacle(status: &PodStatus) -> Option<String> {
    let mut conditions = status.conditions.iter().flatten();
    if let Some(refusal) = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False") {
        // Room is being made for a pod that is nominated, and a queue holds one that is gated.
        let is_final = status.nominated_node_name.is_none() && refusal.reason.as_deref() != Some("SchedulingGated");
        return is_final.then(|| format!("cannot be scheduled: {}", words(&refusal.message, &refusal.reason)));
    }
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    containers.filter_map(|container| container.state.as_ref()?.waiting.as_ref()).find_map(|waiting| {
        let what = match waiting.reason.as_deref()? {
            reason if PULL_FAILURES.contains(&reason) => "cannot pull an image",
            "CreateContainerConfigError" | "CreateContainerError" => "cannot be started",
            _ => return None,
        };
        Some(format!("{what}: {}", words(&waiting.message, &waiting.reason)))
    })
}

fn unfinished(status: &PodStatus) -> End {
    if is_running(status) {
        return End::StillRunning;
    }
    let seconds = TIMEOUT.as_secs();
    let is_scheduled = status.conditions.iter().flatten().any(|it| it.type_ == "PodScheduled" && it.status == "True");
    End::NotRun(obstacle(status).unwrap_or_else(|| match is_scheduled {
        true => format!("did not start in {seconds}s: see its events, and whether it may connect to the controller"),
        false => format!("was not scheduled in {seconds}s: see whether its scheduler runs"),
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn status(state: Value, conditions: Value) -> PodStatus {
        let app = json!({"name": "app", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
        from_value(json!({"containerStatuses": [app], "conditions": conditions})).unwrap()
    }

    #[test]
    fn only_a_command_that_ran_undisturbed_gives_a_verdict() {
        let killed = || json!({"terminated": {"exitCode": 137}});
        assert_eq!(ended(&status(killed(), json!([]))), Some(End::Exited { code: 137, output: String::new() }));
        let absent = json!({"terminated": {"exitCode": 128, "reason": "StartError", "message": "no such file"}});
        assert_eq!(
            ended(&status(absent, json!([]))),
            Some(End::NotRun("cannot start its command: no such file".into()))
        );
        let preempted = json!([{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]);
        assert_eq!(ended(&status(killed(), preempted)), Some(End::NotRun("was removed: PreemptionByScheduler".into())));
        assert_eq!(unfinished(&status(json!({"running": {}}), json!([]))), End::StillRunning);

        let scheduled = |status: &str| json!([{"type": "PodScheduled", "status": status, "message": "0/1 nodes"}]);
        for (state, conditions, start) in [
            (json!({}), scheduled("False"), "cannot be scheduled: 0/1 nodes"),
            (json!({}), json!([]), "was not scheduled"),
            (json!({"waiting": {"reason": "ImagePullBackOff"}}), scheduled("True"), "cannot pull"),
            (json!({"waiting": {"reason": "PodInitializing"}}), scheduled("True"), "did not start"),
        ] {
            let end = unfinished(&status(state, conditions));
            assert!(matches!(&end, End::NotRun(why) if why.starts_with(start)), "{end:?}");
        }
    }
}
