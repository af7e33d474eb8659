//! What a build looked at, so that a later commit can be known to give the same files without reading any.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use git2::{Oid, Repository, Tree, TreeEntry};
use serde::{Deserialize, Serialize};

use super::tree_diffs::{Difference, FOLDER_MODE, Walk};

/// A build that follows more symlinks than this is simply repeated for each commit.
const MAX_PATHS: usize = 256;

/// By real path. An entry that was taken whole stands for everything below it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ReadSet(BTreeMap<String, Seen>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Seen {
    Nothing,
    /// A path led through it, whatever else it held.
    Folder,
    Whole {
        mode: i32,
        id: String,
    },
}

impl Seen {
    pub(super) fn whole(mode: i32, id: Oid) -> Self {
        Self::Whole { mode, id: id.to_string() }
    }

    fn is(&self, found: Option<(i32, Oid)>) -> bool {
        match (self, found) {
            (Self::Nothing, None) | (Self::Folder, Some((FOLDER_MODE, _))) => true,
            (_, Some((mode, id))) => *self == Self::whole(mode, id),
            _ => false,
        }
    }
}

impl ReadSet {
    pub(super) fn note(&mut self, path: &str, seen: Seen) {
        if self.0.len() <= MAX_PATHS {
            let known = self.0.entry(path.trim_end_matches('/').to_owned()).or_insert(Seen::Folder);
            if *known == Seen::Folder {
                *known = seen;
            }
        }
    }

    /// `None` if it cannot tell: it is cut short, or has lost the bytes of a name that is not UTF-8.
    pub(super) fn usable(self) -> Option<Self> {
        let is_exact = self.0.keys().all(|path| !path.contains(char::REPLACEMENT_CHARACTER));
        (self.0.len() <= MAX_PATHS && is_exact).then_some(self)
    }

    /// Whether the second of the `roots` has all that it saw in the first.
    pub(super) fn carries_over(&self, walk: &mut Walk<'_>, roots: [Oid; 2]) -> Result<bool, git2::Error> {
        self.0.iter().try_fold(true, |so_far, (path, seen)| {
            Ok(so_far
                && matches!(
                    (walk.difference(roots, path)?, seen),
                    (Difference::None, _) | (Difference::Inside(_), Seen::Folder)
                ))
        })
    }
}

/// For each read set, whether the tree `root` has all that it saw.
pub(super) fn hold(repository: &Repository, root: Oid, read_sets: &[ReadSet]) -> Result<Vec<bool>, git2::Error> {
    // libgit2 does not cache the largest trees, and a thousand sets may share one large parent.
    let mut trees: HashMap<Oid, Tree<'_>> = HashMap::new();
    let mut look_up = |path: &str| -> Result<Option<(i32, Oid)>, git2::Error> {
        let mut found = Some((FOLDER_MODE, root));
        for name in path.split('/').filter(|name| !name.is_empty()) {
            let Some((FOLDER_MODE, id)) = found else { return Ok(None) };
            let tree = match trees.entry(id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(room) => room.insert(repository.find_tree(id)?),
            };
            found = tree.get_name_bytes(name.as_bytes()).map(|entry: TreeEntry<'_>| (entry.filemode(), entry.id()));
        }
        Ok(found)
    };
    let mut holds = |read_set: &ReadSet| {
        read_set.0.iter().try_fold(true, |so_far, (path, seen)| Ok(so_far && seen.is(look_up(path)?)))
    };
    read_sets.iter().map(&mut holds).collect()
}

#[cfg(test)]
mod tests {
    use git2::FileMode;
    use git2::build::TreeUpdateBuilder;

    use super::*;
    use crate::git::Recipe;
    use crate::git::build::Build;
    use crate::git::tree_diffs::TreeDiffs;
    use crate::revision::{Limits, Selection};

    /// A text that begins with `->` is a symlink, and an empty one removes the path.
    fn changed(repository: &Repository, tree: Oid, changes: &[(&str, &str)]) -> Oid {
        let mut update = TreeUpdateBuilder::new();
        for (path, text) in changes {
            let (mode, bytes) = text.strip_prefix("->").map_or((FileMode::Blob, *text), |to| (FileMode::Link, to));
            match bytes {
                "" => update.remove(*path),
                _ => update.upsert(*path, repository.blob(bytes.as_bytes()).unwrap(), mode),
            };
        }
        update.create_updated(repository, &repository.find_tree(tree).unwrap()).unwrap()
    }

    #[test]
    fn a_read_set_holds_only_while_the_build_would_give_the_same() {
        let folder = tempfile::tempdir().unwrap();
        let repository = Repository::init_bare(&folder).unwrap();
        let files = [
            ("apps/web/a", "1"),
            ("apps/web/linked", "->../../via/../hop"),
            ("apps/web/optional", "->../../later"),
            ("apps/api/a", "1"),
            ("via/x", "1"),
            ("hop", "->common/shared"),
            ("common/shared", "1"),
            ("common/other", "1"),
            ("env/b", "1"),
            ("schema.json", "{}"),
        ];
        let first = changed(&repository, repository.treebuilder(None).unwrap().write().unwrap(), &files);
        let selection = Selection {
            path: "apps/web".into(),
            overlays: vec!["env".into()],
            exclude: vec!["optional/".into()],
            ..Selection::default()
        };
        let recipe = &Recipe { selection, schemas: vec!["schema.json".into()], ..Recipe::default() };
        let (lfs, limits) = (folder.path(), &Limits::default());
        let built = Build { repository: &repository, lfs, tree: first, origin: "it", recipe, limits }.run();
        let read_sets = [built.unwrap().read_set.unwrap()];

        let mut diffs = TreeDiffs::default();
        for (change, expected) in [
            (("apps/api/a", "2"), true),
            (("common/other", "2"), true),
            (("via/x", "2"), true),
            (("apps/web/a", "2"), false),
            (("apps/web/new", "2"), false),
            (("common/shared", "2"), false),
            (("hop", "->common/other"), false),
            (("via/x", ""), false),
            (("later", "2"), false),
            (("env/b", "2"), false),
            (("schema.json", "[]"), false),
        ] {
            let second = changed(&repository, first, &[change]);
            assert_eq!(hold(&repository, second, &read_sets).unwrap(), [expected], "{change:?}");
            let carries_over = read_sets[0].carries_over(&mut Walk::new(&repository, &mut diffs), [first, second]);
            assert_eq!(carries_over.unwrap(), expected, "{change:?}");
        }
    }
}
