//! The handle to a worker process.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpgid};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::address::Address;
use super::child::{WORKER_COMMAND, out_of_memory};
use super::wire::{self, Announced, Encoded, Reply, Request, Settings};
use super::{Blame, Boundary, Built, CommitInfo, Needs, ReadSet, Recipe, Remote, Signers};
use crate::api::SourceReason::{FetchFailed, TooLarge, ValidationFailed};
use crate::api::{self, CommitId, GitRef, SourceError, Validator};
use crate::revision::{File, Files, Limits, MAX_PATH, validate};

/// For work that needs no network.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(60);
/// For history that only names a commit, while a rollout waits.
const DEEPEN_TIMEOUT: Duration = Duration::from_secs(10);

/// One repository's cache, and the process that works on it.
///
/// Any call may be cancelled: that kills the process, and the next call starts another on the same cache.
pub struct Worker {
    settings: Settings,
    /// Taken out for the length of a call, so that a dropped call drops, and so kills, the process.
    process: Option<Process>,
}

struct Process {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    _group: Group,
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

impl Worker {
    /// `cache` is a folder for this worker alone. It is made when needed, and stays when the worker is dropped.
    pub fn new(cache: PathBuf, limits: Limits) -> Self {
        Self { settings: Settings { cache, limits, allow_local: false }, process: None }
    }

    /// Also takes local paths and `file://`.
    pub fn allowing_local(mut self) -> Self {
        self.settings.allow_local = true;
        self
    }

    /// Brings all the wanted refs up to date. One that is missing is no error until it is resolved.
    pub async fn fetch(&mut self, remote: &Remote, wanted: &[GitRef]) -> Result<(), SourceError> {
        self.call_remote(remote, &Request::Fetch { remote: remote.clone(), wanted: wanted.to_vec() }).await
    }

    /// Gets the large files, submodules and LFS content that a build lacks.
    pub async fn download(&mut self, remote: &Remote, commit: &CommitId, recipe: &Recipe) -> Result<(), SourceError> {
        let request = Request::Download { remote: remote.clone(), commit: commit.clone(), recipe: recipe.clone() };
        self.call_remote(remote, &request).await
    }

    async fn call_remote(&mut self, remote: &Remote, request: &Request) -> Result<(), SourceError> {
        let timed_out = |_| {
            let what = match Address::parse(&remote.url) {
                Ok(Address::Server(server)) => server.to_string(),
                _ => "the repository".to_owned(),
            };
            let limit = api::Duration(remote.timeout);
            FetchFailed
                .because(format!("fetching {what} timed out after {limit}; check the server, or raise the timeout"))
        };
        timeout(remote.timeout, self.call(request)).await.map_err(timed_out)?.map(drop)
    }

    /// As of the last successful fetch. With signers, one of them must have signed it.
    pub async fn resolve(&mut self, reference: &GitRef, signers: Option<&Signers>) -> Result<CommitInfo, SourceError> {
        self.commit(&Request::Resolve { reference: reference.clone(), is_within: false, signers: signers.cloned() })
            .await
    }

    /// The same, but its commit must be in the history of what it follows.
    pub async fn resolve_within(
        &mut self,
        reference: &GitRef,
        signers: Option<&Signers>,
    ) -> Result<CommitInfo, SourceError> {
        self.commit(&Request::Resolve { reference: reference.clone(), is_within: true, signers: signers.cloned() })
            .await
    }

    /// The inner error asks for a download first. The commit must be one that the last fetch wanted: any fetch may drop the others.
    pub async fn build(&mut self, commit: &CommitId, recipe: &Recipe) -> Result<Result<Built, Needs>, SourceError> {
        match self.call_local(&Request::Build { commit: commit.clone(), recipe: recipe.clone() }).await? {
            (_, Some(built)) => self.settings.limits.check(&built.files).map(|()| Ok(built)),
            (Reply::Incomplete(needs), _) => Ok(Err(needs)),
            _ => Err(out_of_turn()),
        }
    }

    /// Builds what has just been downloaded.
    pub async fn build_downloaded(&mut self, commit: &CommitId, recipe: &Recipe) -> Result<Built, SourceError> {
        self.build(commit, recipe).await?.map_err(|_| FetchFailed.because("the cache lost what was just downloaded"))
    }

    /// The newest commit up to this one that changed what the recipe reads.
    pub async fn blame(
        &mut self,
        commit: &CommitId,
        since: Option<&CommitId>,
        recipe: &Recipe,
    ) -> Result<Blame, SourceError> {
        match self
            .call_local(&Request::Blame { commit: commit.clone(), since: since.cloned(), recipe: recipe.clone() })
            .await?
            .0
        {
            Reply::Blame(blame) => Ok(blame),
            _ => Err(out_of_turn()),
        }
    }

