//! `cmset sync`: keeps a folder at a repository's files, with no cluster.

mod args;
mod group;

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};

pub use self::args::Args;
use self::args::{make_cache, read_credentials};
use self::group::Group;
use super::terminal;
use crate::api::{CommitId, Digest, GitRef, SourceError, SourceReason};
use crate::git::{CommitInfo, Remote, Worker, user};
use crate::revision::{Files, Manifest, Selection};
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
    syncer.stop_command().await;
    ensure!(!args.once, "interrupted");
    Ok(())
}

struct Syncer<'a> {
    args: &'a Args,
    volume: Volume,
    worker: Worker,
    /// A file that exists while `--exec` has yet to succeed for the current files, so that a later run knows too.
    exec_due: PathBuf,
    /// Kept here so that it outlives a `run` that a signal cuts short.
    command: Option<Group>,
    helper_login: Option<user::Login>,
    published: Option<(CommitId, Digest)>,
    _temporary_cache: Option<tempfile::TempDir>,
}

impl<'a> Syncer<'a> {
    fn new(args: &'a Args) -> anyhow::Result<Self> {
        let volume = Volume::open(&args.to).context("cannot make the folder")?;
        let (cache, temporary_cache) = make_cache(args)?;
        Ok(Self {
            args,
            volume,
            exec_due: args.to.join(EXEC_DUE),
            command: None,
            worker: Worker::new(cache, args.limits).allowing_local(),
            helper_login: None,
            published: None,
            _temporary_cache: temporary_cache,
        })
    }

    async fn run(&mut self) -> anyhow::Result<()> {
        if self.args.once {
            let digest = self.sync().await?;
            return Ok(writeln!(std::io::stdout(), "{digest}")?);
        }
        let mut hangup = signal(SignalKind::hangup())?;
        let mut last_failure = None;
        loop {
            let failure = self.sync().await.err().map(|error| format!("{error:#}"));
            if failure != last_failure {
                say(&failure.as_ref().map_or("recovered".to_owned(), |failure| format!("error: {failure}")));
                last_failure = failure;
            }
            // Jitter keeps many copies from asking the server in step.
            let pause = self.args.interval.0.mul_f64(0.9 + fastrand::f64() / 10.0);
            tokio::time::timeout(pause, hangup.recv()).await.ok();
        }
    }

