//! The branch that `--branch` makes for a pull request.

use anyhow::{Context, ensure};

use crate::cli::clone::{commit, git};
use crate::cli::terminal::{eprint, progress};

pub struct NewBranch<'a> {
    name: &'a str,
    remote: String,
    is_pushed: bool,
}

impl<'a> NewBranch<'a> {
    /// The pull request is to hold the revert and nothing else.
    pub async fn check(name: &'a str, head: &str, is_pushed: bool) -> anyhow::Result<Self> {
        let full = format!("refs/heads/{name}");
        let is_valid =
            !name.starts_with('-') && name != "HEAD" && git(&["check-ref-format", &full]).bytes().await.is_ok();
        ensure!(is_valid, "{name:?} cannot be a branch; see `git help check-ref-format`");
        ensure!(commit(&full).await.is_err(), "the branch {name} exists; give --branch another name");
        let present = git(&["symbolic-ref", "--quiet", "--short", "HEAD"]).text().await.unwrap_or_default();
        let remote =
            git(&["config", "--get", &format!("branch.{present}.remote")]).text().await.unwrap_or("origin".into());
        if is_pushed {
            let theirs = git(&["ls-remote", "--", &remote, &full]).text().await.context("nothing was reverted")?;
            ensure!(theirs.is_empty(), "{remote} has a branch {name}; give --branch another name");
            let unpushed = git(&["rev-list", "--max-count=1", head, "--not", "--remotes"]).text().await?;
            ensure!(
                unpushed.is_empty(),
                "HEAD has commits that are not pushed, and --push would send them too; leave it out"
            );
        }
        Ok(Self { name, remote, is_pushed })
    }

    pub async fn make(&self, made: &str) -> anyhow::Result<()> {
        let Self { name, remote, .. } = self;
        git(&["branch", "--no-track", "--", name, made]).bytes().await.context("nothing was reverted")?;
        if self.is_pushed {
            progress(&format!("Pushing {name}"));
            let refspec = format!("refs/heads/{name}:refs/heads/{name}");
            let said =
                git(&["push", "--quiet", "--no-follow-tags", "--set-upstream", "--", remote, &refspec]).stderr().await;
            // A git host answers with the address at which to open the pull request.
            eprint(&said.with_context(|| format!("the branch {name} is made but not pushed"))?);
        }
        Ok(())
    }

    pub fn describe(&self) -> String {
        let Self { name, remote, .. } = self;
        match self.is_pushed {
            true => format!("it is pushed as the branch {name}, for a pull request"),
            false => format!("it is on the branch {name}, and `git push {remote} {name}` sends it for a pull request"),
        }
    }
}
