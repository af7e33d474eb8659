//! The handle to a worker process.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::timeout;

use super::address::Address;
use super::child::out_of_memory;
use super::process::{End, Process, SHORT_OF_MEMORY, Server};
use super::wire::{Encoded, Reply, Request, Settings};
use super::{Blame, Boundary, Built, CommitInfo, Move, Moved, Needs, ReadSet, Recipe, Remote, Signers};
use crate::api::SourceReason::{FetchFailed, TooLarge, ValidationFailed};
use crate::api::{self, CommitId, GitRef, SourceError, Validator};
use crate::revision::decrypt::Decrypted;
use crate::revision::{Limits, validate};

/// For work that needs no network.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(60);
/// For history that only names a commit, while a rollout waits.
const DEEPEN_TIMEOUT: Duration = Duration::from_secs(10);

/// One repository's cache, and the process that works on it.
///
/// Any call may be cancelled: that kills the process, and the next call starts another on the same cache.
pub struct Worker {
    settings: Settings,
    /// Without one, the process is a child of this one.
    server: Option<Server>,
    /// Taken out for the length of a call, so that a dropped call drops, and so kills, the process.
    process: Option<Process>,
}

impl Worker {
    /// `cache` is a folder for this worker alone. It is made when needed, and stays when the worker is dropped.
    pub fn new(cache: PathBuf, limits: Limits) -> Self {
        Self { settings: Settings { cache, limits, allow_local: false }, server: None, process: None }
    }

    /// Has the server at `socket`, if any, start the process, and count its memory towards `namespace`.
    pub fn through(mut self, socket: Option<PathBuf>, namespace: &str) -> Self {
        self.server = socket.map(|socket| Server { socket, namespace: namespace.to_owned() });
        self
    }

    /// Also takes local paths and `file://`.
    pub fn allowing_local(mut self) -> Self {
        self.settings.allow_local = true;
        self
    }

    /// Brings all the wanted refs up to date. One that is missing is no error until it is resolved.
    pub async fn fetch(&mut self, remote: &Remote, wanted: &[GitRef]) -> Result<(), SourceError> {
        self.call_remote(remote, &Request::Fetch { remote: remote.clone(), wanted: wanted.to_vec() }).await.map(drop)
    }

    /// Gets the large files, submodules and LFS content that a build lacks.
    pub async fn download(&mut self, remote: &Remote, commit: &CommitId, recipe: &Recipe) -> Result<(), SourceError> {
        let request = Request::Download { remote: remote.clone(), commit: commit.clone(), recipe: recipe.clone() };
        self.call_remote(remote, &request).await.map(drop)
    }

    /// Fast-forwards the branches in one push. It fetches what it needs, and so drops what an earlier fetch wanted.
    pub async fn advance(&mut self, remote: &Remote, moves: &[Move]) -> Result<Vec<Moved>, SourceError> {
        match self.call_remote(remote, &Request::Advance { remote: remote.clone(), moves: moves.to_vec() }).await? {
            Reply::Moved(moved) if moved.len() == moves.len() => Ok(moved),
            _ => Err(out_of_turn()),
        }
    }

    /// The token of a remote that logs in as a GitHub App.
    pub async fn app_token(&mut self, remote: &Remote) -> Result<String, SourceError> {
        match self.call_remote(remote, &Request::AppToken { remote: remote.clone() }).await? {
            Reply::AppToken(Some(token)) => Ok(token),
            _ => Err(out_of_turn()),
        }
    }

    async fn call_remote(&mut self, remote: &Remote, request: &Request) -> Result<Reply, SourceError> {
        let timed_out = |_| {
            let what = match Address::parse(&remote.url) {
                Ok(Address::Server(server)) => server.to_string(),
                _ => "the repository".to_owned(),
            };
            let limit = api::Duration(remote.timeout);
            FetchFailed
                .because(format!("fetching {what} timed out after {limit}; check the server, or raise the timeout"))
        };
        timeout(remote.timeout, self.call(request)).await.map_err(timed_out)?.map(|(reply, _)| reply)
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
        Decrypted { files, secret_paths, .. }: &Decrypted,
        Built { schemas, origins, .. }: &Built,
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
            origins: origins.clone(),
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
        self.process.take_if(|process| process.has_ended());
        let mut process = match self.process.take() {
            Some(process) => process,
            None => Process::start(&self.settings, self.server.as_ref())
                .await
                .map_err(|error| FetchFailed.because(format!("cannot start the git worker: {error}")))?,
        };
        match process.exchange(request, &self.settings.limits).await {
            Ok(answer) => {
                self.process = Some(process);
                if let (Reply::Failed(error), _) = answer { Err(error) } else { Ok(answer) }
            }
            Err(error) => Err(explain_end(process.end().await, &error, &self.settings)),
        }
    }
}

fn out_of_turn() -> SourceError {
    FetchFailed.because("the git worker answered another question than it was asked")
}

fn explain_end(end: Option<End>, error: &io::Error, settings: &Settings) -> SourceError {
    match end {
        Some(End::OutOfMemory) => out_of_memory(settings),
        Some(End::Evicted) => FetchFailed.because(SHORT_OF_MEMORY),
        Some(End::Other(status)) => {
            FetchFailed.because(format!("the git worker stopped ({status}), and will be restarted"))
        }
        None => FetchFailed.because(format!("the git worker gave no proper answer: {error}")),
    }
}
