//! The running reloaders of one class, and the writes that change one.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::api::{ConfigMapSet, ReloaderClass, Resources};
use crate::controller::leader::{Term, restarts};
use crate::controller::pod::PodInfo;
use crate::inject::{RELOADER, Sidecar, selects};
use crate::k8s::{Key, WithTimeout};
use crate::restart;
use crate::restart::class_upgrade::{Plan, Reloader, is_resize_overdue};
use crate::rollout::allows_disruption;

pub struct Fleet<'a> {
    sidecar: &'a Sidecar,
    attempt: &'a str,
    /// In the same order.
    pub pods: Vec<Arc<PodInfo>>,
    pub reloaders: Vec<Reloader>,
    wanted: Vec<Resources>,
}

/// The sets that serve the pod, by name.
fn sets_of(term: &Term, pod: &PodInfo) -> Vec<Arc<ConfigMapSet>> {
    let sets = pod.injection.sets().filter_map(|name| term.context.sets.get(&pod.key.sibling(name)));
    sets.filter(|set| selects(set, &pod.labels)).collect()
}

impl<'a> Fleet<'a> {
    pub fn find(term: &Term, class: &ReloaderClass, sidecar: &'a Sidecar, attempt: &'a str) -> Self {
        let name = class.name_any();
        let mut pods = term.context.pods.all();
        // While a pod's sets disagree on its class, the first decides, so that two classes never fight over it.
        pods.retain(|pod| {
            let lasts = !pod.finished && !pod.terminating && !pod.of_job && pod.node.is_some() && !pod.marked_lost;
            lasts && sets_of(term, pod).first().is_some_and(|set| set.spec.reloader_class_name == name)
        });
        // The pods of one workload share the work of sizing.
        let mut sized: BTreeMap<(&str, Vec<&str>), Sidecar> = BTreeMap::new();
        let mut wanted = Vec::new();
        for pod in &pods {
            let sidecar = sized.entry((&pod.key.namespace, pod.injection.sets().collect())).or_insert_with(|| {
                let sets = sets_of(term, pod);
                term.context.sized_for(sidecar.clone(), &sets.iter().map(Arc::as_ref).collect::<Vec<_>>())
            });
            wanted.push(sidecar.resources_for(&pod.injection));
        }
        let mut fleet = Self { sidecar, attempt, pods, reloaders: Vec::new(), wanted };
        let each = fleet.pods.iter().zip(&fleet.wanted);
        fleet.reloaders = each.map(|(pod, wanted)| fleet.reloader(term, pod, wanted)).collect();
        fleet
    }

    fn reloader(&self, term: &Term, pod: &PodInfo, wanted: &Resources) -> Reloader {
        let has_resources = pod.injection.resources.include(wanted);
        let failed = pod.record.failed_upgrade.as_ref().filter(|failed| failed.attempt == self.attempt);
        let overdue = pod.resize_delay.as_deref().filter(|(_, since)| {
            is_resize_overdue(Timestamp::now().duration_since(*since), pod.reloader_has_restarted())
        });
        let infeasible = pod
            .resize_refusal
            .as_ref()
            .or(overdue.map(|(why, _)| why))
            .filter(|_| has_resources)
            .map(|why| format!("its node cannot resize it: {why}"));
        Reloader {
            pod: pod.key.to_string(),
            node: pod.node.clone().unwrap_or_default(),
            has_image: pod.has_reloader_image(&self.sidecar.image),
            has_resources,
            restarting: pod.record.is_under_way(),
            resizing: has_resources && pod.granted.as_ref().is_some_and(|granted| !granted.include(wanted)),
            running: pod.reloader_runs(),
            connected: term.is_connected(pod),
            failure: failed.map(|failed| failed.reason.clone()).or(infeasible),
        }
    }

    pub async fn upgrade(&self, term: &Term, plan: &Plan) -> Result<(), kube::Error> {
        let mut room = plan.room;
        for index in &plan.waiting {
            let (pod, reloader) = (&self.pods[*index], &self.reloaders[*index]);
            if room == 0 || !term.is_current() {
                break;
            }
            // Resources go first: the new image may need them, and a limit is slow to lower after a restart.
            if reloader.has_resources {
                room -= usize::from(self.replace_image(term, pod).await?);
            } else {
                Self::resize(term, pod, &self.wanted[*index]).await?;
                room -= 1;
            }
        }
        Ok(())
    }

    /// Needs no restart, and so no place in a set's budget.
    async fn resize(term: &Term, pod: &PodInfo, resources: &Resources) -> Result<(), kube::Error> {
        let container = json!({"name": RELOADER, "resources": resources});
        let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid}, "spec": {"initContainers": [container]}}));
        let api = term.context.api::<Pod>(&pod.key.namespace);
        term.context.pods.wrote(
            api.patch_subresource("resize", &pod.key.name, &PatchParams::default(), &patch).with_timeout().await?,
        );
        Ok(())
    }

    /// Returns whether the pod's sets could spare it.
    async fn replace_image(&self, term: &Term, pod: &PodInfo) -> Result<bool, kube::Error> {
        let sets = sets_of(term, pod);
        let mut held = Vec::new();
        for set in &sets {
            let Some(budget) = term.budgets.get(&Key::of(&set.metadata)) else { return Ok(false) };
            held.push(budget.lock_owned().await);
        }
        let now = Timestamp::now();
        let is_spare = sets.iter().all(|set| allows_disruption(set, &term.snapshot(set).states(), &pod.key.name, now));
        let begun = restart::begin_upgrade(&pod.subject(Some(true)), RELOADER, &self.sidecar.image, self.attempt, now);
        let Some(record) = begun.filter(|_| is_spare) else { return Ok(false) };
        let images = BTreeMap::from([(RELOADER.to_owned(), self.sidecar.image.clone())]);
        restarts::write_images(term, pod, &record, &images).await?;
        Ok(true)
    }
}
