//! The state of a pod's restarts, which is kept in an annotation on the pod.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::container::Container;
use super::image::is_rewrite_of;
use crate::rollout::Crash;

/// A container's present run and the one before, for each of two restarts, since its status may show any of them.
const REMEMBERED_ENDS: usize = 4;
/// How long after a write the kubelet may still act on the pod as it was: start a run with the old image string, or
/// mark the pod Ready though its gate is closed.
pub(super) const KUBELET_LAG: Duration = Duration::from_secs(2);
/// The usual grace period, and some slack.
const LONGEST_STOP: Duration = Duration::from_secs(40);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    /// The restarts so far, which makes each tag new.
    pub(super) count: u32,
    /// By set, the last swap that the containers have been restarted for.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) handled: BTreeMap<String, Timestamp>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) containers: BTreeMap<String, Retagged>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) phase: Option<Phase>,
    /// Why the app still runs older files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_upgrade: Option<FailedUpgrade>,
    /// The image that an upgrade asked for the reloader, which a policy may have rewritten.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgraded_to: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Retagged {
    /// The image as its owner wrote it.
    pub original: String,
    pub written: String,
    /// The string that it replaced, which a policy may have turned it back into.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub replaced: String,
    /// The runs that a restart ended, or that had ended before it. None says anything of the files since.
    ended: Vec<String>,
    /// When the string was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
}

impl Retagged {
    /// Whether the container has the string that was written, as a policy may have rewritten it.
    pub(super) fn is_in_place(&self, container: &Container) -> bool {
        !self.written.is_empty() && is_rewrite_of(&container.image, &self.written)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "camelCase")]
pub(super) enum Phase {
    /// Out of its Services. `images` shows whether someone else changes one meanwhile.
    Draining {
        until: Timestamp,
        images: BTreeMap<String, String>,
        /// It has not been Ready since its gate was closed.
        #[serde(default, rename = "wasUnready", skip_serializing_if = "std::ops::Not::not")]
        was_unready: bool,
    },
    /// These containers have their new image string, and their new run is awaited.
    Restarting { containers: BTreeSet<String> },
    /// They run, and the pod's readiness is awaited.
    Returning { containers: BTreeSet<String> },
    /// The reloader has a new image, and its connection is awaited.
    Upgrading(Upgrade),
    /// It cannot be restarted in place.
    Evicting { reason: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Upgrade {
    pub container: String,
    pub attempt: String,
    /// The image to go back to.
    pub from: String,
    /// The record's `upgraded_to` before this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgraded_before: Option<String>,
    pub since: Timestamp,
    pub was_ready: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedUpgrade {
    pub attempt: String,
    pub reason: String,
}

/// A swap that calls for a restart.
#[derive(Clone, Debug)]
pub struct Due {
    pub set: String,
    pub swapped_at: Timestamp,
    pub containers: BTreeSet<String>,
    pub drain: Duration,
}

impl Record {
    pub fn is_due(&self, set: &str, swapped_at: Timestamp) -> bool {
        self.handled.get(set) != Some(&swapped_at)
    }

    pub fn is_under_way(&self) -> bool {
        self.phase.is_some()
    }

    pub fn is_draining(&self) -> bool {
        matches!(self.phase, Some(Phase::Draining { .. }))
    }

    pub fn is_evicting(&self) -> bool {
        matches!(self.phase, Some(Phase::Evicting { .. }))
    }

    /// Whether this run of the container is about to be ended, by a restart or an eviction.
    pub fn is_ending(&self, name: &str, container: &Container) -> bool {
        self.is_evicting() || self.ended(name, &container.run)
    }

    /// The container's last end, unless a restart caused it.
    pub fn crash<'a>(&self, name: &str, container: &'a Container) -> Option<&'a Crash> {
        let (run, crash) = container.last_end.as_ref()?;
        (!self.ended(name, run) && !self.was_stopped_late(name, container)).then_some(crash)
    }

    /// Whether a restart ended another run than the one that the pod's status showed when it was written.
    pub fn was_stopped_late(&self, name: &str, container: &Container) -> bool {
        let both = self.containers.get(name).and_then(|retagged| retagged.at).zip(container.last_end.as_ref());
        both.is_some_and(|(at, (run, end))| {
            let began_before = end.started <= later(at, KUBELET_LAG);
            container.was_stopped
                && !self.ended(name, run)
                && began_before
                && later(end.at, KUBELET_LAG) >= at
                && end.at <= later(at, LONGEST_STOP)
        })
    }

    pub(super) fn ended(&self, name: &str, run: &str) -> bool {
        self.containers.get(name).is_some_and(|retagged| retagged.ended.iter().any(|ended| ended == run))
    }

    /// The container's image as its owner wrote it.
    pub fn original<'a>(&'a self, name: &str, container: &'a Container) -> &'a String {
        let retagged = self.containers.get(name).filter(|retagged| retagged.is_in_place(container));
        retagged.map_or(&container.image, |retagged| &retagged.original)
    }

    pub(super) fn note_end(&mut self, name: &str, run: &str) -> &mut Retagged {
        let retagged = self.containers.entry(name.to_owned()).or_default();
        retagged.ended.retain(|ended| ended != run);
        retagged.ended.insert(0, run.to_owned());
        retagged.ended.truncate(REMEMBERED_ENDS);
        retagged
    }

    pub(super) fn in_phase(&self, phase: Option<Phase>) -> Self {
        Self { phase, ..self.clone() }
    }

    pub(super) fn handling(&self, due: &[&Due], phase: Option<Phase>) -> Self {
        let mut record = Self { skipped: None, ..self.in_phase(phase) };
        record.handled.extend(due.iter().map(|due| (due.set.clone(), due.swapped_at)));
        record
    }
}

pub(super) fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}
