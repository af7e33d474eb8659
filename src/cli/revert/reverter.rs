//! Finds the files to go back to, and makes the commit that restores them.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};

use crate::api::{ConfigMapSet, Digest, RevisionName, SourceError, SourceReason};
use crate::cli::clone::{commit, deepen_until, git};
use crate::git::{Built, Checkout, Linked, Recipe, Worker};
use crate::revision::decrypt::{Decrypted, Encrypted};
use crate::revision::{Globs, Kind, Limits, Manifest, Selection};

/// How many commits of the set's folders are searched for other content.
const SEARCH: &str = "--max-count=200";

/// A commit that is on no branch yet.
pub struct RevertCommit {
    pub commit: String,
    pub paths: Vec<String>,
    /// Whether the files had changed again since what it undoes.
    pub keeps_later: bool,
}

pub struct Reverter<'a> {
    checkout: Checkout,
    selection: Selection,
    /// Those that are restored with the files.
    schemas: Vec<String>,
    limits: Limits,
    worker: Worker,
    set: &'a ConfigMapSet,
    name: &'a str,
}

/// A path as git spells it; the root is empty.
fn normalize(path: &str) -> String {
    path.split('/').filter(|it| !matches!(*it, "" | ".")).collect::<Vec<_>>().join("/")
}

impl<'a> Reverter<'a> {
    /// `scratch` is an empty folder for the validators' process.
    pub fn new(checkout: Checkout, set: &'a ConfigMapSet, limits: Limits, scratch: &Path) -> Self {
        let (name, worker) = (set.metadata.name.as_deref().unwrap_or_default(), Worker::new(scratch.into(), limits));
        Self { checkout, selection: Selection::of(&set.spec.source), schemas: Vec::new(), limits, worker, set, name }
    }

    /// A set that selects a submodule or an LFS file has had its content.
    fn build(&self, commit: &str, schemas: &[String]) -> Result<Built, SourceError> {
        let recipe = Recipe { selection: self.selection.clone(), schemas: schemas.to_vec(), linked: Linked::ALL };
        self.checkout.build(&self.checkout.tree(Some(commit))?, &recipe, &self.limits)
    }

    fn digest(&self, commit: &str) -> Result<Digest, SourceError> {
        Ok(Manifest::of(&self.build(commit, &[])?.files).digest())
    }

    /// Runs the file validators on all but encrypted files.
    async fn validate(&mut self, commit: &str) -> Result<(), SourceError> {
        let mut validators: Vec<_> = self.set.spec.validate.iter().filter(|it| it.files.is_some()).cloned().collect();
        if validators.is_empty() {
            return Ok(());
        }
        let schemas: Vec<_> = validators.iter().filter_map(|validator| validator.schema.clone()).collect();
        let build = |schemas| self.build(commit, schemas);
        let built = build(&schemas).or_else(|_| {
            // A commit from before the schema was written still has a syntax to check.
            validators.iter_mut().for_each(|validator| validator.schema = None);
            build(&[])
        })?;
        let plain = match self.set.spec.decryption {
            Some(_) => Encrypted::new(self.set.spec.sops_globs())?.leave_out(&built.files),
            None => Decrypted::none_of(built.files.clone()),
        };
        self.worker.validate(&validators, &plain, &built).await
    }

    /// `path` and the overlays.
    fn folders(&self) -> impl Iterator<Item = String> {
        std::iter::once(&self.selection.path).chain(&self.selection.overlays).map(|path| normalize(path))
    }

    pub async fn default_destination(&mut self, head: &str) -> anyhow::Result<String> {
        let (name, present) = (self.name, self.digest(head));
        let found = deepen_until(async || self.search(head, &present).await.transpose()).await;
        match (found, present) {
            (Some(found), _) => found,
            (_, Err(error)) if matches!(error.reason, SourceReason::TooLarge | SourceReason::FetchFailed) => {
                Err(error.into())
            }
            _ => bail!("nothing to revert: this clone has no earlier good files of {name}"),
        }
    }

