//! What a worker and its parent say to each other: a line of JSON each way, and after `Built` the files' bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use base64::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Blame, Boundary, CommitInfo, Move, Moved, Needs, ReadSet, Recipe, Remote, Signers};
use crate::api::{CommitId, GitRef, SourceError, Validator};
use crate::revision::merge::Origins;
use crate::revision::{File, Files, Limits};

/// The parent's first line.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub cache: PathBuf,
    pub limits: Limits,
    pub allow_local: bool,
}

impl Settings {
    /// Enough to index a large repository, and to hold a revision while it is unpacked.
    pub fn memory_limit(&self) -> u64 {
        self.limits.max_size.saturating_mul(4).saturating_add(256 << 20)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Fetch {
        remote: Remote,
        wanted: Vec<GitRef>,
    },
    Resolve {
        reference: GitRef,
        is_within: bool,
        signers: Option<Signers>,
    },
    Build {
        commit: CommitId,
        recipe: Recipe,
    },
    Download {
        remote: Remote,
        commit: CommitId,
        recipe: Recipe,
    },
    Blame {
        commit: CommitId,
        since: Option<CommitId>,
        recipe: Recipe,
    },
    Deepen {
        remote: Remote,
        commit: CommitId,
        boundary: Boundary,
    },
    Advance {
        remote: Remote,
        moves: Vec<Move>,
    },
    AppToken {
        remote: Remote,
    },
    Compare {
        commit: CommitId,
        read_sets: Vec<ReadSet>,
    },
    Validate {
        validators: Vec<Validator>,
        files: Encoded,
        schemas: Encoded,
        secret_paths: BTreeSet<String>,
        origins: Origins,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done,
    Commit(CommitInfo),
    Built {
        files: Vec<Announced>,
        schemas: Vec<Announced>,
        origins: Origins,
        read_set: Option<ReadSet>,
    },
    /// The build needs a download.
    Incomplete(Needs),
    Blame(Blame),
    /// Whether more history has come.
    Deepened(bool),
    Held(Vec<bool>),
    Moved(Vec<Moved>),
    AppToken(Option<String>),
    Failed(SourceError),
}

/// A file whose bytes follow the line.
#[derive(Serialize, Deserialize)]
pub struct Announced {
    pub path: String,
    pub size: usize,
    pub executable: bool,
}

pub fn announce(files: &Files) -> Vec<Announced> {
    files
        .iter()
        .map(|(path, file)| Announced { path: path.clone(), size: file.bytes.len(), executable: file.executable })
        .collect()
}

/// Files' bytes in base64, by path.
#[derive(Serialize, Deserialize)]
pub struct Encoded(BTreeMap<String, String>);

impl Encoded {
    pub fn of<'a>(files: impl IntoIterator<Item = (&'a String, &'a File)>) -> Self {
        Self(files.into_iter().map(|(path, file)| (path.clone(), BASE64_STANDARD.encode(&file.bytes))).collect())
    }

    pub fn decode(self) -> std::io::Result<Files> {
        let decode = |(path, text)| Ok((path, File { bytes: BASE64_STANDARD.decode(text)?.into(), executable: false }));
        self.0.into_iter().map(decode).collect::<Result<_, base64::DecodeError>>().map_err(std::io::Error::other)
    }
}

pub fn line(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
