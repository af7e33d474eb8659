//! What the planner is told, and what it answers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use crate::analysis::Answer;
use crate::api::{
    Advanced, Change, CommitId, ConfigMapSet, ConfigMapSetStatus, Duration, Freeze, Labels, Prometheus, Reason,
    RevisionName, SourceError, Strategy,
};
use crate::protocol::{Assignment, Readings, Report};

pub struct Input<'a> {
    /// The spec, generation, request annotation and last written status.
    pub set: &'a ConfigMapSet,
    pub sources: &'a Sources,
    /// The set's revisions that exist in the cluster.
    pub stored: &'a BTreeSet<RevisionName>,
    /// Selected pods that carry a reloader for this set, finished ones aside.
    pub pods: &'a [PodState],
    /// The names of selected pods that were created without one.
    pub not_injected: &'a [String],
    /// The names of selected Windows pods, which get none.
    pub windows: &'a [String],
    /// Why new pods would not be injected yet, if so.
    pub injection_pending: Option<&'a str>,
    /// By name, the other sets that its pods carry, or that its rejections suspect.
    pub neighbours: &'a BTreeMap<String, Arc<ConfigMapSet>>,
    /// Whether the set's ConfigRepository is suspended.
    pub suspended: bool,
    pub namespace_freeze: Option<&'a Freeze>,
    pub answers: &'a Answers,
    /// The last attempt to advance the set's branch.
    pub push: Option<&'a Push>,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Push {
    /// What was attempted.
    pub advanced: Advanced,
    pub failure: Option<(Reason, String)>,
}

/// By the id of a plan's query, Prometheus' latest answers, oldest first.
pub type Answers = BTreeMap<String, Vec<Answer>>;

/// What each ref of the spec gives now. An absent one is still being worked out, and keeps its target.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sources {
    pub main: Option<Resolution>,
    /// By the version's name.
    pub versions: BTreeMap<String, Resolution>,
    /// By the sha in the pods' annotation, as written.
    pub pins: BTreeMap<String, Resolution>,
}

pub type Resolution = Result<Candidate, SourceError>;

/// A stored and validated revision, with the commit that gave it.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub revision: RevisionName,
    /// What the ref resolves to; absent for a ConfigMap source, and for a version that names a revision.
    pub commit: Option<CommitId>,
    pub change: Change,
    /// A fingerprint of the source settings that built the revision.
    pub settings: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodState {
    pub name: String,
    pub labels: Arc<Labels>,
    /// Absent until its node has been read, which is done only for steps with `by`.
    pub node_labels: Option<Arc<Labels>>,
    pub created: Timestamp,
    /// The sha that the pod's workload pins.
    pub pin: Option<String>,
    /// A pod of a Job keeps its first revision.
    pub of_job: bool,
    /// A `subPath` mount holds on to its folder, and no restart will end that. A swap would empty the mount.
    pub bound_to_folder: bool,
    /// Whether a controller would replace it.
    pub has_owner: bool,
    /// Being deleted; or evicted, gone, and not replaced yet.
    pub terminating: bool,
    /// When its grace period ends.
    pub deleted_at: Option<Timestamp>,
    /// It has a node, so its reloader may have run.
    pub scheduled: bool,
    /// The kubelet says that its reloader has run.
    pub started: bool,
    /// Its node has stopped reporting.
    pub node_lost: bool,
    /// The node controller has marked it unready, which it also does by mistake after an outage of the API server.
    pub marked_unready: bool,
    /// Why what it was injected with no longer fits the set, if so.
    pub outdated: Option<String>,
    /// Since when it has been Ready; absent while it is not. Kubernetes keeps only whole seconds.
    pub ready_since: Option<Timestamp>,
    /// Since when it has not been.
    pub unready_since: Option<Timestamp>,
    /// The latest start of a container that mounts the set.
    pub running_since: Option<Timestamp>,
    /// It is unready for a reason that no revision can have: an image that cannot be pulled, a container that has
    /// completed, or a disruption.
    pub excused: bool,
    /// The other sets that it carries.
    pub other_sets: Vec<String>,
    /// The latest end of a container that mounts the set, other than by cmset's own restart, a disruption or completion.
    pub crash: Option<Crash>,
    /// A restart in place is due or under way: the app does not run the active revision yet, or is still coming
    /// back. Being unready meanwhile is cmset's doing.
    pub restarting: bool,
    /// Whether its reloader's stream is open now.
    pub connected: bool,
    /// When that stream was opened. Time without one does not count against the progress deadline.
    pub connected_at: Option<Timestamp>,
    /// The last that it was given: by this replica, or else as its reloader remembers it.
    pub assignment: Option<Assignment>,
    /// The last that its reloader said; absent if this replica has not heard from it.
    pub report: Option<Report>,
    /// What its probes have found; absent if its reloader cannot make any.
    pub readings: Option<Arc<Readings>>,
}

impl PodState {
    /// Whether it has its first files for life.
    pub fn keeps_revision(&self, strategy: Strategy) -> bool {
        let by_strategy = match strategy {
            Strategy::OnCreate => true,
            Strategy::RecreatePod => !self.has_owner,
            _ => false,
        };
        self.of_job || self.bound_to_folder || by_strategy
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Crash {
    /// When the container that crashed was started, in whole seconds.
    pub started: Timestamp,
    /// When it ended, in whole seconds.
    pub at: Timestamp,
    /// Such as `container app exited with code 1`.
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// To be written, by compare-and-swap, before anything else here is done.
    pub status: ConfigMapSetStatus,
    /// By pod name, only those that change.
    pub assignments: BTreeMap<String, Assignment>,
    /// By pod name, why a starting pod gets nothing yet.
    pub waiting: BTreeMap<String, String>,
    /// By pod name, the pods to replace now.
    pub replacements: BTreeMap<String, Replacement>,
    /// By pod name, what each reloader is to measure from now on. The others measure nothing.
    pub probes: BTreeMap<String, PodProbes>,
    /// By id, what Prometheus is to be asked from now on.
    pub queries: BTreeMap<String, Query>,
    /// Events about what changed in this plan's status.
    pub notices: Vec<Notice>,
    /// When time alone will change the plan.
    pub look_again: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodProbes {
    /// By the probe's id, its check's index in `rollout.analysis`.
    pub ids: Arc<BTreeMap<String, usize>>,
    /// The pod serves the revision that they are about.
    pub is_due: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub prometheus: Prometheus,
    pub interval: Duration,
    /// The pods on the target, with the time at which each loaded it.
    pub pods: Vec<(String, Timestamp)>,
    /// The first such time of the present step or stage.
    pub since: Timestamp,
    pub baseline: QueryBaseline,
}

#[derive(Clone, Debug, PartialEq)]
pub enum QueryBaseline {
    None,
    /// These pods on the stable revision.
    Pods(Vec<String>),
    /// The same pods, at this time before they left it.
    Before(Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replacement {
    /// Within the pod's PodDisruptionBudget.
    Evict,
    /// The pod is unready, and a budget would refuse for ever.
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub warning: bool,
    pub reason: Reason,
    pub message: String,
}
