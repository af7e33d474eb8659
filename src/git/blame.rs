//! Which commit changed a set's files, along first parents. It compares ids, and reads few files.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use git2::{Commit, Oid, Repository};
use serde::{Deserialize, Serialize};

use super::build::{Build, Ids};
use super::missing::Item;
use super::read_set::ReadSet;
use super::tree::found;
use super::tree_diffs::{TreeDiffs, Walk};
use super::{Fault, Recipe, commits};
use crate::api::{Change, Culprit};
use crate::revision::Limits;

/// A search that takes longer ends where it is, since a rollout waits for it.
const TIME_LIMIT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub struct Blame {
    /// Absent if the files cannot even be listed, and no commit in reach made it so.
    pub culprit: Option<Culprit>,
    /// Present if more history could have changed the answer.
    pub ran_out: Option<Boundary>,
}

/// Where a first-parent line ends in the cache.
#[derive(Clone, Serialize, Deserialize)]
pub struct Boundary {
    /// The oldest commit that is here.
    pub commit: String,
    /// How many were seen up to it.
    pub depth: u32,
}

/// What a commit gives the set, as far as ids tell.
#[derive(PartialEq)]
enum State {
    Files(Ids),
    Fault(String),
    Lacks(BTreeSet<Item>),
}

struct Search<'a> {
    repository: &'a Repository,
    recipe: &'a Recipe,
    limits: &'a Limits,
    state: State,
    /// Saves listing the files of a commit that is about something else. With the last tree in which it held.
    read_set: Option<(ReadSet, Oid)>,
    walk: Walk<'a>,
}

impl Search<'_> {
    /// Takes on the commit's state, and returns whether that is another.
    fn visit(&mut self, commit: &Commit<'_>) -> Result<bool, Fault> {
        let tree = commit.tree_id();
        if let Some((read_set, last)) = &mut self.read_set
            && found(read_set.carries_over(&mut self.walk, [*last, tree]))? == Some(true)
        {
            *last = tree;
            return Ok(false);
        }
        let Self { repository, recipe, limits, .. } = &*self;
        let build = Build { repository, lfs: "".as_ref(), tree, origin: "the commit", recipe, limits };
        let (state, read_set) = match build.ids() {
            Ok((ids, read_set)) => (State::Files(ids), read_set),
            Err(Fault::Source(error)) => (State::Fault(error.message), None),
            Err(Fault::Missing(missing)) => (State::Lacks(missing.into_iter().map(|it| it.item).collect()), None),
            Err(fault) => return Err(fault),
        };
        self.read_set = read_set.map(|read_set| (read_set, tree));
        Ok(std::mem::replace(&mut self.state, state) != self.state)
    }
}

/// From the commit's own text, since libgit2 hides the parents of a commit at which a shallow fetch ended.
fn first_parent(commit: &Commit<'_>) -> Option<Oid> {
    commit.header_field_bytes("parent").ok().and_then(|id| std::str::from_utf8(&id).ok()?.parse().ok())
}

