//! The pointers of Git LFS, and their content on disk.

use crate::api::{SourceError, SourceReason};
use crate::revision::FileHash;
use crate::volume::write_atomically;
use bytes::Bytes;
use std::path::Path;
use std::{fs, io};

/// What Git LFS commits in place of a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pointer {
    /// A SHA-256, in hex.
    pub oid: String,
    pub size: u64,
}

impl Pointer {
    /// A larger file is no pointer.
    pub const MAX_SIZE: usize = 1023;
    const START: &str = "version https://git-lfs.github.com/spec/";

    pub fn is_one(bytes: &[u8]) -> bool {
        bytes.len() <= Self::MAX_SIZE
            && bytes.starts_with(Self::START.as_bytes())
            && str::from_utf8(bytes).is_ok_and(|text| text.contains("\noid sha256:"))
    }

    /// `None` if it is malformed, or needs an extension of Git LFS.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains("\next-"))?;
        let field = |name: &str| text.lines().find_map(|line| line.strip_prefix(name));
        let oid = hex::decode(field("oid sha256:")?).ok().filter(|hash| hash.len() == 32)?;
        Some(Self { oid: hex::encode(oid), size: field("size ")?.parse().ok()? })
    }

    pub fn text(&self) -> String {
        format!("{}v1\noid sha256:{}\nsize {}\n", Self::START, self.oid, self.size)
    }

    fn matches(&self, bytes: &[u8]) -> bool {
        bytes.len() as u64 == self.size && FileHash::of(bytes).to_string() == self.oid
    }

    /// Its content, if `folder` has it whole.
    pub fn load(&self, folder: &Path) -> Option<Bytes> {
        let stored = if self.size == 0 { Vec::new() } else { fs::read(folder.join(&self.oid)).ok()? };
        self.matches(&stored).then(|| stored.into())
    }

    pub fn store(&self, folder: &Path, path: &str, bytes: &[u8]) -> io::Result<Result<(), SourceError>> {
        if !self.matches(bytes) {
            let message = format!("the LFS content of {path:?} does not match its pointer; push it again");
            return Ok(Err(SourceReason::FetchFailed.because(message)));
        }
        fs::create_dir_all(folder)?;
        write_atomically(&folder.join(&self.oid), bytes).map(Ok)
    }
}
