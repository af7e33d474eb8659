//! Writes a plan's status, and its events.

use std::sync::Arc;

use kube::api::PostParams;
use kube::runtime::events::EventType;
use kube::{Api, Client, Resource};

use crate::api::{ConfigMapSet, ConfigMapSetStatus, Rejection, Verdict};
use crate::controller::index::Sets;
use crate::controller::metrics::Metrics;
use crate::k8s::{Activity, Events, FairSemaphore, Key, WithTimeout};
use crate::rollout::Plan;

pub struct StatusWriter {
    pub client: Client,
    pub sets: Arc<Sets>,
    pub writes: Arc<FairSemaphore>,
    pub activity: Arc<Activity>,
    pub events: Events,
    pub metrics: Arc<Metrics>,
}

impl StatusWriter {
    /// A compare-and-swap, since `set` carries the resourceVersion that the plan was made from. `planned_from` is its
    /// status with any restored marks.
    pub async fn write(
        &self,
        set: &ConfigMapSet,
        planned_from: Option<&ConfigMapSetStatus>,
        plan: &Plan,
    ) -> Result<(), kube::Error> {
        if set.status.as_ref() == Some(&plan.status) {
            return Ok(());
        }
        let Key { namespace, name } = Key::of(&set.metadata);
        let permit = self.writes.take(&namespace).await;
        let updated = ConfigMapSet { status: Some(plan.status.clone()), ..set.clone() };
        let api = Api::<ConfigMapSet>::namespaced(self.client.clone(), &namespace);
        self.sets.wrote(api.replace_status(&name, &PostParams::default(), &updated).with_timeout().await?);
        drop(permit);
        self.activity.note();

        let is_new = |it: &&Rejection| planned_from.is_none_or(|before| before.rejection(&it.revision).is_none());
        plan.status.rejected.iter().filter(is_new).for_each(|rejection| self.metrics.rejected(rejection.requested));
        let failed = |status: &ConfigMapSetStatus| {
            Vec::from_iter(
                status.analysis.iter().filter(|it| it.verdict == Verdict::Failed).map(|it| (it.name.clone(), it.at)),
            )
        };
        let known = planned_from.map(failed).unwrap_or_default();
        self.metrics.failed_checks.inc_by(failed(&plan.status).iter().filter(|it| !known.contains(it)).count() as u64);
        for notice in &plan.notices {
            let type_ = if notice.warning { EventType::Warning } else { EventType::Normal };
            self.events.emit(set.object_ref(&()), type_, &notice.reason, &notice.message);
        }
        Ok(())
    }
}
