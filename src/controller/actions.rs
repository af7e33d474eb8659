//! The webhook on sets, which notes who asked for each action. It refuses nothing, and the API server does without it
//! when it is down, so what it writes is signed.

use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse};
use sha2::Sha256;

use super::context::Context;
use crate::api::{ConfigMapSet, RecordedAction, keys};
use crate::history::{Signed, asked_for};

/// The leader copies them into the history within moments, unless there is none.
const MAX_KEPT: usize = 8;

/// It covers the set's uid, so that an action cannot be copied to another.
fn mac(context: &Context, set: &ConfigMapSet, action: &RecordedAction) -> Option<Hmac<Sha256>> {
    let mac = Hmac::new_from_slice(context.certificates.current()?.secret_key()).ok()?;
    Some(mac.chain_update(serde_json::to_vec(&(keys::ACTIONS, set.uid(), action)).ok()?))
}

fn path_mac(context: &Context) -> Option<Hmac<Sha256>> {
    Some(Hmac::new_from_slice(context.certificates.current()?.secret_key()).ok()?.chain_update("path"))
}

/// The last part of the webhook's path. Any pod can reach the port, and only the API server knows this.
pub fn token(context: &Context) -> String {
    path_mac(context).map(|mac| hex::encode(mac.finalize().into_bytes())).unwrap_or_default()
}

pub fn is_token(context: &Context, text: &str) -> bool {
    path_mac(context).zip(hex::decode(text).ok()).is_some_and(|(mac, bytes)| mac.verify_slice(&bytes).is_ok())
}

/// The actions in the set's annotation that a replica has signed.
pub fn verified(context: &Context, set: &ConfigMapSet) -> Vec<RecordedAction> {
    let holds = |signed: &Signed| {
        let both = mac(context, set, &signed.action).zip(hex::decode(&signed.signature).ok());
        both.is_some_and(|(mac, signature)| mac.verify_slice(&signature).is_ok())
    };
    Signed::all_of(set).into_iter().filter(holds).map(|signed| signed.action).collect()
}

/// `None` if the write holds no action.
pub fn note(context: &Context, request: &AdmissionRequest<DynamicObject>) -> Option<AdmissionResponse> {
    let mut object = request.object.clone()?;
    let (before, after): (ConfigMapSet, ConfigMapSet) =
        (request.old_object.clone()?.try_parse().ok()?, object.clone().try_parse().ok()?);
    let sign = |action: RecordedAction| {
        Some(Signed { signature: hex::encode(mac(context, &before, &action)?.finalize().into_bytes()), action })
    };
    let new = asked_for(&before, &after, request.user_info.username.as_deref()?, Timestamp::now());
    let takes_reason = new.iter().any(|action| action.nonce.is_none());
    let earlier = (!new.is_empty()).then(|| verified(context, &before))?;
    let mut actions: Vec<_> = earlier.into_iter().chain(new).filter_map(sign).collect();
    actions.drain(..actions.len().saturating_sub(MAX_KEPT));

    let unchanged = serde_json::to_value(&object).ok()?;
    object.annotations_mut().retain(|key, _| !(takes_reason && key == keys::REASON));
    object.annotations_mut().insert(keys::ACTIONS.into(), serde_json::to_string(&actions).ok()?);
    AdmissionResponse::from(request).with_patch(json_patch::diff(&unchanged, &serde_json::to_value(&object).ok()?)).ok()
}
