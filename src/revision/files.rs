//! A revision's files and their identity.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::api::Digest;

/// The SHA-256 of one file's bytes, written in hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct FileHash([u8; 32]);

impl FileHash {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl std::fmt::Display for FileHash {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut digits = [0; 64];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| std::fmt::Error)?;
        out.write_str(std::str::from_utf8(&digits).map_err(|_| std::fmt::Error)?)
    }
}

impl Serialize for FileHash {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl TryFrom<String> for FileHash {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

/// No `Debug`: the bytes may be decrypted secrets.
#[derive(Clone, PartialEq, Eq)]
pub struct File {
    pub bytes: Bytes,
    pub executable: bool,
}

/// Files by their relative, `/`-separated path. The map's order is the bytewise order that the digest needs.
pub type Files = BTreeMap<String, File>;

/// Everything about a revision's files but their bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest(pub BTreeMap<String, Entry>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub hash: FileHash,
    pub size: u64,
    pub executable: bool,
}

impl Manifest {
    pub fn of(files: &Files) -> Self {
        let entry = |file: &File| Entry {
            hash: FileHash::of(&file.bytes),
            size: file.bytes.len() as u64,
            executable: file.executable,
        };
        Self(files.iter().map(|(path, file)| (path.clone(), entry(file))).collect())
    }

    pub fn digest(&self) -> Digest {
        let mut hasher = Sha256::new();
        for (path, entry) in &self.0 {
            let mode = if entry.executable { 755 } else { 644 };
            hasher.update(format!("{mode} {path}\0{}\n", entry.hash));
        }
        Digest::from_sha256(hasher.finalize().into())
    }

    pub fn size(&self) -> u64 {
        self.0.values().fold(0, |total, entry| total.saturating_add(entry.size))
    }
}
