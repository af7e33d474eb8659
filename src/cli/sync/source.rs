//! The repository that `cmset sync` follows.

use std::path::PathBuf;
use std::time::Instant;

use super::args::{Args, read_credentials, read_identities, read_signers};
use super::messages::{log, with_reason};
use crate::api::{CommitId, Digest, GitRef, SourceError};
use crate::git::{Attempt, Backoff, CommitInfo, Recipe, Remote, Worker};
use crate::revision::decrypt::Encrypted;
use crate::revision::{Files, Manifest, Selection};

pub struct Source<'a> {
    args: &'a Args,
    worker: Worker,
    pub backoff: Backoff,
    /// What was last logged about unread files of `--credentials`, so that it is not repeated.
    remark: Option<String>,
    /// Likewise, about encrypted files.
    warning: Option<String>,
}

impl<'a> Source<'a> {
    pub fn new(args: &'a Args, cache: PathBuf) -> Self {
        Self {
            args,
            worker: Worker::new(cache, args.limits).allowing_local(),
            backoff: Backoff::default(),
            remark: None,
            warning: None,
        }
    }

    /// Read each time, so that a rotated Secret is used at once.
    fn remote(&mut self) -> anyhow::Result<Remote> {
        let (credentials, remark) =
            self.args.credentials.as_deref().map(read_credentials).transpose()?.unwrap_or_default();
        if let Some(remark) = remark.as_ref().filter(|_| remark != self.remark) {
            log(&format!("note: of --credentials, {remark}"));
        }
        self.remark = remark;
        let user_settings = !credentials.has_login();
        Ok(Remote {
            url: self.args.url.clone(),
            credentials: if user_settings { credentials } else { credentials.or_own_known_hosts() },
            timeout: self.args.timeout.0,
            allowed_hosts: self.args.allowed_git_hosts.clone(),
            user_settings,
        })
    }

    fn reference(&self) -> GitRef {
        let Args { branch, tag, semver, tag_prefix, reference, commit, .. } = self.args;
        let [branch, tag, semver, tag_prefix, name, commit] =
            [branch, tag, semver, tag_prefix, reference, commit].map(Clone::clone);
        GitRef { branch, tag, semver, tag_prefix, name, commit }
    }

    pub async fn fetch(&mut self) -> anyhow::Result<()> {
        let remote = self.remote()?;
        let wanted = [self.reference()];
        with_backoff(&mut self.backoff, &Attempt::new(&remote, None, false), self.worker.fetch(&remote, &wanted)).await
    }

    pub async fn resolve(&mut self) -> anyhow::Result<CommitInfo> {
        let signers = read_signers(&self.args.signers)?;
        self.worker.resolve(&self.reference(), signers.as_ref()).await.map_err(with_reason)
    }

    /// The digest of the commit's files as they are committed, and the files to write.
    pub async fn revision(&mut self, commit: &CommitId) -> anyhow::Result<(Digest, Manifest, Files)> {
        let (files, identities) = (self.files(commit).await?, read_identities(&self.args.identity)?);
        let encrypted = Encrypted::new(&self.args.sops).map_err(with_reason)?;
        encrypted.check(&files).map_err(with_reason)?;
        let warning = encrypted.warning(&files);
        if let Some(warning) = warning.as_ref().filter(|_| warning != self.warning) {
            log(&format!("note: {warning}"));
        }
        self.warning = warning;
        let manifest = Manifest::of(&files);
        if identities.is_empty() {
            return Ok((manifest.digest(), manifest, files));
        }
        let plain = encrypted.decrypt(&files, &identities, &self.args.limits).map_err(with_reason)?.files;
        Ok((manifest.digest(), Manifest::of(&plain), plain))
    }

    async fn files(&mut self, commit: &CommitId) -> anyhow::Result<Files> {
        let selection = Selection {
            path: self.args.path.clone().unwrap_or_default(),
            overlays: self.args.overlay.clone(),
            include: self.args.include.clone(),
            exclude: self.args.exclude.clone(),
            allow_empty: self.args.allow_empty,
            merge: self.args.merge.clone(),
            allow_missing_overlays: self.args.allow_missing_overlays,
        };
        let recipe = Recipe { selection, schemas: Vec::new(), linked: self.args.linked };
        let needs = match self.worker.build(commit, &recipe).await.map_err(with_reason)? {
            Ok(built) => return Ok(built.files),
            Err(needs) => needs,
        };
        let remote = self.remote()?;
        let download = self.worker.download(&remote, commit, &recipe);
        with_backoff(&mut self.backoff, &Attempt::new(&remote, Some(&needs), false), download).await?;
        Ok(self.worker.build_downloaded(commit, &recipe).await.map_err(with_reason)?.files)
    }
}

async fn with_backoff(
    backoff: &mut Backoff,
    attempt: &Attempt,
    work: impl Future<Output = Result<(), SourceError>>,
) -> anyhow::Result<()> {
    backoff.admit(attempt, Instant::now()).map_err(with_reason)?;
    let outcome = work.await;
    backoff.note(attempt, outcome.as_ref().err(), Instant::now());
    outcome.map_err(with_reason)
}
