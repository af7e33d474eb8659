//! Brings a cache up to date with its remote.
//!
//! A ref is first fetched without history, and from then on with the commits in between. A pin takes as much history as
//! it needs: fetching it by its sha would also find commits that are on no branch, such as a stranger's pull request.

use std::collections::BTreeSet;
use std::path::Path;

use git2::{Odb, Oid, Repository};

use super::address::{Address, Server};
use super::cache::{Cache, Copy, Record};
use super::network::{Connection, Depth, FetchOptions, Filter, Outcome, Tokens};
use super::refs::{BRANCHES, Followed, HEAD, Refs, TAGS, Tip};
use super::{Boundary, Fault, Remote, commits, one_line};
use crate::api::SourceReason::{FetchFailed, TooLarge};
use crate::api::{CommitId, GitRef, SourceError, is_commit_prefix};
use crate::revision::{Limits, format_size};

/// Refs that move between two runs of git cause another.
const MAX_RUNS: usize = 8;
/// The merge of an old branch brings all the history behind it. Past this size, only recent commits are taken.
const MAX_CATCH_UP: u64 = 64 << 20;
const RECENT: u32 = 32;
/// Where a pin is looked for first.
const NEAR: u32 = 100;
/// How far back the commit to blame is looked for, and how much that may download.
const FAR: u32 = 2000;
const MAX_DEEPENED: usize = 64;
const MAX_BLAME: u64 = 32 << 20;

pub fn fetch(
    cache: &Cache,
    (remote, tokens): (&Remote, &mut Tokens),
    wanted: &[GitRef],
    limits: &Limits,
    allow_local: bool,
) -> Result<(), Fault> {
    let address = Address::parse(&remote.url).and_then(|address| match &address {
        Address::Local(_) if !allow_local => {
            Err(FetchFailed.because("local paths and file:// are refused; use https, ssh or git"))
        }
        // The user's git may rewrite it, and the result is checked.
        Address::Server(server) if !remote.user_settings => {
            server.check_allowed(&remote.allowed_hosts).map(|()| address)
        }
        _ => Ok(address),
    });
    let url = match &address {
        Ok(Address::Server(server)) => Some(server.url()),
        _ => None,
    };
    let record = record_of(cache, url)?;
    match address? {
        Address::Local(path) => read_local(cache, &path),
        Address::Server(server) => tokens.with(remote, &server, &cache.home(), |connection| {
            Fetch { server: &server, connection, wanted, limits, is_searching: false }.run(cache, record.clone())
        }),
    }
}

/// Commits of another URL must not be served under this one, even if this one never answers.
fn record_of(cache: &Cache, url: Option<&str>) -> Result<Option<Record>, Fault> {
    let record = cache.current().record().filter(|record| Some(record.url.as_str()) == url);
    if record.is_none() {
        cache.current().remove()?;
    }
    Ok(record)
}

/// Fetches the wanted refs, and as much of their history as it takes. Gives the connection back, past any redirects.
pub fn with_history<'a>(
    cache: &Cache,
    (server, connection): (&'a Server, Connection<'a>),
    wanted: &'a [GitRef],
    limits: &'a Limits,
    is_enough: impl Fn(&Repository, &Refs) -> bool,
) -> Result<(Connection<'a>, Refs), Fault> {
    let mut fetch = Fetch { server, connection, wanted, limits, is_searching: false };
    fetch.run(cache, record_of(cache, Some(server.url()))?)?;
    let (copy, mut record) = (cache.current(), cache.current().record().unwrap_or_default());
    fetch.deepen_until(&copy, &mut record, is_enough)?;
    copy.save(&record)?;
    Ok((fetch.connection, record.refs))
}

/// Gets more of a commit's ancestors than are here. Returns whether it did; each boundary is tried once.
pub fn deepen(
    cache: &Cache,
    (remote, tokens): (&Remote, &mut Tokens),
    commit: &CommitId,
    boundary: Boundary,
    limits: &Limits,
) -> Result<bool, Fault> {
    let copy = cache.current();
    let (Some(mut record), Address::Server(server)) = (copy.record(), Address::parse(&remote.url)?) else {
        return Ok(false);
    };
    let is_new = server.url() == record.url && !record.deepened.contains(&boundary.commit);
    let Some(depth) = [NEAR, FAR].into_iter().find(|depth| is_new && *depth > boundary.depth) else { return Ok(false) };
    // It is noted first, since the fetch may be killed for taking too long.
    record.deepened.insert(0, boundary.commit);
    record.deepened.truncate(MAX_DEEPENED);
    copy.save(&record)?;
    let outcome = tokens.with(remote, &server, &cache.home(), |connection| {
        let mut fetch = Fetch { server: &server, connection, wanted: &[], limits, is_searching: false };
        fetch.run_git(&copy, &mut record, &[commit.to_string()].into(), Depth::Commits(depth), MAX_BLAME)
    })?;
    let has_come = matches!(outcome, Outcome::Fetched(_));
    if has_come {
        copy.save(&record)?;
    }
    Ok(has_come)
}

