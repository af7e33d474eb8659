//! Turns a plan's assignments into each reloader's desired state.

use std::sync::Arc;

use kube::ResourceExt;

use crate::api::{ConfigMapSet, Strategy};
use crate::controller::delivery::{Desired, Waiting};
use crate::controller::reconcile::snapshot::{ObservedPod, PodSnapshot};
use crate::protocol::{Checks, DesiredState, Probe, ReloadAction, sops_fingerprint};
use crate::rollout::{Plan, PodProbes, PodState};

/// The desired state of each pod that has an assignment or must wait.
pub fn of_pods<'a>(
    set: &ConfigMapSet,
    snapshot: &'a PodSnapshot,
    plan: &Plan,
    action: &ReloadAction,
    probes: &[Option<Probe>],
) -> Vec<(&'a ObservedPod, Desired)> {
    let name = set.name_any();
    let (decrypts, globs) = (set.spec.decryption.is_some(), sops_fingerprint(&set.spec));
    let switching = next_to_switch(set, snapshot);
    let mut all = Vec::new();
    for observed in &snapshot.pods {
        let pod = &observed.state;
        // Its restart calls for another plan, which gives it the revision then. Going back need not wait.
        let planned = plan.assignments.get(&pod.name).filter(|planned| {
            !observed.must_restart_first
                || observed.outgoing.as_ref() == Some(&planned.revision)
                || pod.assignment.as_ref().is_none_or(|last| last.revision == planned.revision)
        });
        if let Some(reason) = plan.waiting.get(&pod.name) {
            all.push((observed, Err(Waiting(reason.clone()))));
        } else if let Some(assignment) = planned.or(pod.assignment.as_ref()) {
            let is_moved = pod.report.as_ref().and_then(|report| report.active.as_ref()) != Some(&assignment.revision);
            // A reloader that lost its checkpoint no longer knows whether its files were decrypted.
            let follows_spec =
                is_moved || pod.assignment.is_none() || (switching == Some(&pod.name) && !observed.must_restart_first);
            let (decrypted, sops) =
                if follows_spec { (decrypts, globs.clone()) } else { (observed.decrypted, observed.sops.clone()) };
            let is_impossible =
                matches!(action, ReloadAction::Signal { .. }) && !observed.pod.injection.can_signal(&name, &set.spec);
            let action = if is_impossible { ReloadAction::None } else { action.clone() };
            let checks = plan.probes.get(&pod.name).map(|asked| checks(asked, probes)).unwrap_or_default();
            let desired = DesiredState { assignment: assignment.clone(), decrypted, sops, action, checks };
            all.push((observed, Ok(Arc::new(desired))));
        }
    }
    all
}

fn checks(asked: &PodProbes, probes: &[Option<Probe>]) -> Checks {
    let probes = asked.ids.iter().filter_map(|(id, check)| Some((id.clone(), probes.get(*check)?.clone()?)));
    Checks { probes: probes.collect(), is_due: asked.is_due }
}

/// Turning decryption on or off, or changing its globs, changes the files and not the revision, so no rollout paces
/// it. Pods follow one at a time instead: an unready one at once, a healthy one while those before it are healthy.
fn next_to_switch<'a>(set: &ConfigMapSet, snapshot: &'a PodSnapshot) -> Option<&'a String> {
    let strategy = set.spec.load.strategy;
    if strategy == Strategy::RecreatePod {
        return None;
    }
    let globs = sops_fingerprint(&set.spec);
    let can_swap = |pod: &PodState| pod.connected && !pod.terminating && !pod.keeps_revision(strategy);
    let running = snapshot.pods.iter().filter(|observed| can_swap(&observed.state));
    let (switched, waiting): (Vec<&ObservedPod>, Vec<&ObservedPod>) =
        running.partition(|observed| observed.decrypted == set.spec.decryption.is_some() && observed.sops == globs);
    let is_settled = |observed: &&ObservedPod| {
        observed.state.ready_since.is_some() && !observed.state.restarting && observed.has_answered
    };
    let unready = waiting.iter().find(|observed| observed.state.ready_since.is_none());
    unready.or(waiting.first().filter(|_| switched.iter().all(is_settled))).map(|observed| &observed.state.name)
}
