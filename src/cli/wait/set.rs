//! What one set's status says of the awaited commit.

use kube::ResourceExt;

use super::end::End;
use super::lineage::Lineage;
use crate::api::{ConditionExt, ConditionType, ConfigMapSet, Reason, SourceReason, VersionStatus};
use crate::k8s::Key;

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    OnAllPods,
    Stable,
}

pub struct Waiting {
    /// The one that has the commit.
    pub version: Option<Box<VersionStatus>>,
    pub message: String,
}

/// How the wait for one set has ended, or else what it waits for.
pub async fn look(set: &ConfigMapSet, lineage: &mut Lineage<'_>, goal: Goal) -> Result<(End, String), Waiting> {
    let (name, sha) = (set.name_any(), &lineage.sha[..7]);
    let waiting = |message: &str| Err(Waiting { version: None, message: message.into() });
    let pins = set.status.iter().flat_map(|status| &status.pins);
    let others = pins.filter(|pin| !pin.commit.as_ref().is_some_and(|commit| commit.matches(lineage.sha)));
    let except = match others.map(|pin| pin.replicas).fold(0, i32::saturating_add) {
        0 => String::new(),
        pinned => format!(" but {pinned} pinned to another commit"),
    };
    let delivered = |how: &str| Ok((End::Delivered, format!("commit {sha} is on all its pods{except}{how}")));
    let current = set.current_status();
    let Some((status, (ready, source))) = current.and_then(|status| {
        Some((status, status.condition(ConditionType::Ready).zip(status.condition(ConditionType::SourceReady))?))
    }) else {
        return waiting("the controller has not seen this spec yet");
    };
    let Some(version) = lineage.version_with_it(status).await else {
        if let Some(refusal) = lineage.refusal(status).await {
            let first = refusal.first_commit.as_ref().filter(|first| !first.matches(lineage.sha));
            if lineage.precedes(first).await && lineage.gives_stable(set, &status.all_versions()[0]).await {
                return delivered(", and a later commit was refused");
            }
            return Ok((End::Refused, format!("{}: {}", refusal.reason, refusal.message)));
        }
        // A 0.1 controller lists no refusals, and names the commit only in this message. It may be the commit
        // before the fix that is awaited.
        let refused = source.is_false() && source.reason() != SourceReason::FetchFailed.into();
        if refused && lineage.is_named_in(&source.message).await {
            return Ok((End::Refused, format!("{}: {}", source.reason, source.message)));
        }
        if source.reason() == Reason::Suspended {
            return Ok((
                End::Paused,
                format!("the ConfigRepository of {name} is suspended, so the commit is not fetched"),
            ));
        }
        let pin = set.spec.source.git.as_ref().and_then(|git| git.reference.commit.as_ref());
        if let Some(pin) = pin.filter(|_| source.is_true())
            && !lineage.may_come_by_a_version(set).await
        {
            return Ok((End::Paused, format!("{name} is pinned to {pin:.7}; `cmset unpin {name}` lets it go on")));
        }
        if status.all_versions().iter().any(|version| version.progress.next.is_some()) {
            if ready.reason().is_paused() || ready.reason() == Reason::AwaitingPromotion {
                return Ok((End::Paused, ready.message.clone()));
            }
            return waiting(&ready.message);
        }
        let at = status.short_commit.as_deref().unwrap_or("no commit");
        let why = if source.is_false() { &source.message } else { "only a clone can tell if that descends from it" };
        let why = if lineage.is_certain(status) && !source.is_false() { "the commit has not arrived yet" } else { why };
        return waiting(&format!("{name} is at {at}; {why}"));
    };

    lineage.note(set, &version);
    let is_stable = version.stable_revision == version.target_revision;
    // A target that was gone back to is stable before any pod has it, so that case is left to `Ready`.
    let is_kept =
        !is_stable && (lineage.covers_stable(&version, status).await || lineage.gives_stable(set, &version).await);
    if let Some(rejection) = version.target_revision.as_ref().and_then(|target| status.rejection(target)) {
        return match is_kept {
            true => delivered(", or going back on them: a later commit was rejected"),
            false => {
                let commit = rejection.commit.as_ref().map(|commit| format!(" of commit {}", commit.short()));
                let what = format!("{}{}", rejection.revision, commit.unwrap_or_default());
                let brought = version.change.as_ref().and_then(|entry| entry.change.commit.as_ref());
                let remark = if lineage.came_after(brought).await {
                    format!("commit {sha} changes none of the files, and their revision ")
                } else if lineage.came_after(rejection.commit.as_ref()).await {
                    format!("commit {sha} gives the same files as an earlier one, and their revision ")
                } else {
                    String::new()
                };
                Ok((End::RolledBack, format!("{remark}{what} was rejected: {}", rejection.cause)))
            }
        };
    }
    if is_kept {
        return delivered(", and a later commit is rolling out");
    }
    // These keep `Ready` false for the sake of another version, or of a later commit.
    let elsewhere = matches!(
        ready.reason(),
        Reason::RolledBack
            | Reason::RolloutHalted
            | Reason::AwaitingPromotion
            | Reason::StepPause
            | Reason::AwaitingAnalysis
            | Reason::AnalysisInconclusive
    ) || (source.is_false() && status.updated_replicas == status.replicas);
    if (ready.is_true() && (is_stable || goal == Goal::OnAllPods)) || (is_stable && elsewhere) {
        return delivered(if status.replicas == 0 {
            ", of which there are none"
        } else if goal == Goal::Stable {
            ", and has passed its trial"
        } else {
            ""
        });
    }
    let manual = set.spec.rollout.step(version.current_step).is_some_and(|step| step.manual);
    if ready.reason().is_paused() || (ready.reason() == Reason::AwaitingPromotion && manual) {
        return Ok((End::Paused, ready.message.clone()));
    }
    let message = if ready.is_true() { "it is on trial" } else { &ready.message }.to_owned();
    Err(Waiting { version: Some(version.into()), message })
}

/// A set that is awaited in vain, since it follows a branch that one of the `failed` sets will not advance.
pub fn held_by<'a>(set: &ConfigMapSet, mut failed: impl Iterator<Item = &'a ConfigMapSet>) -> Option<(End, String)> {
    let branch = set.spec.source.git.as_ref()?.reference.followed_branch()?;
    let ahead = failed.find(|other| other.spec.advance.as_ref().is_some_and(|it| it.branch == branch))?;
    let name = Key::of(&ahead.metadata);
    Some((End::Paused, format!("it follows branch {branch}, which {name} does not advance to the commit")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::samples::{condition, set_with, sha};

    #[tokio::test]
    async fn pods_that_pin_another_commit_are_counted() {
        let pins = [(1, 1), (2, 3)].map(|(at, pods)| json!({"sha": sha(at), "commit": sha(at), "replicas": pods}));
        let conditions = ["Ready", "SourceReady"].map(|kind| condition(kind, "True", "Ready"));
        let status = json!({"commit": sha(1), "replicas": 5, "pins": pins, "conditions": conditions});
        let (set, awaited) = (set_with("web", &[(1, 1, "Stable")], json!({"status": status})), sha(1));

        let (_, said) = look(&set, &mut Lineage::of(&awaited), Goal::OnAllPods).await.ok().unwrap();

        assert!(said.ends_with("is on all its pods but 3 pinned to another commit"), "{said}");
    }
}