    /// Fetches more of the commit's ancestors than are here; returns whether any came.
    pub async fn deepen(
        &mut self,
        remote: &Remote,
        commit: &CommitId,
        boundary: Boundary,
    ) -> Result<bool, SourceError> {
        let request = Request::Deepen { remote: remote.clone(), commit: commit.clone(), boundary };
        let answer = timeout(remote.timeout.min(DEEPEN_TIMEOUT), self.call(&request)).await;
        Ok(matches!(answer.ok().transpose()?, Some((Reply::Deepened(true), _))))
    }

    /// For each read set, whether the build that left it would give the same for this commit; no if that cannot be told.
    pub async fn compare(&mut self, commit: &CommitId, read_sets: Vec<ReadSet>) -> Vec<bool> {
        let count = read_sets.len();
        match self.call_local(&Request::Compare { commit: commit.clone(), read_sets }).await {
            Ok((Reply::Held(verdicts), _)) if verdicts.len() == count => verdicts,
            _ => vec![false; count],
        }
    }

    /// [`validate::files`] in the worker, where a schema that takes too much time or memory harms nothing else.
    pub async fn validate(
        &mut self,
        validators: &[Validator],
        files: &Files,
        schemas: &Files,
        secret_paths: &BTreeSet<String>,
    ) -> Result<(), SourceError> {
        let mut selected = BTreeMap::new();
        for validator in validators {
            selected.extend(validate::selected(validator, files)?);
        }
        let request = Request::Validate {
            validators: validators.to_vec(),
            files: Encoded::of(selected),
            schemas: Encoded::of(schemas),
            secret_paths: secret_paths.clone(),
        };
        let too_much = |what: &str| ValidationFailed.because(format!("validation {what}; simplify the schema"));
        match timeout(LOCAL_TIMEOUT, self.call(&request)).await {
            Ok(Err(error)) if error.reason == TooLarge => Err(too_much("ran out of memory")),
            Ok(outcome) => outcome.map(drop),
            Err(_) => Err(too_much(&format!("took more than {}", api::Duration(LOCAL_TIMEOUT)))),
        }
    }

    async fn commit(&mut self, request: &Request) -> Result<CommitInfo, SourceError> {
        match self.call_local(request).await?.0 {
            Reply::Commit(commit) => Ok(commit),
            _ => Err(out_of_turn()),
        }
    }

    async fn call_local(&mut self, request: &Request) -> Result<(Reply, Option<Built>), SourceError> {
        let message = || format!("reading the repository timed out after {}", api::Duration(LOCAL_TIMEOUT));
        timeout(LOCAL_TIMEOUT, self.call(request)).await.map_err(|_| FetchFailed.because(message()))?
    }

    async fn call(&mut self, request: &Request) -> Result<(Reply, Option<Built>), SourceError> {
        self.process.take_if(|process| !matches!(process.child.try_wait(), Ok(None)));
        let mut process = match self.process.take() {
            Some(process) => process,
            None => Process::start(&self.settings)
                .await
                .map_err(|error| FetchFailed.because(format!("cannot start the git worker: {error}")))?,
        };
        match process.exchange(request, &self.settings.limits).await {
            Ok(answer) => {
                self.process = Some(process);
                if let (Reply::Failed(error), _) = answer { Err(error) } else { Ok(answer) }
            }
            Err(error) => Err(process.cause_of_end(error, &self.settings).await),
        }
    }
}

fn out_of_turn() -> SourceError {
    FetchFailed.because("the git worker answered another question than it was asked")
}

impl Process {
    async fn start(settings: &Settings) -> io::Result<Self> {
        // On Linux this is the running program even after an upgrade has replaced its file.
        let own = PathBuf::from("/proc/self/exe");
        let mut child = Command::new(if own.exists() { own } else { std::env::current_exe()? })
            .arg0("cmset")
            .arg(WORKER_COMMAND)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let (mut input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let _group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        input.write_all(&wire::line(settings)?).await?;
        Ok(Self { child, input, output: BufReader::new(output), _group })
    }

    async fn exchange(&mut self, request: &Request, limits: &Limits) -> io::Result<(Reply, Option<Built>)> {
        self.input.write_all(&wire::line(request)?).await?;
        let longest_line = (limits.max_files as u64).saturating_mul(2 * MAX_PATH as u64).saturating_add(1 << 20);
        let mut line = Vec::new();
        (&mut self.output).take(longest_line).read_until(b'\n', &mut line).await?;
        let reply = serde_json::from_slice(&line)?;
        let built = match &reply {
            Reply::Built { files, schemas, read_set } => Some(Built {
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

    async fn cause_of_end(mut self, error: io::Error, settings: &Settings) -> SourceError {
        match timeout(Duration::from_secs(1), self.child.wait()).await {
            // Rust aborts when an allocation fails.
            Ok(Ok(status)) if status.signal() == Some(Signal::ABORT.as_raw()) => out_of_memory(settings),
            Ok(Ok(status)) => FetchFailed.because(format!("the git worker stopped ({status}), and will be restarted")),
            _ => FetchFailed.because(format!("the git worker gave no proper answer: {error}")),
        }
    }
}
