//! What the planner is told beside the pods and the sources.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;

use crate::api::{ConfigMapSet, ConfigMapSetStatus, RevisionName};
use crate::controller::index::{NamespaceInfo, Nodes, Repositories, Revisions, Sets, Sidecars};
use crate::controller::reconcile::coverage::Coverage;
use crate::controller::reconcile::marks::restored_marks;
use crate::controller::reconcile::pushes::Pushes;
use crate::controller::reconcile::resolved::Resolved;
use crate::controller::reconcile::snapshot::PodSnapshot;
use crate::k8s::{Cache, Key, Listener};
use crate::rollout::{self, Answers, Input, Plan, PodState, Sources};

pub struct PlanInputs {
    pub sets: Arc<Sets>,
    pub repositories: Arc<Repositories>,
    pub revisions: Arc<Revisions>,
    pub sidecars: Arc<Sidecars>,
    pub namespaces: Arc<Cache<NamespaceInfo>>,
    pub nodes: Arc<Nodes>,
    pub coverage: Arc<Coverage>,
    pub pushes: Arc<Pushes>,
    pub controller_namespace: String,
}

/// The other sets that may be to blame for a rejection of this one's.
fn suspects(set: &ConfigMapSet) -> impl Iterator<Item = &String> {
    let rejections = set.status.iter().flat_map(|status| &status.rejected);
    rejections.flat_map(|rejection| &rejection.suspects).map(|suspect| &suspect.set)
}

impl PlanInputs {
    /// Gives the set, and wakes the listener when it or any other input changes.
    pub fn watch(&self, key: &Key, listener: &mut Listener) -> Option<Arc<ConfigMapSet>> {
        for notifier in [&self.sets.changed, &self.revisions.of_set_changed, &self.coverage.changed] {
            listener.add(notifier, key.clone());
        }
        let set = self.sets.get(key)?;
        listener.add(&self.sidecars.classes.changed, Key::cluster_scoped(&set.spec.reloader_class_name));
        suspects(&set).for_each(|name| listener.add(&self.sets.changed, key.sibling(name)));
        if let Some(git) = &set.spec.source.git {
            listener.add(&self.repositories.suspended_or_resumed, key.sibling(&git.repository));
        }
        if set.spec.advance.is_some() {
            listener.add(&self.pushes.changed, key.clone());
        }
        listener.add(&self.namespaces.changed, Key::cluster_scoped(&key.namespace));
        if set.spec.rollout.stage_label().is_some() {
            listener.add_any(&self.nodes.relabelled);
            self.nodes.want();
        }
        Some(set)
    }

    pub fn add_node_labels(&self, set: &ConfigMapSet, snapshot: &mut PodSnapshot) {
        if set.spec.rollout.stage_label().is_some() {
            for observed in &mut snapshot.pods {
                observed.state.node_labels = observed.pod.node.as_ref().and_then(|node| self.nodes.labels(node));
            }
        }
    }

    /// The set with a status, which has what the marks on restored revisions say.
    pub fn restore_status(&self, set: &Arc<ConfigMapSet>) -> Arc<ConfigMapSet> {
        let marks = restored_marks(set, &self.revisions.of_set(&Key::of(&set.metadata)));
        if set.status.is_some() && marks.is_empty() {
            return set.clone();
        }
        let unplanned = || ConfigMapSetStatus { observed_generation: -1, ..ConfigMapSetStatus::default() };
        let status = rollout::restore(set.status.clone().unwrap_or_else(unplanned), &marks);
        Arc::new(ConfigMapSet { status: Some(status), ..ConfigMapSet::clone(set) })
    }

    pub fn plan(
        &self,
        set: &ConfigMapSet,
        sources: &Sources,
        answers: &Answers,
        snapshot: &PodSnapshot,
        pods: &[PodState],
    ) -> Plan {
        let key = Key::of(&set.metadata);
        let cached = self.revisions.of_set(&key).into_iter().filter_map(|revision| revision.name_any().parse().ok());
        let stored: BTreeSet<RevisionName> = cached.chain(Resolved::revisions(sources).cloned()).collect();
        let gap = self.coverage.gap(set).or_else(|| self.sidecars.class_of(&[set]).err());
        let others: BTreeSet<&String> = pods.iter().flat_map(|pod| &pod.other_sets).chain(suspects(set)).collect();
        let neighbours =
            others.into_iter().filter_map(|name| Some((name.clone(), self.sets.get(&key.sibling(name))?))).collect();
        let repository =
            set.spec.source.git.as_ref().and_then(|git| self.repositories.get(&key.sibling(&git.repository)));
        let namespace = self.namespaces.get(&Key::cluster_scoped(&key.namespace)).unwrap_or_default();
        let mut plan = rollout::plan(&Input {
            set,
            sources,
            stored: &stored,
            pods,
            not_injected: &snapshot.not_injected,
            windows: &snapshot.windows,
            injection_pending: gap.as_deref(),
            neighbours: &neighbours,
            suspended: repository.is_some_and(|repository| repository.spec.suspend),
            namespace_freeze: namespace.freeze.as_ref(),
            answers,
            push: self.pushes.get(&key).as_ref(),
            now: Timestamp::now(),
        });
        plan.status.controller_namespace = Some(self.controller_namespace.clone());
        plan
    }
}
