//! A ReloaderClass's status.

use kube::ResourceExt;

use crate::api::{ConditionStatus, ConditionType, Reason, ReloaderClass, ReloaderClassStatus, keys};
use crate::k8s::condition;
use crate::restart::class_upgrade::{Plan, Stage};

pub fn after_plan(class: &ReloaderClass, image: &str, replicas: usize, plan: &Plan) -> ReloaderClassStatus {
    let before = class.status.clone().unwrap_or_default();
    let generation = class.metadata.generation.unwrap_or_default();
    let Plan { updated, nodes, pulled, .. } = plan;
    let retry = format!(
        "correct the class, or run: kubectl annotate reloaderclass {} --overwrite {}=$RANDOM",
        class.name_any(),
        keys::RETRY
    );
    let (reason, message) = match (&plan.halt, plan.stage) {
        (Some(halt), _) => (Reason::parse(&halt.reason), format!("{}; {retry}", halt.message)),
        (_, Stage::Pulling) => (Reason::Pulling, format!("{pulled} of {nodes} nodes have pulled {image}")),
        (_, Stage::Upgrading) => (Reason::Upgrading, format!("{updated} of {replicas} reloaders are upgraded")),
        (_, Stage::OnRecreate) => {
            (Reason::OnRecreate, format!("{} reloaders change when their pods are replaced", replicas - updated))
        }
        _ => (Reason::UpToDate, format!("all {replicas} reloaders are up to date")),
    };
    let make = |kind: ConditionType, status: ConditionStatus| {
        condition(&before.conditions, generation, kind, status, &reason, &message)
    };
    let conditions = match plan.stage {
        Stage::Done | Stage::OnRecreate => vec![make(ConditionType::Ready, ConditionStatus::True)],
        Stage::Pulling | Stage::Upgrading => vec![
            make(ConditionType::Ready, ConditionStatus::False),
            make(ConditionType::Reconciling, ConditionStatus::True),
        ],
        Stage::Halted => vec![
            make(ConditionType::Ready, ConditionStatus::False),
            make(ConditionType::Stalled, ConditionStatus::True),
        ],
    };
    let count = |number: usize| i32::try_from(number).unwrap_or(i32::MAX);
    ReloaderClassStatus {
        observed_generation: generation,
        image: if plan.is_proved { Some(image.to_owned()) } else { before.image.clone() },
        replicas: count(replicas),
        updated_replicas: count(*updated),
        nodes: count(*nodes),
        pulled_nodes: count(*pulled),
        halt: plan.halt.clone(),
        conditions,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::Halt;
    use crate::controller::samples::object;

    #[test]
    fn a_halt_stalls_the_class_and_new_pods_keep_the_last_proved_image() {
        let class = object(json!({"metadata": {"name": "new"}, "spec": {}}), json!({"status": {"image": "cmset:1"}}));
        let halt = Halt { attempt: "1".into(), reason: "PullFailed".into(), message: "no such image".into() };
        let mut plan = Plan {
            stage: Stage::Halted,
            halt: Some(halt),
            is_proved: false,
            updated: 0,
            nodes: 1,
            pulled: 0,
            start_pulls: Vec::new(),
            waiting: Vec::new(),
            room: 0,
        };
        let said = |plan: &Plan| {
            let status = after_plan(&class, "cmset:2", 3, plan);
            let last = status.conditions.last().unwrap();
            format!("{} {} {} {}", status.image.unwrap(), last.type_, last.status, last.reason)
        };
        assert_eq!(said(&plan), "cmset:1 Stalled True PullFailed");
        (plan.stage, plan.halt, plan.is_proved) = (Stage::Upgrading, None, true);
        assert_eq!(said(&plan), "cmset:2 Reconciling True Upgrading");
        plan.stage = Stage::Done;
        assert_eq!(said(&plan), "cmset:2 Ready True UpToDate");
    }
}
