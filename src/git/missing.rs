//! What a build needs and a partial copy lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use git2::Oid;
use serde::{Deserialize, Serialize};

use super::lfs_pointer::Pointer;
use crate::revision::fingerprint;

/// The repository that an object belongs to: the top one, or a submodule.
#[derive(Debug)]
pub struct Owner {
    /// Empty for the top one; otherwise it ends with a slash.
    pub path: String,
    /// Absent while its commit is missing.
    pub tree: Option<Oid>,
    pub parent: Option<Rc<Owner>>,
}

#[derive(Debug)]
pub struct Missing {
    pub owner: Rc<Owner>,
    /// For messages.
    pub path: String,
    pub item: Item,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    /// A submodule's own.
    Commit(Oid),
    /// A file, a symlink or a folder.
    Object(Oid),
    Lfs(Pointer),
}

/// Stands for the servers that a build must ask, so that one's refusal holds up only the builds that need that one.
#[derive(Serialize, Deserialize)]
pub struct Needs(String);

impl Needs {
    pub(super) fn of(missing: &[Missing]) -> Self {
        let servers: BTreeSet<_> = missing.iter().map(|it| (&it.owner.path, matches!(it.item, Item::Lfs(_)))).collect();
        Self(fingerprint(&servers))
    }
}

/// All that is missing of one owner.
pub struct Batch<'a> {
    pub owner: &'a Owner,
    /// Of one of them.
    pub path: &'a str,
    pub commit: Option<Oid>,
    pub objects: BTreeSet<Oid>,
    /// Each with its path.
    pub lfs: BTreeMap<&'a Pointer, &'a str>,
}

pub fn by_owner(missing: &[Missing]) -> impl Iterator<Item = Batch<'_>> {
    let mut batches = BTreeMap::new();
    for Missing { owner, path, item } in missing {
        let new = || Batch { owner, path, commit: None, objects: BTreeSet::new(), lfs: BTreeMap::new() };
        let batch = batches.entry(&owner.path).or_insert_with(new);
        match item {
            Item::Commit(id) => batch.commit = Some(*id),
            Item::Object(id) => drop(batch.objects.insert(*id)),
            Item::Lfs(pointer) => drop(batch.lfs.insert(pointer, path)),
        }
    }
    batches.into_values()
}

impl Owner {
    /// As messages name it.
    pub fn name(&self) -> &str {
        self.path.trim_end_matches('/')
    }
}
