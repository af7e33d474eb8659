//! How `cmset sync` words its errors and its log.

use std::io::Write;

use crate::api::SourceError;

pub fn with_reason(error: SourceError) -> anyhow::Error {
    anyhow::anyhow!("{}: {error}", error.reason)
}

/// A closed log must not stop the syncing.
pub fn say(message: &str) {
    writeln!(std::io::stderr(), "{:.0} {message}", jiff::Timestamp::now()).ok();
}
