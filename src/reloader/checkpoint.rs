//! What the reloader remembers of one set across its own restarts.

use std::collections::{BTreeMap, HashSet};
use std::io;

use serde::{Deserialize, Serialize};

use super::folders::Folders;
use super::variables::Writes;
use crate::api::RevisionName;
use crate::protocol::{DesiredState, Listing, SetReport};
use crate::revision::{FileHash, Manifest};
use crate::volume::write_atomically;

const FORMAT: u32 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Checkpoint {
    format: u32,
    #[serde(rename = "order")]
    pub desired: Option<DesiredState>,
    #[serde(rename = "account")]
    pub set_report: SetReport,
    /// A swap has begun whose reload has not succeeded, so the app may run other files than the mount has.
    #[serde(rename = "hookOwed")]
    pub reload_pending: bool,
    /// Revisions whose files are all at hand.
    pub held: BTreeMap<RevisionName, StoredRevision>,
    #[serde(skip_serializing_if = "Writes::is_empty")]
    pub variables: Writes,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredRevision {
    pub listing: Listing,
    pub decrypted: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sops: Option<String>,
}

impl Checkpoint {
    /// `None` if there is none yet.
    pub fn read(folders: &Folders) -> io::Result<Option<Self>> {
        let bytes = match std::fs::read(folders.checkpoint()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        // The parser's message may quote a reload call's header.
        match serde_json::from_slice::<Self>(&bytes) {
            Ok(checkpoint) if checkpoint.format == FORMAT => Ok(Some(checkpoint)),
            Ok(checkpoint) => Err(io::Error::other(format!("it has the unknown format {}", checkpoint.format))),
            Err(error) => Err(io::Error::other(format!("it is damaged at byte {}", error.column()))),
        }
    }

    pub fn write(&mut self, folders: &Folders) -> io::Result<()> {
        self.format = FORMAT;
        write_atomically(&folders.checkpoint(), &serde_json::to_vec(self)?)
    }

    pub fn active(&self) -> Option<&Manifest> {
        Some(&self.held.get(self.set_report.report.active.as_ref()?)?.listing.manifest)
    }

    /// The revisions that are active, assigned, announced or the last known good.
    fn used(&self) -> Vec<RevisionName> {
        let report = &self.set_report.report;
        let assigned = self.desired.iter().flat_map(|desired| desired.assignment.revisions());
        assigned.chain(&report.active).chain(&report.last_known_good).cloned().collect()
    }

    pub fn holds_unused(&self) -> bool {
        let used = self.used();
        self.held.keys().any(|name| !used.contains(name))
    }

    /// Forgets the other revisions, and deletes their files.
    pub fn drop_unused(&mut self, folders: &Folders) -> io::Result<()> {
        let used = self.used();
        self.held.retain(|name, _| used.contains(name));
        let entries = self.held.values().flat_map(|held| held.listing.manifest.0.values());
        let needed: HashSet<&FileHash> = entries.map(|entry| &entry.hash).collect();
        for blob in std::fs::read_dir(folders.blobs())? {
            let blob = blob?;
            let hash = blob.file_name().into_string().ok().and_then(|name| FileHash::try_from(name).ok());
            if hash.is_none_or(|hash| !needed.contains(&hash)) {
                std::fs::remove_file(blob.path())?;
            }
        }
        Ok(())
    }
}
