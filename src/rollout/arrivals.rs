//! What pods have in place, and when each target reached them. The history is written from this.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::scene::Scene;
use super::seating::{Role, Seat};
use super::text::count;
use crate::api::{ConfigMapSetStatus, Running};

const MAX_RUNNING: usize = 64;

pub fn note(scene: &Scene, status: &mut ConfigMapSetStatus) {
    let now = scene.input.now;
    let seats: Vec<_> = scene.seating.seats.iter().filter(|seat| seat.role != Role::Terminating).collect();
    status.running = running(&seats, &status.running, now);

    let versions = status.versions.iter_mut().map(|version| version.change.as_mut());
    let entries = std::iter::once(status.history.first_mut()).chain(versions).enumerate();
    // An entry from an earlier release has no times, and it is too late to take them.
    for (index, entry) in
        entries.filter_map(|(index, entry)| Some((index, entry.filter(|it| it.times.seen_at.is_some())?)))
    {
        let has_it = |seat: &&&Seat| seat.is_loaded() && seat.revision() == Some(&entry.revision);
        let own = seats.iter().filter(|seat| seat.role != Role::Pinned && seat.home.is_none_or(|home| home == index));
        if own.clone().any(|seat| has_it(&seat)) {
            entry.times.first_pod_at.get_or_insert(now);
            let mut awaited =
                own.filter(|seat| seat.role == Role::Member && !seat.frozen && (seat.pod.started || seat.is_heard()));
            if awaited.all(|seat| has_it(&seat)) {
                entry.times.last_pod_at.get_or_insert(now);
            }
        }
    }
}

/// Pods that have not been heard from are taken to have the oldest revisions that seem to have lost pods.
fn running(seats: &[&Seat], before: &[Running], now: Timestamp) -> Vec<Running> {
    let mut heard = BTreeMap::<_, usize>::new();
    seats.iter().filter_map(|seat| seat.active()).for_each(|active| *heard.entry(active).or_default() += 1);
    let mut unheard = seats.iter().filter(|seat| seat.pod.started && seat.pod.report.is_none()).count();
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
