//! Whether many pods or sets are changing now, so that less urgent work can wait.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// Changes that follow one another this closely are one burst.
const GAP: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// The first and the last moment of the latest burst.
pub struct Activity(Mutex<(Instant, Instant)>);

impl Default for Activity {
    fn default() -> Self {
        Self(Mutex::new((Instant::now(), Instant::now())))
    }
}

impl Activity {
    pub fn note(&self) {
        let (now, mut burst) = (Instant::now(), self.0.lock());
        *burst = (if now > burst.1 + GAP { now } else { burst.0 }, now);
    }

    /// Returns when the burst is over. It gives up on a long burst, and on work that has been `due` for long, which
    /// one short burst after another would starve.
    pub async fn quiet(&self, due: Instant) {
        let end_of_wait = || {
            let (first, last) = *self.0.lock();
            Some((last + GAP).min(first.min(due) + LONGEST_WAIT)).filter(|end| Instant::now() < *end)
        };
        while let Some(end) = end_of_wait() {
            sleep_until(end).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_burst_holds_up_new_work_and_not_work_that_has_long_been_due() {
        let (now, activity) = (Instant::now(), Activity::default());
        *activity.0.lock() = (now, now + LONGEST_WAIT / 2);

        assert!(activity.quiet(now).now_or_never().is_none());
        assert!(activity.quiet(now - LONGEST_WAIT).now_or_never().is_some());
    }
}
