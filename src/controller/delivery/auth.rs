//! Which pod is at the other end of a stream.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::RwLock;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};

use super::token::{BoundPod, PublicKeys};
use crate::controller::metrics::{Metrics, TokenCheck};
use crate::k8s::{Key, WithTimeout, error_message};
use crate::protocol::AUDIENCE;

const POD_NAME: &str = "authentication.kubernetes.io/pod-name";
const POD_UID: &str = "authentication.kubernetes.io/pod-uid";
const MAX_TOKEN_BYTES: usize = 16 << 10;
/// How long a review may wait for a permit.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REVIEWS: usize = 32;
/// So long may a key that the API server has dropped still be believed.
const KEYS_LAST: Duration = Duration::from_secs(300);
const KEYS_RETRY: Duration = Duration::from_secs(10);

pub struct Authenticator {
    client: Client,
    metrics: Arc<Metrics>,
    keys: RwLock<PublicKeys>,
    /// The API server has accepted a token that the keys did not prove.
    keys_are_old: Notify,
    reviews: Semaphore,
}

impl Authenticator {
    pub fn new(client: Client, metrics: Arc<Metrics>) -> Self {
        Self {
            client,
            metrics,
            keys: RwLock::default(),
            keys_are_old: Notify::new(),
            reviews: Semaphore::new(MAX_REVIEWS),
        }
    }

    /// Keeps the API server's public keys, for ever.
    pub async fn follow_keys(&self) {
        loop {
            let fetch = async {
                let request =
                    hyper::Request::get("/openid/v1/jwks").body(Vec::new()).map_err(kube::Error::HttpError)?;
                self.client.request::<PublicKeys>(request).with_timeout().await
            };
            *self.keys.write() = fetch.await.unwrap_or_else(|error| {
                tracing::info!(error = %error_message(&error), "cannot read the API server's keys, so it reviews each token");
                PublicKeys::default()
            });
            sleep(KEYS_RETRY).await;
            drop(timeout(KEYS_LAST - KEYS_RETRY, self.keys_are_old.notified()).await);
        }
    }

    /// The error is told to the peer.
    pub async fn identify(&self, token: String) -> Result<BoundPod, String> {
        let invalid = || format!("its token is not a valid one for audience {AUDIENCE:?}, bound to a pod");
        if token.is_empty() || token.len() > MAX_TOKEN_BYTES {
            return Err(invalid());
        }
        if let Some(pod) = self.keys.read().bound_pod(&token, Timestamp::now()) {
            self.metrics.checked_token(TokenCheck::Keys);
            return Ok(pod);
        }
        let pod = bound_pod(self.review(token).await?).ok_or_else(invalid)?;
        self.keys_are_old.notify_one();
        Ok(pod)
    }

    async fn review(&self, token: String) -> Result<TokenReview, &'static str> {
        let spec = TokenReviewSpec { audiences: Some(vec![AUDIENCE.into()]), token: Some(token) };
        let review = TokenReview { spec, ..TokenReview::default() };
        let _permit = timeout(TIMEOUT, self.reviews.acquire()).await.map_err(|_| "the controller is busy")?;
        self.metrics.checked_token(TokenCheck::Review);
        let api = Api::<TokenReview>::all(self.client.clone());
        api.create(&PostParams::default(), &review).with_timeout().await.map_err(|error| {
            tracing::warn!(error = %error_message(&error), "cannot review a token");
            "the API server cannot check its token now"
        })
    }
}

fn bound_pod(review: TokenReview) -> Option<BoundPod> {
    // An authenticator that knows nothing of audiences accepts the token and leaves them out.
    let status = review.status.filter(|status| status.authenticated == Some(true))?;
    status.audiences?.iter().find(|audience| *audience == AUDIENCE)?;
    let user = status.user?;
    let (namespace, _) = user.username.as_deref()?.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    let extra = |key: &str| user.extra.as_ref()?.get(key)?.first();
    Some(BoundPod { key: Key::new(namespace, extra(POD_NAME)?), uid: extra(POD_UID)?.clone() })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::controller::samples::{key, object};

    #[test]
    fn a_review_names_a_pod_only_for_a_bound_token_of_this_audience() {
        let named = |changes: Value| {
            let user = json!({"username": "system:serviceaccount:shop:default", "extra": {POD_NAME: ["web-0"], POD_UID: ["1"]}});
            let status = json!({"authenticated": true, "audiences": [AUDIENCE], "user": user});
            bound_pod(object(json!({"spec": {}, "status": status}), json!({"status": changes})))
        };
        assert_eq!(named(json!({})), Some(BoundPod { key: key("web-0"), uid: "1".into() }));
        for changes in [
            json!({"authenticated": false}),
            json!({"audiences": null}),
            json!({"audiences": ["other"]}),
            json!({"user": {"username": "admin"}}),
            json!({"user": {"extra": {POD_UID: null}}}),
        ] {
            assert_eq!(named(changes.clone()), None, "{changes}");
        }
    }
}
