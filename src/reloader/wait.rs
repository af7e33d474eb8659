//! The hook or startup probe that holds back the app until its files are in place.

use std::io::Write;
use std::time::{Duration, Instant};

use super::folders::Folders;

const POLL: Duration = Duration::from_millis(10);
/// The kubelet copies it into the pod's status when the container ends.
const TERMINATION_LOG: &str = "/dev/termination-log";

pub fn for_files(sets: &[Folders], timeout: Duration) -> anyhow::Result<()> {
    let deadline = Instant::now() + timeout;
    while let Some(folders) = awaited(sets) {
        anyhow::ensure!(Instant::now() < deadline, "{}", reason(folders));
        std::thread::sleep(POLL);
    }
    Ok(())
}

/// The kubelet drops what a failed hook has printed, so a reloader that it ends leaves the reason itself.
pub fn leave_reason(sets: &[Folders]) {
    if let Some(folders) = awaited(sets)
        && let Ok(mut log) = std::fs::File::options().write(true).open(TERMINATION_LOG)
    {
        log.write_all(reason(folders).as_bytes()).ok();
    }
}

fn awaited(sets: &[Folders]) -> Option<&Folders> {
    sets.iter().find(|folders| !folders.ready().exists())
}

fn reason(folders: &Folders) -> String {
    let reason = std::fs::read_to_string(folders.waiting());
    format!(
        "waiting for ConfigMapSet {}: {}",
        folders.set,
        reason.as_deref().unwrap_or("no answer from the controller yet")
    )
}
