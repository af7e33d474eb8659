//! The right to write that a Lease gives, and a client that refuses writes without it.

use std::sync::Arc;

use hyper::{Method, Request};
use kube::Client;
use kube::client::Body;
use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Debug, thiserror::Error)]
#[error("this replica no longer holds the Lease")]
struct LeaseLost;

/// Held until a deadline that each renewal of the Lease extends. The clock is read at each use, since a process that
/// was frozen wakes in the middle of its work.
pub struct Fence {
    deadline: Mutex<Option<Instant>>,
}

impl Fence {
    pub fn until(deadline: Instant) -> Arc<Self> {
        Arc::new(Self { deadline: Mutex::new(Some(deadline)) })
    }

    pub fn deadline(&self) -> Instant {
        self.deadline.lock().unwrap_or_else(Instant::now)
    }

    pub fn is_held(&self) -> bool {
        self.deadline.lock().is_some_and(|deadline| Instant::now() < deadline)
    }

    /// One that has lapsed stays so.
    pub fn extend(&self, until: Instant) {
        let mut deadline = self.deadline.lock();
        *deadline = deadline.filter(|deadline| Instant::now() < *deadline).map(|_| until);
    }

    pub fn release(&self) {
        *self.deadline.lock() = None;
    }

    /// `client`, but one that only reads once this is no longer held.
    pub fn client(self: &Arc<Self>, client: &Client) -> Client {
        let (fence, inner) = (self.clone(), client.clone());
        let service = tower::service_fn(move |request: Request<Body>| {
            let (fence, inner) = (fence.clone(), inner.clone());
            async move {
                if request.method() != Method::GET && !fence.is_held() {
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
    use std::time::Duration;

    use hyper::Response;

    use super::*;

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
