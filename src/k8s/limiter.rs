//! Limits on how much costly work runs at once, shared so that no namespace can take it all.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// It counts tasks, or bytes. Those that wait are served in order.
pub struct FairSemaphore {
    all: Arc<Semaphore>,
    share: usize,
    /// The namespaces that hold or await a permit.
    namespaces: Mutex<HashMap<String, Weak<Semaphore>>>,
}

pub struct Permit([Option<OwnedSemaphorePermit>; 2]);

impl Permit {
    /// Gives back what it has beyond `count`.
    pub fn shrink_to(&mut self, count: usize) {
        for permit in self.0.iter_mut().flatten() {
            drop(permit.split(permit.num_permits().saturating_sub(count)));
        }
    }
}

impl FairSemaphore {
    /// At most `all` at a time, and `share` of them in one namespace.
    pub fn new(all: usize, share: usize) -> Self {
        Self { all: Arc::new(Semaphore::new(all)), share, namespaces: Mutex::default() }
    }

    pub async fn take(&self, namespace: &str) -> Permit {
        self.take_many(namespace, 1).await
    }

    /// More than a namespace's share counts as all of it.
    pub async fn take_many(&self, namespace: &str, count: u64) -> Permit {
        let count = self.within_share(count);
        let own = self.of(namespace).acquire_many_owned(count).await.ok();
        Permit([self.all.clone().acquire_many_owned(count).await.ok(), own])
    }

    /// `None` if it would have to wait.
    pub fn try_take(&self, namespace: &str, count: u64) -> Option<Permit> {
        let count = self.within_share(count);
        let own = self.of(namespace).try_acquire_many_owned(count).ok()?;
        Some(Permit([Some(self.all.clone().try_acquire_many_owned(count).ok()?), Some(own)]))
    }

    fn within_share(&self, count: u64) -> u32 {
        u32::try_from(count.min(self.share as u64)).unwrap_or(u32::MAX)
    }

    fn of(&self, namespace: &str) -> Arc<Semaphore> {
        let mut namespaces = self.namespaces.lock();
        namespaces.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            let own = Arc::new(Semaphore::new(self.share));
            namespaces.retain(|_, other| other.strong_count() > 0);
            namespaces.insert(namespace.to_owned(), Arc::downgrade(&own));
            own
        })
    }
}

/// Runs `work` to its end, but releases `permit` after `longest`, so that a slow peer holds up no others.
pub async fn hold_permit_at_most<T>(permit: impl Sized, longest: Duration, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    let soon = tokio::time::timeout(longest, &mut work).await;
    drop(permit);
    match soon {
        Ok(outcome) => outcome,
        Err(_) => work.await,
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn bytes_are_shared_and_nothing_is_too_large_to_get_its_turn() {
        let budget = FairSemaphore::new(100, 40);
        let large = budget.try_take("busy", 1000);
        assert!(large.is_some() && budget.try_take("busy", 1).is_none());
        let others = [budget.try_take("other", 40), budget.try_take("third", 30), budget.try_take("third", 20)];
        assert_eq!(others.each_ref().map(Option::is_some), [true, false, true]);
        drop(large);
        assert!(budget.try_take("busy", 40).is_some());
    }

    #[test]
    fn a_busy_namespace_leaves_permits_for_others() {
        let semaphore = FairSemaphore::new(3, 2);
        let held = ["busy", "busy", "busy", "other", "third"].map(|namespace| semaphore.take(namespace).now_or_never());
        assert_eq!(held.each_ref().map(Option::is_some), [true, true, false, true, false]);
        drop(held);
        assert!(semaphore.take("busy").now_or_never().is_some());
    }

    #[test]
    fn a_permit_that_shrinks_makes_room_and_never_grows() {
        let budget = FairSemaphore::new(100, 60);
        let mut permit = budget.try_take("shop", 50).unwrap();
        [20, 90].into_iter().for_each(|count| permit.shrink_to(count));
        assert!(budget.try_take("shop", 41).is_none() && budget.try_take("shop", 40).is_some());
    }
}
