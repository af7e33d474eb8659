//! What the state machine is given, and what it answers.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::container::Container;
use super::record::Record;

/// The pod to restart.
pub struct Subject<'a> {
    pub record: &'a Record,
    pub containers: &'a BTreeMap<String, Container>,
    /// The readiness gate's condition; `None` if the pod has no such gate.
    pub in_service: Option<bool>,
    pub ready: bool,
    pub has_owner: bool,
    /// Whether its reloader is connected; `None` while a new replica cannot tell.
    pub connected: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Until the pod changes, or until this time.
    Wait(Option<Timestamp>),
    /// Write the record and the gate's condition together.
    Record {
        record: Record,
        in_service: bool,
    },
    /// Write the record and these images together.
    Retag {
        record: Record,
        images: BTreeMap<String, String>,
    },
    Evict {
        reason: String,
    },
}
