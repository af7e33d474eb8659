//! A set's place in the queue for the memory that a revision takes while its validators run. The set's reconciler does
//! not wait there, so a revert or a pin is not held up by the set's own commit that does.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::k8s::{FairSemaphore, Key, Notifier, Permit};

pub struct Reservation {
    budget: Arc<FairSemaphore>,
    set: Key,
    /// The bytes that are queued for, and the task that waits for them.
    queued: Option<(u64, AbortOnDropHandle<()>)>,
    permit: Arc<Mutex<Option<Permit>>>,
    pub granted: Notifier,
}

impl Reservation {
    pub fn new(budget: Arc<FairSemaphore>, set: Key) -> Self {
        Self { budget, set, queued: None, permit: Arc::default(), granted: Notifier::default() }
    }

    pub fn is_granted(&self) -> bool {
        self.permit.lock().is_some()
    }

    /// `None` if the bytes are not to be had now.
    pub fn take(&mut self, bytes: u64) -> Option<Permit> {
        if self.is_granted() && self.queued.take_if(|(queued, _)| *queued >= bytes).is_some() {
            return self.permit.lock().take();
        }
        self.budget.try_take(&self.set.namespace, bytes)
    }

    /// Queues for so many bytes, or leaves the queue. A place for up to twice as many is kept.
    pub fn want(&mut self, bytes: Option<u64>) {
        if self.queued.as_ref().zip(bytes).is_some_and(|((queued, _), bytes)| (queued / 2..=*queued).contains(&bytes)) {
            return;
        }
        self.permit = Arc::default();
        let (budget, set, permit, granted) =
            (self.budget.clone(), self.set.clone(), self.permit.clone(), self.granted.clone());
        let wait = |bytes: u64| async move {
            let taken = budget.take_many(&set.namespace, bytes).await;
            *permit.lock() = Some(taken);
            granted.notify(&set);
        };
        self.queued = bytes.map(|bytes| (bytes, AbortOnDropHandle::new(tokio::spawn(wait(bytes)))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::samples::key;
    use crate::k8s::Listener;

    #[tokio::test]
    async fn a_set_is_woken_when_its_turn_comes_and_gives_back_what_it_no_longer_wants() {
        let budget = Arc::new(FairSemaphore::new(100, 60));
        let [mut first, mut second] = ["first", "second"].map(|set| Reservation::new(budget.clone(), key(set)));
        let listener = Listener::to(&key("second"), &[&second.granted]);
        let running = first.take(50).unwrap();
        assert!(second.take(50).is_none());
        second.want(Some(50));

        drop(running);
        listener.wait().await;

        assert!(first.take(50).is_none());
        drop(second.take(50).unwrap());
        second.want(Some(50));
        listener.wait().await;
        second.want(None);
        assert!(first.take(50).is_some());
    }

    #[tokio::test]
    async fn a_small_revision_does_not_wait_in_the_place_of_the_large_one_that_it_undoes() {
        let budget = Arc::new(FairSemaphore::new(100, 60));
        let _running = budget.try_take(&key("first").namespace, 40).unwrap();
        let mut second = Reservation::new(budget, key("second"));
        let listener = Listener::to(&key("second"), &[&second.granted]);
        second.want(Some(40));
        tokio::task::yield_now().await;
        assert!(second.take(1).is_none());

        second.want(Some(1));

        listener.wait_at_most(Some(std::time::Duration::from_secs(10))).await;
        assert!(second.take(1).is_some());
    }
}
