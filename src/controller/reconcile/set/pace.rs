//! When a set is planned again. Each pod's report calls for a plan, as does the end of its `minReady`, and each plan
//! looks at every pod. So a burst of those becomes a few plans and status writes, which leaves the time to delivery.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::api::ConfigMapSet;
use crate::k8s::Listener;

const TIMER_TICK: Duration = Duration::from_millis(1);
/// A set waits up to so many times as long as its last plan took, so a busy replica plans less often.
const WAIT_FACTOR: u32 = 20;
/// The bound on that wait grows with the pods, since a small set's plan is slow only for waiting on the API server.
const BOUND_PER_POD: Duration = Duration::from_millis(2);
const LEAST_BOUND: Duration = Duration::from_millis(200);
const GREATEST_BOUND: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq)]
pub struct Pace {
    /// So long without news ends a burst.
    gap: Duration,
    /// The longest that a burst or a timer waits for its plan.
    longest: Duration,
}

impl Pace {
    /// After a plan that took so long, with its write.
    pub fn after(worked: Duration, set: &ConfigMapSet) -> Self {
        let pods = set.status.as_ref().and_then(|status| u32::try_from(status.replicas).ok()).unwrap_or(0);
        let bound = (BOUND_PER_POD * pods).clamp(LEAST_BOUND, GREATEST_BOUND);
        Self { gap: worked.min(bound / 4), longest: (worked * WAIT_FACTOR).min(bound) }
    }

    /// Returns after a burst of news, or when the last plan has run out.
    pub async fn next_plan(self, news: &Listener, requeue_after: Option<Duration>) {
        let burst = async {
            news.wait().await;
            if self.gap < TIMER_TICK {
                return tokio::task::yield_now().await;
            }
            let end = Instant::now() + self.longest;
            sleep(self.gap).await;
            while Instant::now() + self.gap <= end && news.is_woken() {
                sleep(self.gap).await;
            }
        };
        match requeue_after {
            Some(due) => drop(timeout(due.max(self.longest), burst).await),
            None => burst.await,
        }
    }
}

/// What cannot wait for a large set's burst waits only as long as a small set's may last.
pub async fn soon_after(urgent: &Listener) {
    urgent.wait().await;
    sleep(LEAST_BOUND).await;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::samples::set_with;
    use crate::k8s::{Key, Notifier};

    fn pace(gap: u64, longest: u64) -> Pace {
        Pace { gap: Duration::from_millis(gap), longest: Duration::from_millis(longest) }
    }

    #[test]
    fn only_a_large_set_on_a_busy_replica_waits_long() {
        let after = |millis, pods: i32| {
            Pace::after(Duration::from_millis(millis), &set_with("web", &[], json!({"status": {"replicas": pods}})))
        };
        assert_eq!(after(5, 20), pace(5, 100));
        assert_eq!(after(5000, 20), pace(50, 200));
        assert_eq!(after(15, 1000), pace(15, 300));
        assert_eq!(after(150, 1000), pace(150, 2000));
        assert_eq!(after(5000, i32::MAX), pace(750, 3000));
    }

    #[tokio::test]
    async fn a_plan_follows_lone_news_soon_and_an_endless_burst_in_the_end() {
        let (notifier, key) = (Notifier::default(), Key::new("shop", "web"));
        let news = Listener::to(&key, &[&notifier]);
        notifier.notify(&key);
        assert!(timeout(Duration::from_secs(30), pace(5, 60_000).next_plan(&news, None)).await.is_ok());

        tokio::spawn(async move {
            loop {
                notifier.notify(&key);
                tokio::task::yield_now().await;
            }
        });
        let began = Instant::now();
        pace(5, 50).next_plan(&news, None).await;
        assert!(began.elapsed() >= Duration::from_millis(45));
    }

    #[tokio::test]
    async fn timers_that_follow_one_another_share_a_plan() {
        let began = Instant::now();
        pace(5, 50).next_plan(&Listener::default(), Some(Duration::ZERO)).await;
        assert!(began.elapsed() >= Duration::from_millis(50));
    }
}