    async fn sync(&mut self) -> anyhow::Result<Digest> {
        let updated = self.update().await;
        // A command that is due is retried whether or not the repository answers.
        if let (Some(command), Some((commit, digest))) = (&self.args.exec, self.published.clone())
            && self.exec_due.exists()
        {
            self.exec(command, &commit, &digest).await?;
            match fs::remove_file(&self.exec_due) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed.with_context(|| format!("cannot remove {:?}", self.exec_due))?,
            }
        }
        updated
    }

    async fn exec(&mut self, command: &str, commit: &CommitId, digest: &Digest) -> anyhow::Result<()> {
        let Args { to, timeout, .. } = self.args;
        self.progress("Running the --exec command");
        let mut shell = tokio::process::Command::new("/bin/sh");
        shell
            .args(["-c", command])
            .env("CMSET_DIR", std::path::absolute(to)?)
            .envs([("CMSET_COMMIT", commit.as_str()), ("CMSET_DIGEST", digest.as_str())])
            .stdin(Stdio::null())
            // Standard output is for the digest alone.
            .stdout(std::io::stderr());
        let group = self.command.insert(Group::start(&mut shell).context("cannot run the --exec command")?);
        let Ok(status) = tokio::time::timeout(timeout.0, group.shell.wait()).await else {
            self.stop_command().await;
            bail!("the files are in place, but the --exec command was killed after {timeout}; raise --timeout");
        };
        self.command = None;
        let status = status?;
        ensure!(status.success(), "the files are in place, but the --exec command failed ({status})");
        Ok(())
    }

    async fn stop_command(&mut self) {
        if let Some(group) = &mut self.command {
            group.stop().await;
        }
        self.command = None;
    }

    /// The lasting process has its log instead.
    fn progress(&self, doing: &str) {
        if self.args.once {
            terminal::progress(doing);
        }
    }

    async fn update(&mut self) -> anyhow::Result<Digest> {
        let Args { branch, tag, semver, commit, .. } = self.args;
        let reference =
            GitRef { branch: branch.clone(), tag: tag.clone(), semver: semver.clone(), commit: commit.clone() };
        self.fetch(&reference).await?;
        let (commit, files) = match self.read(&reference).await {
            // The cache is damaged, and another fetch replaces it.
            Err(error) if error.reason == SourceReason::FetchFailed => {
                self.fetch(&reference).await?;
                self.read(&reference).await
            }
            outcome => outcome,
        }
        .map_err(with_reason)?;

        let digest = match files {
            Content::Published(digest) => {
                self.volume.prune()?;
                digest
            }
            Content::Built(files) => self.publish(&commit, &files).context("cannot write the files")?,
        };
        self.published = Some((commit.id, digest.clone()));
        Ok(digest)
    }

    async fn fetch(&mut self, reference: &GitRef) -> anyhow::Result<()> {
        self.progress("Fetching");
        // Read each time, so that a rotated Secret is used at once.
        let credentials = self.args.credentials.as_deref().map(read_credentials).transpose()?.unwrap_or_default();
        let remote = Remote {
            url: self.args.url.clone(),
            credentials: user::with_ssh_defaults(credentials),
            timeout: self.args.timeout.0,
            allowed_hosts: self.args.allowed_git_hosts.clone(),
        };
        let wanted = std::slice::from_ref(reference);
        let logged_in = self.helper_login.as_ref().map(|login| login.apply_to(&remote));
        let mut outcome = self.worker.fetch(logged_in.as_ref().unwrap_or(&remote), wanted).await;
        if let Err(refusal) = &outcome {
            self.helper_login = user::ask_credential_helper(&remote, refusal).await;
            if let Some(login) = &self.helper_login {
                outcome = self.worker.fetch(&login.apply_to(&remote), wanted).await;
            }
        }
        outcome.map_err(with_reason)
    }

    async fn read(&mut self, reference: &GitRef) -> Result<(CommitInfo, Content), SourceError> {
        let commit = self.worker.resolve(reference).await?;
        if let Some((_, digest)) =
            self.published.as_ref().filter(|(id, digest)| *id == commit.id && self.volume.holds(digest))
        {
            return Ok((commit, Content::Published(digest.clone())));
        }
        self.progress(&format!("Reading commit {}", commit.id.short()));
        let selection = Selection {
            path: self.args.path.clone().unwrap_or_default(),
            overlays: self.args.overlay.clone(),
            include: self.args.include.clone(),
            exclude: self.args.exclude.clone(),
            allow_empty: self.args.allow_empty,
        };
        let built = self.worker.build(&commit.id, &selection, &[]).await?;
        Ok((commit, Content::Built(built.files)))
    }

    fn publish(&self, commit: &CommitInfo, files: &Files) -> std::io::Result<Digest> {
        let manifest = Manifest::of(files);
        let digest = manifest.digest();
        let is_change = !self.volume.holds(&digest);
        let becomes_due = is_change && self.args.exec.is_some() && !self.exec_due.exists();
        if becomes_due {
            // The folder may have been deleted.
            Volume::open(&self.args.to)?;
            fs::File::create_new(&self.exec_due)?;
        }
        let read = |path: &str, _: &_| files.get(path).map(|file| file.bytes.clone()).ok_or(ErrorKind::NotFound.into());
        self.volume.publish(&digest, &manifest, read).inspect_err(|_| {
            becomes_due.then(|| fs::remove_file(&self.exec_due));
        })?;
        if !is_change {
            self.volume.prune()?;
        }
        if !self.args.once && (is_change || self.published.is_none()) {
            say(&format!("{digest} from commit {}: {}", commit.id.short(), commit.subject));
        }
        Ok(digest)
    }
}

enum Content {
    /// The folder has this commit's files already.
    Published(Digest),
    Built(Files),
}

fn with_reason(error: SourceError) -> anyhow::Error {
    anyhow::anyhow!("{}: {error}", error.reason)
}

/// A closed log must not stop the syncing.
fn say(message: &str) {
    writeln!(std::io::stderr(), "{:.0} {message}", jiff::Timestamp::now()).ok();
}
