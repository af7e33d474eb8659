//! `cmset sync`: keeps a folder at a repository's files, with no cluster.

mod args;
mod command;
mod messages;
mod source;

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};

use self::args::make_cache;
pub use self::args::{Args, read_identities, read_signers};
use self::command::Runner;
use self::messages::{WithReason, log, with_reason};
use self::source::Source;
use super::terminal;
use crate::api::{Digest, SourceReason};
use crate::git::{Backoff, CommitInfo};
use crate::revision::{Files, Manifest};
use crate::volume::Volume;

/// In `--to`, so that it lasts exactly as long as the files. No revision has a name that starts with `..`.
const EXEC_DUE: &str = "..exec-due";

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: &Args) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut syncer = Syncer::new(args)?;
    tokio::select! {
        outcome = syncer.run() => return outcome,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    syncer.runner.stop().await;
    ensure!(!args.once, "interrupted");
    Ok(())
}

struct Syncer<'a> {
    args: &'a Args,
    volume: Volume,
    source: Source<'a>,
    runner: Runner,
    /// A file that exists while `--exec` has yet to succeed for the current files, so that a later run knows too.
    exec_due: PathBuf,
    /// Where `--validate` sees new files.
    candidate: PathBuf,
    published: Option<Published>,
    /// A file with its commit and digest, for the next process.
    record: PathBuf,
    _temporary_cache: Option<tempfile::TempDir>,
}

struct Published {
    commit: CommitInfo,
    digest: Digest,
    manifest: Manifest,
}

impl<'a> Syncer<'a> {
    fn new(args: &'a Args) -> anyhow::Result<Self> {
        let volume = Volume::open(&args.to).context("cannot make the folder")?;
        let (cache, temporary_cache) = make_cache(args)?;
        Ok(Self {
            args,
            volume,
            exec_due: args.to.join(EXEC_DUE),
            candidate: cache.join("candidate"),
            record: cache.join("published.json"),
            source: Source::new(args, cache),
            runner: Runner::default(),
            published: None,
            _temporary_cache: temporary_cache,
        })
    }

    async fn run(&mut self) -> anyhow::Result<()> {
        if self.args.once {
            let digest = self.sync().await?;
            return super::terminal::print(&format!("{digest}\n"));
        }
        let (mut hangup, interval) = (signal(SignalKind::hangup())?, self.args.interval.0);
        let (mut last_failure, mut pause) = (None, interval);
        loop {
            let failure = self.sync().await.err().map(|error| format!("{error:#}"));
            pause = match (&failure, &last_failure) {
                (None, _) => interval,
                (Some(_), None) => Duration::from_secs(1).min(interval),
                (Some(_), Some(_)) => pause.saturating_mul(2).min(interval),
            };
            if failure != last_failure {
                log(&failure.as_ref().map_or("recovered".to_owned(), |failure| format!("error: {failure}")));
                last_failure = failure;
            }
            // Jitter keeps many copies from asking the server in step.
            if tokio::time::timeout(pause.mul_f64(0.9 + fastrand::f64() / 10.0), hangup.recv()).await.is_ok() {
                self.source.backoff = Backoff::default();
            }
        }
    }

