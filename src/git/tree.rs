//! Paths and symlinks inside one git tree.

use std::collections::HashMap;
use std::rc::Rc;

use git2::{ErrorCode, Oid, Repository, Tree, TreeEntry};

use super::Fault;
use super::missing::{Item, Missing, Owner};
use super::read_set::{ReadSet, Seen};
use super::tree_diffs::FOLDER_MODE;
use super::typo::closest;
use crate::api::SourceReason;
use crate::revision::Limits;

/// As in Linux.
const MAX_LINKS: usize = 40;
const MAX_LINK_LENGTH: usize = 4096;
/// How many steps through symlinks and repeated folders each file of the limit pays for.
const STEPS_PER_FILE: usize = 20;

#[derive(Clone)]
pub struct Blob {
    pub id: Oid,
    pub executable: bool,
    pub owner: Rc<Owner>,
}

/// A folder at its real place, which is where a symlink's `..` starts from.
pub struct Folder {
    pub id: Oid,
    /// Empty for the root; otherwise it ends with a slash.
    pub path: String,
    parent: Option<Rc<Folder>>,
    owner: Rc<Owner>,
}

pub struct Submodule {
    pub commit: Oid,
    /// Its real one.
    pub path: String,
    parent: Rc<Folder>,
}

pub enum Node {
    File(Blob),
    Folder(Rc<Folder>),
    Submodule(Submodule),
    Broken(PathError),
    /// There is no telling until what is missing has been downloaded.
    Unknown,
}

pub enum PathError {
    Missing { name: String, folder: Rc<Folder> },
    NotAFolder,
    Outside,
    Loop,
}

pub struct Reader<'a> {
    repository: &'a Repository,
    root: Rc<Folder>,
    /// libgit2 does not cache the largest trees, and symlinks may go through a large one many times.
    trees: HashMap<Oid, Rc<Tree<'a>>>,
    steps_left: usize,
    /// What paths led to. An entry that is listed needs no note, since its folder has one.
    pub read_set: ReadSet,
    missing: Vec<Missing>,
    enters_submodules: bool,
}

impl<'a> Reader<'a> {
    pub fn new(repository: &'a Repository, root: Oid, limits: &Limits, enters_submodules: bool) -> Self {
        let owner = Rc::new(Owner { path: String::new(), tree: Some(root), parent: None });
        let root = Rc::new(Folder { id: root, path: String::new(), parent: None, owner });
        let steps_left = limits.max_files.max(Limits::default().max_files).saturating_mul(STEPS_PER_FILE);
        let (read_set, missing) = (ReadSet::default(), Vec::new());
        Self { repository, root, trees: HashMap::new(), steps_left, read_set, missing, enters_submodules }
    }

    /// What a path from the root leads to.
    pub fn find(&mut self, path: &str) -> Result<Node, Fault> {
        self.descend(self.root.clone(), path.as_bytes(), &mut 0)
    }

    /// What an entry of `folder` is, or leads to.
    pub fn open(&mut self, folder: &Rc<Folder>, entry: &TreeEntry<'_>) -> Result<Node, Fault> {
        self.follow(folder, entry, &mut 0)
    }

    /// A submodule's root folder, if submodules are read; anything else as it is.
    pub fn enter(&mut self, node: Node) -> Result<Node, Fault> {
        let Submodule { commit, path, parent } = match node {
            Node::Submodule(submodule) if self.enters_submodules => submodule,
            other => return Ok(other),
        };
        let tree = found(self.repository.find_commit(commit))?.map(|commit| commit.tree_id());
        let owner = Rc::new(Owner { path: format!("{path}/"), tree, parent: Some(parent.owner.clone()) });
        Ok(match tree {
            Some(id) => Node::Folder(Rc::new(Folder { id, path: path + "/", parent: Some(parent), owner })),
            None => self.note_missing(&owner, path, Item::Commit(commit)),
        })
    }

    pub fn note_missing(&mut self, owner: &Rc<Owner>, path: String, item: Item) -> Node {
        self.missing.push(Missing { owner: owner.clone(), path, item });
        Node::Unknown
    }

    pub fn all_there(&mut self) -> Result<(), Fault> {
        if self.missing.is_empty() { Ok(()) } else { Err(Fault::Missing(std::mem::take(&mut self.missing))) }
    }

    /// A submodule's commit stands for all that is in it.
    fn note(&mut self, folder: &Folder, name: &str, seen: Seen) {
        if folder.owner.parent.is_none() {
            self.read_set.note(&format!("{}{name}", folder.path), seen);
        }
    }

