//! Why a source gives no revision.

use serde::{Deserialize, Serialize};

use super::{Change, SourceReason};

/// A failure to make a revision. The message says what failed, on what and what to do, and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct SourceError {
    pub reason: SourceReason,
    pub message: String,
    pub pause: Option<Pause>,
    /// The commit whose content is at fault, if any.
    pub culprit: Option<Box<Culprit>>,
    /// Whether the next fetch cures it, by replacing the cache.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_refetch: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Culprit {
    pub change: Change,
    /// Whether it came after the ref last gave a revision. If not, the spec or a Secret brought the fault.
    pub is_new: bool,
}

/// Why a server must be left alone for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pause {
    /// It refused a login.
    Login,
    RetryAfter(std::time::Duration),
}

impl SourceReason {
    pub fn because(self, message: impl Into<String>) -> SourceError {
        SourceError { reason: self, message: message.into(), pause: None, culprit: None, needs_refetch: false }
    }
}