    /// `None` if the history at hand has no good commit.
    async fn search(&mut self, head: &str, present: &Result<Digest, SourceError>) -> anyhow::Result<Option<String>> {
        let name = self.name;
        let status = self.set.status.clone().unwrap_or_default();
        let revision = |digest: &Digest| RevisionName::new(name, digest);
        let is_stable = present.as_ref().is_ok_and(|it| Some(revision(it)) == status.stable_revision);
        let is_undone = present.as_ref().is_ok_and(|it| Some(revision(it)) == status.progress.previous_revision);
        ensure!(
            !is_undone,
            "nothing to revert: HEAD has undone the last change of {name} already; `git push` sends it"
        );
        let known_good = if is_stable { &status.progress.previous_revision } else { &status.stable_revision };
        for entry in status.history.iter().filter(|entry| Some(&entry.revision) == known_good.as_ref()) {
            let Some(commit) = &entry.change.commit else { continue };
            deepen_until(async || self::commit(commit.as_str()).await.ok()).await;
            match self.digest(commit.as_str()) {
                Ok(digest) if revision(&digest) == entry.revision => return Ok(Some(commit.to_string())),
                // The controller took it, so its limits are higher, and a search would pass over good commits.
                Err(error) if error.reason == SourceReason::TooLarge => return Err(error.into()),
                _ => {}
            }
        }
        // Along first parents, a merge is one change however many commits it brought.
        let specs: Vec<_> = self.folders().map(|folder| format!(":(top,literal){folder}")).collect();
        let mut args = vec!["rev-list", "--first-parent", SEARCH, head, "--"];
        args.extend(specs.iter().map(String::as_str));
        let changes = git(&args).text().await?;
        // Each is looked at itself too, in case the files have changed since through a symlink.
        let is_other = |it: Digest| status.rejection(&revision(&it)).is_none() && present.as_ref().ok() != Some(&it);
        for earlier in changes.lines().flat_map(|change| [change.to_owned(), format!("{change}^")]) {
            if self.digest(&earlier).is_ok_and(is_other) && self.validate(&earlier).await.is_ok() {
                return commit(&earlier).await.map(Some);
            }
        }
        Ok(None)
    }

