//! Some of a repository's refs at one moment, and which of them a spec means.

use std::collections::BTreeMap;

use git2::{Oid, Reference, Repository};
use serde::{Deserialize, Serialize};

use super::range::Range;
use super::typo::closest;
use crate::api::{CommitId, GitRef, SourceError, SourceReason};
use crate::revision::one_line;

pub const HEAD: &str = "HEAD";
pub const BRANCHES: &str = "refs/heads/";
pub const TAGS: &str = "refs/tags/";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Refs {
    /// By full name: the object, and what that leads to if it is an annotated tag.
    ids: BTreeMap<String, (CommitId, CommitId)>,
    /// By the full name of a ref that is missing, what may have been meant.
    hints: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tip<'a> {
    pub name: &'a str,
    /// An annotated tag, or else the same as `id`.
    pub object: Oid,
    pub id: Oid,
}

/// What a spec follows, whatever its `commit` says.
pub enum Followed<'a> {
    /// By its full name.
    Ref(String),
    Range {
        range: Range,
        text: &'a str,
        /// How the full names of its tags begin.
        prefix: String,
    },
}

fn not_found(message: &str) -> SourceError {
    SourceReason::RefNotFound.because(one_line(message, 600))
}

impl<'a> Followed<'a> {
    /// Whatever it gives is safe to hand to git.
    pub fn of(reference: &'a GitRef) -> Result<Self, SourceError> {
        let checked = |kind: &str, written: &str, full: String| match Reference::is_valid_name(&full) {
            true if !written.starts_with('-') && !written.contains('\0') => Ok(full),
            _ => Err(not_found(&format!("{written:?} cannot be {kind}; see `git help check-ref-format`"))),
        };
        let below = |prefix: &str, name: &str| format!("{prefix}{}", name.strip_prefix(prefix).unwrap_or(name));
        let name = match reference {
            GitRef { branch: Some(name), .. } | GitRef { name: Some(name), .. } if name == HEAD => HEAD.to_owned(),
            GitRef { branch: Some(name), .. } => checked("a branch", name, below(BRANCHES, name))?,
            GitRef { tag: Some(name), .. } => checked("a tag", name, below(TAGS, name))?,
            GitRef { name: Some(name), .. } if name.starts_with("refs/") => checked("a ref", name, name.clone())?,
            GitRef { name: Some(name), .. } => {
                return Err(not_found(&format!("{name:?} is not a ref's full name, such as refs/pull/7/head")));
            }
            GitRef { semver: Some(text), tag_prefix, .. } => {
                let range = Range::parse(text).map_err(|problem| {
                    not_found(&format!(
                        "{text:?} is not a semver range ({problem}); write it like 1.x or >=1.2.0 <2.0.0"
                    ))
                })?;
                let written = tag_prefix.as_deref().unwrap_or_default();
                let prefix = below(TAGS, written);
                checked("the start of a tag", written, format!("{prefix}1"))?;
                return Ok(Self::Range { range, text, prefix });
            }
            _ => HEAD.to_owned(),
        };
        Ok(Self::Ref(name))
    }

    /// How the names begin that a server must list for it.
    pub fn prefix(&self) -> &str {
        match self {
            Self::Ref(prefix) | Self::Range { prefix, .. } => prefix,
        }
    }
}

impl Refs {
    pub fn of(repository: &Repository) -> Result<Self, git2::Error> {
        let mut refs = Self::default();
        for reference in repository.references()?.flatten().chain(repository.find_reference(HEAD)) {
            let object = reference.resolve().ok().and_then(|direct| direct.target());
            if let (Ok(name), Some(object), Ok(commit)) =
                (str::from_utf8(reference.name_bytes()), object, reference.peel_to_commit())
            {
                refs.add(name, &object.to_string(), &commit.id().to_string());
            }
        }
        Ok(refs)
    }

    pub fn add(&mut self, name: &str, object: &str, peeled: &str) {
        if let (Ok(object), Ok(peeled)) = (object.parse(), peeled.parse()) {
            self.ids.insert(name.to_owned(), (object, peeled));
        }
    }

    /// Says what the annotated tag `name`, which has been added, leads to.
    pub fn peel(&mut self, name: &str, peeled: &str) {
        if let (Some(ids), Ok(peeled)) = (self.ids.get_mut(name), peeled.parse()) {
            ids.1 = peeled;
        }
    }

    pub fn tips(&self) -> impl Iterator<Item = Tip<'_>> {
        self.ids.keys().filter_map(|name| self.get(name))
    }

    /// The tip that `reference` follows, or those that tie for it.
    pub fn find(&self, reference: &GitRef) -> Result<Vec<Tip<'_>>, SourceError> {
        match Followed::of(reference)? {
            Followed::Ref(name) => self.get(&name).map(|tip| vec![tip]).ok_or_else(|| not_found(&self.absence(&name))),
            Followed::Range { range, text, prefix } => {
                let highest = range.highest(self.names(&prefix));
                let tips: Vec<_> = highest.iter().filter_map(|tag| self.get(&format!("{prefix}{tag}"))).collect();
                let which = match &prefix[TAGS.len()..] {
                    "" => String::new(),
                    start => format!(" that begins with {start:?}"),
                };
                let none = || not_found(&format!("no tag{which} is a version in the range {text:?}"));
                if tips.is_empty() { Err(none()) } else { Ok(tips) }
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<Tip<'_>> {
        let (name, (object, id)) = self.ids.get_key_value(name)?;
        Some(Tip { name, object: object.as_str().parse().ok()?, id: id.as_str().parse().ok()? })
    }

    fn names<'a>(&'a self, prefix: &str) -> impl Iterator<Item = &'a str> {
        self.ids.keys().filter_map(move |name| name.strip_prefix(prefix))
    }

    /// What was said of `name` when it was first missed. Of HEAD nothing is kept, since any push changes that.
    pub fn hint(&self, name: &str) -> Option<&String> {
        self.hints.get(name).filter(|_| name != HEAD)
    }

    pub fn set_hint(&mut self, name: String, hint: String) {
        self.hints.insert(name, hint);
    }

    /// What may have been meant by a missing name, given all branches and tags.
    pub fn guess(&self, name: &str) -> String {
        let Some((_, prefix, short)) = split(name) else {
            return match self.names(BRANCHES).next() {
                _ if name != HEAD => String::new(),
                Some(branch) => format!("has no default branch; name one, such as {branch:?}"),
                None => "is empty; push a commit".to_owned(),
            };
        };
        if self.names(TAGS).any(|tag| tag == short) {
            "; there is a tag of that name".to_owned()
        } else if self.names(BRANCHES).any(|branch| branch == short) {
            "; there is a branch of that name".to_owned()
        } else {
            closest(short, self.names(prefix)).map(|near| format!("; did you mean {near:?}?")).unwrap_or_default()
        }
    }

    fn absence(&self, name: &str) -> String {
        let hint = self.hints.get(name).cloned().unwrap_or_else(|| self.guess(name));
        match split(name) {
            _ if name == HEAD => format!("the repository {hint}"),
            Some((kind, _, short)) => format!("{kind} {short:?} is not in the repository{hint}"),
            None => format!("ref {name:?} is not in the repository"),
        }
    }
}

/// A branch's or a tag's kind, prefix and short name.
fn split(name: &str) -> Option<(&'static str, &'static str, &str)> {
    let kinds = [("branch", BRANCHES), ("tag", TAGS)];
    kinds.into_iter().find_map(|(kind, prefix)| Some((kind, prefix, name.strip_prefix(prefix)?)))
}
