//! Why a source gives no revision.

use serde::{Deserialize, Serialize};

use super::Change;

/// The reason of a false `SourceReady` condition, and of its event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SourceReason {
    RepositoryNotFound,
    FetchFailed,
    AuthenticationFailed,
    RefNotFound,
    PathNotFound,
    ConfigMapNotFound,
    EmptySource,
    InvalidContent,
    ValidationFailed,
    /// A validator's pod was not admitted, scheduled or started, which says nothing about the commit.
    ValidatorNotRun,
    /// The commit lacks a signature by one of the signers, or those cannot be read.
    VerificationFailed,
    DecryptionFailed,
    TooLarge,
    /// The API server did not take the revision, which says nothing about the commit.
    StorageFailed,
}

impl std::fmt::Display for SourceReason {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, out)
    }
}

/// A failure to make a revision. The message says what failed, on what and what to do, and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct SourceError {
    pub reason: SourceReason,
    pub message: String,
    pub pause: Option<Pause>,
    /// The commit whose content is at fault, if any.
    pub culprit: Option<Box<Culprit>>,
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
    /// It refused one.
    Login,
    RetryAfter(std::time::Duration),
}

impl SourceReason {
    pub fn because(self, message: impl Into<String>) -> SourceError {
        SourceError { reason: self, message: message.into(), pause: None, culprit: None }
    }
}
