//! The user's own `git`, in the current folder, so that their identity, signing and credentials apply.

use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::terminal::progress;

/// Long enough to type a password.
const DEADLINE: Duration = Duration::from_secs(120);

pub struct Git {
    command: Command,
    input: Vec<u8>,
}

pub fn git(args: &[&str]) -> Git {
    let mut command = Command::new("git");
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    Git { command, input: Vec::new() }
}

impl Git {
    pub fn env(mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Only for commands that read all of it before they write much.
    pub fn input(mut self, bytes: Vec<u8>) -> Self {
        self.input = bytes;
        self
    }

    async fn output(mut self) -> anyhow::Result<Output> {
        let mut child = self.command.spawn().context("cannot run git; install it")?;
        let run = async {
            if let Some(mut stdin) = child.stdin.take() {
                // If git has gone already, its own words say why.
                stdin.write_all(&self.input).await.ok();
            }
            child.wait_with_output().await
        };
        let finished = tokio::time::timeout(DEADLINE, run).await;
        Ok(finished.map_err(|_| anyhow!("git did not finish in {}s", DEADLINE.as_secs()))??)
    }

    async fn success(self) -> anyhow::Result<Output> {
        let output = self.output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(output)
    }

    pub async fn bytes(self) -> anyhow::Result<Vec<u8>> {
        Ok(self.success().await?.stdout)
    }

    pub async fn stderr(self) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&self.success().await?.stderr).into_owned())
    }

    pub async fn text(self) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes().await?).trim_end().to_owned())
    }
}

/// `git fetch`, which fails where it would ask for a password.
pub async fn fetch(flags: &[&str]) -> anyhow::Result<()> {
    let mut args = vec!["fetch", "--quiet"];
    args.extend_from_slice(flags);
    git(&args).env("GIT_TERMINAL_PROMPT", "0").bytes().await.map(drop)
}

/// Absent if there is no clone here, or it lacks one of the commits or the history between them.
pub async fn is_ancestor(ancestor: &str, of: &str) -> Option<bool> {
    match git(&["merge-base", "--is-ancestor", ancestor, of]).output().await.ok()?.status.code()? {
        0 => Some(true),
        1 if !is_shallow().await || git(&["merge-base", ancestor, of]).bytes().await.is_ok() => Some(false),
        _ => None,
    }
}

/// The same, with more history if the clone is shallow.
pub async fn is_ancestor_deepening(ancestor: &str, of: &str) -> Option<bool> {
    deepen_until(async || is_ancestor(ancestor, of).await).await
}

async fn is_shallow() -> bool {
    git(&["rev-parse", "--is-shallow-repository"]).text().await.is_ok_and(|answer| answer == "true")
}

/// Gives a shallow clone ever more history, until `look` finds something in it.
pub async fn deepen_until<T>(mut look: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    for more in ["--deepen=64", "--deepen=1024", "--unshallow"] {
        let found = look().await;
        if found.is_some() || !is_shallow().await {
            return found;
        }
        progress("Fetching more history");
        fetch(&["--no-tags", more]).await.ok()?;
    }
    look().await
}

/// The full sha of whatever `git rev-parse` takes.
pub async fn commit(name: &str) -> anyhow::Result<String> {
    let found = git(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")]).text();
    found.await.map_err(|_| anyhow!("{name:?} is not a commit of this clone"))
}
