//! Whether a revision is being sent to many pods now, so that less urgent work can wait.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// Messages that follow one another this closely are one burst.
const GAP: Duration = Duration::from_millis(300);
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// The first and the last moment of the latest burst of reports and desired states.
pub struct Activity(Mutex<(Instant, Instant)>);

impl Default for Activity {
    fn default() -> Self {
        Self(Mutex::new((Instant::now(), Instant::now())))
    }
}

impl Activity {
    pub(super) fn note(&self) {
        let (now, mut burst) = (Instant::now(), self.0.lock());
        *burst = (if now > burst.1 + GAP { now } else { burst.0 }, now);
    }

    /// Returns when the burst is over, or has lasted long.
    pub async fn quiet(&self) {
        let end_of_wait = || {
            let (first, last) = *self.0.lock();
            Some((last + GAP).min(first + LONGEST_WAIT)).filter(|end| Instant::now() < *end)
        };
        while let Some(end) = end_of_wait() {
            sleep_until(end).await;
        }
    }
}
