//! What each reloader last said, and what it is to be told.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;

use super::Term;
use crate::api::{ConfigMapSet, RevisionName, keys};
use crate::controller::notify::Topic;
use crate::controller::pod::PodInfo;
use crate::inject::selects;
use crate::k8s::Key;
use crate::protocol::{DesiredState, MAX_ERROR_CHARS, SetReport};
use crate::revision::one_line;
use crate::rollout::PodState;

#[derive(Clone, PartialEq)]
pub enum Instruction {
    Assign(Box<DesiredState>),
    Wait(String),
}

/// By the pod's uid. An entry outlives its stream, so a pod that goes silent is still known by its last word.
#[derive(Default)]
pub struct SessionTable(Mutex<HashMap<String, SessionEntry>>);

struct SessionEntry {
    /// The open stream's number, and when it opened.
    stream: Option<(u64, Timestamp)>,
    set_reports: BTreeMap<String, SetReport>,
    instructions: BTreeMap<String, Instruction>,
}

/// One of a set's pods at one moment.
pub struct ObservedPod {
    pub pod: Arc<PodInfo>,
    pub state: PodState,
    /// Whether it is to have decrypted files, if it has an assignment.
    pub decrypted: bool,
    /// Whether its reloader reports, with no error, files that are as `decrypted` says.
    pub has_answered: bool,
    /// Whether one more swap would empty a `subPath` mount of a running container.
    pub must_restart_first: bool,
    /// The revision whose folder its reloader would use again, with no swap under way.
    pub outgoing: Option<RevisionName>,
    stream: Option<u64>,
}

/// A set's pods, finished ones aside.
pub struct PodSnapshot {
    pub pods: Vec<ObservedPod>,
    pub not_injected: Vec<String>,
    pub windows: Vec<String>,
}

impl PodSnapshot {
    pub fn states(&self) -> Vec<PodState> {
        self.pods.iter().map(|observed| observed.state.clone()).collect()
    }
}

impl Term {
    pub(super) fn pods_of(&self, set: &ConfigMapSet) -> Vec<Arc<PodInfo>> {
        self.context.pods.in_namespace(set.metadata.namespace.as_deref().unwrap_or_default(), |pod| {
            !pod.finished && selects(set, &pod.labels) && !pod.labels.contains_key(keys::VALIDATES)
        })
    }

    pub(super) fn snapshot(&self, set: &ConfigMapSet) -> PodSnapshot {
        let name = set.name_any();
        let (injected, others): (Vec<_>, Vec<_>) =
            self.pods_of(set).into_iter().partition(|pod| pod.injection.carries(&name));
        let sessions = self.sessions.0.lock();
        let observed = |pod: Arc<PodInfo>| {
            let entry = sessions.get(&pod.uid);
            let set_report = entry.and_then(|entry| entry.set_reports.get(&name));
            let stream = entry.and_then(|entry| entry.stream).filter(|_| set_report.is_some());
            let mut state = pod.state(set, set_report, stream.map(|(_, since)| since));
            let mut decrypted = set_report.is_some_and(|set_report| set_report.decrypted);
            if let Some(Instruction::Assign(desired)) = entry.and_then(|entry| entry.instructions.get(&name)) {
                state.assignment = Some(desired.assignment.clone());
                decrypted = desired.decrypted;
            }
            let has_answered = set_report
                .is_some_and(|set_report| set_report.decrypted == decrypted && set_report.report.error.is_none());
            let must_restart_first =
                set_report.is_some_and(|set_report| pod.must_restart_first(set, set_report, &state));
            let assigned = state.assignment.as_ref().map(|assignment| &assignment.revision);
            let outgoing =
                set_report.filter(|it| it.report.active.as_ref() == assigned).and_then(|it| it.outgoing.clone());
            ObservedPod {
                outgoing,
                pod,
                state,
                decrypted,
                has_answered,
                must_restart_first,
                stream: stream.map(|(number, _)| number),
            }
        };
        let names = |is_for_windows: bool| {
            let pods = others.iter().filter(|pod| !pod.terminating && pod.is_for_windows == is_for_windows);
            pods.map(|pod| pod.key.name.clone()).collect()
        };
        PodSnapshot {
            pods: injected.into_iter().map(observed).collect(),
            not_injected: names(false),
            windows: names(true),
        }
    }

    /// Returns whether it is news. It is dropped if the pod has reconnected since the snapshot was taken: its new report
    /// calls for a new plan.
    pub(super) fn instruct(&self, observed: &ObservedPod, set: &str, instruction: Instruction) -> bool {
        let mut sessions = self.sessions.0.lock();
        let is_same_stream = |entry: &&mut SessionEntry| {
            observed.stream.is_some() && entry.stream.map(|(number, _)| number) == observed.stream
        };
        let Some(entry) = sessions.get_mut(&observed.pod.uid).filter(is_same_stream) else { return false };
        let is_news = entry.instructions.get(set) != Some(&instruction);
        if is_news {
            entry.instructions.insert(set.to_owned(), instruction);
            self.pod_annotations.hold_back();
            self.context.notifications.raise(&Topic::DesiredState(observed.pod.key.clone()));
        }
        is_news
    }