    async fn sync(&mut self) -> anyhow::Result<Digest> {
        let updated = self.update().await;
        // The files are looked after, and a command that is due is retried, whether or not the repository answers.
        if updated.is_err() {
            self.put_back().await.ok();
        }
        if let (Some(command), Some(Published { commit, digest, .. })) = (&self.args.exec, &self.published)
            && self.exec_due.exists()
        {
            let Args { to, timeout, .. } = self.args;
            self.progress("Running the --exec command");
            match self
                .runner
                .run(command, (to, &commit.id, digest), timeout.0)
                .await
                .context("cannot run the --exec command")?
            {
                None => {
                    bail!("the files are in place, but the --exec command was killed after {timeout}; raise --timeout")
                }
                Some(status) => {
                    ensure!(status.success(), "the files are in place, but the --exec command failed ({status})")
                }
            }
            match fs::remove_file(&self.exec_due) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed.with_context(|| format!("cannot remove {:?}", self.exec_due))?,
            }
        }
        updated
    }

    /// The lasting process has its log instead.
    fn progress(&self, doing: &str) {
        if self.args.once {
            terminal::progress(doing);
        }
    }

    async fn update(&mut self) -> anyhow::Result<Digest> {
        match self.fetch_and_deliver().await {
            Err(error) if error.downcast_ref().is_some_and(|WithReason(error)| error.needs_refetch) => {
                self.fetch_and_deliver().await
            }
            outcome => outcome,
        }
    }

    async fn fetch_and_deliver(&mut self) -> anyhow::Result<Digest> {
        self.progress("Fetching");
        self.source.fetch().await?;
        let commit = self.source.resolve().await?;
        self.deliver(commit).await
    }

    /// Undoes changes by hand to what this process or the last one published.
    async fn put_back(&mut self) -> anyhow::Result<()> {
        if self.published.is_none() && self.args.to.join("..data").exists() {
            let (commit, digest): (CommitInfo, Digest) = serde_json::from_slice(&fs::read(&self.record)?)?;
            let (built, manifest, _) = self.source.revision(&commit.id).await?;
            // Other flags would give other files, which nothing has passed.
            self.published = (built == digest).then_some(Published { commit, digest, manifest });
        }
        match self.published.as_ref().map(|published| published.commit.clone()) {
            Some(commit) => self.deliver(commit).await.map(drop),
            None => Ok(()),
        }
    }

    async fn deliver(&mut self, commit: CommitInfo) -> anyhow::Result<Digest> {
        let is_there =
            |it: &&Published| it.commit.id == commit.id && self.volume.holds_unchanged(&it.digest, &it.manifest);
        if let Some(published) = self.published.as_ref().filter(is_there) {
            self.volume.prune()?;
            return Ok(published.digest.clone());
        }
        self.progress(&format!("Reading commit {}", commit.id.short()));
        let (digest, manifest, files) = self.source.revision(&commit.id).await?;
        let next = Published { commit, digest, manifest };
        let is_change = !self.volume.holds_unchanged(&next.digest, &next.manifest);
        let was_published = self.published.as_ref().is_some_and(|last| last.digest == next.digest);
        if is_change && !was_published {
            self.validate(&next, &files).await?;
        }
        self.publish(&next, &files, is_change).context("cannot write the files")?;
        if !self.args.once && (is_change || self.published.is_none()) {
            let (digest, commit) = (&next.digest, &next.commit);
            let how = if was_published { "put back" } else { "from" };
            log(&format!("{digest} {how} commit {}: {}", commit.id.short(), commit.subject));
        }
        // The cache may have been deleted, and the files are in place either way.
        fs::write(&self.record, serde_json::to_vec(&(&next.commit, &next.digest))?).ok();
        Ok(self.published.insert(next).digest.clone())
    }

    async fn validate(&mut self, next: &Published, files: &Files) -> anyhow::Result<()> {
        let Some(command) = &self.args.validate else { return Ok(()) };
        self.progress("Running the --validate command");
        let written = Volume::open(&self.candidate).and_then(|volume| write(&volume, next, files));
        written.context("cannot write the files for --validate")?;
        let (folder, timeout) = (self.candidate.join("..data").canonicalize()?, self.args.timeout);
        let ended = self.runner.run(command, (&folder, &next.commit.id, &next.digest), timeout.0).await;
        fs::remove_dir_all(&self.candidate).ok();
        let problem = match ended.context("cannot run the --validate command")? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => format!("failed ({status})"),
            None => format!("was killed after {timeout}; raise --timeout"),
        };
        let message =
            format!("commit {} is not published, since the --validate command {problem}", next.commit.id.short());
        Err(with_reason(SourceReason::ValidationFailed.because(message)))
    }

    fn publish(&self, next: &Published, files: &Files, is_change: bool) -> std::io::Result<()> {
        let becomes_due = is_change && self.args.exec.is_some() && !self.exec_due.exists();
        if becomes_due {
            // The folder may have been deleted.
            Volume::open(&self.args.to)?;
            fs::File::create_new(&self.exec_due)?;
        }
        self.volume.reclaim_links().and_then(|()| write(&self.volume, next, files)).inspect_err(|_| {
            if becomes_due {
                fs::remove_file(&self.exec_due).ok();
            }
        })?;
        if is_change { Ok(()) } else { self.volume.prune() }
    }
}

fn write(volume: &Volume, next: &Published, files: &Files) -> std::io::Result<()> {
    let read = |path: &str, _: &_| files.get(path).map(|file| file.bytes.clone()).ok_or(ErrorKind::NotFound.into());
    volume.publish(&next.digest, &next.manifest, read)
}
