//! The leader's part in a ReloaderClass's upgrade: it pulls the image, marks pods for their owners, and writes the status.

mod fleet;
mod marks;
mod pulls;
mod status;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::events::EventType;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::fleet::Fleet;
use self::marks::Marks;
use self::pulls::Pulls;
use super::timing::RETRY;
use super::wanted_reloader::attempt;
use crate::api::{Halt, Reason, ReloaderClass, keys};
use crate::controller::index::{PodInfo, PodWatches, Pods, Sets, Sidecars};
use crate::k8s::{Events, Key, Listener, WithTimeout, error_message, has_code, is_refusal};
use crate::restart::class_upgrade::{self, Input, Plan, Stage};
use crate::revision::one_line;

/// Each reconcile looks at every pod of the cluster, so a burst of changes makes one.
const COALESCE: Duration = Duration::from_millis(200);

pub struct ClassReconciler {
    pub client: Client,
    pub sets: Arc<Sets>,
    pub sidecars: Arc<Sidecars>,
    pub pod_watches: Arc<PodWatches>,
    pub events: Events,
}

impl ClassReconciler {
    pub async fn run(self: Arc<Self>, key: Key) {
        let mut listener = Listener::to(&key, &[&self.sidecars.classes.changed]);
        listener.add_any(&self.sets.class_changed);
        // Only while a class exists does any replica follow every pod.
        let watch = self.pod_watches.shared(None);
        let (changes, mut marks) = (watch.pods.changes(None), Marks::default());
        watch.pods.filled().await;
        while let Some(class) = self.sidecars.classes.get(&key) {
            // Marks and pulls time out.
            let is_busy = self.reconcile(&class, &watch.pods, &mut marks).await.unwrap_or_else(|error| {
                if !has_code(&error, 409) {
                    tracing::warn!(error = %error_message(&error), "cannot reconcile ReloaderClass {}", key.name);
                }
                true
            });
            tokio::select! {
                () = listener.wait_at_most(is_busy.then_some(RETRY)) => {}
                _ = changes.take() => sleep(COALESCE).await,
            }
        }
    }

    /// Returns whether an upgrade is under way.
    async fn reconcile(&self, class: &ReloaderClass, pods: &Pods, marks: &mut Marks) -> Result<bool, kube::Error> {
        let sidecar = self.sidecars.built_in.of_class(&class.spec);
        let attempt = attempt(class, &sidecar);
        let fleet = Fleet::find(pods, &self.sets, &self.sidecars, class, &sidecar, &attempt);
        let pulls = Pulls::find(pods, class, &attempt);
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
                    .map_err(|error| (Reason::PullFailed, error))?;
            }
            let changes = marks.next(&fleet.pods, &plan, &attempt, Instant::now());
            let unmark = changes.unmark.into_iter().map(|index| (index, None));
            for (index, mark) in unmark.chain(changes.mark.into_iter().map(|index| (index, Some(attempt.as_str())))) {
                self.write_mark(pods, &fleet.pods[index], mark)
                    .await
                    .map_err(|error| (Reason::UpgradeFailed, error))?;
            }
            Ok(())
        };
        match act.await {
            Err((reason, error)) if is_refusal(&error) => {
                let message = one_line(&error_message(&error), 600);
                let halt = Halt { attempt: attempt.clone(), reason: reason.to_string(), message };
                plan = class_upgrade::plan(&Input { halt: Some(&halt), ..input });
                self.write_status(class, &sidecar.image, fleet.reloaders.len(), &plan).await?;
            }
            outcome => outcome.map_err(|(_, error)| error)?,
        }
        Ok(is_busy)
    }

    /// A compare-and-swap, so a mark is not taken back from a pod whose upgrade has just begun.
    async fn write_mark(&self, pods: &Pods, pod: &PodInfo, mark: Option<&str>) -> Result<(), kube::Error> {
        let metadata = json!({"resourceVersion": pod.resource_version, "annotations": {keys::UPGRADE: mark}});
        let api = Api::<Pod>::namespaced(self.client.clone(), &pod.key.namespace);
        let patch = Patch::Merge(json!({"metadata": metadata}));
        pods.wrote(api.patch(&pod.key.name, &PatchParams::default(), &patch).with_timeout().await?);
        Ok(())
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
