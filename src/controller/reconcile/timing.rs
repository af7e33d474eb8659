//! The times that several reconcilers go by.

use std::time::Duration;

/// The pause before another attempt at a write that failed.
pub const RETRY: Duration = Duration::from_secs(1);
/// How long running reloaders have to find a new owner, before it takes them for silent.
pub const RECONNECT_GRACE: Duration = Duration::from_secs(4);

/// The pause after so many failures in a row. It begins at a second, and doubles.
pub fn backoff(failures: u32, longest: Duration) -> Duration {
    Duration::from_secs(1 << failures.saturating_sub(1).min(20)).min(longest)
}