fn read_local(cache: &Cache, path: &Path) -> Result<(), Fault> {
    let unreadable = |error: git2::Error| {
        FetchFailed.because(format!("{path:?} is not a git repository: {}", one_line(error.message(), 300)))
    };
    let repository = Repository::open(path).map_err(unreadable)?;
    let (local, refs) = (Some(repository.path().to_owned()), Refs::of(&repository).map_err(unreadable)?);
    std::fs::create_dir_all(cache.current().folder)?;
    Ok(cache.current().save(&Record { local, has_history: true, refs, ..Record::default() })?)
}

pub fn too_large(server: &Server, limits: &Limits) -> SourceError {
    let limit = format_size(limits.max_repository_size);
    TooLarge.because(format!("{server} is larger than {limit}; raise --max-repository-size"))
}

struct Fetch<'a> {
    server: &'a Server,
    connection: Connection<'a>,
    wanted: &'a [GitRef],
    limits: &'a Limits,
    /// Whether every branch and tag is wanted, since one may hold a missing commit.
    is_searching: bool,
}

fn has(objects: &Odb<'_>, tip: &Tip<'_>) -> bool {
    objects.exists(tip.object)
}

fn names<'a>(tips: impl Iterator<Item = Tip<'a>>) -> BTreeSet<String> {
    tips.map(|tip| tip.name.to_owned()).collect()
}

