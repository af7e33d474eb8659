//! How `cmset doctor` asks the controller about itself: by a dry run of an annotated pod, which the webhook refuses
//! with its answer. That needs no right outside the user's namespace, and takes the same way as every pod.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The annotation on that pod.
pub const PROBE: &str = "cmset.dev/probe";
const MARK: &str = "cmset answers a probe: ";

/// It holds nothing secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeAnswer {
    pub version: String,
    pub namespace: String,
    pub has_leader: bool,
    /// Of the probe's namespace; absent from a controller that does not share namespaces out.
    pub ownership: Option<Ownership>,
    /// The certificate of the CA in use, as PEM.
    pub ca: String,
    pub ca_expires: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ownership {
    /// The name of the owner's pod.
    Replica(String),
    Vacant,
    /// The namespace has nothing of cmset's.
    NotNeeded,
}

impl ProbeAnswer {
    pub fn to_refusal(&self) -> String {
        format!("{MARK}{}", serde_json::json!(self))
    }

    pub fn from_refusal(message: &str) -> Option<Self> {
        serde_json::from_str(message.split_once(MARK)?.1).ok()
    }
}
