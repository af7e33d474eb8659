//! The clone that a person or a CI job works in. Its refs and its index are left to git, which knows all their formats.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use git2::{Odb, Oid, Repository};
use tempfile::TempDir;

use super::build::Build;
use super::cache::add_objects;
use super::keyring::Keyring;
use super::symptom::{Symptom, Symptoms};
use super::{Built, Fault, Recipe, Signers, local, program};
use crate::api::SourceError;
use crate::api::SourceReason::{FetchFailed, RefNotFound, RepositoryNotFound};
use crate::revision::Limits;

const ALTERNATES: &str = "GIT_ALTERNATE_OBJECT_DIRECTORIES";

pub struct Checkout {
    /// Only its objects.
    repository: Repository,
    /// The folders that those are in.
    objects: Vec<PathBuf>,
    top: Option<PathBuf>,
    working_tree: OnceCell<Oid>,
    scratch: TempDir,
}

fn git(args: &[&str]) -> Command {
    let mut git = program::as_user("git");
    git.arg("--no-replace-objects").args(args);
    git
}

fn git_path(name: &str) -> Result<PathBuf, SourceError> {
    program::text(&mut git(&["rev-parse", "--path-format=absolute", "--git-path", name])).map(PathBuf::from)
}

fn explain(fault: Fault) -> SourceError {
    match fault {
        Fault::Source(error) => error,
        other => FetchFailed.because(format!("cannot read the clone: {other}")),
    }
}

impl Checkout {
    /// The clone around the current folder, or the one that git's variables name, as they do in a hook.
    pub fn find() -> Result<Self, SourceError> {
        program::require_git()?;
        let own = git_path("objects").map_err(|error| {
            RepositoryNotFound.because(format!("run this in a clone of the config repository: {error}"))
        })?;
        let alternates = env::var_os(ALTERNATES).filter(|folders| !folders.is_empty());
        let objects: Vec<_> = [own].into_iter().chain(alternates.iter().flat_map(env::split_paths)).collect();
        let top = program::text(&mut git(&["rev-parse", "--show-toplevel"])).ok().map(PathBuf::from);
        let open = || {
            let repository = Repository::from_odb(Odb::new()?)?;
            objects.iter().try_for_each(|folder| add_objects(&repository, folder))?;
            Ok((repository, tempfile::tempdir()?))
        };
        let (repository, scratch) = open().map_err(explain)?;
        Ok(Self { repository, objects, top, working_tree: OnceCell::new(), scratch })
    }

    /// Builds `commit`, which is anything that `git rev-parse` takes, or else the working tree.
    pub fn build(&self, commit: Option<&str>, recipe: &Recipe, limits: &Limits) -> Result<Built, SourceError> {
        let (repository, lfs) = (&self.repository, &self.scratch.path().join("lfs"));
        let build = || {
            let (tree, origin) = match commit.map(|name| self.commit(name)).transpose()? {
                Some(id) => (repository.find_commit(id)?.tree_id(), format!("commit {:.7}", id.to_string())),
                None => (self.working_tree()?, "the working tree".to_owned()),
            };
            let clone = local::Clone { top: self.top.as_deref(), git: &|| git(&[]), repository, lfs };
            Build { repository, lfs, tree, origin: &origin, recipe, limits }.run_with(|missing| clone.get(missing))
        };
        build().map_err(explain)
    }

    /// Fails unless the commit, or the annotated tag that `name` is, is signed by one of the signers.
    pub fn verify(&self, name: &str, signers: &Signers) -> Result<(), SourceError> {
        let verify = || {
            let commit = self.commit(name)?;
            let object = rev_parse(name).unwrap_or(commit);
            let full_name =
                program::text(&mut git(&["rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", name]))?;
            let keyring = Keyring::open(&self.scratch.path().join("keyring"), signers)?;
            keyring.verify(&self.repository, &|| git(&[]), commit, Some((&full_name, object)))
        };
        verify().map_err(explain)
    }

    fn commit(&self, name: &str) -> Result<Oid, SourceError> {
        let found = rev_parse(name).and_then(|id| rev_parse(&format!("{id}^{{commit}}")));
        found.ok_or_else(|| RefNotFound.because(format!("{name:?} is not a commit of this clone")))
    }

    /// The tree that `git add --all` would stage. It is made aside: the clone's index and objects stay as they are.
    fn working_tree(&self) -> Result<Oid, Fault> {
        if let Some(tree) = self.working_tree.get() {
            return Ok(*tree);
        }
        if self.top.is_none() {
            return Err(RefNotFound.because("a bare repository has no working tree; give --commit").into());
        }
        let [index, objects] = ["index", "objects"].map(|name| self.scratch.path().join(name));
        fs::create_dir_all(&objects)?;
        copy_index(&git_path("index")?, &index)?;
        let alternates = env::join_paths(&self.objects).map_err(std::io::Error::other)?;
        let aside = |args: &[&str]| {
            let mut git = git(&[&["-c", "core.splitIndex=false", "-c", "core.safeCrlf=false"], args].concat());
            git.env("GIT_INDEX_FILE", &index).env("GIT_OBJECT_DIRECTORY", &objects).env(ALTERNATES, &alternates);
            git
        };
        let added = program::output(&mut aside(&["add", "--all", "--sparse", "--ignore-errors"]), b"")?;
        let symptoms = Symptoms::parse(&String::from_utf8_lossy(&added.stderr));
        // A new repository inside this one holds nothing that could be committed.
        if !added.status.success() && !symptoms.has(Symptom::EmptyNestedRepository) {
            return Err(FetchFailed
                .because(format!("cannot read the working tree: {}", program::complaint(&added)))
                .into());
        }
        let tree = program::text(&mut aside(&["write-tree", "--missing-ok"]))?.parse()?;
        add_objects(&self.repository, &objects)?;
        Ok(*self.working_tree.get_or_init(|| tree))
    }
}

fn rev_parse(name: &str) -> Option<Oid> {
    program::text(&mut git(&["rev-parse", "--verify", "--quiet", "--end-of-options", name])).ok()?.parse().ok()
}

/// With its date, by which git tells the files that it must read again. A new clone has no index.
fn copy_index(from: &Path, to: &Path) -> std::io::Result<()> {
    let Ok(original) = from.metadata() else { return Ok(()) };
    fs::copy(from, to)?;
    fs::File::open(to)?.set_modified(original.modified()?)
}
