//! From a ref or a sha to a commit, with no network.

use git2::{Commit, ErrorCode, Oid, Repository};

use super::refs::{Refs, Tip};
use super::{CommitInfo, Fault, one_line};
use crate::api::{GitRef, SourceError, SourceReason, is_commit_prefix};

const MAX_AUTHOR: usize = 100;
const MAX_SUBJECT: usize = 200;

/// A commit, with the followed ref if that leads to it.
pub type Found<'a> = (Commit<'a>, Option<Tip<'a>>);

pub fn resolve<'a>(repository: &'a Repository, refs: &'a Refs, reference: &GitRef) -> Result<Found<'a>, Fault> {
    let followed = newest(repository, refs, reference);
    let Some(sha) = &reference.commit else { return followed.map(|(commit, tip)| (commit, Some(tip))) };
    let commit = by_sha(repository, sha)?;
    let tip = followed.ok().map(|(_, tip)| tip).filter(|tip| tip.id == commit.id());
    Ok((commit, tip))
}

/// The same, but `reference`'s commit must be in the history of what it follows.
pub fn resolve_within<'a>(repository: &'a Repository, refs: &'a Refs, reference: &GitRef) -> Result<Found<'a>, Fault> {
    let (found, (_, tip)) = (resolve(repository, refs, reference)?, newest(repository, refs, reference)?);
    if is_in_history(repository, found.0.id(), tip.id)? {
        return Ok(found);
    }
    let sha = reference.commit.as_deref().unwrap_or_default();
    Err(not_found(format!("commit {sha} is not in the history of {}; merge it first", tip.name)).into())
}

pub fn is_in_history(repository: &Repository, commit: Oid, tip: Oid) -> Result<bool, git2::Error> {
    Ok(tip == commit || repository.graph_descendant_of(tip, commit)?)
}

pub fn by_sha<'a>(repository: &'a Repository, sha: &str) -> Result<Commit<'a>, Fault> {
    if !is_commit_prefix(sha) {
        return Err(not_found(format!("{sha:?} is not a commit sha of 7 to 40 hex digits")).into());
    }
    repository.find_commit_by_prefix(sha).map_err(|error| match error.code() {
        ErrorCode::NotFound => not_found(format!("commit {sha} is on no branch or tag; has it been pushed?")).into(),
        ErrorCode::Ambiguous => not_found(format!("commit {sha} is ambiguous; give more digits")).into(),
        _ => error.into(),
    })
}

/// Of tags with the same version, the one with the newer commit.
fn newest<'a>(repository: &'a Repository, refs: &'a Refs, reference: &GitRef) -> Result<(Commit<'a>, Tip<'a>), Fault> {
    let tips = refs.find(reference)?.into_iter().map(|tip| Ok((at_tip(repository, tip)?, tip)));
    let newest = tips.collect::<Result<Vec<_>, Fault>>()?.into_iter().reduce(|best, other| {
        let order = other.0.time().seconds().cmp(&best.0.time().seconds());
        let is_earlier = || is_in_history(repository, other.1.id, best.1.id).unwrap_or(false);
        if order.is_lt() || order.is_eq() && is_earlier() { best } else { other }
    });
    newest.ok_or_else(|| not_found("no ref is followed".into()).into())
}

fn at_tip<'a>(repository: &'a Repository, tip: Tip<'_>) -> Result<Commit<'a>, Fault> {
    match repository.find_object(tip.id, None).map(git2::Object::into_commit) {
        Ok(Ok(commit)) => Ok(commit),
        Ok(Err(_)) => Err(not_found(format!("{} points at something other than a commit", tip.name)).into()),
        Err(error) if error.code() == ErrorCode::NotFound => {
            Err(SourceReason::FetchFailed.because(format!("{} has not been fetched yet", tip.name)).into())
        }
        Err(error) => Err(error.into()),
    }
}

pub fn describe(commit: &Commit<'_>) -> Result<CommitInfo, Fault> {
    let text = |bytes: &[u8], max_letters| one_line(&String::from_utf8_lossy(bytes), max_letters);
    // Kubernetes takes only years of four digits.
    let time = jiff::Timestamp::from_second(commit.time().seconds().max(0)).unwrap_or_default();
    Ok(CommitInfo {
        id: commit.id().to_string().parse().map_err(not_found)?,
        author: text(commit.author().name_bytes(), MAX_AUTHOR),
        subject: text(commit.summary_bytes().unwrap_or_default(), MAX_SUBJECT),
        time,
    })
}

fn not_found(message: String) -> SourceError {
    SourceReason::RefNotFound.because(message)
}
