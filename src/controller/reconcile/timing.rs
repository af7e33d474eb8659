//! The times that several reconcilers go by.

use std::time::Duration;

/// The pause before another attempt at a write that failed.
pub const RETRY: Duration = Duration::from_secs(1);
/// How long running reloaders have to find a new owner, before it takes them for silent.
pub const RECONNECT_GRACE: Duration = Duration::from_secs(4);