    /// Undoes the changes from `to` up to `last`, or else up to `head`.
    pub async fn commit(
        &mut self,
        head: &str,
        to: &str,
        last: Option<&str>,
        must_sign: bool,
    ) -> anyhow::Result<RevertCommit> {
        let name = self.name;
        let wanted = self.digest(to).with_context(|| format!("commit {to:.7} gives {name} no revision"))?;
        let has_them = self.digest(head).ok().as_ref() == Some(&wanted);
        // A commit may be refused for what it did to a schema.
        let schemas = self.set.spec.validate.iter().filter_map(|validator| validator.schema.as_ref());
        self.schemas = schemas.filter(|_| last.is_some()).map(|path| normalize(path)).collect();
        if !self.schemas.is_empty() {
            let referred = self.build(to, &self.schemas).map(|built| built.schemas).unwrap_or_default();
            self.schemas.extend(referred.into_keys());
        }
        ensure!(!has_them || !self.schemas.is_empty(), "nothing to revert: {name} has the files of {to:.7}");
        let has_changed_since = match last {
            Some(last) => !self.changes(head, last).await?.is_empty(),
            None => false,
        };
        let base = last.filter(|_| has_changed_since);
        let mut tree = self.restored(base.unwrap_or(head), to).await?;
        let restoring = git(&["commit-tree", "--no-gpg-sign", "-m", "Revert", "-p", base.unwrap_or(head), &tree]);
        let restoring = restoring.text().await.context("nothing was reverted")?;
        ensure!(
            self.digest(&restoring).ok() == Some(wanted),
            "nothing was reverted: {name} is in a submodule, or has a symlink to something else, that changed since {to:.7}; use `git revert`"
        );
        let mut message =
            format!("Revert {name} to {to:.7}\n\nThis restores the files of the set {name} as of commit {to}.\n");
        if let Some(last) = base {
            tree = git(&["merge-tree", "--write-tree", "--no-messages", head, &restoring]).text().await.map_err(|_| {
                anyhow!(
                    "nothing was reverted: commit {last:.7} cannot be undone alone, as later commits change the same lines; \
                     resolve that with `git revert`, or undo those too with --to {to:.7}"
                )
            })?;
            message = format!(
                "Revert {last:.7} in {name}\n\nThis undoes what {to}..{last} changed in the files of the set {name}.\n"
            );
        }
        let changed = git(&["diff-tree", "-r", "-z", "--no-renames", "--name-only", head, &tree]).text().await?;
        let paths: Vec<String> = changed.split_terminator('\0').map(Into::into).collect();
        ensure!(
            !paths.is_empty(),
            "nothing to revert: HEAD has undone that already; --to {to:.7} undoes the later changes too"
        );

        let signs = git(&["config", "--type=bool", "commit.gpgSign"]).text().await.is_ok_and(|value| value == "true");
        let signing = if signs || must_sign { "--gpg-sign" } else { "--no-gpg-sign" };
        let made = git(&["commit-tree", signing, "-p", head, &tree]).input(message.into_bytes()).text().await;
        let commit = made.context(match must_sign {
            true => "nothing was reverted: the repository requires a signed commit; set git's user.signingKey",
            false => "nothing was reverted",
        })?;
        let valid = match self.digest(&commit) {
            Ok(_) => self.validate(&commit).await,
            Err(error) => Err(error),
        };
        valid.with_context(|| match base {
            Some(_) => format!(
                "nothing was reverted: with the later changes the files would be refused; --to {to:.7} undoes those too"
            ),
            None => format!("nothing was reverted: the files of {to:.7} would be refused; choose others with --to"),
        })?;
        Ok(RevertCommit { commit, paths, keeps_later: has_changed_since })
    }

    /// The tree of `commit`, with the set's files as they are in `to`.
    async fn restored(&self, commit: &str, to: &str) -> anyhow::Result<String> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let index = scratch.path().join("index");
        let aside = |args: &[&str]| git(args).env("GIT_INDEX_FILE", &index);
        aside(&["read-tree", commit]).bytes().await?;
        aside(&["update-index", "-z", "--index-info"]).input(self.changes(commit, to).await?).bytes().await?;
        aside(&["write-tree"]).text().await
    }

    /// The set's files that differ, as `git update-index` takes their state in `to`.
    async fn changes(&self, head: &str, to: &str) -> anyhow::Result<Vec<u8>> {
        let globs = |texts| Globs::new(texts).map_err(anyhow::Error::msg);
        let (include, exclude) = (globs(&self.selection.include)?, globs(&self.selection.exclude)?);
        let folders: Vec<_> = self.folders().collect();
        let belongs = |path: &str| {
            let mut inner = folders.iter().filter_map(|folder| match path.strip_prefix(folder.as_str())? {
                rest if folder.is_empty() => Some(rest),
                "" => path.rsplit('/').next(),
                rest => rest.strip_prefix('/'),
            });
            inner.any(|it| (include.is_empty() || include.selects(it, Kind::File)) && !exclude.selects(it, Kind::File))
        };
        let listing = git(&["diff-tree", "-r", "-z", "--no-renames", head, to]).bytes().await?;
        let fields: Vec<_> = listing.split(|byte| *byte == 0).collect();
        let mut entries = Vec::new();
        for [change, path] in fields.as_chunks().0 {
            let (change, name) = (String::from_utf8_lossy(change), String::from_utf8_lossy(path));
            if let ([_, mode, _, blob, _], true) = (
                &change.split(' ').collect::<Vec<_>>()[..],
                belongs(&name) || self.schemas.iter().any(|it| *it == name),
            ) {
                entries.extend([format!("{mode} {blob}\t").as_bytes(), path, b"\0"].concat());
            }
        }
        Ok(entries)
    }
}
