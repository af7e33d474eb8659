//! What a cluster, if there is one, adds to a plan.

use std::collections::BTreeSet;

use kube::{Api, ResourceExt};

use super::effect::Effect;
use super::model::Plan;
use crate::api::{ConditionExt, ConditionType, ConfigMapSet};
use crate::cli::flags::Flags;
use crate::rollout::describe_freeze;

/// A plan stands without it, so a failure is only a note.
pub async fn count(plan: &mut Plan, flags: &Flags, context: Option<&str>) {
    let cluster = match flags.connect(context).await {
        Ok(cluster) => cluster,
        Err(_) if context.is_none() && flags.kubeconfig.is_none() => return,
        Err(error) => return plan.notes.push(format!("pods were not counted: {error:#}")),
    };
    let namespace_of = |written: &Option<String>| written.clone().unwrap_or_else(|| cluster.namespace.clone());
    let namespaces: BTreeSet<String> = plan.sets.iter().map(|set| namespace_of(&set.namespace)).collect();
    for namespace in namespaces.into_iter().filter(|namespace| crate::api::is_object_name(namespace)) {
        let api = Api::<ConfigMapSet>::namespaced(cluster.client.clone(), &namespace);
        let running = match cluster.list(&api, "", Some).await {
            Ok(running) => running,
            Err(error) => return plan.notes.push(format!("pods were not counted: {error:#}")),
        };
        for set in plan.sets.iter_mut().filter(|set| namespace_of(&set.namespace) == namespace) {
            let found = running.iter().find(|it| it.name_any() == set.name);
            let Some((found, status)) = found.and_then(|found| Some((found, found.status.as_ref()?))) else {
                let is_expected = set.effect != Effect::Create;
                set.notes.extend(is_expected.then(|| format!("the cluster has no such set in namespace {namespace}")));
                continue;
            };
            let of_others =
                status.versions.iter().map(|it| it.replicas).chain(status.pins.iter().map(|it| it.replicas));
            set.pods = Some(of_others.fold(status.replicas, i32::saturating_sub).max(0));
            set.notes.extend(status.freeze.as_ref().map(|freeze| describe_freeze(found, freeze)));
            let stalled = status.condition(ConditionType::Stalled).filter(|stalled| stalled.is_true());
            set.notes.extend(stalled.map(|stalled| format!("the set is stalled now: {}", stalled.reason)));
            let is_rejected = set.from != set.to && set.to.as_ref().is_some_and(|to| status.rejection(to).is_some());
            set.notes.extend(
                is_rejected
                    .then(|| "these very files were rejected before, and reach no pod until `cmset retry`".into()),
            );
            // After a rollback, the pods have these files already.
            if set.to.is_some() && status.running.iter().map(|it| Some(&it.revision)).eq([set.to.as_ref()]) {
                set.effect = if set.effect == Effect::Create { Effect::Create } else { Effect::None };
            }
        }
    }
}
