//! What a directory of a commit becomes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use bytes::Bytes;
use git2::{ObjectType, Oid, Repository};

use super::lfs_pointer::Pointer;
use super::missing::{Item, Missing};
use super::tree::{Blob, Node, Reader, found};
use super::walk::{Layered, Walk};
use super::{Built, Fault, ReadSet, Recipe};
use crate::api::SourceReason::{EmptySource, FetchFailed, InvalidContent};
use crate::revision::merge::{self, Layer, Origin, Origins};
use crate::revision::validate::gather_schemas;
use crate::revision::{File, Files, Limits};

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

    fn select(&self) -> Result<Walk<'_>, Fault> {
        let reader = Reader::new(self.repository, self.tree, self.limits, self.recipe.linked.submodules);
        Walk::select(reader, &self.recipe.selection, self.origin, self.limits)
    }

    /// What a build would give. It reads only schemas and what is merged, since a layer can change and leave the
    /// result as it was.
    pub fn ids(&self) -> Result<(Ids, Option<ReadSet>), Fault> {
        let mut walk = self.select()?;
        let id = |(path, file): (String, File)| {
            Ok((path, Oid::hash_object(ObjectType::Blob, &file.bytes)?, file.executable))
        };
        let ids = |files: Files| files.into_iter().map(id).collect::<Result<Vec<_>, git2::Error>>();
        let mut files = ids(self.merge(&mut walk, &mut Origins::default())?)?;
        files.extend(unmerged(&walk.found).map(|(path, blob)| (path.clone(), blob.id, blob.executable)));
        files.sort();
        let schemas = ids(self.schemas(&mut walk)?)?;
        walk.reader.all_there()?;
        Ok(([files, schemas], walk.reader.read_set.usable()))
    }

    pub fn run(&self) -> Result<Built, Fault> {
        let (selection, origin) = (&self.recipe.selection, self.origin);
        let mut walk = self.select()?;
        if walk.found.is_empty() && !selection.allow_empty {
            let path = if selection.path.is_empty() { "." } else { &selection.path };
            let message = format!(
                "the revision would be empty: no file of {path:?} in {origin} is selected; \
                 check include and exclude, or set allowEmpty (--allow-empty)"
            );
            return Err(EmptySource.because(message).into());
        }
        let mut origins = Origins::default();
        if !selection.overlays.is_empty() {
            for (path, top) in walk.found.iter().filter_map(|(path, layers)| Some((path, layers.last()?))) {
                origins.insert(path.clone(), Origin::whole(top.real_path.clone()));
            }
        }
        let mut files = self.read(&mut walk.reader, unmerged(&walk.found))?;
        files.append(&mut self.merge(&mut walk, &mut origins)?);
        self.limits.check(&files)?;

        let schemas = self.schemas(&mut walk)?;
        walk.reader.all_there()?;
        Ok(Built { files, schemas, origins, read_set: walk.reader.read_set.usable() })
    }

    /// The files that have several layers. Leaves out those of which one is missing.
    fn merge(&self, walk: &mut Walk<'_>, origins: &mut Origins) -> Result<Files, Fault> {
        let (mut files, mut total) = (Files::new(), 0);
        for (path, layers) in walk.found.iter().filter(|(_, layers)| layers.len() > 1) {
            let read = self.read(&mut walk.reader, layers.iter().map(|it| (&it.real_path, &it.blob)))?;
            let layer = |it: &Layered| {
                Some(Layer { path: it.real_path.clone(), bytes: read.get(&it.real_path)?.bytes.clone() })
            };
            let Some(contents) = layers.iter().map(layer).collect::<Option<Vec<_>>>() else { continue };
            let (bytes, origin) = merge::file(path, &contents)?;
            total += bytes.len() as u64;
            self.limits.check_size(total, path)?;
            origins.insert(path.clone(), origin);
            files.insert(path.clone(), File { bytes, executable: layers.last().is_some_and(|it| it.blob.executable) });
        }
        Ok(files)
    }

    /// The recipe's schemas, and the files that they refer to. A reference that leads nowhere is for the validator to name.
    fn schemas(&self, walk: &mut Walk<'_>) -> Result<Files, Fault> {
        let (mut schemas, mut total) = (Files::new(), 0);
        let mut take = |reader: &mut Reader<'_>, path: &str, blob: &Blob| -> Result<Option<Bytes>, Fault> {
            let path = path.to_owned();
            if !schemas.contains_key(&path) {
                schemas.append(&mut self.read(reader, [(&path, blob)].into_iter())?);
                total += schemas.get(&path).map_or(0, |file| file.bytes.len() as u64);
                self.limits.check_size(total, &path)?;
                self.limits.check_count(schemas.len())?;
            }
            Ok(schemas.get(&path).map(|file| file.bytes.clone()))
        };
        for path in &self.recipe.schemas {
            let Some(blob) = walk.schema(path)? else { continue };
            let Some(bytes) = take(&mut walk.reader, path, &blob)? else { continue };
            gather_schemas(path, &bytes, |referred| match walk.reader.find(referred)? {
                Node::File(blob) => take(&mut walk.reader, referred, &blob),
                _ => Ok(None),
            })?;
        }
        Ok(schemas)
    }

    /// Adds up the sizes before it reads any large content. Leaves out what is missing.
    fn read<'b>(
        &self,
        reader: &mut Reader<'_>,
        blobs: impl Iterator<Item = (&'b String, &'b Blob)>,
    ) -> Result<Files, Fault> {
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

fn unmerged(found: &BTreeMap<String, Vec<Layered>>) -> impl Iterator<Item = (&String, &Blob)> {
    found.iter().filter_map(|(path, layers)| if let [only] = &layers[..] { Some((path, &only.blob)) } else { None })
}
