//! The revision that a pod is assigned, and what its reloader reports about it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::RevisionName;

/// The reloader keeps this in its checkpoint and reports it back, so a new owner learns it, except for `refusals`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub revision: RevisionName,
    /// The version that the pod counts towards; absent for the main one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// When the pod was given the revision. A new time for the same revision makes the reloader try a failed load again.
    pub at: Timestamp,
    /// Whether the pod was healthy then.
    #[serde(default)]
    pub was_healthy: bool,
    /// Whether it is the revision that the pod started with.
    #[serde(default)]
    pub first: bool,
    /// The revision has passed its trial, so once it is active it is the pod's last known good.
    #[serde(default)]
    pub known_good: bool,
    /// A revision to download without using it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefetch: Option<RevisionName>,
    /// How often the app has refused it and been asked again. Only the replica knows, so a new one counts from zero.
    #[serde(skip)]
    pub refusals: u8,
}

impl Assignment {
    /// For a starting pod, in the main version.
    pub fn first(revision: RevisionName, at: Timestamp) -> Self {
        let (version, prefetch) = (None, None);
        Self { revision, version, at, was_healthy: false, first: true, known_good: false, prefetch, refusals: 0 }
    }

    /// The one to use, and then any to download ahead.
    pub fn revisions(&self) -> impl Iterator<Item = &RevisionName> {
        std::iter::once(&self.revision).chain(&self.prefetch)
    }
}

/// What a reloader has done about its assignment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// The assignment that the rest answers; it lags while a newer one is on its way.
    pub assigned: Option<Assignment>,
    /// The revision that is in place, and that the app was told of if the strategy is HTTP or Signal.
    pub active: Option<RevisionName>,
    /// When it became so, by the node's clock; absent for the pod's first revision.
    pub swapped_at: Option<Timestamp>,
    pub last_known_good: Option<RevisionName>,
    /// Why the assigned revision is not active.
    pub error: Option<String>,
    /// The app refused the assigned revision, and the reloader has stopped trying. Any other error is being retried.
    pub refused: bool,
}
