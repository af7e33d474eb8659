//! The `cmset-reloader` program: the sidecar that keeps a pod's files current. It has no git and no Kubernetes client.

mod arguments;
mod backoff;
mod checkpoint;
mod checks;
mod connection;
mod download;
mod folders;
mod http;
mod log;
mod memory_budget;
mod signal;
mod syncer;
#[cfg(test)]
mod tests;
mod tls;
mod variables;
mod wait;

use std::collections::BTreeMap;
use std::io::Write;
use std::process::ExitCode;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use self::arguments::Command;
use self::folders::Folders;
use self::memory_budget::MemoryBudget;
use self::syncer::SetSyncer;
use crate::protocol::{MAX_SETS, MEMORY_LIMIT_FILE, MOUNT_POINTS_VARIABLE, MountPoints};

/// Runs `cmset-reloader` with the arguments of this process.
pub fn main() -> ExitCode {
    let outcome = arguments::parse(std::env::args_os().skip(1).collect()).and_then(|command| match command {
        Command::Run { sets, access } => run(sets, access),
        Command::Wait { sets, timeout } => wait::for_files(&sets, timeout),
        Command::Print(text) => Ok(writeln!(std::io::stdout(), "{text}")?),
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            writeln!(std::io::stderr(), "{error:#}").ok();
            ExitCode::FAILURE
        }
    }
}

fn run(sets: Vec<Folders>, access: connection::Access) -> anyhow::Result<()> {
    tracing::subscriber::set_global_default(log::Lines)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        // One thread, and no await inside a swap: a signal cannot interrupt one.
        tokio::select! {
            ended = sync_sets(sets.clone(), access) => ended,
            _ = terminate.recv() => Ok(()),
            _ = tokio::signal::ctrl_c() => Ok(()),
        }
    });
    wait::leave_reason(&sets);
    // A name look-up may still be blocked, and must not hold up the pod's end.
    runtime.shutdown_background();
    outcome
}

/// `cmset-reloader run` with these arguments, as a task, so that one process can stand in for many pods.
pub async fn in_process(arguments: Vec<String>) -> anyhow::Result<()> {
    match arguments::parse(std::iter::once("run".into()).chain(arguments.into_iter().map(Into::into)).collect())? {
        Command::Run { sets, access } => sync_sets(sets, access).await,
        _ => Ok(()),
    }
}

async fn sync_sets(sets: Vec<Folders>, access: connection::Access) -> anyhow::Result<()> {
    let (fetches, fetch_queue) = mpsc::channel(MAX_SETS);
    let mut channels_by_set = BTreeMap::new();
    let mut syncers = Vec::new();
    let memory_budget = MemoryBudget::new(access.token_file.with_file_name(MEMORY_LIMIT_FILE));
    let mut mount_points: BTreeMap<String, MountPoints> = match std::env::var(MOUNT_POINTS_VARIABLE) {
        Ok(json) => serde_json::from_str(&json).with_context(|| format!("cannot read {MOUNT_POINTS_VARIABLE}"))?,
        Err(_) => BTreeMap::new(),
    };
    for folders in sets {
        let name = folders.set.clone();
        let points = mount_points.remove(&name).unwrap_or_default();
        let (syncer, channels) = SetSyncer::open(folders, points, memory_budget.clone(), fetches.clone())
            .with_context(|| format!("cannot open set {name}"))?;
        channels_by_set.insert(name, channels);
        syncers.push(syncer.run());
    }
    tokio::select! {
        _ = futures::future::join_all(syncers) => Ok(()),
        () = connection::stay_connected(access, channels_by_set, fetch_queue) => Ok(()),
    }
}
