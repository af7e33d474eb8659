//! Which pod is at the other end of a stream.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::controller::index::{PodInfo, Pods};
use crate::k8s::{Key, Listener, WithTimeout};
use crate::protocol::AUDIENCE;

const POD_NAME: &str = "authentication.kubernetes.io/pod-name";
const POD_UID: &str = "authentication.kubernetes.io/pod-uid";
const MAX_TOKEN_BYTES: usize = 16 << 10;
/// How long a review may wait for a permit, and a new pod for the cache to show it.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REVIEWS: usize = 32;

pub struct Authenticator {
    api: Api<TokenReview>,
    reviews: Semaphore,
}

impl Authenticator {
    pub fn new(client: Client) -> Self {
        Self { api: Api::all(client), reviews: Semaphore::new(MAX_REVIEWS) }
    }

    /// The error is told to the peer.
    pub async fn identify(&self, pods: &Pods, token: String) -> Result<Arc<PodInfo>, String> {
        let invalid = || format!("its token is not a valid one for audience {AUDIENCE:?}, bound to a pod");
        if token.is_empty() || token.len() > MAX_TOKEN_BYTES {
            return Err(invalid());
        }
        let spec = TokenReviewSpec { audiences: Some(vec![AUDIENCE.into()]), token: Some(token) };
        let review = TokenReview { spec, ..TokenReview::default() };
        let permit = timeout(TIMEOUT, self.reviews.acquire()).await.map_err(|_| "the controller is busy")?;
        let reviewed = self.api.create(&PostParams::default(), &review).with_timeout().await;
        drop(permit);
        let reviewed = reviewed.map_err(|error| {
            tracing::warn!(%error, "cannot review a token");
            "the API server cannot check its token now"
        })?;
        let (key, uid) = bound_pod(reviewed).ok_or_else(invalid)?;

        let listener = Listener::to(&key, &[&pods.changed]);
        let find = async {
            loop {
                match pods.get(&key).filter(|pod| pod.uid == uid) {
                    Some(pod) => return pod,
                    None => listener.wait().await,
                }
            }
        };
        timeout(TIMEOUT, find).await.map_err(|_| format!("pod {key} is gone"))
    }
}

fn bound_pod(review: TokenReview) -> Option<(Key, String)> {
    // An authenticator that knows nothing of audiences accepts the token and leaves them out.
    let status = review.status.filter(|status| status.authenticated == Some(true))?;
    status.audiences?.iter().find(|audience| *audience == AUDIENCE)?;
    let user = status.user?;
    let (namespace, _) = user.username.as_deref()?.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    let extra = |key: &str| user.extra.as_ref()?.get(key)?.first();
    Some((Key::new(namespace, extra(POD_NAME)?), extra(POD_UID)?.clone()))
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
        assert_eq!(named(json!({})), Some((key("web-0"), "1".into())));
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
