//! Which entries differ between two trees. The answers are kept, since every set of a repository walks the same
//! commits, and reading a large tree is most of what a commit costs.

use std::collections::HashMap;

use git2::{Oid, Repository, Tree, TreeEntry};

pub const FOLDER_MODE: i32 = 0o040000;
/// Past this, everything is forgotten.
const MAX_BYTES: usize = 2 << 20;
/// About what a map takes for an entry, beside its name.
const ENTRY_BYTES: usize = 128;

/// How the entry at a path differs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Difference {
    None,
    /// It is a folder in both trees, with these ids.
    Inside([Oid; 2]),
    /// Anything else, at the path or on the way to it.
    Other,
}

/// By two trees' ids, the entries that differ.
#[derive(Default)]
pub struct TreeDiffs {
    known: HashMap<[Oid; 2], HashMap<Box<[u8]>, Difference>>,
    bytes: usize,
}

/// Compares trees along one line of commits.
pub struct Walk<'a> {
    repository: &'a Repository,
    diffs: &'a mut TreeDiffs,
    /// By depth, the older tree of the last comparison, which is likely the newer of the next.
    last: HashMap<usize, Tree<'a>>,
}

impl<'a> Walk<'a> {
    pub fn new(repository: &'a Repository, diffs: &'a mut TreeDiffs) -> Self {
        Self { repository, diffs, last: HashMap::new() }
    }

    /// The newer of the `roots` comes first.
    pub fn difference(&mut self, roots: [Oid; 2], path: &str) -> Result<Difference, git2::Error> {
        let mut found = if roots[0] == roots[1] { Difference::None } else { Difference::Inside(roots) };
        for (depth, name) in path.split('/').filter(|name| !name.is_empty()).enumerate() {
            let Difference::Inside(trees) = found else { break };
            if !self.diffs.known.contains_key(&trees) {
                self.compare(trees, depth)?;
            }
            found = self.diffs.known[&trees].get(name.as_bytes()).copied().unwrap_or(Difference::None);
        }
        Ok(found)
    }

    fn compare(&mut self, trees: [Oid; 2], depth: usize) -> Result<(), git2::Error> {
        let at_hand = self.last.remove(&depth).filter(|tree| tree.id() == trees[0]);
        let newer = at_hand.map_or_else(|| self.repository.find_tree(trees[0]), Ok)?;
        let older = self.repository.find_tree(trees[1])?;
        let entries = differing_entries(&newer, &older);
        self.last.insert(depth, older);
        if self.diffs.bytes > MAX_BYTES {
            *self.diffs = TreeDiffs::default();
        }
        self.diffs.bytes += entries.keys().fold(ENTRY_BYTES, |bytes, name| bytes + ENTRY_BYTES + name.len());
        self.diffs.known.insert(trees, entries);
        Ok(())
    }
}

fn differing_entries(newer: &Tree<'_>, older: &Tree<'_>) -> HashMap<Box<[u8]>, Difference> {
    let mut entries = HashMap::new();
    for (entry, before) in beside(newer, older) {
        let difference = match ((entry.filemode(), entry.id()), before.map(|it| (it.filemode(), it.id()))) {
            (now, Some(before)) if now == before => continue,
            ((FOLDER_MODE, now), Some((FOLDER_MODE, before))) => Difference::Inside([now, before]),
            _ => Difference::Other,
        };
        entries.insert(entry.name_bytes().into(), difference);
    }
    let removed = beside(older, newer).filter(|(_, now)| now.is_none());
    entries.extend(removed.map(|(entry, _)| (entry.name_bytes().into(), Difference::Other)));
    entries
}

/// Each entry of a tree, with that of the same name in the `other`, where it mostly has the same place.
fn beside<'a>(tree: &'a Tree<'_>, other: &'a Tree<'_>) -> impl Iterator<Item = (TreeEntry<'a>, Option<TreeEntry<'a>>)> {
    tree.iter().enumerate().map(|(index, entry)| {
        let in_place = other.get(index).filter(|it| it.name_bytes() == entry.name_bytes());
        let theirs = in_place.or_else(|| other.get_name_bytes(entry.name_bytes()));
        (entry, theirs)
    })
}
