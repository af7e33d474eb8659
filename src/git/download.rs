//! Fetches what a build finds missing from a cache: large files, submodules and LFS content.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use git2::{Oid, Repository};

use super::Fault;
use super::address::Server;
use super::cache::{Copy, add_objects};
use super::config_file::{self, Settings};
use super::fetch::too_large;
use super::missing::{Batch, Missing, Owner, by_owner};
use super::network::{Connection, Depth, FetchOptions, Filter, Lfs, Outcome};
use crate::api::SourceError;
use crate::api::SourceReason::{FetchFailed, InvalidContent};
use crate::revision::Limits;

pub struct Download<'a> {
    pub connection: Connection<'a>,
    pub server: &'a Server,
    pub copy: &'a Copy,
    pub repository: &'a Repository,
    pub home: &'a Path,
    pub limits: &'a Limits,
    /// Of submodules, by path.
    pub servers: HashMap<String, Server>,
}

impl Download<'_> {
    pub fn get(&mut self, missing: &[Missing]) -> Result<(), Fault> {
        for batch in by_owner(missing) {
            let named = |error: SourceError| SourceError {
                message: format!("submodule {:?}: {error}", batch.owner.name()),
                ..error
            };
            self.get_batch(&batch).map_err(|fault| match fault {
                Fault::Source(error) if batch.owner.parent.is_some() => Fault::Source(named(error)),
                Fault::Unexplained(error) if batch.owner.parent.is_some() => Fault::Unexplained(named(error)),
                other => other,
            })?;
        }
        Ok(())
    }

    fn get_batch(&mut self, batch: &Batch<'_>) -> Result<(), Fault> {
        if let Some(commit) = batch.commit {
            self.get_commit(batch.owner, commit)?;
        }
        if !batch.objects.is_empty() {
            self.get_objects(batch.owner, &batch.objects, batch.path)?;
        }
        if batch.lfs.is_empty() {
            return Ok(());
        }
        if batch.lfs.keys().map(|pointer| pointer.size).sum::<u64>() > self.room() {
            return Err(self.full());
        }
        let (settings, server) = (self.settings(batch.owner, ".lfsconfig")?, self.server_of(batch.owner)?);
        let mut lfs = Lfs::open(self.connection.to(server)?, settings.get("lfs.url"))?;
        let folder = self.copy.lfs();
        lfs.download(&batch.lfs, |pointer, path, bytes| Ok(pointer.store(&folder, path, bytes)??))
    }

    fn room(&self) -> u64 {
        self.limits.max_repository_size.saturating_sub(self.copy.size())
    }

    /// Old commits and their files must not count against the limit.
    fn full(&self) -> Fault {
        if !self.copy.record().is_some_and(|record| record.has_leftovers) {
            return too_large(self.server, self.limits).into();
        }
        let error = FetchFailed.because("the cache is full, and will be fetched afresh");
        let full = |()| SourceError { needs_refetch: true, ..error }.into();
        self.copy.mark_damaged().map_or_else(Fault::Disk, full)
    }

    /// A file in git's config format at the owner's root, which may be absent.
    fn settings(&mut self, owner: &Owner, name: &str) -> Result<Settings, Fault> {
        let (repository, path) = (self.repository, format!("{}{name}", owner.path));
        let tree = owner.tree.map(|id| repository.find_tree(id)).transpose()?;
        let Some(id) = tree.and_then(|tree| tree.get_name(name).map(|entry| entry.id())) else {
            return Ok(Settings(Vec::new()));
        };
        if !repository.odb()?.exists(id) {
            self.get_objects(owner, &BTreeSet::from([id]), &path)?;
        }
        match repository.odb()?.read_header(id)? {
            (..=config_file::MAX_SIZE, git2::ObjectType::Blob) => {}
            _ => return Err(InvalidContent.because(format!("{path} is not a file of at most 1 MiB")).into()),
        }
        Ok(Settings::parse(&path, repository.find_blob(id)?.content(), self.home)?)
    }

    fn server_of(&mut self, owner: &Owner) -> Result<Server, Fault> {
        let Some(parent) = &owner.parent else { return Ok(self.server.clone()) };
        if let Some(known) = self.servers.get(&owner.path) {
            return Ok(known.clone());
        }
        let (modules, base) = (self.settings(parent, ".gitmodules")?, self.server_of(parent)?);
        let path = owner.name().strip_prefix(&parent.path).unwrap_or_default();
        let refuse = |problem: &str| InvalidContent.because(format!("{problem}; correct {}.gitmodules", parent.path));
        if path.starts_with('-') {
            return Err(refuse("its path begins with a dash").into());
        }
        let url = modules.submodule_url(path).ok_or_else(|| refuse("it has no url"))?;
        let server = self.connection.reachable(base.join(url).map_err(|error| refuse(&error.message))?);
        self.servers.insert(owner.path.clone(), server.clone());
        Ok(server)
    }

    /// Runs git in the owner's copy. A server that will not filter, or serve by id, is asked for everything.
    fn fetch(&mut self, owner: &Owner, options: &FetchOptions) -> Result<Outcome, Fault> {
        let server = self.server_of(owner)?;
        let is_top = owner.parent.is_none();
        let copy = if is_top { Copy { folder: self.copy.folder.clone() } } else { self.copy.submodule(server.url()) };
        let mut connection = self.connection.to(server)?;
        if !is_top && (copy.needs_replacing() || copy.open().is_err()) {
            copy.create()?;
        }
        let mut outcome = connection.fetch(&copy, options)?;
        if matches!(outcome, Outcome::IdRefused | Outcome::FilterRefused) {
            let mut record = copy.record();
            let wants = match &record {
                Some(record) => record.refs.tips().map(|tip| tip.name.to_owned()).collect(),
                None => vec!["+refs/heads/*:refs/all/heads/*".into(), "+refs/tags/*:refs/all/tags/*".into()],
            };
            let depth = if is_top { Depth::New } else { Depth::All };
            outcome = connection
                .fetch(&copy, &FetchOptions { wants, depth, refetch: true, ..FetchOptions::new(self.room()) })?;
            if matches!(outcome, Outcome::TooLarge) {
                return Err(self.full());
            }
            if let Some(record) = record.as_mut().filter(|_| matches!(outcome, Outcome::Fetched(_))) {
                record.is_unfiltered = true;
                copy.save(record)?;
            }
        } else if let (Outcome::Fetched(_), Depth::Commits(_)) = (&outcome, options.depth) {
            copy.set_known_tips(options.wants.iter().filter_map(|id| id.parse().ok()))?;
        }
        add_objects(self.repository, &copy.objects())?;
        Ok(outcome)
    }

    fn get_commit(&mut self, owner: &Owner, commit: Oid) -> Result<(), Fault> {
        let wants = vec![commit.to_string()];
        let options = FetchOptions {
            wants,
            depth: Depth::Commits(1),
            filter: Filter::LargeFiles,
            ..FetchOptions::new(self.room())
        };
        match self.fetch(owner, &options)? {
            Outcome::TooLarge => Err(self.full()),
            _ if self.repository.find_commit(commit).is_ok() => Ok(()),
            _ => {
                let (server, id) = (self.server_of(owner)?, commit.to_string());
                Err(FetchFailed.because(format!("{server} lacks its recorded commit {id:.7}; push that")).into())
            }
        }
    }

    fn get_objects(&mut self, owner: &Owner, ids: &BTreeSet<Oid>, path: &str) -> Result<(), Fault> {
        // A server does not tell sizes in advance. Files and schemas may each reach the limit.
        let (most, room) = (self.limits.max_size.saturating_mul(2).saturating_add(1 << 20), self.room());
        let wants = ids.iter().map(Oid::to_string).collect();
        let options =
            FetchOptions { wants, filter: Filter::Files, negotiate: false, ..FetchOptions::new(most.min(room)) };
        match self.fetch(owner, &options)? {
            Outcome::TooLarge if room <= most => Err(self.full()),
            Outcome::TooLarge => Ok(self.limits.check_size(u64::MAX, path)?),
            _ => Ok(()),
        }
    }
}
