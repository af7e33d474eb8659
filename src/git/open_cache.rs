//! A locked cache whose repository stays open, with the objects that libgit2 has read, from one request to the next.

use std::cell::Cell;
use std::io;
use std::path::Path;

use git2::{ErrorClass, Repository};

use super::Fault;
use super::cache::{Cache, Record};
use crate::api::SourceReason::FetchFailed;

pub struct OpenCache {
    pub cache: Cache,
    opened: Cell<Option<(Repository, Record)>>,
}

impl OpenCache {
    pub fn lock(root: &Path) -> io::Result<Self> {
        Ok(Self { cache: Cache::lock(root)?, opened: Cell::default() })
    }

    /// Works on what the last fetch left. A copy that cannot be read is replaced by the next fetch.
    pub fn read<T>(&self, work: impl FnOnce(&Repository, &Record) -> Result<T, Fault>) -> Result<T, Fault> {
        let outcome = self.opened.take().map_or_else(|| self.open(), Ok).and_then(|(repository, record)| {
            let answer = work(&repository, &record)?;
            self.opened.set(Some((repository, record)));
            Ok(answer)
        });
        if matches!(&outcome, Err(Fault::Git(error)) if error.class() != ErrorClass::NoMemory) {
            self.cache.current().mark_damaged()?;
        }
        outcome
    }

    fn open(&self) -> Result<(Repository, Record), Fault> {
        let copy = self.cache.current();
        let record = copy.record().ok_or_else(|| FetchFailed.because("the repository has not been fetched yet"))?;
        Ok((record.local.as_ref().map_or_else(|| copy.open(), Repository::open).map_err(Fault::Git)?, record))
    }
}
