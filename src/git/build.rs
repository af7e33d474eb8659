//! What a directory of a commit becomes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use git2::{Oid, Repository};

use super::missing::{Item, Missing, Pointer};
use super::tree::{Blob, Folder, Node, PathError, Reader, found, name_of};
use super::{Built, Fault, ReadSet, Recipe};
use crate::api::SourceReason::{EmptySource, FetchFailed, InvalidContent, PathNotFound};
use crate::revision::{File, Files, Globs, Kind, Limits, check_path};

/// How far beyond the depth limit folders are searched. They may be deeper than it, if none of their files is wanted.
const SPARE_DEPTH: usize = 64;

const SUBMODULES_CURE: &str = "set the repository's submodules (--submodules)";

/// Each file's path, id and executable bit; and then each schema's.
pub type Ids = [Vec<(String, Oid, bool)>; 2];

pub struct Build<'a> {
    pub repository: &'a Repository,
    /// The folder of LFS content.
    pub lfs: &'a Path,
    pub tree: Oid,
    /// Names the tree in messages, such as `commit 4f2a9c1`.
    pub origin: &'a str,
    pub recipe: &'a Recipe,
    pub limits: &'a Limits,
}

impl Build<'_> {
    /// Calls `get` for what is missing, which may show more to be, until nothing is.
    pub fn run_with(&self, mut get: impl FnMut(&[Missing]) -> Result<(), Fault>) -> Result<Built, Fault> {
        let mut asked = BTreeSet::new();
        loop {
            let missing = match self.run() {
                Err(Fault::Missing(missing)) => missing,
                outcome => return outcome,
            };
            if let Some(lost) = missing.iter().find(|it| asked.contains(&it.item)) {
                let message = format!("{:?} of {} cannot be fetched from its server", lost.path, self.origin);
                return Err(Fault::Unexplained(FetchFailed.because(message)));
            }
            get(&missing)?;
            asked.extend(missing.into_iter().map(|it| it.item));
        }
    }

    /// Finds the selected files.
    fn select(&self) -> Result<Walk<'_>, Fault> {
        let (Recipe { selection, linked, .. }, origin) = (self.recipe, self.origin);
        let globs = |texts| Globs::new(texts).map_err(|problem| InvalidContent.because(problem));
        let mut walk = Walk {
            reader: Reader::new(self.repository, self.tree, self.limits, linked.submodules),
            origin,
            limits: self.limits,
            include: globs(&selection.include)?,
            exclude: globs(&selection.exclude)?,
            open: Vec::new(),
            found: BTreeMap::new(),
        };
        walk.add_layer("path", &selection.path)?;
        for overlay in &selection.overlays {
            walk.add_layer("overlay", overlay)?;
        }
        // An overlay that has yet to arrive may replace any file.
        all_there(&mut walk.reader)?;
        Ok(walk)
    }

    /// What a build would read, without reading it.
    pub fn ids(&self) -> Result<(Ids, Option<ReadSet>), Fault> {
        let mut walk = self.select()?;
        let schemas = walk.schemas(&self.recipe.schemas)?;
        all_there(&mut walk.reader)?;
        let ids =
            |blobs: BTreeMap<String, Blob>| blobs.into_iter().map(|(path, it)| (path, it.id, it.executable)).collect();
        Ok(([ids(walk.found), ids(schemas)], walk.reader.read_set.usable()))
    }

    pub fn run(&self) -> Result<Built, Fault> {
        let (Recipe { selection, schemas, .. }, origin) = (self.recipe, self.origin);
        let mut walk = self.select()?;
        if walk.found.is_empty() && !selection.allow_empty {
            let path = if selection.path.is_empty() { "." } else { &selection.path };
            let message = format!(
                "the revision would be empty: no file of {path:?} in {origin} is selected; \
                 check include and exclude, or set allowEmpty (--allow-empty)"
            );
            return Err(EmptySource.because(message).into());
        }
        let files = self.read(&mut walk.reader, &walk.found)?;
        self.limits.check(&files)?;

        let blobs = walk.schemas(schemas)?;
        let schemas = self.read(&mut walk.reader, &blobs)?;
        all_there(&mut walk.reader)?;
        Ok(Built { files, schemas, read_set: walk.reader.read_set.usable() })
    }

    /// Adds up the sizes before it reads any large content. Leaves out what is missing.
    fn read(&self, reader: &mut Reader<'_>, blobs: &BTreeMap<String, Blob>) -> Result<Files, Fault> {
        let (objects, mut total, mut files) = (self.repository.odb()?, 0u64, Files::new());
        let read = |blob: &Blob| objects.read(blob.id).map(|object| Bytes::copy_from_slice(object.data()));
        let mut large = Vec::new();
        for (path, blob) in blobs {
            let Some((size, _)) = found(objects.read_header(blob.id))? else {
                reader.note_missing(&blob.owner, path.clone(), Item::Object(blob.id));
                continue;
            };
            let small = (size <= Pointer::MAX_SIZE).then(|| read(blob)).transpose()?;
            let pointer = small
                .as_ref()
                .filter(|bytes| Pointer::is_one(bytes))
                .map(|bytes| self.pointer(path, bytes))
                .transpose()?;
            total = total.saturating_add(pointer.as_ref().map_or(size as u64, |pointer| pointer.size));
            self.limits.check_size(total, path)?;
            match small.filter(|_| pointer.is_none()) {
                Some(bytes) => drop(files.insert(path.clone(), File { bytes, executable: blob.executable })),
                None => large.push((path, blob, pointer)),
            }
        }
        for (path, blob, pointer) in large {
            let bytes = match pointer {
                None => Some(read(blob)?),
                Some(pointer) => pointer.load(self.lfs).or_else(|| {
                    reader.note_missing(&blob.owner, path.clone(), Item::Lfs(pointer));
                    None
                }),
            };
            files.extend(bytes.map(|bytes| (path.clone(), File { bytes, executable: blob.executable })));
        }
        Ok(files)
    }

    fn pointer(&self, path: &str, bytes: &[u8]) -> Result<Pointer, Fault> {
        let problem = match Pointer::parse(bytes) {
            _ if !self.recipe.linked.lfs => "is a Git LFS pointer; set the repository's lfs (--lfs), or exclude it",
            Some(pointer) => return Ok(pointer),
            None => "is a Git LFS pointer that is malformed or needs an extension; commit it again, or exclude it",
        };
        Err(InvalidContent.because(format!("{path:?} {problem}")).into())
    }
}

