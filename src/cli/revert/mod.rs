//! `cmset revert`: one commit that takes a set's files back and touches nothing else.

mod branch;
mod reverter;
mod undone;
mod upstream;
mod version;

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use serde_json::json;

use self::branch::NewBranch;
use self::reverter::{RevertCommit, Reverter};
use self::upstream::Upstream;
use super::clone::{commit, deepen_until, git, is_ancestor_deepening};
use super::cluster::block_on;
use super::flags::SetArgs;
use super::manifest::{read_objects, repository_among, sets_among};
use super::terminal::{eprint, warn};
use crate::api::{ConfigMapSet, ConfigRepository, GitRef};
use crate::git::Checkout;
use crate::revision::Limits;
use crate::rollout::{undo, undo_before_trial};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: SetArgs,
    /// Undo this commit, or those in the range GOOD..BAD, and keep later changes [default: what the set's status
    /// blames, or else the changes since the stable revision, or else the last change]
    #[arg(long, value_name = "SHA", conflicts_with = "to")]
    commit: Option<String>,
    /// Go back to the files of this commit, which undoes every change since
    #[arg(long, value_name = "SHA")]
    to: Option<String>,
    /// One of the set's `versions` [default: the one that the status blames, or else the main one]
    #[arg(long, value_name = "NAME")]
    version: Option<String>,
    /// Put the commit on this new branch, for a pull request, and leave the present one as it is
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Push the commit to the branch's upstream, or push the new branch; never by force
    #[arg(long)]
    push: bool,
    /// Read the set from this manifest instead of a cluster
    #[arg(short, long, value_name = "SET.yaml")]
    filename: Option<PathBuf>,
    #[command(flatten)]
    limits: Limits,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let name = &args.target.set;
    let checkout = Checkout::find()?;
    let (set, must_sign) = read_set(args)?;
    let named = args.commit.as_deref();
    let version = args.version.clone().or_else(|| version::blamed(&set, named).filter(|_| args.to.is_none()));
    let failed = version.as_ref().and_then(|version| version::failed_commit(&set, version));
    let (set, name) = match &version {
        Some(version) => (version::as_main(&set, version)?, format!("version {version} of {name}")),
        None => (set, name.clone()),
    };
    let Some(source) = &set.spec.source.git else {
        bail!("{name} takes its files from a ConfigMap, which has no commits; `cmset rollback` takes it back");
    };
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    block_on(async {
        let mut reverter = Reverter::new(checkout, &set, args.limits, scratch.path());
        let head = commit("HEAD").await?;
        let (branch, upstream) = match &args.branch {
            Some(branch) => (Some(NewBranch::check(branch, &head, args.push).await?), None),
            None if args.push => (None, Some(Upstream::check(&head, &name, &source.reference).await?)),
            None => (None, None),
        };
        if let Some(deployed) = set.status.as_ref().and_then(|status| status.commit.as_ref()) {
            let known = source.reference.commit.is_some()
                || is_ancestor_deepening(deployed.as_str(), &head).await == Some(true);
            ensure!(known, "{name} is at commit {}, which HEAD lacks; switch to its branch and pull", deployed.short());
        }
        let blamed = blamed_range(&set, &head).await;
        let blamed = blamed.or(failed.map(|commit| commit.short().to_owned())).filter(|_| args.to.is_none());
        let range = args.commit.clone().or(blamed);
        let (to, undone) = match (&range, &args.to) {
            (Some(range), _) => {
                let (to, last) = range
                    .split_once("..")
                    .map_or((format!("{range}^"), range.as_str()), |(to, last)| (to.into(), last));
                let last = find(last).await?;
                let is_there = is_ancestor_deepening(&last, &head).await == Some(true);
                ensure!(is_there, "nothing to revert: HEAD lacks commit {last:.7}; switch to its branch and pull");
                (find(&to).await?, Some(last))
            }
            (None, Some(to)) => (find(to).await?, None),
            (None, None) => (reverter.default_destination(&head).await?, None),
        };
        let must_sign = must_sign && source.reference.followed_branch().is_some();
        let RevertCommit { commit: made, paths, keeps_later } =
            reverter.commit(&head, &to, undone.as_deref(), must_sign).await?;
        let listed = undone::list(&to, undone.as_ref().unwrap_or(&head), &paths).await?;
        match &branch {
            Some(branch) => branch.make(&made).await?,
            None => move_head(&head, &made).await?,
        }
        if let Some(upstream) = &upstream {
            upstream.push(&made).await?;
        }
        warn_if_not_followed(&name, &source.reference, version.is_some());
        let state = match &branch {
            Some(branch) => branch.describe(),
            None if args.push => "it is pushed".into(),
            None => "`git push` sends it".into(),
        };
        let message = match range.filter(|_| keeps_later) {
            Some(range) => {
                format!("commit {made:.7} undoes {range} in the files of {name}, and keeps the later changes; {state}")
            }
            None => format!("commit {made:.7} takes {name} back to the files of {to:.7}; {state}"),
        };
        args.target
            .report(&message, json!({"commit": made, "to": to, "undone": undone, "paths": paths, "pushed": args.push, "branch": args.branch}))?;
        listed.iter().for_each(|line| eprint(&format!("{line}\n")));
        Ok(())
    })
}

