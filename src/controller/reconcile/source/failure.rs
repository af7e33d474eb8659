//! Why a build failed, and whether another attempt may succeed.

use std::time::Duration;

use crate::api::{Pause, SourceError, SourceReason};

/// For a failure whose cause is not in the commit.
pub const SOON: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Failure {
    pub error: SourceError,
    /// Absent if the same input can only fail the same way.
    pub retry_after: Option<Duration>,
    /// A download that keeps failing is tried ever more rarely, since each attempt holds up its repository.
    pub is_download: bool,
    /// A command has judged the files. It is run again in case the image has changed, but the commit is blamed.
    pub is_verdict: bool,
}

impl Failure {
    pub fn transient(error: SourceError, retry_after: Duration) -> Self {
        Self { error, retry_after: Some(retry_after), is_download: false, is_verdict: false }
    }
}

impl From<SourceError> for Failure {
    fn from(error: SourceError) -> Self {
        let retry_after = match (error.pause, error.reason) {
            (Some(Pause::RetryAfter(pause)), _) => Some(pause.max(SOON)),
            (_, SourceReason::AuthenticationFailed) => Some(SOON * 6),
            (_, SourceReason::FetchFailed | SourceReason::RefNotFound) => Some(SOON),
            _ => None,
        };
        Self { error, retry_after, is_download: false, is_verdict: false }
    }
}
