//! What each reloader last reported, and what it is to be told.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::content::Content;
use crate::api::RevisionName;
use crate::controller::index::{PodInfo, Pods};
use crate::k8s::{Activity, Fence, Key, Notifier, Registry};
use crate::protocol::{Assignment, Counts, DesiredState, MAX_CHECKS, MAX_ERROR_CHARS, Reading, Readings, SetReport};
use crate::revision::one_line;

/// Why a pod gets no desired state yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Waiting(pub String);

pub type Desired = Result<Arc<DesiredState>, Waiting>;

/// What a validator's pod is given.
pub struct Candidate {
    pub revision: RevisionName,
    pub content: Arc<Content>,
}

/// An open stream.
#[derive(Clone, Copy, PartialEq)]
pub struct Stream {
    number: u64,
    pub since: Timestamp,
}

/// What is known of one reloader about one set.
#[derive(Clone)]
pub struct PodReport {
    pub set_report: SetReport,
    /// Absent once the stream has ended.
    pub stream: Option<Stream>,
    /// The last that was sent on that stream.
    pub desired: Option<Desired>,
}

/// By set. The values are boxed, since a map takes room for eleven at once.
type Entry = BTreeMap<String, Box<PodReport>>;

/// By the name of each namespace that this replica owns.
pub type Tables = Registry<SessionTable>;

/// The reloaders of one namespace, at its owner.
pub struct SessionTable {
    /// Ends their streams.
    pub closed: CancellationToken,
    pub pods: Arc<Pods>,
    /// By the validator's pod.
    pub candidates: Registry<Candidate>,
    /// By pod: its reloader reported, connected or left.
    pub pod_reported: Notifier,
    /// The same by set.
    pub(super) set_reported: Notifier,
    /// By set: a pod waits for its first revision, or has refused one.
    pub(super) urgently_reported: Notifier,
    /// By pod: it has a new desired state.
    pub(super) desired_changed: Notifier,
    pub(super) fence: Arc<Fence>,
    activity: Arc<Activity>,
    /// By the pod's uid. An entry outlives its stream, so a silent pod is known by its last report.
    entries: Mutex<HashMap<String, Entry>>,
}

impl SessionTable {
    pub fn new(pods: Arc<Pods>, fence: Arc<Fence>, activity: Arc<Activity>) -> Arc<Self> {
        Arc::new(Self {
            closed: CancellationToken::new(),
            pods,
            candidates: Registry::default(),
            pod_reported: Notifier::default(),
            set_reported: Notifier::default(),
            urgently_reported: Notifier::default(),
            desired_changed: Notifier::default(),
            fence,
            activity,
            entries: Mutex::default(),
        })
    }

    pub fn is_connected(&self, pod: &PodInfo) -> bool {
        self.entries.lock().get(&pod.uid).is_some_and(|sets| sets.values().any(|it| it.stream.is_some()))
    }

    /// By set; `None` if the reloader has not been heard from.
    pub fn reports_of(&self, pod: &PodInfo) -> Option<BTreeMap<String, SetReport>> {
        let entries = self.entries.lock();
        Some(entries.get(&pod.uid)?.iter().map(|(set, it)| (set.clone(), it.set_report.clone())).collect())
    }

    pub(super) fn report(&self, pod: &PodInfo, set: &str) -> Option<PodReport> {
        self.entries.lock().get(&pod.uid)?.get(set).map(|it| PodReport::clone(it))
    }

    /// Nothing is sent on a stream other than the given one.
    pub(super) fn send(&self, pod: &PodInfo, set: &str, stream: Stream, desired: Desired) {
        let mut entries = self.entries.lock();
        let known = entries.get_mut(&pod.uid).and_then(|sets| sets.get_mut(set));
        if let Some(known) =
            known.filter(|known| known.stream == Some(stream) && known.desired.as_ref() != Some(&desired))
        {
            known.desired = Some(desired);
            self.activity.note();
            self.desired_changed.notify(&pod.key);
        }
    }
}

/// Forgets a pod's reloader when it is dropped.
pub struct SessionGuard<'a> {
    table: &'a SessionTable,
    uid: Option<String>,
}

impl<'a> SessionGuard<'a> {
    pub fn new(table: &'a SessionTable, pod: &Key) -> Self {
        Self { table, uid: table.pods.uid(pod) }
    }
}

impl Drop for SessionGuard<'_> {
    fn drop(&mut self) {
        if let Some(uid) = &self.uid {
            self.table.entries.lock().remove(uid);
        }
    }
}

/// A stream's handle on its pod's entry in the table. A new stream of the pod takes the entry over.
pub struct SessionHandle {
    table: Arc<SessionTable>,
    pod: Key,
    uid: String,
    stream: Stream,
    sets: Vec<String>,
}

