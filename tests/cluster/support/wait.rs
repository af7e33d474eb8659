//! Waiting for conditions.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The slowest thing awaited is the kubelet's refresh of a ConfigMap volume, which takes up to 90 s.
const TIMEOUT: Duration = Duration::from_secs(150);
const POLL: Duration = Duration::from_millis(200);

/// Polls until `probe` succeeds. Its error is what it saw instead.
#[track_caller]
pub fn eventually<T, Seen: Debug>(what: &str, mut probe: impl FnMut() -> Result<T, Seen>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match probe() {
            Ok(value) => return value,
            Err(seen) => assert!(Instant::now() < deadline, "timed out waiting for {what}; last saw {seen:?}"),
        }
        sleep(POLL);
    }
}

#[track_caller]
pub fn eventually_eq<Seen: PartialEq<T> + Debug, T: Debug>(what: &str, expected: T, mut probe: impl FnMut() -> Seen) {
    eventually(&format!("{what} to be {expected:?}"), || {
        let seen = probe();
        if seen == expected { Ok(()) } else { Err(seen) }
    });
}

/// Repeats assertions, to show that something that would take a moment does not happen.
pub fn throughout(seconds: u64, mut check: impl FnMut()) {
    let end = Instant::now() + Duration::from_secs(seconds);
    while Instant::now() < end {
        sleep(POLL);
        check();
    }
}
