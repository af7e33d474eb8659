//! `cmset wait`: for a pipeline that has pushed a commit and wants to know how it went.

mod lineage;
mod progress;

use std::time::Duration;

use serde_json::json;
use tokio::time::{sleep, timeout};

use self::lineage::Lineage;
use self::progress::Progress;
use super::cluster::Remote;
use super::flags::SetArgs;
use crate::api::{ConditionExt, ConditionType, ConfigMapSet, Reason, SourceReason};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: SetArgs,
    /// The commit, by 7 or more hex digits. A descendant of it counts too
    #[arg(long, value_name = "SHA", value_parser = super::pin::sha)]
    commit: String,
    /// Wait until it has also passed its trial
    #[arg(long)]
    stable: bool,
    /// Give up after this long
    #[arg(long, default_value = "10m")]
    timeout: crate::api::Duration,
}

/// Each is its exit code.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum End {
    Delivered = 0,
    Refused = 3,
    RolledBack = 4,
    Paused = 5,
    TimedOut = 6,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct NotDelivered {
    pub end: End,
    message: String,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut progress = Progress::default();
    let found = args.target.run(async |remote| {
        let first = remote.get().await?;
        Ok(timeout(args.timeout.0, follow(args, remote, first, &mut progress)).await.ok())
    });
    progress.clear();
    let (end, message) = found?.unwrap_or_else(|| {
        (
            End::TimedOut,
            format!("commit {:.7} is not on all its pods after {}: {}", args.commit, args.timeout, progress.said),
        )
    });
    if end == End::Delivered || args.target.wants_json() {
        args.target.report(&message, json!({"commit": args.commit, "outcome": end}))?;
    }
    if end == End::Delivered { Ok(()) } else { Err(NotDelivered { end, message }.into()) }
}

async fn follow(args: &Args, remote: &Remote, mut set: ConfigMapSet, progress: &mut Progress) -> (End, String) {
    let mut lineage = Lineage::of(&args.commit);
    loop {
        if let Some(end) = look(args, &set, &mut lineage, progress).await {
            return end;
        }
        // An API server that restarts during a long wait is no reason to fail a pipeline.
        set = loop {
            sleep(POLL).await;
            match remote.get().await {
                Ok(set) => break set,
                Err(error) => progress.show(None, &error.to_string()),
            }
        };
    }
}

async fn look(
    args: &Args,
    set: &ConfigMapSet,
    lineage: &mut Lineage<'_>,
    progress: &mut Progress,
) -> Option<(End, String)> {
    let (name, sha) = (&args.target.set, &args.commit[..7]);
    let current = set.status.as_ref().filter(|status| Some(status.observed_generation) == set.metadata.generation);
    let Some((status, (ready, source))) = current.and_then(|status| {
        Some((status, status.condition(ConditionType::Ready).zip(status.condition(ConditionType::SourceReady))?))
    }) else {
        progress.show(None, "the controller has not seen this spec yet");
        return None;
    };
    let Some(version) = lineage.version_with_it(status).await else {
        if let Some(refusal) = lineage.refusal(status).await {
            return Some((End::Refused, format!("{}: {}", refusal.reason, refusal.message)));
        }
        // The released controller lists no refusals, and names the commit only in this message. It may be the commit
        // before the fix that is awaited.
        let refused = source.is_false() && source.reason() != SourceReason::FetchFailed.into();
        if refused && lineage.is_named_in(&source.message).await {
            return Some((End::Refused, format!("{}: {}", source.reason, source.message)));
        }
        if source.reason() == Reason::Suspended {
            return Some((
                End::Paused,
                format!("the ConfigRepository of {name} is suspended, so the commit is not fetched"),
            ));
        }
        let pin = set.spec.source.git.as_ref().and_then(|git| git.reference.commit.as_ref());
        if let Some(pin) = pin.filter(|_| source.is_true())
            && !lineage.may_come_by_a_version(set).await
        {
            return Some((End::Paused, format!("{name} is pinned to {pin:.7}; `cmset unpin {name}` lets it go on")));
        }
        if status.all_versions().iter().any(|version| version.progress.next.is_some()) {
            if ready.reason().is_paused() || ready.reason() == Reason::AwaitingPromotion {
                return Some((End::Paused, ready.message.clone()));
            }
            progress.show(None, &ready.message);
            return None;
        }
        let at = status.short_commit.as_deref().unwrap_or("no commit");
        let why = if source.is_false() { &source.message } else { "only a clone can tell if that descends from it" };
        let why = if lineage.is_certain() && !source.is_false() { "the commit has not arrived yet" } else { why };
        progress.show(None, &format!("{name} is at {at}; {why}"));
        return None;
    };

    let delivered = |how: &str| Some((End::Delivered, format!("commit {sha} is on all its pods{how}")));
    let is_stable = version.stable_revision == version.target_revision;
    // A target that was gone back to is stable before any pod has it, so that case is left to `Ready`.
    let is_kept = !is_stable && lineage.covers_stable(&version, status).await;
    if let Some(rejection) = version.target_revision.as_ref().and_then(|target| status.rejection(target)) {
        return match is_kept {
            true => delivered(", or going back on them: a later commit was rejected"),
            false => {
                let commit = rejection.commit.as_ref().map(|commit| format!(" of commit {}", commit.short()));
                let what = format!("{}{}", rejection.revision, commit.unwrap_or_default());
                Some((End::RolledBack, format!("{what} was rejected: {}", rejection.cause)))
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
    if (ready.is_true() && (is_stable || !args.stable)) || (is_stable && elsewhere) {
        return delivered(if status.replicas == 0 {
            ", of which there are none"
        } else if args.stable {
            ", and has passed its trial"
        } else {
            ""
        });
    }
    let manual = set.spec.rollout.step(version.current_step).is_some_and(|step| step.manual);
    if ready.reason().is_paused() || (ready.reason() == Reason::AwaitingPromotion && manual) {
        return Some((End::Paused, ready.message.clone()));
    }
    progress.show(Some(&version), if ready.is_true() { "it is on trial" } else { &ready.message });
    None
}