    /// Reading a folder once is bounded by the repository's size. Reading it again is not, and so it is counted.
    pub fn list(&mut self, folder: &Folder) -> Result<Option<Rc<Tree<'a>>>, Fault> {
        if let Some(size) = self.trees.get(&folder.id).map(|tree| tree.len()) {
            self.spend(size, folder)?;
        }
        self.tree(folder)
    }

    /// The path of what a missing name is most likely a slip for.
    pub fn suggest(&mut self, name: &str, folder: &Folder) -> Option<String> {
        let tree = self.tree(folder).ok()??;
        let names: Vec<_> = tree.iter().map(|entry| name_of(&entry)).collect();
        closest(name, names.iter().map(String::as_str)).map(|near| format!("{}{near}", folder.path))
    }

    fn tree(&mut self, folder: &Folder) -> Result<Option<Rc<Tree<'a>>>, Fault> {
        if !self.trees.contains_key(&folder.id) {
            match found(self.repository.find_tree(folder.id))? {
                Some(tree) => drop(self.trees.insert(folder.id, Rc::new(tree))),
                None => drop(self.note_missing(&folder.owner, folder.path.clone(), Item::Object(folder.id))),
            }
        }
        Ok(self.trees.get(&folder.id).cloned())
    }

    fn spend(&mut self, steps: usize, folder: &Folder) -> Result<(), Fault> {
        self.steps_left = self.steps_left.checked_sub(steps).ok_or_else(|| {
            SourceReason::TooLarge.because(format!(
                "symlinks or repeated folders around {:?} multiply into too many files to look through; \
                 exclude them, or raise --max-revision-files",
                folder.path
            ))
        })?;
        Ok(())
    }

    fn follow(&mut self, folder: &Rc<Folder>, entry: &TreeEntry<'_>, links: &mut usize) -> Result<Node, Fault> {
        let (id, path) = (entry.id(), || format!("{}{}", folder.path, name_of(entry)));
        let (parent, owner) = (folder.clone(), folder.owner.clone());
        Ok(match entry.filemode() {
            FOLDER_MODE => Node::Folder(Rc::new(Folder { id, path: path() + "/", parent: Some(parent), owner })),
            0o160000 => Node::Submodule(Submodule { commit: id, path: path(), parent }),
            0o120000 => {
                *links += 1;
                let Some((length, _)) = found(self.repository.odb()?.read_header(id))? else {
                    self.spend(4, folder)?;
                    return Ok(self.note_missing(&owner, path(), Item::Object(id)));
                };
                if *links > MAX_LINKS || length > MAX_LINK_LENGTH {
                    return Ok(Node::Broken(PathError::Loop));
                }
                // Reading a link costs about as much as a few entries.
                self.spend(4, folder)?;
                match self.repository.find_blob(id)?.content() {
                    [] | [b'/', ..] => Node::Broken(PathError::Outside),
                    target => self.descend(folder.clone(), target, links)?,
                }
            }
            mode => Node::File(Blob { id, executable: mode == 0o100755, owner }),
        })
    }

    fn descend(&mut self, start: Rc<Folder>, path: &[u8], links: &mut usize) -> Result<Node, Fault> {
        let mut node = Node::Folder(start);
        for name in path.split(|byte| *byte == b'/').filter(|name| !matches!(name, [] | [b'.'])) {
            let folder = match self.enter(node)? {
                Node::Folder(folder) => folder,
                Node::File(_) => return Ok(Node::Broken(PathError::NotAFolder)),
                dead_end => return Ok(dead_end),
            };
            self.spend(1, &folder)?;
            if name == b".." {
                self.note(&folder, "", Seen::Folder);
                node = folder.parent.clone().map_or(Node::Broken(PathError::Outside), Node::Folder);
                continue;
            }
            let Some(tree) = self.tree(&folder)? else { return Ok(Node::Unknown) };
            node = if let Some(entry) = tree.get_name_bytes(name) {
                if entry.filemode() != FOLDER_MODE {
                    self.note(&folder, &name_of(&entry), Seen::whole(entry.filemode(), entry.id()));
                }
                self.follow(&folder, &entry, links)?
            } else {
                let name = String::from_utf8_lossy(name).into_owned();
                self.note(&folder, &name, Seen::Nothing);
                Node::Broken(PathError::Missing { name, folder })
            };
        }
        if let Node::Folder(folder) = &node {
            self.note(folder, "", Seen::whole(FOLDER_MODE, folder.id));
        }
        Ok(node)
    }
}

/// `None` for an object that a partial copy lacks.
pub fn found<T>(read: Result<T, git2::Error>) -> Result<Option<T>, git2::Error> {
    read.map(Some).or_else(|error| if error.code() == ErrorCode::NotFound { Ok(None) } else { Err(error) })
}

pub fn name_of(entry: &TreeEntry<'_>) -> String {
    String::from_utf8_lossy(entry.name_bytes()).into_owned()
}
