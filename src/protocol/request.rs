//! What a reloader asks the controller for.

use serde::{Deserialize, Serialize};

use super::variables::VariablesWrite;
use crate::api::RevisionName;
use crate::revision::FileHash;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub revision: RevisionName,
    pub decrypted: bool,
    pub part: Part,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Part {
    /// The [`Abridged`](super::Abridged) listing as JSON, from this offset. A piece shorter than `PIECE_BYTES` is the last.
    Listing {
        offset: usize,
        /// The [`section_hashes`](super::section_hashes) of a list that the reloader has.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        known: Vec<FileHash>,
    },
    /// These files end to end, from this offset into the first, cut at `PIECE_BYTES`.
    Files { hashes: Vec<FileHash>, offset: usize },
    /// The variables, which go into the pod's Secrets. The answer is empty, and comes once they are written.
    Variables(VariablesWrite),
    /// Nothing but a write to the pod, which makes its kubelet refresh its volumes.
    Refresh,
}
