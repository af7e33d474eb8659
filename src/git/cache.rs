//! The disposable copy of one repository.
//!
//! It is never repacked or repaired. A copy that is worn or damaged is fetched afresh, beside the old one, which serves
//! until the new one is whole.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use git2::{Oid, Repository, RepositoryInitOptions};
use serde::{Deserialize, Serialize};

use super::Fault;
use super::refs::Refs;
use crate::revision::fingerprint;
use crate::volume::write_atomically;

/// Each fetch of a change adds a pack, and each pack slows every lookup.
const MAX_PACKS: usize = 100;
const DAMAGED: &str = "damaged";
/// There while git writes. It holds the number of packs before.
const FETCHING: &str = "fetching";
const RECORD: &str = "cmset.json";
const SUBMODULES: &str = "modules";

/// A cache that this process has to itself until it is dropped.
pub struct Cache {
    root: PathBuf,
    _lock: fs::File,
}

/// What the last successful fetch found.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Without a login.
    pub url: String,
    /// A repository on this machine, which is read where it is.
    pub local: Option<PathBuf>,
    /// Whether the commits came with all their ancestors.
    pub has_history: bool,
    /// The commits beyond which history was asked for in order to find one to blame, whether or not it came.
    #[serde(default)]
    pub deepened: Vec<String>,
    /// Whether the server has shown that it cannot leave files out, or cannot send them later.
    pub is_unfiltered: bool,
    /// Whether it may hold what is no longer wanted: earlier tips, or what an earlier build downloaded.
    pub has_leftovers: bool,
    pub refs: Refs,
}

/// A bare repository, with the record of its last fetch, its submodules and its LFS files.
pub struct Copy {
    pub folder: PathBuf,
}

impl Cache {
    pub fn lock(root: &Path) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(root.join("home"))?;
        let lock = fs::File::create(root.join("lock"))?;
        lock.lock()?;
        Ok(Self { root, _lock: lock })
    }

    /// A home folder for programs that must read nothing of the user's.
    pub fn home(&self) -> PathBuf {
        self.root.join("home")
    }

    pub fn keyring(&self) -> PathBuf {
        self.root.join("keyring")
    }

    pub fn current(&self) -> Copy {
        Copy { folder: self.root.join("current.git") }
    }

    /// Where a fresh copy is made.
    pub fn next(&self) -> Copy {
        Copy { folder: self.root.join("next.git") }
    }

    pub fn promote_next(&self) -> io::Result<()> {
        self.current().remove()?;
        fs::rename(self.next().folder, self.current().folder)
    }
}

