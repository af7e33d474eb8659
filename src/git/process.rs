//! A worker process, as the one that uses it sees it: a child of its own, or one that the git server has started.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use futures::FutureExt;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpgid};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::Built;
use super::child::WORKER_COMMAND;
use super::wire::{self, Announced, Reply, Request, Settings};
use crate::revision::{File, Files, Limits, MAX_PATH};

pub const SHORT_OF_MEMORY: &str = "the controller's container `git` is short of memory, and this namespace has more \
    than its share; it is tried again, so if this lasts, raise the chart's git.resources.limits.memory";
/// How long a worker may wait for memory.
const START_TIMEOUT: Duration = Duration::from_secs(20);
const END_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Server {
    pub socket: PathBuf,
    pub namespace: String,
}

/// The first line of a connection to the git server.
#[derive(Serialize, Deserialize)]
pub enum Opening {
    /// Answered by one byte, once there is memory for the worker.
    Start { id: u64, namespace: String },
    /// Answered by an [`End`], if one is known. On the worker's own connection, it could be taken for a file's bytes.
    EndOf { id: u64 },
}

#[derive(Clone, Serialize, Deserialize)]
pub enum End {
    /// It reached its own limit.
    OutOfMemory,
    /// The server killed it, to keep its container within its limit.
    Evicted,
    Other(String),
}

impl End {
    pub fn of(wait_status: i32) -> Self {
        match ExitStatus::from_raw(wait_status) {
            // Rust aborts when an allocation fails.
            status if status.signal() == Some(Signal::ABORT.as_raw()) => Self::OutOfMemory,
            status => Self::Other(status.to_string()),
        }
    }
}

pub fn worker_command() -> io::Result<std::process::Command> {
    // On Linux this is the running program even after an upgrade has replaced its file.
    let own = PathBuf::from("/proc/self/exe");
    let mut command = std::process::Command::new(if own.exists() { own } else { std::env::current_exe()? });
    command.arg0("cmset").arg(WORKER_COMMAND).stderr(Stdio::null());
    Ok(command)
}

/// The worker's process group, with git and all that git started. They end when this is dropped.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.filter(|leader| kill_process_group(*leader, Signal::KILL).is_ok()) {
            // In a container, orphans fall to this process, and would stay as zombies.
            std::thread::spawn(move || while waitpgid(leader, WaitOptions::empty()).is_ok() {});
        }
    }
}

enum Parent {
    This { child: Child, _group: Group },
    Server { socket: PathBuf, id: u64 },
}

/// It ends when this is dropped.
pub struct Process {
    input: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    output: BufReader<Box<dyn AsyncRead + Send + Sync + Unpin>>,
    parent: Parent,
}

async fn open(socket: &Path, opening: &Opening) -> io::Result<UnixStream> {
    let mut connection = UnixStream::connect(socket).await.map_err(|error| {
        io::Error::other(format!("the controller's container `git` does not answer, and may be restarting: {error}"))
    })?;
    connection.write_all(&wire::line(opening)?).await?;
    Ok(connection)
}

impl Process {
    pub async fn start(settings: &Settings, server: Option<&Server>) -> io::Result<Self> {
        let mut process = match server {
            Some(server) => Self::ask(server).await?,
            None => Self::spawn()?,
        };
        process.input.write_all(&wire::line(settings)?).await?;
        Ok(process)
    }

    fn spawn() -> io::Result<Self> {
        let mut child =
            Command::from(worker_command()?).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let _group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        Ok(Self {
            input: Box::new(input),
            output: BufReader::new(Box::new(output)),
            parent: Parent::This { child, _group },
        })
    }

    async fn ask(server: &Server) -> io::Result<Self> {
        let id = fastrand::u64(..);
        let mut connection = open(&server.socket, &Opening::Start { id, namespace: server.namespace.clone() }).await?;
        timeout(START_TIMEOUT, connection.read_u8()).await.map_err(|_| io::Error::other(SHORT_OF_MEMORY))??;
        let ((output, input), parent) = (connection.into_split(), Parent::Server { socket: server.socket.clone(), id });
        Ok(Self { input: Box::new(input), output: BufReader::new(Box::new(output)), parent })
    }

    /// Between two requests a worker writes nothing, so only its end makes its output readable.
    pub fn has_ended(&mut self) -> bool {
        match &mut self.parent {
            Parent::This { child, .. } => !matches!(child.try_wait(), Ok(None)),
            Parent::Server { .. } => self.output.fill_buf().now_or_never().is_some(),
        }
    }

    pub async fn exchange(&mut self, request: &Request, limits: &Limits) -> io::Result<(Reply, Option<Built>)> {
        self.input.write_all(&wire::line(request)?).await?;
        let longest_line = (limits.max_files as u64).saturating_mul(2 * MAX_PATH as u64).saturating_add(4 << 20);
        let mut line = Vec::new();
        (&mut self.output).take(longest_line).read_until(b'\n', &mut line).await?;
        let reply = serde_json::from_slice(&line)?;
        let built = match &reply {
            Reply::Built { files, schemas, origins, read_set } => Some(Built {
                origins: origins.clone(),
                read_set: read_set.clone(),
                files: self.read_files(files, limits).await?,
                schemas: self.read_files(schemas, limits).await?,
            }),
            _ => None,
        };
        Ok((reply, built))
    }

    async fn read_files(&mut self, announced: &[Announced], limits: &Limits) -> io::Result<Files> {
        let (mut files, mut total) = (Files::new(), 0u64);
        for Announced { path, size, executable } in announced {
            total = total.saturating_add(*size as u64);
            limits.check_size(total, path).map_err(io::Error::other)?;
            let mut bytes = vec![0; *size];
            self.output.read_exact(&mut bytes).await?;
            files.insert(path.clone(), File { bytes: bytes.into(), executable: *executable });
        }
        Ok(files)
    }

    /// How it ended, if it has.
    pub async fn end(mut self) -> Option<End> {
        let find_out = async {
            match &mut self.parent {
                Parent::This { child, .. } => Some(End::of(child.wait().await.ok()?.into_raw())),
                Parent::Server { socket, id } => {
                    let mut answer = Vec::new();
                    open(socket, &Opening::EndOf { id: *id }).await.ok()?.read_to_end(&mut answer).await.ok()?;
                    serde_json::from_slice(&answer).ok()?
                }
            }
        };
        timeout(END_TIMEOUT, find_out).await.ok()?
    }
}
