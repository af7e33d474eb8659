//! Carries out one ReloaderClass's upgrades, and writes its status.

mod fleet;
mod pulls;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::PostParams;
use kube::runtime::events::EventType;
use kube::{Api, Client, Resource, ResourceExt};
use tokio::time::{Instant, sleep, sleep_until};

use self::fleet::{Fleet, sets_of};
use self::pulls::Pulls;
use super::budgets::Budgets;
use super::pod_writer::PodWriter;
use super::snapshot::PodSnapshot;
use super::timing::{RECONNECT_GRACE, RETRY};
use crate::api::{Halt, ReloaderClass, keys};
use crate::controller::delivery::SessionTable;
use crate::controller::index::{PodInfo, Sets, Sidecars};
use crate::inject::RELOADER;
use crate::k8s::{Events, Key, Listener, WithTimeout, error_message, has_code, is_refusal};
use crate::restart;
use crate::restart::class_upgrade::{self, Input, Plan, Stage};
use crate::revision::{fingerprint, one_line};
use crate::rollout::allows_disruption;

/// Each reconcile looks at every pod of the cluster, so a burst of changes makes one.
const COALESCE: Duration = Duration::from_millis(200);

pub struct ClassReconciler {
    pub client: Client,
    pub sets: Arc<Sets>,
    pub sidecars: Arc<Sidecars>,
    pub sessions: Arc<SessionTable>,
    pub budgets: Arc<Budgets>,
    pub pod_writer: PodWriter,
    pub events: Events,
    /// When this replica took over.
    pub since: Instant,
}

impl ClassReconciler {
    pub async fn run(&self, key: &Key) {
        let mut listener = Listener::to(key, &[&self.sidecars.classes.changed]);
        listener.add_any(&self.sets.class_changed);
        let pods = self.sessions.pods.changes();
        sleep_until(self.since + RECONNECT_GRACE).await;
        while let Some(class) = self.sidecars.classes.get(key) {
            // A set's budget gains room without word, and pulls time out.
            let is_busy = self.reconcile(&class).await.unwrap_or_else(|error| {
                if !has_code(&error, 409) {
                    tracing::warn!(%error, "cannot reconcile ReloaderClass {}", key.name);
                }
                true
            });
            tokio::select! {
                () = listener.wait_at_most(is_busy.then_some(RETRY)) => {}
                _ = pods.take() => sleep(COALESCE).await,
            }
        }
    }

    /// Returns whether an upgrade is under way.
    async fn reconcile(&self, class: &ReloaderClass) -> Result<bool, kube::Error> {
        let sidecar = self.sidecars.built_in.of_class(&class.spec);
        let attempt = fingerprint(&(
            class.uid(),
            class.metadata.generation,
            &sidecar.image,
            class.annotations().get(keys::RETRY),
        ));
        let fleet = Fleet::find(&self.sessions, &self.sets, &self.sidecars, class, &sidecar, &attempt);
        let pulls = Pulls::find(&self.sessions.pods, class, &attempt);
        let input = Input {
            strategy: &class.spec.update_strategy,
            attempt: &attempt,
            halt: class.status.as_ref().and_then(|status| status.halt.as_ref()),
            reloaders: &fleet.reloaders,
            pulls: &pulls.by_node,
        };
        let mut plan = class_upgrade::plan(&input);
        let class = &self.write_status(class, &sidecar.image, fleet.reloaders.len(), &plan).await?;
        let is_busy = matches!(plan.stage, Stage::Pulling | Stage::Upgrading);
        pulls.remove(&self.client, is_busy).await?;

        let act = async {
            for index in &plan.start_pulls {
                pulls::start(&self.client, &self.sidecars.surroundings, class, &sidecar, &attempt, &fleet.pods[*index])
                    .await
                    .map_err(|error| ("PullFailed", error))?;
            }
            self.upgrade(&fleet, &plan, &sidecar.image, &attempt).await.map_err(|error| ("UpgradeFailed", error))
        };
        match act.await {
            Err((reason, error)) if is_refusal(&error) => {
                let message = one_line(&error_message(&error), 600);
                let halt = Halt { attempt: attempt.clone(), reason: reason.into(), message };
                plan = class_upgrade::plan(&Input { halt: Some(&halt), ..input });
                self.write_status(class, &sidecar.image, fleet.reloaders.len(), &plan).await?;
            }
            outcome => outcome.map_err(|(_, error)| error)?,
        }
        Ok(is_busy)
    }

    async fn upgrade(&self, fleet: &Fleet<'_>, plan: &Plan, image: &str, attempt: &str) -> Result<(), kube::Error> {
        let mut room = plan.room;
        for index in &plan.waiting {
            let (pod, reloader) = (&fleet.pods[*index], &fleet.reloaders[*index]);
            if room == 0 {
                break;
            }
            // Resources go first: the new image may need them, and a limit is slow to lower after a restart.
            if reloader.has_resources {
                room -= usize::from(self.replace_image(pod, image, attempt).await?);
            } else {
                self.pod_writer.resize_reloader(pod, &fleet.wanted[*index]).await?;
                room -= 1;
            }
        }
        Ok(())
    }

    /// Returns whether the pod's sets could spare it.
    async fn replace_image(&self, pod: &PodInfo, image: &str, attempt: &str) -> Result<bool, kube::Error> {
        let sets = sets_of(&self.sets, pod);
        let mut held = Vec::new();
        for set in &sets {
            let Some(budget) = self.budgets.get(&Key::of(&set.metadata)) else { return Ok(false) };
            held.push(budget.lock_owned().await);
        }
        let now = Timestamp::now();
        let is_spare = sets
            .iter()
            .all(|set| allows_disruption(set, &PodSnapshot::take(&self.sessions, set).states(), &pod.key.name, now));
        let begun = restart::begin_upgrade(&pod.subject(Some(true)), RELOADER, image, attempt, now);
        let Some(record) = begun.filter(|_| is_spare) else { return Ok(false) };
        let images = BTreeMap::from([(RELOADER.to_owned(), image.to_owned())]);
        self.pod_writer.write_images(pod, &record, &images).await?;
        Ok(true)
    }

    /// Returns the class as it is afterwards.
    async fn write_status(
        &self,
        class: &ReloaderClass,
        image: &str,
        replicas: usize,
        plan: &Plan,
    ) -> Result<ReloaderClass, kube::Error> {
        let (before, status) =
            (class.status.clone().unwrap_or_default(), status::after_plan(class, image, replicas, plan));
        if status == before {
            return Ok(class.clone());
        }
        let api: Api<ReloaderClass> = Api::all(self.client.clone());
        let updated = ReloaderClass { status: Some(status.clone()), ..class.clone() };
        let written = api.replace_status(&class.name_any(), &PostParams::default(), &updated).with_timeout().await?;
        self.sidecars.classes.wrote(written.clone());
        if let Some(ready) = status.conditions.first()
            && before.conditions.first().is_none_or(|was| was.reason != ready.reason)
        {
            let type_ = if plan.halt.is_some() { EventType::Warning } else { EventType::Normal };
            self.events.emit(class.object_ref(&()), type_, &ready.reason, &ready.message);
        }
        Ok(written)
    }
}
