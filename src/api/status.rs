//! A set's status: the truth about its rollout.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AdvanceStatus, CheckStatus, CommitId, FreezeStatus, HistoryEntry, Refusal, RevisionName};

/// What the source gives, and how far it has spread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigMapSetStatus {
    /// The generation of the spec that this status describes; -1 until the controller has seen one.
    #[serde(default)]
    pub observed_generation: i64,
    /// The last generation for which every ref gave a revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved_generation: Option<i64>,
    /// The full sha that the main version resolves to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
    /// Its first 7 digits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub short_commit: Option<String>,
    /// The revision made from that commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_revision: Option<RevisionName>,
    /// The last known good: it reached its pods and passed its trial.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stable_revision: Option<RevisionName>,
    /// The injected pods, of all versions. Finished and terminating pods are not counted.
    #[serde(default)]
    pub replicas: i32,
    /// Those that run the target of their version, or the commit that they pin.
    #[serde(default)]
    pub updated_replicas: i32,
    /// Those that are Ready.
    #[serde(default)]
    pub ready_replicas: i32,
    /// Selected pods that have no reloader, and so get no files: those created before the set, and Windows pods.
    #[serde(default)]
    pub not_injected_replicas: i32,
    /// Pods whose injected shape no longer fits the set.
    #[serde(default)]
    pub outdated_replicas: i32,
    /// The index in `rollout.steps` of the step that the main version is at; absent when no step holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_step: Option<i32>,
    /// When that step began.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub step_started_at: Option<Timestamp>,
    /// What another replica needs to carry on the main version's rollout.
    #[serde(default, skip_serializing_if = "Progress::is_empty")]
    pub progress: Progress,
    /// What each check of `rollout.analysis` says of each version's latest trial.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub analysis: Vec<CheckStatus>,
    /// The freeze that is in force, on the set or on its namespace. Of two, the one that ends later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freeze: Option<FreezeStatus>,
    /// Outside `rollout.windows`: when the next one opens.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub next_window_at: Option<Timestamp>,
    /// How far `advance` has come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advance: Option<AdvanceStatus>,
    /// The versions that run beside the main one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub versions: Vec<VersionStatus>,
    /// The commits that pods pin by annotation; at most 64 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pins: Vec<PinStatus>,
    /// Revisions that are not tried again until `cmset retry` or a new pin; the newest 100, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejected: Vec<Rejection>,
    /// For each ref that gives no revision because of what a commit holds, that commit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Refusal>,
    /// New pods that the webhook refuses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused_pods: Option<RefusedPods>,
    /// The revisions that pods have in place, oldest first; at most 64.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub running: Vec<Running>,
    /// Where the controller's Lease is, by which `cmset status` tells whether it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller_namespace: Option<String>,
    /// The nonce of the last request in the annotation `cmset.dev/request` that was handled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_request: Option<String>,
    /// What came of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_request_result: Option<RequestResult>,
    /// The nonces of the 16 requests before it, so that an annotation that is put back does nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_requests: Vec<String>,
    /// The commits that changed the content, newest first; `revisionHistoryLimit` of them, and at least 10.
    /// The stable revision's is always among them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<HistoryEntry>,
    /// `Ready`, `SourceReady`, `Reconciling` and `Stalled`; with `advance`, also `Advanced`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VersionStatus {
    /// The version's name in the spec.
    pub name: String,
    /// The full sha that it resolves to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
    /// The revision that its pods are to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_revision: Option<RevisionName>,
    /// Its last known good. Until it has one, it falls back on the main version's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stable_revision: Option<RevisionName>,
    /// The pods that count towards it.
    #[serde(default)]
    pub replicas: i32,
    /// Those that run its target.
    #[serde(default)]
    pub updated_replicas: i32,
    /// The index in `rollout.steps` of the step that it is at; absent when no step holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_step: Option<i32>,
    /// When that step began.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub step_started_at: Option<Timestamp>,
    /// What another replica needs to carry on its rollout.
    #[serde(default, skip_serializing_if = "Progress::is_empty")]
    pub progress: Progress,
    /// The change that gave its target, with the fields of `history`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<HistoryEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// For a version, which has no history: the commit that gave its stable revision, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stable_commit: Option<CommitId>,
    /// The stable revision before the present one. Going back to it skips the steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_revision: Option<RevisionName>,
    /// The commit or revision that the spec pinned when it last resolved. A new one lifts a rejection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<String>,
    /// When this attempt at the target began. Failures before it do not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
    /// When the rollout last moved on; absent while it is paused. The progress deadline runs from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub moved_at: Option<Timestamp>,
    /// When the last pod of the step, or of the rollout, was Ready. The pause or the trial period runs from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub reached_at: Option<Timestamp>,
    /// In a step with `by`: the label's value whose turn it is, or the empty string for the pods that have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// When the present step or stage began, or the last one ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub stage_started_at: Option<Timestamp>,
    /// Someone promoted the target past its checks, so only one that fails keeps its trial from ending.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub promoted: bool,
    /// Under `newCommits: Wait`: what the ref gives now, which becomes the target when this rollout ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<NextTarget>,
    /// During steps, how many pods may have been given the target, heard from or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub given: Option<i32>,
    /// With steps, how many pods may be on a revision that has not passed its trial, heard from or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub off_stable: Option<i32>,
    /// Earlier targets that reached every pod, oldest first. Each becomes stable when its trial would have ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overtaken: Vec<Overtaken>,
    /// The target had been rejected together with another set's, and is being tried once more.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub second_try: bool,
    /// When the stable revision passed its trial.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub stable_at: Option<Timestamp>,
    /// Since when pods have been crashing on it, if that began within an hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub failing_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Overtaken {
    /// The revision.
    pub revision: RevisionName,
    /// When its last pod was Ready.
    #[schemars(with = "String")]
    pub reached_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NextTarget {
    /// The revision.
    pub revision: RevisionName,
    /// The commit that changed the files to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
}

impl Progress {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PinStatus {
    /// The sha as the pods' annotation has it.
    pub sha: String,
    /// The commit that it names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
    /// The revision made from that commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<RevisionName>,
    /// The pods that pin it.
    #[serde(default)]
    pub replicas: i32,
    /// Why it gives no revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rejection {
    /// The revision that no pod is given.
    pub revision: RevisionName,
    /// The commit that changed the files to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
    /// What went wrong.
    #[serde(default)]
    pub cause: String,
    /// A person asked for the rollback, so pods go back whatever `autoRollback` says.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub requested: bool,
    /// When it was rejected.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub at: Option<Timestamp>,
    /// It failed its second try too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub second_try: bool,
    /// Other sets' revisions that were on trial in the pod that failed, and may be the cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspects: Vec<Suspect>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Suspect {
    /// The other set.
    pub set: String,
    /// Its revision.
    pub revision: RevisionName,
    /// That revision had failed before.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub second_try: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestResult {
    /// Whether the request changed anything.
    pub accepted: bool,
    /// What it changed, or why not.
    pub message: String,
    /// When it was handled.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Running {
    /// The revision.
    pub revision: RevisionName,
    /// The pods that have it in place.
    pub pods: i32,
    /// Since when some pod has had it.
    #[schemars(with = "String")]
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RefusedPods {
    /// Their workload, such as `the pods of Deployment web`.
    pub workload: String,
    /// What the webhook answered.
    pub message: String,
    /// The generation of the spec that refuses them.
    pub generation: i64,
    /// When the first was refused.
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// When this lapses, unless the workload tries again.
    #[schemars(with = "String")]
    pub until: Timestamp,
}
