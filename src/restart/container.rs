//! What a pod's spec and status say of one container.

use jiff::Timestamp;

use crate::rollout::Crash;

/// A container that the kubelet would restart: not a plain init container.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Container {
    pub image: String,
    pub image_id: String,
    /// The id of its present or last run; empty before the first.
    pub run: String,
    pub running_since: Option<Timestamp>,
    /// When its present run ended, until the kubelet has started the next or backs off.
    pub terminated_at: Option<Timestamp>,
    /// It waits for an image whose pull has failed.
    pub pulling: bool,
    /// Its last end, with that run's id.
    pub last_end: Option<(String, Crash)>,
    /// That end had an exit code that stopping a container gives.
    pub was_stopped: bool,
}