pub fn remove_folder(folder: &Path) -> io::Result<()> {
    fs::remove_dir_all(folder).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Lets `repository` read the objects in another one's folder of them.
pub fn add_objects(repository: &Repository, folder: &Path) -> Result<(), git2::Error> {
    repository.odb()?.add_disk_alternate(&folder.to_string_lossy())
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn ends_with(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|end| extensions.iter().any(|extension| end == *extension))
}

impl Copy {
    pub fn create(&self) -> Result<(), Fault> {
        self.remove()?;
        Repository::init_opts(&self.folder, RepositoryInitOptions::new().bare(true).external_template(false))?;
        Ok(())
    }

    /// It reads its submodules' objects too.
    pub fn open(&self) -> Result<Repository, git2::Error> {
        let repository = Repository::open_bare(&self.folder)?;
        let mut objects = self.submodules().map(|copy| copy.objects()).filter(|folder| folder.is_dir());
        objects.try_for_each(|folder| add_objects(&repository, &folder))?;
        Ok(repository)
    }

    pub fn objects(&self) -> PathBuf {
        self.folder.join("objects")
    }

    /// The content of LFS files, named by their hashes.
    pub fn lfs(&self) -> PathBuf {
        self.folder.join("lfs")
    }

    pub fn submodule(&self, url: &str) -> Self {
        Self { folder: self.folder.join(SUBMODULES).join(fingerprint(&url)) }
    }

    fn submodules(&self) -> impl Iterator<Item = Self> {
        entries(&self.folder.join(SUBMODULES)).map(|folder| Self { folder })
    }

    /// The record goes first: without it, whatever a kill leaves is taken for no copy.
    pub fn remove(&self) -> io::Result<()> {
        fs::remove_file(self.folder.join(RECORD)).ok();
        remove_folder(&self.folder)
    }

    pub fn record(&self) -> Option<Record> {
        serde_json::from_slice(&fs::read(self.folder.join(RECORD)).ok()?).ok()
    }

    pub fn save(&self, record: &Record) -> io::Result<()> {
        write_atomically(&self.folder.join(RECORD), &serde_json::to_vec(record)?)
    }

    /// Sets the commits that the next fetch tells the server it has. Named by their ids, they can never collide.
    pub fn set_known_tips(&self, tips: impl IntoIterator<Item = Oid>) -> io::Result<()> {
        let lines: BTreeSet<_> = tips.into_iter().map(|id| format!("{id} refs/tips/{id}\n")).collect();
        write_atomically(&self.folder.join("packed-refs"), String::from_iter(lines).as_bytes())
    }

    /// Runs `fetch` with what an earlier one left out of its way, and notes it until it has ended.
    pub fn fetching<T>(&self, fetch: impl FnOnce() -> T) -> io::Result<T> {
        self.sweep();
        fs::write(self.folder.join(FETCHING), self.packs().to_string())?;
        let outcome = fetch();
        self.sweep();
        fs::remove_file(self.folder.join(FETCHING)).map(|()| outcome)
    }

    pub fn was_cut_short(&self) -> bool {
        self.folder.join(FETCHING).exists()
    }

    fn sweep(&self) {
        let locks = entries(&self.folder).filter(|path| ends_with(path, &["lock"]));
        locks.chain(self.unfinished()).for_each(|path| drop(fs::remove_file(path)));
    }

    fn unfinished(&self) -> impl Iterator<Item = PathBuf> {
        self.pack_files().filter(|path| !ends_with(path, &["pack", "idx", "promisor"]))
    }

    pub fn has_unfinished_pack_of(&self, size: u64) -> bool {
        self.unfinished().any(|path| path.metadata().is_ok_and(|file| file.len() >= size))
    }

    /// It goes on serving what it can: the fault may be one malformed commit, which a fresh copy has too.
    pub fn mark_damaged(&self) -> io::Result<()> {
        fs::write(self.folder.join(DAMAGED), "")
    }

    pub fn needs_replacing(&self) -> bool {
        // A pack whose fetch was killed may lack its note of where history ends.
        let has_stray_pack =
            fs::read_to_string(self.folder.join(FETCHING)).is_ok_and(|it| it != self.packs().to_string());
        // One build may add a pack for each of its submodules, and a fresh copy would have those again.
        let is_worn = self.packs() >= MAX_PACKS || self.submodules().any(|copy| copy.packs() >= MAX_PACKS);
        // Only a server that has turned to git's dumb protocol leaves these, and nothing counts their size.
        let has_loose_objects =
            entries(&self.objects()).any(|path| path.file_name().is_some_and(|name| name.len() == 2));
        self.folder.join(DAMAGED).exists() || has_stray_pack || has_loose_objects || is_worn
    }

    pub fn size(&self) -> u64 {
        let own = self.pack_files().chain(entries(&self.lfs())).filter_map(|path| path.metadata().ok());
        own.map(|file| file.len()).chain(self.submodules().map(|copy| copy.size())).sum()
    }

    fn packs(&self) -> usize {
        self.pack_files().filter(|path| ends_with(path, &["pack"])).count()
    }

    fn pack_files(&self) -> impl Iterator<Item = PathBuf> {
        entries(&self.objects().join("pack"))
    }
}
