//! The `--exec` or `--validate` command, and all that it started.

use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::{Child, Command};

use crate::api::{CommitId, Digest};

/// Between SIGTERM and SIGKILL; within the 10s that Docker gives this process.
const GRACE: Duration = Duration::from_secs(5);
const GRACE_POLL: Duration = Duration::from_millis(20);

/// It keeps the command that runs, so that one can be stopped after a signal has cut `run` short.
#[derive(Default)]
pub struct Runner(Option<(Child, Option<Pid>)>);

impl Runner {
    /// Runs a shell command with `CMSET_DIR`, `CMSET_COMMIT` and `CMSET_DIGEST` set.
    /// `None` if it was killed at the timeout.
    pub async fn run(
        &mut self,
        command: &str,
        (folder, commit, digest): (&Path, &CommitId, &Digest),
        timeout: Duration,
    ) -> std::io::Result<Option<ExitStatus>> {
        let shell = Command::new("/bin/sh")
            .args(["-c", command])
            .env("CMSET_DIR", std::path::absolute(folder)?)
            .envs([("CMSET_COMMIT", commit.as_str()), ("CMSET_DIGEST", digest.as_str())])
            .stdin(Stdio::null())
            // Standard output is for the digest alone.
            .stdout(std::io::stderr())
            .process_group(0)
            .spawn()?;
        let leader = shell.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let (shell, _) = self.0.insert((shell, leader));
        let ended = tokio::time::timeout(timeout, shell.wait()).await.ok();
        if ended.is_none() {
            self.stop().await;
        }
        self.0 = None;
        ended.transpose()
    }

    pub async fn stop(&mut self) {
        let Some((shell, Some(leader))) = &mut self.0 else { return };
        kill_process_group(*leader, Signal::TERM).ok();
        let gone = async {
            shell.wait().await.ok();
            // A shell dies at once, while what it started may still be cleaning up.
            while test_kill_process_group(*leader).is_ok() {
                tokio::time::sleep(GRACE_POLL).await;
            }
        };
        if tokio::time::timeout(GRACE, gone).await.is_err() {
            kill_process_group(*leader, Signal::KILL).ok();
        }
    }
}
