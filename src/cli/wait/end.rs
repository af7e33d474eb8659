//! How a wait ends.

/// How the wait for a set ended. Each value is its exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum End {
    Delivered = 0,
    Refused = 3,
    RolledBack = 4,
    Paused = 5,
    TimedOut = 6,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct NotDelivered {
    pub end: End,
    pub(super) message: String,
}
