//! What one pod is told, and what it may read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::content::Content;
use super::contents::Download;
use super::table::{Candidate, Desired, SessionHandle, SessionTable, Waiting};
use crate::api::ConfigMapSet;
use crate::controller::index::{PodInfo, Pods, Sets};
use crate::inject::selects;
use crate::k8s::{Key, Listener};
use crate::protocol::{Assignment, Checks, DesiredState, ReloadAction, Request, SetReport, sops_fingerprint};
use crate::rollout;

/// A standby ends the stream after this, and the reloader looks for the owner again.
const STANDBY: Duration = Duration::from_secs(30);

enum Role {
    /// The sets' reconcilers decide.
    Managed(SessionHandle),
    /// A validator's pod gets the candidate.
    Validator(Arc<Candidate>),
    /// No owner can be reached, and a starting pod gets what is safe.
    Standby { until: Instant },
}

/// Where the files that a pod may read are.
pub enum Readable {
    Candidate(Arc<Content>),
    StoredFor(Arc<ConfigMapSet>),
}

pub struct Session {
    sets: Arc<Sets>,
    pods: Arc<Pods>,
    pod: Key,
    uid: String,
    role: Role,
    /// By set, as of the greeting. A map would take room for eleven.
    set_reports: Box<[(String, SetReport)]>,
    told: BTreeMap<String, Desired>,
    pub news: Listener,
}

impl Session {
    /// With no table, this replica stands by.
    pub fn open(
        sets: Arc<Sets>,
        pods: Arc<Pods>,
        table: Option<Arc<SessionTable>>,
        pod: &PodInfo,
        set_reports: BTreeMap<String, SetReport>,
    ) -> Self {
        let mut news = Listener::to(&pod.key, &[&pods.changed]);
        let role = match table {
            None => Role::Standby { until: Instant::now() + STANDBY },
            Some(table) => table.candidates.get(&pod.key).map(Role::Validator).unwrap_or_else(|| {
                news.add(&table.desired_changed, pod.key.clone());
                Role::Managed(SessionHandle::take(table, pod, &set_reports))
            }),
        };
        if !matches!(role, Role::Managed(_)) {
            set_reports.keys().for_each(|set| news.add(&sets.changed, pod.key.sibling(set)));
        }
        let set_reports = set_reports.into_iter().collect();
        Self { sets, pods, pod: pod.key.clone(), uid: pod.uid.clone(), role, set_reports, told: BTreeMap::new(), news }
    }

    /// If the pod has just swapped to its set's target, returns since when that has been the target.
    pub fn record(&self, set: &str, set_report: SetReport) -> Option<Timestamp> {
        let Role::Managed(handle) = &self.role else { return None };
        let swapped_to = handle.record(set, set_report)?;
        let set = self.sets.get(&self.pod.sibling(set))?;
        set.status.as_ref().filter(|status| status.target_revision == Some(swapped_to))?.progress.started_at
    }

    /// The set, if the pod is entitled to it now.
    fn entitled(&self, pod: &PodInfo, set: &str) -> Option<Arc<ConfigMapSet>> {
        let set = self.sets.get(&self.pod.sibling(set))?;
        (matches!(self.role, Role::Validator(_)) || selects(&set, &pod.labels)).then_some(set)
    }

    fn pod(&self) -> Option<Arc<PodInfo>> {
        self.pods.get(&self.pod).filter(|pod| pod.uid == self.uid)
    }

    /// The pod and the set, if the one is entitled to the other now.
    pub fn pod_and_set(&self, set: &str) -> Option<(Arc<PodInfo>, Arc<ConfigMapSet>)> {
        let pod = self.pod()?;
        self.entitled(&pod, set).map(|set| (pod, set))
    }

    /// What the pod has not been told yet, by set; `None` when the stream should end.
    pub fn untold(&mut self) -> Option<Vec<(String, Desired)>> {
        let pod = self.pod()?;
        let mut decided = match &self.role {
            Role::Managed(handle) => handle.desired()?,
            Role::Standby { until } if Instant::now() > *until => return None,
            _ => BTreeMap::new(),
        };
        let mut untold = Vec::new();
        for (name, set_report) in &self.set_reports {
            let is_served = set_report.report.active.is_some() || matches!(self.told.get(name), Some(Ok(_)));
            let desired = match self.entitled(&pod, name) {
                None => Some(Err(Waiting("refused: the set does not exist, or does not select this pod".into()))),
                Some(_) if matches!(self.role, Role::Managed(_)) => decided.remove(name),
                Some(_) if is_served => None,
                Some(set) => Some(self.first_revision(&pod, &set, set_report)),
            };
            untold.extend(desired.filter(|new| self.told.get(name) != Some(new)).map(|new| (name.clone(), new)));
        }
        self.told.extend(untold.iter().cloned());
        Some(untold)
    }

    fn first_revision(&self, pod: &PodInfo, set: &ConfigMapSet, set_report: &SetReport) -> Desired {
        let now = Timestamp::now();
        let assignment = match &self.role {
            Role::Validator(candidate) if Some(candidate.revision.set()) == set.metadata.name.as_deref() => {
                Assignment::first(candidate.revision.clone(), now)
            }
            _ => rollout::without_owner(set, &pod.state(set, Some(set_report), Some(now)), now).map_err(Waiting)?,
        };
        let (decrypted, sops) = (set.spec.decryption.is_some(), sops_fingerprint(&set.spec));
        Ok(Arc::new(DesiredState {
            assignment,
            decrypted,
            sops,
            action: ReloadAction::None,
            checks: Checks::default(),
        }))
    }

    /// What the pod will ask for, now that it has been told of this set, and may read.
    pub fn next_download(&self, name: &str) -> Option<Download> {
        let Role::Managed(handle) = &self.role else { return None };
        let (desired, held) = (self.told.get(name)?.as_ref().ok()?, handle.held(name)?);
        let revision = desired.assignment.revisions().find(|revision| !held.contains(revision))?.clone();
        Some(Download { set: self.pod_and_set(name)?.1, revision, decrypted: desired.decrypted, held })
    }

    /// A pod may read only what it has been told to use or to download ahead.
    pub fn authorize(&self, request: &Request) -> Option<Readable> {
        let name = request.revision.set();
        let desired = self.told.get(name)?.as_ref().ok()?;
        let is_named = desired.assignment.revisions().any(|revision| *revision == request.revision);
        if !is_named || desired.decrypted != request.decrypted {
            return None;
        }
        let (_, set) = self.pod_and_set(name)?;
        Some(match &self.role {
            Role::Validator(candidate) if candidate.revision == request.revision => {
                Readable::Candidate(candidate.content.clone())
            }
            _ => Readable::StoredFor(set),
        })
    }
}
