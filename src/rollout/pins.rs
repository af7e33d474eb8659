//! The commits that workloads pin by annotation.

use std::collections::BTreeMap;

use super::history::remembered;
use super::model::Input;
use super::text::clip;
use crate::api::{ConfigMapSet, ConfigMapSetStatus, PinStatus, RevisionName, is_commit_prefix};

/// The status lists so many, and no more are built.
pub const MAX_PINS: usize = 64;
const MAX_ERROR: usize = 512;

pub struct Pins(BTreeMap<String, PinStatus>);

impl Pins {
    /// A pin that stops resolving keeps the revision that it had.
    pub fn resolve(input: &Input, status: &ConfigMapSetStatus) -> Self {
        let mut pins = BTreeMap::new();
        let shas = input.pods.iter().filter(|pod| !pod.terminating).filter_map(|pod| pod.pin.as_ref());
        for sha in shas.filter(|sha| is_commit_prefix(sha)) {
            pins.entry(sha.clone()).or_insert_with(|| look_up(input, status, sha)).replicas += 1;
        }
        Self(pins)
    }

    pub fn recorded(status: &ConfigMapSetStatus) -> Self {
        Self(status.pins.iter().map(|pin| (pin.sha.clone(), pin.clone())).collect())
    }

    /// The pinned revision, or why a pod has to wait for it.
    pub fn revision(&self, sha: &str) -> Result<&RevisionName, String> {
        match self.0.get(sha) {
            Some(PinStatus { revision: Some(revision), .. }) => Ok(revision),
            Some(PinStatus { error: Some(error), .. }) => Err(format!("the pod pins commit {sha}: {error}")),
            _ if is_commit_prefix(sha) => Err(format!("the pod pins commit {sha}, which has not been fetched yet")),
            _ => Err(format!("the pod pins {:?}, which is not a sha of 7 to 40 hex digits", clip(sha, 64))),
        }
    }

    pub fn listed(&self) -> Vec<PinStatus> {
        self.0.values().take(MAX_PINS).cloned().collect()
    }
}

/// The revision of a pinned commit, if the status alone tells. Any replica can then serve it at once.
pub fn known_pin(set: &ConfigMapSet, sha: &str) -> Option<RevisionName> {
    let recorded = set.status.as_ref()?.pins.iter().find(|pin| pin.sha == sha);
    recorded.and_then(|pin| pin.revision.clone()).or_else(|| Some(remembered(set, sha)?.revision))
}

fn look_up(input: &Input, status: &ConfigMapSetStatus, sha: &str) -> PinStatus {
    let known = status.pins.iter().find(|pin| pin.sha == sha).cloned().unwrap_or_default();
    let mut pin = PinStatus { sha: sha.into(), replicas: 0, ..known };
    // The source may be busy with a validator for minutes.
    let recalled = || remembered(input.set, sha).filter(|known| input.stored.contains(&known.revision)).map(Ok);
    match input.sources.pins.get(sha).cloned().or_else(recalled) {
        Some(Ok(candidate)) => {
            pin.commit = candidate.commit;
            pin.revision = Some(candidate.revision);
            pin.error = None;
        }
        Some(Err(error)) => pin.error = Some(clip(&error.message, MAX_ERROR)),
        None => {}
    }
    pin
}
