//! What one pod is told, and what it may read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::api::{ConfigMapSet, RevisionName};
use crate::controller::context::Context;
use crate::controller::leader::{Check, Instruction, SessionHandle, Term};
use crate::controller::notify::{Listener, Topic};
use crate::controller::pod::PodInfo;
use crate::inject::selects;
use crate::k8s::Key;
use crate::protocol::{Assignment, DesiredState, ReloadAction, Request, SetReport};
use crate::rollout;

/// A replica that does not lead lets go after this, and the reloader looks for the leader again.
const STANDBY: Duration = Duration::from_secs(30);

enum Role {
    /// The leader's rollouts decide.
    AtLeader(SessionHandle),
    /// A validator's pod gets the candidate.
    Check(Arc<Check>),
    /// No leader can be reached, and a starting pod gets what is safe.
    Standby { until: Instant },
}

pub struct Session {
    context: Arc<Context>,
    pod: Key,
    uid: String,
    role: Role,
    /// By set, as of the greeting.
    set_reports: BTreeMap<String, SetReport>,
    told: BTreeMap<String, Instruction>,
    pub news: Listener,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.context.metrics.streams.dec();
    }
}

impl Session {
    pub fn open(
        context: Arc<Context>,
        term: Option<Arc<Term>>,
        pod: &PodInfo,
        set_reports: BTreeMap<String, SetReport>,
    ) -> Self {
        let mut news =
            context.notifications.listen([Topic::Pod(pod.key.clone()), Topic::DesiredState(pod.key.clone())]);
        let role = match term {
            Some(term) => term
                .checks
                .get(&pod.key)
                .map_or_else(|| Role::AtLeader(SessionHandle::take(term, pod, &set_reports)), Role::Check),
            None => Role::Standby { until: Instant::now() + STANDBY },
        };
        if !matches!(role, Role::AtLeader(_)) {
            set_reports.keys().for_each(|set| news.add(Topic::Set(pod.key.sibling(set))));
        }
        context.metrics.streams.inc();
        Self { context, pod: pod.key.clone(), uid: pod.uid.clone(), role, set_reports, told: BTreeMap::new(), news }
    }

    pub fn record(&self, set: &str, set_report: SetReport) {
        if let Role::AtLeader(handle) = &self.role {
            handle.record(set, set_report);
        }
    }

    /// The set, if the pod is entitled to it now.
    fn entitled(&self, pod: &PodInfo, set: &str) -> Option<Arc<ConfigMapSet>> {
        let set = self.context.sets.get(&self.pod.sibling(set))?;
        (matches!(self.role, Role::Check(_)) || selects(&set, &pod.labels)).then_some(set)
    }

    fn pod(&self) -> Option<Arc<PodInfo>> {
        self.context.pods.get(&self.pod).filter(|pod| pod.uid == self.uid)
    }

    /// What the pod has not been told yet; `None` when the stream should end.
    pub fn untold(&mut self) -> Option<Vec<(String, Instruction)>> {
        let pod = self.pod()?;
        let mut decided = match &self.role {
            Role::AtLeader(handle) => handle.instructions()?,
            Role::Standby { until } if Instant::now() > *until => return None,
            _ => BTreeMap::new(),
        };
        let mut untold = Vec::new();
        for (name, set_report) in &self.set_reports {
            let instruction = match self.entitled(&pod, name) {
                None => Some(Instruction::Wait("refused: the set does not exist, or does not select this pod".into())),
                Some(_) if matches!(self.role, Role::AtLeader(_)) => decided.remove(name),
                Some(_)
                    if set_report.report.active.is_some()
                        || matches!(self.told.get(name), Some(Instruction::Assign(_))) =>
                {
                    None
                }
                Some(set) => Some(self.first_revision(&pod, &set, set_report)),
            };
            untold.extend(instruction.filter(|new| self.told.get(name) != Some(new)).map(|new| (name.clone(), new)));
        }
        self.told.extend(untold.iter().cloned());
        Some(untold)
    }

    fn check_of(&self, revision: impl Fn(&RevisionName) -> bool) -> Option<&Arc<Check>> {
        match &self.role {
            Role::Check(check) if revision(&check.revision) => Some(check),
            _ => None,
        }
    }

    fn first_revision(&self, pod: &PodInfo, set: &ConfigMapSet, set_report: &SetReport) -> Instruction {
        let now = Timestamp::now();
        let assignment = match self.check_of(|revision| Some(revision.set()) == set.metadata.name.as_deref()) {
            Some(check) => Ok(Assignment {
                revision: check.revision.clone(),
                version: None,
                at: now,
                was_healthy: false,
                first: true,
                known_good: false,
                prefetch: None,
                refusals: 0,
            }),
            None => rollout::without_leader(set, &pod.state(set, Some(set_report), Some(now)), now),
        };
        let desired = |assignment: Assignment| DesiredState {
            assignment,
            decrypted: set.spec.decryption.is_some(),
            action: ReloadAction::None,
        };
        assignment.map_or_else(Instruction::Wait, |assignment| Instruction::Assign(Box::new(desired(assignment))))
    }

    /// A pod may read only what it has been told to use or to download ahead.
    pub fn read(&self, request: Request) -> impl Future<Output = Result<Bytes, String>> + use<> {
        let name = request.revision.set();
        let is_named = match self.told.get(name) {
            Some(Instruction::Assign(desired)) => {
                let Assignment { revision, prefetch, .. } = &desired.assignment;
                desired.decrypted == request.decrypted
                    && [Some(revision), prefetch.as_ref()].contains(&Some(&request.revision))
            }
            _ => false,
        };
        let set = self.pod().filter(|_| is_named).and_then(|pod| self.entitled(&pod, name));
        let candidate = self.check_of(|revision| *revision == request.revision).map(|check| check.content.clone());
        let context = self.context.clone();
        async move {
            let set = set.ok_or("it is not assigned to this pod")?;
            let content = match candidate {
                Some(content) => content,
                None => context.contents.get(&context, &set, &request.revision, request.decrypted).await?,
            };
            content.piece(&request.part).inspect(|piece| {
                context.metrics.sent_bytes.inc_by(piece.len() as u64);
            })
        }
    }
}
