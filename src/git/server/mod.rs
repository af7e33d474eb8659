//! Starts workers for a controller in another container, so that git and schemas have a memory limit of their own.
//!
//! A connection begins with one line. After `Start`, it becomes a new worker's input and output.

mod memory;

use std::collections::{HashMap, VecDeque};
use std::io::{Write as _, stderr};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, wait};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::memory::{Budget, Usage};
use super::process::{End, Opening, worker_command};
use super::wire;

/// The hidden subcommand that calls [`run`].
pub const SERVER_COMMAND: &str = "git-server";

/// A process can fill some tens of megabytes in this time.
const MEASURE_EVERY: Duration = Duration::from_millis(50);
/// While the workers are far from the limit.
const MEASURE_RARELY: Duration = Duration::from_millis(200);
const OPENING_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_OPENING_BYTES: usize = 1024;
const REMEMBERED_ENDS: usize = 256;

struct Running {
    id: u64,
    namespace: String,
    /// Whether this server has killed it for its memory.
    is_evicted: bool,
}

#[derive(Default)]
struct Workers {
    running: HashMap<Pid, Running>,
    ended: VecDeque<(u64, End)>,
}

struct Server {
    budget: Budget,
    workers: Mutex<Workers>,
    usage: watch::Sender<Usage>,
}

/// Runs until SIGTERM. `memory_limit` is the container's.
#[tokio::main(flavor = "current_thread")]
pub async fn run(socket: &Path, memory_limit: u64) -> anyhow::Result<()> {
    drop(std::fs::remove_file(socket));
    let listener = UnixListener::bind(socket).with_context(|| format!("cannot listen at {}", socket.display()))?;
    let server =
        Arc::new(Server { budget: Budget::of(memory_limit), workers: Mutex::default(), usage: Default::default() });
    let (mut terminate, mut child_ended) = (signal(SignalKind::terminate())?, signal(SignalKind::child())?);
    let mut measuring = std::pin::pin!(server.keep_within_budget());
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((connection, _)) => drop(tokio::spawn(server.clone().answer(connection))),
                Err(_) => sleep(MEASURE_RARELY).await,
            },
            _ = child_ended.recv() => server.reap(),
            () = &mut measuring => {}
            _ = terminate.recv() => return Ok(()),
        }
    }
}

/// A byte at a time, since what follows is for the worker.
async fn read_opening(connection: &mut UnixStream) -> Option<Opening> {
    let mut line = Vec::new();
    while line.last() != Some(&b'\n') && line.len() < MAX_OPENING_BYTES {
        line.push(connection.read_u8().await.ok()?);
    }
    serde_json::from_slice(&line).ok()
}

impl Server {
    async fn answer(self: Arc<Self>, mut connection: UnixStream) {
        let outcome = match timeout(OPENING_TIMEOUT, read_opening(&mut connection)).await {
            Ok(Some(Opening::Start { id, namespace })) => self.start(connection, id, namespace).await,
            Ok(Some(Opening::EndOf { id })) => self.tell_end(connection, id).await,
            _ => Ok(()),
        };
        if let Err(error) = outcome {
            writeln!(stderr(), "cannot start a git worker, or say how one ended: {error}").ok();
        }
    }

    async fn start(&self, mut connection: UnixStream, id: u64, namespace: String) -> std::io::Result<()> {
        let mut usage = self.usage.subscribe();
        tokio::select! {
            biased;
            _ = usage.wait_for(|usage| self.budget.admits(usage, &namespace)) => {}
            // The controller says nothing until the worker is started, so it has given up.
            _ = connection.read_u8() => return Ok(()),
        }
        connection.write_all(b"\n").await?;
        let connection = connection.into_std()?;
        connection.set_nonblocking(false)?;
        let (input, output) = (OwnedFd::from(connection.try_clone()?), OwnedFd::from(connection));
        let child = worker_command()?.stdin(input).stdout(output).spawn()?;
        self.workers.lock().running.insert(Pid::from_child(&child), Running { id, namespace, is_evicted: false });
        Ok(())
    }

    async fn tell_end(&self, mut connection: UnixStream, id: u64) -> std::io::Result<()> {
        // Its connection closes a moment before it can be waited for.
        sleep(MEASURE_EVERY).await;
        let end = self.workers.lock().ended.iter().find(|(ended, _)| *ended == id).map(|(_, end)| end.clone());
        connection.write_all(&wire::line(&end)?).await
    }

    /// As the container's first process, this one also gets every orphan.
    fn reap(&self) {
        let mut workers = self.workers.lock();
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            let Some(worker) = workers.running.remove(&pid) else { continue };
            kill_process_group(pid, Signal::KILL).ok();
            let end = if worker.is_evicted { End::Evicted } else { End::of(status.as_raw()) };
            workers.ended.push_front((worker.id, end));
            workers.ended.truncate(REMEMBERED_ENDS);
        }
    }

    /// On cgroup v2 the kernel would kill the whole container, and the pod would leave its Service.
    async fn keep_within_budget(&self) {
        loop {
            let sizes = memory::by_process_group();
            let usage = {
                let mut workers = self.workers.lock();
                let living = workers.running.iter().filter(|(_, worker)| !worker.is_evicted);
                let usage = Usage::of(
                    living.map(|(pid, it)| (*pid, it.namespace.clone(), sizes.get(pid).copied().unwrap_or(0))),
                );
                if let Some(pid) = self.budget.to_evict(&usage)
                    && let Some(worker) = workers.running.get_mut(&pid)
                {
                    let why = "since the container is short of memory";
                    writeln!(stderr(), "stopping a git worker of namespace {}, {why}", worker.namespace).ok();
                    worker.is_evicted = true;
                    kill_process_group(pid, Signal::KILL).ok();
                }
                usage
            };
            let pause = if self.budget.is_far(&usage) { MEASURE_RARELY } else { MEASURE_EVERY };
            self.usage.send_replace(usage);
            sleep(pause).await;
        }
    }
}
