//! The right to write that a Lease gives, and a client that refuses writes without it.

use std::sync::Arc;
use std::time::Duration;

use hyper::{Method, Request};
use kube::Client;
use kube::client::Body;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::task::TaskTracker;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
#[error("this replica no longer holds the Lease")]
struct LeaseLost;

/// Held until a deadline that each renewal of the Lease extends. The clock is read at each use, since a process that
/// was frozen wakes in the middle of its work.
pub struct Fence {
    deadline: Mutex<Option<Instant>>,
    /// If there is one, its deadline counts in place of this one's.
    parent: Option<Arc<Fence>>,
    writes: TaskTracker,
}

impl Fence {
    pub fn until(deadline: Instant) -> Arc<Self> {
        Arc::new(Self { deadline: Mutex::new(Some(deadline)), parent: None, writes: TaskTracker::new() })
    }

    /// One for a part of the work. It is held while this one is, unless it is released before.
    pub fn child(self: &Arc<Self>) -> Arc<Self> {
        let deadline = Mutex::new(Some(self.deadline()));
        Arc::new(Self { deadline, parent: Some(self.clone()), writes: TaskTracker::new() })
    }

    pub fn deadline(&self) -> Instant {
        self.deadline.lock().unwrap_or_else(Instant::now)
    }

    pub fn is_held(&self) -> bool {
        let own = *self.deadline.lock();
        own.is_some_and(|deadline| self.parent.as_ref().map_or_else(|| Instant::now() < deadline, |it| it.is_held()))
    }

    /// One that has lapsed stays so.
    pub fn extend(&self, until: Instant) {
        let mut deadline = self.deadline.lock();
        *deadline = deadline.filter(|deadline| Instant::now() < *deadline).map(|_| until);
    }

    pub fn release(&self) {
        *self.deadline.lock() = None;
    }

    /// Releases it, and waits a while for the answers to writes under way, so that a successor starts after them.
    pub async fn close(&self) {
        self.release();
        self.writes.close();
        drop(timeout(CLOSE_TIMEOUT, self.writes.wait()).await);
    }

    /// `client`, but one that only reads once this is no longer held.
    pub fn client(self: &Arc<Self>, client: &Client) -> Client {
        let (fence, inner) = (self.clone(), client.clone());
        let service = tower::service_fn(move |request: Request<Body>| {
            let (fence, inner) = (fence.clone(), inner.clone());
            async move {
                if request.method() == Method::GET {
                    return inner.send(request).await;
                }
                let _under_way = (fence.writes.token(), fence.parent.as_ref().map(|parent| parent.writes.token()));
                if !fence.is_held() {
                    return Err(kube::Error::Service(LeaseLost.into()));
                }
                inner.send(request).await
            }
        });
        Client::new(service, client.default_namespace())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use hyper::Response;

    use super::*;

    #[test]
    fn a_child_ends_with_its_parent_and_not_the_other_way_round() {
        let parent = Fence::until(Instant::now() + Duration::from_secs(60));
        let (first, second) = (parent.child(), parent.child());
        first.release();
        assert_eq!([&parent, &first, &second].map(|fence| fence.is_held()), [true, false, true]);
        parent.release();
        assert!(!second.is_held());
    }

    #[tokio::test]
    async fn once_it_has_lapsed_only_reads_are_sent_and_no_renewal_revives_it() {
        let sent = Arc::new(AtomicUsize::new(0));
        let counter = sent.clone();
        let count = tower::service_fn(move |_: Request<Body>| {
            counter.fetch_add(1, Ordering::Relaxed);
            async { Ok::<_, kube::Error>(Response::new(Body::empty())) }
        });
        let fence = Fence::until(Instant::now() + Duration::from_secs(60));
        let client = fence.client(&Client::new(count, "default"));
        let passes = async |method: &str| {
            client.send(Request::builder().method(method).body(Body::empty()).unwrap()).await.is_ok()
        };
        assert!(passes("PUT").await);

        fence.extend(Instant::now());
        fence.extend(Instant::now() + Duration::from_secs(60));

        for method in ["PUT", "POST", "PATCH", "DELETE"] {
            assert!(!passes(method).await, "{method}");
        }
        assert!(passes("GET").await);
        assert_eq!(sent.load(Ordering::Relaxed), 2);
    }
}
