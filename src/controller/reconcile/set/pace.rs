//! When a set is planned again. Each report calls for a plan, and each plan looks at every pod. So a burst of reports
//! becomes a few plans and status writes, which leaves the time to their delivery.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::k8s::Listener;

const TIMER_TICK: Duration = Duration::from_millis(1);
/// So long without news ends any burst.
const LONGEST_GAP: Duration = Duration::from_millis(50);
const LONGEST_BURST: Duration = Duration::from_secs(1);
/// The longest that a plan which is due may be put off.
const LONGEST_REST: Duration = Duration::from_millis(200);

/// Returns after a burst of news, or when the last plan has run out. It waits in proportion to how long that `worked`.
pub async fn next_plan(news: &Listener, worked: Duration, requeue_after: Option<Duration>) {
    let burst = async {
        news.wait().await;
        if worked < TIMER_TICK {
            return tokio::task::yield_now().await;
        }
        let end = Instant::now() + (worked * 10).min(LONGEST_BURST);
        sleep(worked.min(LONGEST_GAP)).await;
        while Instant::now() < end && news.is_woken() {
            sleep(worked.min(LONGEST_GAP)).await;
        }
    };
    match requeue_after {
        Some(due) => drop(timeout(due.max((worked * 3).min(LONGEST_REST)), burst).await),
        None => burst.await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::{Key, Notifier};

    #[tokio::test]
    async fn a_plan_follows_lone_news_soon_and_an_endless_burst_in_the_end() {
        let (notifier, key) = (Notifier::default(), Key::new("shop", "web"));
        let news = Listener::to(&key, &[&notifier]);
        notifier.notify(&key);
        assert!(timeout(LONGEST_BURST / 2, next_plan(&news, LONGEST_BURST, None)).await.is_ok());

        tokio::spawn(async move {
            loop {
                notifier.notify(&key);
                tokio::task::yield_now().await;
            }
        });
        let (began, worked) = (Instant::now(), Duration::from_millis(5));
        next_plan(&news, worked, None).await;
        assert!(began.elapsed() >= worked * 10);
    }

    #[tokio::test]
    async fn a_plan_that_is_due_at_once_waits_in_proportion_to_the_last() {
        let (began, worked) = (Instant::now(), Duration::from_millis(5));
        next_plan(&Listener::default(), worked, Some(Duration::ZERO)).await;
        assert!(began.elapsed() >= worked * 3);
    }
}
