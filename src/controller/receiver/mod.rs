//! Push hooks, at any replica. A hook only says "fetch now": nothing in its body is believed.

mod form;
mod signature;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use http_body_util::BodyExt;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use self::signature::Verifier;
use super::index::{Credentials, Repositories};
use super::metrics::Metrics;
use super::ownership::Owners;
use crate::api::{ConfigRepository, keys};
use crate::k8s::{Changes, Key, WithTimeout, error_message, has_code};
use crate::revision::format_size;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause after a hook is passed on, which turns a burst into a few.
const RELAY_PAUSE: Duration = Duration::from_millis(250);
const TOKEN_KEY: &str = "token";

pub struct Receiver {
    pub client: Client,
    pub repositories: Arc<Repositories>,
    pub credentials: Arc<Credentials>,
    pub owners: Owners,
    pub metrics: Arc<Metrics>,
    pub max_hook_size: u64,
    /// The repositories whose push another replica must be told of.
    pub to_relay: Changes,
}

impl Receiver {
    pub fn routes(self: Arc<Self>) -> Router {
        Router::new().route("/hooks/{namespace}/{name}", post(receive)).with_state(self)
    }

    fn token(&self, key: &Key) -> Result<Vec<u8>, String> {
        let repository = self.repositories.get(key).ok_or("no such ConfigRepository")?;
        let hook = repository.spec.push_hook.as_ref().ok_or("it has no pushHook")?;
        let secret = self.credentials.get(&key.sibling(&hook.secret_ref.name))?;
        let token = secret.values.get(TOKEN_KEY).map(|token| token.trim_ascii()).filter(|token| !token.is_empty());
        Ok(token.ok_or("its Secret has no token")?.to_vec())
    }

    /// Passes hooks on by an annotation, which every replica watches.
    pub async fn relay(self: Arc<Self>) {
        loop {
            for key in self.to_relay.take().await {
                let request = jiff::Timestamp::now().to_string();
                self.repositories.note_relayed(&key, &request);
                let patch = Patch::Merge(json!({"metadata": {"annotations": {keys::SYNC_REQUESTED_AT: request}}}));
                let api = Api::<ConfigRepository>::namespaced(self.client.clone(), &key.namespace);
                match api.patch(&key.name, &PatchParams::default(), &patch).with_timeout().await {
                    Err(error) if !has_code(&error, 404) => {
                        tracing::warn!(error = %error_message(&error), "cannot pass on a push hook for {key}; polling will find the push")
                    }
                    _ => {}
                }
            }
            tokio::time::sleep(RELAY_PAUSE).await;
        }
    }
}

async fn receive(
    State(receiver): State<Arc<Receiver>>,
    Path((namespace, name)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> (StatusCode, String) {
    let key = Key { namespace, name };
    // A hook for nothing is checked against a random secret, so that neither its answer nor its time tells.
    let decoy = fastrand::u128(..).to_le_bytes().to_vec();
    let token = receiver.token(&key);
    let mut verifier = Verifier::new(token.as_ref().unwrap_or(&decoy), &headers);
    let limit = receiver.max_hook_size;
    if let Err(refusal) =
        tokio::time::timeout(BODY_TIMEOUT, read(body, limit, &mut verifier)).await.unwrap_or_else(|_| Err(late()))
    {
        return refusal;
    }
    let is_accepted = verifier.is_authentic() & token.is_ok();
    receiver.metrics.hooked(is_accepted);
    if !is_accepted {
        tracing::debug!(
            "refused a push hook for {:?}: {}",
            key.to_string(),
            token.err().unwrap_or_else(|| "wrong signature".into())
        );
        let message = "refused: check the URL, the ConfigRepository's pushHook, and that its labelled Secret has this hook's secret as `token`\n";
        return (StatusCode::UNAUTHORIZED, message.into());
    }
    receiver.repositories.announce_push(&key);
    let concerned = receiver.repositories.sharing_url(&key);
    if !concerned.iter().chain([&key]).all(|repository| receiver.owners.is_own(&repository.namespace)) {
        receiver.to_relay.add(key);
    }
    (StatusCode::OK, "fetching\n".into())
}

fn late() -> (StatusCode, String) {
    (StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time\n".into())
}

/// The body is hashed as it arrives and never kept, so large ones cost no memory.
async fn read(mut body: Body, limit: u64, verifier: &mut Verifier) -> Result<(), (StatusCode, String)> {
    let mut size: u64 = 0;
    while let Some(frame) = body.frame().await {
        let bytes = frame
            .map_err(|_| (StatusCode::BAD_REQUEST, "the body broke off\n".to_owned()))?
            .into_data()
            .unwrap_or_default();
        size += bytes.len() as u64;
        if size > limit {
            return Err((
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body passes the limit of {} (--max-hook-size)\n", format_size(limit)),
            ));
        }
        verifier.update(&bytes);
    }
    Ok(())
}
