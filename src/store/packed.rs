//! A revision as the ConfigMaps that it will be stored in.
//!
//! A small one is cut into `<revision>-<n>`. A large one has a ConfigMap `<set>-part-<hash>` for each section of its
//! archive, which it shares with the set's other revisions. No release takes such a name for one revision's own.

use std::collections::HashMap;
use std::io;
use std::ops::RangeInclusive;

use crate::api::{Digest, RevisionName};
use crate::revision::archive::{self, Section};
use crate::revision::{Files, Manifest};

/// Below the 1 MiB that a ConfigMap holds.
const CHUNK_BYTES: usize = 1000 << 10;
/// A smaller revision is written whole as quickly, and a larger one would have more sections than a record lists.
const SHARED_SIZES: RangeInclusive<u64> = 1 << 20..=256 << 20;
const HASH_DIGITS: usize = 32;

/// A ConfigMap that is known to hold what its name says.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredChunk {
    pub name: String,
    pub uid: String,
    pub size: usize,
}

pub enum Chunk {
    Stored(StoredChunk),
    New { name: String, bytes: Vec<u8> },
}

pub struct Packed {
    pub digest: Digest,
    pub(super) chunks: Vec<Chunk>,
    pub(super) files: usize,
    pub(super) size: u64,
}

/// What the name of each of the set's shared ConfigMaps begins with.
pub fn shared_prefix(set: &str) -> String {
    format!("{set}-part-")
}

fn shared_name(set: &str, section: &Section) -> String {
    format!("{}{:.HASH_DIGITS$}", shared_prefix(set), section.hash().to_string())
}

/// Whether the set's revisions may share the ConfigMap of this name.
pub fn is_shared(set: &str, name: &str) -> bool {
    let hash = name.strip_prefix(&shared_prefix(set));
    hash.is_some_and(|hash| hash.len() == HASH_DIGITS && hash.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// Whether a shared ConfigMap's bytes are what its name says, whichever zstd made them.
pub(super) fn fits_name(set: &str, name: &str, bytes: &[u8]) -> bool {
    Section::unpack(bytes).is_ok_and(|section| shared_name(set, &section) == name)
}

impl Packed {
    /// Takes a while for many megabytes. What is `stored`, by name, is not compressed again.
    pub fn new(
        set: &str,
        files: &Files,
        manifest: &Manifest,
        stored: &HashMap<String, StoredChunk>,
    ) -> io::Result<Self> {
        let (digest, size) = (manifest.digest(), manifest.size());
        let chunks = if SHARED_SIZES.contains(&size) {
            let chunk = |section: Section| {
                let name = shared_name(set, &section);
                match stored.get(&name) {
                    Some(chunk) => Ok(Chunk::Stored(chunk.clone())),
                    None => section.pack().map(|bytes| Chunk::New { name, bytes }),
                }
            };
            archive::sections(files).map(|section| chunk(section?)).collect::<io::Result<_>>()?
        } else {
            let (revision, archive) = (RevisionName::new(set, &digest), archive::pack(files)?);
            let chunk =
                |(at, bytes): (usize, &[u8])| Chunk::New { name: format!("{revision}-{at}"), bytes: bytes.into() };
            archive.chunks(CHUNK_BYTES).enumerate().map(chunk).collect()
        };
        Ok(Self { digest, chunks, files: files.len(), size })
    }

    /// What has to be written.
    pub fn new_size(&self) -> usize {
        self.chunks.iter().map(|chunk| if let Chunk::New { bytes, .. } = chunk { bytes.len() } else { 0 }).sum()
    }

    /// Of its whole archive, shared or not.
    pub fn stored_size(&self) -> usize {
        let size = |chunk: &Chunk| match chunk {
            Chunk::Stored(stored) => stored.size,
            Chunk::New { bytes, .. } => bytes.len(),
        };
        self.chunks.iter().map(size).sum()
    }
}
