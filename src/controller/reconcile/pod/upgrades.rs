//! Upgrades the reloader of a pod that the leader has marked, once its sets can spare it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::api::{ConfigMapSet, ReloaderClass, Resources, UpdateKind};
use crate::controller::delivery::SessionTable;
use crate::controller::index::{PodInfo, Sets, Sidecars};
use crate::controller::reconcile::budgets::Budgets;
use crate::controller::reconcile::pod_writer::PodWriter;
use crate::controller::reconcile::snapshot::PodSnapshot;
use crate::controller::reconcile::timing::RETRY;
use crate::controller::reconcile::wanted_reloader::{attempt, sets_of};
use crate::inject::{RELOADER, Sidecar};
use crate::k8s::{Key, error_message, is_refusal};
use crate::restart;
use crate::revision::one_line;
use crate::rollout::allows_disruption;

#[derive(Debug, PartialEq)]
enum Change {
    Resize(Resources),
    Image(String),
}

/// `sidecar` is the class's, sized for the pod.
fn next_change(pod: &PodInfo, class: &ReloaderClass, sidecar: &Sidecar) -> Option<Change> {
    let attempt = attempt(class, sidecar);
    let is_halted = class.status.as_ref().and_then(|it| it.halt.as_ref()).is_some_and(|halt| halt.attempt == attempt)
        || pod.record.failed_upgrade.as_ref().is_some_and(|failed| failed.attempt == attempt);
    let is_marked =
        pod.upgrade_mark.as_deref() == Some(&attempt) && class.spec.update_strategy.kind == UpdateKind::InPlace;
    if !is_marked || is_halted || pod.record.is_under_way() {
        return None;
    }
    // Resources go first: the new image may need them, and a limit is slow to lower after a restart.
    let wanted = sidecar.resources_for(&pod.injection);
    if !pod.injection.resources.include(&wanted) {
        return Some(Change::Resize(wanted));
    }
    let is_resized = pod.granted.as_ref().is_none_or(|granted| granted.include(&wanted));
    (is_resized && !pod.has_reloader_image(&sidecar.image)).then(|| Change::Image(sidecar.image.clone()))
}

pub struct Upgrader {
    pub sets: Arc<Sets>,
    pub sidecars: Arc<Sidecars>,
    pub sessions: Arc<SessionTable>,
    pub budgets: Arc<Budgets>,
    pub writer: PodWriter,
}

impl Upgrader {
    /// Returns when to look again, since a set's budget gains room without word.
    pub async fn reconcile(&self, pod: &PodInfo) -> Result<Option<Duration>, kube::Error> {
        let Some(mark) = pod.upgrade_mark.as_deref() else { return Ok(None) };
        let sets = sets_of(&self.sets, pod);
        let class =
            sets.first().and_then(|set| self.sidecars.classes.get(&Key::cluster_scoped(&set.spec.reloader_class_name)));
        // Only with an open stream can the result be seen. Nobody takes back the mark of a class that was deleted.
        let Some(class) = class.filter(|_| self.sessions.is_connected(pod)) else { return Ok(Some(RETRY * 60)) };
        let of_class = self.sidecars.built_in.of_class(&class.spec);
        let sidecar = self.sidecars.sized_for(of_class, &sets.iter().map(Arc::as_ref).collect::<Vec<_>>());
        let outcome = match next_change(pod, &class, &sidecar) {
            Some(Change::Resize(resources)) => self.writer.resize_reloader(pod, &resources).await,
            Some(Change::Image(image)) => self.replace_image(pod, &sets, &image, mark).await,
            None => Ok(()),
        };
        match outcome {
            // The leader halts the class when it sees this.
            Err(error) if is_refusal(&error) => {
                let record = restart::refused_upgrade(&pod.record, mark, one_line(&error_message(&error), 600));
                self.writer.write_record(pod, &record, true).await?;
            }
            outcome => outcome?,
        }
        Ok(Some(RETRY))
    }

    async fn replace_image(
        &self,
        pod: &PodInfo,
        sets: &[Arc<ConfigMapSet>],
        image: &str,
        attempt: &str,
    ) -> Result<(), kube::Error> {
        let mut held = Vec::new();
        for set in sets {
            let Some(budget) = self.budgets.get(&Key::of(&set.metadata)) else { return Ok(()) };
            held.push(budget.lock_owned().await);
        }
        let now = Timestamp::now();
        let can_spare = |set: &Arc<ConfigMapSet>| {
            allows_disruption(set, &PodSnapshot::take(&self.sessions, set).states(), &pod.key.name, now)
        };
        match restart::begin_upgrade(&pod.subject(Some(true)), RELOADER, image, attempt, now) {
            Some(record) if sets.iter().all(can_spare) => {
                self.writer.write_images(pod, &record, &BTreeMap::from([(RELOADER.to_owned(), image.to_owned())])).await
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::keys;
    use crate::controller::samples::{object, pod, set, settings};

    #[test]
    fn only_a_mark_of_the_present_attempt_changes_a_pod_and_resources_go_first() {
        let next = |class_changes: &dyn Fn(&str) -> Value, annotations: &dyn Fn(&str) -> Value| {
            let base = json!({"metadata": {"name": "new"}, "spec": {"image": "cmset:2", "updateStrategy": {"type": "InPlace"}}});
            let sidecar = |class: &ReloaderClass| settings().sidecar().of_class(&class.spec);
            let class = object(base.clone(), class_changes(""));
            let attempt = attempt(&class, &sidecar(&class));
            let pod = pod("one", &set(json!({})), json!({"metadata": {"annotations": annotations(&attempt)}}));
            next_change(&pod.into(), &object(base, class_changes(&attempt)), &sidecar(&class))
        };
        let (plain, marked) = (|_: &str| json!({}), |attempt: &str| json!({keys::UPGRADE: attempt}));
        assert_eq!(next(&plain, &marked), Some(Change::Image("cmset:2".into())));
        let larger = |_: &str| json!({"spec": {"resources": {"limits": {"memory": "900Mi"}}}});
        assert!(matches!(next(&larger, &marked), Some(Change::Resize(_))));

        assert_eq!(next(&plain, &plain), None);
        assert_eq!(next(&plain, &|_| marked("an earlier one")), None);
        assert_eq!(next(&|_| json!({"spec": {"updateStrategy": {"type": "OnRecreate"}}}), &marked), None);
        let halted =
            |attempt: &str| json!({"status": {"halt": {"attempt": attempt, "reason": "UpgradeFailed", "message": ""}}});
        assert_eq!(next(&halted, &marked), None);
        let failed = |attempt: &str| {
            let record = json!({"failedUpgrade": {"attempt": attempt, "reason": ""}});
            json!({keys::UPGRADE: attempt, keys::RESTART: record.to_string()})
        };
        assert_eq!(next(&plain, &failed), None);
    }
}
