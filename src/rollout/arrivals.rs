//! What pods have in place, and when each target reached them. The history is written from this.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::context::PlanContext;
use super::placement::{PlacedPod, Role};
use super::text::count;
use crate::api::{ConfigMapSetStatus, Running};

const MAX_RUNNING: usize = 64;

pub fn note(context: &PlanContext, status: &mut ConfigMapSetStatus) {
    let now = context.input.now;
    let placed_pods: Vec<_> = context.placement.pods.iter().filter(|placed| placed.role != Role::Terminating).collect();
    status.running = running(&placed_pods, &status.running, now);

    let versions = status.versions.iter_mut().map(|version| version.change.as_mut());
    let entries = std::iter::once(status.history.first_mut()).chain(versions).enumerate();
    // An entry from an earlier release has no times, and it is too late to take them.
    for (index, entry) in
        entries.filter_map(|(index, entry)| Some((index, entry.filter(|it| it.times.seen_at.is_some())?)))
    {
        let has_it = |placed: &&&PlacedPod| placed.is_loaded() && placed.revision() == Some(&entry.revision);
        let own = placed_pods.iter().filter(|placed| {
            placed.role != Role::Pinned && placed.desired_version.is_none_or(|desired| desired == index)
        });
        if own.clone().any(|placed| has_it(&placed)) {
            entry.times.first_pod_at.get_or_insert(now);
            let mut awaited = own.filter(|placed| {
                placed.role == Role::Member && !placed.keeps_revision && (placed.pod.started || placed.is_heard())
            });
            if awaited.all(|placed| has_it(&placed)) {
                entry.times.last_pod_at.get_or_insert(now);
            }
        }
    }
}

/// Pods that have not been heard from are taken to have the oldest revisions that seem to have lost pods.
fn running(placed_pods: &[&PlacedPod], before: &[Running], now: Timestamp) -> Vec<Running> {
    let mut heard = BTreeMap::<_, usize>::new();
    placed_pods.iter().filter_map(|placed| placed.active()).for_each(|active| *heard.entry(active).or_default() += 1);
    let mut unheard = placed_pods.iter().filter(|placed| placed.pod.started && placed.pod.report.is_none()).count();
    let mut running = Vec::new();
    for known in before {
        let pods = heard.remove(&known.revision).unwrap_or(0);
        let missing = usize::try_from(known.pods).unwrap_or(0).saturating_sub(pods).min(unheard);
        unheard -= missing;
        running.extend((pods + missing > 0).then(|| Running { pods: count(pods + missing), ..known.clone() }));
    }
    running.extend(heard.into_iter().map(|(revision, pods)| Running {
        revision: revision.clone(),
        pods: count(pods),
        since: now,
    }));
    running.truncate(MAX_RUNNING);
    running
}