/// What a pod says goes into statuses and annotations, so it is bounded, and names only its own set's revisions.
fn sanitized(set: &str, mut set_report: SetReport) -> SetReport {
    let report = &mut set_report.report;
    report.error = report.error.as_deref().map(|error| one_line(error, MAX_ERROR_CHARS));
    report.assigned.take_if(|assigned| assigned.revision.set() != set);
    if let Some(assigned) = &mut report.assigned {
        assigned.prefetch.take_if(|revision| revision.set() != set);
        assigned.version.take_if(|version| version.len() > 63);
    }
    for revision in [&mut report.active, &mut report.last_known_good] {
        revision.take_if(|revision| revision.set() != set);
    }
    set_report.sops.take_if(|fingerprint| fingerprint.len() > 64);
    set_report.readings = set_report.readings.map(|readings| sanitized_readings(Arc::unwrap_or_clone(readings)).into());
    set_report
}

/// A reloader may still have those of its last probes.
fn sanitized_readings(readings: Readings) -> Readings {
    let is_plausible = |(id, reading): &(String, Reading)| {
        id.len() <= 64 && reading.counts.is_plausible() && reading.before.is_none_or(Counts::is_plausible)
    };
    let line = |text: Option<String>| text.map(|text| one_line(&text, MAX_ERROR_CHARS));
    let kept = readings.into_iter().filter(is_plausible).take(2 * MAX_CHECKS);
    kept.map(|(id, it)| (id, Reading { failure: line(it.failure), error: line(it.error), ..it })).collect()
}

impl SessionHandle {
    pub fn take(table: Arc<SessionTable>, pod: &PodInfo, set_reports: &BTreeMap<String, SetReport>) -> Self {
        let stream = Stream { number: fastrand::u64(..), since: Timestamp::now() };
        let entry = set_reports.iter().map(|(set, set_report)| {
            let set_report = sanitized(set, set_report.clone());
            (set.clone(), Box::new(PodReport { set_report, stream: Some(stream), desired: None }))
        });
        table.entries.lock().insert(pod.uid.clone(), entry.collect());
        // An earlier stream of the pod then ends.
        table.desired_changed.notify(&pod.key);
        let sets = set_reports.keys().cloned().collect();
        let handle = Self { table, pod: pod.key.clone(), uid: pod.uid.clone(), stream, sets };
        handle.announce(&handle.sets);
        for (set, _) in set_reports.iter().filter(|(_, it)| it.report.active.is_none() || it.report.refused) {
            handle.table.urgently_reported.notify(&pod.key.sibling(set));
        }
        handle
    }

    fn with_entry<T>(&self, act: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let mut entries = self.table.entries.lock();
        entries.get_mut(&self.uid).filter(|sets| sets.values().all(|it| it.stream == Some(self.stream))).map(act)
    }

    fn announce(&self, sets: &[String]) {
        self.table.pod_reported.notify(&self.pod);
        sets.iter().for_each(|set| self.table.set_reported.notify(&self.pod.sibling(set)));
    }

    /// Returns the revision that the pod has swapped to, if it has.
    pub fn record(&self, set: &str, set_report: SetReport) -> Option<RevisionName> {
        let set_report = sanitized(set, set_report);
        let before =
            self.with_entry(|sets| Some(std::mem::replace(&mut sets.get_mut(set)?.set_report, set_report.clone())))??;
        if before == set_report {
            return None;
        }
        // Readings concern only the planner, and come too steadily to make other work wait.
        if (SetReport { readings: set_report.readings.clone(), ..before.clone() }) == set_report {
            self.table.set_reported.notify(&self.pod.sibling(set));
            return None;
        }
        self.table.activity.note();
        self.announce(&[set.to_owned()]);
        if set_report.report.refused {
            self.table.urgently_reported.notify(&self.pod.sibling(set));
        }
        set_report.report.active.filter(|active| before.report.active.is_some_and(|before| before != *active))
    }

    /// The revisions that the reloader has, or is getting, by its last report.
    pub fn held(&self, set: &str) -> Option<BTreeSet<RevisionName>> {
        self.with_entry(|sets| {
            let report = &sets.get(set)?.set_report.report;
            let assigned = report.assigned.iter().flat_map(Assignment::revisions);
            Some(assigned.chain(&report.active).chain(&report.last_known_good).cloned().collect())
        })?
    }

    /// By set; `None` once another stream has the entry, or the Lease is lost.
    pub fn desired(&self) -> Option<BTreeMap<String, Desired>> {
        if !self.table.fence.is_held() {
            return None;
        }
        self.with_entry(|sets| sets.iter().filter_map(|(set, it)| Some((set.clone(), it.desired.clone()?))).collect())
    }
}

impl Drop for SessionHandle {
    fn drop(&mut self) {
        self.with_entry(|sets| sets.values_mut().for_each(|it| it.stream = None));
        if self.table.pods.uid(&self.pod).as_ref() != Some(&self.uid) {
            self.table.entries.lock().remove(&self.uid);
        }
        self.announce(&self.sets);
    }
}