/// `since` is where the ref was when it last gave a revision. The changes after it are counted.
pub fn blame(
    repository: &Repository,
    diffs: &mut TreeDiffs,
    tip: &Commit<'_>,
    since: Option<Oid>,
    recipe: &Recipe,
    limits: &Limits,
) -> Result<Blame, Fault> {
    let began = Instant::now();
    let (state, walk) = (State::Lacks(BTreeSet::new()), Walk::new(repository, diffs));
    let mut search = Search { repository, recipe, limits, state, read_set: None, walk };
    search.visit(tip)?;
    let is_fault = matches!(search.state, State::Fault(_));
    let since_time = since.and_then(|since| repository.find_commit(since).ok()).map(|since| since.time().seconds());

    let (mut at, mut seen) = (tip.clone(), 1);
    let (mut newest, mut earlier, mut is_new) = (None, 0, true);
    let (mut met_since, mut ran_out, mut is_root) = (false, false, false);
    loop {
        if Some(at.id()) == since {
            (met_since, is_new) = (true, newest.is_some());
        }
        // After a force push `since` is not on this line, and nothing can be counted.
        let is_past = since_time.is_none_or(|time| at.time().seconds() < time);
        if (newest.is_some() && (met_since || is_past)) || (is_fault && met_since) || began.elapsed() > TIME_LIMIT {
            break;
        }
        let Some(parent) = first_parent(&at) else {
            is_root = true;
            break;
        };
        let Some(parent) = found(repository.find_commit(parent))? else {
            ran_out = true;
            break;
        };
        match (search.visit(&parent)?, &newest) {
            (true, None) => newest = Some(at),
            (true, Some(_)) => earlier += 1,
            (false, _) => {}
        }
        (at, seen) = (parent, seen + 1);
    }

    let matters = ran_out && newest.is_none() && (!is_fault || since.is_some());
    let ran_out = matters.then(|| Boundary { commit: at.id().to_string(), depth: seen });
    let approximate = newest.is_none() && !is_root;
    let Some(commit) = newest.or((!is_fault).then_some(at)) else { return Ok(Blame { culprit: None, ran_out }) };
    let change = Change {
        earlier_commits: if met_since { earlier } else { 0 },
        approximate,
        tip: commits::describe(tip)?.change().commit.filter(|_| tip.id() != commit.id()),
        ..commits::describe(&commit)?.change()
    };
    Ok(Blame { culprit: Some(Culprit { change, is_new }), ran_out })
}

#[cfg(test)]
mod tests {
    use git2::build::TreeUpdateBuilder;
    use git2::{FileMode, Signature};

    use super::*;
    use crate::revision::Selection;

    struct Repo(Repository, tempfile::TempDir);

    impl Repo {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            Self(Repository::init_bare(&folder).unwrap(), folder)
        }

        /// A text that begins with `->` is a symlink, and an empty one removes the path.
        fn commit(&self, parents: &[Oid], path: &str, text: &str) -> Oid {
            let parents: Vec<_> = parents.iter().map(|id| self.0.find_commit(*id).unwrap()).collect();
            let empty = || self.0.find_tree(self.0.treebuilder(None).unwrap().write().unwrap()).unwrap();
            let base = parents.first().map_or_else(empty, |parent| parent.tree().unwrap());
            let (mode, bytes) = text.strip_prefix("->").map_or((FileMode::Blob, text), |to| (FileMode::Link, to));
            let mut update = TreeUpdateBuilder::new();
            match bytes {
                "" => update.remove(path),
                _ => update.upsert(path, self.0.blob(bytes.as_bytes()).unwrap(), mode),
            };
            let tree = self.0.find_tree(update.create_updated(&self.0, &base).unwrap()).unwrap();
            let author = Signature::new("Test", "test@example.com", &git2::Time::new(0, 0)).unwrap();
            self.0.commit(None, &author, &author, path, &tree, &parents.iter().collect::<Vec<_>>()).unwrap()
        }

        fn line(&self, changes: &[(&str, &str)]) -> Vec<Oid> {
            let mut ids: Vec<Oid> = Vec::new();
            for (path, text) in changes {
                ids.push(self.commit(ids.last().copied().as_slice(), path, text));
            }
            ids
        }

        fn blame(&self, tip: Oid, since: Option<Oid>) -> Blame {
            self.blame_with(&mut TreeDiffs::default(), tip, since)
        }

        fn blame_with(&self, diffs: &mut TreeDiffs, tip: Oid, since: Option<Oid>) -> Blame {
            let selection = Selection { path: "web".into(), exclude: vec!["*.md".into()], ..Selection::default() };
            let recipe = Recipe { selection, ..Recipe::default() };
            blame(&self.0, diffs, &self.0.find_commit(tip).unwrap(), since, &recipe, &Limits::default()).unwrap()
        }

        /// Opens it again, since libgit2 keeps what it has read.
        fn without(self, object: Oid) -> Self {
            let id = object.to_string();
            std::fs::remove_file(self.0.path().join("objects").join(&id[..2]).join(&id[2..])).unwrap();
            Self(Repository::open(self.0.path()).unwrap(), self.1)
        }

