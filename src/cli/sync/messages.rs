//! How `cmset sync` words its errors and its log.

use std::io::Write;

use crate::api::SourceError;

/// Shows an error after its reason.
#[derive(Debug, thiserror::Error)]
#[error("{}: {}", .0.reason, .0.message)]
pub struct WithReason(pub SourceError);

pub fn with_reason(error: SourceError) -> anyhow::Error {
    WithReason(error).into()
}

/// A closed log must not stop the syncing.
pub fn log(message: &str) {
    writeln!(std::io::stderr(), "{:.0} {message}", jiff::Timestamp::now()).ok();
}