/// What the status blames, or else a rejected commit that those on trial are built on.
async fn blamed_range(set: &ConfigMapSet, head: &str) -> Option<String> {
    if let Some(undo) = undo(set).filter(|undo| undo.is_blamed) {
        return Some(undo.range());
    }
    // An amended commit, or one that was only pinned, is not between the stable one and HEAD.
    let undo = undo_before_trial(set)?;
    let (good, rejected) = (undo.last_good.as_ref().map(|good| good.as_str()), undo.commit.as_str());
    for (ancestor, of) in [(rejected, head), (good.unwrap_or(rejected), rejected)] {
        is_ancestor_deepening(ancestor, of).await.filter(|descends| *descends)?;
    }
    Some(undo.range())
}

/// From the cluster or from `--filename`, with whether its repository requires signed commits.
fn read_set(args: &Args) -> anyhow::Result<(ConfigMapSet, bool)> {
    let name = &args.target.set;
    match &args.filename {
        None => args.target.run(async |client| {
            let set = client.get().await?;
            let repositories = client.cluster.api::<ConfigRepository>();
            let named = set.spec.source.git.as_ref().map(|git| git.repository.clone()).unwrap_or_default();
            // One who may not read it has git's own setting to go by.
            let repository = client.cluster.call(repositories.get(&named)).await;
            Ok((set, repository.is_ok_and(|repository| repository.spec.verify.is_some())))
        }),
        Some(path) => {
            let objects = read_objects(path)?;
            let found = sets_among(&objects, path)?.into_iter().find(|(written, _)| written == name);
            let (_, spec) = found.with_context(|| format!("{path:?} holds no set {name} with a git source"))?;
            let must_sign = !repository_among(&objects, &spec)["verify"].is_null();
            Ok((ConfigMapSet::new(name, spec), must_sign))
        }
    }
}

/// Warns where a push of the commit will not be enough to bring it to the set.
fn warn_if_not_followed(name: &str, reference: &GitRef, is_version: bool) {
    if reference.commit.is_some() && is_version {
        warn(&format!("{name} is pinned, and takes no new commit until its `ref` changes"));
    } else if reference.commit.is_some() {
        warn(&format!("{name} is pinned, and takes no new commit until `cmset unpin {name}`"));
    } else if reference.tag.is_some() || reference.semver.is_some() {
        warn(&format!("{name} follows tags, and takes the commit only once it is tagged"));
    } else if let (None, Some(followed)) = (reference.followed_branch(), &reference.name) {
        warn(&format!("{name} follows {followed}, and takes the commit only once that has it"));
    }
}

/// Moves the branch and updates just the commit's files, or refuses if one of them has uncommitted changes.
async fn move_head(head: &str, made: &str) -> anyhow::Result<()> {
    let careful = ["--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures"];
    git(&[&["merge", "--quiet"], &careful[..], &[made]].concat()).bytes().await.context("nothing was reverted")?;
    let changes = git(&["diff-tree", "-r", "--no-renames", head, made]).text().await?;
    if changes.lines().any(|change| change.contains(" 160000 ")) {
        warn(
            "a submodule is still checked out as it was; run `git submodule update --recursive` before your next commit",
        );
    }
    Ok(())
}

/// A commit's full sha, with more history if the clone is shallow.
async fn find(name: &str) -> anyhow::Result<String> {
    deepen_until(async || commit(name).await.ok()).await;
    commit(name).await
}