fn all_there(reader: &mut Reader<'_>) -> Result<(), Fault> {
    if reader.missing.is_empty() { Ok(()) } else { Err(Fault::Missing(std::mem::take(&mut reader.missing))) }
}

struct Walk<'a> {
    reader: Reader<'a>,
    origin: &'a str,
    limits: &'a Limits,
    include: Globs,
    exclude: Globs,
    /// The folders being read, outermost first. To come upon one of them again is a loop.
    open: Vec<Rc<Folder>>,
    found: BTreeMap<String, Blob>,
}

/// An entry, by the path that it would have in the revision.
struct TreeEntry {
    path: String,
    is_utf8: bool,
    /// Whether the nearest folder above it of which `include` says anything is included.
    inherits_inclusion: bool,
}

impl Walk<'_> {
    /// A file or a folder, for a path that the spec gives as its `field`.
    fn locate(&mut self, field: &str, path: &str) -> Result<Node, Fault> {
        let missing = format!("{field} {path:?} is not in {}", self.origin);
        let node = self.reader.find(path)?;
        let error = match self.reader.enter(node)? {
            found @ (Node::File(_) | Node::Folder(_) | Node::Unknown) => return Ok(found),
            Node::Submodule(submodule) => InvalidContent
                .because(format!("{field} {path:?} is in the submodule {:?}; {SUBMODULES_CURE}", submodule.path)),
            Node::Broken(PathError::Missing { name, folder }) => match self.reader.suggest(&name, &folder) {
                Some(near) => PathNotFound.because(format!("{missing}; did you mean {near:?}?")),
                None => PathNotFound.because(missing),
            },
            Node::Broken(broken) => PathNotFound.because(format!("{missing}: it {}", describe(&broken))),
        };
        Err(error.into())
    }

    fn schemas(&mut self, paths: &[String]) -> Result<BTreeMap<String, Blob>, Fault> {
        let mut blobs = BTreeMap::new();
        for path in paths {
            match self.locate("schema", path)? {
                Node::File(blob) => drop(blobs.insert(path.clone(), blob)),
                Node::Unknown => {}
                _ => {
                    let message = format!("schema {path:?} is a folder in {}; name a file", self.origin);
                    return Err(PathNotFound.because(message).into());
                }
            }
        }
        Ok(blobs)
    }

    fn add_layer(&mut self, field: &str, path: &str) -> Result<(), Fault> {
        let tree_entry =
            |path: &str| TreeEntry { path: path.into(), is_utf8: true, inherits_inclusion: self.include.is_empty() };
        let (top, only_file) =
            (tree_entry(""), tree_entry(path.rsplit('/').find(|name| !matches!(*name, "" | ".")).unwrap_or("")));
        match self.locate(field, path)? {
            Node::Folder(folder) => self.add_folder(&top, top.inherits_inclusion, folder),
            file => self.add(only_file, file, path),
        }
    }

    fn add_folder(&mut self, tree_entry: &TreeEntry, is_included: bool, folder: Rc<Folder>) -> Result<(), Fault> {
        if self.open.len() > self.limits.max_depth.saturating_add(SPARE_DEPTH) {
            self.limits.check_depth(&tree_entry.path)?;
        }
        let Some(tree) = self.reader.list(&folder)? else { return Ok(()) };
        self.open.push(folder.clone());
        for entry in tree.iter() {
            let name = name_of(&entry);
            let inner = TreeEntry {
                path: if tree_entry.path.is_empty() { name.clone() } else { format!("{}/{name}", tree_entry.path) },
                is_utf8: tree_entry.is_utf8 && name.as_bytes() == entry.name_bytes(),
                inherits_inclusion: is_included,
            };
            let node = self.reader.open(&folder, &entry)?;
            self.add(inner, node, &format!("{}{name}", folder.path))?;
        }
        self.open.pop();
        Ok(())
    }

    /// `real_path` is where the entry is in the repository.
    fn add(&mut self, tree_entry: TreeEntry, node: Node, real_path: &str) -> Result<(), Fault> {
        // There is no telling what a broken link was meant to be. Taken as a folder, it is caught by every glob.
        let kind = if matches!(node, Node::File(_)) { Kind::File } else { Kind::Folder };
        let is_included = self.include.verdict(&tree_entry.path, kind).unwrap_or(tree_entry.inherits_inclusion);
        let has_inside = kind == Kind::Folder;
        let matters = is_included || has_inside && self.include.may_match_below(&tree_entry.path);
        if !matters || self.exclude.verdict(&tree_entry.path, kind) == Some(true) {
            return Ok(());
        }
        let problem = match self.reader.enter(node)? {
            Node::Unknown => return Ok(()),
            Node::File(_) if !tree_entry.is_utf8 => "has a path that is not UTF-8; rename or exclude it".to_owned(),
            Node::File(blob) => {
                self.limits.check_depth(&tree_entry.path)?;
                check_path(&tree_entry.path).map_err(|problem| InvalidContent.because(problem))?;
                self.found.insert(tree_entry.path, blob);
                return Ok(self.limits.check_count(self.found.len())?);
            }
            Node::Folder(folder) if self.open.iter().any(|open| open.path == folder.path) => {
                format!("is reached again as {:?}, through a symlink that loops; fix or exclude it", tree_entry.path)
            }
            Node::Folder(folder) => return self.add_folder(&tree_entry, is_included, folder),
            Node::Submodule(_) => format!("is a submodule; {SUBMODULES_CURE}, or exclude it"),
            Node::Broken(broken) => format!("is a symlink that {}; fix or exclude it", describe(&broken)),
        };
        Err(InvalidContent.because(format!("{real_path:?} in {} {problem}", self.origin)).into())
    }
}

fn describe(broken: &PathError) -> String {
    match broken {
        PathError::Missing { name, folder } => format!("leads to the missing {:?}", folder.path.clone() + name),
        PathError::NotAFolder => "takes a file for a folder".to_owned(),
        PathError::Outside => "leaves the repository".to_owned(),
        PathError::Loop => "loops".to_owned(),
    }
}