        /// The commit, how many came with it, and whether it is new.
        fn named(&self, tip: Oid, since: Option<Oid>) -> Option<(Oid, i32, bool)> {
            let Culprit { change, is_new } = self.blame(tip, since).culprit?;
            assert!(!change.approximate);
            Some((change.commit.unwrap().as_str().parse().unwrap(), change.earlier_commits, is_new))
        }
    }

    #[test]
    fn commits_that_leave_the_files_alone_are_passed_over_and_the_others_counted() {
        let repo = Repo::new();
        let ids = repo.line(&[
            ("web/a", "1"),
            ("web/a", "2"),
            ("api/a", "1"),
            ("web/b", "1"),
            ("web/notes.md", "1"),
            ("api/a", "2"),
        ]);
        assert_eq!(repo.named(ids[5], Some(ids[0])), Some((ids[3], 1, true)));
        assert_eq!(repo.named(ids[5], Some(ids[2])), Some((ids[3], 0, true)));
        assert_eq!(repo.named(ids[5], Some(ids[4])), Some((ids[3], 0, false)));
        assert_eq!(repo.named(ids[5], None), Some((ids[3], 0, true)));
        assert_eq!(repo.named(ids[0], None), Some((ids[0], 0, true)));
        let tip = repo.blame(ids[5], None).culprit.unwrap().change.tip.unwrap();
        assert_eq!(tip.as_str(), ids[5].to_string());
    }

    #[test]
    fn a_merge_is_one_change_and_a_force_push_counts_nothing() {
        let repo = Repo::new();
        let ids = repo.line(&[("web/a", "1"), ("web/a", "2"), ("web/a", "3")]);
        let merge = repo.commit(&[ids[0], ids[2]], "web/a", "3");
        let tip = repo.commit(&[merge], "api/a", "1");
        assert_eq!(repo.named(tip, Some(ids[0])), Some((merge, 0, true)));
        assert_eq!(repo.named(ids[2], Some(tip)), Some((ids[2], 0, true)));
    }

    #[test]
    fn a_change_behind_a_symlink_is_a_change() {
        let repo = Repo::new();
        let ids = repo.line(&[("common/a", "1"), ("web/a", "->../common/a"), ("common/a", "2"), ("common/b", "1")]);
        assert_eq!(repo.named(ids[3], Some(ids[1])), Some((ids[2], 0, true)));
    }

    #[test]
    fn a_missing_path_is_blamed_on_its_removal_or_on_nobody() {
        let repo = Repo::new();
        let ids = repo.line(&[("other/a", "1"), ("other/a", "2"), ("web/a", "1"), ("web/a", ""), ("other/a", "3")]);
        assert_eq!(repo.named(ids[4], Some(ids[2])), Some((ids[3], 0, true)));
        assert_eq!(repo.named(ids[4], Some(ids[3])), None);
        assert_eq!(repo.named(ids[1], None), None);
    }

    #[test]
    fn a_second_search_reads_no_tree_of_the_commits_that_it_passes_over() {
        let repo = Repo::new();
        let ids = repo.line(&[("web/a", "1"), ("web/a", "2"), ("api/a", "1"), ("api/a", "2"), ("api/a", "3")]);
        let (mut diffs, passed_over) = (TreeDiffs::default(), repo.0.find_commit(ids[3]).unwrap().tree_id());
        let mut named = |repo: &Repo| repo.blame_with(&mut diffs, ids[4], None).culprit.unwrap().change.commit.unwrap();
        assert_eq!(named(&repo).as_str(), ids[1].to_string());
        assert_eq!(named(&repo.without(passed_over)).as_str(), ids[1].to_string());
    }

    #[test]
    fn history_that_ends_too_soon_gives_an_approximate_answer_and_asks_for_more() {
        let repo = Repo::new();
        let ids = repo.line(&[("web/a", "1"), ("api/a", "1"), ("api/a", "2")]);
        let repo = repo.without(ids[0]);
        let Blame { culprit, ran_out } = repo.blame(ids[2], None);
        let change = culprit.unwrap().change;
        assert_eq!(
            (change.commit.unwrap().to_string(), change.approximate, ran_out.map(|it| it.depth)),
            (ids[1].to_string(), true, Some(2))
        );
    }
}
