//! Where `--push` sends the revert.

use anyhow::{Context, bail, ensure};

use crate::api::GitRef;
use crate::cli::clone::{commit, git, is_ancestor};
use crate::cli::terminal::progress;

pub struct Upstream {
    remote: String,
    reference: String,
}

impl Upstream {
    /// The push is to send the revert and nothing else, to the branch that the set follows.
    pub async fn check(head: &str, follower: &str, followed: &GitRef) -> anyhow::Result<Self> {
        let branch = git(&["symbolic-ref", "--quiet", "--short", "HEAD"]).text().await.ok();
        let branch = branch.context("--push needs a branch, and HEAD is detached; `git switch` to the set's branch")?;
        let setting = async |key: &str| {
            let value = git(&["config", "--get", &format!("branch.{branch}.{key}")]).text().await.ok();
            value.with_context(|| format!("{branch} has no upstream; set one with `git branch --set-upstream-to`"))
        };
        let (remote, reference) = (setting("remote").await?, setting("merge").await?);
        let pushed = reference.trim_start_matches("refs/heads/");
        progress(&format!("Fetching {pushed}"));
        let wanted = match followed.followed_branch() {
            Some("HEAD") => default_branch(&remote).await?,
            branch => branch.map(str::to_owned),
        };
        if let Some(wanted) = wanted.as_ref().map(|it| it.trim_start_matches("refs/heads/")).filter(|it| *it != pushed)
        {
            bail!(
                "{follower} follows the branch {wanted}, and {branch} pushes to {pushed}; if {wanted} is advanced from \
                 {pushed}, add --branch NAME for a pull request, and otherwise `git switch {wanted}` first"
            );
        }
        git(&["fetch", "--quiet", "--", &remote, &reference]).bytes().await.context("nothing was reverted")?;
        let theirs = commit("FETCH_HEAD").await?;
        ensure!(is_ancestor(&theirs, head).await == Some(true), "{branch} is behind {remote}; `git pull` first");
        ensure!(
            theirs == head,
            "{branch} has commits that are not pushed, and --push would send them too; leave it out"
        );
        Ok(Self { remote, reference })
    }

    pub async fn push(&self, made: &str) -> anyhow::Result<()> {
        progress(&format!("Pushing {made:.7}"));
        let refspec = format!("{made}:{}", self.reference);
        let pushed = git(&["push", "--quiet", "--no-follow-tags", "--", &self.remote, &refspec]).bytes().await;
        pushed
            .map(drop)
            .with_context(|| {
                format!(
                    "commit {made:.7} is made but not pushed; `cmset rollback` needs no git, and if the branch is protected, \
                     `git push {} HEAD:refs/heads/revert-{made:.7}` sends it for a pull request, as --branch does",
                    self.remote
                )
            })
    }
}

/// The branch that the remote's HEAD names now; the clone's own `origin/HEAD` may be missing or stale.
async fn default_branch(remote: &str) -> anyhow::Result<Option<String>> {
    let listing = git(&["ls-remote", "--symref", "--", remote, "HEAD"]).text().await.context("nothing was reverted")?;
    Ok(listing.lines().find_map(|line| Some(line.strip_prefix("ref: ")?.strip_suffix("\tHEAD")?.to_owned())))
}
