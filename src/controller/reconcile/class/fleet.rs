//! The running reloaders of one class.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;

use crate::api::{ReloaderClass, Resources};
use crate::controller::index::{PodInfo, Pods, Sets, Sidecars};
use crate::controller::reconcile::wanted_reloader::sets_of;
use crate::inject::Sidecar;
use crate::restart::class_upgrade::{Reloader, is_resize_overdue};

pub struct Fleet<'a> {
    sidecar: &'a Sidecar,
    attempt: &'a str,
    /// In the same order.
    pub pods: Vec<Arc<PodInfo>>,
    pub reloaders: Vec<Reloader>,
}

impl<'a> Fleet<'a> {
    pub fn find(
        pods: &Pods,
        sets: &Sets,
        sidecars: &Sidecars,
        class: &ReloaderClass,
        sidecar: &'a Sidecar,
        attempt: &'a str,
    ) -> Self {
        let name = class.name_any();
        let mut pods = pods.all();
        pods.retain(|pod| {
            let lasts = !pod.finished && !pod.terminating && !pod.of_job && pod.node.is_some() && !pod.marked_lost;
            lasts && sets_of(sets, pod).first().is_some_and(|set| set.spec.reloader_class_name == name)
        });
        // The pods of one workload share the work of sizing.
        let mut sized: BTreeMap<(&str, Vec<&str>), Sidecar> = BTreeMap::new();
        let mut wanted = Vec::new();
        for pod in &pods {
            let sidecar = sized.entry((&pod.key.namespace, pod.injection.sets().collect())).or_insert_with(|| {
                let sets = sets_of(sets, pod);
                sidecars.sized_for(sidecar.clone(), &sets.iter().map(Arc::as_ref).collect::<Vec<_>>())
            });
            wanted.push(sidecar.resources_for(&pod.injection));
        }
        let mut fleet = Self { sidecar, attempt, pods, reloaders: Vec::new() };
        let each = fleet.pods.iter().zip(&wanted);
        fleet.reloaders = each.map(|(pod, wanted)| fleet.reloader(pod, wanted)).collect();
        fleet
    }

    fn reloader(&self, pod: &PodInfo, wanted: &Resources) -> Reloader {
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
            // Its owner copies its reports there.
            connected: pod.reloader_runs() && pod.status_annotation.is_some(),
            failure: failed.map(|failed| failed.reason.clone()).or(infeasible),
        }
    }
}