impl Fetch<'_> {
    fn run(&mut self, cache: &Cache, before: Option<Record>) -> Result<(), Fault> {
        let (current, next) = (cache.current(), cache.next());
        next.remove()?;
        let mut is_full = false;
        if let Some(record) = before.as_ref().filter(|_| !current.needs_replacing()) {
            match self.update(&current, record) {
                Err(Fault::Source(error)) if error.reason == TooLarge => is_full = true,
                // The server cannot be reached, or refuses, which a fresh copy would not cure.
                Err(Fault::Source(error)) => return Err(error.into()),
                Err(_) => {}
                Ok(()) => return Ok(()),
            }
        }
        let is_unfiltered = before.as_ref().is_some_and(|record| record.is_unfiltered);
        let empty = Record { url: self.server.url().to_owned(), is_unfiltered, ..Record::default() };
        let mut made = next.create().and_then(|()| {
            let start = before.filter(|_| !is_full).and_then(|before| self.start_at(&next, &before.refs, &empty));
            self.update(&next, start.as_ref().unwrap_or(&empty))
        });
        if made.is_ok() {
            made = cache.promote_next().map_err(Fault::Disk);
        }
        next.remove()?;
        made
    }

    /// Gives a fresh copy the tips that the old one had, so that the commits since then arrive too.
    fn start_at(&mut self, copy: &Copy, old: &Refs, empty: &Record) -> Option<Record> {
        let ids: BTreeSet<_> = self.tips(old).map(|tip| tip.object.to_string()).collect();
        let mut record = empty.clone();
        let outcome = self.run_git(copy, &mut record, &ids, Depth::Commits(1), u64::MAX).ok()?;
        (!ids.is_empty() && matches!(outcome, Outcome::Fetched(_))).then(|| Record { refs: old.clone(), ..record })
    }

    fn tips<'r>(&self, refs: &'r Refs) -> impl Iterator<Item = Tip<'r>> {
        let followed = self.wanted.iter().flat_map(|reference| refs.find(reference).unwrap_or_default());
        followed.chain(refs.tips().filter(|_| self.is_searching))
    }

    fn exact_names(&self) -> impl Iterator<Item = String> {
        self.wanted.iter().filter_map(|reference| match Followed::of(reference) {
            Ok(Followed::Ref(name)) => Some(name),
            _ => None,
        })
    }

    fn pins(&self) -> impl Iterator<Item = (&GitRef, &str)> {
        self.wanted.iter().filter_map(|it| Some((it, it.commit.as_deref().filter(|sha| is_commit_prefix(sha))?)))
    }

    fn update(&mut self, copy: &Copy, before: &Record) -> Result<(), Fault> {
        let (repository, mut record) = (copy.open()?, before.clone());
        self.is_searching = false;
        self.note_tips(copy, &repository.odb()?, &record.refs)?;
        if !self.wanted.is_empty()
            && self.wanted.iter().all(|reference| Followed::of(reference).is_err() && reference.commit.is_none())
        {
            return Ok(copy.save(&record)?);
        }
        self.follow(copy, &mut record, &repository.odb()?)?;
        self.find_pins(copy, &mut record)?;
        self.explain_absences(copy, &mut record, &before.refs)?;
        record.has_leftovers |= !before.refs.tips().map(|tip| tip.id).eq(record.refs.tips().map(|tip| tip.id))
            && before.refs != Refs::default();
        if *before != record || copy.record().is_none() {
            copy.save(&record)?;
        }
        Ok(())
    }

    /// Lists the wanted refs and fetches their tips. Usually one run of git does both.
    fn follow(&mut self, copy: &Copy, record: &mut Record, objects: &Odb<'_>) -> Result<(), Fault> {
        let is_known = |it: &&GitRef| record.refs.find(it).is_ok_and(|tips| tips.iter().any(|tip| has(objects, tip)));
        let known: Vec<&GitRef> = self.wanted.iter().filter(is_known).collect();
        let of_known = |refs: &Refs| names(known.iter().flat_map(|it| refs.find(it).unwrap_or_default()));
        let mut asked = of_known(&record.refs);
        if asked.is_empty() {
            asked = self.exact_names().filter(|name| record.refs.hint(name).is_none()).collect();
        }
        for _ in 0..MAX_RUNS {
            let continued: BTreeSet<_> = asked.intersection(&of_known(&record.refs)).cloned().collect();
            if record.has_history {
                self.fetch_refs(copy, record, &asked, Depth::New)?;
            } else if continued.is_empty() {
                self.fetch_refs(copy, record, &asked, Depth::Commits(1))?;
            } else {
                self.catch_up(copy, record, &continued)?;
            }
            asked = names(self.tips(&record.refs).filter(|tip| !has(objects, tip)));
            if asked.is_empty() {
                return self.note_tips(copy, objects, &record.refs);
            }
        }
        let lost = one_line(asked.first().map_or("", String::as_str), 200);
        Err(Fault::Unexplained(FetchFailed.because(format!("{} did not send {lost}", self.server))))
    }

    fn note_tips(&self, copy: &Copy, objects: &Odb<'_>, refs: &Refs) -> Result<(), Fault> {
        let known: Vec<Oid> = self.tips(refs).filter(|tip| has(objects, tip)).map(|tip| tip.object).collect();
        // What is no longer followed still saves downloads, if nothing else is known.
        if known.is_empty() { Ok(()) } else { Ok(copy.set_known_tips(known)?) }
    }

    fn catch_up(&mut self, copy: &Copy, record: &mut Record, names: &BTreeSet<String>) -> Result<(), Fault> {
        // After a timeout, the same request would most likely time out again.
        let depths = [Depth::New, Depth::Commits(RECENT)].into_iter().skip(copy.was_cut_short().into());
        for depth in depths {
            match self.run_git(copy, record, names, depth, MAX_CATCH_UP)? {
                Outcome::TooLarge if self.room(copy) > MAX_CATCH_UP => {}
                outcome => return self.record_outcome(record, outcome),
            }
        }
        self.fetch_refs(copy, record, names, Depth::Commits(1))
    }

    fn deepen_until(
        &mut self,
        copy: &Copy,
        record: &mut Record,
        is_enough: impl Fn(&Repository, &Refs) -> bool,
    ) -> Result<(), Fault> {
        for depth in [Depth::Commits(NEAR), Depth::All] {
            if record.has_history || is_enough(&copy.open()?, &record.refs) {
                break;
            }
            let followed = names(self.tips(&record.refs));
            let outcome = self.run_git(copy, record, &followed, depth, u64::MAX)?;
            record.has_history = depth == Depth::All && matches!(outcome, Outcome::Fetched(_));
            self.record_outcome(record, outcome)?;
        }
        Ok(())
    }

    /// Takes ever more history, and at last every branch and tag, until the pinned commits are there.
    fn find_pins(&mut self, copy: &Copy, record: &mut Record) -> Result<(), Fault> {
        if self.pins().next().is_none() {
            return Ok(());
        }
        let pins: Vec<GitRef> = self.pins().map(|(pin, _)| pin.clone()).collect();
        self.deepen_until(copy, record, |repository, refs| {
            pins.iter().all(|pin| commits::resolve_within(repository, refs, pin).is_ok())
        })?;
        let repository = copy.open()?;
        let lacks_a_commit = self.pins().any(|(_, sha)| commits::by_sha(&repository, sha).is_err());
        self.is_searching = lacks_a_commit;
        if self.is_searching || self.tips(&record.refs).any(|tip| repository.find_object(tip.object, None).is_err()) {
            self.follow(copy, record, &repository.odb()?)?;
        }
        Ok(())
    }

    /// Lists all branches and tags to see what was meant by a missing one, but only the first time.
    fn explain_absences(&mut self, copy: &Copy, record: &mut Record, before: &Refs) -> Result<(), Fault> {
        let missing: Vec<_> = self.exact_names().filter(|name| record.refs.get(name).is_none()).collect();
        let mut all = Refs::default();
        if missing.iter().any(|name| before.hint(name).is_none()) {
            let options = FetchOptions { list: vec![BRANCHES.into(), TAGS.into()], ..FetchOptions::new(u64::MAX) };
            if let Outcome::Fetched(listed) = self.connection.fetch(copy, &options)? {
                all = listed;
            }
        }
        for name in missing {
            let hint = before.hint(&name).cloned().unwrap_or_else(|| all.guess(&name));
            record.refs.set_hint(name, hint);
        }
        Ok(())
    }

    fn room(&self, copy: &Copy) -> u64 {
        self.limits.max_repository_size.saturating_sub(copy.size())
    }

    fn fetch_refs(
        &mut self,
        copy: &Copy,
        record: &mut Record,
        names: &BTreeSet<String>,
        depth: Depth,
    ) -> Result<(), Fault> {
        let outcome = self.run_git(copy, record, names, depth, u64::MAX)?;
        self.record_outcome(record, outcome)
    }

    /// One run of git, which lists all that is wanted and fetches `names`.
    fn run_git(
        &mut self,
        copy: &Copy,
        record: &mut Record,
        names: &BTreeSet<String>,
        depth: Depth,
        most: u64,
    ) -> Result<Outcome, Fault> {
        let followed = self.wanted.iter().filter_map(|it| Some(Followed::of(it).ok()?.prefix().to_owned()));
        let searched = [BRANCHES, TAGS].into_iter().filter(|_| self.is_searching).map(str::to_owned);
        // With no refspec at all, git would fetch HEAD and its whole history.
        let idle = self.wanted.iter().all(|it| Followed::of(it).is_err()).then(|| HEAD.to_owned());
        let mut options = FetchOptions {
            list: followed.chain(searched).chain(idle).collect::<BTreeSet<_>>().into_iter().collect(),
            wants: names.iter().cloned().collect(),
            depth: if names.is_empty() { Depth::New } else { depth },
            ..FetchOptions::new(self.room(copy).min(most))
        };
        if !record.is_unfiltered {
            // Of history, only a few commits' files will ever be read.
            let is_history = self.is_searching || matches!(depth, Depth::All | Depth::Commits(NEAR | FAR));
            options.filter = if is_history { Filter::Files } else { Filter::LargeFiles };
            match self.connection.fetch(copy, &options)? {
                Outcome::FilterRefused => record.is_unfiltered = true,
                outcome => return Ok(outcome),
            }
        }
        self.connection.fetch(copy, &FetchOptions { filter: Filter::Nothing, ..options })
    }

    fn record_outcome(&self, record: &mut Record, outcome: Outcome) -> Result<(), Fault> {
        match outcome {
            Outcome::Fetched(refs) | Outcome::RefMissing(refs) => record.refs = refs,
            Outcome::TooLarge => return Err(too_large(self.server, self.limits).into()),
            // A branch was forced or deleted between the listing and the download.
            Outcome::IdRefused | Outcome::FilterRefused => {
                return Err(FetchFailed.because(format!("{} did not send what it listed", self.server)).into());
            }
        }
        Ok(())
    }
}
