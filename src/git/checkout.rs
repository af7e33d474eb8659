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

/// The files of a commit, of the working tree, or of a merge.
#[derive(Clone)]
pub struct Tree {
    id: Oid,
    /// What messages call it.
    pub name: String,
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

    /// Of `commit`, which is anything that `git rev-parse` takes, or else of the working tree.
    pub fn tree(&self, commit: Option<&str>) -> Result<Tree, SourceError> {
        let tree = || {
            Ok(match commit.map(|name| self.commit(name)).transpose()? {
                Some(id) => Tree {
                    id: self.repository.find_commit(id)?.tree_id(),
                    name: format!("commit {:.7}", id.to_string()),
                },
                None => Tree { id: self.working_tree()?, name: "the working tree".to_owned() },
            })
        };
        tree().map_err(explain)
    }

    /// What merging `commit`, or else the working tree, into `base` would give; or the paths that conflict.
    pub fn merged(&self, base: &str, commit: Option<&str>) -> Result<Result<Tree, Vec<String>>, SourceError> {
        let merge = || {
            let (base, mut head) = (self.commit(base)?.to_string(), self.commit(commit.unwrap_or("HEAD"))?.to_string());
            if commit.is_none() {
                let identity = ["-c", "user.name=cmset", "-c", "user.email=cmset@localhost"];
                let tree = self.working_tree()?.to_string();
                let args =
                    [&identity[..], &["commit-tree", "--no-gpg-sign", "-m", "Plan", "-p", &head, &tree]].concat();
                head = program::text(&mut self.aside(&args)?)?;
            }
            let merged = program::output(
                &mut self.aside(&["merge-tree", "--write-tree", "--no-messages", "--name-only", &base, &head])?,
                b"",
            )?;
            match (merged.status.code(), String::from_utf8_lossy(&merged.stdout).trim()) {
                (Some(0), id) => Ok(Ok(Tree { id: id.parse()?, name: "the merge".into() })),
                (Some(1), listing) if !listing.is_empty() => Ok(Err(listing.lines().skip(1).map(Into::into).collect())),
                _ => Err(FetchFailed.because(format!("cannot merge: {}", program::complaint(&merged))).into()),
            }
        };
        merge().map_err(explain)
    }

    pub fn build(&self, tree: &Tree, recipe: &Recipe, limits: &Limits) -> Result<Built, SourceError> {
        let (repository, lfs) = (&self.repository, &self.scratch.path().join("lfs"));
        let clone = local::Clone { top: self.top.as_deref(), git: &|| git(&[]), repository, lfs };
        let build = Build { repository, lfs, tree: tree.id, origin: &tree.name, recipe, limits };
        build.run_with(|missing| clone.get(missing)).map_err(explain)
    }

    /// From the top of the working tree, if it is inside.
    pub fn path_of(&self, path: &Path) -> Option<String> {
        let top = self.top.as_ref()?.canonicalize().ok()?;
        let path = path.canonicalize().or_else(|_| std::path::absolute(path)).ok()?;
        Some(path.strip_prefix(top).ok()?.to_str()?.to_owned())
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

    /// The tree that `git add --all` would stage.
    fn working_tree(&self) -> Result<Oid, Fault> {
        if let Some(tree) = self.working_tree.get() {
            return Ok(*tree);
        }
        if self.top.is_none() {
            return Err(RefNotFound.because("a bare repository has no working tree; give --commit").into());
        }
        copy_index(&git_path("index")?, &self.scratch.path().join("index"))?;
        let added = program::output(&mut self.aside(&["add", "--all", "--sparse", "--ignore-errors"])?, b"")?;
        let symptoms = Symptoms::parse(&String::from_utf8_lossy(&added.stderr));
        // A new repository inside this one holds nothing that could be committed.
        if !added.status.success() && !symptoms.has(Symptom::EmptyNestedRepository) {
            return Err(FetchFailed
                .because(format!("cannot read the working tree: {}", program::complaint(&added)))
                .into());
        }
        let tree = program::text(&mut self.aside(&["write-tree", "--missing-ok"])?)?.parse()?;
        Ok(*self.working_tree.get_or_init(|| tree))
    }

    /// Git with an index and new objects of its own, so that the clone's stay as they are.
    fn aside(&self, args: &[&str]) -> Result<Command, Fault> {
        let [index, objects] = ["index", "objects"].map(|name| self.scratch.path().join(name));
        if !objects.exists() {
            fs::create_dir_all(&objects)?;
            add_objects(&self.repository, &objects)?;
        }
        let alternates = env::join_paths(&self.objects).map_err(std::io::Error::other)?;
        let mut git = git(&[&["-c", "core.splitIndex=false", "-c", "core.safeCrlf=false"], args].concat());
        git.env("GIT_INDEX_FILE", index).env("GIT_OBJECT_DIRECTORY", objects).env(ALTERNATES, alternates);
        Ok(git)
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
