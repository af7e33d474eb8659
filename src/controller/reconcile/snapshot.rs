//! A set's pods at one moment: what Kubernetes and their reloaders say of them.

use std::sync::Arc;

use kube::ResourceExt;

use crate::api::{ConfigMapSet, RevisionName};
use crate::controller::delivery::{PodReport, SessionTable, Stream};
use crate::controller::index::PodInfo;
use crate::k8s::Key;
use crate::protocol::SetReport;
use crate::rollout::PodState;

pub struct ObservedPod {
    pub pod: Arc<PodInfo>,
    pub state: PodState,
    /// Whether it is to have decrypted files, if it has an assignment.
    pub decrypted: bool,
    /// And by which SOPS globs, as their fingerprint.
    pub sops: Option<String>,
    /// Whether its reloader reports, with no error, files that are as those two say.
    pub has_answered: bool,
    /// Whether one more swap would empty a `subPath` mount of a running container.
    pub must_restart_first: bool,
    /// The revision whose folder its reloader would use again, with no swap under way.
    pub outgoing: Option<RevisionName>,
    pub stream: Option<Stream>,
}

impl ObservedPod {
    fn new(set: &ConfigMapSet, pod: Arc<PodInfo>, known: Option<&PodReport>) -> Self {
        let set_report = known.map(|known| &known.set_report);
        let stream = known.and_then(|known| known.stream);
        let mut state = pod.state(set, set_report, stream.map(|stream| stream.since));
        let mut decrypted = set_report.is_some_and(|it| it.decrypted);
        let mut sops = set_report.and_then(|it| it.sops.clone());
        if let Some(Ok(desired)) = known.and_then(|known| known.desired.as_ref()) {
            state.assignment = Some(desired.assignment.clone());
            (decrypted, sops) = (desired.decrypted, desired.sops.clone());
        }
        // A 0.1 reloader, which sends no readings, knows nothing of SOPS.
        let is_as_asked = |it: &SetReport| it.decrypted == decrypted && (it.sops == sops || it.readings.is_none());
        let assigned = state.assignment.as_ref().map(|assignment| &assignment.revision);
        Self {
            outgoing: set_report.filter(|it| it.report.active.as_ref() == assigned).and_then(|it| it.outgoing.clone()),
            has_answered: set_report.is_some_and(|it| is_as_asked(it) && it.report.error.is_none()),
            must_restart_first: set_report.is_some_and(|it| pod.must_restart_first(set, it, &state)),
            pod,
            state,
            decrypted,
            sops,
            stream,
        }
    }
}

/// Finished pods are left out.
pub struct PodSnapshot {
    pub pods: Vec<ObservedPod>,
    pub not_injected: Vec<String>,
    pub windows: Vec<String>,
}

impl PodSnapshot {
    pub fn take(sessions: &SessionTable, set: &ConfigMapSet) -> Self {
        let (key, name) = (Key::of(&set.metadata), set.name_any());
        let reports = sessions.reports(&key);
        let (injected, others): (Vec<_>, Vec<_>) =
            sessions.pods.of_set(set).into_iter().partition(|pod| pod.injection.carries(&name));
        let observe = |pod: Arc<PodInfo>| {
            let known = reports.latest(&pod);
            ObservedPod::new(set, pod, known.as_ref())
        };
        let names = |is_for_windows: bool| {
            let pods = others.iter().filter(|pod| !pod.terminating && pod.is_for_windows == is_for_windows);
            pods.map(|pod| pod.key.name.clone()).collect()
        };
        Self { pods: injected.into_iter().map(observe).collect(), not_injected: names(false), windows: names(true) }
    }

    pub fn states(&self) -> Vec<PodState> {
        self.pods.iter().map(|observed| observed.state.clone()).collect()
    }
}
