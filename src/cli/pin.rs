//! `cmset pin` and `cmset unpin`

use anyhow::{Context, bail};
use serde_json::json;

use super::cluster::SetClient;
use super::flags::{ChangeArgs, sha};
use crate::api::{
    ConditionExt, ConditionStatus, ConditionType, ConfigMapSet, ConfigMapSetStatus, Reason, SourceReason, keys,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    change: ChangeArgs,
    /// The commit, by 7 or more hex digits
    #[arg(value_parser = sha)]
    sha: String,
}

pub fn pin(args: &Args) -> anyhow::Result<()> {
    args.change.target.run(async |client| set_pin(client, &args.change, Some(&args.sha)).await)
}

pub fn unpin(args: &ChangeArgs) -> anyhow::Result<()> {
    args.target.run(async |client| set_pin(client, args, None).await)
}

async fn set_pin(client: &SetClient, args: &ChangeArgs, sha: Option<&str>) -> anyhow::Result<()> {
    let SetClient { name, namespace, .. } = client;
    let before = client.get().await?;
    let Some(git) = &before.spec.source.git else {
        bail!("{name} takes its files from a ConfigMap, which has no commits; `cmset rollback` takes it back");
    };
    let changed = git.reference.commit.as_deref() != sha;
    let state = match (sha, changed) {
        (Some(sha), true) => format!("{name} is pinned to {sha}"),
        (Some(sha), false) => format!("{name} was already pinned to {sha}"),
        (None, true) => format!("{name} is unpinned"),
        (None, false) => format!("{name} was not pinned"),
    };
    let patch = json!({"metadata": {"annotations": {keys::REASON: args.reason}}, "spec": {"source": {"git": {"ref": {"commit": sha}}}}});
    let patched = if changed { client.merge(patch).await? } else { before };
    let answered = |set: &ConfigMapSet| {
        let status = set.status.as_ref()?;
        let source = status
            .condition(ConditionType::SourceReady)
            .filter(|source| source.status() != ConditionStatus::Unknown)?;
        (source.observed_generation >= patched.metadata.generation)
            .then(|| (status.clone(), source.clone(), set.clone()))
    };
    let (status, source, set) = client.wait(args.timeout, answered).await?.with_context(|| {
        format!(
            "{state}, but the controller has not resolved it in {}; see `kubectl describe cms {name} -n {namespace}`",
            args.timeout
        )
    })?;
    if set.spec.source.git.is_none_or(|git| git.reference.commit.as_deref() != sha) {
        bail!("something changed the pin of {name} again at once; if a GitOps tool owns the set, pin it there");
    }
    // With git down, a commit that is in the history can still be pinned.
    let reached = sha.is_some_and(|sha| status.commit.as_ref().is_some_and(|commit| commit.matches(sha)));
    let is_unreachable = matches!(source.reason(), Reason::Suspended | Reason::Source(SourceReason::FetchFailed));
    let is_resolved = source.is_true() || (reached && is_unreachable);
    if !is_resolved {
        let undo = sha.map(|_| format!(", and `cmset unpin {name} -n {namespace}` clears the pin")).unwrap_or_default();
        bail!(
            "{state}, but its source fails with {}: {}\nIts pods keep their files{undo}",
            source.reason,
            source.message
        );
    }
    let details = json!({"changed": changed, "pin": sha, "commit": status.commit, "revision": status.target_revision});
    args.target.report(&format!("{state}{}", target(&status)), details)
}

fn target(status: &ConfigMapSetStatus) -> String {
    let (Some(commit), Some(revision)) = (&status.commit, &status.target_revision) else { return String::new() };
    let change = status.change_to(revision);
    let commit = change.and_then(|change| change.commit.as_ref()).unwrap_or(commit);
    let subject = change.map(|change| format!(" \"{}\"", change.subject)).unwrap_or_default();
    let rejected = status.rejection(revision).map_or("", |_| ", which stays rejected until `cmset retry`");
    format!(": its target is {revision}, from commit {}{subject}{rejected}", commit.short())
}