    pub(super) fn is_connected(&self, pod: &PodInfo) -> bool {
        self.sessions.0.lock().get(&pod.uid).is_some_and(|entry| entry.stream.is_some())
    }

    /// By set; `None` if the reloader has not been heard from.
    pub(super) fn set_reports(&self, pod: &PodInfo) -> Option<BTreeMap<String, SetReport>> {
        self.sessions.0.lock().get(&pod.uid).map(|entry| entry.set_reports.clone())
    }
}

/// Forgets a pod's reloader when the pod's task ends.
pub struct SessionGuard<'a> {
    term: &'a Term,
    uid: Option<String>,
}

impl<'a> SessionGuard<'a> {
    pub fn new(term: &'a Term, pod: &Key) -> Self {
        Self { term, uid: term.context.pods.uid(pod) }
    }
}

impl Drop for SessionGuard<'_> {
    fn drop(&mut self) {
        if let Some(uid) = &self.uid {
            self.term.sessions.0.lock().remove(uid);
        }
    }
}

/// A stream's handle on its pod's entry in the table. A new stream of the pod takes the entry over.
pub struct SessionHandle {
    term: Arc<Term>,
    pod: Key,
    uid: String,
    number: u64,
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
    set_report
}

impl SessionHandle {
    pub fn take(term: Arc<Term>, pod: &PodInfo, set_reports: &BTreeMap<String, SetReport>) -> Self {
        let number = fastrand::u64(..);
        let entry = SessionEntry {
            stream: Some((number, Timestamp::now())),
            set_reports: set_reports
                .iter()
                .map(|(set, set_report)| (set.clone(), sanitized(set, set_report.clone())))
                .collect(),
            instructions: BTreeMap::new(),
        };
        term.sessions.0.lock().insert(pod.uid.clone(), entry);
        let handle = Self {
            term,
            pod: pod.key.clone(),
            uid: pod.uid.clone(),
            number,
            sets: set_reports.keys().cloned().collect(),
        };
        handle.term.context.notifications.raise(&Topic::DesiredState(handle.pod.clone()));
        handle.announce(&handle.sets);
        handle
    }

    fn with_entry<T>(&self, act: impl FnOnce(&mut SessionEntry) -> T) -> Option<T> {
        let mut sessions = self.term.sessions.0.lock();
        sessions
            .get_mut(&self.uid)
            .filter(|entry| entry.stream.is_some_and(|(number, _)| number == self.number))
            .map(act)
    }

    fn announce(&self, sets: &[String]) {
        let notifications = &self.term.context.notifications;
        notifications.raise(&Topic::Reports(self.pod.clone()));
        sets.iter().for_each(|set| notifications.raise(&Topic::PodsOf(self.pod.sibling(set))));
    }

    pub fn record(&self, set: &str, set_report: SetReport) {
        let set_report = sanitized(set, set_report);
        let before = self.with_entry(|entry| {
            entry.set_reports.get_mut(set).map(|known| std::mem::replace(known, set_report.clone()))
        });
        let Some(before) = before.flatten().filter(|before| *before != set_report) else { return };
        self.term.pod_annotations.hold_back();
        self.announce(&[set.to_owned()]);
        if before.report.active.is_some() && before.report.active != set_report.report.active {
            self.time_arrival(set, &set_report);
        }
    }

    fn time_arrival(&self, set: &str, set_report: &SetReport) {
        let context = &self.term.context;
        let set = context.sets.get(&self.pod.sibling(set));
        let status = set
            .as_ref()
            .and_then(|set| set.status.as_ref())
            .filter(|status| status.target_revision == set_report.report.active);
        if let Some(since) = status.and_then(|status| status.progress.started_at) {
            context
                .metrics
                .commit_to_pod_seconds
                .observe(Timestamp::now().duration_since(since).as_secs_f64().max(0.0));
        }
    }

    /// By set; `None` once the entry or the term is lost.
    pub fn instructions(&self) -> Option<BTreeMap<String, Instruction>> {
        self.with_entry(|entry| entry.instructions.clone()).filter(|_| self.term.is_current())
    }
}

impl Drop for SessionHandle {
    fn drop(&mut self) {
        self.with_entry(|entry| entry.stream = None);
        if self.term.context.pods.uid(&self.pod).as_ref() != Some(&self.uid) {
            self.term.sessions.0.lock().remove(&self.uid);
        }
        self.announce(&self.sets);
    }
}
