//! Fast-forwards branches to commits that their server has already.

use std::collections::HashMap;

use git2::{Oid, Repository};
use serde::{Deserialize, Serialize};

use super::address::Address;
use super::cache::Cache;
use super::commits::is_in_history;
use super::network::{Pushed, Tokens};
use super::refs::{BRANCHES, Followed, Refs};
use super::{Fault, Remote, fetch};
use crate::api::SourceReason::FetchFailed;
use crate::api::{CommitId, GitRef};
use crate::revision::Limits;

const MAX_FETCHES: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub branch: String,
    pub commit: CommitId,
    /// The ref that brought the commit.
    pub from: GitRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Moved {
    /// The branch has the commit, by this push or an earlier one.
    Done,
    /// The branch is at this commit, which is neither before the wanted one nor after it.
    Diverged(String),
    /// By the server, in these words.
    Refused(String),
    Failed(String),
}

impl Move {
    fn name(&self) -> String {
        format!("{BRANCHES}{}", self.branch)
    }

    fn branch(&self) -> GitRef {
        GitRef { branch: Some(self.branch.clone()), ..GitRef::default() }
    }

    /// Absent if it takes a push. An error is what the history so far suggests, and more of it may overturn.
    fn judge(&self, repository: &Repository, refs: &Refs) -> Result<Option<Moved>, Moved> {
        if let Err(error) = Followed::of(&self.branch()) {
            return Ok(Some(Moved::Failed(error.message)));
        }
        let commit: Oid = self.commit.as_str().parse().map_err(|error| Moved::Failed(format!("{error}")))?;
        let has = |tip: Oid, commit: Oid| is_in_history(repository, commit, tip).unwrap_or(false);
        let tip = refs.get(&self.name()).map(|tip| tip.id);
        if tip.is_some_and(|tip| has(tip, commit)) {
            return Ok(Some(Moved::Done));
        }
        if !refs.find(&self.from).unwrap_or_default().iter().any(|followed| has(followed.id, commit)) {
            let (kind, name) = self.from.describe();
            return Err(Moved::Failed(format!("commit {} is no longer on {kind} {name}", self.commit.short())));
        }
        match tip {
            Some(tip) if !has(commit, tip) => Err(Moved::Diverged(format!("{:.7}", tip.to_string()))),
            _ => Ok(None),
        }
    }
}

/// The refs that have the commits are fetched first. So git knows that the server has every object, and sends none.
pub fn advance(
    cache: &Cache,
    (remote, tokens): (&Remote, &mut Tokens),
    moves: &[Move],
    limits: &Limits,
) -> Result<Vec<Moved>, Fault> {
    let Address::Server(server) = Address::parse(&remote.url)? else {
        return Err(FetchFailed.because("a local repository cannot be advanced").into());
    };
    let mut wanted: Vec<GitRef> = moves.iter().flat_map(|it| [it.from.clone(), it.branch()]).collect();
    wanted.sort();
    wanted.dedup();
    let is_clear = |repository: &Repository, refs: &Refs| moves.iter().all(|it| it.judge(repository, refs).is_ok());
    tokens.with(remote, &server, &cache.home(), |mut connection| {
        // Hosts have many words for a push that lost a race. It did if its branch is elsewhere when fetched again.
        let (mut failures, mut moved) = (HashMap::<(String, Option<Oid>), Moved>::new(), Vec::new());
        for _ in 0..MAX_FETCHES {
            let refs;
            (connection, refs) = fetch::with_history(cache, (&server, connection), &wanted, limits, is_clear)?;
            let (copy, repository) = (cache.current(), cache.current().open()?);
            let place = |it: &Move| (it.name(), refs.get(&it.name()).map(|tip| tip.id));
            let judge =
                |it: &Move| it.judge(&repository, &refs).unwrap_or_else(Some).or(failures.get(&place(it)).cloned());
            let judged: Vec<_> = moves.iter().map(judge).collect();
            let due: Vec<_> = moves.iter().zip(&judged).filter(|(_, judged)| judged.is_none()).map(|it| it.0).collect();
            let refspecs: Vec<String> = due.iter().map(|it| format!("{}:{}", it.commit, it.name())).collect();
            let pushed = if due.is_empty() { Vec::new() } else { connection.push(&copy, &refspecs)? };
            let known = failures.len();
            failures.extend(due.into_iter().zip(pushed).filter_map(|(it, pushed)| Some((place(it), failure(pushed)?))));
            let end = |(it, judged): (&Move, Option<Moved>)| judged.or(failures.get(&place(it)).cloned());
            moved = moves.iter().zip(judged).map(|it| end(it).unwrap_or(Moved::Done)).collect();
            if failures.len() == known {
                break;
            }
        }
        Ok(moved)
    })
}

fn failure(pushed: Pushed) -> Option<Moved> {
    match pushed {
        Pushed::Accepted => None,
        Pushed::Refused(words) => Some(Moved::Refused(words)),
        Pushed::Outdated => Some(Moved::Failed("another push came between".into())),
    }
}
