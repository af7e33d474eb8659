//! The `--exec` command and all that it started.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::{Child, Command};

/// Between SIGTERM and SIGKILL; within the 10s that Docker gives this process.
const GRACE: Duration = Duration::from_secs(5);
const GRACE_POLL: Duration = Duration::from_millis(20);

pub struct Group {
    pub shell: Child,
    leader: Option<Pid>,
}

impl Group {
    pub fn start(command: &mut Command) -> std::io::Result<Self> {
        let shell = command.process_group(0).spawn()?;
        Ok(Self { leader: shell.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)), shell })
    }

    pub async fn stop(&mut self) {
        let Some(leader) = self.leader else { return };
        kill_process_group(leader, Signal::TERM).ok();
        let gone = async {
            self.shell.wait().await.ok();
            // A shell dies at once, while what it started may still be cleaning up.
            while test_kill_process_group(leader).is_ok() {
                tokio::time::sleep(GRACE_POLL).await;
            }
        };
        if tokio::time::timeout(GRACE, gone).await.is_err() {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}
