//! Finds the files that a selection takes from a tree, layer by layer.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Fault;
use super::tree::{Blob, Folder, Node, PathError, Reader, name_of};
use crate::api::SourceReason::{InvalidContent, PathNotFound};
use crate::revision::{Globs, Kind, Limits, Selection, check_path};

/// How far beyond the depth limit folders are searched. They may be deeper than it, if none of their files is wanted.
const SPARE_DEPTH: usize = 64;

const SUBMODULES_CURE: &str = "set the repository's submodules (--submodules)";

/// One layer's file, and where it is in the repository.
pub struct Layered {
    pub blob: Blob,
    pub real_path: String,
}

pub struct Walk<'a> {
    pub reader: Reader<'a>,
    origin: &'a str,
    limits: &'a Limits,
    include: Globs,
    exclude: Globs,
    merge: Globs,
    /// The folders being read, outermost first. To come upon one of them again is a loop.
    open: Vec<Rc<Folder>>,
    /// By path in the revision, lowest layer first. Only a file that is merged has more than one.
    pub found: BTreeMap<String, Vec<Layered>>,
}

/// An entry, by the path that it would have in the revision.
struct TreeEntry {
    path: String,
    is_utf8: bool,
    /// Whether the nearest folder above it of which `include` says anything is included.
    inherits_inclusion: bool,
}

impl<'a> Walk<'a> {
    pub fn select(
        reader: Reader<'a>,
        selection: &Selection,
        origin: &'a str,
        limits: &'a Limits,
    ) -> Result<Self, Fault> {
        let globs = |texts| Globs::new(texts).map_err(|problem| InvalidContent.because(problem));
        let (include, exclude, merge) =
            (globs(&selection.include)?, globs(&selection.exclude)?, globs(&selection.merge)?);
        let mut walk =
            Self { reader, origin, limits, include, exclude, merge, open: Vec::new(), found: BTreeMap::new() };
        walk.add_layer("path", &selection.path)?;
        for overlay in &selection.overlays {
            let may_be_missing = selection.allow_missing_overlays;
            if !may_be_missing || !matches!(walk.reader.find(overlay)?, Node::Broken(PathError::Missing { .. })) {
                walk.add_layer("overlay", overlay)?;
            }
        }
        // An overlay that has yet to arrive may replace any file.
        walk.reader.all_there().map(|()| walk)
    }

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

    /// `None` until what is missing has been downloaded.
    pub fn schema(&mut self, path: &str) -> Result<Option<Blob>, Fault> {
        match self.locate("schema", path)? {
            Node::File(blob) => Ok(Some(blob)),
            Node::Unknown => Ok(None),
            _ => {
                Err(PathNotFound.because(format!("schema {path:?} is a folder in {}; name a file", self.origin)).into())
            }
        }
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
                let is_merged = self.merge.selects(&tree_entry.path, Kind::File);
                let layers = self.found.entry(tree_entry.path).or_default();
                if !is_merged {
                    layers.clear();
                }
                layers.push(Layered { blob, real_path: real_path.to_owned() });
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
