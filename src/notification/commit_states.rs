//! What one set's status says of each commit that changed its files.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;

use crate::api::CommitState::{self, Failure, Overtaken, Pending, Success};
use crate::api::{
    CommitId, CommitStatus, ConditionExt, ConditionType, ConfigMapSet, ConfigMapSetStatus, HistoryEntry, NotifierType,
    Outcome, Reason, VersionStatus,
};
use crate::rollout::clip;

/// No host shows more.
const MAX_DESCRIPTION: usize = 255;

/// A trial needs a pod.
pub const NO_PODS: &str = "Waiting for a pod to run it";
pub const NEVER_RUN: &str = "Overtaken before a pod ran it";

pub struct Observed {
    pub status: CommitStatus,
    /// Whether the set's conditions are about this commit. If not, it knows less of it than it once did.
    pub is_current: bool,
}

pub fn of_set(set: &ConfigMapSet, kind: NotifierType) -> Vec<Observed> {
    let Some((status, git)) = set.status.as_ref().zip(set.spec.source.git.as_ref()) else { return Vec::new() };
    let mut all = Vec::<Observed>::new();
    for version in status.all_versions() {
        let own = set.spec.versions.iter().find(|it| it.name == version.name);
        let reference = own.and_then(|it| it.reference.as_ref()).unwrap_or(&git.reference);
        let name = own.iter().fold(set.name_any(), |name, version| format!("{name}/{}", version.name));
        let mut add =
            |commit: Option<&CommitId>, time: Option<Timestamp>, (state, why): (CommitState, String), is_current| {
                let Some((commit, time)) = commit.cloned().zip(time) else { return };
                if all.iter().all(|it| (&it.status.commit, it.status.set.as_ref()) != (&commit, Some(&name))) {
                    let branch = reference.followed_branch().filter(|branch| *branch != "HEAD").map(str::to_owned);
                    let (set, description) = (Some(name.clone()), clip(&why, MAX_DESCRIPTION));
                    let status =
                        CommitStatus { commit, set, sets: None, branch, state, description, time, queued: true };
                    all.push(Observed { status, is_current });
                }
            };
        let mut refusals = status.refused.iter().filter(|it| it.version.as_deref().unwrap_or_default() == version.name);
        if let Some(refusal) = refusals.find(|refusal| refusal.first_commit.is_some()) {
            let name = refusal.change.name().map(|name| format!("{name}: ")).unwrap_or_default();
            let why = format!("Refused: {}", refusal.message.trim_start_matches(&name));
            add(refusal.change.commit.as_ref(), Some(refusal.since), (Failure, why), true);
        }
        if let Some(next) = &version.progress.next {
            let why = "Waiting for the rollout of an earlier commit".into();
            let time = version.progress.started_at.or(version.change.as_ref().and_then(|it| it.times.seen_at));
            add(next.commit.as_ref(), time, (Pending, why), true);
        }
        if let Some(entry) = &version.change {
            let (progress, rejection) = (&version.progress, status.rejection(&entry.revision));
            let stable_at = progress.stable_at.filter(|_| entry.outcome == Outcome::Stable);
            let times = [entry.times.seen_at, stable_at, progress.failing_since, rejection.and_then(|it| it.at)];
            add(
                entry.change.commit.as_ref(),
                times.into_iter().max().flatten(),
                of_target(set, status, &version, entry),
                !stall_of(status).is_some_and(|it| matches!(it.reason(), Reason::Source(_) | Reason::PodsRefused)),
            );
        }
        for (at, entry) in status.history.iter().enumerate().skip(1).filter(|_| own.is_none()) {
            add(entry.change.commit.as_ref(), entry.times.seen_at, of_earlier_commit(status, at, kind), false);
        }
    }
    all
}

fn stall_of(status: &ConfigMapSetStatus) -> Option<&Condition> {
    status.condition(ConditionType::Stalled).filter(|stalled| stalled.is_true())
}

fn has_no_pods(status: &ConfigMapSetStatus) -> bool {
    let ready = status.condition(ConditionType::Ready).map(ConditionExt::reason);
    matches!(ready, Some(Reason::NoPodsSelected | Reason::NoPodsInjected))
}

fn rejected(status: &ConfigMapSetStatus, entry: &HistoryEntry) -> (CommitState, String) {
    let cause = status.rejection(&entry.revision).map(|rejection| format!(": {}", rejection.cause));
    (Failure, format!("Rejected{}", cause.unwrap_or_default()))
}

fn stable() -> (CommitState, String) {
    (Success, "Stable".into())
}

/// The texts of a pending status are few and fixed, since each change is another write to the host.
fn of_target(
    set: &ConfigMapSet,
    status: &ConfigMapSetStatus,
    version: &VersionStatus,
    entry: &HistoryEntry,
) -> (CommitState, String) {
    let ready = status.condition(ConditionType::Ready).map(ConditionExt::reason);
    let stalled = stall_of(status);
    let is_own_stall = |reason: Reason| match reason {
        Reason::FailingAfterChange => version.progress.failing_since.is_some(),
        Reason::ProgressDeadlineExceeded | Reason::AnalysisInconclusive => entry.outcome == Outcome::Progressing,
        _ => false,
    };
    let is_manual = set.spec.rollout.step(version.current_step).is_some_and(|step| step.manual);
    // A revision that is gone back to is stable before any pod has it.
    let is_spreading = entry.times.last_pod_at.is_none() && ready == Some(Reason::Progressing);
    let why = match (entry.outcome, ready) {
        (Outcome::Rejected, _) => return rejected(status, entry),
        _ if let Some(stalled) = stalled.filter(|it| is_own_stall(it.reason())) => {
            return (Failure, format!("{}: {}", stalled.reason, stalled.message));
        }
        _ if version.progress.failing_since.is_some() => {
            return (Failure, format!("{}: pods have crashed on it since its trial", Reason::FailingAfterChange));
        }
        (Outcome::Stable, _) if !is_spreading => return stable(),
        (_, Some(Reason::AwaitingPromotion)) if is_manual => "Waiting for cmset promote".into(),
        (_, Some(reason)) if reason.is_paused() || stalled.is_some_and(|it| it.reason() == Reason::InvalidRollout) => {
            format!("Held: {reason}")
        }
        _ if has_no_pods(status) => NO_PODS.into(),
        _ => "Rolling out".into(),
    };
    (Pending, why)
}

fn of_earlier_commit(status: &ConfigMapSetStatus, at: usize, kind: NotifierType) -> (CommitState, String) {
    let (later, older) = status.history.split_at(at);
    let name = |entry: &HistoryEntry| {
        entry.change.commit.as_ref().map_or("a later change".into(), |it| format!("commit {}", it.short()))
    };
    let Some((entry, next)) = older.first().zip(later.last()) else { return (Overtaken, String::new()) };
    match (entry.outcome, status.verdict_after(at)) {
        (Outcome::Stable, _) => stable(),
        (Outcome::Rejected, _) => rejected(status, entry),
        _ if status.progress.overtaken.iter().any(|trial| trial.revision == entry.revision) => {
            (Pending, "Rolling out".into())
        }
        (_, Some((later, true))) => (Success, format!("Stable, as part of {}", name(later))),
        _ if entry.times.first_pod_at.is_none() && has_no_pods(status) => (Overtaken, NEVER_RUN.into()),
        // GitHub has no neutral state, so the commit waits for the verdict on the one that has its change.
        (_, None) if kind == NotifierType::Github => (Pending, "Rolling out".into()),
        _ => (Overtaken, format!("Overtaken by {} before its trial ended", name(next))),
    }
}
